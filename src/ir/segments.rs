//! Cuts a program where something other than its engine takes over: the host, or an exchange between workers.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use indexmap::IndexMap;

use super::{Builder, Exchange, Mark, Node, Op, Program, Value};
use crate::Result;

/// Who runs a node, if not the engine.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Apart {
    Host,
    Exchange(Exchange),
}

/// Pieces of work in the order in which they run, and the values that pass between them.
pub(crate) struct Segments<T> {
    list: Vec<Segment<T>>,
    outputs: Vec<Value>,
}

struct Segment<T> {
    work: T,
    reads: Vec<Value>,
    writes: Vec<Value>,
    /// What nothing needs after it.
    frees: Vec<Value>,
}

impl Op {
    pub(crate) fn exchange(&self) -> Option<Apart> {
        if let Self::Marked(Mark::Across(how), _) = self { Some(Apart::Exchange(*how)) } else { None }
    }
}

impl Program {
    /// For a segment of exchanges, the operand that each result is made of.
    pub(crate) fn exchanged(&self) -> Vec<usize> {
        self.outputs.iter().map(|(_, own)| self.node(*own).op.operands()[0].0).collect()
    }

    /// Each node goes as early as it can, which makes the fewest segments. But none passes a loop, since the memory
    /// that slices save would be spent again.
    pub(crate) fn segments(&self, apart: impl Fn(&Op) -> Option<Apart>) -> Segments<(Option<Apart>, Self)> {
        let (mut places, mut floor) = (Vec::<(usize, Option<Apart>)>::new(), 0);
        let mut members = BTreeMap::<_, Vec<Value>>::new();
        for (value, Node { op, .. }) in self.values() {
            let side = apart(op);
            let computed = op.operands().into_iter().filter(|operand| !self.is_everywhere(*operand));
            let after = |operand: Value| places[operand.0].0 + usize::from(places[operand.0].1 != side);
            let place = match op {
                Op::Result(source, _) => places[source.0],
                _ => (computed.map(after).fold(floor, usize::max), side),
            };
            floor = if let Op::Repeat(_) = op { place.0 } else { floor };
            places.push(place);
            if value.0 >= self.inputs.len() && (!self.is_everywhere(value) || self.is_output(value)) {
                members.entry(place).or_default().push(value);
            }
        }
        let users = self.users();
        let segment = |((level, side), values): ((usize, Option<Apart>), Vec<Value>)| {
            let leaves = |value: &&Value| {
                self.is_output(**value) || users[value.0].iter().any(|user| places[user.0] != (level, side))
            };
            let writes = Vec::from_iter(values.iter().filter(leaves).copied());
            let (program, reads) = self.part(&values, &writes);
            Segment { work: (side, program), reads, writes, frees: Vec::new() }
        };
        let mut list = Vec::from_iter(members.into_iter().map(segment));
        let outputs = Vec::from_iter(self.outputs.iter().map(|(_, value)| *value));
        let mut needed = BTreeSet::from_iter(outputs.iter().copied());
        for segment in list.iter_mut().rev() {
            segment.frees = segment.reads.iter().copied().filter(|value| needed.insert(*value)).collect();
        }
        Segments { list, outputs }
    }

    fn is_everywhere(&self, value: Value) -> bool {
        matches!(self.node(value).op, Op::Input(_) | Op::Constant(_))
    }

    /// The program of the nodes `values` that returns `writes`, and what its inputs stand for.
    fn part(&self, values: &[Value], writes: &[Value]) -> (Self, Vec<Value>) {
        let (mut builder, mut inside, mut inputs) = (Builder::default(), HashMap::default(), IndexMap::new());
        for value in values {
            builder.follow(self, *value);
            let Node { op, ty } = self.node(*value);
            let op = op.map_operands(|operand| match (inside.get(&operand), self.node(operand)) {
                (Some(known), _) => *known,
                (None, Node { op: Op::Constant(number), ty }) => builder.constant(*number, ty.clone()),
                (None, Node { ty, .. }) => *inputs
                    .entry(operand)
                    .or_insert_with(|| builder.input(&format!("x{}", operand.0), ty.clone())),
            });
            inside.insert(*value, builder.push(op, ty.clone()));
        }
        let outputs = writes.iter().map(|value| (format!("x{}", value.0), inside[value])).collect();
        (builder.finish(outputs), inputs.into_keys().collect())
    }
}

impl<T> Segments<T> {
    pub fn works(&self) -> impl Iterator<Item = &T> {
        self.list.iter().map(|segment| &segment.work)
    }

    pub fn try_map<U>(self, mut prepare: impl FnMut(T) -> Result<U>) -> Result<Segments<U>> {
        let segment = |Segment { work, reads, writes, frees }| {
            Ok(Segment { work: prepare(work)?, reads, writes, frees })
        };
        Ok(Segments {
            list: self.list.into_iter().map(segment).collect::<Result<_>>()?,
            outputs: self.outputs,
        })
    }

    /// `call` gives the results of one piece of work.
    pub fn run<V: Clone>(
        &self,
        operands: Vec<V>,
        call: impl Fn(&T, Vec<V>) -> Result<Vec<V>>,
    ) -> Result<Vec<V>> {
        let mut live = HashMap::from_iter((0..).map(Value).zip(operands));
        for Segment { work, reads, writes, frees } in &self.list {
            let operands = reads.iter().map(|value| live[value].clone()).collect();
            frees.iter().for_each(|value| _ = live.remove(value));
            live.extend(writes.iter().copied().zip(call(work, operands)?));
        }
        Ok(self.outputs.iter().map(|value| live[value].clone()).collect())
    }
}
