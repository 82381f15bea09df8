//! Runs part of a program on many inputs at once, along a new first axis.

use foldhash::HashMap;

use crate::ir::{Axis, Builder, Factor, Mark, Node, Op, Term, Value, Window};
use crate::types::{Dims, Type};

/// What `outputs` are if each of `inputs` is replaced by a stack of `count` values.
pub(super) fn run(
    builder: &mut Builder,
    inputs: &[Value],
    stacks: &[Value],
    count: usize,
    outputs: &[Value],
) -> Vec<Value> {
    let values = builder.ancestors(outputs.iter().copied(), |value| inputs.contains(&value));
    let mut pass = Batch {
        builder,
        count,
        stacks: inputs.iter().copied().zip(stacks.iter().copied()).collect(),
        waiting: HashMap::default(),
    };
    values.into_iter().for_each(|value| pass.visit(value));
    outputs.iter().map(|output| pass.stack(*output)).collect()
}

struct Batch<'a> {
    builder: &'a mut Builder,
    count: usize,
    stacks: HashMap<Value, Value>,
    /// Recomputed values. They are the same for the whole batch, but now wait for a stack.
    waiting: HashMap<Value, Value>,
}

impl Batch<'_> {
    fn visit(&mut self, value: Value) {
        self.builder.follow_own(value);
        let Node { op, ty } = self.builder.node(value).clone();
        let operands = op.operands();
        let data = match op {
            Op::Marked(..) => &operands[..1],
            // It is a unit or a check, and one serves the whole batch.
            Op::Largest(_) => &[],
            _ => &operands[..],
        };
        if data.iter().any(|operand| self.stacks.contains_key(operand)) {
            let stack = self.node(op, &ty);
            self.stacks.insert(value, stack);
        } else if operands
            .iter()
            .any(|operand| self.stacks.contains_key(operand) || self.waiting.contains_key(operand))
        {
            let op = op.map_operands(|operand| self.current(operand));
            self.waiting.insert(value, self.builder.push(op, ty));
        }
    }

    fn current(&self, value: Value) -> Value {
        *self.stacks.get(&value).or(self.waiting.get(&value)).unwrap_or(&value)
    }

    fn stacked(&self, ty: &Type) -> Type {
        Type { dtype: ty.dtype, shape: prefix(self.count, ty.shape.iter().copied()) }
    }

    /// The stack of `value`, which is a broadcast if it is the same for the whole batch.
    fn stack(&mut self, value: Value) -> Value {
        if let Some(stack) = self.stacks.get(&value) {
            return *stack;
        }
        let (ty, own) = (self.stacked(self.builder.ty(value)), self.factor(&self.builder.plain(value)));
        self.builder.embed(own, &Dims::from_iter(0..ty.rank()), &ty.shape).value
    }

    /// The batch has label 0, and the others move up.
    fn factor(&self, factor: &Factor) -> Factor {
        let batch = self.stacks.contains_key(&factor.value).then_some(0);
        Factor {
            value: self.current(factor.value),
            labels: batch.into_iter().chain(factor.labels.iter().map(|l| l + 1)).collect(),
            ..*factor
        }
    }

    fn node(&mut self, mut op: Op, ty: &Type) -> Value {
        let ty = self.stacked(ty);
        let open = Dims::from_iter(0..ty.rank());
        match &mut op {
            Op::Add(terms) => {
                let terms = terms.iter().map(|term| self.term(term, &ty)).collect();
                return self.builder.add(terms, &open);
            }
            Op::Contract(_) | Op::Trace(_) => {
                op.factors_mut().into_iter().for_each(|factor| *factor = self.factor(factor));
                return self.builder.labelled(op, &open);
            }
            Op::Blocks(blocks) => {
                let step = |k: usize| {
                    blocks
                        .operands
                        .get(k)
                        .filter(|(x, _)| self.stacks.contains_key(x))
                        .map_or(0, |(x, _)| self.builder.ty(*x).len())
                };
                let batch =
                    Axis { extent: self.count, strides: [ty.shape[1..].iter().product(), step(0), step(1)] };
                let operands =
                    Vec::from_iter(blocks.operands.iter().map(|(x, conj)| (self.current(*x), *conj)));
                return self.builder.blocks(
                    blocks.table.mapped(|_, _, axes| axes.push(batch)),
                    &operands,
                    &ty.shape,
                );
            }
            Op::Marked(Mark::After, operands) => return self.stack(operands[0]),
            // A user's rule does not know the new axis. Its output was made by the function that it belongs to.
            Op::Marked(mark @ Mark::Custom { .. }, operands) => {
                (*mark, *operands) = (Mark::Stop, vec![operands[0]])
            }
            Op::Embed(_, labels) => *labels = prefix(0, labels.iter().map(|label| label + 1)),
            Op::Slice(_, window) | Op::Insert(_, window) => {
                *window = Window {
                    step: prefix(1, window.step.clone()),
                    ..Window::at(prefix(0, window.start.clone()))
                };
            }
            Op::Concatenate(_, axis) => *axis += 1,
            Op::Linalg(linalg) => {
                let first = linalg.first_linear();
                for (position, operand) in linalg.operands.iter_mut().enumerate() {
                    *operand = if position < first { self.current(*operand) } else { self.stack(*operand) };
                }
                return self.builder.push(op, ty);
            }
            Op::Convert(_) | Op::Map(..) | Op::Reshape(_) | Op::Marked(..) => {}
            Op::Input(_)
            | Op::Constant(_)
            | Op::Largest(_)
            | Op::Smallest(_)
            | Op::Repeat(_)
            | Op::Result(..) => {
                unreachable!("not in a derivative")
            }
        }
        let op = op.map_operands(|operand| self.stack(operand));
        self.builder.push(op, ty)
    }

    fn term(&mut self, term: &Term, ty: &Type) -> Term {
        let (open, mut term) =
            (Dims::from_iter(0..ty.rank()), Term { factor: self.factor(&term.factor), ..*term });
        if let Some(scale) = term.scale.take_if(|scale| self.stacks.contains_key(&scale.value)) {
            let factors = [self.factor(&Factor::plain(scale.value, 0)), term.factor];
            term.factor = Factor::plain(self.builder.contract(factors, &open), ty.rank());
        }
        term.scale.iter_mut().for_each(|scale| scale.value = self.current(scale.value));
        Term { factor: self.builder.embed(term.factor, &open, &ty.shape), ..term }
    }
}

fn prefix(first: usize, rest: impl IntoIterator<Item = usize>) -> Dims {
    [first].into_iter().chain(rest).collect()
}
