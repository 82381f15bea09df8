//! Which roots can share a loop, and which label it should cut.

use std::collections::{BTreeMap, BTreeSet};

use super::cut::{Cut, State};
use crate::ir::{Factor, Node, Op, Program, Value};
use crate::types::Dims;

/// Roots that do not depend on each other, with the large values that they are made of.
pub(super) struct Region<'a> {
    program: &'a Program,
    threshold: f64,
    roots: Vec<Value>,
    large: BTreeSet<Value>,
}

/// The operands of a node, each with a label on every axis; `None` if the node cannot be done in blocks.
/// The labels below the node's rank are its axes.
pub(super) fn labelled(program: &Program, node: &Node) -> Option<Vec<Factor>> {
    let plain = |value: &Value| Factor::plain(*value, node.ty.rank());
    Some(match &node.op {
        Op::Add(_) | Op::Contract(_) | Op::Trace(_) => node.op.factors().into_iter().cloned().collect(),
        Op::Convert(operand) => vec![plain(operand)],
        Op::Map(_, operands) => operands.iter().map(plain).collect(),
        Op::Embed(operand, labels) => {
            let axis = |label| labels.iter().position(|other| *other == label);
            vec![Factor {
                value: *operand,
                labels: (0..program.ty(*operand).rank()).filter_map(axis).collect(),
                conj: false,
            }]
        }
        _ => return None,
    })
}

impl<'a> Region<'a> {
    /// The regions that can be sliced now, in the order of their first roots.
    pub fn all(program: &'a Program, threshold: f64) -> impl Iterator<Item = Self> {
        let can_cut: Vec<bool> = program.nodes.iter().map(|node| labelled(program, node).is_some()).collect();
        let users = program.users();
        // A value that something needs whole must be stored anyway.
        let is_large = |v: Value| {
            let ty = program.ty(v);
            can_cut[v.0]
                && ty.rank() > 0
                && ty.bytes() > threshold
                && !program.is_output(v)
                && users[v.0].iter().all(|user| can_cut[user.0])
        };
        // For each value, the large values that it is directly made of, and whether it waits for a root.
        let (mut made_of, mut waits) = (Vec::<BTreeSet<Value>>::new(), Vec::new());
        let mut roots = Vec::new();
        for (value, node) in program.values() {
            let operands = node.op.operands();
            let large = operands.iter().filter(|operand| is_large(**operand));
            made_of.push(
                large.flat_map(|operand| made_of[operand.0].iter().chain([operand])).copied().collect(),
            );
            let is_root = |v: Value| !is_large(v) && !made_of[v.0].is_empty();
            waits.push(operands.iter().any(|operand| waits[operand.0] || is_root(*operand)));
            roots.extend(is_root(value).then_some(value));
        }
        (0..roots.len()).map(move |first| {
            let mut region = Self {
                program,
                threshold,
                roots: vec![roots[first]],
                large: made_of[roots[first].0].clone(),
            };
            let mut others: Vec<Value> =
                roots[first + 1..].iter().copied().filter(|root| !waits[root.0]).collect();
            while let Some(at) = others
                .iter()
                .position(|root| !waits[roots[first].0] && !made_of[root.0].is_disjoint(&region.large))
            {
                region.large.extend(&made_of[others[at].0]);
                region.roots.push(others.remove(at));
            }
            region.roots.sort_unstable();
            region
        })
    }

