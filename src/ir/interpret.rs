//! The meaning of each operation, written as plainly as possible. The tests compare every target with it.

use std::ops::Add;

use foldhash::HashMap;

use super::{Factor, Linalg, Node, Op, Program, Term, Value, Window};
use crate::types::{DType, Number, Type, c128, row_major};
use crate::{Error, Result};

impl Program {
    /// Runs the program on row-major lists of numbers.
    pub(crate) fn interpret(&self, inputs: &[Vec<Number>]) -> Result<Vec<Vec<Number>>> {
        let mut machine = Interpreter { program: self, values: Vec::new(), more: HashMap::default() };
        for (value, node) in self.values() {
            let exact = machine.evaluate(node, inputs)?;
            // A loop's results lie one after the other, and have types of their own.
            let dtype = self.rounds_to(value);
            let round = |x| if matches!(node.op, Op::Repeat(_)) { x } else { dtype.round(x) };
            machine.values.push(exact.into_iter().map(round).collect());
        }
        Ok(self.outputs.iter().map(|(_, value)| machine.get(*value).to_vec()).collect())
    }

    /// The type that `value` is rounded to. Within a program, half precision is kept in `f32`, unless a conversion asks
    /// for it. The conversion of a scalar that only enters arithmetic does not ask: a factor may be beyond 65504.
    pub(crate) fn rounds_to(&self, value: Value) -> DType {
        let Node { op, ty } = self.node(value);
        let is_converted_again = || self.nodes.iter().any(|user| user.op == Op::Convert(value));
        match op {
            _ if ty.dtype == ty.dtype.working() => ty.dtype,
            Op::Convert(_) if ty.rank() > 0 || is_converted_again() => ty.dtype,
            _ => ty.dtype.working(),
        }
    }
}

struct Interpreter<'a> {
    program: &'a Program,
    values: Vec<Vec<Number>>,
    /// The results of each routine after its first.
    more: HashMap<Value, Vec<Vec<Number>>>,
}

