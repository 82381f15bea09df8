//! Picks the steps to chain, and the size of the tiles, by the kernels' estimates.

use std::collections::{HashMap, VecDeque};

use super::{Chain, Cut, Link, Stage};
use crate::cpu::call::{Axis, OUT, Operation};
use crate::cpu::kernels::{self, Context, LINE, SECOND_CACHE, Team};
use crate::cpu::plan::{Plan, Source, Step};
use crate::types::{DType, Dims};

/// A chain starts at a step with at least this many terms.
const SMALLEST_START: usize = 8192;
/// The search gives up after this many links that gain nothing, or this many steps that are no links.
const PATIENCE: (usize, usize) = (5, 64);
/// The cycles to call a kernel, and to pass a line from one step's threads to those of the next.
const PER_CALL: f64 = 200.0;
const HANDOVER: f64 = 2.0;
/// The tiles that one thread may add up in single precision.
const MOST_TERMS: usize = 16;

struct Finder<'a> {
    plan: &'a Plan,
    labels: &'a [Dims],
    /// For each slot, how often steps name it.
    uses: Vec<usize>,
    estimates: HashMap<(Vec<Axis>, Operation, DType, Context), f64>,
}

/// The steps of `plan` in an order that gives the same results, with chains wherever those are quicker.
/// `labels` is filled here, for the chains to borrow.
pub(in crate::cpu) fn stages<'a>(plan: &'a Plan, labels: &'a mut Vec<Dims>) -> Vec<Stage<'a>> {
    let is_large = |step: &Step| matches!(step, Step::Call { call, .. } if call.terms() >= SMALLEST_START);
    if plan.steps.iter().filter(|step| is_large(step)).count() < 2 {
        return plan.steps.iter().map(Stage::Step).collect();
    }
    *labels = super::labels::of(plan);
    let mut uses = vec![0; plan.slots.len()];
    plan.steps
        .iter()
        .flat_map(Step::slots)
        .chain(plan.outputs.iter().copied())
        .for_each(|slot| uses[slot] += 1);
    let mut finder = Finder { plan, labels, uses, estimates: HashMap::new() };
    let (mut waiting, mut stages) = (VecDeque::from_iter((0..plan.steps.len()).map(Ok)), Vec::new());
    while let Some(first) = waiting.front() {
        let steps = waiting.iter().map_while(|entry| entry.as_ref().ok().copied());
        match first
            .as_ref()
            .is_ok_and(|first| is_large(&plan.steps[*first]))
            .then(|| finder.best(steps))
            .flatten()
        {
            Some((chain, [before, after])) => {
                waiting.drain(..chain.links.len() + before.len() + after.len());
                let reordered =
                    before.into_iter().map(Ok).chain([Err(chain)]).chain(after.into_iter().map(Ok));
                reordered.rev().for_each(|entry| waiting.push_front(entry));
            }
            None => stages.extend(waiting.pop_front().map(|entry| match entry {
                Ok(step) => Stage::Step(&plan.steps[step]),
                Err(chain) => Stage::Chain(chain),
            })),
        }
    }
    stages
}

/// An estimate of the cycles that the calls of `plan` take, in chains or alone.
pub(in crate::cpu) fn cycles(plan: &Plan) -> f64 {
    let cycles = |stage: Stage| match stage {
        Stage::Chain(chain) => chain.cycles,
        Stage::Step(Step::Call { call, reads, write }) if call.terms() > 0 => kernels::cycles(
            &call.axes,
            call.operation.arity(),
            plan.room(*write).0,
            plan.context(reads, *write),
        ),
        Stage::Step(_) => 0.0,
    };
    stages(plan, &mut Vec::new()).into_iter().map(cycles).sum()
}

/// True if the order of two steps matters.
fn conflict(a: &Step, b: &Step) -> bool {
    let writes = |a: &Step, b: &Step| a.written().iter().any(|slot| b.uses(*slot));
    writes(a, b) || writes(b, a)
}

