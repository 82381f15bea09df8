//! The principal square root, from the Schur form (Björck and Hammarling, 1983).
//!
//! The root of an eigenvalue that is only rounding would have half the digits, and dividing by it gives any root but the
//! principal one. So such values are found first, gathered in one block, and made exactly zero.

use std::ops::Range;

use faer::prelude::*;

use crate::array::{Input, Output};
use crate::balance::{Balanced, Scaling};
use crate::decompose::{Found, Wanted, singular};
use crate::matrix::{noise, norm, product, with_directions};
use crate::scaling::{moderate, normalize, rescale};
use crate::schur::{Eigenvectors, Schur, principal_sqrt};
use crate::{Order, Result, Scalar};

const NO_ROOT: &str = "was given a matrix that has no principal square root";

/// A balanced matrix and its Schur form.
struct Radicand {
    a: Mat<c64>,
    blocks: Vec<Range<usize>>,
    schur: Schur,
    /// The type of the operand and of the root.
    scalar: Scalar,
    /// What rounding leaves of a zero beside the whole matrix.
    rounding: f64,
}

pub(crate) fn run(operands: &[Input], result: &mut Output) -> Result {
    let a = operands[0].matrix::<c64>(0)?;
    if a.nrows() == 0 {
        return Ok(());
    }
    let Balanced { matrix: mut a, blocks, similarity } = Balanced::new(a.as_ref(), Scaling::WhereItPays);
    let scale = moderate(a.as_mut());
    let radicand = Radicand::new(a, blocks, result.scalar)?;
    let zeros = radicand.zeros(radicand.negligible(scale));
    let values = radicand.schur.values();
    let has_no_real_root = |j: &usize| result.scalar.is_real() && values[*j].im == 0.0 && values[*j].re < 0.0;
    if (0..values.len()).filter(has_no_real_root).any(|j| !zeros.contains(&j)) {
        return Err("was given a real matrix with a negative eigenvalue; make it complex first".into());
    }
    if operands.len() > 1
        && zeros.iter().any(|j| values[*j].norm() <= radicand.rounding || has_no_real_root(j))
    {
        return Err("has no derivative at a singular matrix".into());
    }
    for number in 0..result.count() {
        let direction = |e: &Input| {
            let mut e = similarity.apply(e.matrix::<c64>(number)?.as_ref());
            rescale(e.as_mut(), scale.recip());
            Ok(e)
        };
        let directions = operands[1..].iter().map(direction).collect::<Result<Vec<_>>>()?;
        let mut root =
            if directions.is_empty() { radicand.root(&zeros)? } else { radicand.derivative(&directions) };
        rescale(root.as_mut(), scale.sqrt());
        result.store(number, similarity.undo(root.as_ref()).as_ref())?;
    }
    Ok(())
}

impl Radicand {
    fn new(a: Mat<c64>, blocks: Vec<Range<usize>>, scalar: Scalar) -> Result<Self> {
        let mut schur = Schur::new(a.as_ref(), &blocks, scalar.epsilon())?;
        // Rounding must not decide on which side of the branch cut a value lies.
        for (value, rounding) in schur.t.diagonal_mut().column_vector_mut().iter_mut().zip(&schur.rounding) {
            if value.re < 0.0 && value.im.abs() <= 8.0 * rounding {
                value.im = 0.0;
            }
        }
        let rounding = 8.0 * scalar.epsilon() * norm(a.as_ref());
        Ok(Self { a, blocks, schur, scalar, rounding })
    }

    /// The size up to which a negative eigenvalue counts as 0 even where the entries determine it well, since those may
    /// be rounding themselves, as in `diag(1, -1e-17)`. The operand is `scale` times this matrix.
    ///
    /// Only a real matrix gets this benefit of the doubt, since it would have no root otherwise. No ratio tells that
    /// example from `diag(1e17, -1)`, whose -1 is meant, so the value must also be small in absolute terms.
    fn negligible(&self, scale: f64) -> f64 {
        if self.scalar.is_real() { self.rounding.min(self.scalar.epsilon().powf(0.25) / scale) } else { 0.0 }
    }

    /// The ascending places of the eigenvalues that cannot be told from 0, or are negative by a `negligible` amount.
    fn zeros(&self, negligible: f64) -> Vec<usize> {
        self.blocks.iter().flat_map(|block| self.zeros_in(block.clone(), negligible)).collect()
    }

