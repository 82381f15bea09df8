//! All singular values of a real bidiagonal matrix `B` by bisection, and the first vectors by inverse iteration.
//!
//! Both work on the tridiagonal matrix with a zero diagonal and the entries of `B` beside it, row by row. Its
//! eigenvalues are plus and minus the singular values, and its eigenvectors have the right ones in their even places.

use faer::prelude::*;
use pulp::{Arch, Simd, WithSimd};

use super::{Found, drivers};
use crate::householder::Unitary;
use crate::matrix::{for_each, largest, noise, product};

/// How many values are bisected side by side, in vector registers.
const LANES: usize = 16;

pub(super) fn leading(diagonal: &[f64], above: &[f64], wanted: usize) -> Option<Found<f64>> {
    let n = diagonal.len();
    let beside = Vec::from_iter((0..2 * n - 1).map(|i| [diagonal, above][i % 2][i / 2]));
    let values = bisect(&beside);
    let mut v = noise::<f64>(n, wanted, 0);
    if wanted == 0 {
        return Some(Found { values: values.into_iter().map(c64::from).collect(), u: v.clone(), v: Some(v) });
    }
    // A shift that misses by a little more than rounding amplifies all vectors of a cluster alike.
    let miss = 4.0 * f64::EPSILON * values[0].max(f64::EPSILON);
    for _ in 0..2 {
        let columns = Vec::from_iter(v.col_iter_mut().zip(&values));
        for_each(columns, 200 * n * wanted, |(column, value)| iterate(&beside, value + miss, miss, column));
        v = Unitary::of(&mut v).first_columns(n, wanted);
    }
    // Only the span is trusted. An SVD within it pairs left and right vectors, even where values are close or 0.
    let image = Mat::from_fn(n, wanted, |i, j| {
        diagonal[i] * v[(i, j)] + above.get(i).map_or(0.0, |e| e * v[(i + 1, j)])
    });
    let inner = drivers::singular(image, wanted).ok()?;
    let v = product(v.as_ref(), inner.v?.as_ref());
    Some(Found { values: values.into_iter().map(c64::from).collect(), u: inner.u, v: Some(v) })
}

/// In descending order.
fn bisect(beside: &[f64]) -> Vec<f64> {
    let (n, bound) = (beside.len().div_ceil(2), 2.0 * largest(beside).max(f64::MIN_POSITIVE));
    // Far below rounding, but enough to keep the minors from vanishing.
    let squares = Vec::from_iter(beside.iter().map(|x| (x / bound).powi(2).max(1e-36)));
    let mut values = vec![0.0; n];
    let group = |(number, values): (usize, &mut [f64])| {
        let (mut low, mut step) = ([0.0; LANES], 1.0);
        for _ in 0..f64::MANTISSA_DIGITS + 2 {
            step /= 2.0;
            let greater =
                Arch::new().dispatch(CountAbove { squares: &squares, shifts: low.map(|low| low + step) });
            for (lane, low) in low.iter_mut().enumerate() {
                *low += if greater[lane] as usize > number * LANES + lane { step } else { 0.0 };
            }
        }
        values.iter_mut().zip(low).for_each(|(value, low)| *value = low * bound);
    };
    for_each(values.chunks_mut(LANES).enumerate().collect(), 500 * n * n, group);
    values
}

/// For each of `shifts`, how many eigenvalues lie above it: the changes of sign among the leading minors.
struct CountAbove<'a> {
    squares: &'a [f64],
    shifts: [f64; LANES],
}

impl WithSimd for CountAbove<'_> {
    type Output = [u64; LANES];

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> [u64; LANES] {
        let Self { squares, shifts } = self;
        let (mut before, mut minors, mut changes) = ([1.0; LANES], shifts, [0; LANES]);
        for squares in squares.chunks(8) {
            for square in squares {
                for lane in 0..LANES {
                    let next = shifts[lane] * minors[lane] - square * before[lane];
                    changes[lane] += (next.to_bits() ^ minors[lane].to_bits()) >> 63;
                    (before[lane], minors[lane]) = (minors[lane], next);
                }
            }
            for lane in 0..LANES {
                // A power of two near the reciprocal keeps them in range.
                let exponent = (minors[lane].abs() + before[lane].abs()).to_bits() >> 52;
                let scale = f64::from_bits((2046 - exponent) << 52);
                (before[lane], minors[lane]) = (before[lane] * scale, minors[lane] * scale);
            }
        }
        changes
    }
}

/// One step for the right vector `v`, by elimination with partial pivoting. Pivots are at least a part of `miss`.
fn iterate(beside: &[f64], shift: f64, miss: f64, mut v: ColMut<f64>) {
    let len = beside.len() + 1;
    let right = |i: usize| if i.is_multiple_of(2) { v[i / 2] * miss } else { 0.0 };
    // Each row has its diagonal entry, the two after it, and its right side.
    let (mut rows, mut row) = (Vec::with_capacity(len), [-shift, beside[0], 0.0, right(0)]);
    for i in 1..=len {
        let mut next = if i < len {
            [beside[i - 1], -shift, beside.get(i).copied().unwrap_or(0.0), right(i)]
        } else {
            [0.0; 4]
        };
        if next[0].abs() > row[0].abs() {
            std::mem::swap(&mut row, &mut next);
        }
        row[0] = row[0].abs().max(miss / 64.0).copysign(row[0]).recip();
        let factor = next[0] * row[0];
        rows.push(row);
        row = [next[1] - factor * row[1], next[2] - factor * row[2], 0.0, next[3] - factor * row[3]];
    }
    let mut later = [0.0; 2];
    for (i, [reciprocal, first, second, right]) in rows.into_iter().enumerate().rev() {
        later = [(right - first * later[0] - second * later[1]) * reciprocal, later[0]];
        if i.is_multiple_of(2) {
            v[i / 2] = later[0];
        }
    }
}
