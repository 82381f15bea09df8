//! Carries the binary exponent of each value apart, for networks whose value no float can hold.
//!
//! A tensor has one exponent, so elements far enough below its largest one underflow. Each value therefore carries a
//! bound on what underflow has taken from it. A result that this could have changed gets an infinite exponent. The
//! runtime then has it [probed](probe), and refuses it if that does not clear it.

mod probe;
mod rules;
mod scaling;

use std::f64::consts::{LOG10_2, LOG10_E};
use std::sync::Arc;

use self::scaling::{FAR, Mode, Range, Split, Splitter, TOTAL_LOSS};
use super::{Builder, Exchange, Function, Mark, Op, Program, Value};
use crate::role::Role;
use crate::types::{DType, Dims, Kind, Number};

/// How a program whose every second result is an exponent knows what underflow has done.
#[derive(Clone, Debug)]
pub(crate) enum Exponents {
    /// From a bound, which may doubt a result that is right. `unsplit` is the program that it was made from.
    Bounded {
        unsplit: Arc<Program>,
    },
    Probed,
}

/// The bits in which a probed result must agree with the plain one.
const AGREEMENT: f64 = 36.0;

impl Program {
    /// Returns each result `x` with a largest magnitude of 1, followed by `x_log10`.
    pub(crate) fn split_exponents(&self) -> Self {
        let mut splitter = Splitter { builder: Builder::like(self), mode: Mode::Bound };
        let results = splitter.whole(self);
        splitter.finish(self, &results, Exponents::Bounded { unsplit: Arc::new(self.clone()) })
    }

    /// As [`Program::split_exponents`], but twice and in double precision: as it is, and with every loss perturbed.
    pub(crate) fn probe_exponents(&self) -> Self {
        let mut splitter = Splitter { builder: Builder::like(self), mode: Mode::Double };
        let mut results = splitter.whole(self);
        splitter.mode = Mode::Probe;
        for (result, probed) in results.iter_mut().zip(splitter.whole(self)) {
            let change = splitter.combined(*result, -Number::ONE, probed).range;
            let change = splitter.plus(change.exponent, change.top);
            let lost = splitter.offset(change, AGREEMENT - f64::from(f64::MANTISSA_DIGITS));
            // A total loss may be the same in both runs. No other comes near it, even after many square roots.
            let total = splitter.offset(result.range.lost, -TOTAL_LOSS / 1e8);
            let measured = splitter.maximum(&[lost, total]);
            // Where a perturbation is far above its loss, the bound may be the sharper of the two.
            result.range.lost = splitter.minimum(&[result.range.lost, measured]);
        }
        splitter.finish(self, &results, Exponents::Probed)
    }
}

impl Builder {
    /// [`Op::Result`] number `k` of a loop that splits exponents, summed over all workers.
    pub fn split_sum_across(&mut self, repeat: Value, k: usize) -> Value {
        let mut splitter = Splitter { builder: std::mem::take(self), mode: Mode::Bound };
        let own = splitter.carried(repeat, k / Split::VALUES);
        let greatest = |builder: &mut Builder, x| builder.marked(Mark::Across(Exchange::Maximum), vec![x]);
        let exponent = greatest(&mut splitter.builder, own.range.exponent);
        let aligned = splitter.with_exponent(own, exponent);
        let lost = greatest(&mut splitter.builder, aligned.range.lost);
        let mantissa = splitter.builder.marked(Mark::Across(Exchange::Sum), vec![aligned.mantissa]);
        let sum = splitter.measured(mantissa, exponent, lost);
        *self = splitter.builder;
        sum.values()[k % Split::VALUES]
    }
}

impl Splitter {
    /// The results of `program`, whose inputs the builder has.
    fn whole(&mut self, program: &Program) -> Vec<Split> {
        let mut input = |number| {
            let split = self.split(Value(number));
            self.perturbed(split, |this, dtype| Some(this.support_as(Value(number), dtype)))
        };
        let inputs = (0..program.inputs.len()).map(&mut input).collect();
        self.run(program, inputs)
    }

