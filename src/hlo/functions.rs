//! The functions of the IR as StableHLO.
//!
//! StableHLO lacks the hyperbolic functions, and tools differ in the range and the branch cuts of its complex
//! ones. Those are therefore spelled out in real operations, by the formulas that the kernels use.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use num_complex::Complex;

use super::module::{Block, Ssa};
use crate::ir::Function;
use crate::types::{Limits, Number, Real};

impl Block {
    /// `function` of operands of one type and shape. A function of one operand ignores `y`.
    pub(super) fn function(&mut self, function: Function, x: &Ssa, y: &Ssa) -> Ssa {
        let writer = Writer::new(self);
        if !x.ty.dtype.is_complex() {
            return real_function(function, writer.array(x.clone()), writer.array(y.clone())).ssa();
        }
        let part = |name: &str, z: &Ssa| writer.write(|block| block.retype(name, &[z], z.ty.dtype.real()));
        if function == Function::Imag {
            return part("imag", x).ssa();
        }
        let [z, w] = [x, y].map(|z| Complex::new(part("real", z), part("imag", z)));
        if function == Function::Abs {
            return z.re.hypot(z.im).ssa();
        }
        let Complex { re, im } = function.complex(z, w);
        writer.write(|block| block.retype("complex", &[&re.ssa(), &im.ssa()], x.ty.dtype)).ssa()
    }

    /// The absolute values of `x`, with 1 for infinity and 0 for NaN.
    pub(super) fn finite_sizes(&mut self, x: &Ssa) -> Ssa {
        let sizes = self.function(Function::Abs, x, x);
        let writer = Writer::new(self);
        let sizes = writer.array(sizes);
        sizes.replaced(sizes.is_infinite(), 1.0).replaced(!sizes.equals(sizes), 0.0).ssa()
    }

    /// The absolute values of `x`, with infinity for 0 and for NaN.
    pub(super) fn nonzero_sizes(&mut self, x: &Ssa) -> Ssa {
        let sizes = self.function(Function::Abs, x, x);
        let writer = Writer::new(self);
        let sizes = writer.array(sizes);
        sizes.replaced(!sizes.is_above(0.0), f64::INFINITY).ssa()
    }
}

fn real_function<'a>(function: Function, x: Array<'a>, y: Array<'a>) -> Array<'a> {
    match function {
        Function::Divide => x / y,
        Function::Power => signed_power(x, y),
        Function::Maximum => x.binary("maximum", y),
        Function::Minimum => x.binary("minimum", y),
        Function::Sqrt => x.sqrt(),
        Function::Exp => x.exp(),
        Function::Log => x.ln(),
        Function::Sin => x.sin(),
        Function::Cos => x.cos(),
        Function::Tan => x.sin() / x.cos(),
        Function::Sinh => x.sinh(),
        Function::Cosh => x.cosh(),
        Function::Tanh => x.unary("tanh"),
        Function::Sech => x.constant(1.0) / x.cosh(),
        Function::Abs => x.abs(),
        Function::Sign => x.unary("sign"),
        Function::Imag => x.constant(0.0),
    }
}

/// `x^y`. IREE's own `power` takes no negative base, even with a whole exponent.
fn signed_power<'a>(x: Array<'a>, y: Array<'a>) -> Array<'a> {
    let is_whole = |value: Array<'a>| value.floor().equals(value);
    let is_odd = is_whole(y) & !is_whole(y * y.constant(0.5));
    let size = x.abs().powf(y);
    let has_no_value = x.is_below(0.0) & x.is_finite() & !is_whole(y);
    Array::select(is_odd, size.times_sign_of(x), size).replaced(has_no_value, f64::NAN)
}

/// Appends operations to a block, and numbers their results.
struct Writer<'b> {
    block: RefCell<&'b mut Block>,
    values: RefCell<Vec<Ssa>>,
}

/// What an [`Array`] needs of its [`Writer`], without the lifetime of the block.
trait Write {
    fn append(&self, operation: &dyn Fn(&mut Block) -> Ssa) -> usize;
    fn value(&self, number: usize) -> Ssa;
}

impl Write for Writer<'_> {
    fn append(&self, operation: &dyn Fn(&mut Block) -> Ssa) -> usize {
        let result = operation(&mut self.block.borrow_mut());
        let mut values = self.values.borrow_mut();
        values.push(result);
        values.len() - 1
    }

    fn value(&self, number: usize) -> Ssa {
        self.values.borrow()[number].clone()
    }
}

impl<'b> Writer<'b> {
    fn new(block: &'b mut Block) -> Self {
        Self { block: RefCell::new(block), values: RefCell::default() }
    }

    fn write(&self, operation: impl Fn(&mut Block) -> Ssa) -> Array<'_> {
        Array { writer: self, number: self.append(&operation) }
    }

    fn array(&self, value: Ssa) -> Array<'_> {
        self.write(|_| value.clone())
    }
}