    fn zeros_in(&self, block: Range<usize>, negligible: f64) -> Vec<usize> {
        let epsilon = self.scalar.epsilon();
        let size = |j: usize| self.schur.value(j).norm();
        let is_negative = |j: usize| self.schur.value(j).im == 0.0 && self.schur.value(j).re <= 0.0;
        let has_no_root = |j: usize| self.scalar.is_real() && is_negative(j);
        let is_plainly_zero =
            |j: &usize| is_negative(*j) && size(*j) <= negligible.max(8.0 * self.schur.rounding[*j]);
        let (mut zeros, others): (Vec<_>, Vec<_>) = block.clone().partition(is_plainly_zero);
        let is_small = |j: &usize| {
            size(*j) <= 8.0 * self.schur.rounding[*j] / epsilon.sqrt()
                || has_no_root(*j) && size(*j) <= self.rounding
        };
        let doubtful = Vec::from_iter(others.into_iter().filter(is_small));
        let mut kept = Vec::new();
        for (j, error) in doubtful.iter().zip(self.errors(block, &doubtful)) {
            let margin = if has_no_root(*j) { epsilon.powf(-0.25) } else { 1.0 };
            if size(*j) <= margin * error { zeros.push(*j) } else { kept.push(*j) }
        }
        // The entries may hold more than one rounding error each. A multiple zero is then scattered around 0, and those
        // of its values that were found show how far.
        if zeros.len() > 1 {
            let scatter = 4.0 * zeros.iter().map(|j| size(*j)).fold(0.0, f64::max);
            zeros.extend(kept.into_iter().filter(|j| size(*j) <= scatter));
        }
        zeros.sort_unstable();
        zeros
    }

    /// How far off the eigenvalues at `places` in one diagonal `block` may be, to first order.
    ///
    /// With the left and right vectors `w` and `v`, the iteration has moved `λ` by `w†·(A·v - λ·v) / w†·v`, and
    /// rounding the entries of `A` by at most `ε·|w|ᵀ·|A|·|v| / |w†·v|`. Neither grows with the large entries of a graded
    /// matrix, whose small eigenvalues are therefore kept.
    fn errors(&self, block: Range<usize>, places: &[usize]) -> Vec<f64> {
        if places.is_empty() {
            return Vec::new();
        }
        let [a, q] = [&self.a, &self.schur.q].map(|whole| whole.get(block.clone(), block.clone()));
        let inner = Vec::from_iter(places.iter().map(|j| j - block.start));
        let triangle = self.schur.triangle(block);
        let Eigenvectors { left: w, right: v, overlaps } = triangle.eigenvectors(q, &inner);
        let image = product(a, v.as_ref());
        let magnitudes = |matrix: MatRef<c64>| matrix.map(|z| z.l1_norm());
        let bound = product(magnitudes(a).as_ref(), magnitudes(v.as_ref()).as_ref());
        let error = |k: usize| {
            let value = self.schur.value(places[k]);
            let rows = || 0..a.nrows();
            let moved: c64 = rows().map(|i| w[(i, k)].conj() * (image[(i, k)] - value * v[(i, k)])).sum();
            let sensitivity: f64 = rows().map(|i| w[(i, k)].l1_norm() * bound[(i, k)]).sum();
            (2.0 * moved.norm() + self.scalar.epsilon() * sensitivity) / overlaps[k]
        };
        (0..places.len()).map(error).collect()
    }

    fn root(&self, zeros: &[usize]) -> Result<Mat<c64>> {
        let half_the_digits = self.scalar.epsilon().sqrt();
        if let Some(root) = self.singular_root(zeros)?.filter(|root| self.fits(root, half_the_digits)) {
            return Ok(root);
        }
        let root = self.in_basis(&self.schur.q, triangular_root(self.schur.t.clone()).as_ref());
        // Without zeros there is a root, but it can be so large that its square cancels. If the square has no digits
        // left, the values are those of a Jordan block at 0, split by rounding. Those of a triangular matrix are exact.
        let is_root = if zeros.is_empty() {
            self.blocks.len() == self.a.nrows() || self.fits(&root, half_the_digits.max(1e-4))
        } else {
            self.fits(&root, half_the_digits)
        };
        if is_root { Ok(root) } else { Err(NO_ROOT.into()) }
    }

    /// The root with the eigenvalues at `zeros` taken for 0, unless there are none or that would cost more than rounding.
    ///
    /// Side by side, they make a diagonal block of `T`. If that is zero, so is the principal root's, and the other
    /// entries follow without dividing by 0. If it is far larger than its diagonal, it is a Jordan block.
    fn singular_root(&self, zeros: &[usize]) -> Result<Option<Mat<c64>>> {
        if zeros.is_empty() {
            return Ok(None);
        }
        let mut schur = self.schur.clone();
        let places = schur.gather(zeros);
        let mut null_block = schur.t.get_mut(places.clone(), places);
        let dropped = norm(null_block.rb());
        let is_nilpotent = zeros.iter().all(|j| self.schur.value(*j).norm() <= 1e-6 * dropped);
        if is_nilpotent && dropped > self.scalar.epsilon().powf(0.25) * norm(self.a.as_ref()) {
            return Err(NO_ROOT.into());
        }
        // A larger value may be as uncertain as it is large, but the root would change entirely without it.
        let is_tiny = |j: &usize| self.schur.value(*j).norm() <= 256.0 * self.rounding;
        if !zeros.iter().all(is_tiny) {
            return self.singular_root(&Vec::from_iter(zeros.iter().copied().filter(is_tiny)));
        }
        null_block.fill(c64::ZERO);
        match self.root_after_dropping(dropped, schur) {
            None => self.root_of_rank(self.a.nrows() - zeros.len()),
            root => Ok(root),
        }
    }

