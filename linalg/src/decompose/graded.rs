//! Iterations that keep the digits of the small values of a graded matrix.
//!
//! Divide and conquer is faster, but its errors are all of the size of the largest value.

use faer::prelude::*;

use super::bidiagonal::rotations::{Rotation, smaller_value, sweep};
use super::{Found, Wanted};
use crate::field::Field;
use crate::matrix::{largest, scale_columns};
use crate::structure::{GRADED_BELOW, Pattern, is_graded, is_hessenberg};

/// With vectors, the iterations take time as the cube of the size. Up to this many rows, that is no loss.
const FEW_ROWS: usize = 32;

/// A tridiagonal operand is worth the time up to this many rows: for singular vectors, and for Jacobi's method, which
/// takes some ten times as long again.
const MANY_ROWS: usize = 512;

/// Beside a matrix of size 1, an entry below this is taken for 0.
const NEGLIGIBLE: f64 = 1e-300;

/// A bidiagonal or a symmetric tridiagonal matrix, and the vectors that its rotations turn.
struct Band<'a> {
    diagonal: &'a mut [f64],
    /// One fewer than on the diagonal.
    beside: &'a mut [f64],
    /// The vectors of a symmetric matrix are on both sides at once, and one of these is empty.
    left: MatMut<'a, f64>,
    right: MatMut<'a, f64>,
}

/// The SVD of an upper bidiagonal matrix, in no order, if that is graded and the time is well spent. The
/// matrix is what an operand with the pattern `source` was reduced to.
pub(super) fn singular(
    source: Pattern,
    diagonal: &[f64],
    above: &[f64],
    wanted: Wanted,
) -> Option<Found<f64>> {
    let n = diagonal.len();
    let rows = if wanted.vectors > 0 { n } else { 0 };
    let least = lower_bounds(diagonal, above).fold(f64::INFINITY, f64::min);
    let bound = GRADED_BELOW * largest(diagonal).max(largest(above));
    let has_one_large_entry = || {
        largest(&diagonal[1..]).max(largest(above)) < bound
            && !is_graded(diagonal[1..].iter().map(|d| d.abs()))
    };
    let most_rows = if source == Pattern::Tridiagonal { MANY_ROWS } else { FEW_ROWS };
    if least >= bound || rows > most_rows && !has_one_large_entry() {
        return None;
    }
    let (mut values, mut above) = (diagonal.to_vec(), above.to_vec());
    let (mut u, mut v) = (Mat::identity(rows, n), Mat::identity(rows, n));
    let band = Band { diagonal: &mut values, beside: &mut above, left: u.as_mut(), right: v.as_mut() };
    band.diagonalize(bidiagonal_step)?;
    scale_columns(v.as_mut(), |j| values[j].signum());
    Some(Found { values: values.iter().map(|value| value.abs().into()).collect(), u, v: Some(v) })
}

/// The eigenvalues and vectors of a symmetric tridiagonal matrix, in no order, if that is graded and the time is well
/// spent. The matrix is what the Hermitian `source` was reduced to.
pub(super) fn symmetric<T: Field>(
    source: MatRef<T>,
    diagonal: &[f64],
    beside: &[f64],
    wanted: Wanted,
) -> Option<Found<f64>> {
    let n = diagonal.len();
    let neighbours = |i: usize| &beside[i.saturating_sub(1)..(i + 1).min(n - 1)];
    let row_sizes = (0..n).map(|i| diagonal[i].abs().max(largest(neighbours(i))));
    if !is_graded(row_sizes.clone()) {
        return None;
    }
    let was_tridiagonal = is_hessenberg(source);
    if was_tridiagonal && n <= MANY_ROWS && !is_monotonic(row_sizes.clone()) {
        return jacobi(diagonal, beside);
    }
    // The reduction of a dense matrix has rounded its small values away, unless its entries were graded too. It leaves
    // the first row alone, so nothing is lost if only that is large.
    let source_diagonal = (0..n).map(|i| source[(i, i)].size());
    let has_one_large_row = || is_graded(source_diagonal.clone()) && !is_graded(row_sizes.clone().skip(1));
    let rows = if wanted.vectors > 0 { n } else { 0 };
    let is_worthwhile = rows <= FEW_ROWS
        || was_tridiagonal
        || rows <= 2 * FEW_ROWS && is_graded(source_diagonal.clone())
        || has_one_large_row();
    if !is_worthwhile {
        return None;
    }
    let (mut values, mut beside) = (diagonal.to_vec(), beside.to_vec());
    let (mut u, mut none) = (Mat::identity(rows, n), Mat::zeros(0, n));
    let band = Band { diagonal: &mut values, beside: &mut beside, left: u.as_mut(), right: none.as_mut() };
    band.diagonalize(tridiagonal_step)?;
    Some(Found { values: values.into_iter().map(c64::from).collect(), u, v: None })
}

