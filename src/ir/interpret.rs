//! The meaning of each operation, written as plainly as possible. The tests compare every target with it.

use super::{Factor, Node, Op, Program, Value};
use crate::types::{Number, row_major};

impl Program {
    /// Runs the program on row-major lists of numbers.
    pub(crate) fn interpret(&self, inputs: &[Vec<Number>]) -> Vec<Vec<Number>> {
        let mut machine = Interpreter { program: self, values: Vec::new() };
        for node in &self.nodes {
            let exact = machine.evaluate(node, inputs);
            machine.values.push(exact.into_iter().map(|x| node.ty.dtype.round(x)).collect());
        }
        self.outputs.iter().map(|(_, value)| machine.get(*value).to_vec()).collect()
    }
}

struct Interpreter<'a> {
    program: &'a Program,
    values: Vec<Vec<Number>>,
}

impl Interpreter<'_> {
    fn get(&self, value: Value) -> &[Number] {
        &self.values[value.0]
    }

    fn evaluate(&self, node: &Node, inputs: &[Vec<Number>]) -> Vec<Number> {
        match &node.op {
            Op::Input(index) => inputs[*index].clone(),
            Op::Constant(number) => vec![*number; node.ty.len()],
            Op::Convert(operand) => self.get(*operand).to_vec(),
            Op::Add(terms) => self.sum(node, |at| {
                terms.iter().fold(Number::ZERO, |sum, term| {
                    match term.scale.map(|s| (s, self.get(s.value)[0])) {
                        Some((scale, zero)) if scale.strong_zero && zero.is(0) => sum,
                        Some((_, scale)) => sum + term.coefficient * scale * self.element(&term.factor, at),
                        None => sum + term.coefficient * self.element(&term.factor, at),
                    }
                })
            }),
            Op::Contract([a, b]) => self.sum(node, |at| self.element(a, at) * self.element(b, at)),
            Op::Trace(factor) => self.sum(node, |at| self.element(factor, at)),
            Op::Map(function, operands) => {
                let (first, last) = (self.get(operands[0]), self.get(operands[operands.len() - 1]));
                first.iter().zip(last).map(|(x, y)| function.apply(*x, *y)).collect()
            }
        }
    }

    /// Adds `summand` into the result for every value of every label.
    fn sum(&self, node: &Node, summand: impl Fn(&[usize]) -> Number) -> Vec<Number> {
        let mut result = vec![Number::ZERO; node.ty.len()];
        for at in indices(&self.program.extents(node)) {
            let element = &mut result[position(at.iter().copied(), &node.ty.shape)];
            *element = *element + summand(&at);
        }
        result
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
