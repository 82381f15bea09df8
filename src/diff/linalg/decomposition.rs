//! The forward rule of a truncated `A = U·s·V`, and those of the steps that it is made of.
//!
//! Each step solves an equation, and its own rule comes from that equation. So higher derivatives never touch the
//! vectors that were dropped, whose own derivatives need not exist.

use tensorhlo_linalg::{Check, Kind, Routine, Step};

use super::routines::{phase_turns, stacked, unstacked};
use super::spectrum::operator;
use super::{Family, product, signed_sum};
use crate::diff::jvp::{Jvp, nonzero, total};
use crate::ir::{Builder, Decomposed, Factor, Function, Linalg, Mark, Matrix, Piece, Side, Value};
use crate::types::Number;

/// Makes the steps of one decomposition's first derivative.
pub(super) struct Steps {
    decomposed: Decomposed,
    /// The function does not depend on the basis of the kept vectors.
    is_invariant: bool,
}

impl Steps {
    /// `step` of `b`.
    pub(super) fn slope(&self, builder: &mut Builder, step: Step, b: Value) -> Value {
        let operands = [&self.operands(builder)[..], &[b]].concat();
        builder.routine_on(self.routine(step, false), &operands)
    }

    fn routine(&self, step: Step, adjoint: bool) -> Routine {
        Routine::Slope {
            step,
            setting: self.decomposed.setting,
            adjoint,
            order: 1,
            is_invariant: self.is_invariant,
        }
    }

    fn operands(&self, builder: &mut Builder) -> Vec<Value> {
        [&[self.decomposed.matrix], &self.decomposed.factors(builder)[..], &self.decomposed.whole].concat()
    }

    /// The tangents of `U`, of `s` as a matrix, and of `V`. Without vectors, the guard sees only that of `s`.
    fn tangents(&self, b: &mut Builder, da: Value, has_vectors: bool) -> [Value; 3] {
        let (kind, [u, s, v]) = (self.decomposed.setting.kind, self.decomposed.factors(b));
        let [u_adjoint, v_adjoint, da_adjoint] = [u, v, da].map(|x| b.adjoint(x));
        // The duals of `U` and of `V†`.
        let [left_dual, right_dual] = if kind == Kind::Eig { [v_adjoint, u] } else { [u, v_adjoint] };
        let pushed = [b.matmul(da, right_dual), b.matmul(da_adjoint, left_dual)];
        let inner = b.matmul(if kind == Kind::Eig { v } else { u_adjoint }, pushed[0]);
        let along = if kind == Kind::Eig { inner } else { b.symmetrized(inner, 1.0) };
        let block = self.slope(b, Step::Block, along);
        if !has_vectors {
            return [self.slope(b, Step::Guard(Check::Gauge), block); 3];
        }
        // `U` turns by `turns[0]` within its span, and `V†` by `turns[1]`.
        let turn = self.slope(b, Step::Gap, along);
        let turns = if kind == Kind::Svd {
            let across = b.symmetrized(inner, -1.0);
            let across = self.slope(b, Step::Sum, across);
            // Dividing by a small sum must not blow up what rounding has left of the Hermitian part.
            let across = b.symmetrized(across, -1.0);
            [1, -1].map(|sign| b.combine(&[(Number::ONE, turn), (Number::Integer(sign), across)]))
        } else {
            let adjoint = b.adjoint(turn);
            [turn, b.combine(&[(-Number::ONE, adjoint)])]
        };
        let bases = &[u, v_adjoint][..if kind == Kind::Eigh { 1 } else { 2 }];
        let outside = bases
            .iter()
            .any(|basis| b.extent(*basis, Side::Rows) > self.decomposed.kept)
            .then(|| self.outside(b, pushed));
        let mut parts = vec![block];
        for (side, basis) in bases.iter().enumerate() {
            let inside = b.matmul(*basis, turns[side]);
            parts.extend(signed_sum(b, &[(1, Some(inside)), (1, outside.map(|both| both[side]))]));
        }
        let all = stacked(b, &parts);
        let guarded = self.slope(b, Step::Guard(Check::Gauge), all);
        let parts = unstacked(b, guarded, &parts);
        let (mut block, mut du, mut dv) = (parts[0], parts[1], b.adjoint(parts[parts.len() - 1]));
        if let Some(turns) = self.gauge_turns(b, u, du) {
            let diagonal = operator(b, s, b.ty(u).dtype);
            let turned =
                [(u, Side::Columns), (v, Side::Rows), (diagonal, Side::Columns), (diagonal, Side::Rows)];
            let [of_u, of_v, after, before] = turned.map(|(matrix, side)| b.scale(matrix, side, turns));
            du = b.combine(&[(Number::ONE, du), (Number::ONE, of_u)]);
            dv = b.combine(&[(Number::ONE, dv), (-Number::ONE, of_v)]);
            block = b.combine(&[(Number::ONE, block), (Number::ONE, after), (-Number::ONE, before)]);
        }
        [du, block, dv]
    }

