//! Transposes a linear program: runs it backwards, with each operation replaced by its adjoint.

use std::collections::HashSet;

use foldhash::HashMap;

use super::linalg::transposed;
use super::marks::Custom;
use super::recompute::Residuals;
use crate::ir::{Builder, Factor, Function, LHS, Mark, Node, Op, Scale, Term, Value, Window};
use crate::trace::Recording;
use crate::types::{Dims, Number, c128};
use crate::{Error, Result};

/// A linear step that is known only by its transpose, which is the pullback of `call`.
pub(super) struct Link {
    pub call: Custom,
    pub inputs: Vec<Option<Value>>,
    /// Inputs of the recording that stand for what the step gives.
    pub outputs: Vec<Value>,
}

/// The cotangents of `unknowns`, given `seeds`: values that are linear in them, each with its cotangent.
pub(super) fn run(
    recording: &mut Recording,
    unknowns: &[Value],
    seeds: &[(Value, Value)],
    links: &[Link],
) -> Result<Vec<Option<Value>>> {
    let builder = &recording.builder;
    let mut linear: HashSet<Value> =
        unknowns.iter().chain(links.iter().flat_map(|link| &link.outputs)).copied().collect();
    let values = (unknowns.first().map_or(builder.len(), |first| first.0)..builder.len()).map(Value);
    for value in values.clone() {
        let is_linear = match &builder.node(value).op {
            Op::Marked(Mark::Stop | Mark::Check, _) => false,
            Op::Marked(_, operands) => linear.contains(&operands[0]),
            op => op.operands().iter().any(|operand| linear.contains(operand)),
        };
        linear.extend(is_linear.then_some(value));
    }
    let mut pass =
        Transpose { residuals: Residuals::new(builder), recording, linear, parts: HashMap::default() };
    seeds.iter().for_each(|(value, cotangent)| pass.give_value(*value, *cotangent));
    let links: HashMap<Value, &Link> =
        links.iter().filter_map(|link| Some((*link.outputs.first()?, link))).collect();
    for value in values.rev() {
        pass.builder().follow_own(value);
        let node = pass.builder().node(value).clone();
        if let Some(link) = links.get(&value) {
            pass.link(link)?;
        } else if !matches!(node.op, Op::Input(_))
            && let Some(cotangent) = pass.take(value)
        {
            pass.node(&node, cotangent)?;
        }
    }
    Ok(unknowns.iter().map(|unknown| pass.take(*unknown)).collect())
}

struct Transpose<'a> {
    recording: &'a mut Recording,
    linear: HashSet<Value>,
    /// The terms of each value's cotangent so far.
    parts: HashMap<Value, Vec<Term>>,
    residuals: Residuals,
}

