//! Finds the decompositions whose basis a function provably does not depend on.
//!
//! `V·f(D)·V†` is the same after any unitary change of the kept vectors, if `D` changes with them. Its derivative then
//! need not tell close values apart, and takes them as one multiplet instead of dividing by their gap.
//!
//! The proof follows each bond from the factors onwards. It succeeds if the bonds only meet functions of their own
//! spectrum, and end in sums with each other. Any operation that is not known to keep this up ends it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use foldhash::HashMap;
use indexmap::IndexMap;
use tensorhlo_linalg::{Kind, Routine};

use super::spectrum::is_uniform;
use crate::ir::{Builder, Decomposed, Factor, Function, Mark, Node, Op, Piece, Value};
use crate::types::row_major;

/// How a value changes with the basis.
#[derive(Clone, PartialEq)]
enum Variance {
    Invariant,
    /// A function of the spectrum, as a vector.
    Spectrum,
    /// The same, lying along this axis and repeated along the others.
    Broadcast(usize),
    /// A tensor with at least one bond.
    Bonds(BTreeSet<Leg>),
}

/// An axis, or a label, that counts the kept vectors.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Leg {
    axis: usize,
    /// It turns like the rows of `V`, and not like the columns of `U`. For a real matrix, it is never set.
    is_row: bool,
}

/// The proof for one decomposition.
struct Proof<'a> {
    builder: &'a Builder,
    is_complex: bool,
    /// Of the values that have been visited. All others are invariant.
    variances: HashMap<Value, Variance>,
}

/// The routine that has computed `decomposed`. A checkpoint makes copies of a decomposition that share only this, and
/// all of them must have the same multiplets.
pub(super) fn routine_of(builder: &Builder, decomposed: &Decomposed) -> Value {
    let [_, mut value, _] = decomposed.whole;
    while let op @ (Op::Slice(..) | Op::Concatenate(..) | Op::Reshape(_) | Op::Blocks(_)) =
        &builder.node(value).op
    {
        value = op.operands()[0];
    }
    value
}

/// The SVDs and Hermitian eigendecompositions on whose basis none of `results` depends, by their routines.
pub(super) fn invariant_decompositions(builder: &Builder, results: &[Value]) -> BTreeMap<Value, Decomposed> {
    let needed = builder.ancestors(results.iter().copied(), |_| false);
    let mut pieces = IndexMap::<Decomposed, BTreeSet<Value>>::new();
    for value in &needed {
        match &builder.node(*value).op {
            // A user's pullback joins the program only after this proof.
            Op::Marked(Mark::Custom { .. }, _) => return BTreeMap::new(),
            op if let Some((decomposed, _)) = Decomposed::of(op) => {
                pieces.entry(decomposed).or_default().insert(*value);
            }
            _ => {}
        }
    }
    if pieces.is_empty() {
        return BTreeMap::new();
    }
    let mut users = HashMap::<Value, Vec<Value>>::default();
    // For each routine, the derivatives that are marked as invariant in its basis.
    let mut marks = HashMap::<Value, BTreeSet<Value>>::default();
    for user in needed {
        let op = &builder.node(user).op;
        for operand in op.operands() {
            users.entry(operand).or_default().push(user);
        }
        if let Op::Marked(Mark::Invariant, operands) = op {
            for (decomposed, _) in
                operands[1..].iter().filter_map(|piece| Decomposed::of(&builder.node(*piece).op))
            {
                marks.entry(routine_of(builder, &decomposed)).or_default().insert(user);
            }
        }
    }
    // For each set of marks, the values that reach a result without passing through one. Only these need a proof.
    let mut exposed = HashMap::<BTreeSet<Value>, BTreeSet<Value>>::default();
    let mut invariant = BTreeMap::new();
    let mut unproven = HashSet::new();
    for (decomposed, pieces) in pieces {
        let routine = routine_of(builder, &decomposed);
        let exposed =
            exposed.entry(marks.get(&routine).cloned().unwrap_or_default()).or_insert_with_key(|marks| {
                &builder.ancestors(results.iter().copied(), |value| marks.contains(&value)) - marks
            });
        let is_complex = builder.ty(decomposed.matrix).dtype.is_complex();
        let mut proof = Proof { builder, is_complex, variances: HashMap::default() };
        let is_proven = decomposed.setting.kind != Kind::Eig
            && decomposed.kept > 1
            && matches!(builder.node(routine).op, Op::Linalg(_))
            && proof.follow(&pieces, &users, exposed).is_some()
            && results.iter().all(|result| *proof.of(*result) == Variance::Invariant);
        if is_proven {
            invariant.insert(routine, decomposed);
        } else {
            unproven.insert(routine);
        }
    }
    invariant.retain(|routine, _| !unproven.contains(routine));
    invariant
}

