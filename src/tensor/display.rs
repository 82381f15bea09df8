//! Tensors as text.

use std::fmt;

use super::Tensor;
use crate::Device;

/// Larger tensors are abridged to the `EDGE` entries at each end of each axis.
const ABRIDGE_FROM: usize = 1000;
const EDGE: usize = 3;

/// Nested lists, with each number in the shortest form that reads back exactly, or to the given precision.
/// A diagonal tensor is `diag([…])`, and a symmetric one its spaces and then its blocks. A large tensor is abridged,
/// unless the format is `{:#}`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.device() != Device::CPU && self.traced().is_none() {
            return match self.to(Device::CPU) {
                Ok(copy) => fmt::Display::fmt(&copy, f),
                Err(cause) => write!(f, "({cause})"),
            };
        }
        if let Some(structure) = self.structure() {
            write!(f, "{structure}")?;
            for (sector, _) in structure.blocks().filter(|_| self.traced().is_none()) {
                write!(
                    f,
                    "\n{}:{}",
                    structure.symmetry().label(sector),
                    if structure.is_diagonal() { ' ' } else { '\n' }
                )?;
                fmt::Display::fmt(&self.block(sector).map_err(|_| fmt::Error)?, f)?;
            }
            return Ok(());
        }
        if self.is_diagonal() {
            f.write_str("diag(")?;
            return fmt::Display::fmt(self.stored(), f).and(f.write_str(")"));
        }
        if self.ty().is_empty() {
            return f.write_str("[]");
        }
        match self.primal().and_then(Self::bytes) {
            Ok(bytes) => self.write_part(f, bytes, 0),
            Err(_) => f.write_str("(traced)"),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {self}", self.ty())
    }
}

impl Tensor {
    fn write_part(&self, f: &mut fmt::Formatter, bytes: &[u8], axis: usize) -> fmt::Result {
        let Some(&extent) = self.shape().get(axis) else {
            return self
                .dtype()
                .numbers(bytes)
                .try_for_each(|number| f.write_str(&number.show(self.dtype(), f.precision())));
        };
        let abridged = !f.alternate() && self.ty().len() > ABRIDGE_FROM && extent > 2 * EDGE;
        let separator =
            if axis + 1 == self.shape().len() { ", ".into() } else { format!(",\n{}", " ".repeat(axis + 1)) };
        for (i, part) in bytes.chunks_exact(bytes.len() / extent).enumerate() {
            if abridged && (EDGE + 1..extent - EDGE).contains(&i) {
                continue;
            }
            f.write_str(if i == 0 { "[" } else { &separator })?;
            if abridged && i == EDGE { f.write_str("...") } else { self.write_part(f, part, axis + 1) }?;
        }
        f.write_str("]")
    }
}