impl Transpose<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.recording.builder
    }

    fn give(&mut self, value: Value, part: Term) {
        if self.linear.contains(&value) {
            self.parts.entry(value).or_default().push(part);
        }
    }

    fn give_value(&mut self, value: Value, part: Value) {
        let part = self.builder().plain(part);
        self.give(value, part.into());
    }

    fn take(&mut self, value: Value) -> Option<Value> {
        self.parts.remove(&value).map(|parts| self.builder().sum(parts))
    }

    /// A value of the forward pass, which the step that has `cotangent` needs.
    fn residual(&mut self, value: Value, cotangent: Value) -> Result<Value> {
        if self.linear.contains(&value) {
            return Err(not_linear());
        }
        Ok(self.residuals.get(&mut self.recording.builder, value, cotangent))
    }

    fn node(&mut self, Node { op, ty }: &Node, cotangent: Value) -> Result<()> {
        let seen = Factor::plain(cotangent, ty.rank());
        let operand_type = |pass: &mut Self, operand: &Value| pass.builder().ty(*operand).clone();
        let (operand, part) = match op {
            Op::Add(terms) => return terms.iter().try_for_each(|term| self.term(term, &seen)),
            Op::Contract([a, b]) => {
                let (own, other) = if self.linear.contains(&a.value) { (a, b) } else { (b, a) };
                let value = self.residual(other.value, cotangent)?;
                let factors = [
                    Factor { conj: own.conj, ..seen },
                    Factor { value, labels: other.labels.clone(), conj: other.conj == own.conj },
                ];
                (own.value, self.builder().contract(factors, &own.labels))
            }
            Op::Blocks(blocks) => {
                let position = usize::from(!self.linear.contains(&blocks.operands[0].0));
                let ((own, conj), mut operands) = (blocks.operands[position], blocks.operands.clone());
                for (k, operand) in operands.iter_mut().enumerate() {
                    *operand = if k == position {
                        (cotangent, conj)
                    } else {
                        (self.residual(operand.0, cotangent)?, operand.1 == conj)
                    };
                }
                let shape = operand_type(self, &own).shape;
                (
                    own,
                    self.builder().blocks(blocks.table.transposed(LHS + position, !conj), &operands, &shape),
                )
            }
            Op::Trace(factor) => {
                let shape = operand_type(self, &factor.value).shape;
                let spread = self.builder().embed(seen, &factor.labels, &shape).value;
                self.give(
                    factor.value,
                    Factor { conj: factor.conj, ..Factor::plain(spread, shape.len()) }.into(),
                );
                return Ok(());
            }
            Op::Embed(operand, labels) => {
                let axes = self.builder().plain(*operand).labels;
                (*operand, self.builder().reduce(Factor { labels: labels.clone(), ..seen }, &axes).value)
            }
            Op::Convert(operand) => {
                let dtype = operand_type(self, operand).dtype;
                (*operand, self.builder().convert(cotangent, dtype))
            }
            Op::Reshape(operand) => {
                let shape = operand_type(self, operand).shape;
                (*operand, self.builder().reshape(cotangent, &shape))
            }
            Op::Map(Function::Divide, operands) => {
                let divisor = self.residual(operands[1], cotangent)?;
                let divisor = self.builder().conj(divisor);
                (operands[0], self.builder().map(Function::Divide, &[cotangent, divisor]))
            }
            Op::Map(Function::Imag, operands) => {
                let dtype = operand_type(self, &operands[0]).dtype;
                let value = self.builder().convert(cotangent, dtype);
                (operands[0], self.builder().combine(&[(Number::Complex(c128::I), value)]))
            }
            Op::Slice(whole, window) => {
                let (ty, zeros) =
                    (operand_type(self, whole), self.builder().filled_like(Number::ZERO, *whole));
                (*whole, self.builder().push(Op::Insert([zeros, cotangent], window.clone()), ty))
            }
            Op::Insert([whole, part], window) => {
                self.give_slice(*part, cotangent, window);
                let zeros = self.builder().filled_like(Number::ZERO, *part);
                (*whole, self.builder().push(Op::Insert([cotangent, zeros], window.clone()), ty.clone()))
            }
            Op::Concatenate(parts, axis) => {
                let mut window = Window::at(Dims::from_elem(0, ty.rank()));
                for part in parts {
                    self.give_slice(*part, cotangent, &window);
                    window.start[*axis] += operand_type(self, part).shape[*axis];
                }
                return Ok(());
            }
            Op::Linalg(linalg) => {
                let position = linalg.operands.iter().rposition(|operand| self.linear.contains(operand));
                let position =
                    position.filter(|position| *position >= linalg.first_linear()).ok_or_else(not_linear)?;
                let operand = |(i, operand): (usize, &Value)| {
                    if i == position { Ok(cotangent) } else { self.residual(*operand, cotangent) }
                };
                let operands = linalg.operands.iter().enumerate().map(operand).collect::<Result<_>>()?;
                (linalg.operands[position], transposed(self.builder(), linalg.routine, operands, position))
            }
            Op::Marked(_, operands) => (operands[0], cotangent),
            Op::Input(_)
            | Op::Constant(_)
            | Op::Map(..)
            | Op::Largest(_)
            | Op::Smallest(_)
            | Op::Repeat(_)
            | Op::Result(..) => return Err(not_linear()),
        };
        self.give_value(operand, part);
        Ok(())
    }

    fn give_slice(&mut self, part: Value, cotangent: Value, window: &Window) {
        let ty = self.builder().ty(part).clone();
        let slice = self.builder().push(Op::Slice(cotangent, window.clone()), ty);
        self.give_value(part, slice);
    }

    fn term(&mut self, Term { coefficient, scale, factor }: &Term, cotangent: &Factor) -> Result<()> {
        if let Some(scale) = scale.filter(|scale| self.linear.contains(&scale.value)) {
            let value = self.residual(factor.value, cotangent.value)?;
            let overlap = self.builder().contract(
                [Factor { value, labels: factor.labels.clone(), conj: !factor.conj }, cotangent.clone()],
                &[],
            );
            self.give(
                scale.value,
                Term { coefficient: coefficient.conj(), ..Factor::plain(overlap, 0).into() },
            );
        } else if self.linear.contains(&factor.value) {
            // The adjoint of `c·conj(x)` is `c·conj(y)`, and that of `c·x` is `conj(c)·y`.
            let scale = scale
                .map(|scale| {
                    self.residual(scale.value, cotangent.value).map(|value| Scale { value, ..scale })
                })
                .transpose()?;
            let scale = scale.map(|scale| Scale {
                value: if factor.conj { scale.value } else { self.builder().conj(scale.value) },
                ..scale
            });
            let labels = cotangent
                .labels
                .iter()
                .filter_map(|axis| factor.labels.iter().position(|label| label == axis))
                .collect();
            let coefficient = if factor.conj { *coefficient } else { coefficient.conj() };
            self.give(
                factor.value,
                Term {
                    coefficient,
                    scale,
                    factor: Factor { value: cotangent.value, labels, conj: factor.conj },
                },
            );
        }
        Ok(())
    }

    fn link(&mut self, Link { call, inputs, outputs }: &Link) -> Result<()> {
        let cotangents: Vec<Option<Value>> = outputs.iter().map(|output| self.take(*output)).collect();
        if cotangents.iter().any(Option::is_some) {
            let cotangents = self.recording.or_zeros(cotangents, outputs);
            for (input, part) in inputs.iter().zip(call.pull_back(self.recording, &cotangents)?) {
                input.iter().for_each(|input| self.give_value(*input, part));
            }
        }
        Ok(())
    }
}

fn not_linear() -> Error {
    Error::Argument("a pullback given to `with_pullback` must be linear in its cotangent".into())
}
