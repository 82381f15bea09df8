//! Element types, numbers of any of them, and the type of a tensor.

pub(crate) mod complex;
mod dtype;
mod number;
mod real;

use std::fmt;
use std::str::FromStr;

use smallvec::SmallVec;
use tensorhlo_grammar::MAX_RANK;

pub use dtype::{DType, Element, c64, c128};
pub(crate) use dtype::{Kind, Limits, with_element};
pub use number::Number;
pub(crate) use real::Real;

use crate::{Error, Result};

/// One number for each axis.
pub(crate) type Dims = SmallVec<[usize; 6]>;

/// The element type and shape of a tensor, written `f64[3,4]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub(crate) dtype: DType,
    pub(crate) shape: Dims,
}

impl Type {
    /// The type of tensors with these elements and extents.
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: Dims::from_slice(shape) }
    }

    /// The type of each element.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The number of elements. Only for types that have passed [`Type::check_size`].
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes of a type whose size has been checked.
    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        self.len() * self.dtype.size()
    }

    /// The size of the data, in a type that holds it for any shape.
    pub(crate) fn bytes(&self) -> f64 {
        volume(self.shape.iter().copied()) * self.dtype.size() as f64
    }

    /// Refuses a shape whose offsets could overflow. XLA aborts the process on those.
    pub(crate) fn check_size(&self) -> Result<()> {
        if self.rank() > MAX_RANK {
            return Err(Error::Argument(format!(
                "a tensor has {} axes, and the limit is {MAX_RANK}",
                self.rank()
            )));
        }
        let span = volume(self.shape.iter().map(|&n| n.max(1))) * self.dtype.size() as f64;
        if span < (isize::MAX / 4) as f64 {
            return Ok(());
        }
        Err(Error::Memory(format!(
            "a tensor of type {self} is too large to address ({})",
            crate::error::bytes(span)
        )))
    }

    /// That of the same elements as one vector.
    pub(crate) fn flat(&self) -> Self {
        Self::new(self.dtype, &[self.len()])
    }
}

/// The product of `extents`.
pub(crate) fn volume(extents: impl IntoIterator<Item = usize>) -> f64 {
    extents.into_iter().fold(1.0, |volume, n| if n == 0 { 0.0 } else { volume * n as f64 })
}

/// The distance between neighbours along each axis of a row-major array.
pub(crate) fn row_major(shape: &[usize]) -> Dims {
    let mut strides = Dims::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// `items` with `separator` between them.
pub(crate) fn join(items: impl IntoIterator<Item = impl fmt::Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, join(&self.shape, ","))
    }
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || Error::Argument(format!("`{text}` is not a type such as f64[3,4]"));
        let (dtype, extents) =
            text.trim().strip_suffix(']').and_then(|t| t.split_once('[')).ok_or_else(malformed)?;
        let extents = extents.trim().split_terminator(',').map(|extent| extent.trim().parse());
        Ok(Self {
            dtype: dtype.trim().parse()?,
            shape: extents.collect::<Result<_, _>>().map_err(|_| malformed())?,
        })
    }
}
