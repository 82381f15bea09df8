//! IR to IR: the same values for less work. Dead work goes whenever a program is finished.

mod narrow;
mod rewrite;
mod share;
mod widen;

use std::borrow::Cow;

pub(crate) use self::widen::MatrixOperands;
use crate::ir::{Mark, Op, Program};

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
        let unmarked =
            self.rebuilt(
                |builder, op, node| {
                    if is_note(&op) { op.operands()[0] } else { builder.push(op, node.ty.clone()) }
                },
            );
        Cow::Owned(unmarked.simplify())
    }
}
