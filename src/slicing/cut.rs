//! Builds the loop for one cut.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;

use super::region::labelled;
use crate::ir::{Builder, Node, Op, Program, Value, Window};
use crate::types::{DType, Dims, Number, Type};

/// One label, cut into `count` equal blocks.
pub(super) struct Cut {
    pub count: usize,
    /// The values that the loop computes.
    pub roots: Vec<Value>,
    /// The nodes of the loop's body.
    pub states: BTreeMap<Value, State>,
}

/// What one round of the loop computes of a node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// All of it, since it does not depend on the round.
    Whole,
    /// The part where this label is in the round's block: a slice if the label is open, else a partial sum.
    Cut(usize),
    /// A term of a sum over the rounds.
    Partial,
}

impl State {
    pub fn is_partial(self, rank: usize) -> bool {
        self == Self::Partial || matches!(self, Self::Cut(label) if label >= rank)
    }
}

impl Cut {
    /// `refine` is applied to the loop's body.
    pub fn apply(&self, program: &Program, refine: &dyn Fn(Program) -> Program) -> Program {
        let (body, fixed) = self.body(program);
        let mut body = Some(refine(body));
        let mut builder = Builder::like(program);
        let mut new: HashMap<Value, Value> =
            (0..program.inputs.len()).map(|i| (Value(i), Value(i))).collect();
        // The loop can run once its operands are there, and whatever needs a root must wait for it.
        let mut waits = vec![false; program.nodes.len()];
        for (value, node) in program.values() {
            waits[value.0] =
                self.roots.contains(&value) || node.op.operands().iter().any(|operand| waits[operand.0]);
        }
        let start = fixed.iter().map(|value| value.0 + 1).chain([self.roots[0].0]).max().unwrap_or_default();
        let (before, after): (Vec<_>, Vec<_>) =
            program.values().skip(program.inputs.len()).partition(|(v, _)| v.0 < start && !waits[v.0]);
        for nodes in [before, after] {
            for (value, Node { op, ty }) in nodes.into_iter().filter(|(value, _)| !self.roots.contains(value))
            {
                let copy = builder.push(op.map_operands(|operand| new[&operand]), ty.clone());
                new.insert(value, copy);
            }
            if let Some(body) = body.take() {
                let zeros: Vec<Value> = self
                    .roots
                    .iter()
                    .map(|root| builder.constant(Number::ZERO, program.ty(*root).clone()))
                    .collect();
                let operands = fixed.iter().map(|value| new[value]).chain(zeros).collect();
                let repeat = builder.repeat(self.count, body, operands);
                for (k, root) in self.roots.iter().enumerate() {
                    new.insert(*root, builder.push(Op::Result(repeat, k), program.ty(*root).clone()));
                }
            }
        }
        builder.finish_like(program, |value| new[&value])
    }

    /// The body, and the values from outside that it reads.
    fn body(&self, program: &Program) -> (Program, Vec<Value>) {
        let mut builder = Builder::default();
        let round = builder.input("round", Type::new(DType::I64, &[]));
        let (mut inside, mut outside) = (HashMap::<Value, Value>::new(), IndexMap::<Value, Value>::new());
        for (&value, &state) in &self.states {
            let node = program.node(value);
            let cut = if let State::Cut(label) = state { Some(label) } else { None };
            let mut factors = labelled(program, node).unwrap_or_default().into_iter().peekable();
            let op = node.op.map_operands(|operand| {
                // A scale is the one operand that is not a factor, and has no axes.
                let labels = factors.next_if(|factor| factor.value == operand).map(|factor| factor.labels);
                inside.get(&operand).copied().unwrap_or_else(|| {
                    let Node { op, ty } = program.node(operand);
                    let whole = match op {
                        Op::Constant(number) => builder.constant(*number, ty.clone()),
                        _ => *outside
                            .entry(operand)
                            .or_insert_with(|| builder.input(&name(program, operand), ty.clone())),
                    };
                    let axes =
                        labels.into_iter().flatten().enumerate().filter(|(_, label)| Some(*label) == cut);
                    axes.fold(whole, |tensor, (axis, _)| self.block(&mut builder, tensor, axis, round))
                })
            });
            let mut ty = node.ty.clone();
            if let Some(extent) = cut.and_then(|label| ty.shape.get_mut(label)) {
                *extent /= self.count;
            }
            inside.insert(value, builder.push(op, ty));
        }
        let mut outputs = Vec::new();
        for root in &self.roots {
            let ty = program.ty(*root);
            let sum = builder.input(&format!("sum{}", root.0), ty.clone());
            let next = match self.states[root] {
                State::Cut(axis) if axis < ty.rank() => {
                    builder.push(Op::Insert([sum, inside[root]], window(ty.rank(), axis, round)), ty.clone())
                }
                _ => builder.combine(&[(Number::ONE, sum), (Number::ONE, inside[root])]),
            };
            outputs.push((format!("sum{}", root.0), next));
        }
        (builder.finish(outputs), outside.into_keys().collect())
    }

    fn block(&self, builder: &mut Builder, tensor: Value, axis: usize, round: Value) -> Value {
        let mut ty = builder.ty(tensor).clone();
        ty.shape[axis] /= self.count;
        match builder.node(tensor).op {
            Op::Constant(number) => builder.constant(number, ty),
            _ => builder.push(Op::Slice(tensor, window(ty.rank(), axis, round)), ty),
        }
    }
}

fn window(rank: usize, axis: usize, round: Value) -> Window {
    Window { shift: Some((axis, round)), ..Window::at(Dims::from_elem(0, rank)) }
}

fn name(program: &Program, value: Value) -> String {
    program
        .inputs
        .get(value.0)
        .filter(|name| !name.starts_with(char::is_numeric))
        .cloned()
        .unwrap_or(format!("x{}", value.0))
}
