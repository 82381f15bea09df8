//! Spells out that arithmetic on half precision is done in `f32`.
//!
//! The CPU target and the interpreter do so by themselves. Loops and the portable target need it in the types, or
//! they would round a running sum at every step: in `f16`, 2048 + 1 is 2048.

use std::borrow::Cow;

use crate::ir::{Builder, Node, Op, Program, Value};
use crate::types::Type;

/// The precision in which a matrix product reads operands that the program has computed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MatrixOperands {
    Single,
    /// Their own, at which a GPU multiplies many times as fast. The sums are still in `f32`.
    Half,
}

/// A product is a matrix product if it uses every element of both operands at least this often.
const MATRIX_REUSE: f64 = 16.0;

impl Program {
    /// The same program, in which only operands, results and conversions have half precision.
    pub(crate) fn widened(&self, matrix_operands: MatrixOperands) -> Cow<'_, Self> {
        let is_half = |node: &Node| node.ty.dtype != node.ty.dtype.working();
        if !self.nodes.iter().any(is_half) {
            return Cow::Borrowed(self);
        }
        let mut builder = Builder::like(self);
        let mut values = Vec::from_iter((0..self.inputs.len()).map(Value));
        for (value, node) in self.values().skip(self.inputs.len()) {
            builder.follow(self, value);
            let is_wide = |old: &Value| builder.ty(values[old.0]).dtype != self.ty(*old).dtype;
            let widens = match &node.op {
                Op::Add(terms) if terms.len() > 1 || !terms[0].is_unscaled() => true,
                Op::Constant(_)
                | Op::Contract(_)
                | Op::Trace(_)
                | Op::Map(..)
                | Op::Largest(_)
                | Op::Smallest(_) => true,
                // Converted after it, a broadcast would be written out.
                Op::Embed(..) => true,
                Op::Convert(_) => self.rounds_to(value) != node.ty.dtype,
                Op::Input(_) | Op::Repeat(_) | Op::Result(..) | Op::Linalg(_) | Op::Blocks(_) => false,
                // These only move elements.
                Op::Add(_)
                | Op::Reshape(_)
                | Op::Slice(..)
                | Op::Insert(..)
                | Op::Concatenate(..)
                | Op::Marked(..) => node.op.operands().iter().any(is_wide),
            };
            let rounds_operands = matrix_operands == MatrixOperands::Half
                && matches!(node.op, Op::Contract(_))
                && self.reuse(node) >= MATRIX_REUSE;
            let op = node.op.map_operands(|old| {
                let (mut new, dtype) = (values[old.0], self.ty(old).dtype);
                if matches!(node.op, Op::Convert(_)) {
                    return new;
                }
                if rounds_operands || !widens {
                    new = builder.convert(new, dtype);
                }
                if widens { builder.convert(new, dtype.working()) } else { new }
            });
            let dtype = if widens { node.ty.dtype.working() } else { node.ty.dtype };
            values.push(match op {
                // One to the same type is there to mark a copy.
                Op::Convert(operand) if self.ty(node.op.operands()[0]).dtype != node.ty.dtype => {
                    builder.convert(operand, dtype)
                }
                op => builder.push(op, Type::new(dtype, &node.ty.shape)),
            });
        }
        let result = |(name, old): &(String, Value)| {
            builder.follow(self, *old);
            (name.clone(), builder.convert(values[old.0], self.ty(*old).dtype))
        };
        let outputs = self.outputs.iter().map(result).collect();
        Cow::Owned(builder.finish(outputs))
    }

    /// How often a product or a trace uses each element of its largest operand.
    pub(crate) fn reuse(&self, node: &Node) -> f64 {
        let size = |operand: &Value| crate::types::volume(self.ty(*operand).shape.clone());
        self.multiply_adds(node) / node.op.operands().iter().map(size).fold(1.0, f64::max)
    }
}
