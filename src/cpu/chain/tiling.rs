//! Sizes the tiles of a chain, by the kernels' estimates.

use foldhash::HashMap;

use super::{Chain, Cut, Link};
use crate::cpu::call::{Axis, OUT, Operation};
use crate::cpu::kernels::{self, Context, LINE, SECOND_CACHE, Team};
use crate::cpu::plan::{Plan, Source, Step};
use crate::types::{DType, Dims};

/// The cycles to call a kernel, and to pass a line from one step's threads to those of the next.
const PER_CALL: f64 = 200.0;
const HANDOVER: f64 = 2.0;
/// The tiles that one thread may add up in single precision.
const MOST_TERMS: usize = 16;

pub(super) struct Tiler<'a> {
    plan: &'a Plan,
    /// For each slot, how often steps and results name it.
    uses: Vec<usize>,
    estimates: HashMap<(Vec<Axis>, Operation, DType, Context), f64>,
}

impl<'a> Tiler<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let mut uses = vec![0; plan.slots.len()];
        for slot in plan.steps.iter().flat_map(Step::slots).chain(plan.outputs.iter().copied()) {
            uses[slot] += 1;
        }
        Self { plan, uses, estimates: HashMap::default() }
    }

    /// The cycles that the best tiles along `labels` save, and `links` with those tiles.
    pub fn tiled(&mut self, links: &[Link<'a>], labels: &[usize]) -> Option<(f64, Chain<'a>)> {
        let plan = self.plan;
        let named = |slot: usize| links.iter().flat_map(Link::slots).filter(|own| *own == slot).count();
        let is_inner = |link: &&Link| {
            plan.slots[link.write].source == Source::Computed
                && link.stride(labels[0], OUT) != 0
                && named(link.write) == self.uses[link.write]
        };
        let mut inner = Vec::from_iter(links.iter().filter(is_inner).map(|link| link.write));
        inner.sort_unstable();
        inner.dedup();
        let apart: f64 =
            links.iter().map(|link| self.cycles(link, link.call.axes.clone(), self.context(link))).sum();
        let team = Team::for_work(
            links.iter().map(|link| kernels::work(&link.call.axes, plan.room(link.write).0)).sum(),
        );
        let inner_bytes: f64 = inner.iter().map(|slot| plan.slots[*slot].ty.bytes()).sum();
        let handover = if team.threads > 1 { HANDOVER * inner_bytes / LINE as f64 } else { 0.0 };

        // Cutting the outermost labels leaves the longest runs.
        let strides = |label: usize| {
            links
                .iter()
                .flat_map(move |link| link.buffers().map(move |(buffer, _)| link.stride(label, buffer)))
        };
        let mut labels = Dims::from_slice(labels);
        labels.sort_by_cached_key(|label| {
            std::cmp::Reverse(strides(*label).filter(|stride| *stride != 0).min())
        });
        let extent = |label: usize| links[0].axis(label).map_or(1, |axis| links[0].call.axes[axis].extent);
        let largest = links
            .iter()
            .map(|link| link.buffers().map(|(_, slot)| plan.slots[slot].ty.bytes()).sum::<f64>())
            .fold(0.0, f64::max);

        let mut chain = Chain { links: links.to_vec(), cuts: Vec::new(), inner, team, cycles: 0.0 };
        let (mut best, mut wanted) = (None::<(f64, Vec<Cut>)>, team.threads.max(2));
        loop {
            chain.cuts = cuts(labels.iter().map(|label| (*label, extent(*label))), wanted);
            let cycles = self.chained(&chain);
            if best.as_ref().is_none_or(|(least, _)| cycles < *least) {
                best = Some((cycles, chain.cuts.clone()));
            }
            if chain.tiles() < wanted / 2 || 2.0 * largest < (SECOND_CACHE * wanted) as f64 {
                break;
            }
            wanted *= 4;
        }
        best.map(|(cycles, cuts)| (apart + handover - cycles, Chain { cuts, cycles, ..chain }))
    }

    /// The cycles that `chain` takes.
    fn chained(&mut self, chain: &Chain) -> f64 {
        let (blocks, threads) = (chain.cuts.iter().map(|cut| cut.block).collect(), chain.team.threads);
        let (rounds, mut total) = (chain.rounds(), chain.team.overhead());
        for link in &chain.links {
            total += rounds as f64
                * (PER_CALL + self.cycles(link, chain.axes(link, &blocks), chain.context(link, self.plan)));
            let result = &self.plan.slots[link.write].ty;
            if chain.sums(link) {
                let is_lossy = result.dtype.real().size() < 8 && rounds > MOST_TERMS;
                // Each thread clears its result and then adds to it, and all of them are read at the end.
                total += if is_lossy {
                    f64::INFINITY
                } else {
                    (8 + rounds + 4 * threads) as f64 * result.bytes() / LINE as f64
                };
            }
        }
        total
    }

    fn context(&self, link: &Link) -> Context {
        self.plan.context(link.reads, link.write)
    }

    fn cycles(&mut self, link: &Link, axes: Vec<Axis>, context: Context) -> f64 {
        let key = (axes, link.call.operation, self.plan.slots[link.write].ty.dtype, context);
        *self.estimates.entry(key).or_insert_with_key(|(axes, operation, dtype, context)| {
            kernels::cycles(axes, operation.arity(), *dtype, *context)
        })
    }
}

/// Cuts the first of `labels`, which come with their extents, into about `wanted` tiles.
fn cuts(labels: impl Iterator<Item = (usize, usize)>, mut wanted: usize) -> Vec<Cut> {
    let mut cuts = Vec::new();
    for (label, extent) in labels {
        let block = extent.div_ceil(wanted);
        cuts.push(Cut { label, extent, block: if block > 16 { block.next_multiple_of(4) } else { block } });
        if wanted <= extent {
            break;
        }
        wanted = wanted.div_ceil(extent);
    }
    cuts
}
