//! The order in which to contract a product: pure functions of labels and sizes.
//!
//! A step costs the product of the extents of all labels on its two tensors.

mod exact;
mod greedy;
mod path;

pub(crate) use path::{follow, tensors_in, to_path};

/// Products of up to this many tensors get the cheapest order there is.
const EXACT_LIMIT: usize = 12;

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

/// A cheap order.
pub(crate) fn search(network: &Network) -> Order {
    if network.tensors.len() <= EXACT_LIMIT { exact::search(network) } else { greedy::search(network) }
}

impl Network {
    /// An empty axis counts as 1, so that the other sizes still decide the order.
    fn weight(&self, label: usize) -> f64 {
        self.extents[label].max(1) as f64
    }

    fn size(&self, labels: &[usize]) -> f64 {
        labels.iter().map(|label| self.weight(*label)).product()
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
        all.sort_unstable();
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
