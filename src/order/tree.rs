//! An order as a binary tree whose parts can be rearranged. Nodes are numbered as the order numbers its
//! tensors.

use std::cmp::Ordering;

use super::{Network, Order, Work, bits};

pub(super) struct Tree {
    pub nodes: Vec<Node>,
    /// By label: its size, and how many tensors have it, counting the output as one.
    pub bits: Vec<f64>,
    pub holders: Vec<u32>,
    /// All that has been spent on this tree.
    pub work: Work,
}

#[derive(Default)]
pub(super) struct Node {
    pub children: Option<[usize; 2]>,
    /// Sorted by label.
    pub legs: Vec<Leg>,
    /// Of the step that makes it, in bits.
    pub cost: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Leg {
    pub label: u32,
    /// How many leaves below the node have the label.
    pub count: u32,
}

impl Tree {
    pub fn new(network: &Network, order: &Order) -> Self {
        let mut holders = vec![0; network.extents.len()];
        network.tensors.iter().chain([&network.output]).flatten().for_each(|label| holders[*label] += 1);
        let leaf = |labels: &Vec<usize>| {
            let mut legs: Vec<Leg> =
                labels.iter().map(|label| Leg { label: *label as u32, count: 1 }).collect();
            legs.sort_unstable_by_key(|leg| leg.label);
            Node { legs, ..Node::default() }
        };
        let nodes = network.tensors.iter().map(leaf).collect();
        let work = 15 * holders.len() as Work;
        let mut tree = Self { nodes, bits: network.bits(), holders, work };
        for &pair in order {
            tree.nodes.push(Node::default());
            tree.join(tree.root(), pair);
        }
        tree
    }

    pub fn root(&self) -> usize {
        self.nodes.len() - 1
    }

    pub fn steps(&self) -> std::ops::Range<usize> {
        self.nodes.len().div_ceil(2)..self.nodes.len()
    }

    /// In bits.
    pub fn cost(&self) -> f64 {
        bits::sum(self.steps().map(|node| self.nodes[node].cost))
    }

    /// In bits.
    pub fn size(&self, node: usize) -> f64 {
        self.nodes[node].legs.iter().map(|leg| self.bits[leg.label as usize]).sum()
    }

    pub fn order(&self) -> Order {
        order_below(self.root(), self.steps().start, |node| self.nodes[node].children)
    }

    /// Makes `node` the product of `pair`.
    pub fn join(&mut self, node: usize, pair: [usize; 2]) {
        let [mut left, mut right] = pair.map(|child| &self.nodes[child].legs[..]);
        self.work += 150 + 5 * (left.len() + right.len()) as Work;
        let (mut legs, mut cost) = (Vec::with_capacity(left.len() + right.len()), 0.0);
        while let ([a, after_a @ ..], [b, after_b @ ..]) = (left, right) {
            let leg;
            (leg, left, right) = match a.label.cmp(&b.label) {
                Ordering::Less => (*a, after_a, right),
                Ordering::Greater => (*b, left, after_b),
                Ordering::Equal => (Leg { count: a.count + b.count, ..*a }, after_a, after_b),
            };
            cost += self.bits[leg.label as usize];
            if leg.count < self.holders[leg.label as usize] {
                legs.push(leg);
            }
        }
        for leg in left.iter().chain(right) {
            cost += self.bits[leg.label as usize];
            legs.push(*leg);
        }
        self.nodes[node] = Node { children: Some(pair), legs, cost };
    }
}

/// The steps of a tree over the leaves `0..n`, depth first. It loops, because a tree may be as deep as it is
/// large.
pub(super) fn order_below(root: usize, n: usize, children: impl Fn(usize) -> Option<[usize; 2]>) -> Order {
    let (mut steps, mut pending) = (Vec::new(), vec![root]);
    while let Some(node) = pending.pop() {
        if let Some(pair) = children(node) {
            steps.push((node, pair));
            pending.extend(pair);
        }
    }
    let mut number: Vec<usize> = (0..n + steps.len()).collect();
    steps.iter().rev().enumerate().for_each(|(k, (node, _))| number[*node] = n + k);
    steps.iter().rev().map(|(_, pair)| pair.map(|child| number[child])).collect()
}
