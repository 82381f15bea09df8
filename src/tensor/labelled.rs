//! An operand with labels that are known only at run time.

use smallvec::SmallVec;

use super::AsOperand;

/// An operand with an integer label on each axis. [`AsOperand::at`] makes one.
#[derive(Clone)]
pub struct Labelled<'a> {
    pub(crate) operand: &'a dyn AsOperand,
    pub(crate) labels: SmallVec<[i32; 8]>,
    pub(crate) conj: bool,
}

impl<'a> Labelled<'a> {
    pub(super) fn new(operand: &'a dyn AsOperand, labels: &[i32]) -> Self {
        Self { operand, labels: labels.into(), conj: false }
    }

    /// The complex conjugate. Nothing is computed.
    #[must_use]
    pub fn conj(self) -> Self {
        Self { conj: !self.conj, ..self }
    }
}
