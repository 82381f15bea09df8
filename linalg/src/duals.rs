//! Left eigenvectors, from the right ones that are kept. The rest of the matrix may have Jordan blocks.

use faer::prelude::*;

use crate::Result;
use crate::array::{Input, Output};
use crate::balance::{Balanced, Scaling, Similarity};
use crate::householder::{Unitary, complement};
use crate::lu::Lu;
use crate::matrix::{norm, product};
use crate::scaling::{moderate, normalize, rescale};
use crate::schur::Schur;

const DEFECTIVE: &str = "has no left eigenvectors and no derivative here, because a kept eigenvalue lies in or near a \
                         Jordan block";

/// What a matrix does beside the span of some of its eigenvectors.
pub(crate) struct Rest {
    /// To the balanced basis, in which the other fields are given.
    similarity: Similarity,
    /// What the balanced matrix was divided by.
    scale: f64,
    /// Orthonormal columns, in which the matrix is the upper triangle `triangle`.
    basis: Mat<c64>,
    triangle: Mat<c64>,
    /// What rounding leaves of a zero in the matrix.
    rounding: f64,
}

pub(crate) fn run(operands: &[Input], result: &mut Output) -> Result {
    let a = operands[0].matrix::<c64>(0)?;
    let u = operands[1].matrix::<c64>(0)?;
    let values = operands[2].vector::<c64>()?;
    if u.ncols() == 0 {
        return Ok(());
    }
    let epsilon = result.scalar.epsilon();
    let balanced = Balanced::new(a.as_ref(), Scaling::WhereItPays);
    let similarity = &balanced.similarity;
    let u = similarity.apply_to_vectors(u.as_ref());
    let duals = match well_conditioned(balanced.matrix.as_ref(), u.clone(), &values, epsilon)? {
        Some(duals) => duals,
        None => well_separated(&balanced, u.as_ref(), &values, epsilon)?.ok_or(DEFECTIVE)?,
    };
    result.store(0, similarity.dual().undo_on_vectors(duals.transpose()).transpose())
}

/// The left vectors as rows, unless one of the `values` is ill-conditioned.
fn well_conditioned(
    a: MatRef<c64>,
    mut u: Mat<c64>,
    values: &[c64],
    epsilon: f64,
) -> Result<Option<Mat<c64>>> {
    let (n, kept) = u.shape();
    let lengths = Vec::from_iter(u.col_iter().map(|column| norm(column.as_mat())));
    u.col_iter_mut().zip(&lengths).for_each(|(column, length)| rescale(column.as_mat_mut(), length.recip()));
    let span = Unitary::of(&mut u.clone()).first_columns(n, kept);
    let Ok(overlaps) = Lu::new(product(span.adjoint(), u.as_ref())) else { return Ok(None) };
    let mut duals = span.adjoint().to_owned();
    overlaps.solve(duals.as_mut());
    if kept < n {
        let pushed = product(duals.as_ref(), a);
        duals += Rest::new(a, u, epsilon)?.solve(values, pushed.adjoint().to_owned(), true).adjoint();
    }
    // The length of a row is the condition number of its value. Rounding leaves that of a Jordan block at 1/√ε.
    let limit = (0.03 / f64::EPSILON.sqrt()).min(0.01 / epsilon);
    if !duals.row_iter().all(|row| norm(row.as_mat()) <= limit) {
        return Ok(None);
    }
    duals.row_iter_mut().zip(&lengths).for_each(|(row, length)| rescale(row.as_mat_mut(), length.recip()));
    Ok(Some(duals))
}

/// All left vectors as rows, if the `values` are far apart beside their errors.
///
/// A value is an eigenvalue of its diagonal block, so only its condition there counts. The values of a triangular matrix
/// are exact, however nearly parallel its vectors are.
fn well_separated(
    balanced: &Balanced<c64>,
    u: MatRef<c64>,
    values: &[c64],
    epsilon: f64,
) -> Result<Option<Mat<c64>>> {
    let (n, kept) = u.shape();
    if kept < n || balanced.blocks.len() == 1 {
        return Ok(None);
    }
    let mut a = balanced.matrix.clone();
    let scale = moderate(a.as_mut());
    let schur = Schur::new(a.as_ref(), &balanced.blocks, epsilon)?;
    let all = Vec::from_iter(0..n);
    let left = product(schur.q.as_ref(), schur.triangle(0..n).left_vectors(&all).as_ref());
    let mut duals = Mat::zeros(n, n);
    for (k, value) in values.iter().enumerate() {
        let distance = |j: &usize| (schur.value(*j) - value / scale).norm();
        let place = (0..n).min_by(|i, j| distance(i).total_cmp(&distance(j))).unwrap_or_default();
        let gap = (0..n).filter(|j| *j != place).map(|j| distance(&j)).fold(f64::INFINITY, f64::min);
        let block = balanced.blocks.iter().find(|block| block.contains(&place)).expect("blocks cover all");
        let (own_left, own_right) = (left.get(block.clone(), place), u.get(block.clone(), k));
        // One of the two vectors is zero before the block, and the other after it.
        let overlap = own_left.adjoint() * own_right;
        let condition = norm(own_left.as_mat()) * norm(own_right.as_mat()) / overlap.norm();
        let is_separated = gap > 1000.0 * condition * schur.rounding[place];
        if !is_separated {
            return Ok(None);
        }
        duals.row_mut(k).copy_from(left.col(place).adjoint() * Scale(overlap.finv()));
    }
    Ok(Some(duals))
}

impl Rest {
    /// Of `a`, beside its eigenvectors `u`.
    pub fn new(a: MatRef<c64>, u: Mat<c64>, epsilon: f64) -> Result<Self> {
        let (n, kept) = u.shape();
        let Balanced { matrix: mut a, similarity, .. } = Balanced::new(a, Scaling::WhereItPays);
        let scale = normalize(a.as_mut());
        let outside = complement(similarity.apply_to_vectors(u.as_ref()), n - kept);
        let inner = product(outside.adjoint(), product(a.as_ref(), outside.as_ref()).as_ref());
        let Schur { q, t, .. } = Schur::of_block(inner.as_ref(), f64::EPSILON)?;
        Ok(Self {
            similarity,
            scale,
            basis: product(outside.as_ref(), q.as_ref()),
            triangle: t,
            rounding: epsilon.powf(0.75) * norm(a.as_ref()),
        })
    }

    /// `(values[j] - A)⁻¹` or its adjoint, within the rest, on each column `j` of `b`.
    pub fn solve(&self, values: &[c64], b: Mat<c64>, adjoint: bool) -> Mat<c64> {
        let dual = self.similarity.dual();
        let similarity = if adjoint { &dual } else { &self.similarity };
        let mut b = similarity.apply_to_vectors(b.as_ref());
        rescale(b.as_mut(), self.scale.recip());
        let values = Vec::from_iter(values.iter().map(|value| value / self.scale));
        similarity.undo_on_vectors(self.solve_balanced(&values, b, adjoint).as_ref())
    }

    /// 0 over 0 is 0.
    fn solve_balanced(&self, values: &[c64], b: Mat<c64>, adjoint: bool) -> Mat<c64> {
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
