//! A number of any element type.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Add, Div, Mul, Neg};

use super::{DType, c128, complex};

/// A number, in the widest type of its kind. Numbers are equal if they have the same kind and bits.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Number {
    Integer(i64),
    Real(f64),
    Complex(c128),
}

impl Number {
    pub(crate) const ZERO: Self = Self::Integer(0);
    pub(crate) const ONE: Self = Self::Integer(1);

    /// `I64`, `F64` or `C128`.
    pub fn dtype(self) -> DType {
        match self {
            Self::Integer(_) => DType::I64,
            Self::Real(_) => DType::F64,
            Self::Complex(_) => DType::C128,
        }
    }

    /// The value as a complex number.
    #[inline(always)]
    pub fn complex(self) -> c128 {
        match self {
            Self::Integer(n) => c128::new(n as f64, 0.0),
            Self::Real(x) => c128::new(x, 0.0),
            Self::Complex(z) => z,
        }
    }

    #[inline(always)]
    pub(crate) fn integer(self) -> i64 {
        match self {
            Self::Integer(n) => n,
            other => other.complex().re as i64,
        }
    }

    /// Compares by value, whatever the kind.
    pub(crate) fn is(self, value: i8) -> bool {
        self.complex() == c128::from(f64::from(value))
    }

    pub(crate) fn conj(self) -> Self {
        match self {
            Self::Complex(z) => Self::Complex(z.conj()),
            real => real,
        }
    }

    /// With this many `decimals`, or else the shortest text that reads back as the same value of type `dtype`.
    pub(crate) fn show(self, dtype: DType, decimals: Option<usize>) -> String {
        let real = |x: f64| match (decimals, dtype.real()) {
            (Some(decimals), _) => format!("{x:.decimals$}"),
            (None, DType::F64) => format!("{x:?}"),
            _ => format!("{:?}", x as f32),
        };
        match self {
            Self::Integer(n) => n.to_string(),
            Self::Real(x) => real(x),
            Self::Complex(z) => {
                format!(
                    "{}{}{}im",
                    real(z.re),
                    if z.im.is_sign_negative() { '-' } else { '+' },
                    real(z.im.abs())
                )
            }
        }
    }

    /// The kind and the two words of the value.
    pub(crate) fn to_bits(self) -> [i64; 3] {
        match self {
            Self::Integer(n) => [0, n, 0],
            Self::Real(x) => [1, x.to_bits() as i64, 0],
            Self::Complex(z) => [2, z.re.to_bits() as i64, z.im.to_bits() as i64],
        }
    }
}

impl Add for Number {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a.wrapping_add(b)),
            (Self::Complex(_), _) | (_, Self::Complex(_)) => Self::Complex(self.complex() + other.complex()),
            _ => Self::Real(self.complex().re + other.complex().re),
        }
    }
}

impl Mul for Number {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a.wrapping_mul(b)),
            (Self::Complex(a), Self::Complex(b)) => Self::Complex(a * b),
            (Self::Complex(z), real) | (real, Self::Complex(z)) => Self::Complex(z * real.complex().re),
            _ => Self::Real(self.complex().re * other.complex().re),
        }
    }
}

/// True division: integers give a real number.
impl Div for Number {
    type Output = Self;

    #[inline]
    fn div(self, other: Self) -> Self {
        match (self, other) {
            (_, Self::Complex(z)) => Self::Complex(complex::divide(self.complex(), z)),
            (Self::Complex(z), _) => Self::Complex(z / other.complex().re),
            _ => Self::Real(self.complex().re / other.complex().re),
        }
    }
}

impl Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        self * Self::Integer(-1)
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.to_bits() == other.to_bits()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_bits().hash(state);
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.show(self.dtype(), f.precision()))
    }
}
