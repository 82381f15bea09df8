//! The order in which to contract a product: pure functions of labels and sizes.
//!
//! A step costs the product of the extents of all labels on its two tensors.

mod anneal;
mod bits;
mod exact;
mod fit;
mod greedy;
mod heat;
mod heuristic;
mod path;
mod piece;
mod refine;
mod set;
mod simplify;
mod sweep;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use fit::fit;
pub(crate) use heat::Team;
pub(crate) use path::{follow, tensors_in, to_path};

/// Products of up to this many tensors get the cheapest order there is.
const EXACT_LIMIT: usize = 16;

/// Counted work, in about a nanosecond of one core. The clock is never read, so that a search repeats
/// exactly.
type Work = u64;

/// A product of tensors. A label may be on any number of them, but only once on each.
#[derive(Clone, Debug)]
pub(crate) struct Network {
    pub tensors: Vec<Vec<usize>>,
    pub output: Vec<usize>,
    /// By label.
    pub extents: Vec<usize>,
}

/// Pairwise steps. The `n` tensors are numbered from 0, and step `k` makes tensor `n + k`.
pub(crate) type Order = Vec<[usize; 2]>;

/// A cheap order, after a search of about `seconds`. By default the search takes no longer than the
/// contraction will. The same arguments always give the same order.
pub(crate) fn search(network: &Network, seconds: Option<f64>) -> Order {
    match network.tensors.len() {
        0 | 1 => Order::new(),
        2 => vec![[0, 1]],
        3..=EXACT_LIMIT => exact::search(network),
        _ => heuristic::search(network, seconds),
    }
}

/// The multiply-adds of `order`; infinite if they are too many for an `f64`.
pub(crate) fn cost(network: &Network, order: &Order) -> f64 {
    let mut partial = Partial::new(network);
    let mut total = 0.0;
    for &pair in order {
        let [left, right] = pair.map(|tensor| &partial.labels[tensor]);
        let labels = left.iter().chain(right.iter().filter(|label| left.binary_search(label).is_err()));
        let extents = labels.map(|label| network.extents[*label] as f64);
        total += extents.fold(1.0, |product, extent| if extent == 0.0 { 0.0 } else { product * extent });
        partial.contract(pair);
    }
    total
}

impl Network {
    /// An empty axis counts as 1, so that the other sizes still decide the order.
    fn weight(&self, label: usize) -> f64 {
        self.extents[label].max(1) as f64
    }

    /// The logarithm of each label's weight.
    fn bits(&self) -> Vec<f64> {
        (0..self.extents.len()).map(|label| bits::of(self.weight(label))).collect()
    }

    /// The tensors that have each label.
    fn holders(&self) -> Vec<Vec<usize>> {
        let mut holders = vec![Vec::new(); self.extents.len()];
        for (tensor, labels) in self.tensors.iter().enumerate() {
            labels.iter().for_each(|label| holders[*label].push(tensor));
        }
        holders
    }
}

/// A network part of the way through its contraction.
pub(crate) struct Partial {
    /// The labels of every tensor so far, sorted.
    pub labels: Vec<Vec<usize>>,
    /// For each label, how many of the remaining tensors and the output have it.
    holders: Vec<usize>,
    pub order: Order,
}

impl Partial {
    pub fn new(network: &Network) -> Self {
        let mut holders = vec![0; network.extents.len()];
        network.tensors.iter().chain([&network.output]).flatten().for_each(|label| holders[*label] += 1);
        let mut labels = network.tensors.clone();
        labels.iter_mut().for_each(|labels| labels.sort_unstable());
        Self { labels, holders, order: Vec::new() }
    }

    /// The labels that the product of `group` would keep.
    fn kept(&self, group: &[usize]) -> Vec<usize> {
        let mut all: Vec<usize> = group.iter().flat_map(|tensor| &self.labels[*tensor]).copied().collect();
        // The stable sort merges runs that are already sorted.
        all.sort();
        all.chunk_by(|a, b| a == b)
            .filter(|same| same.len() < self.holders[same[0]])
            .map(|same| same[0])
            .collect()
    }

    /// Takes a step, and returns the new tensor.
    pub fn contract(&mut self, pair: [usize; 2]) -> usize {
        let kept = self.kept(&pair);
        pair.iter().flat_map(|tensor| &self.labels[*tensor]).for_each(|label| self.holders[*label] -= 1);
        kept.iter().for_each(|label| self.holders[*label] += 1);
        self.labels.push(kept);
        self.order.push(pair);
        self.labels.len() - 1
    }
}
