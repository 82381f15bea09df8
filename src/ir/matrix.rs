//! Building with matrices: the last two axes of a value. Any axes before them are carried along.

use std::ops::Range;

use tensorhlo_linalg::Routine;

use super::{Builder, Factor, Linalg, Op, Value, Window};
use crate::types::{DType, Dims, Number, Type};

/// A side of a matrix, counted from the last axis.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Columns = 1,
    Rows = 2,
}

impl Builder {
    pub fn extent(&self, matrix: Value, side: Side) -> usize {
        self.ty(matrix).shape[self.axis(matrix, side)]
    }

    fn axis(&self, matrix: Value, side: Side) -> usize {
        self.ty(matrix).rank() - side as usize
    }

    /// A routine with one result.
    pub fn routine(&mut self, routine: Routine, operands: &[Value], ty: Type) -> Value {
        self.push(
            Op::Linalg(Linalg { routine, operands: operands.into(), more: Vec::new(), blocks: None }),
            ty,
        )
    }

    /// A routine whose one result has the type of its last operand.
    pub fn routine_on(&mut self, routine: Routine, operands: &[Value]) -> Value {
        self.routine(routine, operands, self.ty(operands[operands.len() - 1]).clone())
    }

    /// `value`, and any further results of its operation.
    pub fn results(&mut self, value: Value) -> Vec<Value> {
        let more =
            if let Op::Linalg(linalg) = &self.node(value).op { linalg.more.clone() } else { Vec::new() };
        let more = more.into_iter().enumerate().map(|(k, ty)| self.push(Op::Result(value, k), ty));
        [value].into_iter().chain(more).collect()
    }

    pub fn identity(&mut self, dtype: DType, size: usize) -> Value {
        let one = Factor::plain(self.constant(Number::ONE, Type::new(dtype, &[])), 0);
        self.embed(one, &[0, 0], &[size, size]).value
    }

    /// The dense matrix with `vector` on its diagonal.
    pub fn diagonal_matrix(&mut self, vector: Value) -> Value {
        self.embed(Factor::plain(vector, 1), &[0, 0], &[self.ty(vector).shape[0]; 2]).value
    }

    /// The diagonal of a matrix that has no other axes.
    pub fn diagonal(&mut self, matrix: Value) -> Value {
        self.reduce(Factor { value: matrix, labels: Dims::from_elem(0, 2), conj: false }, &[0]).value
    }

    pub fn inverse(&mut self, matrix: Value, of_qr: bool) -> Value {
        let identity = self.identity(self.ty(matrix).dtype, self.extent(matrix, Side::Rows));
        self.routine_on(Routine::Solve { of_qr }, &[matrix, identity])
    }

    pub fn adjoint(&mut self, matrix: Value) -> Value {
        let mut factor = Factor { conj: true, ..self.plain(matrix) };
        factor.labels.swap(self.axis(matrix, Side::Rows), self.axis(matrix, Side::Columns));
        self.sum(vec![factor.into()])
    }

    /// `(matrix + sign·matrix†) / 2`
    pub fn symmetrized(&mut self, matrix: Value, sign: f64) -> Value {
        let adjoint = self.adjoint(matrix);
        self.combine(&[(Number::Real(0.5), matrix), (Number::Real(0.5 * sign), adjoint)])
    }

    pub fn matmul(&mut self, a: Value, b: Value) -> Value {
        let rank = self.ty(a).rank().max(self.ty(b).rank());
        let [a, b] = [(a, [rank - 2, rank]), (b, [rank, rank - 1])].map(|(value, last)| Factor {
            value,
            labels: (0..self.axis(value, Side::Rows)).chain(last).collect(),
            conj: false,
        });
        self.contract([a, b], &Dims::from_iter(0..rank))
    }

    /// `matrix`, repeated along the leading axes of `like`.
    pub fn repeated_like(&mut self, matrix: Value, like: Value) -> Value {
        let (all, shape) = (self.plain(like).labels, self.ty(like).shape.clone());
        let matrix = Factor { labels: all[all.len() - 2..].into(), ..self.plain(matrix) };
        self.embed(matrix, &all, &shape).value
    }

    /// Each row or each column, times its element of `vector`.
    pub fn scale(&mut self, matrix: Value, side: Side, vector: Value) -> Value {
        let value = self.convert(vector, self.ty(matrix).dtype);
        let vector = Factor { value, labels: Dims::from_elem(self.axis(matrix, side), 1), conj: false };
        self.contract([self.plain(matrix), vector], &self.plain(matrix).labels)
    }

    /// Some rows or columns. A vector has columns.
    pub fn part(&mut self, matrix: Value, side: Side, range: Range<usize>) -> Value {
        let (axis, mut ty) = (self.axis(matrix, side), self.ty(matrix).clone());
        if range.len() == ty.shape[axis] {
            return matrix;
        }
        let mut window = Window::at(Dims::from_elem(0, ty.rank()));
        (window.start[axis], ty.shape[axis]) = (range.start, range.len());
        self.push(Op::Slice(matrix, window), ty)
    }

    /// The rows or the columns of all `parts`, of which there is at least one.
    pub fn join(&mut self, parts: &[Value], side: Side) -> Value {
        let (axis, mut ty) = (self.axis(parts[0], side), self.ty(parts[0]).clone());
        ty.shape[axis] = parts.iter().map(|part| self.extent(*part, side)).sum();
        if ty == *self.ty(parts[0]) { parts[0] } else { self.push(Op::Concatenate(parts.into(), axis), ty) }
    }

    /// `matrix` in the top left corner of zeros.
    pub fn padded(&mut self, matrix: Value, shape: [usize; 2]) -> Value {
        let ty = Type::new(self.ty(matrix).dtype, &shape);
        if ty == *self.ty(matrix) {
            return matrix;
        }
        let zeros = self.constant(Number::ZERO, ty.clone());
        self.push(Op::Insert([zeros, matrix], Window::at(Dims::from_elem(0, 2))), ty)
    }
}
