//! A decomposition `A = U·s·V` and its truncation, which is a slice of each factor.
//!
//! The routine that decomposes has no derivative. Each slice carries a mark instead, with all that its own needs.

use tensorhlo_linalg::Setting;

use super::{Builder, Factor, Function, Mark, Op, Side, Value};
use crate::types::{DType, Number, Type};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Decomposed {
    pub matrix: Value,
    /// `U`, `s` and `V` before the truncation. What is kept comes first.
    pub whole: [Value; 3],
    pub kept: usize,
    pub setting: Setting,
}

/// What a truncated decomposition gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Piece {
    Left,
    Values,
    Right,
    /// The norm of the values that are dropped.
    Error,
}

impl Decomposed {
    /// The decomposition that `op` marks a piece of.
    pub fn of(op: &Op) -> Option<(Self, Piece)> {
        let Op::Marked(Mark::Piece { piece, kept, setting }, operands) = op else { return None };
        let [_, matrix, u, s, v] = operands[..] else { return None };
        Some((Self { matrix, whole: [u, s, v], kept: *kept, setting: *setting }, *piece))
    }

    pub fn piece(&self, builder: &mut Builder, piece: Piece) -> Value {
        let Self { matrix, whole: [u, s, v], kept, setting } = *self;
        let value = match piece {
            Piece::Left => builder.part(u, Side::Columns, 0..kept),
            Piece::Values => builder.part(s, Side::Columns, 0..kept),
            Piece::Right => builder.part(v, Side::Rows, 0..kept),
            Piece::Error => {
                let dropped = builder.part(s, Side::Columns, kept..builder.extent(s, Side::Columns));
                norm(builder, dropped)
            }
        };
        builder.marked(Mark::Piece { piece, kept, setting }, vec![value, matrix, u, s, v])
    }

    /// `U`, `s` and `V`
    pub fn factors(&self, builder: &mut Builder) -> [Value; 3] {
        [Piece::Left, Piece::Values, Piece::Right].map(|piece| self.piece(builder, piece))
    }
}

/// In units of the largest element, so that no square leaves the range.
fn norm(builder: &mut Builder, vector: Value) -> Value {
    let sizes = builder.map(Function::Abs, &[vector]);
    let Type { dtype, shape } = builder.ty(sizes).clone();
    let scalar = Type::new(dtype, &[]);
    let least = if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let bounds =
        [builder.push(Op::Largest(sizes), scalar.clone()), builder.constant(Number::Real(least), scalar)];
    let unit = builder.map(Function::Maximum, &bounds);
    let units = builder.embed(Factor::plain(unit, 0), &[0], &shape).value;
    let scaled = builder.map(Function::Divide, &[sizes, units]);
    let square = builder.contract([builder.plain(scaled), builder.plain(scaled)], &[]);
    let root = builder.map(Function::Sqrt, &[square]);
    builder.multiply(root, unit)
}