impl<'a> Finder<'a> {
    /// The chain from the first of `steps` on that gains most, if any does. With it come the steps among its links
    /// that must move before it, and after it.
    fn best(&mut self, steps: impl Iterator<Item = usize>) -> Option<(Chain<'a>, [Vec<usize>; 2])> {
        let all = &self.plan.steps;
        let (mut members, mut before, mut after) = (Vec::<usize>::new(), Vec::new(), Vec::<usize>::new());
        let (mut links, mut shared, mut latest_cuts) = (Vec::new(), Dims::new(), Vec::<Cut>::new());
        let (mut best, mut gain, mut idle) = (None, 0.0, (0, 0));
        for step in steps {
            let follows = |others: &[usize]| others.iter().any(|other| conflict(&all[step], &all[*other]));
            let (is_late, is_attached) = (follows(&after), members.is_empty() || follows(&members));
            let joined = self
                .link(step)
                .filter(|_| !is_late)
                .map(|link| (link, self.shared_labels(&links, &shared, &link)));
            // A step that is not tied to the chain yet must not spoil its tiles.
            let keeps_cuts = |labels: &Dims| match links.len() {
                1 => false,
                _ => !latest_cuts.is_empty() && latest_cuts.iter().all(|cut| labels.contains(&cut.label)),
            };
            match joined.filter(|(_, labels)| !labels.is_empty() && (is_attached || keeps_cuts(labels))) {
                Some((link, labels)) => {
                    members.push(step);
                    links.push(link);
                    (shared, idle) = (labels, (idle.0 + 1, 0));
                    if let Some((own, chain)) =
                        (links.len() > 1).then(|| self.tiled(&links, &shared)).flatten()
                    {
                        latest_cuts.clone_from(&chain.cuts);
                        if own > gain {
                            (gain, best, idle.0) = (own, Some((chain, [before.clone(), after.clone()])), 0);
                        }
                    }
                }
                None if members.is_empty() => break,
                None => {
                    if is_late || is_attached { &mut after } else { &mut before }.push(step);
                    idle.1 += 1;
                }
            }
            if idle.0 > PATIENCE.0 || idle.1 > PATIENCE.1 {
                break;
            }
        }
        best
    }

    /// `step`, if it is a call that fills a whole slot with loops that are known now.
    fn link(&self, step: usize) -> Option<Link<'a>> {
        let Step::Call { call, reads, write } = &self.plan.steps[step] else { return None };
        let link = Link { call, reads, write: *write, labels: &self.labels[step] };
        let is_fixed = call.shift.is_none() && call.operation != Operation::Largest && call.terms() > 0;
        (is_fixed && self.is_whole(&link, OUT, *write)).then_some(link)
    }

    /// True if the loops of `link` visit each element of `slot`, which is its `buffer`.
    fn is_whole(&self, link: &Link, buffer: usize, slot: usize) -> bool {
        let len = self.plan.slots[slot].ty.len();
        link.call.offsets[buffer] == 0 && kernels::is_dense(&link.call.axes, buffer, len)
    }

    /// Those of `shared` along which `links` can still be cut once `link` has joined them.
    fn shared_labels(&self, links: &[Link], shared: &Dims, link: &Link) -> Dims {
        let mut labels = Dims::from_slice(if links.is_empty() { link.labels } else { shared });
        labels.retain(|label| link.axis(*label).is_some_and(|axis| link.call.axes[axis].extent > 1));
        // A tile must be the same part of a slot for the link that writes it and for every other.
        for (writer, user) in
            links.iter().flat_map(|other| [(other, link), (link, other)]).chain([(link, link)])
        {
            let as_scalar = user.reads[user.call.operation.arity()..].contains(&writer.write);
            for (buffer, slot) in user.buffers().filter(|(_, slot)| *slot == writer.write) {
                let is_same_use = buffer == OUT && std::ptr::eq(writer.call, user.call);
                let is_whole = self.is_whole(user, buffer, slot);
                labels.retain(|label| {
                    let stride = writer.stride(*label, OUT);
                    is_same_use || is_whole && stride != 0 && stride == user.stride(*label, buffer)
                });
            }
            labels.retain(|_| !as_scalar);
        }
        // A result has all the cut labels, or sums over all of them.
        if labels.iter().any(|label| link.stride(*label, OUT) != 0) {
            labels.retain(|label| link.stride(*label, OUT) != 0);
        }
        labels
    }

    /// The best tiles for `links`, and the cycles that they save.
    fn tiled(&mut self, links: &[Link<'a>], labels: &[usize]) -> Option<(f64, Chain<'a>)> {
        let plan = self.plan;
        let named = |slot: usize| {
            links
                .iter()
                .flat_map(|link| link.reads.iter().chain([&link.write]))
                .filter(|own| **own == slot)
                .count()
        };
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
