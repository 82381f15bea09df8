//! A contiguous array whose axes are not in row-major order, such as a column-major one.

use std::sync::OnceLock;

use super::Tensor;
use crate::types::{DType, Dims, Type};
use crate::{Result, cpu};

pub(super) struct Permuted<'a> {
    pub ty: Type,
    /// The axes from the outermost in.
    pub order: Dims,
    pub bytes: Bytes<'a>,
    /// For whatever cannot read it as it lies.
    row_major: OnceLock<Tensor>,
}

pub(super) enum Bytes<'a> {
    Shared(&'a [u8]),
    /// A program may update them in place.
    Lent(&'a mut [u8]),
}

/// The axes from the outermost in; `None` if one of them runs backwards.
pub(super) fn order_of(strides: &[isize]) -> Option<Dims> {
    let mut order = Dims::from_iter(0..strides.len());
    order.sort_by_key(|axis| std::cmp::Reverse(strides[*axis]));
    strides.iter().all(|stride| *stride >= 0).then_some(order)
}

impl<'a> Permuted<'a> {
    /// Boxed, so that other operands stay small.
    pub fn new(dtype: DType, shape: &[usize], order: Dims, bytes: Bytes<'a>) -> Box<Self> {
        Box::new(Self { ty: Type::new(dtype, shape), order, bytes, row_major: OnceLock::new() })
    }

    pub fn borrowed(&self) -> Box<Permuted<'_>> {
        Permuted::new(self.ty.dtype, &self.ty.shape, self.order.clone(), Bytes::Shared(self.bytes.get()))
    }

    #[cold]
    pub fn row_major(&self) -> Result<&Tensor> {
        if let Some(copy) = self.row_major.get() {
            return Ok(copy);
        }
        let buffer = cpu::to_row_major(self.bytes.get(), &self.ty, &self.order)?;
        Ok(self.row_major.get_or_init(|| Tensor::from_buffer(self.ty.clone(), buffer)))
    }
}

impl<'a> Bytes<'a> {
    pub fn get(&self) -> &[u8] {
        match self {
            Self::Shared(bytes) => bytes,
            Self::Lent(bytes) => bytes,
        }
    }

    /// None are left afterwards.
    pub fn take_lent(&mut self) -> Option<&'a mut [u8]> {
        if let Self::Lent(bytes) = self { Some(std::mem::take(bytes)) } else { None }
    }
}
