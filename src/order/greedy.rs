//! A quick order: always join the two neighbours whose product is smallest beside the tensors that it
//! replaces.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

use super::{Network, Order, Partial, Work, bits};

/// A tensor is tried with this many others for each label, so that a label on every tensor stays cheap.
const PARTNERS: usize = 12;

/// A step, in bits.
pub(super) struct Step {
    pub inputs: [f64; 2],
    pub result: f64,
    pub cost: f64,
}

/// `credit`, from 0 to about 1, is how much the larger input of a step counts in its favour. Scores are
/// blurred by up to `noise` bits.
pub(super) fn search(network: &Network, credit: f64, noise: f64, rng: &mut Rng, work: &mut Work) -> Order {
    let score =
        |step: Step| Some(step.result - credit * step.inputs[0].max(step.inputs[1]) + noise * rng.f64());
    let mut greedy = Greedy::new(network);
    greedy.join(score, work);
    let components = greedy.remaining().into_iter().map(|tensor| (tensor, greedy.sizes[tensor])).collect();
    join_components(&mut greedy.partial.order, network.tensors.len(), components);
    greedy.partial.order
}

/// Ends an order for `n` tensors with the outer products of what remains, given with sizes, the smallest two
/// first.
pub(super) fn join_components(order: &mut Order, n: usize, components: Vec<(usize, f64)>) {
    let mut queue: BinaryHeap<_> =
        components.into_iter().map(|(tensor, size)| Reverse((bits::key(size), tensor))).collect();
    while let (Some(Reverse(a)), Some(Reverse(b))) = (queue.pop(), queue.pop()) {
        queue.push(Reverse((a.0 + b.0, n + order.len())));
        order.push([a.1, b.1]);
    }
}

pub(super) struct Greedy {
    pub partial: Partial,
    /// By label. Tensors that are used up leave `holders` only when they are met.
    bits: Vec<f64>,
    holders: Vec<Vec<usize>>,
    /// By tensor.
    sizes: Vec<f64>,
    alive: Vec<bool>,
}

impl Greedy {
    pub fn new(network: &Network) -> Self {
        let bits = network.bits();
        let sizes =
            network.tensors.iter().map(|labels| labels.iter().map(|label| bits[*label]).sum()).collect();
        let alive = vec![true; network.tensors.len()];
        Self { partial: Partial::new(network), bits, holders: network.holders(), sizes, alive }
    }

    pub fn remaining(&self) -> Vec<usize> {
        (0..self.alive.len()).filter(|tensor| self.alive[*tensor]).collect()
    }

    /// Joins neighbours, lowest score first, until no step has a score.
    pub fn join(&mut self, mut score: impl FnMut(Step) -> Option<f64>, work: &mut Work) {
        // Each tensor has one entry, for its best partner.
        let mut queue = BinaryHeap::new();
        for tensor in self.remaining() {
            queue.extend(self.best_partner(tensor, &mut score, work));
        }
        while let Some(Reverse((_, mut tensor, partner))) = queue.pop() {
            if !self.alive[tensor] {
                continue;
            }
            if self.alive[partner] {
                tensor = self.contract([partner, tensor]);
            }
            queue.extend(self.best_partner(tensor, &mut score, work));
        }
    }

    fn best_partner(
        &mut self,
        tensor: usize,
        score: &mut impl FnMut(Step) -> Option<f64>,
        work: &mut Work,
    ) -> Option<Reverse<(i64, usize, usize)>> {
        let mut partners = Vec::new();
        for &label in &self.partial.labels[tensor] {
            let holders = &mut self.holders[label];
            let (mut position, enough) = (holders.len(), partners.len() + PARTNERS);
            while position > 0 && partners.len() < enough {
                position -= 1;
                if !self.alive[holders[position]] {
                    holders.swap_remove(position);
                } else if holders[position] != tensor {
                    partners.push(holders[position]);
                }
            }
        }
        *work += 250 + 25 * (self.partial.labels[tensor].len() + partners.len()) as Work;
        partners.sort_unstable();
        partners.dedup();
        let scored = partners.into_iter().filter_map(|partner| {
            let score = score(self.step([tensor, partner], work))?;
            Some(Reverse((bits::key(score), tensor, partner)))
        });
        scored.max()
    }

    fn step(&self, pair: [usize; 2], work: &mut Work) -> Step {
        let mut labels = pair.map(|tensor| &self.partial.labels[tensor]);
        labels.sort_by_key(|labels| labels.len());
        *work += 20 + 10 * labels[0].len() as Work;
        let (mut shared, mut summed) = (0.0, 0.0);
        for &label in labels[0].iter().filter(|label| labels[1].binary_search(label).is_ok()) {
            shared += self.bits[label];
            if self.partial.holders[label] == 2 {
                summed += self.bits[label];
            }
        }
        let inputs = pair.map(|tensor| self.sizes[tensor]);
        let cost = inputs[0] + inputs[1] - shared;
        Step { inputs, result: cost - summed, cost }
    }

    fn contract(&mut self, pair: [usize; 2]) -> usize {
        let made = self.partial.contract(pair);
        let labels = &self.partial.labels[made];
        labels.iter().for_each(|label| self.holders[*label].push(made));
        self.sizes.push(labels.iter().map(|label| self.bits[*label]).sum());
        pair.iter().for_each(|tensor| self.alive[*tensor] = false);
        self.alive.push(true);
        made
    }
}
