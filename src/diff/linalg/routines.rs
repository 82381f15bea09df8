//! The forward rule and the transpose of each matrix routine.

use tensorhlo_linalg::Routine;

use super::{product, signed_sum};
use crate::diff::jvp::Jvp;
use crate::ir::{Builder, Function, Linalg, Side, Value};
use crate::types::{Number, Type, c128};

impl Jvp<'_> {
    /// The tangent of the first result. Those of any others are entered here.
    pub(in crate::diff) fn routine(&mut self, value: Value, linalg: &Linalg) -> Option<Value> {
        let (routine, operands) = (linalg.routine, &linalg.operands[..]);
        let (first, last) = (self.tangent(operands[0]), self.tangent(operands[operands.len() - 1]));
        match routine {
            Routine::Decompose { .. }
            | Routine::Duals
            | Routine::Pivots
            | Routine::Upper
            | Routine::Noise
            | Routine::Kink => None,
            Routine::Slope { .. } => self.slope(value, linalg),
            Routine::Divided { order } => self.divided(order, operands),
            Routine::AnyBasis { .. } | Routine::Finite => last,
            Routine::Qr => {
                let r = self.builder().results(value)[1];
                let [dq, dr] = qr(self.builder(), value, r, first?);
                self.tangents.insert(r, dr);
                Some(dq)
            }
            Routine::Complement => Some(complement(self.builder(), value, operands[0], first?)),
            Routine::Solve { .. } => {
                let b = self.builder();
                let moved = product(b, first, Some(value));
                let right = signed_sum(b, &[(1, last), (-1, moved)])?;
                Some(b.routine_on(Routine::Solve { of_qr: false }, &[operands[0], right]))
            }
            Routine::Exp | Routine::Sqrt => {
                let mut parts = Vec::new();
                for (position, operand) in operands.iter().enumerate() {
                    let Some(tangent) = self.tangent(*operand) else { continue };
                    let (b, mut moved) = (self.builder(), operands.to_vec());
                    if position == 0 {
                        moved.push(b.repeated_like(tangent, value));
                    } else {
                        moved[position] = tangent;
                    }
                    parts.push((1, Some(b.routine_on(routine, &moved))));
                }
                signed_sum(self.builder(), &parts)
            }
        }
    }
}

/// The cotangent of the operand at `position`, in which the routine is linear. That operand is now the result's cotangent.
pub(in crate::diff) fn transposed(
    b: &mut Builder,
    mut routine: Routine,
    mut operands: Vec<Value>,
    position: usize,
) -> Value {
    match &mut routine {
        Routine::Slope { adjoint, .. } | Routine::AnyBasis { adjoint } => *adjoint = !*adjoint,
        Routine::Solve { .. } => operands[0] = b.adjoint(operands[0]),
        // Under a trace, all directions of a matrix function are alike.
        _ => {
            operands[position] = b.adjoint(operands[position]);
            let adjoint = b.routine_on(routine, &operands);
            return b.adjoint(adjoint);
        }
    }
    b.routine_on(routine, &operands)
}

/// `Q` depends only on as many columns of the matrix as it has itself.
fn qr(b: &mut Builder, q: Value, r: Value, da: Value) -> [Value; 2] {
    let Type { dtype, shape } = b.ty(r).clone();
    let [square, first] = [r, da].map(|matrix| b.part(matrix, Side::Columns, 0..shape[0]));
    let (inverse, q_adjoint) = (b.inverse(square, true), b.adjoint(q));
    let pushed = b.matmul(first, inverse);
    let inner = b.matmul(q_adjoint, pushed);
    // `inner` is an anti-Hermitian turn of `Q` plus this upper triangle, which has a real diagonal.
    let (hermitian, mask) =
        (b.symmetrized(inner, 1.0), b.routine(Routine::Upper, &[], Type::new(dtype, &[shape[0]; 2])));
    let upper = b.multiply(hermitian, mask);
    let upper = b.combine(&[(Number::Integer(2), upper)]);
    let within = b.matmul(q, upper);
    let dq = b.combine(&[(Number::ONE, pushed), (-Number::ONE, within)]);
    let mut dr = vec![b.matmul(upper, square)];
    if shape[1] > shape[0] {
        let [rest, d_rest] = [r, da].map(|matrix| b.part(matrix, Side::Columns, shape[0]..shape[1]));
        let moved = b.matmul(dq, rest);
        let left = b.combine(&[(Number::ONE, d_rest), (-Number::ONE, moved)]);
        dr.push(b.matmul(q_adjoint, left));
    }
    [dq, b.join(&dr, Side::Columns)]
}

/// The basis moves as little as it can.
fn complement(b: &mut Builder, basis: Value, q: Value, dq: Value) -> Value {
    let adjoint = b.adjoint(dq);
    let tilt = b.matmul(adjoint, basis);
    let moved = b.matmul(q, tilt);
    let moved = b.combine(&[(-Number::ONE, moved)]);
    let moved = b.routine_on(Routine::AnyBasis { adjoint: false }, &[basis, moved]);
    let turned = phase_turns(b, basis, moved).map(|turns| b.scale(basis, Side::Columns, turns));
    signed_sum(b, &[(1, Some(moved)), (1, turned)]).unwrap_or(moved)
}

/// The imaginary multiple of each column of a complex `u` that, added to `du`, keeps its pivot real.
pub(super) fn phase_turns(b: &mut Builder, u: Value, du: Value) -> Option<Value> {
    let dtype = Some(b.ty(u).dtype).filter(|dtype| dtype.is_complex())?;
    let pivots = b.routine_on(Routine::Pivots, &[u]);
    let [pivot, moved] = [u, du].map(|x| b.contract([b.plain(pivots), b.plain(x)], &[1]));
    let operands = [b.map(Function::Imag, &[moved]), b.convert(pivot, dtype.real())];
    let angles = b.map(Function::Divide, &operands);
    let angles = b.convert(angles, dtype);
    Some(b.combine(&[(Number::Complex(-c128::I), angles)]))
}

/// One above the other.
pub(super) fn stacked(b: &mut Builder, parts: &[Value]) -> Value {
    b.join(parts, Side::Rows)
}

/// Parts with as many rows as those of `like`.
pub(super) fn unstacked(b: &mut Builder, whole: Value, like: &[Value]) -> Vec<Value> {
    let mut end = 0;
    let part = |like: &Value| {
        let start = end;
        end += b.extent(*like, Side::Rows);
        b.part(whole, Side::Rows, start..end)
    };
    like.iter().map(part).collect()
}
