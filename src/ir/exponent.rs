//! Carries the decimal exponent of each value apart, for networks whose value no float can hold.

use std::f64::consts::LN_10;

use super::{Builder, Exchange, Factor, Function, Mark, Node, Op, Program, Repeat, Scale, Term, Value};
use crate::role::Role;
use crate::types::{DType, Kind, Number, Type};

/// The exponent of 0. It is finite, so that differences of exponents are never NaN.
const OF_ZERO: f64 = -1e200;

/// `mantissa · 10^exponent`, where the exponent is an `f64` scalar.
#[derive(Clone, Copy)]
struct Split {
    mantissa: Value,
    exponent: Value,
}

impl Program {
    /// Returns each result `x` with a largest magnitude of 1, followed by `x_log10`.
    pub(crate) fn split_exponents(&self) -> Self {
        let mut pass = Pass(Builder::like(self));
        let inputs = (0..self.inputs.len()).map(|input| pass.split(Value(input))).collect();
        let mut outputs = Vec::new();
        for (result, (name, _)) in pass.run(self, inputs).into_iter().zip(&self.outputs) {
            let Split { mantissa, exponent } = pass.normalize(result);
            let largest = pass.largest(mantissa);
            let is_nonzero = pass.0.map(Function::Sign, &[largest]);
            outputs.extend([
                (name.clone(), mantissa),
                (format!("{name}_log10"), pass.0.multiply(exponent, is_nonzero)),
            ]);
        }
        pass.0.origin.roles = (0..outputs.len())
            .map(|k| self.origin.role(k / 2))
            .zip([true, false].into_iter().cycle())
            .map(|(role, is_mantissa)| if is_mantissa { role.as_tensor() } else { Role::Dense })
            .collect();
        pass.0.finish(outputs)
    }
}

impl Builder {
    /// The sum over all workers of `mantissa · 10^exponent`, in the same form.
    pub fn split_sum_across(&mut self, [mantissa, exponent]: [Value; 2]) -> [Value; 2] {
        let mut pass = Pass(std::mem::take(self));
        let common = pass.0.marked(Mark::Across(Exchange::Maximum), vec![exponent]);
        let aligned = pass.with_exponent(Split { mantissa, exponent }, common);
        *self = pass.0;
        [self.marked(Mark::Across(Exchange::Sum), vec![aligned]), common]
    }
}

struct Pass(Builder);

impl Pass {
    /// The results of `program`, given its inputs.
    fn run(&mut self, program: &Program, mut values: Vec<Split>) -> Vec<Split> {
        for (value, node) in program.values().skip(values.len()) {
            self.0.follow(program, value);
            values.push(self.node(node, &values));
        }
        program.outputs.iter().map(|(_, value)| values[value.0]).collect()
    }

    fn node(&mut self, Node { op, ty }: &Node, values: &[Split]) -> Split {
        let ty = Type::new(ty.dtype.raise(Kind::Real), &ty.shape);
        let operands: Vec<Split> = op.operands().iter().map(|operand| values[operand.0]).collect();
        let mut on_mantissas = op.map_operands(|operand| values[operand.0].mantissa);
        let exponent = match (op, &mut on_mantissas) {
            (Op::Constant(number), _) => {
                let constant = self.0.constant(*number, ty);
                return self.split(constant);
            }
            (Op::Repeat(repeat), _) => return self.repeat(repeat, &operands),
            // A routine needs the values themselves.
            (Op::Linalg(_), Op::Linalg(linalg)) => {
                let zero = self.real(0.0);
                linalg.operands = operands.iter().map(|operand| self.with_exponent(*operand, zero)).collect();
                return Split { mantissa: self.0.push(on_mantissas, ty), exponent: zero };
            }
            (Op::Result(..), _) if matches!(self.0.node(operands[0].mantissa).op, Op::Linalg(_)) => {
                operands[0].exponent
            }
            (Op::Result(_, k), _) => {
                let [mantissa, exponent] = [(0, ty), (1, Type::new(DType::F64, &[]))]
                    .map(|(i, ty)| self.0.push(Op::Result(operands[0].mantissa, 2 * k + i), ty));
                return Split { mantissa, exponent };
            }
            (Op::Contract(_) | Op::Blocks(_), _) if operands.len() == 2 => {
                self.plus(operands[0].exponent, 1, operands[1].exponent)
            }
            (Op::Map(Function::Divide, _), _) => self.plus(operands[0].exponent, -1, operands[1].exponent),
            (Op::Map(Function::Sqrt, _), _) => self.0.combine(&[(Number::Real(0.5), operands[0].exponent)]),
            (Op::Map(Function::Log, _), _) => return self.log(operands[0], ty),
            (Op::Map(Function::Abs | Function::Imag, _), _) => operands[0].exponent,
            // Other functions need the value itself.
            (_, Op::Map(_, mantissas)) => {
                let zero = self.real(0.0);
                *mantissas = operands.iter().map(|operand| self.with_exponent(*operand, zero)).collect();
                zero
            }
            (Op::Add(old), Op::Add(terms)) => {
                let exponent_of = |term: &Term| match term.scale {
                    Some(scale) => {
                        self.plus(values[term.factor.value.0].exponent, 1, values[scale.value.0].exponent)
                    }
                    None => values[term.factor.value.0].exponent,
                };
                let exponents: Vec<Value> = old.iter().map(exponent_of).collect();
                let common = self.maximum(&exponents);
                for (term, exponent) in terms.iter_mut().zip(exponents) {
                    let ratio = self.ratio(exponent, common, ty.dtype);
                    term.scale = Some(match term.scale {
                        Some(scale) => Scale { value: self.0.multiply(scale.value, ratio), ..scale },
                        None => Scale { value: ratio, strong_zero: false },
                    });
                }
                common
            }
            (Op::Insert(parts, _), Op::Insert(mantissas, _)) => self.align(parts, values, mantissas),
            (Op::Concatenate(parts, _), Op::Concatenate(mantissas, _)) => {
                self.align(parts, values, mantissas)
            }
            _ => operands[0].exponent,
        };
        let result = Split { mantissa: self.0.push(on_mantissas, ty), exponent };
        let only_moves = matches!(
            op,
            Op::Convert(_) | Op::Embed(..) | Op::Reshape(_) | Op::Insert(..) | Op::Concatenate(..)
        );
        if only_moves { result } else { self.normalize(result) }
    }

