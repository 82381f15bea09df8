//! Decompositions by a reduction to two or three diagonals, one column after the other.

use faer::prelude::*;

use super::bidiagonal::{self, Sides};
use super::trailing::Trailing;
use super::{Found, Wanted, graded};
use crate::field::Field;
use crate::householder::{Unitary, reflector};
use crate::matrix::zeros;
use crate::structure::Pattern;

/// `a` has at least as many rows as columns, and stems from an operand with the pattern `source`.
pub(super) fn singular<T: Field>(source: Pattern, a: MatRef<T>, wanted: Wanted) -> Found<T> {
    let ((rows, n), mut rest, zero) = (a.shape(), Trailing::new(a, false), T::of(0.0));
    let ([mut diagonal, mut above], [mut left, mut right]) = ([vec![], vec![]], [vec![], vec![]]);
    let mut right_vectors = zeros(n - 1, n - 1);
    for k in 0..n {
        let mut u = rest.column(k, k);
        let (tau, beta) = reflector(&mut u[k..rows]);
        rest.keep(k, &u);
        left.push(tau);
        diagonal.push(beta);
        if k + 1 == n {
            break;
        }
        // The row to be cleared is known column by column, so one pass also multiplies by its reflection's vector.
        let entry = |column: &[T], dot: T| (column[k] - tau.star() * dot).star();
        let (dots, mut product) =
            rest.pass(k + 1, k, &u, |j, column, dot| if j > k + 1 { entry(column, dot) } else { zero });
        let v = &mut right_vectors.col_as_slice_mut(k)[k..];
        v.iter_mut().zip(k + 1..).for_each(|(v, j)| *v = entry(rest.stored(j), dots[j]));
        let (sigma, beta) = reflector(v);
        right.push(sigma);
        above.push(beta);
        let scale = if sigma == zero { zero } else { -T::of(beta.recip()) / sigma };
        let along = tau.star() * v.iter().zip(&dots[k + 1..]).fold(zero, |sum, (v, dot)| sum + *v * *dot);
        for ((x, first), u) in product.iter_mut().zip(rest.stored(k + 1)).zip(&u).skip(k) {
            *x = *first + scale * *x - along * *u;
        }
        rest.owe(k + 1, [u, product], |j| [tau.star() * dots[j], sigma * v[j - k - 1].star()]);
    }
    let Found { values, u, v } = wanted.of_bidiagonal(source, diagonal, above);
    let v = v.map(|v| restore(right_vectors.as_ref(), &right, n, v.as_ref()));
    Found { values, u: restore(rest.matrix(), &left, rows, u.as_ref()), v }
}

pub(super) fn hermitian<T: Field>(a: MatRef<T>, wanted: Wanted) -> Found<T> {
    let (n, mut rest) = (a.nrows(), Trailing::new(a, true));
    let (mut diagonal, mut beside, mut taus) = (Vec::new(), Vec::new(), Vec::new());
    for k in 0..n {
        let mut v = rest.column(k, k);
        diagonal.push(std::mem::replace(&mut v[k], T::of(0.0)).wide().re);
        if k + 1 == n {
            break;
        }
        let (tau, beta) = reflector(&mut v[k + 1..n]);
        rest.keep(k, &v);
        taus.push(tau);
        beside.push(beta);
        let (dots, mut w) = rest.pass(k + 1, k + 1, &v, |j, _, _| v[j]);
        w.iter_mut().zip(dots).skip(k + 1).for_each(|(w, dot)| *w = tau * (*w + dot.star()));
        let along = T::of(0.5)
            * tau.star()
            * v.iter().zip(&w).skip(k + 1).fold(T::of(0.0), |sum, (v, w)| sum + v.star() * *w);
        w.iter_mut().zip(&v).skip(k + 1).for_each(|(w, v)| *w -= along * *v);
        rest.owe(k + 1, [v.clone(), w.clone()], |j| [w[j].star(), v[j].star()]);
    }
    let found =
        graded::symmetric(a, &diagonal, &beside, wanted).unwrap_or_else(|| tridiagonal(&diagonal, beside));
    let Found { values, u, .. } = wanted.of(found);
    Found { values, u: restore(rest.matrix().get(1.., ..n - 1), &taus, n, u.as_ref()), v: None }
}

/// Shifted until it is positive, a tridiagonal matrix is `BᵀB` for a bidiagonal `B`, whose right vectors it has.
fn tridiagonal(d: &[f64], mut e: Vec<f64>) -> Found<f64> {
    let n = d.len();
    e.push(0.0);
    // Near a multiple of the identity, the bounds would otherwise be lost in rounding.
    let centred = |i: usize| d[i] - d[0];
    let radius = |i: usize| e[i].abs() + e[(i + n - 1) % n].abs();
    let (low, high) = (0..n).fold((f64::MAX, f64::MIN), |(low, high), i| {
        (low.min(centred(i) - radius(i)), high.max(centred(i) + radius(i)))
    });
    let margin = ((high - low) / 16.0).max(1e-200);
    let (mut diagonal, mut above) = (Vec::new(), Vec::<f64>::new());
    for i in 0..n {
        diagonal.push((centred(i) - low + margin - above.last().map_or(0.0, |x| x * x)).sqrt());
        above.push(e[i] / diagonal[i]);
    }
    let (_, [_, v]) = bidiagonal::svd(diagonal, above, Sides::Right, n);
    // These are more accurate than what is left after taking the shift off again.
    let quotient = |k: usize| {
        let v = v.col_as_slice(k);
        (1..n)
            .fold(d[0] * v[0] * v[0], |sum, i| sum + v[i] * (d[i] * v[i] + 2.0 * e[i - 1] * v[i - 1]))
            .into()
    };
    Found { values: (0..n).map(quotient).collect(), u: v, v: None }
}

/// Real vectors `x` in the basis of the matrix, from the reflections below the diagonal of `stored`.
fn restore<T: Field>(stored: MatRef<T>, taus: &[T], rows: usize, x: MatRef<f64>) -> Mat<T> {
    let mut result = zeros(rows, x.ncols());
    if x.ncols() > 0 {
        faer::zip!(result.get_mut(..x.nrows(), ..), x).for_each(|faer::unzip!(to, x)| *to = T::of(*x));
        Unitary::from_vectors(stored, taus).apply(result.as_mut());
    }
    result
}
