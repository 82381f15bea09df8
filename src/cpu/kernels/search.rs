//! Searches for the quickest shape of a sum of products: its kernel, and that kernel's boxes.
//!
//! The search goes by estimates and has a fixed seed, so a call always gets the same shape and the same rounding.

use fastrand::Rng;

use super::threads::Team;
use super::{Context, loops, matmul, tiles};
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::types::{DType, Kind};

/// A trial takes some 2,000 cycles, so the search takes a fraction of one run.
const CYCLES_PER_TRIAL: f64 = 8_000.0;
const MOST_TRIALS: usize = 1200;
/// How many of the best guesses are varied, if they are within this factor of the best.
const RIVALS: (usize, f64) = (4, 1.7);

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a box would be an allocation in each trial")]
pub(super) enum Shape {
    Matmul(matmul::Shape),
    Loops(loops::Shape),
}

impl Shape {
    /// The best of the first guesses.
    pub fn guess(axes: &[Axis], arity: usize, dtype: DType, context: Context) -> Self {
        fastest(Self::guesses(axes, arity, dtype, context))
    }

    pub fn search(axes: &[Axis], arity: usize, dtype: DType, context: Context) -> Self {
        let mut rivals = Self::guesses(axes, arity, dtype, context);
        let least = rivals.iter().map(Self::cycles).fold(f64::MAX, f64::min);
        rivals.retain(|shape| shape.cycles() <= RIVALS.1 * least);
        rivals.sort_by(|a, b| a.cycles().total_cmp(&b.cycles()));
        let trials = ((least / CYCLES_PER_TRIAL) as usize).min(MOST_TRIALS);
        rivals.truncate(RIVALS.0.min(1 + trials / 32));
        let (each, mut rng) = (trials / rivals.len(), Rng::with_seed(0));
        fastest(rivals.into_iter().map(|shape| (0..each).fold(shape, |best, _| best.improved(&mut rng))))
    }

    /// Until it is done, with all its threads at work.
    pub fn cycles(&self) -> f64 {
        match self {
            Self::Matmul(shape) => shape.cycles,
            Self::Loops(shape) => shape.cycles,
        }
    }

    fn guesses(axes: &[Axis], arity: usize, dtype: DType, context: Context) -> Vec<Self> {
        let parts = dtype.size() / dtype.real().size();
        let moved = [OUT, LHS, RHS].map(|b| tiles::elements(axes, b)).iter().sum::<usize>();
        let work =
            dtype.size() as f64 * (tiles::size(axes) as f64 * parts as f64 / 64.0 + moved as f64 / 8.0);
        let (team, mut guesses) = (Team::for_work(work).limited_to(context.threads), Vec::with_capacity(4));
        let context = Context { threads: team.threads, ..context };
        if arity == 2 && dtype.kind() != Kind::Integer {
            guesses.extend(matmul::Shape::guesses(axes, dtype, team, context).map(Self::Matmul));
        }
        let least = loops::Shape::least_cycles(axes, dtype, team);
        if guesses.iter().all(|shape| shape.cycles() > least) {
            guesses.extend(loops::Shape::guesses(axes, arity, dtype, team, context).map(Self::Loops));
        }
        guesses
    }

    /// A random variation if that is quicker, and else this shape.
    fn improved(self, rng: &mut Rng) -> Self {
        let mut trial = self.clone();
        let fits = match &mut trial {
            Self::Matmul(shape) => shape.vary(rng),
            Self::Loops(shape) => shape.vary(rng),
        };
        if fits && trial.cycles() < self.cycles() { trial } else { self }
    }
}

fn fastest(shapes: impl IntoIterator<Item = Shape>) -> Shape {
    shapes
        .into_iter()
        .min_by(|a, b| a.cycles().total_cmp(&b.cycles()))
        .expect("plain loops are always possible")
}
