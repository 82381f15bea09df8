//! A matrix that is dense or block-diagonal, so that a factorization is put together once for both.

use std::ops::Range;

use tensorhlo_linalg::Routine;

use super::loops::Axis;
use super::{Builder, Linalg, Mark, Op, Side, Table, Value};
use crate::types::{DType, Dims, Number, Type, c128};

/// A matrix or a vector.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub value: Value,
    /// Of each block. Some may be empty.
    pub shapes: Vec<Dims>,
    /// `value` is the row-major blocks, one after the other. Otherwise it is the one block.
    pub is_ragged: bool,
}

/// The rows and columns of a block; a vector is one row.
pub(super) fn sides(shape: &[usize]) -> [usize; 2] {
    [if shape.len() == 2 { shape[0] } else { 1 }, shape[shape.len() - 1]]
}

fn len(shapes: &[Dims]) -> usize {
    shapes.iter().map(|shape| shape.iter().product::<usize>()).sum()
}

/// Where each block starts.
pub(super) fn starts(shapes: &[Dims]) -> impl Iterator<Item = usize> {
    shapes.iter().scan(0, |end, shape| Some(std::mem::replace(end, *end + shape.iter().product::<usize>())))
}

fn axis(extent: usize, strides: [usize; 3]) -> Axis {
    Axis { extent, strides }
}

impl Matrix {
    pub fn dense(b: &Builder, value: Value) -> Self {
        Self { value, shapes: vec![b.ty(value).shape.clone()], is_ragged: false }
    }

    /// For each block, `shape` of its number and of its rows and columns.
    pub fn shaped<const N: usize>(&self, shape: impl Fn(usize, [usize; 2]) -> [usize; N]) -> Vec<Dims> {
        self.shapes.iter().enumerate().map(|(k, own)| shape(k, sides(own))[..].into()).collect()
    }

    /// For each block.
    pub fn extents(&self, side: Side) -> Vec<usize> {
        self.shapes.iter().map(|shape| sides(shape)[2 - side as usize]).collect()
    }

    pub fn with(&self, value: Value) -> Self {
        Self { value, ..self.clone() }
    }

    /// The results of `routine`, on each block of `operands`.
    pub fn routine(
        b: &mut Builder,
        routine: Routine,
        operands: &[&Self],
        results: Vec<(DType, Vec<Dims>)>,
    ) -> Vec<Self> {
        let is_ragged = operands[0].is_ragged;
        let ty = |(dtype, shapes): &(DType, Vec<Dims>)| {
            if is_ragged { Type::new(*dtype, &[len(shapes)]) } else { Type::new(*dtype, &shapes[0]) }
        };
        let all =
            operands.iter().map(|operand| &operand.shapes).chain(results.iter().map(|(_, shapes)| shapes));
        let linalg = Linalg {
            routine,
            operands: operands.iter().map(|operand| operand.value).collect(),
            more: results[1..].iter().map(ty).collect(),
            blocks: is_ragged
                .then(|| all.map(|shapes| shapes.iter().map(|shape| sides(shape)).collect()).collect()),
        };
        let first = b.push(Op::Linalg(linalg), ty(&results[0]));
        b.results(first)
            .into_iter()
            .zip(results)
            .map(|(value, (_, shapes))| Self { value, shapes, is_ragged })
            .collect()
    }

    /// A routine with one result of these `shapes`, in the type of the last operand.
    pub fn routine_to(b: &mut Builder, routine: Routine, operands: &[&Self], shapes: Vec<Dims>) -> Self {
        let dtype = b.ty(operands[operands.len() - 1].value).dtype;
        Self::routine(b, routine, operands, vec![(dtype, shapes)]).remove(0)
    }

