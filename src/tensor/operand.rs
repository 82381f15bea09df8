//! What can stand in a program: tensors, `ndarray` arrays and numbers.

use std::borrow::Cow;
use std::fmt;

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayRef, Dimension};

use smallvec::SmallVec;

use super::permuted::{Bytes, Permuted, order_of};
use super::{Labelled, Storage, Tensor, Traced};
use crate::role::{OperandType, Role};
use crate::types::{DType, Dims, Element, Number, Type, c64, c128};
use crate::{Device, Error, Result};

/// A value as a program reads it. Contiguous data is borrowed, not copied.
pub struct Operand<'a>(pub(super) Form<'a>);

pub(super) enum Form<'a> {
    Tensor(Cow<'a, Tensor>),
    Array(DType, &'a [usize], &'a [u8]),
    Permuted(Box<Permuted<'a>>),
    Number(Number),
    /// Memory that a program may update in place.
    Lent(DType, Cow<'a, [usize]>, &'a mut [u8], &'a Role),
}

/// Anything that a program can read: a [`Tensor`], an `ndarray` array or view of any strides, or a number.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a `Tensor`, an `ndarray` array or a number")]
pub trait AsOperand {
    /// Borrows the value.
    fn as_operand(&self) -> Result<Operand<'_>>;

    /// Puts a label on each axis, for [`ncon`](crate::ncon) and [`tensorcontract`](crate::tensorcontract).
    fn at(&self, labels: &[i32]) -> Labelled<'_>
    where
        Self: Sized,
    {
        Labelled::new(self, labels)
    }
}

/// The contents of an operand.
pub(crate) enum Data<'a> {
    Bytes(&'a [u8]),
    Number(Number),
}

impl<'a> Operand<'a> {
    #[inline]
    pub(crate) fn all(operands: impl IntoIterator<Item = Result<Self>>) -> Result<SmallVec<[Self; 5]>> {
        let mut all = SmallVec::new();
        for operand in operands {
            all.push(operand?);
        }
        Ok(all)
    }

    #[inline]
    pub(crate) fn has_type(&self, ty: &OperandType) -> bool {
        let (dtype, shape, role) = self.signature();
        match (role, ty) {
            (Role::Symmetric(own), OperandType::Symmetric(other, structure)) => {
                dtype == *other && own.is_identical(structure)
            }
            (Role::Dense, OperandType::Tensor(ty)) | (Role::Diagonal, OperandType::Diagonal(ty)) => {
                dtype == ty.dtype && shape.iter().eq(&ty.shape)
            }
            (Role::Number, OperandType::Number(other)) => dtype == *other,
            (Role::Widened { bytes }, OperandType::Widened { ty, bytes: other }) => {
                bytes == other && shape.iter().eq(&ty.shape)
            }
            _ => false,
        }
    }

    pub(crate) fn is_lent(&self) -> bool {
        match &self.0 {
            Form::Permuted(array) => matches!(array.bytes, Bytes::Lent(_)),
            other => matches!(other, Form::Lent(..)),
        }
    }

    /// The memory, if it is lent. The operand keeps its type, and has no data left.
    pub(crate) fn take_lent(&mut self) -> Option<&'a mut [u8]> {
        match &mut self.0 {
            Form::Lent(_, _, bytes, _) => Some(std::mem::take(bytes)),
            Form::Permuted(array) => array.bytes.take_lent(),
            _ => None,
        }
    }

    /// The type for which a program must be built in order to take this operand.
    pub fn ty(&self) -> OperandType {
        let (dtype, shape, role) = self.signature();
        role.operand_type(dtype, shape)
    }

    pub(crate) fn owned(tensor: Tensor) -> Self {
        Self(Form::Tensor(Cow::Owned(tensor)))
    }

    #[inline]
    pub(crate) fn signature(&self) -> (DType, &[usize], &Role) {
        match &self.0 {
            Form::Tensor(tensor) => {
                let role = match &tensor.0.storage {
                    Storage::Diagonal(_) => &Role::Diagonal,
                    Storage::Symmetric(symmetric) => &symmetric.role,
                    Storage::Widened(widened) => &widened.role,
                    Storage::Traced(traced) if traced.is_number => &Role::Number,
                    _ => &Role::Dense,
                };
                (tensor.dtype(), tensor.shape(), role)
            }
            Form::Array(dtype, shape, _) => (*dtype, shape, &Role::Dense),
            Form::Permuted(array) => (array.ty.dtype, &array.ty.shape, &Role::Dense),
            Form::Lent(dtype, shape, _, role) => (*dtype, shape, role),
            Form::Number(number) => (number.dtype(), &[], &Role::Number),
        }
    }

    /// The type of what is stored.
    pub(crate) fn stored_type(&self) -> Type {
        let (dtype, shape, role) = self.signature();
        role.stored(dtype, shape)
    }

    /// The diagonal, if only that is stored.
    #[inline]
    pub(crate) fn diagonal(&self) -> Option<&Tensor> {
        self.tensor().filter(|tensor| matches!(tensor.0.storage, Storage::Diagonal(_))).map(Tensor::stored)
    }

    /// The axes from the outermost in, unless they are row-major.
    #[inline]
    pub(crate) fn order(&self) -> Option<&Dims> {
        if let Form::Permuted(array) = &self.0 { Some(&array.order) } else { None }
    }

    /// Row-major, or if `as_it_lies`, in [`Operand::order`].
    #[inline]
    pub(crate) fn data(&self, as_it_lies: bool) -> Result<Data<'_>> {
        match &self.0 {
            Form::Permuted(array) if as_it_lies => Ok(Data::Bytes(array.bytes.get())),
            Form::Permuted(array) => array.row_major()?.bytes().map(Data::Bytes),
            Form::Tensor(tensor) if tensor.structure().is_some() => tensor.stored().bytes().map(Data::Bytes),
            Form::Tensor(tensor) => tensor.bytes().map(Data::Bytes),
            Form::Array(_, _, bytes) => Ok(Data::Bytes(bytes)),
            Form::Lent(_, _, bytes, _) => Ok(Data::Bytes(bytes)),
            Form::Number(number) => Ok(Data::Number(*number)),
        }
    }

    #[inline]
    pub(crate) fn traced(&self) -> Option<&Traced> {
        self.tensor()?.traced()
    }

    #[inline]
    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        if let Form::Tensor(tensor) = &self.0 { Some(tensor) } else { None }
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.tensor().map_or(Device::CPU, Tensor::device)
    }

    pub(crate) fn to_tensor(&self) -> Result<Tensor> {
        match &self.0 {
            Form::Tensor(tensor) => Ok(Tensor::clone(tensor)),
            Form::Permuted(array) => array.row_major().cloned(),
            Form::Array(dtype, shape, bytes) => Tensor::from_bytes(Type::new(*dtype, shape), bytes),
            Form::Lent(_, _, bytes, role) => Ok(Tensor::from_bytes(self.stored_type(), bytes)?.in_role(role)),
            Form::Number(number) => Tensor::from_numbers(&Type::new(number.dtype(), &[]), [*number]),
        }
    }
}