/// True if the `sizes` fall from one of their ends, never rising again by much.
fn is_monotonic(sizes: impl DoubleEndedIterator<Item = f64> + Clone) -> bool {
    let keep_falling = |least: f64, size: f64| (size <= 100.0 * least).then_some(least.min(size));
    sizes
        .clone()
        .try_fold(f64::INFINITY, keep_falling)
        .or(sizes.rev().try_fold(f64::INFINITY, keep_falling))
        .is_some()
}

/// Cyclic Jacobi rotations, for a tridiagonal matrix with large entries amid small ones. A QR sweep would mix them, but
/// here the angle between a large and a small row is always small (Demmel and Veselić, 1992).
fn jacobi(diagonal: &[f64], beside: &[f64]) -> Option<Found<f64>> {
    let n = diagonal.len();
    let mut values = diagonal.to_vec();
    let mut couplings = Mat::from_fn(n, n, |i, j| if i.abs_diff(j) == 1 { beside[i.min(j)] } else { 0.0 });
    let mut u = Mat::identity(n, n);
    for _ in 0..60 {
        let mut has_turned = false;
        for (i, j) in (0..n).flat_map(|i| (i + 1..n).map(move |j| (i, j))) {
            let coupling = couplings[(j, i)];
            if is_negligible(coupling, [values[i], values[j]]) {
                continue;
            }
            let tan = smaller_root((values[i] - values[j]) / (2.0 * coupling));
            let rotation = Rotation::clearing(1.0, tan);
            values[i] += tan * coupling;
            values[j] -= tan * coupling;
            couplings[(i, j)] = 0.0;
            couplings[(j, i)] = 0.0;
            rotation.apply(couplings.as_mut(), i, j);
            rotation.apply(u.as_mut(), i, j);
            for k in 0..n {
                couplings[(i, k)] = couplings[(k, i)];
                couplings[(j, k)] = couplings[(k, j)];
            }
            has_turned = true;
        }
        if !has_turned {
            return Some(Found { values: values.into_iter().map(c64::from).collect(), u, v: None });
        }
    }
    None
}

/// True if an entry of a symmetric matrix is only rounding beside the `diagonal` entries of its row and its column.
fn is_negligible(coupling: f64, diagonal: [f64; 2]) -> bool {
    let bound = f64::EPSILON / 2.0 * diagonal[0].abs().sqrt() * diagonal[1].abs().sqrt();
    coupling.abs() <= bound.max(NEGLIGIBLE)
}

/// Of `t² + 2·ratio·t = 1`. It is the tangent of the rotation that diagonalizes `[a b; b c]`, if `ratio = (a - c)/2b`.
fn smaller_root(ratio: f64) -> f64 {
    (ratio + ratio.hypot(1.0).copysign(ratio)).recip()
}

impl Band<'_> {
    /// Repeats `step` on each block, from its larger end, until it names an entry beside the diagonal to drop.
    fn diagonalize(mut self, step: fn(&mut Band) -> Option<usize>) -> Option<()> {
        let n = self.diagonal.len();
        let mut blocks = Vec::from_iter(std::iter::once(0..n));
        while let Some(block) = blocks.pop() {
            if block.len() < 2 {
                continue;
            }
            let (first, last) = (block.start, block.end - 1);
            let is_rising = self.diagonal[first].abs() + self.beside[first].abs()
                < self.diagonal[last].abs() + self.beside[last - 1].abs();
            let mut part = Band {
                diagonal: &mut self.diagonal[block.clone()],
                beside: &mut self.beside[first..last],
                left: self.left.rb_mut().get_mut(.., block.clone()),
                right: self.right.rb_mut().get_mut(.., block),
            };
            if is_rising {
                part = part.flipped();
            }
            let mut cut = (0..30 * n.max(10)).find_map(|_| step(&mut part))?;
            if is_rising {
                cut = part.flipped().beside.len() - 1 - cut;
            }
            blocks.extend([first..first + cut + 1, first + cut + 1..last + 1]);
        }
        Some(())
    }

    /// The transpose, with its rows and columns in the reverse order.
    fn flipped(self) -> Self {
        self.diagonal.reverse();
        self.beside.reverse();
        Self { left: self.right.reverse_cols_mut(), right: self.left.reverse_cols_mut(), ..self }
    }
}

