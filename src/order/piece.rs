//! A connected part of a tree, seen as a small network of its own. Its order can change without touching the
//! rest.

use std::collections::BinaryHeap;

use fastrand::Rng;
use smallvec::SmallVec;

use super::tree::Tree;
use super::{Order, Work, bits};

pub(super) struct Piece {
    /// Nodes of the tree. `order` numbers the leaves first and then the steps.
    pub leaves: Vec<usize>,
    pub steps: Vec<usize>,
    pub order: Order,
    pub bonds: Vec<Bond>,
}

/// All the labels that are on the same leaves, as one.
pub(super) struct Bond {
    pub holders: SmallVec<[u16; 8]>,
    /// Whether it is needed above the piece.
    pub open: bool,
    pub bits: f64,
}

impl Piece {
    /// Grows down from `top` to at most `size` leaves, through the dearest steps give or take `noise` bits.
    pub fn new(tree: &mut Tree, top: usize, size: usize, noise: f64, rng: &mut Rng) -> Self {
        let (mut leaves, mut steps) = (Vec::new(), Vec::new());
        let mut frontier = BinaryHeap::from([(0, top)]);
        while let Some((_, node)) = frontier.pop() {
            match tree.nodes[node].children {
                Some(pair) if steps.len() + 1 < size => {
                    steps.push(node);
                    let mut priority = |child: usize| bits::key(tree.nodes[child].cost + noise * rng.f64());
                    frontier.extend(pair.map(|child| (priority(child), child)));
                }
                _ => leaves.push(node),
            }
        }
        steps.reverse();
        let mut numbers: Vec<(usize, usize)> = leaves.iter().chain(&steps).copied().zip(0..).collect();
        numbers.sort_unstable();
        let number = |node| numbers[numbers.partition_point(|(other, _)| *other < node)].1;
        let order =
            steps.iter().filter_map(|step| tree.nodes[*step].children).map(|p| p.map(number)).collect();
        let bonds = bonds(tree, &leaves);
        Self { leaves, steps, order, bonds }
    }

    /// Gives this part of the tree a new order, unless that is dearer.
    pub fn replace(&self, tree: &mut Tree, order: &Order) {
        let cost = |tree: &Tree| bits::sum(self.steps.iter().map(|step| tree.nodes[*step].cost));
        let before = cost(tree);
        self.write(tree, order);
        if cost(tree) > before {
            self.write(tree, &self.order);
        }
    }

    fn write(&self, tree: &mut Tree, order: &Order) {
        let nodes = [&self.leaves[..], &self.steps].concat();
        for (&step, pair) in self.steps.iter().zip(order) {
            tree.join(step, pair.map(|i| nodes[i]));
        }
    }
}

fn bonds(tree: &mut Tree, leaves: &[usize]) -> Vec<Bond> {
    let mut legs = Vec::new();
    for (i, leaf) in leaves.iter().enumerate() {
        legs.extend(tree.nodes[*leaf].legs.iter().map(|leg| (leg.label as usize, leg.count, i as u16)));
    }
    tree.work += 200 * leaves.len() as Work + 50 * legs.len() as Work;
    legs.sort_by_key(|leg| leg.0);
    let bond = |same: &[(usize, u32, u16)]| Bond {
        holders: same.iter().map(|leg| leg.2).collect(),
        open: same.iter().map(|leg| leg.1).sum::<u32>() < tree.holders[same[0].0],
        bits: tree.bits[same[0].0],
    };
    let mut bonds: Vec<Bond> =
        legs.chunk_by(|a, b| a.0 == b.0).map(bond).filter(|bond| bond.bits > 0.0).collect();
    bonds.sort_unstable_by(|a, b| (&a.holders, a.open).cmp(&(&b.holders, b.open)));
    bonds.dedup_by(|next, kept| {
        let parallel = next.holders == kept.holders && next.open == kept.open;
        if parallel {
            kept.bits += next.bits;
        }
        parallel
    });
    bonds
}
