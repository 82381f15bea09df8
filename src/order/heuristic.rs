//! The search for networks that are too large to solve exactly: a race between many starting trees.
//!
//! Every task has its own seed and a fixed share of the work, so the result does not depend on the threads.

use fastrand::Rng;

use super::heat::Entry;
use super::simplify::Simplified;
use super::tree::Tree;
use super::{Network, Order, Work, greedy, refine, sweep};

/// A little less than two cores of a 2.4 GHz EPYC do in a second. More cores finish sooner.
const WORK_PER_SECOND: f64 = 1.5e9;

/// The default effort is the time that the contraction would take at this speed, within these limits.
const MULTIPLY_ADDS_PER_SECOND: f64 = 2e10;
const MIN_SECONDS: f64 = 0.003;
const MAX_SECONDS: f64 = 2.0;

/// A core of up to this many tensors is solved exactly, in less than `MIN_SECONDS`.
const EXACT_CORE: usize = 12;

/// A race has at most two to this power entries. More work makes each run longer instead.
const MAX_HEATS: Work = 7;

/// For each tensor, the work that annealing needs to tell anything about an entry.
const LEAST_WORK: Work = 10_000;

/// Annealing starts between these temperatures, in bits. The first keeps the outline of a tree, the second
/// melts it.
const WARM: f64 = 0.15;
const HOT: f64 = 1.2;

pub(super) fn search(network: &Network, seconds: Option<f64>) -> Order {
    let (mut rng, mut spent) = (Rng::with_seed(0), 0);
    let mut best = Tree::new(network, &greedy::search(network, 1.0, 0.0, &mut rng, &mut spent));
    // Work on one thread counts twice, because the other core is idle meanwhile.
    spent = 2 * (spent + best.work);
    // Each round is much longer than all before it. The short ones find out what the contraction costs, which
    // decides the default effort and which steps are too cheap to matter.
    loop {
        let left = effort(best.cost(), seconds).saturating_sub(spent);
        if left <= spent / 2 {
            return best.order();
        }
        let growth = if seconds.is_some() { 32 } else { 8 };
        let mut budget = left;
        while budget / growth > spent {
            budget /= growth;
        }
        let (tree, work) = round(network, best, budget, &mut rng);
        (best, spent) = (tree, spent + work.max(budget));
    }
}

/// The work to spend on a contraction that costs `cost` bits.
pub(super) fn effort(cost: f64, seconds: Option<f64>) -> Work {
    let default = (cost.exp2() / MULTIPLY_ADDS_PER_SECOND).clamp(MIN_SECONDS, MAX_SECONDS);
    (seconds.unwrap_or(default) * WORK_PER_SECOND) as Work
}

/// Races trees for the simplified network, then polishes the winner and `best` on the whole one.
/// Returns the cheaper, and the work spent.
fn round(network: &Network, best: Tree, budget: Work, rng: &mut Rng) -> (Tree, Work) {
    let mut spent = 0;
    let negligible = best.cost() - (network.tensors.len() as f64).log2() - 3.0;
    let simplified = Simplified::new(network, negligible, &mut spent);
    let core = &simplified.core;
    spent *= 2;
    let order = match core.tensors.len() {
        ..=EXACT_CORE => super::search(core, None),
        _ => race(core, budget.saturating_sub(spent) / 8 * 7, rng, &mut spent),
    };
    let winner = Tree::new(network, &simplified.complete(&order));
    spent += 2 * winner.work;
    let share = budget.saturating_sub(spent) / 2;
    let finalists = [winner, best].map(|tree| (tree, rng.fork()));
    let polished = tensorhlo_machine::map(finalists, 2, |(mut tree, mut rng)| {
        tree.work = 0;
        refine::anneal(&mut tree, WARM, share / 2, &mut rng);
        let left = share.saturating_sub(tree.work);
        refine::reconfigure(&mut tree, left, &mut rng);
        tree
    });
    spent += polished.iter().map(|tree| tree.work).sum::<Work>();
    (polished.into_iter().min_by(|a, b| a.cost().total_cmp(&b.cost())).expect("there are two"), spent)
}

/// Each heat anneals all entries and drops the dearer half, so that the work goes to those that promise most.
fn race(network: &Network, budget: Work, rng: &mut Rng, spent: &mut Work) -> Order {
    let least = LEAST_WORK * network.tensors.len() as Work;
    let heats = (1..=MAX_HEATS).rev().find(|heats| budget / (heats << heats) >= least).unwrap_or(1);
    let share = budget / (heats + 1);
    let mut entries =
        heat(1 << heats, share, rng, spent, |index, budget, rng| start(network, index, budget, rng));
    for size in (1..=heats).rev().map(|heat| 1 << heat) {
        entries = heat(size, share, rng, spent, |index, budget, rng| {
            let mut tree = Tree::new(network, &entries[index].order);
            let hot = WARM * (HOT / WARM).powf(rng.f64());
            let budget = budget.saturating_sub(tree.work);
            refine::anneal(&mut tree, hot, budget / 16 * 15, rng);
            refine::reconfigure(&mut tree, budget / 16, rng);
            tree
        });
    }
    entries.swap_remove(0).order
}

/// Runs `size` tasks that share `budget`, and sorts their trees by cost.
fn heat(
    size: usize,
    budget: Work,
    rng: &mut Rng,
    spent: &mut Work,
    task: impl Fn(usize, Work, &mut Rng) -> Tree + Sync,
) -> Vec<Entry> {
    let entries = super::heat::heat(size, rng, |index, mut rng| {
        let tree = task(index, budget / size as Work, &mut rng);
        Entry { cost: tree.cost(), work: tree.work, ..Entry::new(tree.order()) }
    });
    *spent += entries.iter().map(|entry| entry.work).sum::<Work>();
    entries
}

/// The best of several random trees of one kind. The kinds are kept apart because a raw sweep and a raw
/// greedy tree gain very differently from annealing.
pub(super) fn start(network: &Network, index: usize, budget: Work, rng: &mut Rng) -> Tree {
    let mut work = 0;
    let mut draw = |work: &mut Work| {
        let order = match index % 2 {
            0 => sweep::search(network, rng, work),
            _ => greedy::search(network, 1.2 * rng.f64(), 2.0 * rng.f64().powi(2), rng, work),
        };
        let tree = Tree::new(network, &order);
        *work += tree.work;
        tree
    };
    let (mut best, mut draws) = (draw(&mut work), 1);
    while work + work / draws <= budget {
        let tree = draw(&mut work);
        draws += 1;
        if tree.cost() < best.cost() {
            best = tree;
        }
    }
    Tree { work, ..best }
}
