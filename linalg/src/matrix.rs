//! Products and norms, with as many threads as pay.

use faer::linalg::matmul::matmul;
use faer::prelude::*;
use faer::traits::Conjugate;
use faer::{Accum, Par};
use rayon::prelude::*;

use crate::field::Field;

/// All threads, if `multiply_adds` of `T` take long enough to repay waking them.
pub(crate) fn threads<T: Field>(multiply_adds: usize) -> Par {
    let work = multiply_adds.saturating_mul(size_of::<T>() * if T::IS_REAL { 1 } else { 2 });
    if work < 8 << 20 || rayon::current_num_threads() == 1 { Par::Seq } else { Par::rayon(0) }
}

/// `work` on each of `items`, which together take as long as `multiply_adds` of `f64` in a matrix product.
pub(crate) fn for_each<I: Send>(items: Vec<I>, multiply_adds: usize, work: impl Fn(I) + Send + Sync) {
    match threads::<f64>(if items.len() > 1 { multiply_adds } else { 0 }) {
        Par::Seq => items.into_iter().for_each(work),
        _ => items.into_par_iter().for_each(work),
    }
}

/// `matrix` in pieces of `width` columns.
pub(crate) fn pieces<T>(matrix: MatMut<T>, width: usize) -> Vec<MatMut<T>> {
    let (mut pieces, mut rest) = (Vec::new(), matrix);
    while rest.ncols() > 0 {
        let count = rest.ncols().min(width);
        let piece;
        (piece, rest) = rest.split_at_col_mut(count);
        pieces.push(piece);
    }
    pieces
}

/// Columns that lie a multiple of the page size apart would fight over the same sets of the cache.
pub(crate) fn zeros<T: Field>(rows: usize, columns: usize) -> Mat<T> {
    let line = 64 / size_of::<T>();
    let padding = if rows.next_multiple_of(line).is_multiple_of(16 * line) { line } else { 0 };
    let mut matrix = Mat::zeros(rows + padding, columns);
    matrix.truncate(rows, columns);
    matrix
}

pub(crate) fn product<T: Field>(
    a: MatRef<impl Conjugate<Canonical = T>>,
    b: MatRef<impl Conjugate<Canonical = T>>,
) -> Mat<T> {
    let mut result = zeros(a.nrows(), b.ncols());
    matmul(&mut result, Accum::Replace, a, b, T::of(1.0), threads::<T>(a.nrows() * a.ncols() * b.ncols()));
    result
}

/// Column `j` times `factor(j)`.
pub(crate) fn scale_columns<T: Field>(matrix: MatMut<T>, factor: impl Fn(usize) -> T) {
    for (j, column) in matrix.col_iter_mut().enumerate() {
        let factor = factor(j);
        faer::zip!(column).for_each(|faer::unzip!(x)| *x *= factor);
    }
}

/// The Frobenius norm.
pub(crate) fn norm<T: Field>(matrix: MatRef<T>) -> f64 {
    let mut sums = [0.0; 4];
    if let Some(matrix) = matrix.try_as_col_major() {
        for column in matrix.col_iter() {
            let (fours, rest) = column.as_slice().as_chunks::<4>();
            fours.iter().for_each(|four| sums = std::array::from_fn(|k| sums[k] + four[k].square()));
            rest.iter().for_each(|x| sums[0] += x.square());
        }
    }
    match sums.iter().sum::<f64>() {
        sum @ 1e-280..1e280 => sum.sqrt(),
        // faer's takes care of the range, and takes longer.
        _ => T::from_real_impl(&matrix.norm_l2()).wide().re,
    }
}

/// The same numbers for the same `seed`, with parts between -1 and 1.
pub(crate) fn noise<T: Field>(rows: usize, columns: usize, seed: u64) -> Mat<T> {
    let mut rng = fastrand::Rng::with_seed(seed);
    Mat::from_fn(rows, columns, |_, _| T::narrow(c64::new(2.0 * rng.f64() - 1.0, 2.0 * rng.f64() - 1.0)))
}

/// The largest magnitude.
pub(crate) fn largest<T: Field>(values: &[T]) -> f64 {
    values.iter().map(|value| value.size()).fold(0.0, f64::max)
}

/// A matrix whose function has, in its top right block, the derivative of that of `a` along all `directions`.
pub(crate) fn with_directions<T: Field>(a: MatRef<T>, directions: &[Mat<T>]) -> Mat<T> {
    let (n, blocks) = (a.nrows(), 1usize << directions.len());
    let mut whole = zeros(n * blocks, n * blocks);
    for row in 0..blocks {
        whole.submatrix_mut(row * n, row * n, n, n).copy_from(a);
        for (bit, direction) in directions.iter().enumerate().filter(|(bit, _)| row >> bit & 1 == 0) {
            whole.submatrix_mut(row * n, (row | 1 << bit) * n, n, n).copy_from(direction);
        }
    }
    whole
}