    /// Blocks of these `shapes`. `patches` is given the number of each, and where it starts in every buffer.
    fn build(
        b: &mut Builder,
        shapes: Vec<Dims>,
        operands: &[&Self],
        conj: bool,
        patches: impl Fn(&mut Table, usize, [usize; 3]),
    ) -> Self {
        let (mut table, mut others) =
            (Table::default(), Vec::from_iter(operands.iter().map(|operand| starts(&operand.shapes))));
        for (k, start) in starts(&shapes).enumerate() {
            let mut next = |i: usize| others.get_mut(i).and_then(Iterator::next).unwrap_or(0);
            patches(&mut table, k, [start, next(0), next(1)]);
        }
        let operands = Vec::from_iter(operands.iter().map(|operand| (operand.value, conj)));
        Self { value: b.blocks(table, &operands, &[len(&shapes)]), shapes, is_ragged: true }
    }

    fn sides(&self, block: usize) -> [usize; 2] {
        sides(&self.shapes[block])
    }

    pub fn adjoint(&self, b: &mut Builder) -> Self {
        if !self.is_ragged {
            return b.dense(|b| b.adjoint(self.value));
        }
        Self::build(b, self.shaped(|_, [m, n]| [n, m]), &[self], true, |table, k, at| {
            let [m, n] = self.sides(k);
            table.push(c128::ONE, at, &[axis(m, [1, n, 0]), axis(n, [m, 1, 0])]);
        })
    }

    pub fn matmul(&self, b: &mut Builder, other: &Self) -> Self {
        if !self.is_ragged {
            return b.dense(|b| b.matmul(self.value, other.value));
        }
        Self::build(
            b,
            self.shaped(|k, [m, _]| [m, other.sides(k)[1]]),
            &[self, other],
            false,
            |table, k, at| {
                let ([m, depth], [_, n]) = (self.sides(k), other.sides(k));
                table.push(
                    c128::ONE,
                    at,
                    &[axis(m, [n, depth, 0]), axis(depth, [0, 1, n]), axis(n, [1, 0, 1])],
                );
            },
        )
    }

    /// Each row, times its element of `vector`.
    pub fn scale_rows(&self, b: &mut Builder, vector: &Self) -> Self {
        if !self.is_ragged {
            return b.dense(|b| b.scale(self.value, Side::Rows, vector.value));
        }
        let scaled = Self::build(b, self.shapes.clone(), &[self, vector], false, |table, k, at| {
            let [m, n] = self.sides(k);
            table.push(c128::ONE, at, &[axis(m, [n, n, 1]), axis(n, [1, 1, 0])]);
        });
        let dtype = b.ty(scaled.value).dtype;
        let product = vector.operator(b, dtype).matmul(b, self);
        scaled.with(b.marked(Mark::Instead, vec![scaled.value, product.value]))
    }

    /// The diagonal matrix of this vector, in `dtype`. If that is a function of a spectrum, its tangent has blocks.
    pub fn operator(&self, b: &mut Builder, dtype: DType) -> Self {
        let vector = self.with(b.convert(self.value, dtype));
        if !self.is_ragged {
            return b.dense(|b| b.diagonal_matrix(vector.value));
        }
        let matrix = Self::build(b, self.shaped(|_, [_, n]| [n, n]), &[&vector], false, |table, k, at| {
            let [_, n] = self.sides(k);
            table.push(c128::ONE, at, &[axis(n, [n + 1, 1, 0])]);
        });
        matrix.with(
            b.marked(Mark::Operators(self.extents(Side::Columns).into()), vec![matrix.value, vector.value]),
        )
    }

    /// One with as many rows.
    pub fn identity(&self, b: &mut Builder) -> Self {
        let dtype = b.ty(self.value).dtype;
        if !self.is_ragged {
            return b.dense(|b| b.identity(dtype, self.sides(0)[0]));
        }
        let one = Self {
            value: b.constant(Number::ONE, Type::new(dtype, &[])),
            shapes: Vec::new(),
            is_ragged: true,
        };
        Self::build(b, self.shaped(|_, [m, _]| [m, m]), &[&one], false, |table, k, at| {
            let [m, _] = self.sides(k);
            table.push(c128::ONE, at, &[axis(m, [m + 1, 0, 0])]);
        })
    }

