//! Francis's QR iteration with two implicit shifts (Golub and Van Loan, Matrix Computations, section 7.5).
//!
//! faer has the iteration, but does not give out the Schur form that it arrives at.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::hessenberg::{hessenberg_in_place, hessenberg_in_place_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_right_in_place_scratch as apply_scratch,
    apply_block_householder_sequence_on_the_right_in_place_with_conj as apply_reflections,
};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::prelude::*;
use faer::{Conj, Par};
use pulp::{Simd, WithSimd};

use super::{principal_sqrt, rotate};
use crate::field::Field;
use crate::householder::reflector;
use crate::matrix::zeros;
use crate::structure::LargeFirst;
use crate::{Fault, Result};

/// After this many sweeps without a deflation, one sweep takes other shifts.
const EXCEPTIONAL_EVERY: usize = 10;

/// Beside a matrix of size 1, an entry below this is taken for 0.
const NEGLIGIBLE: f64 = 1e-290;

/// `A = Q·H·Q†`, where `H` is zero below its first subdiagonal.
struct Hessenberg<T> {
    q: Mat<T>,
    h: Mat<T>,
}

/// The `Q` and `T` of `a`, whose largest entries are of size 1.
pub(super) fn schur<T: Field>(mut a: Mat<T>) -> Result<(Mat<c64>, Mat<c64>)> {
    let order = LargeFirst::sort(&mut a);
    let mut form = Hessenberg::of(a.as_ref());
    form.iterate()?;
    if let Some(order) = order {
        order.undo(form.q.as_mut());
    }
    let (mut q, mut t) = (form.q.map(|x| x.wide()), form.h.map(|x| x.wide()));
    for k in 1..t.nrows() {
        if t[(k, k - 1)] != c64::ZERO {
            let Eigensystem { values, first_vector } = Eigensystem::of(t.submatrix(k - 1, k - 1, 2, 2));
            rotate(&mut q, &mut t, k - 1, first_vector, values);
        }
    }
    Ok((q, t))
}

impl<T: Field> Hessenberg<T> {
    fn of(a: MatRef<T>) -> Self {
        let n = a.nrows();
        let (mut q, mut h) = (zeros::<T>(n, n), zeros(n, n));
        q.diagonal_mut().fill(T::of(1.0));
        h.copy_from(a);
        if n > 2 {
            let width = recommended_block_size::<T>(n - 1, n - 1);
            let mut factors = Mat::zeros(width, n - 1);
            let scratch = hessenberg_in_place_scratch::<T>(n, width, Par::Seq, default());
            let mut memory = MemBuffer::new(scratch.or(apply_scratch::<T>(n - 1, width, n - 1)));
            let stack = MemStack::new(&mut memory);
            hessenberg_in_place(h.as_mut(), factors.as_mut(), Par::Seq, stack, default());
            let reflections = h.get(1.., ..n - 1);
            apply_reflections(reflections, factors.as_ref(), Conj::No, q.get_mut(1.., 1..), Par::Seq, stack);
            (0..n - 2).for_each(|j| h.get_mut(j + 2.., j).fill(T::of(0.0)));
        }
        Self { q, h }
    }

    /// Sweeps until the diagonal blocks of `H` have at most two rows.
    fn iterate(&mut self) -> Result {
        let n = self.h.nrows();
        let mut end = n;
        let mut sweeps = 0;
        while end > 0 {
            let start = (1..end).rfind(|k| self.deflates(*k)).unwrap_or(0);
            if start > 0 {
                self.h[(start, start - 1)] = T::of(0.0);
            }
            if end - start <= 2 {
                (end, sweeps) = (start, 0);
                continue;
            }
            sweeps += 1;
            if sweeps > 30 * n.max(10) {
                return Err(Fault::NoConvergence.into());
            }
            let shifts = self.shifts(start..end, sweeps);
            self.sweep(start..end, shifts);
        }
        Ok(())
    }

    fn entry(&self, i: usize, j: usize) -> c64 {
        self.h[(i, j)].wide()
    }

    fn size(&self, i: usize, j: usize) -> f64 {
        self.entry(i, j).l1_norm()
    }

