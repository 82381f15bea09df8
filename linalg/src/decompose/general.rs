//! The eigenvalues and eigenvectors of any square matrix, after balancing.

use std::ops::Range;

use faer::Par;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd;
use faer::prelude::*;

use super::Found;
use super::drivers::{eigenvectors, first_good, tolerance};
use crate::Result;
use crate::balance::{Balanced, Scaling};
use crate::matrix::{as_real, is_real, noise, norm, product, zeros};
use crate::scaling::{larger_part, moderate, normalize, rescale};
use crate::schur::Schur;
use crate::structure::GRADED_BELOW;

/// All values, in no order, and all vectors or none. The vectors have length 1.
pub(super) fn general(a: Mat<c64>, wants_vectors: bool) -> Result<Found<c64>> {
    let Balanced { mut matrix, blocks, similarity } = Balanced::new(a.as_ref(), Scaling::Always);
    if !wants_vectors {
        let mut values = Vec::new();
        for block in blocks {
            values.extend(values_of_block(matrix.get_mut(block.clone(), block))?);
        }
        return Ok(Found { values, u: Mat::zeros(a.nrows(), 0), v: None });
    }
    let is_irreducible = blocks.len() == 1;
    let scale = if is_irreducible { normalize(matrix.as_mut()) } else { moderate(matrix.as_mut()) };
    let matrix = matrix.as_ref();
    let by_faer = || if is_irreducible { multishift(matrix, true) } else { None };
    let balanced = first_good(matrix, false, &[&by_faer, &|| by_schur(matrix, &blocks)])?;

    let mut found = Found { u: similarity.undo_on_vectors(balanced.u.as_ref()), ..balanced }.times(scale);
    normalize_columns(found.u.as_mut());
    let is_real = is_real(a.as_ref());
    if similarity.is_scaled() {
        repair_vectors(a, &mut found)?;
    }
    if is_real {
        restore_conjugation(&mut found);
    }
    Ok(found)
}

fn values_of_block(mut block: MatMut<c64>) -> Result<Vec<c64>> {
    if block.nrows() == 1 {
        return Ok(vec![block[(0, 0)]]);
    }
    let scale = normalize(block.rb_mut());
    let block = block.rb();
    let by_faer = || multishift(block, false);
    let by_schur = || {
        let values = Schur::of_block(block, f64::EPSILON).ok()?.values();
        Some(Found { values, u: Mat::zeros(block.nrows(), 0), v: None })
    };
    Ok(first_good(block, false, &[&by_faer, &by_schur])?.times(scale).values)
}

fn by_schur(a: MatRef<c64>, blocks: &[Range<usize>]) -> Option<Found<c64>> {
    let n = a.nrows();
    let schur = Schur::new(a, blocks, f64::EPSILON).ok()?;
    let vectors = schur.triangle(0..n).right_vectors(&Vec::from_iter(0..n));
    let mut u = product(schur.q.as_ref(), vectors.as_ref());
    normalize_columns(u.as_mut());
    Some(Found { values: schur.values(), u, v: None })
}

/// By faer, in real arithmetic if that will do. The largest entries of `a` are of size 1.
///
/// This is the faster way, but it takes every gap below the rounding error of the whole norm for 0, which spoils the
/// small values of a graded matrix and their vectors. So it declines a matrix with a very small column.
fn multishift(a: MatRef<c64>, wants_vectors: bool) -> Option<Found<c64>> {
    if a.col_iter().any(|column| column.iter().all(|x| larger_part(*x) < GRADED_BELOW)) {
        return None;
    }
    let count = if wants_vectors { a.nrows() } else { 0 };
    let mut found = match as_real(a) {
        Some(real) => real_multishift(real.as_ref(), count)?,
        None => complex_multishift(a, count)?,
    };
    normalize_columns(found.u.as_mut());
    Some(found)
}

