//! IR to IR: the same values for less work. Dead work goes whenever a program is finished.

mod rewrite;
mod share;

use crate::ir::Program;

impl Program {
    pub(crate) fn simplify(&self) -> Self {
        // One operation on the inputs, the most common program, leaves nothing to do.
        if self.nodes.len() <= self.inputs.len() + 1 && self.nodes.iter().all(|node| node.ty.rank() > 0) {
            return self.clone();
        }
        // Rewriting asks whether a value has one user, which is known only once equal values are shared.
        rewrite::run(&share::run(self))
    }
}
