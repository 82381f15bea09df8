//! Functions, powers and division, element by element; outer sums and the antisymmetriser.

use tensorhlo_grammar::{self as ast, Diagnostic, Expr, Label, Span};

use super::expression::{Legs, Lowering, Scaled};
use super::statement::Result;
use crate::ir::{Factor, Function, Value};
use crate::types::{Dims, Kind, Number, c128};

/// Whole powers of floats up to this one are products or quotients, which are quicker than `pow`. The rounding
/// error of those grows with the power.
const PRODUCT_POWERS: f64 = 16.0;

impl<'a> Lowering<'_, 'a> {
    pub fn call(&mut self, function: ast::Function, x: Scaled<'a>, span: &Span) -> Result<Scaled<'a>> {
        use ast::Function::*;
        let times = |number: Number, x: Scaled<'a>| Scaled { coefficient: number * x.coefficient, ..x };
        let primitive = match function {
            Inv => return self.apply(Function::Divide, vec![Scaled::literal(Number::ONE), x], span),
            Cis => return self.call(Exp, times(Number::Complex(c128::I), x), span),
            Abs2 => {
                let parts = [self.conj(x.clone()), x];
                return self.multiply(parts).and_then(|square| self.call(Real, square, span));
            }
            Real | Imag if let Some(z) = x.as_literal() => {
                return Ok(Scaled::literal(self.precision.round(if function == Real {
                    z
                } else {
                    Number::Real(z.complex().im)
                })));
            }
            Real | Imag => {
                let (legs, value) = (x.legs.clone(), self.materialize(x)?);
                let (precision, builder) = (self.precision, self.builder());
                let part = match function {
                    Real => builder.convert(value, precision),
                    _ if builder.ty(value).dtype.is_complex() => builder.map(Function::Imag, &[value]),
                    _ => builder.filled_like(Number::ZERO, value),
                };
                return Ok(Scaled::of(part, legs));
            }
            Sqrt => Function::Sqrt,
            Exp => Function::Exp,
            Log => Function::Log,
            Sin => Function::Sin,
            Cos => Function::Cos,
            Tan => Function::Tan,
            Sinh => Function::Sinh,
            Cosh => Function::Cosh,
            Tanh => Function::Tanh,
            Abs => Function::Abs,
            Sign => Function::Sign,
        };
        self.apply(primitive, vec![x], span)
    }

    pub fn power(&mut self, base: Scaled<'a>, exponent: Scaled<'a>, span: &Span) -> Result<Scaled<'a>> {
        // A statement stays in integers only if its powers are positive and whole.
        let is_integer = self.precision.kind() == Kind::Integer;
        let is_short = |n: f64| base.as_literal().is_none() && (1.0..=PRODUCT_POWERS).contains(&n.abs());
        let is_product = |n: &c128| n.im == 0.0 && n.re.fract() == 0.0 && (is_integer || is_short(n.re));
        let Some(n) = exponent.as_literal().map(Number::complex).filter(is_product).map(|n| n.re as i64)
        else {
            return self.apply(Function::Power, vec![base, exponent], span);
        };
        if n < 0 {
            // The slope of `1/xⁿ` would pass through `1/x²ⁿ`, which leaves the range long before it.
            let divide = |power, _| self.apply(Function::Divide, vec![power, base.clone()], span);
            return (n..0).try_fold(Scaled::literal(Number::ONE), divide);
        }
        let mut power = base.clone();
        for bit in (0..n.ilog2()).rev() {
            power = self.multiply([power.clone(), power])?;
            if n >> bit & 1 == 1 {
                power = self.multiply([power, base.clone()])?;
            }
        }
        Ok(power)
    }

    /// A function of `operands`, of which those without labels are repeated to match the others.
    pub fn apply(
        &mut self,
        function: Function,
        operands: Vec<Scaled<'a>>,
        span: &Span,
    ) -> Result<Scaled<'a>> {
        let literals: Vec<Option<Number>> = operands.iter().map(Scaled::as_literal).collect();
        match (function, literals[0], literals[literals.len() - 1]) {
            (Function::Divide, _, Some(zero)) if zero.is(0) => {
                return Err(Diagnostic::new("division by zero").at(span));
            }
            (_, Some(x), Some(y)) if function.apply(x, y).complex().is_nan() => {
                return Err(Diagnostic::new("this has no real value")
                    .at(span)
                    .help("for a complex one, add `0im`"));
            }
            (_, Some(x), Some(y)) => return Ok(Scaled::literal(function.apply(x, y))),
            _ => {}
        }
        let legs = self.common_legs(&operands)?;
        let values = operands.into_iter().map(|x| self.materialize(x)).collect::<Result<Vec<Value>>>()?;
        let builder = self.builder();
        let dtype = builder.ty(values[0]).dtype.promote(builder.ty(values[values.len() - 1]).dtype);
        let shape = Dims::from_iter(legs.values().map(|leg| leg.extent));
        let spread = |value| {
            let converted = builder.convert(value, dtype);
            builder.embed(builder.plain(converted), &Dims::from_iter(0..shape.len()), &shape).value
        };
        let values: Vec<Value> = values.into_iter().map(spread).collect();
        Ok(Scaled::of(builder.map(function, &values), legs))
    }

    /// The elementwise product of two values with the same labels.
    fn multiply(&mut self, parts: [Scaled<'a>; 2]) -> Result<Scaled<'a>> {
        if let [Some(a), Some(b)] = parts.each_ref().map(Scaled::as_literal) {
            return Ok(Scaled::literal(a * b));
        }
        let legs = parts[0].legs.clone();
        let [a, b] = parts.map(|x| self.materialize(x));
        Ok(Scaled::of(self.builder().multiply(a?, b?), legs))
    }

    pub fn outer_sum(&mut self, terms: &'a [Expr], span: &Span) -> Result<Scaled<'a>> {
        let terms = self.each_term(terms)?;
        self.check_no_scalar_beside_diagonal(&terms, span)?;
        self.spread_sum(terms)
    }

    fn spread_sum(&mut self, mut terms: Vec<Scaled<'a>>) -> Result<Scaled<'a>> {
        let legs: Legs = self.common_legs(&terms)?;
        // Each term is a pass over the result, so halves with fewer legs are summed first.
        if terms.len() > 2 {
            let second = terms.split_off(terms.len() / 2);
            for half in [std::mem::take(&mut terms), second] {
                if half.len() > 1 && self.common_legs(&half)?.len() < legs.len() {
                    terms.push(self.spread_sum(half)?);
                } else {
                    terms.extend(half);
                }
            }
        }
        let (labels, shape): (Dims, Dims) = legs.iter().map(|(id, leg)| (*id, leg.extent)).unzip();
        for term in terms.iter_mut().filter(|term| term.legs.len() < legs.len()) {
            // Scalars apply while the term is small, except for a sign, which a sum takes for free.
            let coefficient = if term.coefficient.is(-1) {
                std::mem::replace(&mut term.coefficient, Number::ONE)
            } else {
                Number::ONE
            };
            let own =
                Factor { value: self.materialize(term.clone())?, labels: term.open().into(), conj: false };
            let tensor = Some(self.builder().embed(own, &labels, &shape));
            *term = Scaled { tensor, legs: legs.clone(), ..Scaled::literal(coefficient) };
        }
        self.sum(terms)
    }

    pub fn antisymmetrize(&mut self, pairs: &[[Label; 2]], mut x: Scaled<'a>) -> Result<Scaled<'a>> {
        for [a, b] in pairs {
            let [size_a, size_b] = [a, b].map(|label| x.legs[&label.id].extent);
            if size_a != size_b {
                let message = format!("`antisym` cannot swap labels of sizes {size_a} and {size_b}");
                return Err(Diagnostic::new(message)
                    .note(&a.span, format!("size {size_a}"))
                    .note(&b.span, format!("size {size_b}")));
            }
            let mut swapped = x.clone();
            for label in swapped.tensor.iter_mut().flat_map(|tensor| &mut tensor.labels) {
                *label = if *label == a.id {
                    b.id
                } else if *label == b.id {
                    a.id
                } else {
                    *label
                };
            }
            swapped.negate();
            x = self.sum(vec![x, swapped])?;
        }
        Ok(x)
    }
}

/// The kind that a call of `function` raises its statement to.
pub(super) fn least_kind(function: ast::Function) -> Kind {
    use ast::Function::*;
    if matches!(function, Abs | Abs2 | Sign | Real | Imag) { Kind::Integer } else { Kind::Real }
}
