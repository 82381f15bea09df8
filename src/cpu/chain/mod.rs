//! Chains: steps that share labels, done together tile by tile.
//!
//! A tile is a range of those labels. One thread takes it through all the steps, so that what they pass to each
//! other is small and stays in that thread's cache, and the threads meet once instead of after every step.

mod find;
mod labels;
mod run;
mod tiling;

use std::collections::BTreeSet;

pub(super) use self::find::{cycles, stages};
pub(super) use self::run::Prepared;
use super::call::{Axis, Call, OUT};
use super::kernels::{Context, Team};
use super::plan::{Plan, Step};
use crate::types::Dims;

/// A plan runs stage by stage.
pub(super) enum Stage<'a> {
    Step(&'a Step),
    Chain(Chain<'a>),
}

pub(super) struct Chain<'a> {
    links: Vec<Link<'a>>,
    /// Only the last can have a short block at its end.
    cuts: Vec<Cut>,
    /// The slots that only this chain uses. They hold one tile.
    inner: Vec<usize>,
    team: Team,
    /// The estimate of its time.
    cycles: f64,
}

/// A call, and what is known of it.
#[derive(Clone, Copy)]
struct Link<'a> {
    call: &'a Call,
    reads: &'a [usize],
    write: usize,
    /// For each axis of the call.
    labels: &'a [usize],
}

#[derive(Clone, Copy)]
struct Cut {
    label: usize,
    extent: usize,
    block: usize,
}

impl Stage<'_> {
    /// All that it reads or writes, and that outlives it.
    pub fn slots(&self) -> Vec<usize> {
        match self {
            Self::Step(step) => step.slots(),
            Self::Chain(chain) => chain.outer_slots(),
        }
    }
}

impl Link<'_> {
    /// The slot that it writes, and then those that it reads.
    fn slots(&self) -> impl Iterator<Item = usize> {
        [self.write].into_iter().chain(self.reads.iter().copied())
    }

    /// The slot of each buffer that the loops move through.
    fn buffers(&self) -> impl Iterator<Item = (usize, usize)> {
        self.slots().take(1 + self.call.operation.arity()).enumerate()
    }

    /// The number of the one axis that has `label`.
    fn axis(&self, label: usize) -> Option<usize> {
        let mut found = (0..self.labels.len()).filter(|i| self.labels[*i] == label);
        found.next().filter(|_| found.next().is_none())
    }

    fn stride(&self, label: usize, buffer: usize) -> usize {
        self.axis(label).map_or(0, |axis| self.call.axes[axis].strides[buffer])
    }
}

impl Cut {
    fn count(&self) -> usize {
        self.extent.div_ceil(self.block)
    }
}

impl Chain<'_> {
    /// The slots that it shares with other stages, in ascending order.
    fn outer_slots(&self) -> Vec<usize> {
        let all = self.links.iter().flat_map(Link::slots);
        BTreeSet::from_iter(all.filter(|slot| !self.inner.contains(slot))).into_iter().collect()
    }

    fn tiles(&self) -> usize {
        self.cuts.iter().map(Cut::count).product()
    }

    /// True if `link` sums over the tiles. Each thread then has a result of its own, and those are added up.
    fn sums(&self, link: &Link) -> bool {
        link.stride(self.cuts[0].label, OUT) == 0
    }

    /// The loops of `link` in a tile that has `extents` of the cut labels.
    fn axes(&self, link: &Link, extents: &Dims) -> Vec<Axis> {
        let mut axes = link.call.axes.clone();
        for (buffer, _) in link.buffers().filter(|(_, slot)| self.inner.contains(slot)) {
            // What lies outside a cut label moves closer.
            for cut in &self.cuts {
                let stride = link.stride(cut.label, buffer);
                for (axis, _) in
                    axes.iter_mut().zip(&link.call.axes).filter(|(_, whole)| whole.strides[buffer] > stride)
                {
                    axis.strides[buffer] = axis.strides[buffer] / cut.extent * cut.block;
                }
            }
        }
        for (cut, extent) in self.cuts.iter().zip(extents) {
            axes[link.axis(cut.label).expect("every link has the cut labels")].extent = *extent;
        }
        axes
    }

    /// The most tiles that one thread does.
    fn rounds(&self) -> usize {
        self.tiles().div_ceil(self.team.threads)
    }

    /// The context of `link` in a tile. What all tiles share is in the cache, unless a thread has few of them.
    fn context(&self, link: &Link, plan: &Plan) -> Context {
        let mut context = Context { threads: 1, ..plan.context(link.reads, link.write) };
        for (buffer, slot) in link.buffers() {
            let moves = self.cuts.iter().any(|cut| link.stride(cut.label, buffer) != 0);
            let first_user = self.links.iter().find(|other| other.buffers().any(|(_, own)| own == slot));
            let is_first_use = first_user.is_some_and(|first| std::ptr::eq(first.call, link.call));
            if !(is_first_use && (moves || self.rounds() <= 2) && !self.inner.contains(&slot)) {
                context.distances[buffer] = 0;
            }
        }
        context
    }
}