/// `μ₀ = |d₀|` and `μᵢ₊₁ = |dᵢ₊₁|·μᵢ / (μᵢ + |eᵢ|)`. Their least is the least singular value to within `√n`.
fn lower_bounds(d: &[f64], e: &[f64]) -> impl Iterator<Item = f64> {
    let rest = d[1..].iter().zip(e).scan(d[0].abs(), |bound, (d, e)| {
        *bound = if *e == 0.0 { d.abs() } else { d.abs() * (*bound / (*bound + e.abs())) };
        Some(*bound)
    });
    std::iter::once(d[0].abs()).chain(rest)
}

/// Finds an entry whose loss changes no singular value by more than rounding, or else sweeps once (Demmel and Kahan,
/// 1990).
fn bidiagonal_step(band: &mut Band) -> Option<usize> {
    const TOLERANCE: f64 = 8.0 * f64::EPSILON;
    let (d, e) = (&*band.diagonal, &*band.beside);
    let last = e.len();
    if e[last - 1].abs() <= TOLERANCE * d[last].abs() {
        return Some(last - 1);
    }
    let mut least = f64::INFINITY;
    for (i, bound) in lower_bounds(d, e).enumerate() {
        if i < last && e[i].abs() <= (TOLERANCE * bound).max(NEGLIGIBLE) {
            return Some(i);
        }
        least = least.min(bound);
    }
    // A shift brings errors of the size of the largest value.
    let size = largest(d).max(largest(e));
    if 100.0 * d.len() as f64 * least <= size {
        sweep_without_shift(band);
    } else {
        let [a, b, c] = [d[last - 1], e[last - 1], d[last]].map(|x| x.abs() / size);
        let shift = smaller_value(a, b, c) * size;
        let start = [(d[0].abs() - shift) * (d[0].signum() + shift / d[0]), e[0]];
        let Band { diagonal, beside, left, right } = band;
        sweep(diagonal, beside, 0..last, start, left.rb_mut(), right.rb_mut());
    }
    None
}

/// A sweep with the shift 0, arranged so that it subtracts nothing.
fn sweep_without_shift(band: &mut Band) {
    let Band { diagonal: d, beside: e, left: u, right: v } = band;
    let (mut left, mut right) = (Rotation::IDENTITY, Rotation::IDENTITY);
    let last = e.len();
    for i in 0..last {
        right = Rotation::clearing(d[i] * right.cos, e[i]);
        if i > 0 {
            e[i - 1] = left.sin * right.length;
        }
        left = Rotation::clearing(left.cos * right.length, d[i + 1] * right.sin);
        d[i] = left.length;
        right.apply(v.rb_mut(), i, i + 1);
        left.apply(u.rb_mut(), i, i + 1);
    }
    let rest = d[last] * right.cos;
    d[last] = rest * left.cos;
    e[last - 1] = rest * left.sin;
}

/// Finds an entry that is only rounding beside its two diagonal neighbours, or else sweeps once with Wilkinson's shift.
fn tridiagonal_step(band: &mut Band) -> Option<usize> {
    let Band { diagonal: d, beside: e, left, right } = band;
    let last = e.len();
    if let Some(cut) = (0..last).rfind(|i| is_negligible(e[*i], [d[*i], d[i + 1]])) {
        return Some(cut);
    }
    let ratio = (d[last - 1] - d[last]) / (2.0 * e[last - 1]);
    let shift = d[last] - e[last - 1] * smaller_root(ratio);
    // `moved` is what the last rotation took from the next diagonal entry, which keeps the trace exact.
    let (mut pivot, mut moved) = (d[0] - shift, 0.0);
    let mut rotation = Rotation { cos: 1.0, sin: 1.0, length: 0.0 };
    for i in 0..last {
        let coupling = rotation.cos * e[i];
        rotation = Rotation::clearing(pivot, rotation.sin * e[i]);
        if i > 0 {
            e[i - 1] = rotation.length;
        }
        let entry = d[i] - moved;
        let mixed = (d[i + 1] - entry) * rotation.sin + 2.0 * rotation.cos * coupling;
        moved = rotation.sin * mixed;
        d[i] = entry + moved;
        pivot = rotation.cos * mixed - coupling;
        rotation.apply(left.rb_mut(), i, i + 1);
        rotation.apply(right.rb_mut(), i, i + 1);
    }
    d[last] -= moved;
    e[last - 1] = pivot;
    None
}
