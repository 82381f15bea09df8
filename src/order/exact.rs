//! The cheapest order, by dynamic programming over subsets of the tensors.
//!
//! Joining the subsets `A` and `B` costs the product of all labels that touch `A ∪ B`, divided by the labels
//! that are already summed within `A` and within `B`. Both are tabulated, so each split takes constant time.
//! Outer products and labels on many tensors need no special case.

use super::{Network, Order};

pub(super) fn search(network: &Network) -> Order {
    let n = network.tensors.len();
    let all = (1usize << n) - 1;
    let mut holders = vec![0usize; network.extents.len()];
    for (tensor, labels) in network.tensors.iter().enumerate() {
        labels.iter().for_each(|label| holders[*label] |= 1 << tensor);
    }
    let (mut touching, mut summed) = (vec![1.0; all + 1], vec![1.0; all + 1]);
    for (label, &mask) in holders.iter().enumerate().filter(|(_, mask)| **mask != 0) {
        let (weight, open) = (network.weight(label), network.output.contains(&label));
        for set in (1..=all).filter(|set| set & mask != 0) {
            touching[set] *= weight;
            if !open && set & mask == mask {
                summed[set] *= weight;
            }
        }
    }

    let (mut cost, mut split) = (vec![0.0; all + 1], vec![0; all + 1]);
    for set in (1..=all).filter(|set| !set.is_power_of_two()) {
        // The lowest tensor stays on the left, so that each split is seen once.
        let rest = set & (set - 1);
        (cost[set], split[set]) = (f64::INFINITY, rest);
        let mut right = rest;
        while right != 0 {
            let left = set ^ right;
            let total = cost[left] + cost[right] + touching[set] / (summed[left] * summed[right]);
            if total <= cost[set] {
                (cost[set], split[set]) = (total, right);
            }
            right = (right - 1) & rest;
        }
    }
    let mut order = Order::new();
    unfold(all, &split, n, &mut order);
    order
}

/// Appends the steps that make `set`, and returns its tensor.
fn unfold(set: usize, split: &[usize], n: usize, order: &mut Order) -> usize {
    if set.is_power_of_two() {
        return set.trailing_zeros() as usize;
    }
    let pair = [set ^ split[set], split[set]].map(|part| unfold(part, split, n, order));
    order.push(pair);
    n + order.len() - 1
}
