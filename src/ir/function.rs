//! The functions that apply element by element.

use crate::types::{DType, Number, c128};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Divide,
    Power,
    /// Of real numbers.
    Maximum,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Abs,
    /// `x / |x|`, and 0 at 0.
    Sign,
    /// Of complex numbers.
    Imag,
}

impl Function {
    pub const ALL: [Self; 12] = {
        use Function::*;
        [Divide, Power, Maximum, Sqrt, Exp, Log, Sin, Cos, Tanh, Abs, Sign, Imag]
    };

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn arity(self) -> usize {
        if matches!(self, Self::Divide | Self::Power | Self::Maximum) { 2 } else { 1 }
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
            Self::Sqrt => x.sqrt(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tanh => x.tanh(),
            Self::Abs => x.abs(),
            Self::Sign if x == 0.0 => x,
            Self::Sign => x.signum(),
            Self::Imag => 0.0,
        }
    }

    fn complex(self, z: c128, w: c128) -> c128 {
        match self {
            Self::Power if z == c128::ZERO && w.re > 0.0 => z,
            Self::Power => z.powc(w),
            Self::Sqrt => z.sqrt(),
            Self::Exp => z.exp(),
            Self::Log => z.ln(),
            Self::Sin => z.sin(),
            Self::Cos => z.cos(),
            // The usual formula divides one overflowed number by another out there.
            Self::Tanh if z.re.abs() > 300.0 => z.re.signum().into(),
            Self::Tanh => z.tanh(),
            Self::Sign if z == c128::ZERO => z,
            Self::Sign => z / z.norm(),
            Self::Divide | Self::Maximum | Self::Abs | Self::Imag => self.real(z.re, w.re).into(),
        }
    }
}
