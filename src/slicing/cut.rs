//! Builds the loop for one cut.

use std::collections::BTreeMap;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::region::{labelled, source};
use super::scope::{Scope, Sink};
use crate::ir::{Builder, Node, Op, Program, Repeat, Shift, Value, Window};
use crate::types::{DType, Dims, Number, Type};

/// A loop adds up this many rounds in single precision. The rounding errors of more would show.
const MOST_TERMS: usize = 256;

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

/// Where a loop gathers the blocks of a root.
enum Accumulator<'a> {
    /// In what the loop around it carries.
    Outer(&'a Sink),
    /// In a new value of this type.
    Own(Type),
}

impl Cut {
    /// Puts a loop in place of the roots, and slices its body.
    pub fn apply(&self, scope: &mut Scope) {
        let program = &scope.program;
        let (mut body, fixed) = self.body(scope);
        // The loop can run once its operands are there, and whatever needs a root must wait for it.
        let mut waits = vec![false; program.nodes.len()];
        for (value, node) in program.values() {
            waits[value.0] =
                self.roots.contains(&value) || node.op.operands().iter().any(|operand| waits[operand.0]);
        }
        let start = fixed.iter().map(|value| value.0 + 1).chain([self.roots[0].0]).max().unwrap_or_default();
        let is_before = |value: Value| value.0 < start && !waits[value.0];
        body.room -= self.held(scope, &fixed, is_before);

        let mut builder = Builder::like(program);
        let mut new = Vec::from_iter((0..program.nodes.len()).map(Value));
        let others = program.values().skip(program.inputs.len()).filter(|(v, _)| !self.roots.contains(v));
        let (before, after): (Vec<_>, Vec<_>) = others.partition(|(value, _)| is_before(*value));
        let copy = |builder: &mut Builder, new: &mut [Value], nodes: Vec<(Value, &Node)>| {
            for (value, Node { op, ty }) in nodes {
                builder.follow(program, value);
                new[value.0] = builder.push(op.map_operands(|operand| new[operand.0]), ty.clone());
            }
        };
        copy(&mut builder, &mut new, before);
        let first = |root: &Value| match self.accumulator(scope, *root) {
            Accumulator::Outer(sink) => sink.sum,
            Accumulator::Own(ty) => builder.constant(Number::ZERO, ty),
        };
        let sums = Vec::from_iter(self.roots.iter().map(first));
        let operands = fixed.iter().map(|value| new[value.0]).chain(sums.iter().copied()).collect();
        let repeat = builder.repeat(Repeat::new(self.count, body.slice(), operands));
        for (k, (root, sum)) in self.roots.iter().zip(sums).enumerate() {
            let total = builder.push(Op::Result(repeat, k), builder.ty(sum).clone());
            new[root.0] = match self.accumulator(scope, *root) {
                Accumulator::Outer(_) => total,
                Accumulator::Own(_) => builder.convert(total, program.ty(*root).dtype),
            };
        }
        copy(&mut builder, &mut new, after);

        let is_written = |value: Value| {
            self.roots.contains(&value) && matches!(self.accumulator(scope, value), Accumulator::Outer(_))
        };
        let sinks = program.outputs.iter().zip(&scope.sinks);
        scope.sinks = sinks.map(|((_, value), sink)| sink.clone().filter(|_| !is_written(*value))).collect();
        scope.program = builder.finish_like(program, |value| new[value.0]);
    }

    /// How many rounds of this loop add to each element of `root`.
    fn terms(&self, scope: &Scope, root: Value) -> usize {
        if self.states[&root].is_partial(scope.program.ty(root).rank()) { self.count } else { 1 }
    }

