//! Matrices of different sizes as one padded array `[matrix, row, column]`, and arithmetic on such arrays.

use super::module::{Block, Ssa};
use crate::types::{DType, Number, Type};

/// Where a row-major matrix starts in a flat array, and its rows and columns.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: usize,
    pub shape: [usize; 2],
}

impl Span {
    /// Matrices that follow each other.
    pub fn all(shapes: &[[usize; 2]]) -> Vec<Self> {
        let span = |end: &mut usize, shape: &[usize; 2]| {
            Some(Self { start: std::mem::replace(end, *end + shape[0] * shape[1]), shape: *shape })
        };
        shapes.iter().scan(0, span).collect()
    }
}

impl Block {
    /// The matrices at `spans` of `x`, with zeros up to the largest.
    pub(super) fn stacked(&mut self, x: &Ssa, spans: &[Span]) -> Ssa {
        let [m, n] = [0, 1].map(|side| spans.iter().map(|span| span.shape[side]).max().unwrap_or(0));
        if spans.len() == 1 && m * n == x.ty.len() {
            return self.reshape(x, &[1, m, n]);
        }
        let indices = |&Span { start, shape: [rows, columns] }| {
            let index =
                move |(i, j)| if i < rows && j < columns { start + i * columns + j } else { x.ty.len() };
            (0..m * n).map(move |at| index((at / n, at % n)))
        };
        self.take(x, &Vec::from_iter(spans.iter().flat_map(indices)), &[spans.len(), m, n])
    }

    /// The inverse, for several stacks. Each comes with the spans of its matrices in the result, which they fill.
    pub(super) fn unstacked(&mut self, stacks: &[(Ssa, Vec<Span>)], ty: &Type) -> Ssa {
        if let [(stack, spans)] = stacks
            && let [only] = spans[..]
        {
            let matrix = self.corner(stack, only.shape);
            return self.reshape(&matrix, &ty.shape);
        }
        let (mut places, mut first) = (vec![0; ty.len()], 0);
        for (stack, spans) in stacks {
            let [_, m, n] = stack.extents();
            for &Span { start, shape: [rows, columns] } in spans {
                (0..rows * columns)
                    .for_each(|at| places[start + at] = first + at / columns * n + at % columns);
                first += m * n;
            }
        }
        let all = self.joined(&Vec::from_iter(stacks.iter().map(|(stack, _)| stack.clone())));
        self.take(&all, &places, &ty.shape)
    }

    /// The first rows and columns of each matrix.
    pub(super) fn corner(&mut self, x: &Ssa, [rows, columns]: [usize; 2]) -> Ssa {
        let ty = Type::new(x.ty.dtype, &[x.extents()[0], rows, columns]);
        if ty == x.ty { x.clone() } else { self.slice(x, &[0; 3], &[1; 3], ty) }
    }

    pub(super) fn flipped(&mut self, x: &Ssa) -> Ssa {
        self.transpose(x, &[0, 2, 1])
    }

    /// The rows or columns of `x`, which are `axis`, where the ones of `moves` send them.
    pub(super) fn moved(&mut self, x: &Ssa, moves: &Ssa, axis: usize) -> Ssa {
        let (moves, mut ty) = (self.cast(moves, x.ty.dtype), x.ty.clone());
        ty.shape[axis] = moves.extents()[2];
        let operands = if axis == 1 { [&moves, x] } else { [x, &moves] };
        self.dot_general(operands, &[vec![0], vec![0]], &[vec![axis], vec![1]], ty)
    }

    /// `x` repeated along its axes of size 1, so that it has `shape`.
    fn spread(&mut self, x: &Ssa, shape: &[usize]) -> Ssa {
        if *x.ty.shape == *shape { x.clone() } else { self.broadcast(x, &[0, 1, 2], shape) }
    }

    /// All with the same shape.
    fn matched<const N: usize>(&mut self, all: [&Ssa; N]) -> [Ssa; N] {
        let shape = [0, 1, 2].map(|axis| all.iter().map(|x| x.ty.shape[axis]).max().unwrap_or(1));
        all.map(|x| self.spread(x, &shape))
    }

    /// The operation `name`, in the element type of `x`. Here and below, an axis of size 1 fits any other.
    pub(super) fn zip(&mut self, name: &str, x: &Ssa, y: &Ssa) -> Ssa {
        let y = self.cast(y, x.ty.dtype);
        let [x, y] = self.matched([x, &y]);
        self.elementwise(name, &[&x, &y])
    }

    /// `yes` where `x` stands in the relation `direction` to `y`, and else `no`.
    pub(super) fn choose(&mut self, (x, direction, y): (&Ssa, &str, &Ssa), yes: &Ssa, no: &Ssa) -> Ssa {
        let [x, y, yes, no] = self.matched([x, y, yes, no]);
        let mask = self.compare(direction, &x, &y);
        self.select(&mask, &yes, &no)
    }

    /// `x` where the relation holds, and else 0.
    pub(super) fn only(&mut self, x: &Ssa, relation: (&Ssa, &str, &Ssa)) -> Ssa {
        let zero = self.number(0.0, x.ty.dtype);
        self.choose(relation, x, &zero)
    }

    /// As [`Block::reduce`], but the axes stay, with size 1.
    pub(super) fn fold(&mut self, name: &str, x: &Ssa, axes: &[usize]) -> Ssa {
        let folded = self.reduce(name, x, axes);
        self.reshape(&folded, &[0, 1, 2].map(|axis| if axes.contains(&axis) { 1 } else { x.ty.shape[axis] }))
    }

    pub(super) fn number(&mut self, number: f64, dtype: DType) -> Ssa {
        self.splat(Number::Real(number), &Type::new(dtype, &[1; 3]))
    }

    /// The position along `axis` of `x`.
    pub(super) fn position(&mut self, x: &Ssa, axis: usize) -> Ssa {
        self.iota(&[0, 1, 2].map(|own| if own == axis { x.ty.shape[axis] } else { 1 }), axis)
    }

    /// `x` itself, or its real and imaginary parts.
    pub(super) fn parts(&mut self, x: &Ssa) -> Vec<Ssa> {
        if !x.ty.dtype.is_complex() {
            return vec![x.clone()];
        }
        ["real", "imag"].map(|part| self.retype(part, &[x], x.ty.dtype.real())).into()
    }

    /// The square of each absolute value.
    pub(super) fn squares(&mut self, x: &Ssa) -> Ssa {
        let squares = Vec::from_iter(self.parts(x).iter().map(|part| self.zip("multiply", part, part)));
        squares.into_iter().reduce(|re, im| self.zip("add", &re, &im)).expect("there is a real part")
    }

    /// The larger of the absolute values of the parts of each element. It is infinite where one is NaN.
    pub(super) fn sizes(&mut self, x: &Ssa) -> Ssa {
        let infinity = self.number(f64::INFINITY, x.ty.dtype.real());
        let sizes = Vec::from_iter(self.parts(x).iter().map(|part| {
            let size = self.elementwise("abs", &[part]);
            self.choose((&size, "LT", &infinity), &size, &infinity)
        }));
        sizes.into_iter().reduce(|re, im| self.zip("maximum", &re, &im)).expect("there is a real part")
    }
}

impl Ssa {
    pub(super) fn extents(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.ty.shape[axis])
    }
}
