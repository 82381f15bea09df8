//! The cheapest order, by dynamic programming over subsets of the tensors.
//!
//! Joining the subsets `A` and `B` costs the product of all labels that touch `A ∪ B`, divided by the labels
//! that are already summed within `A` and within `B`. Both are tabulated, so each split takes constant time.
//! Outer products and labels on many tensors need no special case.
//!
//! The search starts from the whole network and solves a subset only if a split that uses it could beat the
//! best order known, so most subsets are never split.

use super::piece::Piece;
use super::{Network, Order, Work};

/// The product of all labels stays below two to this power. If it would not, which takes tensors larger than
/// any memory, every extent is replaced by the same root of itself.
const MAX_BITS: f64 = 1000.0;

/// Up to this many tensors, finding a bound takes longer than it saves.
const UNBOUNDED: usize = 6;

pub(super) fn search(network: &Network) -> Order {
    let mut labels: Vec<Label> = (0..network.extents.len())
        .map(|label| Label { holders: 0, open: false, weight: network.weight(label) })
        .collect();
    for (tensor, own) in network.tensors.iter().enumerate() {
        own.iter().for_each(|label| labels[*label].holders |= 1 << tensor);
    }
    network.output.iter().for_each(|label| labels[*label].open = true);
    labels.retain(|label| label.holders != 0);
    let total: f64 = labels.iter().map(|label| label.weight.log2()).sum();
    if total > MAX_BITS {
        labels.iter_mut().for_each(|label| label.weight = label.weight.powf(MAX_BITS / total));
    }
    let n = network.tensors.len();
    let mut solver = Solver::new(n, &labels);
    let bound =
        if n <= UNBOUNDED { f64::INFINITY } else { solver.greedy_cost(0.0).min(solver.greedy_cost(1.0)) };
    // The margin lets the greedy order itself through.
    solver.order(bound * 1.000001).expect("an order within the bound is known")
}

/// The cheapest order for a piece of a tree, unless it has that already.
pub(super) fn improve(piece: &Piece, work: &mut Work) -> Option<Order> {
    let scale = (MAX_BITS / piece.bonds.iter().map(|bond| bond.bits).sum::<f64>()).min(1.0);
    let labels = piece.bonds.iter().map(|bond| Label {
        holders: bond.holders.iter().map(|leaf| 1 << leaf).sum(),
        open: bond.open,
        weight: (bond.bits * scale).exp2(),
    });
    let mut solver = Solver::new(piece.leaves.len(), &labels.collect::<Vec<_>>());
    let order = solver.order(solver.cost_of(&piece.order) * 0.999999);
    *work += solver.work;
    order
}

struct Label {
    holders: usize,
    open: bool,
    weight: f64,
}

#[derive(Clone, Copy)]
struct Subset {
    /// The product of the labels that are summed within the subset.
    summed: f64,
    /// A lower bound until the subset is solved, and infinite if no order within the bound makes it.
    cost: f64,
}

struct Solver {
    n: usize,
    subsets: Vec<Subset>,
    /// The product of the labels that touch each subset.
    touching: Vec<f64>,
    /// The right half of each solved subset; 0 for the others.
    split: Vec<u32>,
    work: Work,
}

impl Solver {
    fn new(n: usize, labels: &[Label]) -> Self {
        let mut touching = products_within(n, labels.iter());
        let total = touching[(1 << n) - 1];
        // A label touches a subset unless it lies within the complement.
        touching.reverse();
        touching.iter_mut().for_each(|outside| *outside = total / *outside);
        let summed = products_within(n, labels.iter().filter(|label| !label.open));
        let mut subsets: Vec<Subset> = summed
            .iter()
            .zip(&touching)
            .map(|(&summed, all)| Subset { summed, cost: all / summed })
            .collect();
        let mut split = vec![0; 1 << n];
        for single in (0..n).map(|tensor| 1 << tensor) {
            (subsets[single].cost, split[single]) = (0.0, single as u32);
        }
        Self { n, subsets, touching, split, work: 12 << n }
    }

