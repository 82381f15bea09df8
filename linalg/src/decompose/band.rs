//! An SVD with few vectors, in two stages: to a band by matrix products, and from there to a bidiagonal in the cache.
//!
//! The usual reduction reads the whole matrix once for every column. This one is as accurate, and faster
//! once the matrix leaves the cache, but each vector costs twice as much on the way back.

use faer::prelude::*;

use super::{Found, Wanted};
use crate::array::by_columns;
use crate::field::Field;
use crate::householder::{Columns, Panel, Unitary, reflector};
use crate::matrix::{for_each, pieces};
use crate::structure::Pattern;

/// The diagonals of the band above the main one.
const WIDTH: usize = 32;

/// `a` has at least as many rows as columns, and stems from an operand with the pattern `source`.
pub(super) fn singular<T: Field>(source: Pattern, a: MatRef<T>, wanted: Wanted) -> Found<T> {
    let ((rows, n), mut a) = (a.shape(), by_columns(a));
    let [left, right] = to_band(&mut a, WIDTH);
    let (diagonal, above, [inner_left, inner_right]) = to_bidiagonal(a.as_ref(), WIDTH);
    let Found { values, u, v } = wanted.of_bidiagonal(source, diagonal, above);
    let v = v.map(|v| right.times(n, inner_right.times(v.as_ref()).as_ref()));
    Found { values, u: left.times(rows, inner_left.times(u.as_ref()).as_ref()), v }
}

/// Leaves `width` diagonals above the main one, and returns what was taken off on each side.
fn to_band<T: Field>(a: &mut Mat<T>, width: usize) -> [Unitary<T>; 2] {
    let (n, mut left, mut right) = (a.ncols(), Vec::new(), Vec::new());
    for start in (0..n).step_by(width) {
        let (columns, mut rest) = a.get_mut(start.., start..).split_at_col_mut(width.min(n - start));
        let panel = Panel::of(columns);
        panel.apply(rest.rb_mut(), true);
        left.push(panel);
        // Fewer columns than this lie inside the band already, but for a corner.
        let count = width.min(rest.ncols());
        if count > 0 {
            let (mut top, bottom) = rest.split_at_row_mut(count);
            let mut adjoint = top.rb().adjoint().to_owned();
            let panel = Panel::of(adjoint.as_mut());
            top.copy_from(adjoint.adjoint());
            panel.apply_on_the_right(bottom);
            right.push(panel);
        }
    }
    [Unitary(left), Unitary(right)]
}

/// The reflections of one side. Sweep `s` has one for each `width` rows from `s + 1` on, with `τ` in place of the 1.
struct Sweeps<T> {
    width: usize,
    sweeps: Vec<Vec<T>>,
}

/// Clears one row after the other, and chases the bulge that each leaves down the band. Returns the two diagonals.
fn to_bidiagonal<T: Field>(a: MatRef<T>, width: usize) -> (Vec<f64>, Vec<f64>, [Sweeps<T>; 2]) {
    // Each column has room for the band and for a bulge on either side of it.
    let (n, stride) = (a.ncols(), 3 * width);
    let at = |i: usize, j: usize| j * stride + i + 2 * width;
    let mut band = vec![T::of(0.0); at(n, n + 1)];
    (0..n).for_each(|j| (j.saturating_sub(width)..=j).for_each(|i| band[at(i, j)] = a[(i, j)]));
    let mut sides = [(); 2].map(|()| Sweeps { width, sweeps: Vec::new() });
    for sweep in 0..n - 1 {
        let [mut left, mut right] = [(); 2].map(|()| vec![T::of(0.0); n - sweep - 1]);
        let mut row = sweep;
        for (first, (u, v)) in
            (sweep + 1..).step_by(width).zip(left.chunks_mut(width).zip(right.chunks_mut(width)))
        {
            let (len, end) = (v.len(), first + v.len());
            v.iter_mut()
                .zip(first..)
                .for_each(|(v, j)| *v = std::mem::replace(&mut band[at(row, j)], T::of(0.0)).star());
            let (tau, beta) = reflector(v);
            band[at(row, first)] = T::of(beta);
            // One more row makes whole vectors. It lies below the bulge, so it is 0 in these columns.
            let data = &mut band[at(row + 1, first)..];
            Columns { data, stride, len: end - row, count: len }.reflect_right(v, tau);
            v[0] = tau;

            u.swap_with_slice(&mut band[at(first, first)..][..len]);
            let (tau, beta) = reflector(u);
            band[at(first, first)] = T::of(beta);
            let data = &mut band[at(first, first + 1)..];
            Columns { data, stride, len, count: (end + width).min(n) - first - 1 }
                .reflect_left(u, tau.star());
            (u[0], row) = (tau, first);
        }
        sides[0].sweeps.push(left);
        sides[1].sweeps.push(right);
    }
    let diagonal = |above: usize| (above..n).map(|j| band[at(j - above, j)].wide().re).collect();
    (diagonal(0), diagonal(1), sides)
}

impl<T: Field> Sweeps<T> {
    /// The product of the reflections, times `x`.
    fn times(&self, x: MatRef<f64>) -> Mat<T> {
        let (n, mut result) = (x.nrows(), Mat::zeros(x.nrows(), x.ncols()));
        // Some columns at a time, as the rows of their adjoint, fill the vector registers.
        let count = 256 / size_of::<T>();
        let block = |(number, mut out): (usize, MatMut<T>)| {
            let x = x.subcols(number * count, out.ncols());
            let len = x.ncols().next_multiple_of(count / 4);
            let mut data = vec![T::of(0.0); len * n];
            (0..n).for_each(|i| (0..x.ncols()).for_each(|j| data[i * len + j] = T::of(x[(i, j)])));
            let mut v = vec![T::of(1.0); self.width];
            // A reflection overlaps only its own and the next place of earlier sweeps. So a group of sweeps can go
            // down the rows together, while those are in the cache.
            for (group, sweeps) in self.sweeps.chunks(self.width).enumerate().rev() {
                for offset in (0..sweeps[0].len()).step_by(self.width) {
                    for (k, sweep) in
                        sweeps.iter().enumerate().rev().filter(|(_, sweep)| offset < sweep.len())
                    {
                        let stored = &sweep[offset..(offset + self.width).min(sweep.len())];
                        let (v, first) = (&mut v[..stored.len()], group * self.width + k + 1 + offset);
                        v[1..].copy_from_slice(&stored[1..]);
                        let data = &mut data[first * len..];
                        Columns { data, stride: len, len, count: v.len() }.reflect_right(v, stored[0].star());
                    }
                }
            }
            out.copy_from(MatRef::from_row_major_slice(&data, n, len).get(.., ..x.ncols()).conjugate());
        };
        for_each(
            pieces(result.as_mut(), count).into_iter().enumerate().collect(),
            4 * n * n * x.ncols(),
            block,
        );
        result
    }
}