    fn accumulator<'a>(&self, scope: &'a Scope, root: Value) -> Accumulator<'a> {
        let (ty, outer) = (scope.program.ty(root), scope.sink(root));
        let dtype = outer.map_or(ty, |sink| scope.program.ty(sink.sum)).dtype;
        let own_terms = self.terms(scope, root);
        let terms = own_terms.saturating_mul(outer.map_or(1, |sink| sink.terms));
        let double = Type::new(ty.dtype.promote(DType::F64), &ty.shape);
        let is_lossy = dtype.real() == DType::F32 && own_terms > 1 && terms > MOST_TERMS;
        let has_room = ty.rank() == 0 || 4.0 * double.bytes() <= scope.threshold;
        match outer {
            _ if is_lossy && has_room => Accumulator::Own(double),
            Some(sink) => Accumulator::Outer(sink),
            None => Accumulator::Own(ty.clone()),
        }
    }

    /// The bytes that are kept while the loop runs. Large values are left out, since later cuts remove them.
    fn held(&self, scope: &Scope, fixed: &[Value], is_before: impl Fn(Value) -> bool) -> f64 {
        let (program, users) = (&scope.program, scope.program.users());
        let is_needed_later = |value: Value| {
            program.ty(value).bytes() <= scope.keep
                && source(program, value).is_none()
                && users[value.0].iter().any(|user| !is_before(*user))
        };
        let is_held = |value: &Value| {
            self.roots.contains(value)
                || fixed.contains(value)
                || is_before(*value) && is_needed_later(*value)
        };
        (0..program.nodes.len()).map(Value).filter(is_held).map(|value| program.stored_bytes(value)).sum()
    }

    /// The body, and the values from outside that it reads.
    fn body(&self, scope: &Scope) -> (Scope, Vec<Value>) {
        let program = &scope.program;
        let mut body =
            Body { scope, count: self.count, builder: Builder::default(), outside: IndexMap::new() };
        body.builder.input("round", Type::new(DType::I64, &[]));
        let mut inside = HashMap::<Value, Value>::default();
        for (&value, &state) in &self.states {
            body.builder.follow(program, value);
            let node = program.node(value);
            let cut = if let State::Cut(label) = state { Some(label) } else { None };
            let mut factors = labelled(program, node).unwrap_or_default().into_iter().peekable();
            let op = node.op.map_operands(|operand| {
                // A scale is the one operand that is not a factor, and has no axes.
                let labels = factors.next_if(|factor| factor.value == operand).map(|factor| factor.labels);
                let axes = labels.into_iter().flatten().enumerate().filter(|(_, label)| Some(*label) == cut);
                inside
                    .get(&operand)
                    .copied()
                    .unwrap_or_else(|| body.block(operand, axes.map(|(axis, _)| axis)))
            });
            let mut ty = node.ty.clone();
            if let Some(extent) = cut.and_then(|label| ty.shape.get_mut(label)) {
                *extent /= self.count;
            }
            inside.insert(value, body.builder.push(op, ty));
        }
        // The carried values must be the last inputs, so the indices of their windows come first.
        let windows = Vec::from_iter(self.roots.iter().map(|root| match self.accumulator(scope, *root) {
            Accumulator::Outer(sink) => body.window(&sink.window),
            Accumulator::Own(ty) => origin(&ty),
        }));
        let Body { mut builder, outside, .. } = body;
        let (mut outputs, mut sinks) = (Vec::new(), Vec::new());
        for (&root, mut window) in self.roots.iter().zip(windows) {
            let (ty, name) = (program.ty(root), format!("sum{}", root.0));
            let (carried, outer_terms) = match self.accumulator(scope, root) {
                Accumulator::Outer(sink) => (program.ty(sink.sum).clone(), sink.terms),
                Accumulator::Own(ty) => (ty, 1),
            };
            builder.input(&name, carried);
            match self.states[&root] {
                State::Cut(axis) if axis < ty.rank() => {
                    window.shifts.push(Shift { axis, stride: ty.shape[axis] / self.count, index: ROUND })
                }
                _ => {}
            }
            let terms = self.terms(scope, root).saturating_mul(outer_terms);
            sinks.push(Some(Sink { sum: Value(1 + outside.len() + sinks.len()), window, terms }));
            outputs.push((name, inside[&root]));
        }
        // Finishing moves the inputs to the front.
        for shift in sinks.iter_mut().flatten().flat_map(|sink| &mut sink.window.shifts) {
            shift.index =
                Value(outside.values().position(|input| *input == shift.index).map_or(0, |i| 1 + i));
        }
        let runs = scope.runs * self.count as f64;
        (Scope { program: builder.finish(outputs), sinks, runs, ..*scope }, outside.into_keys().collect())
    }
}

/// The first input of every body.
const ROUND: Value = Value(0);

/// A body under construction.
struct Body<'a> {
    scope: &'a Scope,
    count: usize,
    builder: Builder,
    /// The input that stands for each value from outside.
    outside: IndexMap<Value, Value>,
}

impl Body<'_> {
    fn import(&mut self, value: Value) -> Value {
        let program = &self.scope.program;
        let input = || self.builder.input(&name(program, value), program.ty(value).clone());
        *self.outside.entry(value).or_insert_with(input)
    }

    fn window(&mut self, outer: &Window) -> Window {
        let mut window = outer.clone();
        window.shifts.iter_mut().for_each(|shift| shift.index = self.import(shift.index));
        window
    }

    /// The round's block along `axes` of a value from outside.
    fn block(&mut self, value: Value, axes: impl Iterator<Item = usize>) -> Value {
        let Node { op, mut ty } = self.scope.program.node(value).clone();
        let source = source(&self.scope.program, value);
        let (whole, mut window) = source.map_or((value, origin(&ty)), |(whole, at)| (whole, self.window(at)));
        for axis in axes {
            ty.shape[axis] /= self.count;
            window.shifts.push(Shift { axis, stride: ty.shape[axis], index: ROUND });
        }
        if let Op::Constant(number) = op {
            return self.builder.constant(number, ty);
        }
        let whole = self.import(whole);
        if *self.builder.ty(whole) == ty { whole } else { self.builder.push(Op::Slice(whole, window), ty) }
    }
}

fn origin(ty: &Type) -> Window {
    Window::at(Dims::from_elem(0, ty.rank()))
}

fn name(program: &Program, value: Value) -> String {
    let given = program.inputs.get(value.0);
    let is_free = |name: &&String| !name.starts_with(char::is_numeric) && *name != "round";
    given.filter(is_free).cloned().unwrap_or(format!("x{}", value.0))
}