    /// How `U` and `V†` move out of their spans.
    fn outside(&self, b: &mut Builder, pushed: [Value; 2]) -> [Value; 2] {
        if self.decomposed.setting.kind == Kind::Svd {
            let both = stacked(b, &pushed);
            let both = self.slope(b, Step::Outside, both);
            return unstacked(b, both, &pushed).try_into().expect("there are two");
        }
        let operands = self.operands(b);
        [false, true].map(|adjoint| {
            let operands = [&operands[..], &[pushed[usize::from(adjoint)]]].concat();
            b.routine_on(self.routine(Step::Outside, adjoint), &operands)
        })
    }

    /// What to add of each column of `U` to its tangent, so that it keeps its phase and its length.
    fn gauge_turns(&self, b: &mut Builder, u: Value, du: Value) -> Option<Value> {
        let phases = phase_turns(b, u, du)?;
        if self.decomposed.setting.kind != Kind::Eig {
            return Some(phases);
        }
        let (dtype, growth) =
            (b.ty(u).dtype, b.contract([Factor { conj: true, ..b.plain(u) }, b.plain(du)], &[1]));
        let growth = b.convert(growth, dtype.real());
        let growth = b.convert(growth, dtype);
        signed_sum(b, &[(1, Some(phases)), (-1, Some(growth))])
    }
}

