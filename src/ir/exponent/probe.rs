//! Measures what underflow does to a result, where the bound on it is too coarse.
//!
//! The bound lets a loss grow with every cancellation after it, wherever in a tensor that happens. The probe instead
//! adds a number of the loss's size to every element that may have lost it, and sees whether the result changes. An
//! element that is still 0 in the probe is therefore truly 0.

use super::scaling::{FAR, Mode, NO_LOSS, Range, Split, Splitter, floor};
use crate::ir::{Factor, Function, Op, Term, Value, Window};
use crate::types::{DType, Dims, Number, Type};

/// The bits by which a perturbation exceeds the loss, so that it does not underflow itself.
const EXCESS: f64 = 4.0;

impl Splitter {
    /// When probing, `x` with a perturbation in place of its loss.
    ///
    /// `support` gives a tensor of the given type that is 0 where `x` is truly 0 and 1 elsewhere, if that is known.
    pub fn perturbed(&mut self, x: Split, support: impl FnOnce(&mut Self, DType) -> Option<Value>) -> Split {
        let no_loss = self.real(NO_LOSS);
        if self.mode != Mode::Probe || x.range.lost == no_loss || self.builder.ty(x.mantissa).is_empty() {
            return x;
        }
        let ty = self.builder.ty(x.mantissa).clone();
        let zero = self.real(0.0);
        // A loss may be far less than the mantissa can hold, but its perturbation must not be.
        let least_held = self.offset(x.range.exponent, floor(ty.dtype));
        let unless_no_loss = self.offset(x.range.lost, FAR);
        let least = self.minimum(&[least_held, unless_no_loss]);
        let size = self.maximum(&[x.range.lost, least]);
        let exponent = self.offset(size, EXCESS);
        let range = Range { exponent, top: zero, bottom: zero, lost: no_loss };
        let mut noise = self.noise(&ty, x.range.lost);
        if let Some(support) = support(self, ty.dtype) {
            noise = self.builder.multiply(noise, support);
        }
        let mut sum = self.combined(x, Number::ONE, Split { mantissa: noise, range });
        sum.range.lost = no_loss;
        sum
    }

    /// For a product or a sum of `values`: 0 where every term of an element is 0, and 1 elsewhere.
    pub fn support_of(&mut self, op: &Op, values: &[Split], shape: &[usize], dtype: DType) -> Option<Value> {
        if !matches!(op, Op::Contract(_) | Op::Add(_)) {
            return None;
        }
        let mut count_terms = op.map_operands(|operand| self.support_as(values[operand.0].mantissa, dtype));
        if let Op::Add(terms) = &mut count_terms {
            for term in terms.iter_mut().filter(|term| !term.coefficient.is(0)) {
                term.coefficient = Number::ONE;
            }
        }
        let counts = self.builder.push(count_terms, Type::new(dtype, shape));
        Some(self.support_as(counts, dtype))
    }

    /// The [support](Self::support) of `x`, in `dtype`.
    pub fn support_as(&mut self, x: Value, dtype: DType) -> Value {
        let x = self.builder.convert(x, dtype);
        let support = self.support(x);
        self.builder.convert(support, dtype)
    }

    /// `a + coefficient · b`
    pub fn combined(&mut self, a: Split, coefficient: Number, b: Split) -> Split {
        let Type { dtype, shape } = self.builder.ty(a.mantissa).clone();
        let [first, second] = [0, 1].map(|k| Term::from(Factor::plain(Value(k), shape.len())));
        self.add(&[first, Term { coefficient, ..second }], &[a, b], dtype)
    }

    /// Unequal numbers near 1, which no symmetry of a network cancels. They are made once the scalar `after` is
    /// there, so that one tensor of them is not kept for all steps.
    fn noise(&mut self, ty: &Type, after: Value) -> Value {
        let rows = ty.shape[..ty.rank() / 2].iter().product();
        let one = self.real(1.0);
        let one = self.maximum(&[after, one]);
        let one = self.builder.map(Function::Sign, &[one]);
        let one = self.builder.convert(one, ty.dtype);
        let left = self.unequal(rows, 2.0, ty.dtype);
        let left = self.scaled(left, one);
        let right = self.unequal(ty.len() / rows, 3.0, ty.dtype);
        let factors = [(left, 0), (right, 1)].map(|(value, label)| Factor {
            value,
            labels: Dims::from_elem(label, 1),
            conj: false,
        });
        let matrix = self.builder.contract(factors, &[0, 1]);
        self.builder.reshape(matrix, &ty.shape)
    }

    /// A vector that doubles until it has `len` elements, each time by a copy with another irrational factor.
    fn unequal(&mut self, len: usize, seed: f64, dtype: DType) -> Value {
        let mut vector = self.builder.constant(Number::ONE, Type::new(dtype, &[1]));
        for doubling in 0..len.next_power_of_two().ilog2() {
            let factor = Number::Real(seed.powf(1.0 / f64::from(doubling + 2)));
            let copy = self.builder.combine(&[(factor, vector)]);
            let ty = Type::new(dtype, &[2 << doubling]);
            vector = self.builder.push(Op::Concatenate(vec![vector, copy], 0), ty);
        }
        self.builder.push(Op::Slice(vector, Window::at(Dims::from_elem(0, 1))), Type::new(dtype, &[len]))
    }
}