impl fmt::Debug for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.0, self.signature()) {
            (Form::Number(number), _) => write!(f, "the number {number}"),
            (_, (.., Role::Symmetric(_))) => write!(f, "{}", self.ty()),
            (_, (dtype, shape, _)) => write!(f, "{}", Type::new(dtype, shape)),
        }
    }
}

impl AsOperand for Operand<'_> {
    fn as_operand(&self) -> Result<Operand<'_>> {
        Ok(Operand(match &self.0 {
            Form::Tensor(tensor) => Form::Tensor(Cow::Borrowed(tensor)),
            Form::Array(dtype, shape, bytes) => Form::Array(*dtype, shape, bytes),
            Form::Lent(dtype, shape, bytes, Role::Dense) => Form::Array(*dtype, shape, bytes),
            Form::Lent(..) => Form::Tensor(Cow::Owned(self.to_tensor()?)),
            Form::Permuted(array) => Form::Permuted(array.borrowed()),
            Form::Number(number) => Form::Number(*number),
        }))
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

impl<T: Element, D: Dimension> AsOperand for ArrayRef<T, D> {
    fn as_operand(&self) -> Result<Operand<'_>> {
        if let Some(elements) = self.as_slice() {
            return Ok(Operand(Form::Array(T::DTYPE, self.shape(), bytemuck::cast_slice(elements))));
        }
        if let (Some(order), Some(memory)) = (order_of(self.strides()), self.as_slice_memory_order()) {
            let array =
                Permuted::new(T::DTYPE, self.shape(), order, Bytes::Shared(bytemuck::cast_slice(memory)));
            return Ok(Operand(Form::Permuted(array)));
        }
        let ty = Type::new(T::DTYPE, self.shape());
        let mut buffer = super::allocate(&ty)?;
        let copy = ndarray::ArrayViewMut::from_shape(self.raw_dim(), bytemuck::cast_slice_mut(&mut buffer));
        copy.map_err(|cause| Error::Argument(cause.to_string()))?.assign(self);
        Ok(Operand::owned(Tensor::from_buffer(ty, buffer)))
    }
}

impl<S: ndarray::Data<Elem: Element>, D: Dimension> AsOperand for ArrayBase<S, D> {
    fn as_operand(&self) -> Result<Operand<'_>> {
        ArrayRef::as_operand(self)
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