    /// Each operand of the loop becomes two. The loop stands in for its own mantissa.
    fn repeat(&mut self, repeat: &Repeat, operands: &[Split]) -> Split {
        let mut body = Self(Builder::default());
        let round = body.0.input("round", Type::new(DType::I64, &[]));
        let mut inputs = vec![Split { mantissa: round, exponent: round }];
        for (operand, name) in operands.iter().zip(&repeat.body.0.inputs[1..]) {
            let mantissa = body.0.input(name, self.0.ty(operand.mantissa).clone());
            inputs.push(Split {
                mantissa,
                exponent: body.0.input(&format!("{name}_log10"), self.0.ty(operand.exponent).clone()),
            });
        }
        let both = |split: &Split| [split.mantissa, split.exponent];
        let outputs = body
            .run(&repeat.body.0, inputs)
            .iter()
            .flat_map(both)
            .map(|value| (value.to_string(), value))
            .collect();
        let new = Repeat::new(repeat.count, body.0.finish(outputs), operands.iter().flat_map(both).collect());
        let node = self.0.repeat(Repeat { splits_exponents: true, ..new });
        Split { mantissa: node, exponent: node }
    }

    fn log(&mut self, x: Split, ty: Type) -> Split {
        let shift = self.0.combine(&[(Number::Real(LN_10), x.exponent)]);
        let shift = Factor::plain(self.0.convert(shift, ty.dtype), 0);
        let log = self.0.map(Function::Log, &[x.mantissa]);
        let shift = self.0.embed(shift, &self.0.plain(log).labels, &ty.shape).value;
        let sum = self.0.combine(&[(Number::ONE, log), (Number::ONE, shift)]);
        self.split(sum)
    }

    fn split(&mut self, value: Value) -> Split {
        let mantissa = self.0.convert(value, self.0.ty(value).dtype.raise(Kind::Real));
        let exponent = self.real(0.0);
        self.normalize(Split { mantissa, exponent })
    }

    fn normalize(&mut self, x: Split) -> Split {
        let dtype = self.0.ty(x.mantissa).dtype;
        let least = match dtype.real() {
            DType::F64 => f64::MIN_POSITIVE,
            DType::F16 => half::f16::MIN_POSITIVE.into(),
            _ => f32::MIN_POSITIVE.into(),
        };
        let (largest, least, one) = (self.largest(x.mantissa), self.real(least), self.real(1.0));
        let divisor = self.maximum(&[largest, least]);
        let [log, is_nonzero] =
            [(Function::Log, divisor), (Function::Sign, largest)].map(|(f, x)| self.0.map(f, &[x]));
        let is_zero = self.plus(one, -1, is_nonzero);
        let exponent = self.0.combine(&[
            (Number::ONE, x.exponent),
            (Number::Real(1.0 / LN_10), log),
            (Number::Real(OF_ZERO), is_zero),
        ]);
        let reciprocal = self.0.map(Function::Divide, &[one, divisor]);
        let reciprocal = self.0.convert(reciprocal, dtype);
        Split { mantissa: self.scaled(x.mantissa, reciprocal), exponent }
    }

    /// Gives `parts` one exponent, which it returns.
    fn align(&mut self, parts: &[Value], values: &[Split], mantissas: &mut [Value]) -> Value {
        let common = self.maximum(&Vec::from_iter(parts.iter().map(|part| values[part.0].exponent)));
        mantissas
            .iter_mut()
            .zip(parts)
            .for_each(|(mantissa, part)| *mantissa = self.with_exponent(values[part.0], common));
        common
    }

    /// The mantissa that `x` has under another exponent.
    fn with_exponent(&mut self, x: Split, exponent: Value) -> Value {
        let ratio = self.ratio(x.exponent, exponent, self.0.ty(x.mantissa).dtype);
        self.scaled(x.mantissa, ratio)
    }

    /// `10^(a - b)`
    fn ratio(&mut self, a: Value, b: Value, dtype: DType) -> Value {
        let operands = [self.real(10.0), self.plus(a, -1, b)];
        let power = self.0.map(Function::Power, &operands);
        self.0.convert(power, dtype)
    }

    fn scaled(&mut self, tensor: Value, value: Value) -> Value {
        self.0.sum(vec![Term {
            scale: Some(Scale { value, strong_zero: false }),
            ..self.0.plain(tensor).into()
        }])
    }

    fn largest(&mut self, value: Value) -> Value {
        let largest = self.0.push(Op::Largest(value), Type::new(self.0.ty(value).dtype.real(), &[]));
        self.0.convert(largest, DType::F64)
    }

    fn maximum(&mut self, values: &[Value]) -> Value {
        values[1..].iter().fold(values[0], |a, b| self.0.map(Function::Maximum, &[a, *b]))
    }

    fn plus(&mut self, a: Value, sign: i64, b: Value) -> Value {
        self.0.combine(&[(Number::ONE, a), (Number::Integer(sign), b)])
    }

    fn real(&mut self, x: f64) -> Value {
        self.0.constant(Number::Real(x), Type::new(DType::F64, &[]))
    }
}
