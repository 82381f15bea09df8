//! Which roots can share a loop, and which label it should cut.

use std::collections::{BTreeMap, BTreeSet};

use super::cut::{Cut, State};
use super::scope::Scope;
use crate::ir::{Factor, Node, Op, Program, Value, Window};
use crate::types::Dims;

/// Roots that do not depend on each other, with the large values that they are made of.
pub(super) struct Region<'a> {
    program: &'a Program,
    threshold: f64,
    /// In the program's order.
    members: Vec<Member>,
}

/// A node of a region, with what every candidate cut asks about it.
struct Member {
    value: Value,
    is_root: bool,
    /// The labels of each operand, and its place among the members if it is large.
    factors: Vec<(Dims, Option<usize>)>,
    /// The labels and bytes of what should shrink: its own result, and the slices that it reads.
    oversized: Vec<(Dims, f64)>,
    /// By label.
    extents: Dims,
    work: f64,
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

/// Where `value` is taken from, if it is a slice. A loop reads its blocks from there instead.
pub(super) fn source(program: &Program, value: Value) -> Option<(Value, &Window)> {
    let Op::Slice(whole, window) = &program.node(value).op else { return None };
    window.step.iter().all(|step| *step == 1).then_some((*whole, window))
}

fn is_large_slice(scope: &Scope, value: Value) -> bool {
    scope.program.ty(value).bytes() > scope.threshold && source(&scope.program, value).is_some()
}

/// True if `value` is a large block on its way into a result.
fn is_large_block(scope: &Scope, value: Value) -> bool {
    scope.program.ty(value).bytes() > scope.threshold
        && scope.sink(value).is_some_and(|sink| !sink.window.shifts.is_empty())
}

impl<'a> Region<'a> {
    /// The regions that can be sliced now, in the order of their first roots.
    pub fn all(scope: &'a Scope) -> impl Iterator<Item = Self> {
        let program = &scope.program;
        let can_cut: Vec<bool> = program.nodes.iter().map(|node| labelled(program, node).is_some()).collect();
        let users = program.users();
        // A value that something needs whole must be stored anyway.
        let is_large = |(v, Node { ty, .. }): (Value, &Node)| {
            can_cut[v.0]
                && ty.rank() > 0
                && ty.bytes() > scope.keep
                && !program.is_beyond_limit(v)
                && users[v.0].iter().all(|user| can_cut[user.0])
        };
        let is_large: Vec<bool> = program.values().map(is_large).collect();
        // For each value, the large values that it is directly made of, and whether it waits for a root.
        let (mut made_of, mut waits) = (Vec::<BTreeSet<Value>>::new(), Vec::new());
        let mut roots = Vec::new();
        for (value, node) in program.values() {
            let operands = node.op.operands();
            let large = operands.iter().filter(|operand| is_large[operand.0]);
            made_of.push(
                large.flat_map(|operand| made_of[operand.0].iter().chain([operand])).copied().collect(),
            );
            waits.push(
                operands.iter().any(|operand| waits[operand.0] || roots.binary_search(operand).is_ok()),
            );
            let needs_loop = !made_of[value.0].is_empty()
                || is_large_block(scope, value)
                || operands.iter().any(|operand| is_large_slice(scope, *operand));
            roots.extend((can_cut[value.0] && !is_large[value.0] && needs_loop).then_some(value));
        }
        (0..roots.len()).map(move |first| {
            let (mut own, mut large) = (vec![roots[first]], made_of[roots[first].0].clone());
            let mut others: Vec<Value> =
                roots[first + 1..].iter().copied().filter(|root| !waits[root.0]).collect();
            while let Some(at) =
                others.iter().position(|root| !waits[roots[first].0] && !made_of[root.0].is_disjoint(&large))
            {
                large.extend(&made_of[others[at].0]);
                own.push(others.remove(at));
            }
            Self::new(scope, &own, &large)
        })
    }

    fn new(scope: &'a Scope, roots: &[Value], large: &BTreeSet<Value>) -> Self {
        let program = &scope.program;
        let mut values = Vec::from_iter(large.iter().chain(roots).copied());
        values.sort_unstable();
        let member = |&value: &Value| {
            let (node, is_root) = (program.node(value), !large.contains(&value));
            let (mut factors, mut oversized) = (Vec::new(), Vec::new());
            if !is_root && node.ty.bytes() > scope.threshold || is_large_block(scope, value) {
                oversized.push(((0..node.ty.rank()).collect(), node.ty.bytes()));
            }
            for Factor { value, labels, .. } in labelled(program, node).into_iter().flatten() {
                if is_large_slice(scope, value) {
                    oversized.push((labels.clone(), program.ty(value).bytes()));
                }
                factors.push((labels, values.binary_search(&value).ok()));
            }
            Member {
                value,
                is_root,
                factors,
                oversized,
                extents: program.extents(node),
                work: program.multiply_adds(node) + 1.0,
            }
        };
        Self { program, threshold: scope.threshold, members: values.iter().map(member).collect() }
    }

    /// The cut that takes most off the large values for the least repeated work.
    pub fn best_cut(&self) -> Option<Cut> {
        let cuts = self.label_classes().into_iter().filter_map(|class| {
            let states = self.states(&class);
            let (member, label) = class[0];
            Some((self.score(&states, self.members[member].extents[label])?, states))
        });
        let ((_, count), states) = cuts.min_by(|(a, _), (b, _)| a.0.total_cmp(&b.0))?;
        let body =
            || self.members.iter().zip(&states).filter_map(|(member, state)| Some((member, (*state)?)));
        Some(Cut {
            count,
            roots: body().filter(|(member, _)| member.is_root).map(|(member, _)| member.value).collect(),
            states: body().map(|(member, state)| (member.value, state)).collect(),
        })
    }