    /// True if the entry left of `H[k,k]` may be dropped. The second test keeps the small eigenvalues of a graded
    /// matrix (Ahues and Tisseur, 1997).
    fn deflates(&self, k: usize) -> bool {
        let below = self.size(k, k - 1);
        let mut neighbours = self.size(k - 1, k - 1) + self.size(k, k);
        if neighbours == 0.0 {
            let subdiagonal = [k - 1, k + 1].into_iter().filter(|i| (1..self.h.nrows()).contains(i));
            neighbours = subdiagonal.map(|i| self.size(i, i - 1)).sum();
        }
        if below > f64::EPSILON * neighbours {
            return below <= NEGLIGIBLE;
        }
        let above = self.size(k - 1, k);
        let gap = (self.entry(k - 1, k - 1) - self.entry(k, k)).l1_norm();
        let scale = (below + above + gap + self.size(k, k)).max(NEGLIGIBLE);
        below * (above / scale) <= (f64::EPSILON * self.size(k, k) * (gap / scale)).max(NEGLIGIBLE)
    }

    /// The eigenvalues of the last two rows of the `active` block. They stall on some matrices, such as a cyclic
    /// shift, so now and then a pair of the right size at an odd angle takes their place.
    fn shifts(&self, active: Range<usize>, sweeps: usize) -> [c64; 2] {
        let last = active.end - 1;
        if sweeps.is_multiple_of(EXCEPTIONAL_EVERY) {
            let is_at_top = (sweeps / EXCEPTIONAL_EVERY) % 2 == 1;
            let (corner, row) = if is_at_top { (active.start, active.start + 2) } else { (last, last) };
            let radius = self.size(row, row - 1) + self.size(row - 1, row - 2);
            return [0.66, -0.66].map(|im| self.entry(corner, corner) + c64::new(0.75, im) * radius);
        }
        let values = Eigensystem::of(self.h.submatrix(last - 1, last - 1, 2, 2)).values;
        // Of two real values, the one that belongs to the last row is taken twice.
        if T::IS_REAL && values[0].im == 0.0 { [values[1]; 2] } else { values }
    }

    /// The direction of the first column of `(H - s₁)·(H - s₂)`, for the block that starts at `k`.
    fn first_column(&self, k: usize, shifts: [c64; 2]) -> [T; 3] {
        let [first, second] = shifts.map(|shift| self.entry(k, k) - shift);
        let scale = second.l1_norm() + self.size(k + 1, k);
        let below = self.entry(k + 1, k) / scale;
        let column = [
            below * self.entry(k, k + 1) + first * (second / scale),
            below * (first + (self.entry(k + 1, k + 1) - shifts[1])),
            below * self.entry(k + 2, k + 1),
        ];
        let length = column.iter().map(|x| x.l1_norm()).sum::<f64>().max(f64::MIN_POSITIVE);
        column.map(|x| T::narrow(x / length))
    }

    /// True if a sweep with this first `column` may start at row `k`, since what it would leave below the subdiagonal
    /// is only rounding. Small subdiagonal entries higher up would blur the shifts.
    fn may_start_at(&self, k: usize, column: [T; 3]) -> bool {
        let [head, second, third] = column.map(|x| x.wide().l1_norm());
        let diagonal = self.size(k - 1, k - 1) + self.size(k, k) + self.size(k + 1, k + 1);
        self.size(k, k - 1) * (second + third) <= f64::EPSILON * head * diagonal
    }

    /// Makes a bulge from the `shifts`, and chases it off the end of the `active` block.
    fn sweep(&mut self, active: Range<usize>, shifts: [c64; 2]) {
        let may_start = |k: &usize| self.may_start_at(*k, self.first_column(*k, shifts));
        let first = (active.start + 1..active.end - 2).rfind(may_start).unwrap_or(active.start);
        let mut v = self.first_column(first, shifts);
        for k in first..active.end - 1 {
            let len = 3.min(active.end - k);
            if k > first {
                let bulge = &mut self.h.col_as_slice_mut(k - 1)[k..k + len];
                v[..len].copy_from_slice(bulge);
                bulge.fill(T::of(0.0));
            }
            let (tau, beta) = reflector(&mut v[..len]);
            if k > first {
                self.h[(k, k - 1)] = T::of(beta);
            } else if k > active.start {
                self.h[(k, k - 1)] *= T::of(1.0) - tau.star();
            }
            let rows = active.end.min(k + 4);
            let arch = tensorhlo_machine::vectors();
            if len == 3 {
                arch.dispatch(Reflection { form: self, k, rows, v, tau });
            } else {
                arch.dispatch(Reflection { form: self, k, rows, v: [v[0], v[1]], tau });
            }
        }
    }
}

