//! The order in which to contract symmetric tensors, by what their blocks cost.

use std::rc::Rc;

use foldhash::HashMap;

use super::fusion::Fusion;
use super::linked::{Linked, Manner, runs};
use crate::order::{self, Network, Order};
use crate::types::Dims;

/// Products of up to this many tensors get the cheapest order that joins only neighbours.
const EXACT_LIMIT: usize = 10;
/// Reading or writing an element takes about as long as this many multiply-adds.
const PER_ELEMENT: f64 = 8.0;
/// What a step is taken to cost more if it encloses other legs in a plane, so that its result has to wait for those.
const ENCLOSING: f64 = 1e6;

/// A tensor, or a product of some.
#[derive(Clone)]
struct Leaf {
    /// Its ends, as they lie around it.
    row: Dims,
    /// A product over this many shared lines only scales or renames the other factor.
    is_free_from: usize,
}

/// In how many ways legs fuse to each sector.
struct Counter {
    fusion: Fusion,
    manner: Manner,
    outline: Dims,
    /// By end.
    legs: HashMap<usize, Vec<(usize, f64)>>,

    /// By sorted ends.
    known: HashMap<Dims, Rc<[f64]>>,
}

/// `network` is the same product, with the legs' sizes, and `outline` the row of its open labels.
pub(crate) fn search(
    tensors: &[&Linked],
    manner: Manner,
    outline: &[usize],
    network: &Network,
    seconds: Option<f64>,
) -> Order {
    if tensors.len() < 3 {
        return order::search(network, seconds);
    }
    let (fusion, (legs, known)) =
        (Fusion::take(tensors[0].tensor.structure().symmetry()), Default::default());
    let mut counter = Counter { fusion, manner, outline: outline.into(), legs, known };
    let leaves = Vec::from_iter(tensors.iter().map(|tensor| counter.leaf(tensor)));
    let order = if leaves.len() <= EXACT_LIMIT {
        counter.exact(&leaves)
    } else {
        let [a, b] = [counter.greedy(&leaves), order::search(network, seconds)]
            .map(|order| (counter.cost(&leaves, &order), order));
        if b.0 < a.0 { b.1 } else { a.1 }
    };
    counter.fusion.give_back();
    order
}

fn meet(a: &Leaf, b: &Leaf) -> bool {
    a.row.iter().any(|end| b.row.contains(&(end ^ 1)))
}

impl Counter {
    fn leaf(&mut self, linked: &Linked) -> Leaf {
        let structure = linked.tensor.structure();
        for (end, space) in linked.ends.iter().zip(structure.legs()) {
            let leg =
                space.sectors().map(|(sector, count)| (self.fusion.number(sector), count as f64)).collect();
            self.legs.insert(*end, leg);
        }
        let is_free_from = if structure.is_diagonal() { 1 } else { linked.over.map_or(usize::MAX, |_| 2) };
        Leaf { row: linked.row(), is_free_from }
    }

    /// For sorted `ends`.
    fn fused(&mut self, ends: &[usize]) -> Rc<[f64]> {
        let Some((last, rest)) = ends.split_last() else { return Rc::new([1.0]) };
        if let Some(known) = self.known.get(ends) {
            return known.clone();
        }
        let before = self.fused(rest);
        let counts = self.fusion.times(&before, &self.legs[last]);
        self.known.entry(ends.into()).or_insert(counts).clone()
    }

    /// What the product of `a` and `b` costs.
    fn step(&mut self, a: &Leaf, b: &Leaf) -> f64 {
        let part = |own: &Leaf, other: &Leaf, is_shared: bool| {
            let mut ends = Dims::from_iter(
                own.row.iter().copied().filter(|end| other.row.contains(&(end ^ 1)) == is_shared),
            );
            ends.sort_unstable();
            ends
        };
        let sides = [part(a, b, false), part(b, a, true), part(b, a, false)];
        let ([rows, depth, columns], shared) =
            (sides.each_ref().map(|ends| self.fused(ends)), sides[1].len());
        let multiplies = f64::from(shared < a.is_free_from.min(b.is_free_from));
        let block = |(c, dual): (usize, &usize)| {
            let [m, k, n] =
                [rows.get(c), depth.get(c), columns.get(*dual)].map(|count| count.copied().unwrap_or(0.0));
            multiplies * m * k * n + PER_ELEMENT * (m * k + k * n + m * n)
        };
        let encloses = self.manner == Manner::Planar
            && runs(&a.row, &b.row).first().map_or_else(|| self.lie_apart(a, b), |(_, len)| *len < shared);
        self.fusion.duals.iter().enumerate().map(block).sum::<f64>() * if encloses { ENCLOSING } else { 1.0 }
    }

    /// True if other open legs lie between those of `a` and `b`, on both sides.
    fn lie_apart(&self, a: &Leaf, b: &Leaf) -> bool {
        let owners = Vec::from_iter(
            self.outline.iter().map(|label| [a, b].map(|leaf| leaf.row.iter().any(|end| end / 2 == *label))),
        );
        let are_next = |(x, y): (&[bool; 2], &[bool; 2])| x[0] && y[1] || x[1] && y[0];
        !a.row.is_empty()
            && !b.row.is_empty()
            && !owners.iter().zip(owners.iter().cycle().skip(1)).any(are_next)
    }