    /// The cut that takes most off the large values for the least repeated work.
    pub fn best_cut(&self) -> Option<Cut> {
        let cuts = self.label_classes().into_iter().filter_map(|class| self.cut(&class));
        cuts.min_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, cut)| cut)
    }

    fn members(&self) -> BTreeSet<Value> {
        self.large.iter().chain(&self.roots).copied().collect()
    }

    /// Labels of nodes that must be cut together, because a large value or a diagonal joins them.
    fn label_classes(&self) -> Vec<Vec<(Value, usize)>> {
        let mut links = BTreeMap::<(Value, usize), Vec<(Value, usize)>>::new();
        for value in self.members() {
            let node = self.program.node(value);
            let mut link =
                |a, b| [(a, b), (b, a)].into_iter().for_each(|(a, b)| links.entry(a).or_default().push(b));
            for factor in labelled(self.program, node)
                .into_iter()
                .flatten()
                .filter(|factor| self.large.contains(&factor.value))
            {
                factor
                    .labels
                    .iter()
                    .enumerate()
                    .for_each(|(axis, label)| link((value, *label), (factor.value, axis)));
            }
            if let Op::Embed(_, labels) = &node.op {
                let first =
                    |axis: usize| labels.iter().position(|label| *label == labels[axis]).unwrap_or(axis);
                (0..labels.len()).for_each(|axis| link((value, axis), (value, first(axis))));
            }
        }
        let mut classes = Vec::new();
        while let Some((first, mut open)) = links.pop_first() {
            let mut class = vec![first];
            while let Some(next) = open.pop() {
                if let Some(more) = links.remove(&next) {
                    class.push(next);
                    open.extend(more);
                }
            }
            classes.push(class);
        }
        classes
    }

    /// The cut along `class`, if there is one that helps, with a score that is lower the better it is.
    fn cut(&self, class: &[(Value, usize)]) -> Option<(f64, Cut)> {
        let program = self.program;
        let mut states = BTreeMap::new();
        for value in self.members() {
            let labels: Dims =
                class.iter().filter(|(own, _)| *own == value).map(|(_, label)| *label).collect();
            states.extend(self.state(value, &labels, &states).map(|state| (value, state)));
        }
        let roots: Vec<Value> = self
            .roots
            .iter()
            .copied()
            .filter(|root| states.get(root).is_some_and(|s| *s != State::Whole))
            .collect();
        let (mut needed, mut open) = (BTreeSet::new(), roots.clone());
        while let Some(value) = open.pop() {
            if needed.insert(value) {
                open.extend(
                    program
                        .node(value)
                        .op
                        .operands()
                        .into_iter()
                        .filter(|operand| self.large.contains(operand)),
                );
            }
        }
        states.retain(|value, _| needed.contains(value));
        let is_block = |(value, state): (&Value, &State)| {
            matches!(*state, State::Cut(label) if label < program.ty(*value).rank() && self.large.contains(value)).then_some(*value)
        };
        let blocks: Vec<f64> =
            states.iter().filter_map(is_block).map(|value| program.ty(value).bytes()).collect();
        let extent = program.extents(program.node(class[0].0))[class[0].1];
        let count = divisor_from((blocks.iter().copied().reduce(f64::max)? / self.threshold).ceil(), extent)?;

        let work = |value: &Value| program.multiply_adds(program.node(*value)) + 1.0;
        let total: f64 = self.members().iter().map(work).sum();
        let repeated: f64 = states
            .iter()
            .filter(|(_, state)| !matches!(state, State::Cut(_)))
            .map(|(value, _)| work(value))
            .sum();
        // What the roots that are left out need is computed again for them.
        let again = if roots.len() < self.roots.len() { needed.iter().map(work).sum() } else { 0.0 };
        let overhead = ((repeated * (count - 1) as f64 + again) / total).ln_1p();
        let relief: f64 = blocks
            .iter()
            .map(|bytes| (bytes / self.threshold).min(count as f64).ln() * (bytes / self.threshold).ln_1p())
            .sum();
        Some(((overhead + 0.01) / relief, Cut { count, roots, states }))
    }

    /// What one round of the loop gives of a node with the cut `labels`; `None` if that is of no use.
    fn state(&self, value: Value, labels: &[usize], states: &BTreeMap<Value, State>) -> Option<State> {
        let node = self.program.node(value);
        let mut partial = Vec::new();
        for Factor { value: operand, .. } in labelled(self.program, node)? {
            partial.push(
                self.large.contains(&operand)
                    && states.get(&operand)?.is_partial(self.program.ty(operand).rank()),
            );
        }
        let partials = partial.iter().filter(|partial| **partial).count();
        let is_linear = match node.op {
            Op::Contract(_) => partials == 1,
            Op::Map(..) => false,
            _ => partials == partial.len(),
        };
        match *labels {
            [] if partials == 0 => Some(State::Whole),
            [] if is_linear => Some(State::Partial),
            [label] if partials == 0 => Some(State::Cut(label)),
            _ => None,
        }
    }
}

/// The least divisor of `extent` from `least` on, or else `extent`; `None` if that is 1. Blocks must be equal,
/// because shapes in a loop are static.
fn divisor_from(least: f64, extent: usize) -> Option<usize> {
    let small = (1..=extent.isqrt().min(1 << 20)).filter(|divisor| extent.is_multiple_of(*divisor));
    let divisors = small.flat_map(|divisor| [divisor, extent / divisor]);
    Some(divisors.filter(|divisor| *divisor as f64 >= least).min().unwrap_or(extent))
        .filter(|count| *count > 1)
}
