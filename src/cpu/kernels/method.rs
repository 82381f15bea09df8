//! Picks the kernel for a sum of products.

use super::copy::Copy;
use super::loops::{self, Loops};
use super::matmul::{self, Matmul};
use super::scalar::Scalar;
use super::{Operands, machine, threads, tiles};
use crate::cpu::call::{Axis, LHS, OUT, RHS, simplify};
use crate::types::{DType, Kind};

/// Up to this many bytes of result, threads share a long sum instead of sharing the result.
const SMALL_RESULT: usize = 64 << 10;

pub(super) enum Method {
    Copy(Copy),
    Loops(Loops),
    Matmul(Box<Matmul>),
    /// Parts of the sum, each with its offsets, into a temporary result of its own; then the sum of those.
    Split {
        parts: Vec<([usize; 3], Method)>,
        len: usize,
        total: Box<Method>,
    },
}

fn shapes(axes: &[Axis], arity: usize, dtype: DType) -> (Option<matmul::Shape>, loops::Shape) {
    let product =
        (arity == 2 && dtype.kind() != Kind::Integer).then(|| matmul::Shape::best(axes, dtype)).flatten();
    (product, loops::Shape::best(axes, arity, dtype.size()))
}

/// An estimate of the processor cycles that a contraction with these loops takes.
pub(in crate::cpu) fn cycles(axes: &[Axis], dtype: DType) -> f64 {
    let (product, loops) = shapes(&simplify(axes), 2, dtype);
    product.map_or(loops.cycles, |product| product.cycles.min(loops.cycles))
}

impl Method {
    pub fn new(axes: &[Axis], arity: usize, dtype: DType) -> Self {
        let (open, summed): (Vec<Axis>, Vec<Axis>) = axes.iter().partition(|axis| axis.strides[OUT] != 0);
        let (len, terms) = (tiles::size(&open), tiles::size(&summed));
        let threads = threads::count(len as f64 * terms as f64 / 8.0 + terms as f64 / 2.0);
        // The outermost summed axis that can be shared evenly.
        let is_divisible = |axis: &Axis| axis.extent.is_multiple_of(threads) || axis.extent >= 8 * threads;
        let shared = axes
            .iter()
            .enumerate()
            .filter(|(_, axis)| axis.strides[OUT] == 0 && is_divisible(axis))
            .max_by_key(|(_, axis)| axis.strides[LHS] + axis.strides[RHS]);
        let Some((at, shared)) = shared
            .filter(|_| threads > 1 && len * dtype.size() <= SMALL_RESULT && terms >= 1024.max(len / 4))
        else {
            return Self::whole(axes, arity, dtype);
        };
        let (mut part, mut total, mut stride) = (axes.to_vec(), Vec::new(), 1);
        for axis in part.iter_mut().filter(|axis| axis.strides[OUT] != 0) {
            total.push(Axis { strides: [axis.strides[OUT], stride, 0], ..*axis });
            (axis.strides[OUT], stride) = (stride, stride * axis.extent);
        }
        let len = len.next_multiple_of(machine::LINE);
        total.push(Axis { extent: threads, strides: [0, len, 0] });
        let part = |i: usize| {
            let [start, end] = [i, i + 1].map(|i| shared.extent * i / threads);
            part[at].extent = end - start;
            (
                [i * len, start * shared.strides[LHS], start * shared.strides[RHS]],
                Self::whole(&simplify(&part), arity, dtype),
            )
        };
        Self::Split {
            parts: (0..threads).map(part).collect(),
            len: threads * len,
            total: Box::new(Self::whole(&simplify(&total), 1, dtype)),
        }
    }

    fn whole(axes: &[Axis], arity: usize, dtype: DType) -> Self {
        if arity == 1 && axes.iter().all(|axis| axis.strides[OUT] != 0) {
            return Self::Copy(Copy::new(axes, dtype.size()));
        }
        let (product, loops) = shapes(axes, arity, dtype);
        match product.filter(|product| product.cycles < loops.cycles) {
            Some(product) => Self::Matmul(Box::new(Matmul::new(product))),
            None => Self::Loops(Loops::new(axes, loops, arity)),
        }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    #[inline]
    pub unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self {
                Self::Copy(copy) => copy.run(operands),
                Self::Loops(loops) => loops.run(operands),
                Self::Matmul(matmul) => matmul.run(operands),
                Self::Split { parts, len, total } => Self::run_split(parts, *len, total, operands),
            }
        }
    }

    unsafe fn run_split<T: Scalar>(
        parts: &[([usize; 3], Self)],
        len: usize,
        total: &Self,
        operands: Operands<T>,
    ) {
        let mut sums = vec![T::ZERO; len];
        let apart = &Operands { out: sums.as_mut_ptr(), alpha: T::ONE, accumulate: false, ..operands };
        // SAFETY: the parts cover the loops, and write disjoint ranges of `sums`.
        unsafe {
            threads::split(parts.len(), f64::MAX, &|range| {
                parts[range].iter().for_each(|(at, part)| part.run(apart.offset(*at)))
            });
            total.run(Operands { lhs: sums.as_ptr(), conj: [false; 2], ..operands });
        }
    }
}
