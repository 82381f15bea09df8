//! Left eigenvectors, from the right ones that are kept. The rest of the matrix may have Jordan blocks.

use faer::prelude::*;

use crate::array::{Input, Output};
use crate::householder::Unitary;
use crate::matrix::{norm, product};
use crate::schur::schur;
use crate::solve::Lu;
use crate::{Result, Scalar};

const DEFECTIVE: &str = "has no left eigenvectors and no derivative here, because a kept eigenvalue lies in or near a \
                         Jordan block";

/// What a matrix does beside the span of some of its eigenvectors.
pub(crate) struct Rest {
    /// Orthonormal columns, in which the matrix is the upper triangle `triangle`.
    basis: Mat<c64>,
    triangle: Mat<c64>,
    /// What rounding leaves of a zero in the matrix.
    rounding: f64,
}

pub(crate) fn run(operands: &[Input], result: &mut Output) -> Result {
    let ((a, scale), u) = (operands[0].scaled::<c64>()?, operands[1].matrix::<c64>(0)?);
    let values = Vec::from_iter(operands[2].vector::<c64>()?.iter().map(|value| value / scale));
    let ((n, kept), epsilon) = (u.shape(), result.scalar.epsilon());
    if kept == 0 {
        return Ok(());
    }
    let span = Unitary::of(&mut u.clone()).first_columns(n, kept);
    let mut duals = span.adjoint().to_owned();
    Lu::new(product(span.adjoint(), u.as_ref())).map_err(|_| DEFECTIVE)?.solve(duals.as_mut());
    if kept < n {
        let pushed = product(duals.as_ref(), a.as_ref());
        duals +=
            Rest::new(a.as_ref(), u, epsilon)?.solve(&values, pushed.adjoint().to_owned(), true).adjoint();
    }
    // The length of a row is the condition number of its value. Rounding leaves that of a Jordan block at 1/√ε.
    let limit = (0.03 / f64::EPSILON.sqrt()).min(0.01 / epsilon);
    if !duals.row_iter().all(|row| norm(row.as_mat()) <= limit) {
        return Err(DEFECTIVE.into());
    }
    result.store(0, duals.as_ref())
}

impl Rest {
    pub fn new(a: MatRef<c64>, mut u: Mat<c64>, epsilon: f64) -> Result<Self> {
        let (n, kept) = u.shape();
        let units = Mat::from_fn(n, n - kept, |i, j| f64::from(i == kept + j).into());
        let outside = Unitary::of(&mut u).times(n, units.as_ref());
        let inner = product(outside.adjoint(), product(a, outside.as_ref()).as_ref());
        let (turn, triangle) = schur(inner.as_ref(), Scalar::C128)?;
        Ok(Self {
            basis: product(outside.as_ref(), turn.as_ref()),
            triangle,
            rounding: epsilon.powf(0.75) * norm(a),
        })
    }

    /// `(values[j] - A)⁻¹` or its adjoint, within the rest, on each column `j` of `b`. 0 over 0 is 0.
    pub fn solve(&self, values: &[c64], b: Mat<c64>, adjoint: bool) -> Mat<c64> {
        let (mut x, t) = (product(self.basis.adjoint(), b.as_ref()), &self.triangle);
        for (mut x, value) in x.col_iter_mut().zip(values) {
            let divided = |x: c64, gap: c64| match gap.norm() <= self.rounding {
                true if x.norm() <= self.rounding => c64::ZERO,
                true => x / self.rounding,
                false => x.fdiv(gap),
            };
            for step in 0..t.nrows() {
                let i = if adjoint { step } else { t.nrows() - 1 - step };
                let (above, gap) = (t.get(..i, i), value - t[(i, i)]);
                if adjoint {
                    x[i] = divided(x[i] + above.adjoint() * x.rb().get(..i), gap.conj());
                } else {
                    let entry = divided(x[i], gap);
                    x[i] = entry;
                    faer::zip!(x.rb_mut().get_mut(..i), above)
                        .for_each(|faer::unzip!(x, t)| *x += *t * entry);
                }
            }
        }
        product(self.basis.as_ref(), x.as_ref())
    }
}
