//! Activity analysis: which values of a recording carry a derivative.

use crate::ir::{Builder, Function, Mark, Op, Value};
use crate::types::Kind;

/// A value is *active* if it has a tangent: it depends on a variable through operations that have a derivative.
#[derive(Clone, Default)]
pub(crate) struct Activity {
    variables: Vec<Value>,
    /// By value, as far as the analysis has come.
    active: Vec<bool>,
}

impl Activity {
    /// For a derivative that is yet to be taken with respect to `variables`.
    pub fn of(variables: &[Value]) -> Self {
        let mut variables = variables.to_vec();
        variables.sort_unstable();
        Self { variables, active: Vec::new() }
    }

    pub(super) fn is_active(&mut self, builder: &Builder, value: Value) -> bool {
        for next in (self.active.len()..=value.0).map(Value) {
            let node = builder.node(next);
            let is_active = match &node.op {
                _ if node.ty.dtype.kind() == Kind::Integer => false,
                Op::Input(_) => self.variables.binary_search(&next).is_ok(),
                Op::Marked(Mark::Stop, _) => false,
                Op::Map(Function::Sign, _) if !node.ty.dtype.is_complex() => false,
                op => op.operands().iter().any(|operand| self.active[operand.0]),
            };
            self.active.push(is_active);
        }
        self.active[value.0]
    }
}