    /// The `runs` of the rows or the columns of each block, one after the other.
    pub fn select(&self, b: &mut Builder, side: Side, runs: &[Vec<Range<usize>>]) -> Self {
        let is_all =
            |(runs, extent): (&Vec<Range<usize>>, usize)| runs.iter().cloned().flatten().eq(0..extent);
        if runs.iter().zip(self.extents(side)).all(is_all) {
            return self.clone();
        }
        if !self.is_ragged {
            let parts = Vec::from_iter(runs[0].iter().map(|run| b.part(self.value, side, run.clone())));
            return b.dense(|b| b.join(&parts, side));
        }
        let mut shapes = self.shapes.clone();
        for (shape, runs) in shapes.iter_mut().zip(runs) {
            let axis = shape.len() - side as usize;
            shape[axis] = runs.iter().map(Range::len).sum();
        }
        Self::build(b, shapes.clone(), &[self], false, |table, k, [mut to, from, _]| {
            let ([m, n], [_, width]) = (self.sides(k), sides(&shapes[k]));
            for run in &runs[k] {
                let (rows, columns, step) =
                    if side == Side::Rows { (run.len(), n, n) } else { (m, run.len(), 1) };
                table.push(
                    c128::ONE,
                    [to, from + run.start * step, 0],
                    &[axis(rows, [width, n, 0]), axis(columns, [1, 1, 0])],
                );
                to += run.len() * step;
            }
        })
    }

    /// The first `counts` rows or columns of each block.
    pub fn first(&self, b: &mut Builder, side: Side, counts: &[usize]) -> Self {
        self.select(b, side, &Vec::from_iter(counts.iter().map(|count| Vec::from_iter(Some(0..*count)))))
    }

    /// Each block of a vector, times its factor.
    pub fn weighted(&self, b: &mut Builder, factors: &[f64]) -> Self {
        if factors.iter().all(|factor| *factor == 1.0) {
            return self.clone();
        }
        Self::build(b, self.shapes.clone(), &[self], false, |table, k, at| {
            table.push(factors[k].into(), at, &[axis(self.shapes[k].iter().product(), [1, 1, 0])]);
        })
    }

    /// In the top left corner of zeros.
    pub fn padded(&self, b: &mut Builder, shapes: &[Dims]) -> Self {
        if !self.is_ragged {
            return b.dense(|b| b.padded(self.value, sides(&shapes[0])));
        }
        self.placed(b, shapes, |_| 0)
    }

    /// Its columns, and then those of `other`.
    pub fn beside(&self, b: &mut Builder, other: &Self) -> Self {
        if !self.is_ragged {
            return b.dense(|b| b.join(&[self.value, other.value], Side::Columns));
        }
        let shapes = self.shaped(|k, [m, n]| [m, n + other.sides(k)[1]]);
        let [left, right] = [self.placed(b, &shapes, |_| 0), other.placed(b, &shapes, |k| self.sides(k)[1])];
        left.with(b.combine(&[(Number::ONE, left.value), (Number::ONE, right.value)]))
    }

    fn placed(&self, b: &mut Builder, shapes: &[Dims], column: impl Fn(usize) -> usize) -> Self {
        Self::build(b, shapes.into(), &[self], false, |table, k, [to, from, _]| {
            let [m, n] = self.sides(k);
            table.push(
                c128::ONE,
                [to + column(k), from, 0],
                &[axis(m, [shapes[k][1], n, 0]), axis(n, [1, 1, 0])],
            );
        })
    }

    /// The left eigenvectors that go with the first `kept` of `vectors` and `values`.
    pub fn duals(&self, b: &mut Builder, vectors: &Self, values: &Self, kept: &[usize]) -> Self {
        let [vectors, values] = [vectors, values].map(|x| x.first(b, Side::Columns, kept));
        Self::routine_to(b, Routine::Duals, &[self, &vectors, &values], vectors.shaped(|_, [m, n]| [n, m]))
    }
}

impl Builder {
    fn dense(&mut self, build: impl FnOnce(&mut Self) -> Value) -> Matrix {
        let value = build(self);
        Matrix::dense(self, value)
    }
}
