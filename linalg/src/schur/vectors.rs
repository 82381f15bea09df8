//! The eigenvectors of a triangular matrix, by back substitution.

use faer::prelude::*;

use crate::matrix::{product, zeros};

/// No entry of a solution grows beyond this; the rest shrinks instead.
const GROWTH: f64 = 1e4;

/// The `T` of a Schur form, or a diagonal block of it.
#[derive(Clone, Copy)]
pub(crate) struct Triangle<'a> {
    pub(super) t: MatRef<'a, c64>,
    /// As in [`Schur`](super::Schur).
    pub(super) rounding: &'a [f64],
}

/// Some eigenvectors of `Q·T·Q†`, as columns of no fixed length.
pub(crate) struct Eigenvectors {
    pub left: Mat<c64>,
    pub right: Mat<c64>,
    /// `|left†·right|` for each value, without the cancellation of that sum.
    pub overlaps: Vec<f64>,
}

impl Triangle<'_> {
    /// Those of the values at `places`.
    pub fn eigenvectors(self, q: MatRef<c64>, places: &[usize]) -> Eigenvectors {
        let is_diagonal = (0..self.t.ncols()).all(|j| self.t.get(..j, j).iter().all(|x| *x == c64::ZERO));
        if is_diagonal {
            let right = Mat::from_fn(q.nrows(), places.len(), |i, k| q[(i, places[k])]);
            return Eigenvectors { left: right.clone(), right, overlaps: vec![1.0; places.len()] };
        }
        let (x, y) = (self.right_vectors(places), self.left_vectors(places));
        let overlaps = places.iter().enumerate().map(|(k, j)| (x[(*j, k)] * y[(*j, k)]).norm()).collect();
        Eigenvectors { left: product(q, y.as_ref()), right: product(q, x.as_ref()), overlaps }
    }

    /// For each of `places`, a column `x` with `T·x = λ·x`, of no fixed length. It is zero below its place.
    pub fn right_vectors(self, places: &[usize]) -> Mat<c64> {
        let mut vectors = zeros(self.t.nrows(), places.len());
        for (k, &j) in places.iter().enumerate() {
            let x = &mut vectors.col_as_slice_mut(k)[..=j];
            x.iter_mut().zip(self.t.col(j).iter()).for_each(|(x, t)| *x = -t);
            x[j] = c64::ONE;
            self.back_substitute(self.t[(j, j)], self.rounding[j], x, j);
        }
        vectors
    }

    /// For each of `places`, a column `y` with `y†·T = λ·y†`, of no fixed length. It is zero above its place.
    pub fn left_vectors(self, places: &[usize]) -> Mat<c64> {
        // In the reverse order, the adjoint is upper triangular too.
        let t = self.t.adjoint().reverse_rows_and_cols().to_owned();
        let rounding = Vec::from_iter(self.rounding.iter().rev().copied());
        let places = Vec::from_iter(places.iter().map(|j| t.nrows() - 1 - j));
        Triangle { t: t.as_ref(), rounding: &rounding }.right_vectors(&places).reverse_rows().to_owned()
    }

    /// One step of inverse iteration: `x` becomes a multiple of `(T - shift)⁻¹·x`.
    pub fn inverse_iteration(self, shift: c64, x: &mut [c64]) {
        self.back_substitute(shift, f64::EPSILON * shift.l1_norm(), x, x.len());
    }

    /// Solves the first `rows` equations of `T - shift` in place, and scales all of `x` as needed against overflow.
    ///
    /// A gap that is only rounding is widened to that rounding, which keeps the vectors of equal values independent.
    fn back_substitute(self, shift: c64, shift_rounding: f64, x: &mut [c64], rows: usize) {
        for i in (0..rows).rev() {
            let size = x[i].l1_norm();
            if size == 0.0 {
                continue;
            }
            let least_gap = shift_rounding.max(self.rounding[i]).max(f64::MIN_POSITIVE);
            let mut gap = self.t[(i, i)] - shift;
            if gap.l1_norm() < least_gap {
                gap = least_gap.into();
            }
            let gap_size = gap.l1_norm();
            let phase = (x[i] / size) / (gap / gap_size);
            let entry = if size <= GROWTH * gap_size {
                phase * (size / gap_size)
            } else {
                let shrinkage = gap_size / size;
                x.iter_mut().for_each(|x| *x *= shrinkage);
                phase
            };
            x[i] = entry;
            faer::zip!(ColMut::from_slice_mut(&mut x[..i]), self.t.get(..i, i))
                .for_each(|faer::unzip!(x, t)| *x -= *t * entry);
        }
    }
}