    fn finish(mut self, program: &Program, results: &[Split], exponents: Exponents) -> Program {
        let (mut outputs, mut roles) = (Vec::new(), Vec::new());
        for (k, ((name, value), result)) in program.outputs.iter().zip(results).enumerate() {
            let mantissa = self.in_units_of_largest(*result, program.ty(*value).dtype.raise(Kind::Real));
            outputs.extend([(name.clone(), mantissa), (format!("{name}_log10"), self.log10(*result))]);
            roles.extend([program.origin.role(k).as_tensor(), Role::Dense]);
        }
        self.builder.origin.roles = roles;
        self.builder.origin.exponents = Some(exponents);
        self.builder.finish(outputs)
    }

    /// The value with this `number` among those that the loop `repeat` carries.
    fn carried(&mut self, repeat: Value, number: usize) -> Split {
        let Op::Repeat(own) = self.builder.node(repeat).op.clone() else { unreachable!("it is a loop") };
        Split::from_values(std::array::from_fn(|part| {
            let k = Split::VALUES * number + part;
            let ty = self.builder.ty(own.split().1[k]).clone();
            self.builder.push(Op::Result(repeat, k), ty)
        }))
    }

    /// The elements of `x` over the largest of them.
    fn in_units_of_largest(&mut self, x: Split, dtype: DType) -> Value {
        let ty = self.builder.ty(x.mantissa).clone();
        let largest = self.extreme(Op::Largest, x.mantissa);
        let least = self.real(ty.dtype.limits().least);
        let unit = self.maximum(&[largest, least]);
        let unit = self.builder.convert(unit, ty.dtype);
        let axes = Dims::from_iter(0..ty.rank());
        let units = self.builder.embed(self.builder.plain(unit), &axes, &ty.shape).value;
        let quotient = self.builder.map(Function::Divide, &[x.mantissa, units]);
        self.builder.convert(quotient, dtype)
    }

    /// The decimal logarithm of the largest element of `x`: 0 if all are 0, and infinite if the value is in doubt.
    fn log10(&mut self, x: Split) -> Value {
        let Range { exponent, top, lost, .. } = x.range;
        // Near 1, the logarithm has no large part to cancel against the exponent.
        let whole_bits = self.clamped(top, self.max_exponent(x.mantissa));
        let whole_bits = self.truncated(whole_bits);
        let largest = self.extreme(Op::Largest, x.mantissa);
        let unit = self.power_of_two(whole_bits, DType::F64);
        let near_one = self.builder.map(Function::Divide, &[largest, unit]);
        let least = self.real(f64::MIN_POSITIVE);
        let near_one = self.maximum(&[near_one, least]);
        let fraction = self.builder.map(Function::Log, &[near_one]);
        let bits = self.plus(exponent, whole_bits);
        let log10 = self.linear(&[(LOG10_2, bits), (LOG10_E, fraction)]);
        let is_nonzero = self.builder.map(Function::Sign, &[largest]);
        let log10 = self.builder.multiply(log10, is_nonzero);

        // What is lost must be below the last digit. A result of 0 is in doubt after any loss.
        let size = self.plus(exponent, top);
        let below_any_loss = self.real(-FAR);
        let size = self.maximum(&[size, below_any_loss]);
        let digits = self.builder.ty(x.mantissa).dtype.limits().digits;
        let last_digit = self.offset(size, -f64::from(digits));
        let margin = self.minus(last_digit, lost);
        let margin = self.positive_part(margin);
        let is_sure = self.builder.map(Function::Sign, &[margin]);
        let zero_or_minus_infinity = self.builder.map(Function::Log, &[is_sure]);
        self.minus(log10, zero_or_minus_infinity)
    }
}
