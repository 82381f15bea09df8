//! Small bidiagonal matrices, by Golub and Kahan's iteration.

use std::ops::Range;

use faer::prelude::*;

use crate::matrix::largest;

#[derive(Clone, Copy)]
pub(crate) struct Rotation {
    pub cos: f64,
    pub sin: f64,
    pub length: f64,
}

impl Rotation {
    pub const IDENTITY: Self = Self { cos: 1.0, sin: 0.0, length: 0.0 };

    /// The one that takes `(x, y)` to `(length, 0)`. Both are at most about 1.
    #[inline(always)]
    pub fn clearing(x: f64, y: f64) -> Self {
        let square = x * x + y * y;
        let length = if square > 1e-290 { square.sqrt() } else { x.hypot(y) };
        if length < f64::MIN_POSITIVE {
            Self::IDENTITY
        } else {
            Self { cos: x / length, sin: y / length, length }
        }
    }

    #[inline(always)]
    fn of(self, x: f64, y: f64) -> (f64, f64) {
        (self.cos * x + self.sin * y, self.cos * y - self.sin * x)
    }

    /// Turns two columns.
    #[inline(always)]
    pub fn apply(self, matrix: MatMut<f64>, i: usize, j: usize) {
        let Some(columns) = matrix.try_as_col_major_mut().map(|matrix| matrix.two_cols_mut(i, j)) else {
            return;
        };
        for (x, y) in columns.0.as_slice_mut().iter_mut().zip(columns.1.as_slice_mut()) {
            (*x, *y) = self.of(*x, *y);
        }
    }
}

/// Turns `d` into the values of the matrix that has `e` beside it, and one column more than rows.
pub(super) fn iterate(d: &mut [f64], e: &mut [f64], mut u: MatMut<f64>, mut v: MatMut<f64>) {
    let (n, size) = (d.len(), largest(d).max(largest(e)));
    if size < f64::MIN_POSITIVE {
        return d.fill(0.0);
    }
    let (scale, tolerance) = (size.log2().floor().exp2(), f64::EPSILON / 4.0);
    d.iter_mut().chain(&mut *e).for_each(|x| *x /= scale);
    let mut extra = std::mem::take(&mut e[n - 1]);
    for j in (0..n).rev() {
        if extra == 0.0 {
            break;
        }
        let rotation = Rotation::clearing(d[j], extra);
        rotation.apply(v.rb_mut(), j, n);
        d[j] = rotation.length;
        if j > 0 {
            (e[j - 1], extra) = rotation.of(e[j - 1], 0.0);
        }
    }
    // If the steps run out, the check of the result finds it wrong.
    for _ in 0..30 * n {
        // The shift is rounded too, and cannot tell apart values that are closer than this.
        let is_small = |i: &usize| e[*i].abs() <= tolerance.max(4.0 * f64::EPSILON * d[*i].abs());
        let Some(last) = (0..n - 1).rfind(|i| !is_small(i)).map(|i| i + 1) else { break };
        let first = (0..last).rfind(is_small).map_or(0, |i| i + 1);
        e[last] = 0.0;
        if let Some(row) = (first..last).find(|i| d[*i].abs() <= tolerance) {
            // A zero on the diagonal would stop the sweep, so its row is cleared.
            let mut rest = std::mem::take(&mut e[row]);
            for j in row + 1..=last {
                let rotation = Rotation::clearing(d[j], rest);
                rotation.apply(u.rb_mut(), j, row);
                (d[j], (e[j], rest)) = (rotation.length, rotation.of(e[j], 0.0));
            }
            continue;
        }
        let shift = smaller_value(d[last - 1].abs(), e[last - 1].abs(), d[last].abs());
        let start = [(d[first] - shift) * (d[first] + shift), d[first] * e[first]];
        sweep(d, e, first..last, start, u.rb_mut(), v.rb_mut());
    }
    for (value, column) in d.iter_mut().zip(v.col_iter_mut()) {
        column.iter_mut().for_each(|x| *x *= value.signum());
        *value = value.abs() * scale;
    }
}

/// Chases a bulge along the entries `e[coupled]`. `start` is the direction of the first column of the shifted `BᵀB`.
#[inline(always)]
pub(crate) fn sweep(
    d: &mut [f64],
    e: &mut [f64],
    coupled: Range<usize>,
    start: [f64; 2],
    mut u: MatMut<f64>,
    mut v: MatMut<f64>,
) {
    let Range { start: first, end: last } = coupled;
    let [mut x, mut bulge] = start;
    for i in first..last {
        let right = Rotation::clearing(x, bulge);
        if i > first {
            e[i - 1] = right.length;
        }
        ((x, e[i]), (bulge, d[i + 1])) = (right.of(d[i], e[i]), right.of(0.0, d[i + 1]));
        let left = Rotation::clearing(x, bulge);
        d[i] = left.length;
        (x, d[i + 1]) = left.of(e[i], d[i + 1]);
        if i + 1 < last {
            (bulge, e[i + 1]) = left.of(0.0, e[i + 1]);
        }
        right.apply(v.rb_mut(), i, i + 1);
        left.apply(u.rb_mut(), i, i + 1);
    }
    e[last - 1] = x;
}

/// The smaller singular value of `[a b; 0 c]`.
pub(crate) fn smaller_value(a: f64, b: f64, c: f64) -> f64 {
    2.0 * a * c / (((a + c).powi(2) + b * b).sqrt() + ((a - c).powi(2) + b * b).sqrt())
}
