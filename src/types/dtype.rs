//! Element types, and how they combine.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use super::{Number, join};
use crate::{Error, Result};

/// A complex number of two `f32`.
#[allow(non_camel_case_types)]
pub type c64 = num_complex::Complex<f32>;

/// A complex number of two `f64`.
#[allow(non_camel_case_types)]
pub type c128 = num_complex::Complex<f64>;

/// An element type. Complex types are named by their total width, as in NumPy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum DType {
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
}

/// Each kind holds the values of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Integer,
    Real,
    Complex,
}

/// The range and precision of a floating-point type.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The least positive number that is not subnormal.
    pub least: f64,
    /// The largest finite number.
    pub largest: f64,
    /// The bits of the significand.
    pub digits: i32,
}

impl Limits {
    /// The absolute value of `z`, or 1 if that is infinite in this type.
    #[inline(always)]
    pub fn finite_size(self, z: c128) -> f64 {
        let size = if z.im == 0.0 { z.re.abs() } else { z.norm() };
        if size > self.largest { 1.0 } else { size }
    }

    /// A whole number up to which `exp` does not overflow.
    #[inline(always)]
    pub fn largest_exponent(self) -> f64 {
        self.largest.ln().floor()
    }
}

/// Evaluates `$body` with `$T` as the Rust type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::types::with_element!(@match $dtype, $T, $body, I32 i32, I64 i64, F16 half::f16, BF16 half::bf16,
            F32 f32, F64 f64, C64 $crate::c64, C128 $crate::c128)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $rust;
                $body
            })*
        }
    };
}
pub(crate) use with_element;

impl DType {
    pub(crate) const ALL: [Self; 8] =
        [Self::I32, Self::I64, Self::F16, Self::BF16, Self::F32, Self::F64, Self::C64, Self::C128];

    /// The bytes in one element.
    pub fn size(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::I32 | Self::I64 => Kind::Integer,
            Self::F16 | Self::BF16 | Self::F32 | Self::F64 => Kind::Real,
            Self::C64 | Self::C128 => Kind::Complex,
        }
    }

    pub(crate) fn is_complex(self) -> bool {
        self.kind() == Kind::Complex
    }

    /// The real numbers in an element.
    pub(crate) fn parts(self) -> usize {
        1 + usize::from(self.is_complex())
    }

    /// The type of the real part.
    pub(crate) fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The type that arithmetic on this one is done in: `f32` for half precision.
    pub(crate) fn working(self) -> Self {
        if self.size() < 4 { Self::F32 } else { self }
    }

    /// Those of the real part. An integer has those of the `f64` that it rises to.
    #[inline(always)]
    pub(crate) fn limits(self) -> Limits {
        macro_rules! limits {
            ($float:ty) => {
                Limits {
                    least: <$float>::MIN_POSITIVE.into(),
                    largest: <$float>::MAX.into(),
                    digits: <$float>::MANTISSA_DIGITS as i32,
                }
            };
        }
        match self {
            Self::F16 => limits!(f16),
            Self::BF16 => limits!(bf16),
            Self::F32 | Self::C64 => limits!(f32),
            Self::I32 | Self::I64 | Self::F64 | Self::C128 => limits!(f64),
        }
    }

    /// This type raised to at least `kind`, at the same precision. An integer rises to double precision.
    pub(crate) fn raise(self, kind: Kind) -> Self {
        match (self, kind) {
            _ if self.kind() >= kind => self,
            (_, Kind::Real) => Self::F64,
            (Self::F16 | Self::BF16 | Self::F32, _) => Self::C64,
            _ => Self::C128,
        }
    }

    /// The smallest type that holds both, by NumPy's rule.
    pub(crate) fn promote(self, other: Self) -> Self {
        let kind = self.kind().max(other.kind());
        let (a, b) = (self.raise(kind).real(), other.raise(kind).real());
        let precision = match a.size().cmp(&b.size()) {
            std::cmp::Ordering::Less => b,
            std::cmp::Ordering::Equal if a != b => Self::F32,
            _ => a,
        };
        precision.raise(kind)
    }

    /// The value of this type that is nearest to `number`.
    pub(crate) fn round(self, number: Number) -> Number {
        with_element!(self, T => T::from_number(number).to_number())
    }

    /// `number` as an element of this type, at the start of a cell that is wide and aligned enough for any.
    pub(crate) fn cell(self, number: Number) -> c128 {
        let mut cell = c128::ZERO;
        with_element!(self, T => *bytemuck::from_bytes_mut(&mut bytemuck::bytes_of_mut(&mut cell)[..size_of::<T>()]) = T::from_number(number));
        cell
    }

    /// The elements of this type in `bytes`.
    pub(crate) fn numbers(self, bytes: &[u8]) -> impl ExactSizeIterator<Item = Number> {
        let read =
            move |element| with_element!(self, T => bytemuck::pod_read_unaligned::<T>(element).to_number());
        bytes.chunks_exact(self.size()).map(read)
    }

    /// False for a factor that arithmetic in this type would round to infinity, or to a subnormal number or 0.
    pub(crate) fn is_in_range(self, factor: Number) -> bool {
        let Limits { least, largest, .. } = self.working().limits();
        let z = factor.complex();
        (least..=largest).contains(&z.re.abs().max(z.im.abs()))
    }

    /// False for a number of a higher kind, and for an integer out of range.
    pub(crate) fn holds(self, number: Number) -> bool {
        number.dtype().kind() <= self.kind() && (self.kind() != Kind::Integer || self.round(number) == number)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || format!("unknown element type `{text}`; the types are {}", join(Self::ALL, ", "));
        Self::ALL
            .into_iter()
            .find(|dtype| dtype.to_string() == text)
            .ok_or_else(|| Error::Argument(unknown()))
    }
}

