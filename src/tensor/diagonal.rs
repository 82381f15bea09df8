//! Diagonal tensors: square matrices that store only their diagonal.

use std::sync::OnceLock;

use super::symmetric::Symmetric;
use super::widened::Widened;
use super::{Storage, Tensor, allocate};
use crate::role::Role;
use crate::tensor::AsOperand;
use crate::types::Type;
use crate::{Error, Result};

pub(crate) struct Diagonal {
    pub vector: Tensor,
    /// Made only if someone reads all the elements.
    dense: OnceLock<Tensor>,
}

impl Tensor {
    /// The square matrix with `vector` on its diagonal. It stores no zeros, and contracting with it is a scaling.
    ///
    /// ```
    /// use tensorhlo::{Tensor, ndarray::array, tensor};
    ///
    /// let d = Tensor::from_diagonal(array![4.0, 9.0])?;
    /// let root = tensor!([i, j] := sqrt(d[i, j]))?;
    /// assert!(root.is_diagonal());
    /// assert_eq!(root.as_slice::<f64>()?, [2.0, 0.0, 0.0, 3.0]);
    /// # Ok::<(), tensorhlo::Error>(())
    /// ```
    pub fn from_diagonal(vector: impl AsOperand) -> Result<Self> {
        let vector = Self::new(vector)?;
        if vector.ty().rank() != 1 || vector.structure().is_some() {
            return Err(Error::Argument(format!(
                "a diagonal is a vector, but this is {:?}",
                vector.as_operand()?
            )));
        }
        Ok(vector.stored().clone().in_role(&Role::Diagonal))
    }

    /// True if only the diagonal is stored.
    pub fn is_diagonal(&self) -> bool {
        matches!(self.0.storage, Storage::Diagonal(_))
            || self.structure().is_some_and(|own| own.is_diagonal())
    }

    /// What a program is given: the diagonal, the blocks, the plain integers, or else this tensor.
    #[inline]
    pub(crate) fn stored(&self) -> &Self {
        match &self.0.storage {
            Storage::Diagonal(diagonal) => &diagonal.vector,
            Storage::Symmetric(symmetric) => &symmetric.flat,
            Storage::Widened(widened) => &widened.values,
            _ => self,
        }
    }

    /// The inverse of [`Tensor::stored`].
    #[inline]
    pub(crate) fn in_role(self, role: &Role) -> Self {
        if matches!(role, Role::Dense | Role::Number) {
            return self;
        }
        let ty = role.whole(self.ty());
        Self::from_storage(
            ty,
            match role {
                Role::Diagonal => {
                    Storage::Diagonal(Box::new(Diagonal { vector: self, dense: OnceLock::new() }))
                }
                Role::Widened { .. } => {
                    Storage::Widened(Box::new(Widened { values: self, role: role.clone() }))
                }
                _ => Storage::Symmetric(Box::new(Symmetric { flat: self, role: role.clone() })),
            },
        )
    }
}

impl Diagonal {
    #[cold]
    pub(super) fn dense(&self, ty: &Type) -> Result<&Tensor> {
        if let Some(dense) = self.dense.get() {
            return Ok(dense);
        }
        let (elements, size) = (self.vector.bytes()?.chunks_exact(ty.dtype.size()), ty.dtype.size());
        let mut buffer = allocate(ty)?;
        buffer.fill(0);
        buffer
            .chunks_mut((ty.shape[0] + 1) * size)
            .zip(elements)
            .for_each(|(row, x)| row[..size].copy_from_slice(x));
        Ok(self.dense.get_or_init(|| Tensor::from_buffer(ty.clone(), buffer)))
    }
}
