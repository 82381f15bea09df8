//! Picks the steps to chain.

use std::collections::VecDeque;

use super::tiling::Tiler;
use super::{Chain, Link, Stage};
use crate::cpu::call::{OUT, Operation};
use crate::cpu::kernels;
use crate::cpu::plan::{Plan, Step};
use crate::types::Dims;

/// A chain starts at a step with at least this many terms.
const SMALLEST_START: usize = 8192;
/// The search gives up after this many links that gain nothing, or this many steps in a row that are no links.
const MOST_IDLE_LINKS: usize = 5;
const MOST_SKIPPED: usize = 64;
/// The cycles from which a chain repays a second look.
const LONG_CHAIN: f64 = 1e7;

struct Finder<'a> {
    plan: &'a Plan,
    labels: &'a [Dims],
    tiler: Tiler<'a>,
}

/// A chain, and the steps between its links that move out of its way.
struct Found<'a> {
    before: Vec<usize>,
    chain: Chain<'a>,
    after: Vec<usize>,
    /// The cycles that it saves, and the number of its step with the most terms.
    gain: f64,
    heaviest: usize,
}

enum Waiting<'a> {
    /// By its number. It may still start a chain, or join one.
    Step(usize),
    Chain(Chain<'a>),
}

/// The steps of `plan` in an order that gives the same results, with chains wherever those are quicker.
/// `labels` is filled here, for the chains to borrow.
pub(in crate::cpu) fn stages<'a>(plan: &'a Plan, labels: &'a mut Vec<Dims>) -> Vec<Stage<'a>> {
    let is_large = |step: &Step| matches!(step, Step::Call { call, .. } if call.table.is_none() && call.terms() >= SMALLEST_START);
    if plan.steps.iter().filter(|step| is_large(step)).count() < 2 {
        return plan.steps.iter().map(Stage::Step).collect();
    }
    *labels = super::labels::of(plan);
    let mut finder = Finder { plan, labels, tiler: Tiler::new(plan) };
    let (mut waiting, mut stages) =
        (VecDeque::from_iter((0..plan.steps.len()).map(Waiting::Step)), Vec::new());
    while let Some(next) = waiting.pop_front() {
        let first = match next {
            Waiting::Step(first) => first,
            Waiting::Chain(chain) => {
                stages.push(Stage::Chain(chain));
                continue;
            }
        };
        let rest =
            waiting.iter().map_while(|next| if let Waiting::Step(step) = next { Some(*step) } else { None });
        let found =
            is_large(&plan.steps[first]).then(|| finder.best_looking_ahead([first].into_iter().chain(rest)));
        let Some(Found { before, chain, after, .. }) = found.flatten() else {
            stages.push(Stage::Step(&plan.steps[first]));
            continue;
        };
        waiting.drain(..before.len() + chain.links.len() - 1 + after.len());
        let [before, after] = [before, after].map(|steps| steps.into_iter().map(Waiting::Step));
        before.chain([Waiting::Chain(chain)]).chain(after).rev().for_each(|next| waiting.push_front(next));
    }
    stages
}

/// An estimate of the cycles that the calls of `plan` take, in chains or alone.
pub(in crate::cpu) fn cycles(plan: &Plan) -> f64 {
    let cycles = |stage: Stage| match stage {
        Stage::Chain(chain) => chain.cycles,
        Stage::Step(Step::Call { call, reads, write }) => kernels::cycles(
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
    /// As [`Finder::best`]. But light steps can leave a heavy one few labels to cut, so that may start a chain of
    /// its own.
    fn best_looking_ahead(&mut self, steps: impl Iterator<Item = usize> + Clone) -> Option<Found<'a>> {
        let whole = self.best(steps.clone())?;
        if whole.chain.cycles < LONG_CHAIN {
            return Some(whole);
        }
        let head = self.best(steps.clone().take_while(|step| *step != whole.heaviest));
        let tail = self.best(steps.skip_while(|step| *step != whole.heaviest));
        let gain: f64 = head.iter().chain(&tail).map(|found| found.gain).sum();
        if gain > whole.gain { head } else { Some(whole) }
    }

    /// The chain from the first of `steps` on that gains most, if any does.
    fn best(&mut self, steps: impl Iterator<Item = usize>) -> Option<Found<'a>> {
        let (mut members, mut before, mut after) = (Vec::new(), Vec::new(), Vec::new());
        let (mut links, mut shared, mut cut) = (Vec::new(), Dims::new(), Dims::new());
        let (mut best, mut most_gain, mut idle_links, mut skipped) = (None, 0.0, 0, 0);
        for step in steps {
            let all = &self.plan.steps;
            let follows = |others: &[usize]| others.iter().any(|other| conflict(&all[step], &all[*other]));
            let (is_late, is_attached) = (follows(&after), members.is_empty() || follows(&members));
            // A step that is not tied to the chain yet must not spoil its tiles.
            let can_join = |labels: &Dims| match is_attached {
                true => !labels.is_empty(),
                false => !cut.is_empty() && cut.iter().all(|label| labels.contains(label)),
            };
            let link = self.link(step).filter(|_| !is_late);
            let joined = link.map(|link| (link, self.shared_labels(&links, &shared, &link)));
            match joined.filter(|(_, labels)| can_join(labels)) {
                Some((link, labels)) => {
                    members.push(step);
                    links.push(link);
                    (shared, idle_links, skipped) = (labels, idle_links + 1, 0);
                }
                None if members.is_empty() || skipped == MOST_SKIPPED => break,
                None => {
                    let side = if is_late || is_attached { &mut after } else { &mut before };
                    side.push(step);
                    skipped += 1;
                    continue;
                }
            }
            if links.len() > 1
                && let Some((gain, chain)) = self.tiler.tiled(&links, &shared)
            {
                cut = chain.cuts.iter().map(|cut| cut.label).collect();
                if gain > most_gain {
                    let heaviest =
                        (0..links.len()).max_by_key(|i| links[*i].call.terms()).map_or(step, |i| members[i]);
                    best =
                        Some(Found { before: before.clone(), chain, after: after.clone(), gain, heaviest });
                    (most_gain, idle_links) = (gain, 0);
                }
            }
            if idle_links > MOST_IDLE_LINKS {
                break;
            }
        }
        best
    }

    /// `step`, if it is a call that fills a whole slot with loops that are known now.
    fn link(&self, step: usize) -> Option<Link<'a>> {
        let Step::Call { call, reads, write } = &self.plan.steps[step] else { return None };
        let link = Link { call, reads, write: *write, labels: &self.labels[step] };
        let is_fixed = call.shift.is_none()
            && call.table.is_none()
            && !matches!(call.operation, Operation::Largest | Operation::Smallest)
            && call.terms() > 0;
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
}