impl Proof<'_> {
    /// Finds the variance of all `exposed` values that depend on `pieces`. `None` if there is one without a rule.
    fn follow(
        &mut self,
        pieces: &BTreeSet<Value>,
        users: &HashMap<Value, Vec<Value>>,
        exposed: &BTreeSet<Value>,
    ) -> Option<()> {
        let mut open = pieces.clone();
        while let Some(value) = open.pop_first() {
            if !exposed.contains(&value) {
                continue;
            }
            let node = self.builder.node(value);
            let variance = if pieces.contains(&value) { self.of_piece(node)? } else { self.of_node(node)? };
            if variance != Variance::Invariant {
                self.variances.insert(value, variance);
                open.extend(users.get(&value).into_iter().flatten());
            }
        }
        Some(())
    }

    fn of(&self, value: Value) -> &Variance {
        self.variances.get(&value).unwrap_or(&Variance::Invariant)
    }

    fn of_piece(&self, node: &Node) -> Option<Variance> {
        Some(match Decomposed::of(&node.op)?.1 {
            Piece::Left => with_bonds([Leg { axis: 1, is_row: false }]),
            Piece::Right => with_bonds([Leg { axis: 0, is_row: self.is_complex }]),
            Piece::Values => Variance::Spectrum,
            Piece::Error => Variance::Invariant,
        })
    }

    /// For a node with an operand that is not invariant. `None` ends the proof.
    fn of_node(&self, node: &Node) -> Option<Variance> {
        let operands = node.op.operands();
        if let Op::Marked(Mark::Enter(_) | Mark::Leave(_), _) = node.op {
            return Some(self.of(operands[0]).clone());
        }
        let is_function_of_spectrum = |operand: &Value| match self.of(*operand) {
            Variance::Spectrum => true,
            Variance::Invariant => {
                self.builder.ty(*operand).rank() == 0 || is_uniform(self.builder, *operand)
            }
            Variance::Broadcast(_) | Variance::Bonds(_) => false,
        };
        if operands.iter().all(is_function_of_spectrum) {
            self.of_spectra(node)
        } else {
            self.of_tensors(node)
        }
    }

    fn of_spectra(&self, Node { op, ty }: &Node) -> Option<Variance> {
        let is_elementwise = match op {
            Op::Embed(_, labels) => {
                let mut axes = (0..labels.len()).filter(|axis| labels[*axis] == 0);
                return axes.next().filter(|_| axes.next().is_none()).map(Variance::Broadcast);
            }
            // `Sign` is taken for constant, which it is not within a multiplet that has both signs.
            Op::Map(function, _) => *function != Function::Sign,
            Op::Contract(factors) => factors.iter().all(|factor| factor.labels[..] == [0]),
            Op::Linalg(linalg) => linalg.routine == Routine::Finite,
            Op::Add(_) | Op::Convert(_) | Op::Trace(_) | Op::Largest(_) | Op::Marked(Mark::Norm, _) => true,
            _ => false,
        };
        is_elementwise.then_some(if ty.rank() == 0 { Variance::Invariant } else { Variance::Spectrum })
    }

    fn of_tensors(&self, Node { op, ty }: &Node) -> Option<Variance> {
        match op {
            Op::Convert(operand) if self.builder.ty(*operand).dtype.kind() <= ty.dtype.kind() => {
                Some(self.of(*operand).clone())
            }
            Op::Reshape(operand) => {
                let Variance::Bonds(legs) = self.of(*operand) else { return None };
                let old = &self.builder.ty(*operand).shape;
                let (old_strides, strides) = (row_major(old), row_major(&ty.shape));
                let moved = |leg: &Leg| {
                    let is_same = |axis: &usize| {
                        ty.shape[*axis] == old[leg.axis] && strides[*axis] == old_strides[leg.axis]
                    };
                    Some(Leg { axis: (0..ty.rank()).find(is_same)?, ..*leg })
                };
                legs.iter().map(moved).collect::<Option<_>>().map(Variance::Bonds)
            }
            Op::Add(terms) => match (&terms[..], self.of(terms[0].factor.value)) {
                ([term], Variance::Broadcast(axis)) => Some(Variance::Broadcast(term.factor.labels[*axis])),
                _ => {
                    let mut all = terms.iter().map(|term| self.legs(&term.factor).map(with_bonds));
                    let first = all.next()??;
                    all.all(|other| other.as_ref() == Some(&first)).then_some(first)
                }
            },
            Op::Map(Function::Divide, operands) => {
                let Variance::Bonds(legs) = self.of(operands[0]) else { return None };
                let fits = match (self.of(operands[1]), &self.builder.node(operands[1]).op) {
                    (Variance::Broadcast(axis), _) => legs.iter().any(|leg| leg.axis == *axis),
                    (_, Op::Embed(scalar, _)) => self.builder.ty(*scalar).rank() == 0,
                    (_, op) => matches!(op, Op::Constant(_)),
                };
                fits.then(|| Variance::Bonds(legs.clone()))
            }
            Op::Contract(_) | Op::Trace(_) => self.of_product(op.factors(), ty.rank()),
            _ => None,
        }
    }

    /// A bond may stay open, alone or scaled by the spectrum, or be summed with one that turns the other way.
    fn of_product(&self, factors: Vec<&Factor>, rank: usize) -> Option<Variance> {
        let (spectra, tensors): (Vec<&Factor>, Vec<&Factor>) =
            factors.into_iter().partition(|factor| *self.of(factor.value) == Variance::Spectrum);
        let legs = tensors.iter().map(|factor| self.legs(factor)).collect::<Option<Vec<_>>>()?.concat();
        for leg in &legs {
            let axes = tensors.iter().flat_map(|factor| &factor.labels).filter(|label| **label == leg.axis);
            let fits =
                match (axes.count(), &Vec::from_iter(legs.iter().filter(|other| other.axis == leg.axis))[..])
                {
                    (1, [_]) => leg.axis < rank,
                    (2, [one, other]) => leg.axis >= rank && (!self.is_complex || one.is_row != other.is_row),
                    _ => false,
                };
            if !fits {
                return None;
            }
        }
        let open = Vec::from_iter(legs.into_iter().filter(|leg| leg.axis < rank));
        let scales_a_bond = |spectrum: &&Factor| open.iter().any(|leg| leg.axis == spectrum.labels[0]);
        spectra.iter().all(scales_a_bond).then(|| with_bonds(open))
    }

    /// The bonds of a tensor, by the labels that `factor` gives them.
    fn legs(&self, factor: &Factor) -> Option<Vec<Leg>> {
        let flips = factor.conj && self.is_complex;
        let labelled = |leg: &Leg| Leg { axis: factor.labels[leg.axis], is_row: leg.is_row != flips };
        match self.of(factor.value) {
            Variance::Invariant => Some(Vec::new()),
            Variance::Bonds(legs) => Some(legs.iter().map(labelled).collect()),
            Variance::Spectrum | Variance::Broadcast(_) => None,
        }
    }
}

fn with_bonds(legs: impl IntoIterator<Item = Leg>) -> Variance {
    let legs = BTreeSet::from_iter(legs);
    if legs.is_empty() { Variance::Invariant } else { Variance::Bonds(legs) }
}
