//! The tensor type, and the ways in and out of it.

mod checks;
mod destination;
mod diagonal;
mod display;
mod labelled;
mod operand;
mod permuted;
mod resident;
mod symmetric;
mod traced;
mod widened;

use std::sync::Arc;

use ndarray::{ArrayD, ArrayViewD};

pub(crate) use checks::Checks;
pub use destination::Destination;
pub use labelled::Labelled;
pub(crate) use operand::Data;
pub use operand::{AsOperand, Operand};
pub(crate) use traced::{Traced, Tracer};

use crate::cpu::Buffer;
use crate::types::{DType, Element, Kind, Number, Type, c128, with_element};
use crate::{Device, Error, Result, pjrt};

/// An array whose element type and shape are run-time values.
///
/// Storage is row-major, [diagonal](Tensor::from_diagonal) or [symmetric](crate::symmetry). Clones share it, and writing
/// to one never changes another.
///
/// It lives on the host until it is moved [to](Tensor::to) a device. Reading it there waits, and copies it to the host.
///
/// Inside [`jit`](crate::jit) a tensor is a stand-in, which has a type but no numbers to read. Under a
/// derivative, reading the elements of a tensor that depends on the variable is an error, since they would lose their
/// derivative; see [`stop_gradient`](crate::stop_gradient) and [`Tensor::item`].
#[derive(Clone)]
#[must_use]
pub struct Tensor(Arc<Inner>);

struct Inner {
    ty: Type,
    device: Device,
    storage: Storage,
}

pub(crate) enum Storage {
    Own(Buffer),
    /// A result that the plugin left in host memory.
    Plugin(pjrt::Mapped),
    Resident(Box<resident::Resident>),
    /// That of a tensor of another shape.
    Shared(Tensor),
    Traced(Traced),
    Diagonal(Box<diagonal::Diagonal>),
    Symmetric(Box<symmetric::Symmetric>),
    Widened(Box<widened::Widened>),
}

impl Tensor {
    /// A copy of an `ndarray` array or a number.
    pub fn new(data: impl AsOperand) -> Result<Self> {
        data.as_operand()?.to_tensor()
    }

