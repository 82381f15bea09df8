//! Searches for the quickest shape of a sum of products: its kernel, and that kernel's boxes.
//!
//! The search goes by estimates and has a fixed seed, so a call always gets the same shape and the same rounding.

use fastrand::Rng;

use super::threads::Team;
use super::{Context, loops, machine, matmul, tiles};
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::types::{DType, Kind};

/// A trial takes some 2,000 cycles, so the search takes a fraction of one run.
const CYCLES_PER_TRIAL: f64 = 12_000.0;
const MOST_TRIALS: usize = 1200;
/// If every element is used this often, a matrix product is quicker than plain loops.
const REUSE: usize = 6;
/// How many of the best guesses are varied, if they are within this factor of the best.
const RIVALS: (usize, f64) = (4, 1.7);

pub(super) enum Shape {
    Matmul(matmul::Shape),
    Loops(loops::Shape),
}

impl Shape {
    /// The cycles of the best of the likely first guesses.
    pub fn estimate(axes: &[Axis], arity: usize, dtype: DType, context: Context) -> f64 {
        Self::guesses(axes, arity, dtype, context, true).iter().map(Self::cycles).fold(f64::MAX, f64::min)
    }

    pub fn search(axes: &[Axis], arity: usize, dtype: DType, context: Context) -> Self {
        let mut rivals = Self::guesses(axes, arity, dtype, context, false);
        let least = rivals.iter().map(Self::cycles).fold(f64::MAX, f64::min);
        rivals.retain(|shape| shape.cycles() <= RIVALS.1 * least);
        rivals.sort_by(|a, b| a.cycles().total_cmp(&b.cycles()));
        let trials = ((least / CYCLES_PER_TRIAL) as usize).min(MOST_TRIALS);
        rivals.truncate(RIVALS.0.min(1 + trials / 32));
        let (each, mut rng) = (trials / rivals.len(), Rng::with_seed(0));
        rivals.iter_mut().for_each(|shape| (0..each).for_each(|_| shape.improve(&mut rng)));
        rivals
            .into_iter()
            .min_by(|a, b| a.cycles().total_cmp(&b.cycles()))
            .expect("plain loops are always possible")
    }

    /// How many boxes are added to each element of the result, in the result's own precision.
    pub fn boxes_added_in_place(&self) -> usize {
        match self {
            Self::Matmul(shape) => shape.depth_boxes(),
            Self::Loops(shape) => shape.boxes_added_in_place(),
        }
    }

    /// Until it is done, with all its threads at work.
    fn cycles(&self) -> f64 {
        match self {
            Self::Matmul(shape) => shape.choices.cycles,
            Self::Loops(shape) => shape.cycles,
        }
    }

    fn guesses(axes: &[Axis], arity: usize, dtype: DType, context: Context, only_likely: bool) -> Vec<Self> {
        let (team, mut guesses) =
            (Team::for_work(work(axes, dtype)).limited_to(context.threads), Vec::with_capacity(4));
        let context = Context { threads: team.threads, ..context };
        if arity == 2 && dtype.kind() != Kind::Integer {
            guesses.extend(matmul::Shape::guesses(axes, dtype, team, context, only_likely).map(Self::Matmul));
        }
        let reuses_all =
            [OUT, LHS, RHS].iter().all(|b| tiles::size(axes) >= REUSE * tiles::elements(axes, *b));
        let least = loops::Shape::least_cycles(axes, dtype, team);
        if guesses.iter().all(|shape| !reuses_all && shape.cycles() > least) {
            guesses.extend(loops::Shape::guesses(axes, arity, dtype, team, context).map(Self::Loops));
        }
        guesses
    }

    fn improve(&mut self, rng: &mut Rng) {
        match self {
            Self::Matmul(shape) => shape.improve(rng),
            Self::Loops(shape) => shape.improve(rng),
        }
    }
}

/// The cycles that one thread needs for the arithmetic alone, at two vector operations a cycle.
pub(in crate::cpu) fn least_cycles(multiply_adds: f64, dtype: DType) -> f64 {
    multiply_adds * (dtype.size() * dtype.parts()) as f64 / (2 * machine::vectors().0) as f64
}

/// Roughly the cycles that one thread needs for these loops.
pub(in crate::cpu) fn work(axes: &[Axis], dtype: DType) -> f64 {
    let moved = [OUT, LHS, RHS].map(|b| tiles::elements(axes, b)).iter().sum::<usize>();
    least_cycles(tiles::size(axes) as f64, dtype) + (dtype.size() * moved) as f64 / 8.0
}
