//! Operands and results, and the way between them and faer's matrices.

use std::borrow::Cow;

use faer::prelude::*;
use faer::{c32, c64};

use crate::field::Field;
use crate::scaling::normalize_from;
use crate::{Fault, Result};

/// An element type. Complex types are named by their total width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Scalar {
    F32,
    F64,
    C64,
    C128,
}

/// Row-major elements, aligned for their type. The last two axes are a matrix; a vector is one row.
pub struct Array<'a, Bytes> {
    /// The type of each element.
    pub scalar: Scalar,
    /// The extent of each axis.
    pub shape: &'a [usize],
    /// The elements.
    pub bytes: Bytes,
}

pub(crate) type Input<'a, 'b> = Array<'a, &'b [u8]>;
pub(crate) type Output<'a, 'b> = Array<'a, &'b mut [u8]>;

macro_rules! with_scalar {
    ($scalar:expr, $S:ident => $body:expr) => {
        with_scalar!(@match $scalar, $S, $body, F32 f32, F64 f64, C64 c32, C128 c64)
    };
    (@match $scalar:expr, $S:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $scalar {
            $(Scalar::$variant => {
                type $S = $rust;
                $body
            })*
        }
    };
}

impl Scalar {
    /// The distance from 1 to the next number.
    pub fn epsilon(self) -> f64 {
        if matches!(self, Self::F32 | Self::C64) { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// The gauge takes the first entry whose square is at least this part of the largest.
    pub fn tie(self) -> f64 {
        1.0 - 4096.0 * self.epsilon()
    }

    /// How far from Hermitian `eigh` lets a matrix be, relative to its Frobenius norm.
    pub fn skew_tolerance(self) -> f64 {
        self.epsilon().powf(0.25)
    }

    /// What singular values are lifted to: relative to the largest, and if all are 0.
    pub fn lifts(self) -> [f64; 2] {
        [2, 3].map(|power| self.epsilon().powi(power))
    }

    pub(crate) fn size(self) -> usize {
        with_scalar!(self, S => size_of::<S>())
    }

    pub(crate) fn is_real(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

impl<Bytes> Array<'_, Bytes> {
    /// The rows and columns of each matrix.
    pub(crate) fn size(&self) -> (usize, usize) {
        let from_end = |axis: usize| self.shape.iter().rev().nth(axis).copied().unwrap_or(1);
        (from_end(1), from_end(0))
    }

    /// How many matrices there are.
    pub(crate) fn count(&self) -> usize {
        self.shape.iter().rev().skip(2).product()
    }
}

impl Input<'_, '_> {
    /// The matrix with this number, in row-major order, and the largest real or imaginary part in it.
    fn measured<T: Field>(&self, number: usize) -> Result<(Cow<'_, [T]>, f64)> {
        let len = self.size().0 * self.size().1;
        let elements = match self.scalar {
            _ if len == 0 => Cow::default(),
            own if own == T::SCALAR => {
                Cow::Borrowed(&bytemuck::cast_slice(self.bytes)[number * len..][..len])
            }
            other => with_scalar!(other, S => {
                let elements = &bytemuck::cast_slice::<u8, S>(self.bytes)[number * len..][..len];
                elements.iter().map(|x| T::narrow(x.wide())).collect()
            }),
        };
        let largest = largest_part(&elements).ok_or(Fault::NotFinite)?;
        Ok((elements, largest))
    }

    pub(crate) fn vector<T: Field>(&self) -> Result<Vec<T>> {
        Ok(self.measured(0)?.0.into_owned())
    }

    pub(crate) fn matrix<T: Field>(&self, number: usize) -> Result<Mat<T>> {
        let (rows, columns) = self.size();
        Ok(by_columns(MatRef::from_row_major_slice(&self.measured(number)?.0, rows, columns)))
    }

    /// The matrix over a power of two, and that power, such that no square of a large element leaves the range.
    pub(crate) fn scaled<T: Field>(&self) -> Result<(Mat<T>, f64)> {
        let ((elements, largest), (rows, columns)) = (self.measured::<T>(0)?, self.size());
        let mut matrix = by_columns(MatRef::from_row_major_slice(&elements, rows, columns));
        let scale = normalize_from(largest, matrix.as_mut());
        Ok((matrix, scale))
    }

    /// The first matrix in place, unchecked. It has the type `T`, and is not empty.
    pub(crate) fn view<T: Field>(&self) -> MatRef<'_, T> {
        let (rows, columns) = self.size();
        MatRef::from_row_major_slice(&bytemuck::cast_slice(self.bytes)[..rows * columns], rows, columns)
    }
}

impl Output<'_, '_> {
    pub(crate) fn store<T: Field>(&mut self, number: usize, matrix: MatRef<T>) -> Result {
        let ((rows, columns), len) = (self.size(), matrix.nrows() * matrix.ncols());
        assert_eq!(matrix.shape(), (rows, columns));
        if len == 0 {
            return Ok(());
        }
        let is_finite = if self.scalar == T::SCALAR {
            let elements = &mut bytemuck::cast_slice_mut::<u8, T>(self.bytes)[number * len..][..len];
            copy(MatMut::from_row_major_slice_mut(elements, rows, columns), matrix);
            largest_part(elements).is_some()
        } else {
            with_scalar!(self.scalar, S => {
                let elements = &mut bytemuck::cast_slice_mut::<u8, S>(self.bytes)[number * len..][..len];
                let each = matrix.row_iter().flat_map(|row| row.iter());
                elements.iter_mut().zip(each).for_each(|(to, from)| *to = S::narrow(from.wide()));
                largest_part(elements).is_some()
            })
        };
        if is_finite { Ok(()) } else { Err(Fault::Overflow.into()) }
    }
}

/// `None` if a part is not finite.
fn largest_part<T: Field>(elements: &[T]) -> Option<f64> {
    struct Largest<'a, T>(&'a [T]);

    impl<T: Field> pulp::WithSimd for Largest<'_, T> {
        type Output = f64;

        /// Comparing the bits needs no branch, and puts NaN above all numbers.
        #[inline(always)]
        fn with_simd<S: pulp::Simd>(self, _: S) -> f64 {
            if T::IS_SINGLE {
                let parts = bytemuck::cast_slice::<T, i32>(self.0).iter();
                f32::from_bits(parts.fold(0, |most, bits| most.max(bits & i32::MAX)) as u32).into()
            } else {
                let parts = bytemuck::cast_slice::<T, i64>(self.0).iter();
                f64::from_bits(parts.fold(0, |most, bits| most.max(bits & i64::MAX)) as u64)
            }
        }
    }

    Some(tensorhlo_machine::vectors().dispatch(Largest(elements))).filter(|largest| largest.is_finite())
}

/// A column-major copy.
pub(crate) fn by_columns<T: Field>(matrix: MatRef<T>) -> Mat<T> {
    let mut result = crate::matrix::zeros(matrix.nrows(), matrix.ncols());
    copy(result.as_mut(), matrix);
    result
}

/// In halves, so that a transposition stays in the cache.
fn copy<T: Field>(mut to: MatMut<T>, from: MatRef<T>) {
    match from.shape() {
        (..=32, ..=32) => to.copy_from(from),
        (rows, columns) if rows < columns => copy(to.transpose_mut(), from.transpose()),
        (rows, _) => {
            let half = (rows / 2).next_multiple_of(8);
            let ((top, bottom), (upper, lower)) = (to.split_at_row_mut(half), from.split_at_row(half));
            copy(top, upper);
            copy(bottom, lower);
        }
    }
}