    /// A copy of row-major `elements`.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bytes(Type::new(T::DTYPE, shape), bytemuck::cast_slice(elements))
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::from_numbers(&Type::new(dtype, shape), std::iter::repeat(Number::ZERO))
    }

    /// The identity matrix with `size` rows.
    pub fn identity(dtype: DType, size: usize) -> Result<Self> {
        let row = || [Number::ONE].into_iter().chain(std::iter::repeat_n(Number::ZERO, size));
        Self::from_numbers(&Type::new(dtype, &[size, size]), std::iter::repeat_with(row).flatten())
    }

    /// The tensor whose element at each index is `element(index)`.
    pub fn from_fn<T: Element>(shape: &[usize], mut element: impl FnMut(&[usize]) -> T) -> Result<Self> {
        let mut index = vec![0; shape.len()];
        let next = || {
            let number = element(&index).to_number();
            let moving = (0..shape.len()).rfind(|axis| index[*axis] + 1 < shape[*axis]);
            index[moving.map_or(0, |axis| axis + 1)..].fill(0);
            moving.into_iter().for_each(|axis| index[axis] += 1);
            number
        };
        Self::from_numbers(&Type::new(T::DTYPE, shape), std::iter::repeat_with(next))
    }

    /// Random elements, the same for the same seed: real and imaginary parts uniform between -1 and 1, and
    /// integers from -9 to 9.
    pub fn random(dtype: DType, shape: &[usize], seed: u64) -> Result<Self> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let draw = || match dtype.kind() {
            Kind::Integer => Number::Integer(rng.i64(-9..=9)),
            Kind::Real => Number::Real(2.0 * rng.f64() - 1.0),
            Kind::Complex => Number::Complex(c128::new(2.0 * rng.f64() - 1.0, 2.0 * rng.f64() - 1.0)),
        };
        Self::from_numbers(&Type::new(dtype, shape), std::iter::repeat_with(draw))
    }

    /// The first of `numbers`, in row-major order, converted as [`Element::from_number`] does.
    pub fn from_numbers(ty: &Type, numbers: impl IntoIterator<Item = Number>) -> Result<Self> {
        let mut buffer = allocate(ty)?;
        let filled = with_element!(ty.dtype, T => {
            let elements = bytemuck::cast_slice_mut::<u8, T>(&mut buffer).iter_mut();
            elements.zip(numbers).map(|(element, number)| *element = T::from_number(number)).count()
        });
        if filled < ty.len() {
            return Err(wrong_count(ty, filled));
        }
        Ok(Self::from_buffer(ty.clone(), buffer))
    }

    /// The element type and shape.
    pub fn ty(&self) -> &Type {
        &self.0.ty
    }

    /// The type of each element.
    pub fn dtype(&self) -> DType {
        self.ty().dtype
    }

    /// The extent of each axis: for a symmetric tensor that of its dense form, and for anyons the number of multiplets.
    pub fn shape(&self) -> &[usize] {
        &self.ty().shape
    }

    /// The elements in row-major order. `T` must be the element type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype() {
            return Err(Error::Argument(format!("the tensor holds {}, not {}", self.dtype(), T::DTYPE)));
        }
        Ok(bytemuck::cast_slice(self.bytes()?))
    }

    /// The elements as an `ndarray` view, without a copy. `T` must be the element type.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(self.shape(), self.as_slice()?)
            .map_err(|cause| Error::Argument(cause.to_string()))
    }

    /// The elements as an `ndarray` array of their own. `T` must be the element type.
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        Ok(self.view()?.to_owned())
    }

    /// The value of a rank-0 tensor, as any type of at least its kind.
    ///
    /// Under a derivative this is the way to a number to branch on. The number is a constant from then on.
    pub fn item<T: Element>(&self) -> Result<T> {
        match self.primal()?.numbers()?.next() {
            Some(number) if self.shape().is_empty() && T::DTYPE.holds(number) => Ok(T::from_number(number)),
            _ => Err(Error::Argument(format!(
                "a tensor of type {} cannot be read as one {}",
                self.ty(),
                T::DTYPE
            ))),
        }
    }

    /// The elements in row-major order, whatever their type.
    pub fn numbers(&self) -> Result<impl ExactSizeIterator<Item = Number>> {
        Ok(self.dtype().numbers(self.bytes()?))
    }

    pub(crate) fn from_storage(ty: Type, storage: Storage) -> Self {
        let device = match &storage {
            Storage::Own(_) | Storage::Plugin(_) => Device::CPU,
            Storage::Resident(resident) => resident.device,
            Storage::Shared(owner) => owner.device(),
            Storage::Traced(traced) => traced.device,
            Storage::Diagonal(diagonal) => diagonal.vector.device(),
            Storage::Symmetric(symmetric) => symmetric.flat.device(),
            Storage::Widened(widened) => widened.values.device(),
        };
        Self(Arc::new(Inner { ty, device, storage }))
    }

    #[inline]
    pub(crate) fn from_buffer(ty: Type, buffer: Buffer) -> Self {
        Self(Arc::new(Inner { ty, device: Device::CPU, storage: Storage::Own(buffer) }))
    }

    pub(crate) fn from_bytes(ty: Type, bytes: &[u8]) -> Result<Self> {
        if ty.bytes() != bytes.len() as f64 {
            return Err(wrong_count(&ty, bytes.len() / ty.dtype.size()));
        }
        let mut buffer = allocate(&ty)?;
        buffer.copy_from_slice(bytes);
        Ok(Self::from_buffer(ty, buffer))
    }

    /// The same data under another type of the same size.
    pub(crate) fn shared_as(&self, ty: Type) -> Self {
        Self::from_storage(
            ty,
            Storage::Shared(if let Storage::Shared(owner) = &self.0.storage { owner } else { self }.clone()),
        )
    }

    #[inline]
    pub(crate) fn bytes(&self) -> Result<&[u8]> {
        match &self.0.storage {
            Storage::Own(buffer) => Ok(buffer),
            Storage::Plugin(output) => Ok(output.bytes()),
            Storage::Resident(resident) => resident.bytes(self.ty()),
            Storage::Shared(owner) => owner.bytes(),
            Storage::Traced(traced) => traced.bytes(),
            Storage::Widened(widened) => widened.values.bytes(),
            Storage::Diagonal(diagonal) => diagonal.dense(self.ty())?.bytes(),
            Storage::Symmetric(_) => Err(Error::Argument(
                "a symmetric tensor has blocks instead of elements; see `block`, `parameters` and `to_dense`"
                    .into(),
            )),
        }
    }

    #[inline]
    pub(crate) fn traced(&self) -> Option<&Traced> {
        if let Storage::Traced(traced) = &self.stored().0.storage { Some(traced) } else { None }
    }

    /// The same for all clones, and different from that of any other tensor that lives.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The number that all elements are, if they are known to be one.
    pub(crate) fn uniform_value(&self) -> Option<Number> {
        let mut numbers =
            (self.traced().is_none() && self.device() == Device::CPU).then(|| self.numbers().ok())??;
        let first = numbers.next()?;
        numbers.all(|number| number == first).then_some(first)
    }
}

/// Room for a tensor of type `ty`, with any contents.
pub(crate) fn allocate(ty: &Type) -> Result<Buffer> {
    ty.check_size()?;
    Buffer::new(ty.byte_len())
}

fn wrong_count(ty: &Type, count: usize) -> Error {
    Error::Argument(format!("{count} elements do not make a tensor of type {ty}"))
}
