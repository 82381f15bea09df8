//! The singular values `σ` of a diagonal matrix with one full row: the roots of `1 + Σ z² / (pole² - σ²)`.

use std::array::from_fn;

use faer::prelude::*;
use pulp::{Simd, WithSimd};

use crate::matrix::zeros;

/// How many roots are sought side by side, in vector registers.
const LANES: usize = 8;

/// One root lies above each pole.
pub(super) struct Roots {
    /// They ascend from 0.
    poles: Vec<f64>,
    z: Vec<f64>,
    roots: Vec<Root>,
}

/// `σ² = origin² + offset`, where the origin is the nearest pole. So distances to the poles are accurate.
#[derive(Clone, Copy)]
struct Root {
    origin: f64,
    offset: f64,
}

impl Root {
    /// `pole² - σ²`
    #[inline(always)]
    fn below(self, pole: f64) -> f64 {
        (pole - self.origin) * (pole + self.origin) - self.offset
    }
}

impl Roots {
    pub fn new(poles: Vec<f64>, z: Vec<f64>) -> Self {
        tensorhlo_machine::vectors().dispatch(Self { poles, z, roots: Vec::new() })
    }

    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.roots.iter().map(|root| (root.origin * root.origin + root.offset).sqrt())
    }

    /// The left and right vectors of the roots from `first` on, with their rows in `order`.
    pub fn vectors(&self, order: &[usize], first: usize, with_left: bool) -> [Mat<f64>; 2] {
        let [poles, z] = [&self.poles, &self.z].map(|all| Vec::from_iter(order.iter().map(|k| all[*k])));
        tensorhlo_machine::vectors().dispatch(Vectors { poles, z, roots: &self.roots[first..], with_left })
    }

    /// The terms of the poles below each `σ` and of those above, and their slopes.
    #[inline(always)]
    fn sums<S: Simd>(&self, simd: S, origins: &[f64; LANES], offsets: &[f64; LANES]) -> [[f64; LANES]; 4] {
        let (mut results, zero) = ([[0.0; LANES]; 4], simd.splat_f64s(0.0));
        for (at, (origin, offset)) in
            S::as_simd_f64s(origins).0.iter().zip(S::as_simd_f64s(offsets).0).enumerate()
        {
            let mut sums = [zero; 4];
            for (pole, z) in self.poles.iter().zip(&self.z) {
                let (pole, z) = (simd.splat_f64s(*pole), simd.splat_f64s(z.abs()));
                let squares = simd.mul_f64s(simd.sub_f64s(pole, *origin), simd.add_f64s(pole, *origin));
                let ratio = simd.div_f64s(z, simd.sub_f64s(squares, *offset));
                for (side, part) in
                    [simd.min_f64s(ratio, zero), simd.max_f64s(ratio, zero)].into_iter().enumerate()
                {
                    sums[side] = simd.mul_add_e_f64s(z, part, sums[side]);
                    sums[2 + side] = simd.mul_add_e_f64s(part, part, sums[2 + side]);
                }
            }
            for (result, sum) in results.iter_mut().zip(sums) {
                S::as_mut_simd_f64s(result).0[at] = sum;
            }
        }
        results
    }

    /// The roots above the poles from `first` on. Each step fits one pole on either side, and solves for that.
    #[inline(always)]
    fn find<S: Simd>(&self, simd: S, first: usize, reach: f64) -> [Root; LANES] {
        let last = self.poles.len() - 1;
        let index: [usize; LANES] = from_fn(|lane| (first + lane).min(last));
        let below = index.map(|i| self.poles[i]);
        let above = index.map(|i| self.poles[(i + 1).min(last)]);
        let gaps: [f64; LANES] = from_fn(|k| {
            if index[k] < last { (above[k] - below[k]) * (above[k] + below[k]) } else { 2.0 * reach }
        });
        let (mut origins, mut offsets) = (below, gaps.map(|gap| gap / 2.0));
        // As offsets: the pole below, and the bounds of the root.
        let (mut start, mut low, mut high) = ([0.0; LANES], [0.0; LANES], gaps);
        for step in 0..100 {
            let [left, right, left_slope, right_slope] = self.sums(simd, &origins, &offsets);
            let mut are_done = true;
            for k in 0..LANES {
                let value = 1.0 + left[k] + right[k];
                if step == 0 && value < 0.0 && index[k] < last {
                    (origins[k], offsets[k], start[k], high[k]) = (above[k], -offsets[k], -gaps[k], 0.0);
                }
                (low[k], high[k]) = if value < 0.0 { (offsets[k], high[k]) } else { (low[k], offsets[k]) };
                let (p, q) = (start[k], start[k] + gaps[k]);
                let (to_p, to_q) = (p - offsets[k], q - offsets[k]);
                let (s, t) = (left_slope[k] * to_p * to_p, right_slope[k] * to_q * to_q);
                let c = value - left_slope[k] * to_p - right_slope[k] * to_q;
                let (a, b) = (c * (p + q) + s + t, s * q + t * p);
                let root = (a * a - 4.0 * b * c).abs().sqrt();
                let next = if a > 0.0 { 2.0 * b / (a + root) } else { (a - root) / (2.0 * c) };
                let rounding = f64::EPSILON
                    * (2.0 * (1.0 + right[k] - left[k])
                        + offsets[k].abs() * (left_slope[k] + right_slope[k]));
                let is_done =
                    value.abs() <= rounding || high[k] - low[k] <= 4.0 * f64::EPSILON * offsets[k].abs();
                if !is_done {
                    offsets[k] =
                        if low[k] < next && next < high[k] { next } else { (low[k] + high[k]) / 2.0 };
                }
                are_done &= is_done;
            }
            if are_done {
                break;
            }
        }
        from_fn(|k| Root { origin: origins[k], offset: offsets[k] })
    }
}