    fn size(&self, set: usize) -> f64 {
        self.touching[set] / self.subsets[set].summed
    }

    fn step(&self, left: usize, right: usize) -> f64 {
        self.touching[left | right] / (self.subsets[left].summed * self.subsets[right].summed)
    }

    fn cost_of(&self, order: &Order) -> f64 {
        let mut sets: Vec<usize> = (0..self.n).map(|tensor| 1 << tensor).collect();
        let mut total = 0.0;
        for &[left, right] in order {
            total += self.step(sets[left], sets[right]);
            sets.push(sets[left] | sets[right]);
        }
        total
    }

    /// The cost of always making the smallest tensor, after taking off `credit` times the two that it
    /// replaces.
    fn greedy_cost(&self, credit: f64) -> f64 {
        let mut sets: Vec<usize> = (0..self.n).map(|tensor| 1 << tensor).collect();
        let mut total = 0.0;
        loop {
            let growth = |a, b| self.size(a | b) - credit * (self.size(a) + self.size(b));
            let pairs = (0..sets.len()).flat_map(|j| (0..j).map(move |i| (i, j)));
            let scored = pairs.map(|(i, j)| (growth(sets[i], sets[j]), i, j));
            let Some((_, i, j)) = scored.min_by(|a, b| a.0.total_cmp(&b.0)) else { return total };
            total += self.step(sets[i], sets[j]);
            sets[i] |= sets.swap_remove(j);
        }
    }

    /// The cheapest order, if it costs less than `bound`.
    fn order(&mut self, bound: f64) -> Option<Order> {
        let all = (1 << self.n) - 1;
        self.solve(all, bound, 0.0);
        self.subsets[all].cost.is_finite().then(|| {
            let mut order = Order::with_capacity(self.n - 1);
            self.unfold(all, &mut order);
            order
        })
    }

    /// Every order that makes `set` has at least `later` still to pay.
    fn solve(&mut self, set: usize, mut bound: f64, later: f64) {
        let (mut best, mut cost, mut split) = (bound - later, f64::INFINITY, set);
        // The lowest tensor stays on the left, so that each split is seen once.
        let rest = set & (set - 1);
        let touching = self.touching[set];
        self.work += 40 + (3 << rest.count_ones());
        let mut right = 0;
        'splits: while right != rest {
            right = right.wrapping_sub(rest) & rest;
            let left = set ^ right;
            let halves = |subsets: &[Subset]| subsets[left].cost + subsets[right].cost;
            let step = touching / (self.subsets[left].summed * self.subsets[right].summed);
            if halves(&self.subsets) + step >= best {
                continue;
            }
            for half in [left, right] {
                if self.split[half] == 0 {
                    self.solve(half, bound, self.size(half));
                    if halves(&self.subsets) + step >= best {
                        continue 'splits;
                    }
                }
            }
            best = halves(&self.subsets) + step;
            (cost, split) = (best, right);
            if set + 1 == self.subsets.len() {
                bound = best;
            }
        }
        (self.subsets[set].cost, self.split[set]) = (cost, split as u32);
    }

    /// Appends the steps that make `set`, and returns its tensor.
    fn unfold(&self, set: usize, order: &mut Order) -> usize {
        if set.is_power_of_two() {
            return set.trailing_zeros() as usize;
        }
        let right = self.split[set] as usize;
        let pair = [set ^ right, right].map(|half| self.unfold(half, order));
        order.push(pair);
        self.n + order.len() - 1
    }
}

/// For each subset, the product of the `labels` that have all their holders in it.
fn products_within<'a>(n: usize, labels: impl Iterator<Item = &'a Label>) -> Vec<f64> {
    let mut products = vec![1.0; 1 << n];
    labels.for_each(|label| products[label.holders] *= label.weight);
    for half in (0..n).map(|tensor| 1 << tensor) {
        for block in products.chunks_exact_mut(2 * half) {
            let (without, with) = block.split_at_mut(half);
            with.iter_mut().zip(without).for_each(|(with, without)| *with *= *without);
        }
    }
    products
}