/// `H ← P†·H·P` and `Q ← Q·P`, where `P = I - τ·v·v†` acts on the `N` indices from `k` on, and `v` starts with 1.
struct Reflection<'a, T, const N: usize> {
    form: &'a mut Hessenberg<T>,
    k: usize,
    /// Below these rows, the columns that `P` mixes are zero.
    rows: usize,
    v: [T; N],
    tau: T,
}

impl<T: Field, const N: usize> WithSimd for Reflection<'_, T, N> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { form: Hessenberg { q, h }, k, rows, v, tau } = self;
        let v_star = v.map(T::star);
        let left_factors = v.map(|v| -tau.star() * v);
        for j in k..h.ncols() {
            let x = &mut h.col_as_slice_mut(j)[k..k + N];
            let dot = (1..N).fold(x[0], |sum, i| sum + v_star[i] * x[i]);
            (0..N).for_each(|i| x[i] += left_factors[i] * dot);
        }
        let right_factors = v_star.map(|v| -tau * v);
        mix_columns(simd, h.submatrix_mut(0, k, rows, N), v, right_factors);
        mix_columns(simd, q.subcols_mut(k, N), v, right_factors);
    }
}

/// Adds `factors[i]` times `matrix·v` to column `i`. `v` starts with 1.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "a row is read across all columns")]
fn mix_columns<T: Field, S: Simd, const N: usize>(simd: S, matrix: MatMut<T>, v: [T; N], factors: [T; N]) {
    let rows = matrix.nrows();
    let lanes = size_of::<T::Vector<S>>() / size_of::<T>();
    let whole = rows - rows % lanes;
    let mut each = matrix.try_as_col_major_mut().expect("columns are contiguous").col_iter_mut();
    let mut columns: [&mut [T]; N] =
        std::array::from_fn(|_| each.next().expect("there are N").as_slice_mut());
    for row in whole..rows {
        let dot = (1..N).fold(columns[0][row], |sum, i| sum + columns[i][row] * v[i]);
        (0..N).for_each(|i| columns[i][row] += factors[i] * dot);
    }
    let vectors =
        columns.each_mut().map(|column| bytemuck::cast_slice_mut::<T, T::Vector<S>>(&mut column[..whole]));
    // No closure may hold a vector operation, since it would be compiled without the vector instructions.
    let mut wide_v = [T::splat(simd, v[0]); N];
    let mut wide_factors = wide_v;
    for i in 0..N {
        wide_v[i] = T::splat(simd, v[i]);
        wide_factors[i] = T::splat(simd, factors[i]);
    }
    for row in 0..whole / lanes {
        let mut dot = vectors[0][row];
        for i in 1..N {
            dot = T::mul_add::<S, false>(simd, [wide_v[i], vectors[i][row], dot]);
        }
        for i in 0..N {
            vectors[i][row] = T::mul_add::<S, false>(simd, [wide_factors[i], dot, vectors[i][row]]);
        }
    }
}

/// Of a 2×2 matrix that is not upper triangular.
struct Eigensystem {
    /// Each is the nearer to its own diagonal entry.
    values: [c64; 2],
    first_vector: [c64; 2],
}

impl Eigensystem {
    /// For `[a b; c d]`, let `p = (a - d)/2` and `z = p ± √(p² + b·c)`, with the sign that avoids cancellation. Then the
    /// values are `a + b·c/z` and `d - b·c/z`, and `(z, c)` is a vector of the first.
    fn of<T: Field>(block: MatRef<T>) -> Self {
        let [a, b, c, d] = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|place| block[place].wide());
        let p = (a - d) / 2.0;
        let scale = p.l1_norm().max(b.l1_norm().sqrt() * c.l1_norm().sqrt());
        if scale < f64::MIN_POSITIVE {
            return Self { values: [a, d], first_vector: [c64::ZERO, c] };
        }
        let (p, coupling) = (p / scale, (b / scale) * (c / scale));
        let root = principal_sqrt(p * p + coupling);
        let z = if (p.conj() * root).re >= 0.0 { p + root } else { p - root };
        let correction = coupling / z * scale;
        let mut values = [a + correction, d - correction];
        if [a, b, c, d].iter().all(|x| x.im == 0.0) && root.im != 0.0 {
            values[0] = (a + d) / 2.0 + root * scale;
            values[1] = values[0].conj();
        }
        Self { values, first_vector: [z * scale, c] }
    }
}
