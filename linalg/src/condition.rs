//! Whether a computed inverse is that of its matrix, or only rounding.

use faer::prelude::*;

use crate::Result;
use crate::field::Field;
use crate::lu::SINGULAR;
use crate::matrix::{noise, norm, product};
use crate::scaling::larger_part;

/// Fails if `a` is singular to within rounding, unless `inverse` proves accurate all the same, as it can after an
/// elimination on small integers.
pub(crate) fn check_inverse<T: Field>(a: MatRef<T>, inverse: MatRef<T>) -> Result {
    let singular_from = T::SCALAR.epsilon().recip();
    // The errors of the elimination can make a singular matrix look better than it is, but not by this much.
    if is_conditioned_below(singular_from / 256.0, a, inverse) {
        return Ok(());
    }
    let allowed = if is_conditioned_below(singular_from, a, inverse) { 0.5 } else { 0.01 };
    let [a, inverse] = [a, inverse].map(|matrix| matrix.map(|x| x.wide()));
    if is_accurate_to(allowed, a.as_ref(), inverse.as_ref()) { Ok(()) } else { Err(SINGULAR.into()) }
}

/// True if `ρ(|A⁻¹|·|A|) < limit`.
///
/// That spectral radius is the least condition number that any scaling of the rows and columns can reach (Bauer, 1963).
/// It is 1 for every triangular matrix. For a nonnegative `M` and any positive `x`, `ρ(M) ≤ max (M·x)[i] / x[i]`, and
/// the power method lowers this bound towards `ρ`. The first step settles all but doubtful cases.
fn is_conditioned_below<T: Field>(limit: f64, a: MatRef<T>, inverse: MatRef<T>) -> bool {
    let mut x = vec![1.0; a.nrows()];
    for _ in 0..32 {
        // Dividing first keeps the sums of the largest numbers in range.
        let small = Vec::from_iter(x.iter().map(|x| x / limit));
        let image = magnitudes_times(inverse, &magnitudes_times(a, &small));
        if image.iter().zip(&x).all(|(image, x)| image < x) {
            return true;
        }
        let geometric_mean = (image.iter().map(|y| y.ln()).sum::<f64>() / x.len() as f64).exp();
        x = image.iter().map(|y| y / geometric_mean).collect();
    }
    false
}

/// True if a step of iterative refinement changes each row of a few solutions by at most the part `allowed`. For a
/// singular matrix, the step is as large as the solution.
fn is_accurate_to(allowed: f64, a: MatRef<c64>, inverse: MatRef<c64>) -> bool {
    let (n, sizes) = (a.nrows(), row_sizes(a));
    let random = noise::<c64>(n, 2, 0);
    let b = Mat::from_fn(n, 2, |i, k| random[(i, k)] * sizes[i]);
    let x = product(inverse, b.as_ref());
    let residual = Mat::from_fn(n, 2, |i, k| {
        let terms = || a.row(i).iter().zip(x.col(k).iter());
        let re = exact_dot(b[(i, k)].re, terms().flat_map(|(a, x)| [(-a.re, x.re), (a.im, x.im)]));
        let im = exact_dot(b[(i, k)].im, terms().flat_map(|(a, x)| [(-a.re, x.im), (-a.im, x.re)]));
        c64::new(re, im)
    });
    let step = product(inverse, residual.as_ref());
    x.is_all_finite() && (0..n).all(|i| norm(step.subrows(i, 1)) <= allowed * norm(x.subrows(i, 1)))
}

/// `start` plus the products of the `pairs`, as if in twice the precision (Ogita, Rump and Oishi, 2005).
fn exact_dot(start: f64, pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let mut sum = start;
    let mut lost = 0.0;
    for (a, b) in pairs {
        let term = a * b;
        let next = sum + term;
        let added = next - sum;
        lost += a.mul_add(b, -term) + ((sum - (next - added)) + (term - added));
        sum = next;
    }
    sum + lost
}

/// `|matrix|·x`, to within a factor of √2 for a complex matrix.
pub(crate) fn magnitudes_times<T: Field>(matrix: MatRef<T>, x: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; matrix.nrows()];
    for (column, x) in matrix.col_iter().zip(x) {
        faer::zip!(ColMut::from_slice_mut(&mut sums), column)
            .for_each(|faer::unzip!(sum, entry)| *sum += larger_part(*entry) * x);
    }
    sums
}

/// The largest real or imaginary part in each row.
pub(crate) fn row_sizes<T: Field>(a: MatRef<T>) -> Vec<f64> {
    let mut sizes = vec![0f64; a.nrows()];
    for column in a.col_iter() {
        faer::zip!(ColMut::from_slice_mut(&mut sizes), column)
            .for_each(|faer::unzip!(size, x)| *size = size.max(larger_part(*x)));
    }
    sizes
}
