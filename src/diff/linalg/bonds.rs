//! Follows the axes that count a decomposition's vectors, so that a block multiplies each from the right side.
//!
//! `U·s` and `conj(U)·s` scale alike, but a change of basis turns their axes in opposite ways. Since `s` is real,
//! nothing in how they are written tells the two apart.

use tensorhlo_linalg::{Kind, Routine, Step};

use super::signed_sum;
use crate::diff::jvp::Jvp;
use crate::ir::{Decomposed, Factor, Function, Mark, Node, Op, Piece, Value};
use crate::types::{Dims, row_major};

/// Through how many products a block looks for its bond.
const DEEPEST: usize = 8;

/// An axis of a value, or a part of one that a reshape has merged.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Bond {
    family: usize,
    /// In the row-major order of the value.
    stride: usize,
    /// It turns like the rows of `V`, and not like the columns of `U`. For a real matrix, those are the same.
    is_row: bool,
}

/// Where the axes of an operand go, and how.
type Path = (Value, Vec<Option<usize>>, Way);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Plain,
    Conjugated,
    Inverted,
}

impl Way {
    fn of(factor: &Factor) -> Self {
        if factor.conj { Self::Conjugated } else { Self::Plain }
    }
}

impl Jvp<'_> {
    /// Enters the bonds of `value`.
    pub(in crate::diff) fn follow_bonds(&mut self, value: Value) {
        if self.spectra.families.is_empty() {
            return;
        }
        let node @ Node { op, ty } = self.recording.builder.node(value);
        let mut bonds = Vec::new();
        if let Op::Reshape(operand) = op {
            bonds.extend(self.spectra.bonds.get(operand).into_iter().flatten());
        }
        for (operand, axes, way) in self.paths(node).into_iter().filter(|_| !ty.is_empty()) {
            let strides = row_major(&ty.shape);
            for (bond, axis, inner) in self.bonds_by_axis(operand, way) {
                let fits =
                    |to: &usize| ty.shape.get(*to) == Some(&self.recording.builder.ty(operand).shape[axis]);
                bonds.extend(axes[axis].filter(fits).map(|to| Bond { stride: inner * strides[to], ..bond }));
            }
        }
        let own = match (Decomposed::of(op), op) {
            (Some((decomposed, piece)), _) => {
                let family = self.spectra.families.iter().rposition(|family| family.decomposed == decomposed);
                family.map(|family| (family, [piece == Piece::Right, piece == Piece::Left]))
            }
            (_, Op::Embed(operand, labels)) if labels[..] == [0, 0] && !ty.dtype.is_complex() => {
                self.spectra.values.get(operand).map(|spectral| (spectral.family, [true; 2]))
            }
            _ => None,
        };
        for (family, axis) in
            own.iter().flat_map(|(family, has)| (0..2).filter(|axis| has[*axis]).map(|axis| (*family, axis)))
        {
            bonds.push(Bond {
                family,
                stride: row_major(&ty.shape)[axis],
                is_row: axis == 0 && ty.dtype.is_complex(),
            });
        }
        // Terms that disagree leave the axis unknown.
        let agree = |bond: &Bond| {
            bonds
                .iter()
                .all(|other| other.stride != bond.stride || other.family != bond.family || other == bond)
        };
        let known = |(i, bond): &(usize, &Bond)| agree(bond) && !bonds[..*i].contains(bond);
        let bonds = Vec::from_iter(bonds.iter().enumerate().filter(known).map(|(_, bond)| *bond));
        if !bonds.is_empty() {
            self.spectra.bonds.insert(value, bonds);
        }
    }

    /// The tangent of a node that multiplies or divides along a bond by a function of its spectrum.
    pub(super) fn scaling(&mut self, value: Value, Node { op, ty }: &Node) -> Option<Option<Value>> {
        let rank = ty.rank();
        match op {
            Op::Contract([a, b]) => {
                let (x, s) = if self.spectra.values.contains_key(&a.value) { (b, a) } else { (a, b) };
                let turned = match self.turned(x, s, rank) {
                    Some(turned) => turned,
                    None => self.turned_inside(x, s, 0)?.map(|x| {
                        let x = self.builder().reduce(x, &Dims::from_iter(0..rank));
                        self.builder().sum(vec![x.into()])
                    }),
                };
                let moved = self.tangent(x.value).map(|value| [Factor { value, ..x.clone() }, s.clone()]);
                let moved = moved.map(|factors| self.builder().contract(factors, &Dims::from_iter(0..rank)));
                Some(signed_sum(self.builder(), &[(1, moved), (1, turned)]))
            }
            Op::Map(Function::Divide, operands) => {
                let s = self.broadcast(&Factor::plain(operands[1], rank))?;
                self.turned(&Factor::plain(operands[0], rank), &s, rank)?;
                self.follow_bonds(value);
                let parts = [
                    (1, self.tangent(operands[0])),
                    (-1, self.turned(&Factor::plain(value, rank), &s, rank)?),
                ];
                let b = self.builder();
                Some(
                    signed_sum(b, &parts).map(|numerator| b.map(Function::Divide, &[numerator, operands[1]])),
                )
            }
            _ => None,
        }
    }

    /// As [`Jvp::turned`], where two bonds have already met along the label of `s`. The block goes between them.
    fn turned_inside(&mut self, x: &Factor, s: &Factor, depth: usize) -> Option<Option<Factor>> {
        self.spectra.values.get(&s.value).filter(|_| depth < DEEPEST)?;
        let (axis, rank) = (x.labels.iter().position(|label| *label == s.labels[0])?, x.labels.len());
        let (own, s) = (
            Factor { conj: x.conj, ..Factor::plain(x.value, rank) },
            Factor { labels: Dims::from_elem(axis, 1), ..*s },
        );
        let relabelled = |value| Factor { value, labels: x.labels.clone(), conj: false };
        if let Some(turned) = self.turned(&own, &s, rank) {
            return (depth > 0).then(|| turned.map(relabelled));
        }
        let Op::Contract(factors) = &self.builder().node(x.value).op else { return None };
        let [p, q] = factors.each_ref().map(|factor| factor.through(&own));
        let (turned, other) = [(&p, &q), (&q, &p)]
            .into_iter()
            .find_map(|(one, other)| Some((self.turned_inside(one, &s, depth + 1)?, other)))?;
        Some(turned.map(|turned| relabelled(self.builder().contract([turned, other.clone()], &own.labels))))
    }

    /// The vector that `factor` repeats, with the label along which it lies.
    fn broadcast(&self, factor: &Factor) -> Option<Factor> {
        let builder = &self.recording.builder;
        match &builder.node(factor.value).op {
            Op::Add(terms) if terms.len() == 1 && terms[0].is_unscaled() => {
                self.broadcast(&terms[0].factor.through(factor))
            }
            Op::Embed(vector, labels) if builder.ty(*vector).rank() == 1 => {
                let labels = Dims::from_iter(
                    labels.iter().zip(&factor.labels).filter(|(own, _)| **own == 0).map(|(_, label)| *label),
                );
                (labels.len() == 1).then_some(Factor { value: *vector, labels, conj: factor.conj })
            }
            _ => None,
        }
    }

    /// `x` times the block of `s`, if `s` lies along one of its bonds, and that is among the `rank` open labels.
    fn turned(&mut self, x: &Factor, s: &Factor, rank: usize) -> Option<Option<Value>> {
        let (family, label) =
            (self.spectra.values.get(&s.value)?.family, Some(s.labels[0]).filter(|label| *label < rank)?);
        let (bond, ..) = self
            .bonds_by_axis(x.value, Way::of(x))
            .into_iter()
            .find(|(bond, axis, _)| bond.family == family && x.labels[*axis] == label)?;
        if s.conj && self.spectra.families[family].decomposed.setting.kind == Kind::Eig {
            return None;
        }
        let dtype = self.builder().ty(x.value).dtype;
        let Some(value) = self.block_as(s.value, dtype) else { return Some(None) };
        let x = Factor {
            labels: x.labels.iter().map(|own| if *own == label { rank } else { *own }).collect(),
            ..*x
        };
        let labels = if bond.is_row == s.conj { [rank, label] } else { [label, rank] };
        let block = Factor { value, labels: labels[..].into(), conj: s.conj };
        Some(Some(self.builder().contract([x, block], &Dims::from_iter(0..rank))))
    }

    /// The bonds of a value, each with the axis that holds it and its stride within that.
    fn bonds_by_axis(&self, value: Value, way: Way) -> Vec<(Bond, usize, usize)> {
        let builder = &self.recording.builder;
        let (shape, strides) = (&builder.ty(value).shape, row_major(&builder.ty(value).shape));
        let place = |bond: &Bond| {
            let decomposed = self.spectra.families[bond.family].decomposed;
            let holds = |axis: &usize| {
                decomposed.kept > 1
                    && bond.stride.is_multiple_of(strides[*axis])
                    && (strides[*axis] * shape[*axis]).is_multiple_of(bond.stride * decomposed.kept)
            };
            let axis = (0..shape.len())
                .find(holds)
                .filter(|_| way != Way::Conjugated || decomposed.setting.kind != Kind::Eig)?;
            let flips = way != Way::Plain && builder.ty(decomposed.matrix).dtype.is_complex();
            Some((Bond { is_row: bond.is_row != flips, ..*bond }, axis, bond.stride / strides[axis]))
        };
        self.spectra.bonds.get(&value).into_iter().flatten().filter_map(place).collect()
    }

    fn paths(&self, Node { op, ty }: &Node) -> Vec<Path> {
        let builder = &self.recording.builder;
        let same =
            |operand: &Value| (*operand, (0..builder.ty(*operand).rank()).map(Some).collect(), Way::Plain);
        let side = |operand: Value, axis: usize| {
            (operand, Vec::from_iter((0..2).map(|own| (own == axis).then_some(own))), Way::Plain)
        };
        match (op, Decomposed::of(op)) {
            (_, Some((decomposed, Piece::Left))) => vec![side(decomposed.matrix, 0)],
            (_, Some((decomposed, Piece::Right))) => vec![side(decomposed.matrix, 1)],
            (Op::Add(_) | Op::Contract(_) | Op::Trace(_), _) => {
                let factors = op.factors();
                let plain =
                    || factors.iter().filter(|factor| !self.spectra.values.contains_key(&factor.value));
                // Two axes that share an open label are no longer each a bond.
                let is_alone = |label: &usize| {
                    matches!(op, Op::Add(_))
                        || plain().flat_map(|f| &f.labels).filter(|own| *own == label).count() == 1
                };
                plain()
                    .map(|f| {
                        (
                            f.value,
                            f.labels.iter().map(|label| Some(*label).filter(is_alone)).collect(),
                            Way::of(f),
                        )
                    })
                    .collect()
            }
            (Op::Convert(operand), _) if builder.ty(*operand).dtype.kind() > ty.dtype.kind() => Vec::new(),
            (Op::Embed(operand, labels), _) => {
                let axis = |label| {
                    labels
                        .iter()
                        .position(|own| *own == label)
                        .filter(|axis| !labels[axis + 1..].contains(&labels[*axis]))
                };
                vec![(*operand, (0..builder.ty(*operand).rank()).map(axis).collect(), Way::Plain)]
            }
            (Op::Marked(Mark::Stop | Mark::Piece { .. }, _), _) => Vec::new(),
            (Op::Marked(_, operands) | Op::Map(Function::Divide, operands), _) => vec![same(&operands[0])],
            (Op::Convert(operand) | Op::Slice(operand, _), _) => vec![same(operand)],
            (Op::Insert(parts, _), _) => parts.iter().map(same).collect(),
            (Op::Concatenate(parts, _), _) => parts.iter().map(same).collect(),
            (Op::Linalg(linalg), _) => match linalg.routine {
                Routine::Qr | Routine::Complement => vec![side(linalg.operands[0], 0)],
                Routine::Exp | Routine::Sqrt if ty.rank() == 2 => vec![same(&linalg.operands[0])],
                // The tangents of the vectors have bonds too, which the next derivative needs.
                Routine::Divided { .. }
                | Routine::Slope {
                    step: Step::Gap | Step::Sum | Step::Block | Step::Outside | Step::Guard(_),
                    ..
                } => linalg.operands[linalg.first_linear()..].iter().map(same).collect(),
                Routine::Solve { .. } if ty.rank() == 2 => {
                    let (a, b) = (linalg.operands[0], linalg.operands[1]);
                    let is_inverse =
                        matches!(builder.node(b).op, Op::Embed(one, _) if builder.ty(one).rank() == 0);
                    vec![(a, vec![is_inverse.then_some(1), Some(0)], Way::Inverted), side(b, 1)]
                }
                _ => Vec::new(),
            },
            (Op::Result(source, _), _) => match &builder.node(*source).op {
                Op::Linalg(linalg) if linalg.routine == Routine::Qr => vec![side(linalg.operands[0], 1)],
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }
}
