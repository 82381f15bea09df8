//! Products and norms, with as many threads as pay.

use faer::linalg::matmul::matmul;
use faer::prelude::*;
use faer::traits::Conjugate;
use faer::{Accum, Par};

use crate::field::Field;

/// The work that repays one more thread, as multiply-adds of real numbers times the bytes of one.
const WORK_PER_THREAD: usize = 4 << 20;

/// As many threads as `multiply_adds` of `T` in a matrix product can keep busy.
pub(crate) fn threads<T: Field>(multiply_adds: usize) -> usize {
    let work = multiply_adds.saturating_mul(size_of::<T>() * if T::IS_REAL { 1 } else { 2 });
    (work / WORK_PER_THREAD).clamp(1, tensorhlo_machine::threads())
}

/// `work` on each of `items`, which together take as long as `multiply_adds` of `f64` in a matrix product.
pub(crate) fn for_each<I: Send>(items: Vec<I>, multiply_adds: usize, work: impl Fn(I) + Sync) {
    let threads = threads::<f64>(multiply_adds).min(items.len());
    tensorhlo_machine::map(items, threads, work);
}

/// `work` on bands of the columns of `matrix`, one band for each of `threads`.
pub(crate) fn share_columns<T: Field>(matrix: MatMut<T>, threads: usize, work: impl Fn(MatMut<T>) + Sync) {
    if threads == 1 {
        return work(matrix);
    }
    let width = matrix.ncols().div_ceil(threads);
    tensorhlo_machine::map(pieces(matrix, width), threads, work);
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
    multiply(result.as_mut(), Accum::Replace, a, b, T::of(1.0));
    result
}

/// Writes `alpha·a·b` to `result`, or adds it. Each thread takes one tile of the result.
pub(crate) fn multiply<T: Field>(
    result: MatMut<T>,
    accum: Accum,
    a: MatRef<impl Conjugate<Canonical = T>>,
    b: MatRef<impl Conjugate<Canonical = T>>,
    alpha: T,
) {
    let (rows, columns) = result.shape();
    let threads = threads::<T>(rows * a.ncols() * columns);
    if threads == 1 {
        return matmul(result, accum, a, b, alpha, Par::Seq);
    }
    // A tile reads its rows of `a` and its columns of `b`, so the squarest tiles read least.
    let grids = (1..=threads).filter(|bands| threads.is_multiple_of(*bands));
    let row_bands = grids.min_by_key(|bands| rows / bands + columns / (threads / bands)).unwrap_or(1);
    let height = rows.div_ceil(row_bands).next_multiple_of(64 / size_of::<T>());
    let width = columns.div_ceil(threads / row_bands);
    let mut tiles = Vec::new();
    for (j, band) in pieces(result, width).into_iter().enumerate() {
        let b = b.subcols(j * width, band.ncols());
        for (i, transposed) in pieces(band.transpose_mut(), height).into_iter().enumerate() {
            let tile = transposed.transpose_mut();
            let a = a.subrows(i * height, tile.nrows());
            tiles.push((tile, a, b));
        }
    }
    tensorhlo_machine::map(tiles, threads, |(tile, a, b)| matmul(tile, accum, a, b, alpha, Par::Seq));
}

/// Column `j` times `factor(j)`.
pub(crate) fn scale_columns<T: Field>(matrix: MatMut<T>, factor: impl Fn(usize) -> T) {
    for (j, column) in matrix.col_iter_mut().enumerate() {
        let factor = factor(j);
        faer::zip!(column).for_each(|faer::unzip!(x)| *x *= factor);
    }
}

/// Row `i` becomes the former row `order[i]`.
pub(crate) fn permute_rows<T: Field>(matrix: MatMut<T>, order: &[usize]) {
    let mut permuted = Vec::with_capacity(order.len());
    for mut column in matrix.col_iter_mut() {
        permuted.clear();
        permuted.extend(order.iter().map(|row| column[*row]));
        column.copy_from(ColRef::from_slice(&permuted));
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

/// `matrix` as a real one, if it has no imaginary part.
pub(crate) fn as_real(matrix: MatRef<c64>) -> Option<Mat<f64>> {
    is_real(matrix).then(|| matrix.map(|z| z.re))
}

pub(crate) fn is_real(matrix: MatRef<c64>) -> bool {
    matrix.col_iter().all(|column| column.iter().all(|z| z.im == 0.0))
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
