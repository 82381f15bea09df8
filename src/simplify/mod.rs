//! IR to IR: the same values for less work. Dead work goes whenever a program is finished.

mod narrow;
mod rewrite;
mod share;

use std::borrow::Cow;

use crate::ir::{Builder, Mark, Node, Op, Program, Value};

impl Program {
    pub(crate) fn simplify(&self) -> Self {
        // One operation on the inputs, the most common program, leaves nothing to do.
        if self.nodes.len() <= self.inputs.len() + 1 && self.nodes.iter().all(|node| node.ty.rank() > 0) {
            return self.clone();
        }
        // Rewriting asks whether a value has one user, which is known only once equal values are shared.
        rewrite::run(&share::run(self))
    }

    /// For a program that will not be differentiated: without what only derivatives need.
    pub(crate) fn finished(&self) -> Cow<'_, Self> {
        narrow::run(self.unmarked())
    }

    /// Without the marks, and simplified across them.
    fn unmarked(&self) -> Cow<'_, Self> {
        let is_note = |op: &Op| matches!(op, Op::Marked(mark, _) if *mark != Mark::After);
        if !self.nodes.iter().any(|node| is_note(&node.op)) {
            return Cow::Borrowed(self);
        }
        let (mut builder, mut values) =
            (Builder::like(self), Vec::from_iter((0..self.inputs.len()).map(Value)));
        for Node { op, ty } in &self.nodes[values.len()..] {
            let op = op.map_operands(|operand| values[operand.0]);
            values.push(if is_note(&op) { op.operands()[0] } else { builder.push(op, ty.clone()) });
        }
        Cow::Owned(builder.finish_like(self, |value| values[value.0]).simplify())
    }
}