/// A real array or a mask in a block. Arithmetic on it appends operations to that block.
#[derive(Clone, Copy)]
struct Array<'a> {
    writer: &'a dyn Write,
    number: usize,
}

impl Array<'_> {
    fn ssa(self) -> Ssa {
        self.writer.value(self.number)
    }

    fn write(self, operation: impl Fn(&mut Block) -> Ssa) -> Self {
        Self { number: self.writer.append(&operation), ..self }
    }

    fn unary(self, name: &str) -> Self {
        self.write(|block| block.elementwise(name, &[&self.ssa()]))
    }

    fn binary(self, name: &str, other: Self) -> Self {
        self.write(|block| block.elementwise(name, &[&self.ssa(), &other.ssa()]))
    }

    /// `e^|x| / 2` for a large `x`, which is finite for a little longer than `e^|x|`.
    fn half_exponential(self) -> Self {
        let root = (self.abs() * self.constant(0.5)).exp();
        // A constant factor would be free for XLA to move outwards.
        (root / self.constant(2.0).replaced(root.is_zero(), 1.0)) * root
    }

    fn is_large_exponent(self) -> Self {
        self.abs().is_above(self.limits().largest_exponent())
    }
}

/// Implements each operator as the StableHLO operation of this name.
macro_rules! operators {
    ($($trait:ident $method:ident $name:literal $($other:ident)?;)*) => {$(
        impl $trait for Array<'_> {
            type Output = Self;

            fn $method(self $(, $other: Self)?) -> Self {
                self.write(|block| block.elementwise($name, &[&self.ssa() $(, &$other.ssa())?]))
            }
        }
    )*};
}

operators! {
    Add add "add" other;
    Sub sub "subtract" other;
    Mul mul "multiply" other;
    Div div "divide" other;
    Neg neg "negate";
    BitAnd bitand "and" other;
    BitOr bitor "or" other;
    Not not "not";
}

impl Real for Array<'_> {
    type Condition = Self;

    fn limits(self) -> Limits {
        self.ssa().ty.dtype.limits()
    }

    fn constant(self, value: f64) -> Self {
        self.write(|block| block.splat(Number::Real(value), &self.ssa().ty))
    }

    fn is_less(self, other: Self) -> Self {
        self.write(|block| block.compare("LT", &self.ssa(), &other.ssa()))
    }

    fn equals(self, other: Self) -> Self {
        self.write(|block| block.compare("EQ", &self.ssa(), &other.ssa()))
    }

    fn has_minus_sign(self) -> Self {
        self.is_below(0.0) | (self.constant(1.0) / self).is_below(0.0)
    }

    fn select(condition: Self, yes: Self, no: Self) -> Self {
        yes.write(|block| block.select(&condition.ssa(), &yes.ssa(), &no.ssa()))
    }

    fn branch(
        condition: Self,
        yes: impl FnOnce() -> Complex<Self>,
        no: impl FnOnce() -> Complex<Self>,
    ) -> Complex<Self> {
        let (yes, no) = (yes(), no());
        Complex::new(Self::select(condition, yes.re, no.re), Self::select(condition, yes.im, no.im))
    }

    fn abs(self) -> Self {
        self.unary("abs")
    }

    fn floor(self) -> Self {
        self.unary("floor")
    }

    fn sqrt(self) -> Self {
        self.unary("sqrt")
    }

    /// `larger·√(1 + (smaller/larger)²)`
    fn hypot(self, other: Self) -> Self {
        let is_smaller = self.abs().is_less(other.abs());
        let larger = Self::select(is_smaller, other.abs(), self.abs());
        let smaller = Self::select(is_smaller, self.abs(), other.abs());
        let ratio = smaller / larger.replaced(larger.is_zero(), 1.0);
        let size = larger * (self.constant(1.0) + ratio * ratio).sqrt();
        size.replaced(self.is_infinite() | other.is_infinite(), f64::INFINITY)
    }

    fn exp(self) -> Self {
        self.unary("exponential")
    }

    fn ln(self) -> Self {
        self.unary("log")
    }

    fn ln_1p(self) -> Self {
        self.unary("log_plus_one")
    }

    fn powf(self, exponent: Self) -> Self {
        self.binary("power", exponent)
    }

    fn sin(self) -> Self {
        self.unary("sine")
    }

    fn cos(self) -> Self {
        self.unary("cosine")
    }

    fn atan2(self, x: Self) -> Self {
        self.binary("atan2", x)
    }

    /// `(t + t/(t + 1))/2` with `t = e^|x| - 1`, which does not cancel near 0.
    fn sinh(self) -> Self {
        let t = self.abs().unary("exponential_minus_one");
        let moderate = (t + t / (t + self.constant(1.0))) * self.constant(0.5);
        Self::select(self.is_large_exponent(), self.half_exponential(), moderate).times_sign_of(self)
    }

    fn cosh(self) -> Self {
        let moderate = (self.exp() + (-self).exp()) * self.constant(0.5);
        Self::select(self.is_large_exponent(), self.half_exponential(), moderate)
    }
}
