//! Simulated annealing on a piece of a tree. The one move is the rotation of `(a b) c` into `(a c) b`.
//!
//! A step does not keep its labels, which may be hundreds, but only the bonds that its two halves share,
//! which are two or three on average. Those that `c` shares with `a` are all that a rotation needs to know.

use std::sync::LazyLock;

use fastrand::Rng;

use super::piece::Piece;
use super::set::Set;
use super::tree::order_below;
use super::{Order, Work, bits};

/// The most leaves that a piece may have: one bit of the widest set is kept for the outside.
pub(super) const MAX_LEAVES: usize = 1023;

/// The cost is looked at, and the temperature lowered, after this many rotations have been tried at each
/// step.
const SWEEPS: usize = 8;

/// The last temperature, in bits.
const COLD: f64 = 0.04;

/// The cheapest order met while cooling from `hot` for about `budget`.
pub(super) fn search(piece: &Piece, hot: f64, budget: Work, rng: &mut Rng, work: &mut Work) -> Order {
    match piece.leaves.len() {
        ..128 => State::<2>::new(piece).cool(hot, budget, rng, work),
        128..256 => State::<4>::new(piece).cool(hot, budget, rng, work),
        256..512 => State::<8>::new(piece).cool(hot, budget, rng, work),
        _ => State::<16>::new(piece).cool(hot, budget, rng, work),
    }
}

#[derive(Clone, Copy)]
struct Bond {
    /// Its holders, if it is summed and has two. This usual case is quicker than looking at sets.
    ends: Option<[u16; 2]>,
    bits: f64,
}

/// Sizes and costs are in bits.
#[derive(Clone, Default)]
struct Node {
    children: [usize; 2],
    size: f64,
    cost: f64,
    /// The bonds on both children.
    shared: Vec<u32>,
}

struct State<const WORDS: usize> {
    n: usize,
    nodes: Vec<Node>,
    /// The leaves below each node.
    below: Vec<Set<WORDS>>,
    bonds: Vec<Bond>,
    /// The leaves that have each bond. The outside counts as leaf `n`.
    holders: Vec<Set<WORDS>>,
    /// Room for the bonds that a rotation would move down, and for those that it would leave.
    moved: Vec<u32>,
    left: Vec<u32>,
    work: Work,
}

impl<const WORDS: usize> State<WORDS> {
    fn new(piece: &Piece) -> Self {
        let n = piece.leaves.len();
        let mut nodes = vec![Node::default(); n];
        let (mut bonds, mut holders) = (Vec::new(), Vec::new());
        // The bonds that leave each node.
        let mut legs = vec![Vec::new(); n];
        for (index, bond) in piece.bonds.iter().enumerate() {
            let leaves = bond.holders.iter().map(|leaf| usize::from(*leaf));
            for leaf in leaves.clone() {
                nodes[leaf].size += bond.bits;
                legs[leaf].push(index);
            }
            holders.push(Set::<WORDS>::of(leaves.chain(bond.open.then_some(n))));
            let ends = bond.holders[..].try_into().ok().filter(|_| !bond.open);
            bonds.push(Bond { ends, bits: bond.bits });
        }
        let mut below: Vec<Set<WORDS>> = (0..n).map(|leaf| Set::of([leaf])).collect();
        for &children in &piece.order {
            let [a, b] = children;
            let [small, large] = if legs[a].len() < legs[b].len() { [a, b] } else { [b, a] };
            let (both, cost) = (below[small].union(&below[large]), nodes[small].size + nodes[large].size);
            let mut node = Node { children, size: cost, cost, shared: Vec::new() };
            // Summed bonds may stay in the list: they meet no other node.
            let mut all = std::mem::take(&mut legs[large]);
            for bond in std::mem::take(&mut legs[small]) {
                if holders[bond].meets(&below[large]) {
                    node.shared.push(bond as u32);
                    node.cost -= bonds[bond].bits;
                    node.size -= bonds[bond].bits * if holders[bond].within(&both) { 2.0 } else { 1.0 };
                } else {
                    all.push(bond);
                }
            }
            nodes.push(node);
            below.push(both);
            legs.push(all);
        }
        let (moved, left) = (vec![0; bonds.len()], vec![0; bonds.len()]);
        let work = 300 * n as Work + 100 * bonds.len() as Work;
        Self { n, nodes, below, bonds, holders, moved, left, work }
    }

