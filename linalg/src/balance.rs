//! Balancing: an exact similarity that isolates eigenvalues and evens out rows and columns.
//!
//! The rounding errors of an eigenvalue routine are proportional to the norm of the matrix, and a diagonal similarity
//! can shrink that norm by any factor (Parlett and Reinsch, 1969).

use std::ops::Range;

use faer::prelude::*;

use crate::field::Field;
use crate::matrix::{norm, zeros};
use crate::scaling::{larger_part, largest_part, times};
use crate::structure::BlockTriangular;

/// Which diagonal blocks to scale.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scaling {
    Never,
    /// Those whose norm falls by a factor of 8. Undoing the scales magnifies errors, which a smaller gain may not repay.
    WhereItPays,
    Always,
}

/// `D⁻¹·Pᵀ·A·P·D`, for a permutation `P` and a diagonal `D` of powers of two.
pub(crate) struct Balanced<T> {
    /// It is block upper triangular.
    pub matrix: Mat<T>,
    /// The diagonal blocks. One of size 1 is an exact eigenvalue.
    pub blocks: Vec<Range<usize>>,
    pub similarity: Similarity,
}

/// The change of basis `P·D`.
pub(crate) struct Similarity {
    /// The original index of each balanced one.
    order: Vec<usize>,
    /// The diagonal of `D`.
    scales: Vec<f64>,
}

impl<T: Field> Balanced<T> {
    pub fn new(a: MatRef<T>, scaling: Scaling) -> Self {
        let BlockTriangular { order, blocks } = BlockTriangular::of(a);
        let mut similarity = Similarity { scales: vec![1.0; order.len()], order };
        let mut matrix = similarity.apply(a);
        for block in blocks.iter().filter(|block| scaling != Scaling::Never && block.len() > 1) {
            let mut sizes = matrix.get(block.clone(), block.clone()).map(|x| larger_part(*x));
            let before = largest_part(sizes.as_ref());
            let scales = even_out(sizes.as_mut());
            if scaling == Scaling::Always || 8.0 * largest_part(sizes.as_ref()) <= before {
                similarity.scales[block.clone()].copy_from_slice(&scales);
            }
        }
        if similarity.is_scaled() {
            // The entries between blocks have no say in the scales, and can overflow.
            match similarity.apply(a) {
                scaled if scaled.is_all_finite() => matrix = scaled,
                _ => similarity.scales.fill(1.0),
            }
        }
        Self { matrix, blocks, similarity }
    }
}

/// Scales each row and column of `sizes` until they have about the same norm, and returns the columns' factors.
///
/// The norms include the diagonal, which stops the scaling where it would only spoil the eigenvectors (James, Langou
/// and Lowery, 2014).
fn even_out(mut sizes: MatMut<f64>) -> Vec<f64> {
    // Within these bounds, the ratio of two scales is a normal number.
    let most = 2f64.powi(510);
    let mut scales = vec![1f64; sizes.nrows()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (k, scale) in scales.iter_mut().enumerate() {
            let column = norm(sizes.rb().subcols(k, 1)).clamp(f64::MIN_POSITIVE, f64::MAX / 4.0);
            let row = norm(sizes.rb().subrows(k, 1)).clamp(f64::MIN_POSITIVE, f64::MAX / 4.0);
            let best = ((row.log2() - column.log2()) / 2.0).round().exp2();
            let factor = best.clamp(most.recip() / *scale, most / *scale);
            if column * factor + row / factor < 0.95 * (column + row) {
                let diagonal = sizes[(k, k)];
                sizes.rb_mut().col_mut(k).iter_mut().for_each(|x| *x *= factor);
                sizes.rb_mut().row_mut(k).iter_mut().for_each(|x| *x /= factor);
                sizes[(k, k)] = diagonal;
                *scale *= factor;
                has_changed = true;
            }
        }
    }
    scales
}

impl Similarity {
    pub fn is_scaled(&self) -> bool {
        self.scales.iter().any(|scale| *scale != 1.0)
    }

    /// The operator `a` in the balanced basis.
    pub fn apply<T: Field>(&self, a: MatRef<T>) -> Mat<T> {
        let mut result = zeros(a.nrows(), a.ncols());
        for (j, (column, column_scale)) in self.each().enumerate() {
            let from = a.col(column);
            for (to, (row, row_scale)) in result.col_as_slice_mut(j).iter_mut().zip(self.each()) {
                *to = times(from[row], column_scale / row_scale);
            }
        }
        result
    }

    /// The inverse of [`Similarity::apply`].
    pub fn undo<T: Field>(&self, balanced: MatRef<T>) -> Mat<T> {
        let mut result = zeros(balanced.nrows(), balanced.ncols());
        for (from, (column, column_scale)) in balanced.col_iter().zip(self.each()) {
            let to = result.col_as_slice_mut(column);
            for (from, (row, row_scale)) in from.iter().zip(self.each()) {
                to[row] = times(*from, row_scale / column_scale);
            }
        }
        result
    }

    /// The columns of `vectors` in the balanced basis.
    pub fn apply_to_vectors(&self, vectors: MatRef<c64>) -> Mat<c64> {
        Mat::from_fn(vectors.nrows(), vectors.ncols(), |i, j| vectors[(self.order[i], j)] / self.scales[i])
    }

    /// The inverse of [`Similarity::apply_to_vectors`].
    pub fn undo_on_vectors(&self, balanced: MatRef<c64>) -> Mat<c64> {
        let mut result = zeros(balanced.nrows(), balanced.ncols());
        for (from, mut to) in balanced.col_iter().zip(result.col_iter_mut()) {
            from.iter().zip(self.each()).for_each(|(from, (row, scale))| to[row] = from * scale);
        }
        result
    }

    /// The change of basis for left vectors, `P·D⁻¹`.
    pub fn dual(&self) -> Self {
        Self { order: self.order.clone(), scales: self.scales.iter().map(|scale| scale.recip()).collect() }
    }

    /// The original index and the scale of each balanced index.
    fn each(&self) -> impl Iterator<Item = (usize, f64)> {
        self.order.iter().copied().zip(self.scales.iter().copied())
    }
}
