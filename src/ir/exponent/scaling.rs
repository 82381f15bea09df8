//! A value as a mantissa and an exponent, and the ways to move powers of two between them.

use std::f64::consts::LOG2_E;

use crate::ir::{Builder, Function, Op, Scale, Term, Value};
use crate::types::{DType, Kind, Number, Type};

/// The exponent of 0. It is finite, so that differences of exponents are never NaN.
pub(super) const ZERO_EXPONENT: f64 = -1e30;
/// Beyond the exponent of any value but 0.
pub(super) const FAR: f64 = 1e20;
/// The logarithm of a loss that no perturbation stands for: an overflow, or an element lost at a pole.
pub(super) const TOTAL_LOSS: f64 = 1e30;
/// The logarithm of a loss that has not happened. No sum of exponents comes near it.
pub(super) const NO_LOSS: f64 = -1e100;
/// The bits that a sum of products may have beyond its largest term.
const HEADROOM: f64 = 40.0;

/// `mantissa · 2^exponent`
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub mantissa: Value,
    pub range: Range,
}

/// Binary logarithms, each an `f64` scalar.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub exponent: Value,
    /// Of the mantissa's largest element, or of a bound on it.
    pub top: Value,
    /// Likewise of its smallest element that is not 0; infinite if there is none.
    pub bottom: Value,
    /// Of about the most that underflow has taken from an element of the whole value.
    pub lost: Value,
}

impl Split {
    /// How many values a loop takes for one.
    pub const VALUES: usize = 5;

    pub fn values(self) -> [Value; Self::VALUES] {
        let Range { exponent, top, bottom, lost } = self.range;
        [self.mantissa, exponent, top, bottom, lost]
    }

    pub fn from_values([mantissa, exponent, top, bottom, lost]: [Value; Self::VALUES]) -> Self {
        Self { mantissa, range: Range { exponent, top, bottom, lost } }
    }
}

/// Builds the program on split values.
pub(super) struct Splitter {
    pub builder: Builder,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Mantissas have the precision of the program, and each carries the bound on its loss.
    Bound,
    /// The same in double precision.
    Double,
    /// In double precision, and each loss becomes a perturbation at once.
    Probe,
}

impl Splitter {
    /// The type of the mantissa of a value of type `dtype`.
    pub fn mantissa_type(&self, dtype: DType) -> DType {
        let own = dtype.raise(Kind::Real).working();
        if self.mode == Mode::Bound { own } else { own.promote(DType::F64) }
    }

    /// An ordinary value.
    pub fn split(&mut self, value: Value) -> Split {
        let mantissa = self.builder.convert(value, self.mantissa_type(self.builder.ty(value).dtype));
        let (exponent, lost) = (self.real(0.0), self.real(NO_LOSS));
        self.normalized(mantissa, exponent, lost)
    }

    pub fn measured(&mut self, mantissa: Value, exponent: Value, lost: Value) -> Split {
        let [top, bottom] = [Op::Largest, Op::Smallest].map(|extreme| {
            let size = self.extreme(extreme, mantissa);
            let log = self.builder.map(Function::Log, &[size]);
            self.linear(&[(LOG2_E, log)])
        });
        let of_zero = self.real(ZERO_EXPONENT);
        let top = self.maximum(&[top, of_zero]);
        Split { mantissa, range: Range { exponent, top, bottom, lost } }
    }

    /// The value `mantissa · 2^exponent`, ready to be a factor.
    pub fn normalized(&mut self, mantissa: Value, exponent: Value, lost: Value) -> Split {
        let x = self.measured(mantissa, exponent, lost);
        self.normalized_for(x, self.builder.ty(mantissa).dtype)
    }

    /// The mantissa of a tensor is made as large as lets `dtype` hold a product of two, which leaves the most room
    /// for its small elements. That of a scalar is made about 1.
    pub fn normalized_for(&mut self, x: Split, dtype: DType) -> Split {
        let is_scalar = self.builder.ty(x.mantissa).rank() == 0;
        let wanted = if is_scalar { 0.0 } else { (dtype.limits().largest.log2() - HEADROOM) / 2.0 };
        let wanted = self.real(wanted);
        let shift = self.minus(wanted, x.range.top);
        let mut result = self.shifted(x, shift);
        // A tensor of zeros must not set the exponent of a sum.
        let bound = self.offset(x.range.top, FAR);
        let exponent = self.minimum(&[result.range.exponent, bound]);
        let of_zero = self.real(ZERO_EXPONENT);
        result.range.exponent = self.maximum(&[exponent, of_zero]);
        result
    }

