//! The functions that apply element by element.

use num_complex::Complex;

use crate::types::{DType, Number, Real, complex};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Divide,
    Power,
    /// Of real numbers.
    Maximum,
    /// Of real numbers.
    Minimum,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Sinh,
    Cosh,
    Tanh,
    /// `1 / cosh(x)`. Its square is the slope of `tanh`, which `1 - tanh²` loses to cancellation.
    Sech,
    Abs,
    /// `x / |x|`, and 0 at 0.
    Sign,
    /// Of complex numbers.
    Imag,
}

impl Function {
    pub const ALL: [Self; 17] = {
        use Function::*;
        [
            Divide, Power, Maximum, Minimum, Sqrt, Exp, Log, Sin, Cos, Tan, Sinh, Cosh, Tanh, Sech, Abs,
            Sign, Imag,
        ]
    };

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn arity(self) -> usize {
        if matches!(self, Self::Divide | Self::Power | Self::Maximum | Self::Minimum) { 2 } else { 1 }
    }

    /// The type of the result, for operands of type `dtype`.
    pub fn result(self, dtype: DType) -> DType {
        if matches!(self, Self::Abs | Self::Imag) { dtype.real() } else { dtype }
    }

    /// A function of one operand ignores `y`.
    #[inline(always)]
    pub fn apply(self, x: Number, y: Number) -> Number {
        match (self, x) {
            (Self::Divide, _) => x / y,
            (Self::Abs, Number::Integer(n)) => Number::Integer(n.wrapping_abs()),
            (Self::Sign, Number::Integer(n)) => Number::Integer(n.signum()),
            (Self::Abs, Number::Complex(z)) => Number::Real(z.norm()),
            (Self::Imag, _) => Number::Real(x.complex().im),
            _ if x.dtype().is_complex() || y.dtype().is_complex() => {
                Number::Complex(self.complex(x.complex(), y.complex()))
            }
            _ => Number::Real(self.real(x.complex().re, y.complex().re)),
        }
    }

    #[inline(always)]
    fn real(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Divide => x / y,
            Self::Power => x.powf(y),
            Self::Maximum => x.max(y),
            Self::Minimum => x.min(y),
            Self::Sqrt => x.sqrt(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Tanh => x.tanh(),
            Self::Sech => x.cosh().recip(),
            Self::Abs => x.abs(),
            Self::Sign if x == 0.0 => x,
            Self::Sign => x.signum(),
            Self::Imag => 0.0,
        }
    }

    /// For a function whose result is complex. One of one operand ignores `w`.
    pub fn complex<R: Real>(self, z: Complex<R>, w: Complex<R>) -> Complex<R> {
        match self {
            Self::Divide => complex::divide(z, w),
            Self::Power => complex::power(z, w),
            Self::Sqrt => complex::sqrt(z),
            Self::Exp => complex::exp(z),
            Self::Log => complex::log(z),
            Self::Sin => complex::sin(z),
            Self::Cos => complex::cos(z),
            Self::Tan => complex::tan(z),
            Self::Sinh => complex::sinh(z),
            Self::Cosh => complex::cosh(z),
            Self::Tanh => complex::tanh(z),
            Self::Sech => complex::sech(z),
            Self::Sign => complex::sign(z),
            Self::Maximum | Self::Minimum | Self::Abs | Self::Imag => {
                unreachable!("{self:?} has a real result")
            }
        }
    }
}