    /// Labels of members that must be cut together, because a large value or a diagonal joins them. Only those
    /// that shrink something are listed.
    fn label_classes(&self) -> Vec<Vec<(usize, usize)>> {
        // The labels of all members are numbered in a row. Each points to an earlier one of its class.
        let (mut starts, mut leaders) = (Vec::new(), Vec::new());
        for member in &self.members {
            let start = leaders.len();
            starts.push(start);
            leaders.extend(start..start + member.extents.len());
            for (labels, operand) in &member.factors {
                let Some(operand) = *operand else { continue };
                for (axis, label) in labels.iter().enumerate() {
                    unite(&mut leaders, start + label, starts[operand] + axis);
                }
            }
            if let Op::Embed(_, labels) = &self.program.node(member.value).op {
                for (axis, label) in labels.iter().enumerate() {
                    let first = labels.iter().position(|other| other == label).unwrap_or(axis);
                    unite(&mut leaders, start + axis, start + first);
                }
            }
        }
        let mut classes = BTreeMap::<usize, Vec<(usize, usize)>>::new();
        for (member, start) in self.members.iter().zip(&starts) {
            for label in member.oversized.iter().flat_map(|(labels, _)| labels) {
                classes.entry(leader(&mut leaders, start + label)).or_default();
            }
        }
        for (i, member) in self.members.iter().enumerate() {
            for label in 0..member.extents.len() {
                classes.entry(leader(&mut leaders, starts[i] + label)).and_modify(|c| c.push((i, label)));
            }
        }
        classes.into_values().collect()
    }

    /// What a loop along `class` computes of each member; `None` for those that it leaves out.
    fn states(&self, class: &[(usize, usize)]) -> Vec<Option<State>> {
        let (mut states, mut rest) = (Vec::with_capacity(self.members.len()), class);
        for (i, member) in self.members.iter().enumerate() {
            let labels;
            (labels, rest) = rest.split_at(rest.iter().take_while(|(own, _)| *own == i).count());
            states.push(self.state(member, labels, &states));
        }
        let mut is_read = vec![false; states.len()];
        for (i, member) in self.members.iter().enumerate().rev() {
            states[i] = states[i].filter(|state| is_read[i] || member.is_root && *state != State::Whole);
            if states[i].is_some() {
                member
                    .factors
                    .iter()
                    .filter_map(|factor| factor.1)
                    .for_each(|operand| is_read[operand] = true);
            }
        }
        states
    }

    /// What one round of the loop gives of a node with the cut `labels`; `None` if that is of no use.
    fn state(&self, member: &Member, labels: &[(usize, usize)], states: &[Option<State>]) -> Option<State> {
        let mut partials = 0;
        for (axes, operand) in &member.factors {
            let Some(operand) = *operand else { continue };
            partials += usize::from(states[operand]?.is_partial(axes.len()));
        }
        let Node { op, ty } = self.program.node(member.value);
        let is_linear = match *op {
            // The parts of a sum must not be rounded before they are added.
            Op::Convert(wide) if ty.dtype.promote(self.program.ty(wide).dtype).real() != ty.dtype.real() => {
                false
            }
            Op::Contract(_) => partials == 1,
            Op::Map(..) => false,
            _ => partials == member.factors.len(),
        };
        match *labels {
            [] if partials == 0 => Some(State::Whole),
            [] if is_linear => Some(State::Partial),
            [(_, label)] if partials == 0 => Some(State::Cut(label)),
            _ => None,
        }
    }

    /// A score that is lower the better the cut is, and the number of blocks; `None` if it does not help.
    fn score(&self, states: &[Option<State>], extent: usize) -> Option<(f64, usize)> {
        let (mut total, mut inside, mut repeated, mut leaves_roots) = (0.0, 0.0, 0.0, false);
        // How many times too large each thing is that the cut shrinks.
        let mut excess = Vec::new();
        for (member, state) in self.members.iter().zip(states) {
            total += member.work;
            inside += state.map_or(0.0, |_| member.work);
            match state {
                Some(State::Cut(label)) => {
                    let shrunk = member.oversized.iter().filter(|(labels, _)| labels.contains(label));
                    excess.extend(shrunk.map(|(_, bytes)| bytes / self.threshold));
                }
                Some(_) => repeated += member.work,
                None => leaves_roots |= member.is_root,
            }
        }
        let count = divisor_from(excess.iter().copied().reduce(f64::max)?.ceil(), extent)?;
        // What the roots that are left out need is computed again for them.
        let again = if leaves_roots { inside } else { 0.0 };
        let overhead = ((repeated * (count - 1) as f64 + again) / total).ln_1p();
        let relief: f64 = excess.iter().map(|times| times.min(count as f64).ln() * times.ln_1p()).sum();
        Some(((overhead + 0.01) / relief, count))
    }
}

fn leader(leaders: &mut [usize], mut label: usize) -> usize {
    while leaders[label] != label {
        leaders[label] = leaders[leaders[label]];
        label = leaders[label];
    }
    label
}

fn unite(leaders: &mut [usize], a: usize, b: usize) {
    let (a, b) = (leader(leaders, a), leader(leaders, b));
    leaders[a.max(b)] = a.min(b);
}

/// The least divisor of `extent` from `least` on, or else `extent`; `None` if that is 1. Blocks must be equal,
/// because shapes in a loop are static.
fn divisor_from(least: f64, extent: usize) -> Option<usize> {
    let small = (1..=extent.isqrt().min(1 << 20)).filter(|divisor| extent.is_multiple_of(*divisor));
    let divisors = small.flat_map(|divisor| [divisor, extent / divisor]);
    Some(divisors.filter(|divisor| *divisor as f64 >= least).min().unwrap_or(extent))
        .filter(|count| *count > 1)
}