    fn cool(mut self, hot: f64, budget: Work, rng: &mut Rng, work: &mut Work) -> Order {
        let tables = &*TABLES;
        let steps = self.n..self.nodes.len();
        let children = |nodes: &[Node]| nodes.iter().map(|node| node.children).collect::<Vec<_>>();
        let (mut best, mut lowest) = (children(&self.nodes), self.cost());
        while self.work < budget {
            let progress = self.work as f64 / budget as f64;
            let temperature = hot + (COLD - hot) * progress;
            for _ in 0..SWEEPS {
                steps.clone().for_each(|top| self.try_rotation(top, temperature, rng.u64(..), tables));
            }
            self.work += (SWEEPS * steps.len()) as Work * (20 + WORDS as Work / 2);
            let cost = self.cost();
            if cost < lowest {
                (best, lowest) = (children(&self.nodes), cost);
            }
        }
        *work += self.work;
        order_below(steps.end - 1, self.n, |node| (node >= self.n).then(|| best[node]))
    }

    fn cost(&self) -> f64 {
        bits::sum(self.nodes[self.n..].iter().map(|node| node.cost))
    }

    /// A rotation is judged by the two steps that it changes, so that cheap parts of the tree are tidied too.
    #[inline(always)]
    fn try_rotation(&mut self, top: usize, temperature: f64, random: u64, tables: &Tables) {
        let children = self.nodes[top].children;
        let side = (random & 1) as usize;
        let side = side ^ usize::from(children[side] < self.n);
        let (inner, c) = (children[side], children[side ^ 1]);
        if inner < self.n {
            return;
        }
        let side = (random >> 1 & 1) as usize;
        let (a, b) = (self.nodes[inner].children[side], self.nodes[inner].children[side ^ 1]);

        let (in_a, in_ac) = (&self.below[a], self.below[a].union(&self.below[c]));
        let (mut shared, mut summed, mut all) = (0.0, 0.0, 0.0);
        let (mut moved, mut left) = (0, 0);
        for &index in &self.nodes[top].shared {
            let bond = self.bonds[index as usize];
            let (on_a, ends_here) = match bond.ends {
                Some([x, y]) => (in_a.has(x) | in_a.has(y), true),
                None => {
                    self.work += WORDS as Work / 2;
                    let holders = &self.holders[index as usize];
                    (holders.meets(in_a), holders.within(&in_ac))
                }
            };
            shared += bond.bits * f64::from(on_a);
            summed += bond.bits * f64::from(on_a & ends_here);
            all += bond.bits;
            // Writing to both lists avoids a branch that cannot be predicted.
            (self.moved[moved], self.left[left]) = (index, index);
            moved += usize::from(on_a);
            left += usize::from(!on_a);
        }
        self.work += 3 * (moved + left) as Work;

        let size = |node: usize| self.nodes[node].size;
        let inner_cost = size(a) + size(c) - shared;
        let inner_size = inner_cost - summed;
        // `b` adds the labels that it has beyond `a`, except those of the bonds that were left, which `c` has
        // too.
        let top_cost = inner_size + (self.nodes[inner].cost - size(a)) - (all - shared);
        let before = tables.add(self.nodes[inner].cost, self.nodes[top].cost);
        let after = tables.add(inner_cost, top_cost);
        if after - before > temperature * tables.allowance(random >> 2) {
            return;
        }

        self.work += 20;
        self.below[inner] = in_ac;
        let [top_node, inner_node] =
            self.nodes.get_disjoint_mut([top, inner]).expect("a child is another node");
        std::mem::swap(&mut top_node.shared, &mut inner_node.shared);
        top_node.shared.extend_from_slice(&self.left[..left]);
        inner_node.shared.clear();
        inner_node.shared.extend_from_slice(&self.moved[..moved]);
        (top_node.children, top_node.cost) = ([inner, b], top_cost);
        (inner_node.children, inner_node.cost, inner_node.size) = ([a, c], inner_cost, inner_size);
    }
}

/// Logarithms would take longer than all the rest of a rotation.
struct Tables {
    /// What the smaller term adds to a sum, by the gap between the two in steps of `1 / PER_BIT`.
    carry: [f32; ENTRIES],
    /// Quantiles of the exponential distribution.
    allowance: [f32; ENTRIES],
}

const ENTRIES: usize = 1024;
const PER_BIT: f64 = 64.0;

static TABLES: LazyLock<Tables> = LazyLock::new(|| Tables {
    carry: std::array::from_fn(|i| bits::sum([0.0, -(i as f64) / PER_BIT]) as f32),
    allowance: std::array::from_fn(|i| -((i as f32 + 0.5) / ENTRIES as f32).ln()),
});

impl Tables {
    fn add(&self, a: f64, b: f64) -> f64 {
        let gap = ((a - b).abs() * PER_BIT) as u32 as usize;
        (if a > b { a } else { b }) + f64::from(self.carry[gap.min(ENTRIES - 1)])
    }

    fn allowance(&self, random: u64) -> f64 {
        f64::from(self.allowance[random as usize % ENTRIES])
    }
}