fn real_multishift(a: MatRef<f64>, count: usize) -> Option<Found<c64>> {
    let n = a.nrows();
    let (mut re, mut im, mut parts) = (Col::zeros(n), Col::zeros(n), Mat::zeros(n, count));
    let scratch = evd::evd_scratch::<f64>(n, eigenvectors(0), eigenvectors(count), Par::Seq, default());
    let mut memory = MemBuffer::try_new(scratch).ok()?;
    let stack = MemStack::new(&mut memory);
    let vectors = (count > 0).then(|| parts.as_mut());
    evd::evd_real(a, re.as_diagonal_mut(), im.as_diagonal_mut(), None, vectors, Par::Seq, stack, default())
        .ok()?;
    // A conjugate pair has the real part of its first vector in one column, and the imaginary part in the next.
    let (mut values, mut u) = (Vec::new(), zeros(n, count));
    while values.len() < n {
        let j = values.len();
        let pair = usize::from(im[j] != 0.0 && j + 1 < n);
        for (k, sign) in (j..=j + pair).zip([1.0, -1.0]) {
            values.push(c64::new(re[j], sign * im[j]));
            for i in (0..n).filter(|_| count > 0) {
                u[(i, k)] = c64::new(parts[(i, j)], sign * pair as f64 * parts[(i, j + pair)]);
            }
        }
    }
    Some(Found { values, u, v: None })
}

fn complex_multishift(a: MatRef<c64>, count: usize) -> Option<Found<c64>> {
    let n = a.nrows();
    let (mut values, mut u) = (Col::zeros(n), zeros(n, count));
    let scratch = evd::evd_scratch::<c64>(n, eigenvectors(0), eigenvectors(count), Par::Seq, default());
    let mut memory = MemBuffer::try_new(scratch).ok()?;
    let stack = MemStack::new(&mut memory);
    let vectors = (count > 0).then(|| u.as_mut());
    evd::evd_cplx(a, values.as_diagonal_mut(), None, vectors, Par::Seq, stack, default()).ok()?;
    Some(Found { values: values.iter().copied().collect(), u, v: None })
}

fn normalize_columns(u: MatMut<c64>) {
    for column in u.col_iter_mut() {
        let length = norm(column.rb().as_mat());
        rescale(column.as_mat_mut(), length.recip());
    }
}

/// Undoing the scales can magnify the error of a vector until it no longer fits the matrix `a` (Watkins, 2006). Such a
/// vector is found anew from its value, by inverse iteration on `a` itself.
fn repair_vectors(mut a: Mat<c64>, found: &mut Found<c64>) -> Result {
    let n = a.nrows();
    let scale = normalize(a.as_mut());
    let values = Vec::from_iter(found.values.iter().map(|value| value / scale));
    let mut residuals = product(a.as_ref(), found.u.as_ref());
    for ((residual, u), value) in residuals.col_iter_mut().zip(found.u.col_iter()).zip(&values) {
        faer::zip!(residual, u).for_each(|faer::unzip!(residual, u)| *residual -= *u * value);
    }
    let allowed = tolerance::<f64>(n) * norm(a.as_ref());
    let spoiled = Vec::from_iter((0..n).filter(|j| norm(residuals.subcols(*j, 1)) > allowed));
    if spoiled.is_empty() {
        return Ok(());
    }
    let schur = Schur::of_block(a.as_ref(), f64::EPSILON)?;
    // A real start gives a real vector where there is one.
    let starts = noise::<f64>(n, spoiled.len(), 0).map(|x| c64::from(*x));
    let mut vectors = product(schur.q.adjoint(), starts.as_ref());
    for (k, j) in spoiled.iter().enumerate() {
        schur.triangle(0..n).inverse_iteration(values[*j], vectors.col_as_slice_mut(k));
    }
    let mut vectors = product(schur.q.as_ref(), vectors.as_ref());
    normalize_columns(vectors.as_mut());
    spoiled.iter().zip(vectors.col_iter()).for_each(|(j, vector)| found.u.col_mut(*j).copy_from(vector));
    Ok(())
}

/// For a real matrix, makes the vector of a real value exactly real, and those of a pair exactly conjugate.
fn restore_conjugation(found: &mut Found<c64>) {
    let mut j = 0;
    while j < found.values.len() {
        if found.values[j].im == 0.0 {
            // Of a complex vector, both parts are eigenvectors, and the longer one has the digits.
            let vector = found.u.col_as_slice_mut(j);
            let is_imaginary = vector.iter().map(|z| z.im * z.im).sum::<f64>() > 0.5;
            vector.iter_mut().for_each(|z| *z = if is_imaginary { z.im } else { z.re }.into());
            normalize_columns(found.u.subcols_mut(j, 1));
            j += 1;
        } else {
            let (first, mut second) = found.u.as_mut().two_cols_mut(j, j + 1);
            second.copy_from(first.rb().conjugate());
            j += 2;
        }
    }
}