    /// Of `order`; infinite if it joins in a plane what is not connected while something else is.
    fn cost(&mut self, leaves: &[Leaf], order: &Order) -> f64 {
        let (mut all, mut total) = (leaves.to_vec(), 0.0);
        for pair in order {
            let [a, b] = pair.map(|i| &all[i]);
            let is_loose = |leaf: &Leaf| leaf.row.iter().all(|end| !self.legs.contains_key(&(end ^ 1)));
            if self.manner == Manner::Planar && !meet(a, b) && !(is_loose(a) && is_loose(b)) {
                return f64::INFINITY;
            }
            total += self.step(a, b);
            all.push(joined(a, b));
        }
        total
    }

    /// Dynamic programming over the subsets of the tensors.
    fn exact(&mut self, leaves: &[Leaf]) -> Order {
        let neighbours = |leaf: &Leaf| {
            (0..leaves.len()).filter(|i| meet(leaf, &leaves[*i])).map(|i| 1 << i).sum::<usize>()
        };
        // For each subset: the tensors that it touches, and its cost, its right half and its product, if it can be made.
        let (mut touched, mut best) =
            (vec![0; 1 << leaves.len()], vec![None::<(f64, usize, Leaf)>; 1 << leaves.len()]);
        for set in 1..best.len() {
            let (lowest, rest) = (set.trailing_zeros() as usize, set & (set - 1));
            if rest == 0 {
                (touched[set], best[set]) =
                    (neighbours(&leaves[lowest]), Some((0.0, 0, leaves[lowest].clone())));
                continue;
            }
            touched[set] = touched[rest] | touched[1 << lowest];
            let mut found = None::<(f64, usize)>;
            for right in
                std::iter::successors(Some(rest), |right| Some((right - 1) & rest).filter(|next| *next > 0))
            {
                let (left, is_alone) = (set ^ right, |half: usize| touched[half] & !half == 0);
                let (Some(a), Some(b)) = (&best[left], &best[right]) else { continue };
                let is_better = |cost: f64| found.is_none_or(|(least, _)| cost < least);
                if (touched[left] & right != 0 || is_alone(left) && is_alone(right)) && is_better(a.0 + b.0) {
                    let cost = a.0 + b.0 + self.step(&a.2, &b.2);
                    found = if is_better(cost) { Some((cost, right)) } else { found };
                }
            }
            best[set] = found.and_then(|(cost, right)| {
                Some((cost, right, joined(&best[set ^ right].as_ref()?.2, &best[right].as_ref()?.2)))
            });
        }
        let mut order = Order::new();
        unfold(
            &Vec::from_iter(best.iter().map(|own| own.as_ref().map_or(0, |own| own.1))),
            best.len() - 1,
            &mut order,
        );
        order
    }

    /// Always takes the cheapest step between neighbours, and at the end joins what has none.
    fn greedy(&mut self, leaves: &[Leaf]) -> Order {
        let (mut all, mut order, mut rest) = (leaves.to_vec(), Order::new(), Vec::from_iter(0..leaves.len()));
        let mut steps = Vec::<(f64, [usize; 2])>::new();
        for new in 0..2 * leaves.len() - 1 {
            if new >= leaves.len() {
                if steps.is_empty() {
                    steps.extend(
                        rest[1..]
                            .iter()
                            .map(|other| (self.step(&all[rest[0]], &all[*other]), [rest[0], *other])),
                    );
                }
                let pair = steps.iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("two tensors are left").1;
                steps.retain(|(_, own)| !own.iter().any(|i| pair.contains(i)));
                rest.retain(|i| !pair.contains(i));
                rest.push(new);
                all.push(joined(&all[pair[0]], &all[pair[1]]));
                order.push(pair);
            }
            let neighbours = rest.iter().filter(|old| **old < new && meet(&all[**old], &all[new]));
            steps.extend(neighbours.map(|old| (self.step(&all[*old], &all[new]), [*old, new])));
        }
        order
    }
}

fn joined(a: &Leaf, b: &Leaf) -> Leaf {
    let [i, j] = runs(&a.row, &b.row).first().map_or([0, 0], |(places, _)| *places);
    let open = |own: &Leaf, first: usize, other: &Leaf| {
        Dims::from_iter(
            own.row
                .iter()
                .cycle()
                .skip(first)
                .take(own.row.len())
                .copied()
                .filter(|end| !other.row.contains(&(end ^ 1))),
        )
    };
    let (row, are_diagonal) = (
        open(a, i, b).into_iter().chain(open(b, j, a)).collect(),
        a.is_free_from == 1 && b.is_free_from == 1,
    );
    Leaf { row, is_free_from: if are_diagonal && meet(a, b) { 1 } else { usize::MAX } }
}

/// Appends the steps that make `set`, and returns its tensor. `halves` has the right half of each subset.
fn unfold(halves: &[usize], set: usize, order: &mut Order) -> usize {
    if set.is_power_of_two() {
        return set.trailing_zeros() as usize;
    }
    let pair = [set ^ halves[set], halves[set]].map(|half| unfold(halves, half, order));
    order.push(pair);
    halves.len().ilog2() as usize + order.len() - 1
}