    /// The root of the nearest matrix of a lower rank, though not below `least_rank`, if that is the same to within rounding.
    ///
    /// Where the range lies close to the null space, the Schur form magnifies the rounding errors in the block of zeros.
    /// In the basis of the left singular vectors, the last rows are as small as they can be.
    fn root_of_rank(&self, least_rank: usize) -> Result<Option<Mat<c64>>> {
        let n = self.a.nrows();
        let mut scaled = self.a.clone();
        let scale = normalize(scaled.as_mut());
        let Found { values, u, .. } = singular(scaled, Wanted { order: Order::Largest, vectors: n })?;
        let rank = values.partition_point(|value| value.re * scale > self.rounding / 4.0).max(least_rank);
        if rank == n {
            return Ok(None);
        }
        let mut turned = product(u.adjoint(), product(self.a.as_ref(), u.as_ref()).as_ref());
        let dropped = norm(turned.get(rank.., ..));
        turned.get_mut(rank.., ..).fill(c64::ZERO);
        let blocks = Vec::from_iter(std::iter::once(0..rank).chain((rank..n).map(|j| j..j + 1)));
        let mut schur = Self::new(turned, blocks, self.scalar)?.schur;
        schur.q = product(u.as_ref(), schur.q.as_ref());
        Ok(self.root_after_dropping(dropped, schur))
    }

    /// The root of `schur`, if the norm of what was `dropped` to make that is below the rounding error of its square.
    fn root_after_dropping(&self, dropped: f64, schur: Schur) -> Option<Mat<c64>> {
        let root = triangular_root(schur.t);
        let is_rounding = dropped <= 8.0 * self.scalar.epsilon() * norm(root.as_ref()).powi(2);
        is_rounding.then(|| self.in_basis(&schur.q, root.as_ref()))
    }

    fn derivative(&self, directions: &[Mat<c64>]) -> Mat<c64> {
        let (Schur { q, t, .. }, n) = (&self.schur, self.a.nrows());
        let turned = |e: &Mat<c64>| product(q.adjoint(), product(e.as_ref(), q.as_ref()).as_ref());
        let whole =
            triangular_root(with_directions(t.as_ref(), &Vec::from_iter(directions.iter().map(turned))));
        self.in_basis(q, whole.get(..n, whole.ncols() - n..))
    }

    /// `Q·x·Q†`, or its real part.
    fn in_basis(&self, q: &Mat<c64>, x: MatRef<c64>) -> Mat<c64> {
        let mut result = product(product(q.as_ref(), x).as_ref(), q.adjoint());
        if self.scalar.is_real() {
            faer::zip!(&mut result).for_each(|faer::unzip!(z)| z.im = 0.0);
        }
        result
    }

    /// True if the square of `root` is the matrix to within the relative `tolerance`, on a random vector.
    fn fits(&self, root: &Mat<c64>, tolerance: f64) -> bool {
        let x = noise::<c64>(root.nrows(), 1, 0);
        let residual = norm((root * (root * &x) - &self.a * &x).as_ref());
        let allowed = tolerance * norm(self.a.as_ref()) * norm(x.as_ref());
        residual <= allowed
    }
}

/// Column by column, from `(R[i,i] + R[j,j])·R[i,j] = T[i,j] - Σ R[i,k]·R[k,j]` over `i < k < j`.
fn triangular_root(mut t: Mat<c64>) -> Mat<c64> {
    for j in 0..t.ncols() {
        let (done, rest) = t.split_at_col_mut(j);
        let mut column = rest.col_mut(0);
        column.rb_mut().get_mut(j + 1..).fill(c64::ZERO);
        column[j] = principal_sqrt(column[j]);
        for i in (0..j).rev() {
            if column[i] == c64::ZERO {
                continue;
            }
            let sum = done[(i, i)] + column[j];
            // An entry over 0 has no solution, which the residual then shows.
            let entry = if sum == c64::ZERO { sum } else { column[i].fdiv(sum) };
            column[i] = entry;
            faer::zip!(column.rb_mut().get_mut(..i), done.rb().get(..i, i))
                .for_each(|faer::unzip!(x, r)| *x -= *r * entry);
        }
    }
    t
}
