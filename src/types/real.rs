//! Real arithmetic as a trait, so that one formula both computes a number and writes StableHLO.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use num_complex::Complex;

use super::{DType, Limits};

/// A floating-point number, or an array of them in a module. Functions have the meanings of C99.
pub(crate) trait Real:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    /// The outcome of a comparison.
    type Condition: Copy
        + BitAnd<Output = Self::Condition>
        + BitOr<Output = Self::Condition>
        + Not<Output = Self::Condition>;

    fn limits(self) -> Limits;
    /// `value` in the type of `self`.
    fn constant(self, value: f64) -> Self;
    fn is_less(self, other: Self) -> Self::Condition;
    fn equals(self, other: Self) -> Self::Condition;
    /// True for -0 too.
    fn has_minus_sign(self) -> Self::Condition;
    fn select(condition: Self::Condition, yes: Self, no: Self) -> Self;

    /// As [`Real::select`]. A number computes only the branch that it takes, and an array computes both.
    fn branch(
        condition: Self::Condition,
        yes: impl FnOnce() -> Complex<Self>,
        no: impl FnOnce() -> Complex<Self>,
    ) -> Complex<Self>;

    fn abs(self) -> Self;
    fn floor(self) -> Self;
    fn sqrt(self) -> Self;
    fn hypot(self, other: Self) -> Self;
    fn exp(self) -> Self;
    fn ln(self) -> Self;
    fn ln_1p(self) -> Self;
    fn powf(self, exponent: Self) -> Self;
    fn sin(self) -> Self;
    fn cos(self) -> Self;
    fn atan2(self, x: Self) -> Self;
    fn sinh(self) -> Self;
    fn cosh(self) -> Self;

    #[inline(always)]
    fn is_below(self, bound: f64) -> Self::Condition {
        self.is_less(self.constant(bound))
    }

    #[inline(always)]
    fn is_above(self, bound: f64) -> Self::Condition {
        self.constant(bound).is_less(self)
    }

    #[inline(always)]
    fn is_zero(self) -> Self::Condition {
        self.equals(self.constant(0.0))
    }

    #[inline(always)]
    fn is_infinite(self) -> Self::Condition {
        self.abs().equals(self.constant(f64::INFINITY))
    }

    #[inline(always)]
    fn is_finite(self) -> Self::Condition {
        self.abs().is_below(f64::INFINITY)
    }

    /// `value` where `condition` holds, and elsewhere `self`.
    #[inline(always)]
    fn replaced(self, condition: Self::Condition, value: f64) -> Self {
        Self::select(condition, self.constant(value), self)
    }

    /// `self`, negated where `other` has a minus sign.
    #[inline(always)]
    fn times_sign_of(self, other: Self) -> Self {
        Self::select(other.has_minus_sign(), -self, self)
    }
}

/// Implements each of these methods by the inherent one of the same name.
macro_rules! inherent {
    ($($name:ident($($argument:ident)?))*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)?) -> Self {
            f64::$name(self $(, $argument)?)
        }
    )*};
}

impl Real for f64 {
    type Condition = bool;

    #[inline(always)]
    fn limits(self) -> Limits {
        DType::F64.limits()
    }

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn is_less(self, other: Self) -> bool {
        self < other
    }

    #[inline(always)]
    fn equals(self, other: Self) -> bool {
        self == other
    }

    #[inline(always)]
    fn has_minus_sign(self) -> bool {
        self.is_sign_negative()
    }

    #[inline(always)]
    fn select(condition: bool, yes: Self, no: Self) -> Self {
        if condition { yes } else { no }
    }

    #[inline(always)]
    fn branch(
        condition: bool,
        yes: impl FnOnce() -> Complex<Self>,
        no: impl FnOnce() -> Complex<Self>,
    ) -> Complex<Self> {
        if condition { yes() } else { no() }
    }

    inherent! {
        abs() floor() sqrt() hypot(other) exp() ln() ln_1p() powf(exponent) sin() cos() atan2(x) sinh() cosh()
    }
}
