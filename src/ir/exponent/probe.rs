//! Measures what underflow does to a result, where the bound on it is too coarse.
//!
//! The bound lets a loss grow with every cancellation after it, wherever in a tensor that happens. The probe instead
//! adds a number of the loss's size to every element, and sees whether the result changes.

use super::scaling::{Mode, NO_LOSS, Range, Split, Splitter};
use crate::ir::{Factor, Function, Op, Term, Value, Window};
use crate::types::{DType, Dims, Number, Type};

/// The bits by which a perturbation exceeds the loss, so that it does not underflow itself.
const EXCESS: f64 = 4.0;

impl Splitter {
    /// When probing, `x` with a perturbation in place of its loss.
    pub fn perturbed(&mut self, x: Split) -> Split {
        let no_loss = self.real(NO_LOSS);
        if self.mode != Mode::Probe || x.range.lost == no_loss || self.builder.ty(x.mantissa).is_empty() {
            return x;
        }
        let ty = self.builder.ty(x.mantissa).clone();
        let zero = self.real(0.0);
        let exponent = self.offset(x.range.lost, EXCESS);
        let range = Range { exponent, top: zero, bottom: zero, lost: no_loss };
        let noise = Split { mantissa: self.noise(&ty, x.range.lost), range };
        let mut sum = self.combined(x, Number::ONE, noise);
        sum.range.lost = no_loss;
        sum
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
