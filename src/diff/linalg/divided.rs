//! The tangent of a function of a diagonal matrix along a block, and the tangents of that in turn.
//!
//! Each order is one call of [`Routine::Divided`]. It needs the derivatives of the scalar function, which are built
//! from constant copies of the function's operands: the next order then differentiates the call, and not them.

use tensorhlo_linalg::Routine;

use super::{product, signed_sum};
use crate::diff::jvp::Jvp;
use crate::ir::{Function, Mark, Op, Value};
use crate::types::Number;

impl Jvp<'_> {
    /// The derivative of `function(x, y)` along the matrix `dx`. A second operand `y` is the same everywhere.
    pub(super) fn matrix_slope(
        &mut self,
        function: Function,
        [x, y]: [Value; 2],
        dx: Value,
    ) -> Option<Value> {
        let constants = [x, y].map(|operand| self.constant_copy(operand));
        let value = self.builder().map(function, &constants[..function.arity()]);
        let slope = self.elementwise_slope(value, constants[0])?;
        Some(self.builder().routine_on(Routine::Divided { order: 1 }, &[x, y, value, slope, dx]))
    }

    /// The tangent of [`Routine::Divided`] of this `order`.
    pub(super) fn divided(&mut self, order: u8, operands: &[Value]) -> Option<Value> {
        let (x, y) = (operands[0], operands[1]);
        let (derivatives, directions) = operands[2..].split_at(usize::from(order) + 1);
        let dtype = self.builder().ty(directions[0]).dtype;
        let call = |this: &mut Self, derivatives: &[Value], directions: &[Value]| {
            let routine = Routine::Divided { order: directions.len() as u8 };
            this.builder().routine_on(routine, &[&[x, y], derivatives, directions].concat())
        };
        let mut parts = Vec::new();
        for (k, direction) in directions.iter().enumerate() {
            let Some(tangent) = self.tangent(*direction) else { continue };
            let mut moved = directions.to_vec();
            moved[k] = tangent;
            parts.push((1, Some(call(self, derivatives, &moved))));
        }
        if let Some(dx) = self.block_as(x, dtype) {
            let dx = self.builder().repeated_like(dx, directions[0]);
            let next = self.slope_or_zeros(derivatives[derivatives.len() - 1], x);
            parts
                .push((1, Some(call(self, &[derivatives, &[next]].concat(), &[directions, &[dx]].concat()))));
        }
        if y != x
            && let Some(dy) = self.block_as(y, dtype)
        {
            let by_y =
                Vec::from_iter(derivatives.iter().map(|derivative| self.slope_or_zeros(*derivative, y)));
            let slope = call(self, &by_y, directions);
            parts.push((1, product(self.builder(), Some(slope), Some(dy))));
        }
        signed_sum(self.builder(), &parts)
    }

    fn constant_copy(&mut self, operand: Value) -> Value {
        self.builder().marked(Mark::Stop, vec![operand])
    }

    /// The derivative of `value` by the constant copy of `operand`, element by element.
    fn slope_or_zeros(&mut self, value: Value, operand: Value) -> Value {
        let variable = self.constant_copy(operand);
        let slope = self.elementwise_slope(value, variable);
        slope.unwrap_or_else(|| self.builder().filled_like(Number::ZERO, value))
    }

    /// For a `value` that is made element by element from constant copies, of which `variable` is one.
    fn elementwise_slope(&mut self, value: Value, variable: Value) -> Option<Value> {
        let ones = self.builder().filled_like(Number::ONE, variable);
        let builder = &self.recording.builder;
        let needed = builder.ancestors([value], |value| {
            matches!(builder.node(value).op, Op::Marked(Mark::Stop | Mark::Check, _))
        });
        let tangents =
            Jvp::new(self.recording, &[variable], &[ones], None).nesting(0).run_on(needed, &[value]);
        tangents.expect("only a user's pullback can fail")[0]
    }
}
