//! A decomposition `A = U·s·V` and its truncation, which is a slice of each factor.
//!
//! The routine that decomposes has no derivative. Each slice carries a mark instead, with all that its own needs.

use tensorhlo_linalg::Setting;

use super::{Builder, Factor, Function, Mark, Matrix, Op, Side, Value};
use crate::types::{DType, Dims, Number, Type};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Decomposed {
    pub matrix: Value,
    /// `U`, `s` and `V` before the truncation. What is kept comes first.
    pub whole: [Value; 3],
    pub kept: usize,
    pub setting: Setting,
}

/// The same, where the matrix may be block-diagonal.
pub(crate) struct Truncated {
    pub matrix: Matrix,
    pub whole: [Matrix; 3],
    /// For each block, how many values are kept, and how often each counts.
    pub kept: Vec<usize>,
    pub weights: Vec<f64>,
    pub setting: Setting,
}

/// One block of it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Portion {
    /// Of the matrix, and of the three whole factors.
    pub shapes: [Dims; 4],
    pub kept: usize,
    /// The bits of an `f64`.
    pub weight: u64,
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
                norm(builder, dropped, false)
            }
        };
        builder.marked(Mark::Piece { piece, kept, setting }, vec![value, matrix, u, s, v])
    }

    /// `U`, `s` and `V`
    pub fn factors(&self, builder: &mut Builder) -> [Value; 3] {
        [Piece::Left, Piece::Values, Piece::Right].map(|piece| self.piece(builder, piece))
    }
}

impl Truncated {
    pub fn piece(&self, builder: &mut Builder, piece: Piece) -> Matrix {
        let Self { matrix, whole: [u, s, v], kept, weights, setting } = self;
        if !matrix.is_ragged {
            let whole = [u.value, s.value, v.value];
            let value = Decomposed { matrix: matrix.value, whole, kept: kept[0], setting: *setting }
                .piece(builder, piece);
            return Matrix::dense(builder, value);
        }
        let part = match piece {
            Piece::Left => u.first(builder, Side::Columns, kept),
            Piece::Values => s.first(builder, Side::Columns, kept),
            Piece::Right => v.first(builder, Side::Rows, kept),
            Piece::Error => {
                let runs = Vec::from_iter(
                    kept.iter().zip(&s.shapes).map(|(kept, all)| Vec::from_iter(Some(*kept..all[0]))),
                );
                let roots = Vec::from_iter(weights.iter().map(|weight| weight.sqrt()));
                let dropped = s.select(builder, Side::Columns, &runs).weighted(builder, &roots);
                dropped.with(norm(builder, dropped.value, false))
            }
        };
        let all = [matrix, u, s, v];
        let portion = |k: usize| Portion {
            shapes: all.map(|own| own.shapes[k].clone()),
            kept: kept[k],
            weight: weights[k].to_bits(),
        };
        let mark =
            Mark::Pieces { piece, setting: *setting, portions: (0..kept.len()).map(portion).collect() };
        part.with(builder.marked(mark, [part.value].into_iter().chain(all.map(|own| own.value)).collect()))
    }
}

/// In units of the largest element, so that no square leaves the range. If it `has_slope`, that is 0 at 0.
pub(super) fn norm(builder: &mut Builder, vector: Value, has_slope: bool) -> Value {
    let sizes = builder.map(Function::Abs, &[vector]);
    let Type { dtype, shape } = builder.ty(sizes).clone();
    let scalar = Type::new(dtype, &[]);
    let least = if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let bounds =
        [builder.push(Op::Largest(sizes), scalar.clone()), builder.constant(Number::Real(least), scalar)];
    let mut unit = builder.map(Function::Maximum, &bounds);
    let units = builder.embed(Factor::plain(unit, 0), &[0], &shape).value;
    let scaled = builder.map(Function::Divide, &[sizes, units]);
    let mut square = builder.contract([builder.plain(scaled), builder.plain(scaled)], &[]);
    if has_slope {
        let (one, sign) = (builder.filled_like(Number::ONE, unit), builder.map(Function::Sign, &bounds[..1]));
        let zero = builder.combine(&[(Number::ONE, one), (-Number::ONE, sign)]);
        square = builder.combine(&[(Number::ONE, square), (Number::ONE, zero)]);
        unit = builder.multiply(unit, sign);
    }
    let root = builder.map(Function::Sqrt, &[square]);
    builder.multiply(root, unit)
}
