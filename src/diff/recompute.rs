//! Checkpoints: what the backward pass needs from inside one is computed again, at the moment it is needed.

use std::collections::HashSet;

use foldhash::HashMap;

use crate::ir::{Builder, Mark, Node, Op, Value};

pub(super) struct Residuals {
    /// For each value inside checkpoints, their numbers; the innermost is last.
    inside: HashMap<Value, Vec<u64>>,
    /// By checkpoint and original.
    copies: HashMap<(u64, Value), Value>,
    /// The results of routines that choose a basis. They are kept, since a second run might choose another.
    bases: HashSet<Value>,
}

impl Residuals {
    pub fn new(builder: &Builder) -> Self {
        let (mut inside, mut bases) = (HashMap::<Value, Vec<u64>>::default(), HashSet::new());
        for value in (0..builder.len()).map(Value) {
            let op = &builder.node(value).op;
            let mut own: Vec<u64> =
                op.operands().iter().filter_map(|operand| inside.get(operand)).flatten().copied().collect();
            match op {
                Op::Marked(Mark::Enter(number), _) => own.push(*number),
                Op::Marked(Mark::Leave(number), _) => own.retain(|other| other != number),
                // This is a recomputation already, from a derivative of lower order.
                Op::Marked(Mark::After, _) => own.clear(),
                Op::Linalg(linalg) if linalg.chooses_basis() => _ = bases.insert(value),
                Op::Result(source, _) if bases.contains(source) => _ = bases.insert(value),
                _ => {}
            }
            own.sort_unstable();
            own.dedup();
            inside.extend((!own.is_empty()).then_some((value, own)));
        }
        Self { inside, copies: HashMap::default(), bases }
    }

    /// `value`, or a copy of it that is computed only once `cotangent` is there.
    pub fn get(&mut self, builder: &mut Builder, value: Value, cotangent: Value) -> Value {
        let checkpoint = self.inside.get(&value).and_then(|numbers| numbers.last());
        let Some(&checkpoint) = checkpoint.filter(|_| !self.bases.contains(&value)) else {
            return value;
        };
        let is_entry = |op: &Op| matches!(op, Op::Marked(Mark::Enter(number), _) if *number == checkpoint);
        let is_new = |this: &Self, value: Value| {
            this.inside.get(&value).is_some_and(|numbers| numbers.contains(&checkpoint))
                && !this.bases.contains(&value)
                && !this.copies.contains_key(&(checkpoint, value))
        };
        for original in
            builder.ancestors([value], |value| !is_new(self, value) || is_entry(&builder.node(value).op))
        {
            if is_new(self, original) {
                let Node { op, ty } = builder.node(original).clone();
                let copy = op.map_operands(|operand| match self.copies.get(&(checkpoint, operand)) {
                    Some(copy) => *copy,
                    None => self.get(builder, operand, cotangent),
                });
                let copy = if is_entry(&op) {
                    Op::Marked(Mark::After, vec![copy.operands()[0], cotangent])
                } else {
                    copy
                };
                self.copies.insert((checkpoint, original), builder.push(copy, ty));
            }
        }
        self.copies[&(checkpoint, value)]
    }
}