impl Jvp<'_> {
    pub(super) fn steps(&self, decomposed: Decomposed) -> Steps {
        Steps { decomposed, is_invariant: self.recording.is_invariant(&decomposed) }
    }

    /// The tangent of the marked `value`.
    pub(in crate::diff) fn piece(
        &mut self,
        value: Value,
        decomposed: Decomposed,
        piece: Piece,
    ) -> Option<Value> {
        let da = self.matrix_tangent(decomposed.setting.kind, decomposed.matrix)?;
        if piece == Piece::Error {
            if decomposed.setting.kind == Kind::Eig {
                return self.eig_error(value, decomposed, da);
            }
            let steps = self.steps(decomposed);
            let b = self.builder();
            let operands = steps.operands(b);
            let remainder = b.routine(steps.routine(Step::Remainder, false), &operands, b.ty(da).clone());
            return Some(slope_of_norm(b, value, remainder, da));
        }
        let family = self.family(decomposed, da);
        let [du, block, dv] = self.spectra.families[family].tangents;
        match piece {
            Piece::Left => Some(du),
            Piece::Right => Some(dv),
            _ => self.define_spectral(value, family, Some(block)),
        }
    }

    /// The eigenvalues that were dropped are the first of the same decomposition in another order.
    fn eig_error(&mut self, error: Value, decomposed: Decomposed, da: Value) -> Option<Value> {
        let (b, kept) = (self.builder(), decomposed.kept);
        let size = b.extent(decomposed.whole[1], Side::Columns);
        let [u, s] = [decomposed.whole[0], decomposed.whole[1]].map(|factor| {
            let parts = [kept..size, 0..kept].map(|range| b.part(factor, Side::Columns, range));
            b.join(&parts, Side::Columns)
        });
        let [matrix, vectors, values] = [decomposed.matrix, u, s].map(|value| Matrix::dense(b, value));
        let whole = [u, s, matrix.duals(b, &vectors, &values, &[size - kept]).value];
        let rest = Decomposed { whole, kept: size - kept, ..decomposed };
        let values = rest.piece(b, Piece::Values);
        let [_, block, _] = Steps { decomposed: rest, is_invariant: false }.tangents(b, da, false);
        let tangent = b.diagonal(block);
        let direction = b.marked(Mark::Direction, vec![values, values, error]);
        let slope = slope_of_norm(b, error, direction, tangent);
        let growth = self.growth_from_zero(error, tangent);
        total(self.builder(), [Some(slope), growth])
    }

    fn matrix_tangent(&mut self, kind: Kind, matrix: Value) -> Option<Value> {
        let tangent = self.tangent(matrix)?;
        Some(if kind == Kind::Eigh { self.builder().symmetrized(tangent, 1.0) } else { tangent })
    }

    fn family(&mut self, decomposed: Decomposed, da: Value) -> usize {
        let steps = self.steps(decomposed);
        let (spectra, builder) = (&mut self.spectra, &mut self.recording.builder);
        if let Some(known) = spectra.families.iter().rposition(|family| family.decomposed == decomposed) {
            return known;
        }
        let is_vector = |value: &Value| matches!(Decomposed::of(&builder.node(*value).op), Some((own, Piece::Left | Piece::Right)) if own == decomposed);
        let vectors = Vec::from_iter(spectra.needed.range(decomposed.whole[1]..).copied().filter(is_vector));
        let tangents = steps.tangents(builder, da, !vectors.is_empty());
        spectra.families.push(Family { decomposed, tangents, vectors });
        spectra.families.len() - 1
    }

    /// The tangent of `value`, which is a step of a derivative.
    pub(super) fn slope(&mut self, value: Value, Linalg { routine, operands, .. }: &Linalg) -> Option<Value> {
        let (&Routine::Slope { step, setting, adjoint, order, is_invariant }, &[a, u, s, v, ..]) =
            (routine, &operands[..])
        else {
            unreachable!("it has these operands")
        };
        let (da, du, dv) = (self.matrix_tangent(setting.kind, a), self.tangent(u), self.tangent(v));
        let dtype = self.builder().ty(value).dtype;
        let (db, mut ds) = (operands.get(7).and_then(|b| self.tangent(*b)), self.block_as(s, dtype));
        // This derivative divides by the gaps that the earlier one has closed, unless it closes them too.
        let stays_invariant = Decomposed::of(&self.recording.builder.node(u).op)
            .is_some_and(|(decomposed, _)| is_invariant && self.recording.is_invariant(&decomposed));
        let b = self.builder();
        if adjoint && setting.kind == Kind::Eig {
            ds = ds.map(|ds| b.adjoint(ds));
        }
        let of_step = |step, order| Routine::Slope { step, setting, adjoint, order, is_invariant };
        let routine = of_step(step, order.saturating_add(da.is_some().into()));
        let again = |b: &mut Builder, right: Option<Value>| {
            Some(b.routine_on(routine, &[&operands[..7], &[right?]].concat()))
        };
        match step {
            Step::Guard(Check::Gauge) if adjoint && da.is_some() => {
                let resolved = Routine::Slope {
                    step: Step::Resolved,
                    setting,
                    adjoint,
                    order,
                    is_invariant: stays_invariant,
                };
                let ones = b.routine_on(resolved, operands);
                Some(b.multiply(db?, ones))
            }
            Step::Guard(_) => db,
            Step::Resolved | Step::Smooth => None,
            Step::Block => again(b, db),
            Step::Gap | Step::Sum => {
                let [after, before] = [product(b, Some(value), ds), product(b, ds, Some(value))];
                let right =
                    signed_sum(b, &[(1, db), (-1, after), (if step == Step::Gap { 1 } else { -1 }, before)]);
                again(b, right)
            }
            Step::Remainder => {
                let diagonal = operator(b, s, b.ty(u).dtype);
                let [us, sv, uds] =
                    [(u, Some(diagonal)), (diagonal, Some(v)), (u, ds)].map(|(x, y)| product(b, Some(x), y));
                let [x, y, z] = [(du, sv), (uds, Some(v)), (us, dv)].map(|(x, y)| product(b, x, y));
                let smooth = of_step(Step::Smooth, order);
                let ones = b.routine(smooth, operands, b.ty(value).clone());
                signed_sum(b, &[(1, da), (-1, x), (-1, y), (-1, z)]).map(|tangent| b.multiply(tangent, ones))
            }
            Step::Outside => {
                // For each side: the matrix that acts, the kept vectors, and their duals, each with its tangent.
                let [u, v, a] = [(u, du), (v, dv), (a, da)].map(|(x, dx)| [Some(x), dx]);
                let [u_adjoint, v_adjoint, a_adjoint] =
                    [u, v, a].map(|pair| pair.map(|x| Some(b.adjoint(x?))));
                let sides = match (setting.kind, adjoint) {
                    (Kind::Svd, _) => vec![[a, u, u_adjoint], [a_adjoint, v_adjoint, v]],
                    (_, false) => vec![[a, u, v]],
                    (_, true) => vec![[a_adjoint, v_adjoint, u_adjoint]],
                };
                let like = Vec::from_iter(sides.iter().filter_map(|[_, basis, _]| basis[0]));
                let [zs, bs] = [value, operands[7]].map(|x| unstacked(b, x, &like));
                let (mut rights, mut insides) = (Vec::new(), Vec::new());
                for (side, [matrix, basis, dual]) in sides.into_iter().enumerate() {
                    let moved = product(b, matrix[1], Some(zs[zs.len() - 1 - side]));
                    let [within, tilt] =
                        [product(b, dual[0], Some(bs[side])), product(b, dual[1], Some(zs[side]))];
                    let within = product(b, basis[1], within);
                    rights.extend(signed_sum(b, &[(1, moved), (-1, within)]));
                    insides.extend(product(b, basis[0], tilt));
                }
                let [right, inside] =
                    [rights, insides].map(|parts| (!parts.is_empty()).then(|| stacked(b, &parts)));
                let after = product(b, Some(value), ds);
                let right = signed_sum(b, &[(1, db), (1, right), (-1, after)]);
                let outside = again(b, right);
                signed_sum(b, &[(1, outside), (-1, inside)])
            }
        }
    }
}

/// `Re⟨x, dx⟩ / norm`, and 0 at 0.
fn slope_of_norm(b: &mut Builder, norm: Value, x: Value, dx: Value) -> Value {
    let overlap = b.contract([Factor { conj: true, ..b.plain(x) }, b.plain(dx)], &[]);
    let operands = [b.convert(overlap, b.ty(norm).dtype), nonzero(b, norm)];
    b.map(Function::Divide, &operands)
}