    /// The same value, with the mantissa multiplied exactly by about `2^shift`, or by as much as one factor can hold.
    pub fn shifted(&mut self, x: Split, shift: Value) -> Split {
        let shift = self.clamped(shift, self.max_exponent(x.mantissa));
        let shift = self.truncated(shift);
        let exponent = self.minus(x.range.exponent, shift);
        let dtype = self.builder.ty(x.mantissa).dtype;
        let factor = self.power_of_two(shift, dtype);
        let range = self.moved(x.range, exponent, shift, dtype);
        Split { mantissa: self.scaled(x.mantissa, factor), range }
    }

    /// `x` under an `exponent` that is no less than its own.
    pub fn with_exponent(&mut self, x: Split, exponent: Value) -> Split {
        let (factor, range) = self.raised(x.range, exponent, self.builder.ty(x.mantissa).dtype);
        Split { mantissa: self.scaled(x.mantissa, factor), range }
    }

    /// The factor that brings a mantissa under an `exponent` that is no less than its own, and its range there.
    pub fn raised(&mut self, range: Range, exponent: Value, dtype: DType) -> (Value, Range) {
        let shift = self.minus(range.exponent, exponent);
        let mut result = self.moved(range, exponent, shift, dtype);
        // If the factor itself underflows, everything is lost.
        let everything = self.plus(range.exponent, range.top);
        let margin = self.offset(shift, -floor(dtype));
        result.lost = self.lost_unless(margin, everything, result.lost);
        (self.power_of_two(shift, dtype), result)
    }

    /// `x` with the exponent 0, for an operation that needs the value itself.
    pub fn plain(&mut self, x: Split) -> Split {
        let (dtype, most) = (self.builder.ty(x.mantissa).dtype, self.max_exponent(x.mantissa));
        // It may take two factors.
        let nearer = self.shifted(x, x.range.exponent);
        let rest = self.clamped(nearer.range.exponent, most);
        let factor = self.power_of_two(rest, dtype);
        let zero = self.real(0.0);
        let mut range = self.moved(nearer.range, zero, nearer.range.exponent, dtype);
        range.lost = self.lost_to_overflow(range.top, dtype, range.lost);
        Split { mantissa: self.scaled(nearer.mantissa, factor), range }
    }

    /// The range of a mantissa that has been multiplied by `2^shift`, and has the new `exponent`.
    fn moved(&mut self, range: Range, exponent: Value, shift: Value, dtype: DType) -> Range {
        let top = self.plus(range.top, shift);
        let bottom = self.plus(range.bottom, shift);
        self.after_underflow(Range { exponent, top, bottom, lost: range.lost }, dtype)
    }

    /// `range`, with the loss of any elements that are too small for `dtype`.
    pub fn after_underflow(&mut self, range: Range, dtype: DType) -> Range {
        let margin = self.offset(range.bottom, -floor(dtype));
        let size = self.offset(range.exponent, floor(dtype));
        Range { lost: self.lost_unless(margin, size, range.lost), ..range }
    }

    /// `lost`, or a loss beyond any value if `top` is too large for `dtype`.
    pub fn lost_to_overflow(&mut self, top: Value, dtype: DType, lost: Value) -> Value {
        let most = self.real(dtype.limits().largest.log2());
        let margin = self.minus(most, top);
        let everything = self.real(TOTAL_LOSS);
        self.lost_unless(margin, everything, lost)
    }