/// A Rust type that tensors can hold.
pub trait Element: bytemuck::Pod + Send + Sync + fmt::Debug + sealed::Sealed {
    /// Its run-time name.
    const DTYPE: DType;

    /// The same value, exactly.
    fn to_number(self) -> Number;

    /// Converts as `as` does. A real type takes the real part.
    fn from_number(number: Number) -> Self;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty: $dtype:ident, $to:expr, $from:expr;)*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn to_number(self) -> Number {
                ($to as fn(Self) -> Number)(self)
            }

            #[inline(always)]
            fn from_number(number: Number) -> Self {
                ($from as fn(Number) -> Self)(number)
            }
        }
    )*};
}

elements! {
    i32: I32, |x| Number::Integer(x.into()), |n| n.integer() as i32;
    i64: I64, Number::Integer, Number::integer;
    f16: F16, |x| Number::Real(x.into()), |n| f16::from_f64(n.complex().re);
    bf16: BF16, |x| Number::Real(x.into()), |n| bf16::from_f64(n.complex().re);
    f32: F32, |x| Number::Real(x.into()), |n| n.complex().re as f32;
    f64: F64, Number::Real, |n| n.complex().re;
    c64: C64, |z| Number::Complex(c128::new(z.re.into(), z.im.into())),
        |n| c64::new(n.complex().re as f32, n.complex().im as f32);
    c128: C128, Number::Complex, Number::complex;
}

#[cfg(test)]
mod tests {
    use super::DType::*;

    #[test]
    fn promotion_follows_numpy() {
        let table = [
            (I32, I64, I64),
            (I32, F32, F64),
            (I32, C64, C128),
            (F16, BF16, F32),
            (F16, F32, F32),
            (F16, C64, C64),
            (F32, C64, C64),
            (F64, C64, C128),
        ];
        for (a, b, both) in table {
            assert_eq!((a.promote(b), b.promote(a), a.promote(a)), (both, both, a));
        }
    }
}