impl Interpreter<'_> {
    fn get(&self, value: Value) -> &[Number] {
        &self.values[value.0]
    }

    fn evaluate(&mut self, node: &Node, inputs: &[Vec<Number>]) -> Result<Vec<Number>> {
        Ok(match &node.op {
            Op::Input(index) => inputs[*index].clone(),
            Op::Constant(number) => vec![*number; node.ty.len()],
            Op::Convert(operand) => self.get(*operand).to_vec(),
            Op::Add(terms) => self.sum(node, |at| {
                let term = |term: &Term| match term.scale.map(|s| (s, self.get(s.value)[0])) {
                    Some((scale, zero)) if scale.strong_zero && zero.is(0) => Number::ZERO,
                    Some((_, scale)) => term.coefficient * scale * self.element(&term.factor, at),
                    None => term.coefficient * self.element(&term.factor, at),
                };
                terms.iter().map(term).reduce(Add::add).unwrap_or(Number::ZERO)
            }),
            Op::Contract([a, b]) => self.sum(node, |at| self.element(a, at) * self.element(b, at)),
            Op::Trace(factor) => self.sum(node, |at| self.element(factor, at)),
            Op::Map(function, operands) => {
                let (first, last) = (self.get(operands[0]), self.get(operands[operands.len() - 1]));
                first.iter().zip(last).map(|(x, y)| function.apply(*x, *y)).collect()
            }
            Op::Embed(operand, labels) => {
                let axis = |label: usize| labels.iter().position(|other| *other == label).unwrap_or_default();
                let source = Factor {
                    value: *operand,
                    labels: (0..self.shape(*operand).len()).map(axis).collect(),
                    conj: false,
                };
                let on_diagonal =
                    |at: &[usize]| labels.iter().zip(at).all(|(label, i)| at[axis(*label)] == *i);
                self.sum(node, |at| if on_diagonal(at) { self.element(&source, at) } else { Number::ZERO })
            }
            Op::Marked(_, operands) => self.get(operands[0]).to_vec(),
            Op::Reshape(operand) => self.get(*operand).to_vec(),
            Op::Slice(whole, window) => {
                self.positions(window, *whole, &node.ty.shape).map(|at| self.get(*whole)[at]).collect()
            }
            Op::Insert([whole, part], window) => {
                let mut result = self.get(*whole).to_vec();
                self.positions(window, *whole, self.shape(*part))
                    .zip(self.get(*part))
                    .for_each(|(at, x)| result[at] = *x);
                result
            }
            Op::Concatenate(parts, axis) => {
                let rows: usize = node.ty.shape[..*axis].iter().product();
                let row = |i: usize, part: &Value| {
                    &self.get(*part)[self.get(*part).len() / rows * i..][..self.get(*part).len() / rows]
                };
                (0..rows).flat_map(|i| parts.iter().flat_map(move |part| row(i, part))).copied().collect()
            }
            Op::Largest(operand) => {
                let size = |x: &Number| node.ty.dtype.working().limits().finite_size(x.complex());
                vec![Number::Real(self.get(*operand).iter().map(size).fold(0.0, f64::max))]
            }
            Op::Smallest(operand) => {
                let sizes = self.get(*operand).iter().map(|x| x.complex().norm()).filter(|size| *size > 0.0);
                vec![Number::Real(sizes.fold(f64::INFINITY, f64::min))]
            }
            Op::Repeat(repeat) => {
                let values =
                    |values: &[Value]| Vec::from_iter(values.iter().map(|value| self.get(*value).to_vec()));
                let (fixed, first) = (values(repeat.split().0), values(repeat.split().1));
                let round = |carried, i| {
                    repeat
                        .body
                        .0
                        .interpret(&[vec![vec![Number::Integer(i)]], fixed.clone(), carried].concat())
                };
                (0..repeat.count as i64).try_fold(first, round)?.concat()
            }
            Op::Blocks(blocks) => {
                let mut result = vec![Number::ZERO; node.ty.len()];
                for patch in blocks.table.patches() {
                    for at in super::offsets(patch.axes) {
                        let element = |(k, &(value, conj)): (usize, &(Value, bool))| {
                            let number = self.get(value)[patch.offsets[1 + k] + at[1 + k]];
                            if conj { number.conj() } else { number }
                        };
                        let product = blocks
                            .operands
                            .iter()
                            .enumerate()
                            .map(element)
                            .reduce(|a, b| a * b)
                            .unwrap_or(Number::ONE);
                        let z = patch.coefficient;
                        let sum = &mut result[patch.offsets[0] + at[0]];
                        *sum = *sum
                            + product * if z.im == 0.0 { Number::Real(z.re) } else { Number::Complex(z) };
                    }
                }
                result
            }
            Op::Linalg(linalg) => self.routine(linalg)?,
            Op::Result(source, k) if let Some(more) = self.more.get(source) => more[*k].clone(),
            Op::Result(results, k) => {
                let Op::Repeat(repeat) = &self.program.node(*results).op else { unreachable!("verified") };
                let before: usize = repeat.split().1[..*k].iter().map(|value| self.get(*value).len()).sum();
                self.get(*results)[before..][..node.ty.len()].to_vec()
            }
        })
    }

    fn routine(&mut self, linalg: &Linalg) -> Result<Vec<Number>> {
        let value = Value(self.values.len());
        let types = self.program.signature(value, linalg);
        // Cells of the widest type are aligned for any.
        let cells = |ty: &Type| vec![c128::ZERO; ty.len()];
        let (mut data, count) = (Vec::from_iter(types.iter().map(cells)), linalg.operands.len());
        let mut bytes = Vec::from_iter(
            data.iter_mut()
                .zip(&types)
                .map(|(cells, ty)| &mut bytemuck::cast_slice_mut::<_, u8>(cells)[..ty.byte_len()]),
        );
        for ((bytes, ty), operand) in bytes.iter_mut().zip(&types).zip(&linalg.operands) {
            for (element, number) in bytes.chunks_exact_mut(ty.dtype.size()).zip(self.get(*operand)) {
                element.copy_from_slice(&bytemuck::bytes_of(&ty.dtype.cell(*number))[..ty.dtype.size()]);
            }
        }
        let (operands, results) = bytes.split_at_mut(count);
        super::run_routine(
            (linalg.routine, linalg.blocks.as_deref()),
            &types,
            operands.iter().map(|x| &**x),
            results.iter_mut().map(|x| &mut **x),
        )
        .map_err(|cause| Error::Execution(cause + &self.program.locations[value.0].statement()))?;
        let mut results =
            results.iter().zip(&types[count..]).map(|(bytes, ty)| ty.dtype.numbers(bytes).collect());
        let first = results.next().unwrap_or_default();
        self.more.insert(value, results.collect());
        Ok(first)
    }

    fn shape(&self, value: Value) -> &[usize] {
        &self.program.ty(value).shape
    }

    /// Where in `whole` each element of a slice of shape `part` lies.
    fn positions(&self, window: &Window, whole: Value, part: &[usize]) -> impl Iterator<Item = usize> {
        let mut start = window.start.clone();
        for shift in &window.shifts {
            start[shift.axis] += self.get(shift.index)[0].integer() as usize * shift.stride;
        }
        indices(part).map(move |at| {
            position((0..at.len()).map(|axis| start[axis] + at[axis] * window.step[axis]), self.shape(whole))
        })
    }

    /// Adds `summand` into the result for every value of every label.
    fn sum(&self, node: &Node, summand: impl Fn(&[usize]) -> Number) -> Vec<Number> {
        // A sum that started from 0 would lose the sign of a zero, which chooses the side of a branch cut.
        let mut result = vec![None; node.ty.len()];
        for at in indices(&self.program.extents(node)) {
            let element = &mut result[position(at.iter().copied(), &node.ty.shape)];
            let term = summand(&at);
            *element = Some(element.map_or(term, |sum| sum + term));
        }
        result.into_iter().map(|sum| sum.unwrap_or(Number::ZERO)).collect()
    }

    /// The element of `factor` where label `k` has the value `at[k]`.
    fn element(&self, factor: &Factor, at: &[usize]) -> Number {
        let index = factor.labels.iter().map(|label| at[*label]);
        let element = self.get(factor.value)[position(index, &self.program.ty(factor.value).shape)];
        if factor.conj { element.conj() } else { element }
    }
}

/// Every index of an array, in row-major order.
fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let strides = row_major(shape);
    (0..shape.iter().product())
        .map(move |n: usize| shape.iter().zip(&strides).map(|(e, s)| n / s % e).collect())
}

fn position(index: impl Iterator<Item = usize>, shape: &[usize]) -> usize {
    index.zip(shape).fold(0, |position, (i, extent)| position * extent + i)
}
