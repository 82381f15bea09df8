//! Orders that are cheap once they are sliced.
//!
//! Slicing a label divides its extent and multiplies the number of runs. The search alternates between slicing
//! the best label and refining the tree for the extents that are left. Only the orders are kept: the slicing
//! pass finds the cuts again, and saves the work that several slices share.

use fastrand::Rng;

use super::heat::Entry;
use super::tree::Tree;
use super::{Network, Order, Work, exact, heuristic, refine};

/// A sliced network of up to this many tensors is solved exactly at every step.
const EXACT: usize = 8;

/// No search goes on beyond two to this power slices.
const MAX_SLICES: f64 = 128.0;

/// A race has at most two to this power entries.
const MAX_HEATS: Work = 7;

/// For each tensor, the work that a refinement needs to make up for a cut.
const LEAST_WORK: Work = 2_000;

/// Refining starts from at most this temperature, in bits.
const HOT: f64 = 0.8;

/// Orders for intermediates of at most `elements`, given the cheapest `order` without a limit. The effort is
/// that of [`super::search`].
pub(crate) fn fit(network: &Network, order: &Order, elements: f64, seconds: Option<f64>) -> Vec<Order> {
    let (width, mut rng) = (elements.max(1.0).log2(), Rng::with_seed(0));
    let mut search = Search { network, rng: rng.fork(), spent: 0 };
    // Slicing the tree as it is tells what the contraction costs, and how many cuts the effort must last for.
    let rough = search.descend(Entry::new(order.clone()), width, 0);
    if rough.cuts.is_empty() || network.tensors.len() <= EXACT || rough.cost.is_infinite() {
        return vec![rough.order];
    }
    let (budget, cuts) = (heuristic::effort(rough.cost, seconds), rough.cuts.len() as Work);
    let least = LEAST_WORK * network.tensors.len() as Work;
    let fits = |heats: &Work| budget / (heats + 2) / (1 << heats) >= least * (cuts / heats + 2);
    let heats = (1..=MAX_HEATS).rev().find(fits).unwrap_or(1);
    let share = budget / (heats + 2);

    // Trees of equal cost may slice very differently, so many are raced, to ever smaller widths.
    let mut entries = heat(network, 1 << heats, &mut rng, |search, index| match index {
        0 => Entry::new(order.clone()),
        _ => Entry::new(search.start(index, share >> heats)),
    });
    let widest = widest(&Tree::new(network, order));
    for left in (0..heats).rev() {
        let (size, width) = (2 << left, width + (widest - width) * left as f64 / heats as f64);
        let step = share / size / (cuts / heats + 2);
        entries = heat(network, size, &mut rng, |search, i| search.descend(entries[i].clone(), width, step));
    }
    entries = heat(network, 2, &mut rng, |search, i| search.revise(entries[i].clone(), width, share / 2));
    entries.into_iter().map(|entry| entry.order).collect()
}

fn heat(
    network: &Network,
    size: Work,
    rng: &mut Rng,
    task: impl Fn(&mut Search, usize) -> Entry + Sync,
) -> Vec<Entry> {
    super::heat::heat(size as usize, rng, |index, rng| task(&mut Search { network, rng, spent: 0 }, index))
}

struct Search<'a> {
    network: &'a Network,
    rng: Rng,
    spent: Work,
}

impl Search<'_> {
    fn start(&mut self, index: usize, budget: Work) -> Order {
        // Most are of the odd, greedy kind: those differ more from each other than sweeps do.
        let kind = usize::from(!index.is_multiple_of(8));
        let mut tree = heuristic::start(self.network, kind, budget / 4, &mut self.rng);
        refine::anneal(&mut tree, HOT, budget / 4 * 3, &mut self.rng);
        tree.order()
    }

    /// Early cuts were chosen for a tree that has changed since, so some are taken back and made anew.
    fn revise(&mut self, mut best: Entry, width: f64, budget: Work) -> Entry {
        while self.spent < budget && !best.cuts.is_empty() {
            let mut next = best.clone();
            self.rng.shuffle(&mut next.cuts);
            next.cuts.truncate(next.cuts.len().saturating_sub(self.rng.usize(1..=3)));
            next = self.descend(next, width, budget / 64);
            if next.cost < best.cost {
                best = next;
            }
        }
        best
    }

    /// Slices until no intermediate has more than `width` bits, and spends `step` on refining each time.
    fn descend(&mut self, mut sliced: Entry, width: f64, step: Work) -> Entry {
        let mut network = self.network.clone();
        sliced.cuts.iter().for_each(|[label, prime]| network.extents[*label] /= prime);
        loop {
            if network.tensors.len() <= EXACT {
                sliced.order = exact::search(&network);
            }
            let mut tree = Tree::new(&network, &sliced.order);
            if step > 0 {
                let hot = HOT * (0.3 + 0.7 * self.rng.f64());
                refine::anneal(&mut tree, hot, step / 8 * 7, &mut self.rng);
                refine::reconfigure(&mut tree, step / 8, &mut self.rng);
                sliced.order = tree.order();
            }
            self.spent += tree.work;
            let slices: f64 = sliced.cuts.iter().map(|[_, prime]| (*prime as f64).log2()).sum();
            match self.best_cut(&network, &tree, width) {
                Some((label, prime)) if slices < MAX_SLICES => {
                    network.extents[label] /= prime;
                    sliced.cuts.push([label, prime]);
                }
                Some(_) => return Entry { cost: f64::INFINITY, ..sliced },
                None => return Entry { cost: tree.cost() + slices, ..sliced },
            }
        }
    }

    /// The cut that takes most off the wide tensors for the least repeated work; `None` if none is wide.
    fn best_cut(&mut self, network: &Network, tree: &Tree, width: f64) -> Option<(usize, usize)> {
        // By label: the share of the work that has it, and the excess of the tensors that have it.
        let (mut share, mut excess) = (vec![0.0; tree.bits.len()], vec![0.0; tree.bits.len()]);
        let (total, mut last_step) = (tree.cost(), vec![0; tree.bits.len()]);
        for step in tree.steps() {
            let work = (tree.nodes[step].cost - total).exp2();
            for leg in tree.nodes[step].children.iter().flatten().flat_map(|child| &tree.nodes[*child].legs) {
                if std::mem::replace(&mut last_step[leg.label as usize], step) != step {
                    share[leg.label as usize] += work;
                }
            }
        }
        for node in intermediates(tree) {
            let over = (tree.size(node) - width).max(0.0);
            tree.nodes[node].legs.iter().for_each(|leg| excess[leg.label as usize] += over);
        }
        self.spent += 100 * tree.nodes.len() as Work;
        let useful = (0..share.len()).filter(|label| excess[*label] > 0.0 && network.extents[*label] > 1);
        let scored = useful.map(|label| {
            let prime = least_factor(network.extents[label]);
            let overhead = ((1.0 - share[label]).max(0.0) * (prime - 1) as f64).ln_1p();
            let relief = excess[label] * (prime as f64).ln();
            ((overhead + 0.01) / relief * (1.0 + 0.3 * self.rng.f64()), (label, prime))
        });
        scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, cut)| cut)
    }
}

/// The result is left out, since it does not count against the limit.
fn intermediates(tree: &Tree) -> std::ops::Range<usize> {
    tree.steps().start..tree.root()
}

fn widest(tree: &Tree) -> f64 {
    intermediates(tree).map(|node| tree.size(node)).fold(0.0, f64::max)
}

fn least_factor(extent: usize) -> usize {
    (2..=extent.isqrt().min(1 << 10)).find(|factor| extent.is_multiple_of(*factor)).unwrap_or(extent)
}
