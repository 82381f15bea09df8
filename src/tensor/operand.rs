//! What can stand in a program: tensors, `ndarray` arrays and numbers.

use std::borrow::Cow;
use std::fmt;

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayRef, Data, DataMut, Dimension};

use super::Tensor;
use crate::types::{DType, Dims, Element, Number, OperandType, Type, c64, c128};
use crate::{Error, Result, cpu};

/// A value as a program reads it. Row-major data is borrowed, not copied.
pub struct Operand<'a>(Form<'a>);

enum Form<'a> {
    Tensor(Cow<'a, Tensor>),
    Array(DType, &'a [usize], &'a [u8]),
    Number(Number),
}

/// Anything that a program can read: a [`Tensor`], an `ndarray` array or view of any strides, or a number.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a `Tensor`, an `ndarray` array or a number")]
pub trait AsOperand {
    /// Borrows the value.
    fn as_operand(&self) -> Result<Operand<'_>>;
}

/// Anything that `=`, `+=` and `-=` can write: a [`Tensor`], a mutable `ndarray` array or view, or a number.
pub trait Destination {
    /// The value before the statement. Unlike an operand, a number keeps its own precision.
    #[doc(hidden)]
    fn old_value(&self) -> Result<Operand<'_>>;

    /// Stores a value of the same type and shape.
    #[doc(hidden)]
    fn set_value(&mut self, value: Tensor) -> Result<()>;
}

impl Operand<'_> {
    /// The type for which a program must be built in order to take this operand.
    pub fn ty(&self) -> OperandType {
        match self.data() {
            Ok((dtype, shape, _)) => OperandType::Tensor(Type::new(dtype, shape)),
            Err(number) => OperandType::Number(number.dtype()),
        }
    }

    pub(crate) fn has_type(&self, ty: &OperandType) -> bool {
        match (self.data(), ty) {
            (Ok((dtype, shape, _)), OperandType::Tensor(ty)) => dtype == ty.dtype && *shape == *ty.shape,
            (Err(number), OperandType::Number(dtype)) => number.dtype() == *dtype,
            _ => false,
        }
    }

    /// Element type, shape and row-major bytes; or else the plain number that this is.
    #[inline]
    pub(crate) fn data(&self) -> Result<(DType, &[usize], &[u8]), Number> {
        match &self.0 {
            Form::Tensor(tensor) => Ok((tensor.dtype(), tensor.shape(), tensor.bytes())),
            Form::Array(dtype, shape, bytes) => Ok((*dtype, shape, bytes)),
            Form::Number(number) => Err(*number),
        }
    }

    pub(crate) fn into_tensor(self) -> Result<Tensor> {
        match self.0 {
            Form::Tensor(tensor) => Ok(tensor.into_owned()),
            Form::Array(dtype, shape, bytes) => Tensor::from_bytes(Type::new(dtype, shape), bytes),
            Form::Number(number) => Tensor::from_numbers(&Type::new(number.dtype(), &[]), [number]),
        }
    }
}

impl fmt::Debug for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.data() {
            Ok((dtype, shape, _)) => write!(f, "{}", Type::new(dtype, shape)),
            Err(number) => write!(f, "the number {number}"),
        }
    }
}

impl<A: AsOperand + ?Sized> AsOperand for &A {
    fn as_operand(&self) -> Result<Operand<'_>> {
        A::as_operand(self)
    }
}

impl AsOperand for Tensor {
    #[inline]
    fn as_operand(&self) -> Result<Operand<'_>> {
        Ok(Operand(Form::Tensor(Cow::Borrowed(self))))
    }
}

impl Destination for Tensor {
    fn old_value(&self) -> Result<Operand<'_>> {
        self.as_operand()
    }

    fn set_value(&mut self, value: Tensor) -> Result<()> {
        *self = value;
        Ok(())
    }
}

impl<T: Element, D: Dimension> AsOperand for ArrayRef<T, D> {
    fn as_operand(&self) -> Result<Operand<'_>> {
        if let Some(elements) = self.as_slice() {
            return Ok(Operand(Form::Array(T::DTYPE, self.shape(), bytemuck::cast_slice(elements))));
        }
        let ty = Type::new(T::DTYPE, self.shape());
        let strides: Option<Dims> =
            self.strides().iter().map(|stride| usize::try_from(*stride).ok()).collect();
        let buffer = if let (Some(memory), Some(strides)) = (self.as_slice_memory_order(), strides) {
            cpu::permute(bytemuck::cast_slice(memory), T::DTYPE, self.shape(), &strides)?
        } else {
            let mut buffer = super::allocate(&ty)?;
            let copy =
                ndarray::ArrayViewMut::from_shape(self.raw_dim(), bytemuck::cast_slice_mut(&mut buffer));
            copy.map_err(|cause| Error::Argument(cause.to_string()))?.assign(self);
            buffer
        };
        Ok(Operand(Form::Tensor(Cow::Owned(Tensor::from_buffer(ty, buffer)))))
    }
}

impl<T: Element, D: Dimension> Destination for ArrayRef<T, D> {
    fn old_value(&self) -> Result<Operand<'_>> {
        self.as_operand()
    }

    fn set_value(&mut self, value: Tensor) -> Result<()> {
        self.assign(&value.view()?);
        Ok(())
    }
}

impl<S: Data<Elem: Element>, D: Dimension> AsOperand for ArrayBase<S, D> {
    fn as_operand(&self) -> Result<Operand<'_>> {
        ArrayRef::as_operand(self)
    }
}

impl<S: DataMut<Elem: Element>, D: Dimension> Destination for ArrayBase<S, D> {
    fn old_value(&self) -> Result<Operand<'_>> {
        self.as_operand()
    }

    fn set_value(&mut self, value: Tensor) -> Result<()> {
        ArrayRef::set_value(self, value)
    }
}

impl AsOperand for Number {
    fn as_operand(&self) -> Result<Operand<'_>> {
        Ok(Operand(Form::Number(*self)))
    }
}

macro_rules! elements {
    ($($rust:ty),*) => {$(
        impl AsOperand for $rust {
            #[inline]
            fn as_operand(&self) -> Result<Operand<'_>> {
                Ok(Operand(Form::Number(self.to_number())))
            }
        }

        impl Destination for $rust {
            fn old_value(&self) -> Result<Operand<'_>> {
                Ok(Operand(Form::Array(Self::DTYPE, &[], bytemuck::bytes_of(self))))
            }

            fn set_value(&mut self, value: Tensor) -> Result<()> {
                value.item().map(|value| *self = value)
            }
        }
    )*};
}

elements!(i32, i64, f16, bf16, f32, f64, c64, c128);

macro_rules! other_integers {
    ($($rust:ty),*) => {$(
        impl AsOperand for $rust {
            fn as_operand(&self) -> Result<Operand<'_>> {
                let wide = i64::try_from(*self).map_err(|_| Error::Argument(format!("{self} does not fit in i64")))?;
                Ok(Operand(Form::Number(Number::Integer(wide))))
            }
        }
    )*};
}

other_integers!(i8, i16, isize, u8, u16, u32, u64, usize);
