//! The SVD of a real bidiagonal matrix, by divide and conquer (Gu and Eisenstat, 1995).
//!
//! A *part* has some rows of the matrix and one column more, so its `V` ends in a null vector. Two parts and the row
//! between them are joined into one whose matrix is diagonal but for one row, `z`.

pub(super) mod rotations;
mod secular;

use faer::Accum;
use faer::prelude::*;

use self::rotations::{Rotation, iterate};
use self::secular::Roots;
use crate::matrix::{largest, multiply, threads, zeros};

/// Parts of up to this many rows are solved by rotations.
const LEAF: usize = 12;

/// Which vectors to compute.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sides {
    Neither,
    Right,
    Both,
}

/// Without vectors, `u` has no rows, and `v` only its first and its last.
struct Part<'a> {
    /// Becomes the values, in no order.
    diagonal: &'a mut [f64],
    above: &'a mut [f64],
    u: MatMut<'a, f64>,
    v: MatMut<'a, f64>,
    sides: Sides,
}

/// The values, `U` and `V`. Only the vectors of the `wanted` largest values are sure to be right.
pub(super) fn svd(
    mut diagonal: Vec<f64>,
    mut above: Vec<f64>,
    sides: Sides,
    wanted: usize,
) -> (Vec<f64>, [Mat<f64>; 2]) {
    let n = diagonal.len();
    above.resize(n, 0.0);
    let mut u = zeros(if sides == Sides::Both { n } else { 0 }, n);
    let mut v = zeros(if sides == Sides::Neither { 2 } else { n + 1 }, n + 1);
    Part { diagonal: &mut diagonal, above: &mut above, u: u.as_mut(), v: v.as_mut(), sides }.solve(wanted);
    v.truncate(if sides == Sides::Neither { 0 } else { n }, n);
    (diagonal, [u, v])
}