impl WithSimd for Roots {
    type Output = Self;

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) -> Self {
        let (n, reach) = (self.poles.len(), self.z.iter().map(|z| z * z).sum());
        for first in (0..n).step_by(LANES) {
            self.roots.extend(self.find(simd, first, reach).into_iter().take(n - first));
        }
        // The vectors are orthogonal only with the `z` for which these roots are exact (Löwner's formula).
        let mut squares = vec![1.0; n];
        for (root, own) in self.roots.iter().zip(&self.poles) {
            for (square, pole) in squares.iter_mut().zip(&self.poles) {
                let gap = (pole - own) * (pole + own);
                *square *= root.below(*pole) / if gap == 0.0 { -1.0 } else { gap };
            }
        }
        self.z.iter_mut().zip(squares).for_each(|(z, square)| *z = square.abs().sqrt().copysign(*z));
        self
    }
}

struct Vectors<'a> {
    poles: Vec<f64>,
    z: Vec<f64>,
    roots: &'a [Root],
    with_left: bool,
}

impl WithSimd for Vectors<'_> {
    type Output = [Mat<f64>; 2];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> [Mat<f64>; 2] {
        let Self { poles, z, roots, with_left } = self;
        let [mut left, mut right] =
            [with_left, true].map(|is_wanted| zeros(poles.len() * usize::from(is_wanted), roots.len()));
        for (k, root) in roots.iter().enumerate() {
            let (u, v) = (left.col_as_slice_mut(k), right.col_as_slice_mut(k));
            for ((v, z), pole) in v.iter_mut().zip(&z).zip(&poles) {
                *v = z / root.below(*pole);
            }
            for ((u, v), pole) in u.iter_mut().zip(&*v).zip(&poles) {
                *u = if *pole == 0.0 { -1.0 } else { pole * v };
            }
            for vector in [u, v] {
                let ((whole, rest), mut squares) = (S::as_simd_f64s(vector), simd.splat_f64s(0.0));
                for x in whole {
                    squares = simd.mul_add_e_f64s(*x, *x, squares);
                }
                let factor =
                    rest.iter().fold(simd.reduce_sum_f64s(squares), |sum, x| sum + x * x).sqrt().recip();
                for x in vector {
                    *x *= factor;
                }
            }
        }
        [left, right]
    }
}
