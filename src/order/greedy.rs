//! A quick order: always join the two neighbours whose product frees the most memory.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::{Network, Order, Partial};

/// A tensor is tried with this many others for each label, so that a label on every tensor stays cheap.
const PARTNERS: usize = 32;

pub(super) fn search(network: &Network) -> Order {
    let mut partial = Partial::new(network);
    let mut holders = vec![Vec::new(); network.extents.len()];
    let mut candidates = BinaryHeap::new();
    let mut alive = Vec::new();
    loop {
        for new in alive.len()..partial.labels.len() {
            for &label in &partial.labels[new] {
                holders[label].retain(|other: &usize| alive[*other]);
                for &other in holders[label].iter().rev().take(PARTNERS) {
                    let size = |tensor: usize| network.size(&partial.labels[tensor]);
                    let gain = size(other) + size(new) - network.size(&partial.kept(&[other, new]));
                    candidates.push(Candidate { gain, pair: [other, new] });
                }
                holders[label].push(new);
            }
            alive.push(true);
        }
        let mut best_first = std::iter::from_fn(|| candidates.pop());
        let Some(best) = best_first.find(|c| c.pair.iter().all(|tensor| alive[*tensor])) else { break };
        best.pair.iter().for_each(|tensor| alive[*tensor] = false);
        partial.contract(best.pair);
    }
    // What remains shares no label: outer products, from the smallest up.
    let mut rest: Vec<usize> = (0..alive.len()).filter(|tensor| alive[*tensor]).collect();
    rest.sort_by(|a, b| network.size(&partial.labels[*a]).total_cmp(&network.size(&partial.labels[*b])));
    rest.into_iter().reduce(|a, b| partial.contract([a, b]));
    partial.order
}

#[derive(PartialEq)]
struct Candidate {
    gain: f64,
    pair: [usize; 2],
}

impl Eq for Candidate {}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.gain.total_cmp(&other.gain).then(other.pair.cmp(&self.pair))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