impl Part<'_> {
    fn solve(&mut self, wanted: usize) {
        let (n, sides) = (self.diagonal.len(), self.sides);
        if n <= LEAF {
            self.u.rb_mut().diagonal_mut().fill(1.0);
            let last = self.v.nrows() - 1;
            (0..last).for_each(|i| self.v[(i, i)] = 1.0);
            self.v[(last, n)] = 1.0;
            return iterate(self.diagonal, self.above, self.u.rb_mut(), self.v.rb_mut());
        }
        let middle = n / 2;
        let [(top_diagonal, bottom_diagonal), (top_above, bottom_above)] =
            [&mut *self.diagonal, &mut *self.above].map(|x| x.split_at_mut(middle));
        let (top_u, bottom_u) = blocks(self.u.rb_mut(), middle + 1, sides == Sides::Both);
        let (top_v, bottom_v) = blocks(self.v.rb_mut(), middle + 1, sides != Sides::Neither);
        let top_u = top_u.submatrix_mut(0, 0, if sides == Sides::Both { middle } else { 0 }, middle);
        let top = Part { diagonal: top_diagonal, above: top_above, u: top_u, v: top_v, sides };
        let bottom = Part {
            diagonal: &mut bottom_diagonal[1..],
            above: &mut bottom_above[1..],
            u: bottom_u,
            v: bottom_v,
            sides,
        };
        tensorhlo_machine::map([top, bottom], threads::<f64>(500 * n * n), |mut half| half.solve(n));
        self.join(middle, wanted);
    }

    fn join(&mut self, middle: usize, wanted: usize) {
        let (n, row) =
            (self.diagonal.len(), [std::mem::take(&mut self.diagonal[middle]), self.above[middle]]);
        let scale = largest(self.diagonal).max(largest(&row));
        // The rows of `v` that belong to the top part.
        let cut = if self.sides == Sides::Neither { 1 } else { middle + 1 };
        let entry = |j: usize| {
            let (at, factor) = if j <= middle { (cut - 1, row[0]) } else { (cut, row[1]) };
            // With two rows, the inner ones of both parts are needed no longer.
            let inner = if self.sides == Sides::Neither {
                std::mem::take(&mut self.v[(1 - at, j)])
            } else {
                self.v[(at, j)]
            };
            inner * (factor / scale)
        };
        let mut z = Vec::from_iter((0..=n).map(entry));
        if self.sides == Sides::Both {
            self.u[(middle, middle)] = 1.0;
        }
        if scale == 0.0 {
            return;
        }
        let rotation = Rotation::clearing(z[middle], z[n]);
        rotation.apply(self.v.rb_mut(), middle, n);
        z[middle] = rotation.length;
        let mut poles = Vec::from_iter(self.diagonal.iter().map(|value| value / scale));
        let (live, halves) = self.deflate(middle, &mut poles, &mut z);
        let [live_poles, live_z] = [&poles, &z].map(|all| Vec::from_iter(live.iter().map(|j| all[*j])));
        let roots = Roots::new(live_poles, live_z);

        // The columns that reach into the top half come first, and those that reach into the bottom half last.
        let mut order = Vec::from_iter(0..live.len());
        order.sort_by_key(|k| halves[live[*k]]);
        let starts =
            [Halves::Both, Halves::Bottom].map(|from| order.partition_point(|k| halves[live[*k]] < from));
        let dead = Vec::from_iter((0..n).filter(|j| z[*j] == 0.0));
        let first = live.len().saturating_sub(wanted);
        let [left, right] = roots.vectors(&order, first, self.sides == Sides::Both);
        for (side, vectors, cut) in [(&mut self.u, left, middle + 1), (&mut self.v, right, cut)] {
            let cut = cut.min(side.nrows());
            let (top, bottom) = side.rb_mut().split_at_row_mut(cut);
            for (mut half, used) in [(top, 0..starts[1]), (bottom, starts[0]..live.len())]
                .into_iter()
                .filter(|(half, _)| half.nrows() > 0)
            {
                let columns = order[used.clone()].iter().map(|k| &live[*k]).chain(&dead);
                let mut old = zeros(half.nrows(), used.len() + dead.len());
                old.col_iter_mut()
                    .zip(columns)
                    .for_each(|(mut column, j)| column.copy_from(half.rb().col(*j)));
                let (mixed, unchanged) = old.split_at_col(used.len());
                half.rb_mut().get_mut(.., live.len()..n).copy_from(unchanged);
                let target = half.get_mut(.., first..live.len());
                multiply(target, Accum::Replace, mixed, vectors.get(used, ..), 1.0);
            }
        }
        let values = roots.values().map(|value| value * scale).chain(dead.iter().map(|j| self.diagonal[*j]));
        self.diagonal.copy_from_slice(&Vec::from_iter(values));
    }

    /// Makes `z` zero wherever a value stays as it is. Returns the other columns by ascending value, and where each
    /// column has entries.
    fn deflate(&mut self, middle: usize, poles: &mut [f64], z: &mut [f64]) -> (Vec<usize>, Vec<Halves>) {
        let tolerance = 4.0 * f64::EPSILON;
        let mut halves =
            Vec::from_iter((0..poles.len()).map(|j| if j < middle { Halves::Top } else { Halves::Bottom }));
        (halves[middle], z[middle]) = (Halves::Both, z[middle].max(tolerance));
        let mut ascending = Vec::from_iter((0..poles.len()).filter(|j| *j != middle));
        ascending.sort_by(|a, b| poles[*a].total_cmp(&poles[*b]));
        let mut live = vec![middle];
        for j in ascending {
            if z[j].abs() <= tolerance {
                z[j] = 0.0;
                continue;
            }
            poles[j] = poles[j].max(tolerance / 2.0);
            if let Some(before) =
                live.pop_if(|before| *before != middle && poles[j] - poles[*before] <= tolerance)
            {
                let rotation = Rotation::clearing(z[j], z[before]);
                [&mut self.u, &mut self.v]
                    .into_iter()
                    .for_each(|side| rotation.apply(side.rb_mut(), j, before));
                (z[j], z[before]) = (rotation.length, 0.0);
                if halves[before] != halves[j] {
                    halves[j] = Halves::Both;
                }
            }
            live.push(j);
        }
        (live, halves)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Halves {
    Top,
    Both,
    Bottom,
}

/// The columns before `cut` and the rest; if `matrix` is whole, only their own rows.
fn blocks(matrix: MatMut<f64>, cut: usize, is_whole: bool) -> (MatMut<f64>, MatMut<f64>) {
    if !is_whole {
        return matrix.split_at_col_mut(cut);
    }
    let (top, _, _, bottom) = matrix.split_at_mut(cut, cut);
    (top, bottom)
}