    /// What a function with a pole at 0 loses: everything, if `x` has a 0 that may be an element that was lost.
    pub fn lost_at_pole(&mut self, x: Split) -> Value {
        let support = self.support(x.mantissa);
        let ones = self.builder.filled_like(Number::ONE, support);
        let zeros = self.builder.combine(&[(Number::ONE, ones), (-Number::ONE, support)]);
        let has_zero = self.extreme(Op::Largest, zeros);
        let one = self.real(1.0);
        let if_no_zero = self.minus(one, has_zero);
        let least_loss = self.real(-FAR);
        let if_no_loss = self.minus(least_loss, x.range.lost);
        let margin = self.maximum(&[if_no_zero, if_no_loss]);
        let (everything, nothing) = (self.real(TOTAL_LOSS), self.real(NO_LOSS));
        self.lost_unless(margin, everything, nothing)
    }

    /// Real numbers: 0 where `x` is 0, and 1 elsewhere.
    pub fn support(&mut self, x: Value) -> Value {
        let sizes = self.builder.map(Function::Abs, &[x]);
        self.builder.map(Function::Sign, &[sizes])
    }

    /// `lost` if `margin` is positive, and otherwise at least `size`.
    pub fn lost_unless(&mut self, margin: Value, size: Value, lost: Value) -> Value {
        let margin = self.positive_part(margin);
        let new = self.linear(&[(1.0, size), (NO_LOSS, margin)]);
        self.maximum(&[lost, new])
    }

    /// That of the largest power of two which, like its reciprocal, is a normal number of the type of `value`.
    pub fn max_exponent(&self, value: Value) -> f64 {
        -self.builder.ty(value).dtype.limits().least.log2()
    }

    pub fn scaled(&mut self, tensor: Value, value: Value) -> Value {
        let scale = Some(Scale { value, strong_zero: false });
        self.builder.sum(vec![Term { scale, ..self.builder.plain(tensor).into() }])
    }
}

/// The logarithm of the least mantissa that is safe from underflow, also when a coefficient near 1 multiplies it.
pub(super) fn floor(dtype: DType) -> f64 {
    dtype.limits().least.log2() + 2.0
}

/// Arithmetic on `f64` scalars.
impl Splitter {
    pub fn real(&mut self, x: f64) -> Value {
        self.builder.constant(Number::Real(x), Type::new(DType::F64, &[]))
    }

    /// [`Op::Largest`] or [`Op::Smallest`] of `value`.
    pub fn extreme(&mut self, op: fn(Value) -> Op, value: Value) -> Value {
        let size = self.builder.push(op(value), Type::new(self.builder.ty(value).dtype.real(), &[]));
        self.builder.convert(size, DType::F64)
    }

    /// `Σ coefficient · value`
    pub fn linear(&mut self, terms: &[(f64, Value)]) -> Value {
        self.builder.combine(&Vec::from_iter(terms.iter().map(|&(x, value)| (Number::Real(x), value))))
    }

    pub fn plus(&mut self, a: Value, b: Value) -> Value {
        self.linear(&[(1.0, a), (1.0, b)])
    }

    pub fn minus(&mut self, a: Value, b: Value) -> Value {
        self.linear(&[(1.0, a), (-1.0, b)])
    }

    pub fn offset(&mut self, x: Value, by: f64) -> Value {
        let by = self.real(by);
        self.plus(x, by)
    }

    pub fn maximum(&mut self, values: &[Value]) -> Value {
        values[1..].iter().fold(values[0], |a, b| self.builder.map(Function::Maximum, &[a, *b]))
    }

    pub fn minimum(&mut self, values: &[Value]) -> Value {
        values[1..].iter().fold(values[0], |a, b| self.builder.map(Function::Minimum, &[a, *b]))
    }

    pub fn positive_part(&mut self, x: Value) -> Value {
        let zero = self.real(0.0);
        self.maximum(&[x, zero])
    }

    /// The nearest number between `-bound` and `bound`.
    pub fn clamped(&mut self, x: Value, bound: f64) -> Value {
        let (least, most) = (self.real(-bound), self.real(bound));
        let x = self.maximum(&[x, least]);
        self.minimum(&[x, most])
    }

    /// Rounded towards 0.
    pub fn truncated(&mut self, x: Value) -> Value {
        let whole = self.builder.convert(x, DType::I64);
        self.builder.convert(whole, DType::F64)
    }

    pub fn power_of_two(&mut self, exponent: Value, dtype: DType) -> Value {
        let two = self.real(2.0);
        let power = self.builder.map(Function::Power, &[two, exponent]);
        self.builder.convert(power, dtype)
    }
}
