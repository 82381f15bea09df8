//! What a program can write to: tensors, `ndarray` arrays and numbers.

use std::borrow::Cow;
use std::sync::Arc;

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayRef, DataMut, Dimension};

use super::operand::Form;
use super::permuted::{Bytes, Permuted, order_of};
use super::{AsOperand, Inner, Operand, Storage, Tensor};
use crate::Result;
use crate::role::Role;
use crate::types::{Element, Type, c64, c128};

/// Anything that `=`, `+=` and `-=` can write: a [`Tensor`], a mutable `ndarray` array or view, or a number.
pub trait Destination {
    /// The value before the statement. Unlike an operand, a number keeps its own precision.
    #[doc(hidden)]
    fn old_value(&self) -> Result<Operand<'_>>;

    /// The same, but so that a program can update it in place where that is possible.
    #[doc(hidden)]
    fn lend(&mut self) -> Result<Operand<'_>> {
        self.old_value()
    }

    /// Fails where `set_value` would. All targets of a call are checked before the first is set.
    ///
    /// By default the target is plain data, which needs the elements on the host and cannot hold a derivative.
    #[doc(hidden)]
    fn check_value(&self, value: &Tensor) -> Result<()> {
        value.bytes().map(|_| ())
    }

    /// Stores a value of the same type and shape.
    #[doc(hidden)]
    fn set_value(&mut self, value: Tensor) -> Result<()>;
}

impl Tensor {
    /// What it stores, if no clone shares that.
    #[inline]
    fn own_memory(&mut self) -> Option<(&Type, &mut [u8], &Role)> {
        let Inner { ty, storage, .. } = Arc::get_mut(&mut self.0)?;
        match storage {
            Storage::Own(buffer) => Some((ty, buffer, &Role::Dense)),
            // A diagonal may be replaced by a whole tensor.
            Storage::Symmetric(own) if own.role.structure().is_some_and(|own| !own.is_diagonal()) => {
                Some((ty, own.flat.own_memory()?.1, &own.role))
            }
            _ => None,
        }
    }
}

impl Destination for Tensor {
    fn old_value(&self) -> Result<Operand<'_>> {
        self.as_operand()
    }

    /// Only memory that no clone shares is lent.
    fn lend(&mut self) -> Result<Operand<'_>> {
        if self.own_memory().is_none() {
            return self.old_value();
        }
        let (ty, bytes, role) = self.own_memory().expect("checked above");
        Ok(Operand(Form::Lent(ty.dtype, Cow::Borrowed(&ty.shape), bytes, role)))
    }

    fn check_value(&self, _: &Tensor) -> Result<()> {
        Ok(())
    }

    fn set_value(&mut self, value: Tensor) -> Result<()> {
        *self = value;
        Ok(())
    }
}

impl<T: Element, D: Dimension> Destination for ArrayRef<T, D> {
    fn old_value(&self) -> Result<Operand<'_>> {
        self.as_operand()
    }

    fn lend(&mut self) -> Result<Operand<'_>> {
        let shape = self.shape().to_vec();
        if !self.is_standard_layout() {
            let Some(order) = order_of(self.strides()).filter(|_| self.as_slice_memory_order().is_some())
            else {
                return self.old_value();
            };
            let bytes = bytemuck::cast_slice_mut(self.as_slice_memory_order_mut().unwrap_or_default());
            return Ok(Operand(Form::Permuted(Permuted::new(T::DTYPE, &shape, order, Bytes::Lent(bytes)))));
        }
        Ok(Operand(Form::Lent(
            T::DTYPE,
            Cow::Owned(shape),
            bytemuck::cast_slice_mut(self.as_slice_mut().unwrap_or_default()),
            &Role::Dense,
        )))
    }

    fn set_value(&mut self, value: Tensor) -> Result<()> {
        self.assign(&value.view()?);
        Ok(())
    }
}

impl<S: DataMut<Elem: Element>, D: Dimension> Destination for ArrayBase<S, D> {
    fn old_value(&self) -> Result<Operand<'_>> {
        self.as_operand()
    }

    fn lend(&mut self) -> Result<Operand<'_>> {
        ArrayRef::lend(self)
    }

    fn set_value(&mut self, value: Tensor) -> Result<()> {
        ArrayRef::set_value(self, value)
    }
}

macro_rules! numbers {
    ($($rust:ty),*) => {$(
        impl Destination for $rust {
            fn old_value(&self) -> Result<Operand<'_>> {
                Ok(Operand(Form::Array(Self::DTYPE, &[], bytemuck::bytes_of(self))))
            }

            fn set_value(&mut self, value: Tensor) -> Result<()> {
                self.check_value(&value)?;
                value.item().map(|value| *self = value)
            }
        }
    )*};
}

numbers!(i32, i64, f16, bf16, f32, f64, c64, c128);
