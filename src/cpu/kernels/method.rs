//! Picks the kernel for a sum of products.

use super::blocks::Blocks;
use super::copy::Copy;
use super::loops::Loops;
use super::matmul::Matmul;
use super::scalar::Scalar;
use super::search::Shape;
use super::stretches::{self, Stretches};
use super::threads::Team;
use super::{Context, Operands, machine, tiles};
use crate::cpu::call::{Axis, LHS, OUT, RHS, simplify};
use crate::types::DType;

/// Threads share a long sum instead of the result if that has at most these bytes, or is dwarfed by the operands.
const SMALL_RESULT: usize = 64 << 10;

pub(super) enum Method {
    Copy(Copy),
    Loops(Box<Loops>),
    Matmul(Box<Matmul>),
    Blocks(Box<Blocks>),
    Stretches(Box<Stretches>),
    /// Parts of the sum, each with its offsets, into a temporary result of its own; then the sum of those.
    Split {
        parts: Vec<([usize; 3], Method)>,
        len: usize,
        total: Box<Method>,
    },
}

/// An estimate of the cycles until a contraction with these loops is done.
pub(in crate::cpu) fn cycles(axes: &[Axis], arity: usize, dtype: DType, context: Context) -> f64 {
    if axes.iter().any(|axis| axis.extent == 0) {
        return 0.0;
    }
    let axes = simplify(axes);
    let guess = |context| Shape::estimate(&axes, arity, dtype, context);
    shared_sum(&axes, dtype, context.threads).map_or_else(
        || guess(context),
        |(_, team)| guess(context.alone()) / team.threads as f64 + 2.0 * team.overhead(),
    )
}

/// If a team should share a sum instead of the result, the outermost summed axis that it can share evenly.
fn shared_sum(axes: &[Axis], dtype: DType, threads: usize) -> Option<(usize, Team)> {
    let len = tiles::elements(axes, OUT);
    let terms = tiles::size(axes) / len;
    let team = Team::for_work(len as f64 * terms as f64 / 8.0 + terms as f64 / 2.0).limited_to(threads);
    let operands = tiles::elements(axes, LHS) + tiles::elements(axes, RHS);
    let is_small = len * dtype.size() <= SMALL_RESULT || 32 * team.threads * len <= operands;
    if team.threads == 1 || !is_small || terms < 1024.max(len / 4) {
        return None;
    }
    let is_divisible =
        |axis: &Axis| axis.extent.is_multiple_of(team.threads) || axis.extent >= 8 * team.threads;
    let summed = (0..axes.len()).filter(|i| axes[*i].strides[OUT] == 0 && is_divisible(&axes[*i]));
    Some((summed.max_by_key(|i| axes[*i].strides[LHS] + axes[*i].strides[RHS])?, team))
}

impl Method {
    pub fn new(axes: &[Axis], arity: usize, dtype: DType, context: Context) -> Self {
        let Some((at, team)) = shared_sum(axes, dtype, context.threads) else {
            return Self::whole(axes, arity, dtype, context);
        };
        let (threads, shared, len) = (team.threads, axes[at], tiles::elements(axes, OUT));
        let (mut part, mut total) = stretches::into_scratch(axes);
        let len = len.next_multiple_of(machine::LINE);
        total.push(Axis { extent: threads, strides: [0, len, 0] });
        let part = |i: usize| {
            let [start, end] = [i, i + 1].map(|i| shared.extent * i / threads);
            part[at].extent = end - start;
            (
                [i * len, start * shared.strides[LHS], start * shared.strides[RHS]],
                Self::whole(&simplify(&part), arity, dtype, context.alone()),
            )
        };
        Self::Split {
            parts: (0..threads).map(part).collect(),
            len: threads * len,
            total: Box::new(Self::whole(
                &simplify(&total),
                1,
                dtype,
                Context { distances: [0; 3], ..context },
            )),
        }
    }

    pub fn whole(axes: &[Axis], arity: usize, dtype: DType, context: Context) -> Self {
        if arity == 1 && axes.iter().all(|axis| axis.strides[OUT] != 0) {
            return Self::Copy(Copy::new(axes, dtype.size()).limited_to(context.threads));
        }
        let shape = Shape::search(axes, arity, dtype, context);
        let boxes = shape.boxes_added_in_place();
        if dtype.real() == DType::F32 && boxes > stretches::MOST_BOXES {
            return Self::Stretches(Box::new(Stretches::new(axes, arity, dtype, context, boxes)));
        }
        match shape {
            Shape::Matmul(shape) => Self::Matmul(Box::new(Matmul::new(shape))),
            Shape::Loops(shape) => Self::Loops(Box::new(Loops::new(shape))),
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
                Self::Blocks(blocks) => blocks.run(operands),
                Self::Stretches(stretches) => stretches.run(operands),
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
            Team::for_work(f64::MAX).split(parts.len(), &|range| {
                parts[range].iter().for_each(|(at, part)| part.run(apart.offset(*at)))
            });
            total.run(Operands { lhs: sums.as_ptr(), conj: [false; 2], ..operands });
        }
    }
}
