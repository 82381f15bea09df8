//! QR by Householder reflections.
//!
//! faer's own takes columns below a threshold for zero, and keeps its panels to itself, which the reduction to a
//! band needs.

mod reflect;

use faer::linalg::matmul::matmul;
use faer::prelude::*;
use faer::{Accum, Par};

pub(crate) use self::reflect::{Columns, reflector};
use crate::Result;
use crate::array::{Input, Output};
use crate::field::Field;
use crate::matrix::{scale_columns, share_columns, threads, zeros};
use crate::scaling::{larger_part, normalize};

/// Panels of up to this many columns are done column by column.
const NARROW: usize = 16;

/// The product of some reflections, as `I - V·T·V†`.
pub(crate) struct Panel<T> {
    v: Mat<T>,
    t: Mat<T>,
}

/// A product of panels. Each acts on as many of the last rows as it has.
pub(crate) struct Unitary<T>(pub Vec<Panel<T>>);

pub(crate) fn run<T: Field>(a: &Input, results: &mut [Output]) -> Result {
    let (mut r, scales) = scaled_columns::<T>(a)?;
    let mut q = Unitary::of(&mut r).first_columns(a.size().0, r.nrows());
    let signs = Vec::from_iter(r.diagonal().column_vector().iter().map(|x| x.wide().re.signum()));
    scale_columns(q.as_mut(), |j| T::of(signs[j]));
    for (j, column) in r.col_iter_mut().enumerate() {
        column.iter_mut().zip(&signs).take(j + 1).for_each(|(x, sign)| *x *= T::of(sign * scales[j]));
    }
    results[0].store(0, q.as_ref())?;
    results[1].store(0, r.as_ref())
}

/// The matrix with each column over a power of two, and those powers. `Q` does not depend on them.
fn scaled_columns<T: Field>(a: &Input) -> Result<(Mat<T>, Vec<f64>)> {
    let (matrix, scale) = a.scaled::<T>()?;
    // One scale serves all, unless it takes a column towards underflow.
    let least = T::SCALAR.epsilon().powi(2);
    if matrix.col_iter().all(|column| column.iter().any(|x| larger_part(*x) >= least)) {
        return Ok((matrix, vec![scale; a.size().1]));
    }
    let mut matrix = a.matrix::<T>(0)?;
    let scales = matrix.col_iter_mut().map(|column| normalize(column.as_mat_mut())).collect();
    Ok((matrix, scales))
}

/// `count` orthonormal columns that are orthogonal to those of `known`.
pub(crate) fn complement<T: Field>(mut known: Mat<T>, count: usize) -> Mat<T> {
    let (rows, columns) = known.shape();
    let units = Mat::from_fn(rows, count, |i, j| T::of(f64::from(i == columns + j)));
    Unitary::of(&mut known).times(rows, units.as_ref())
}

impl<T: Field> Unitary<T> {
    /// The `Q` of `a`, which becomes `R`, without any rows of zeros below a square.
    pub fn of(a: &mut Mat<T>) -> Self {
        let size = a.nrows().min(a.ncols());
        let width = panel_width(size);
        let mut panels = Vec::new();
        for start in (0..size).step_by(width) {
            let (left, right) = a.get_mut(start.., start..).split_at_col_mut(width.min(size - start));
            let panel = Panel::of(left);
            panel.apply(right, true);
            panels.push(panel);
        }
        a.truncate(size, a.ncols());
        Self(panels)
    }

    /// `Q·c`, where `c` has zeros below it up to `rows`.
    pub fn times(&self, rows: usize, c: MatRef<T>) -> Mat<T> {
        let mut result = zeros(rows, c.ncols());
        result.get_mut(..c.nrows(), ..).copy_from(c);
        self.apply(result.as_mut());
        result
    }

    /// `c ← Q·c`
    pub fn apply(&self, c: MatMut<T>) {
        let (rows, reflections) = (c.nrows(), self.0.iter().map(|panel| panel.v.ncols()).sum::<usize>());
        let threads = threads::<T>(rows * reflections * c.ncols());
        share_columns(c, threads, |mut c| {
            for Panel { v, t } in self.0.iter().rev() {
                apply(v.as_ref(), t.as_ref(), c.rb_mut().get_mut(rows - v.nrows().., ..), false);
            }
        });
    }

    /// The product of the reflections whose vectors lie below the diagonal of `stored`.
    pub fn from_vectors(stored: MatRef<T>, taus: &[T]) -> Self {
        let width = panel_width(taus.len());
        let panel = |(number, taus): (usize, &[T])| {
            let stored = stored.get(number * width.., number * width..).subcols(0, taus.len());
            let (mut v, mut t) = (zeros(stored.nrows(), taus.len()), Mat::zeros(taus.len(), taus.len()));
            v.copy_from_strict_triangular_lower(stored);
            v.diagonal_mut().fill(T::of(1.0));
            t.diagonal_mut().copy_from(ColRef::from_slice(taus).as_diagonal());
            couple(v.as_ref(), t.as_mut());
            Panel { v, t }
        };
        Self(taus.chunks(width).enumerate().map(panel).collect())
    }

    pub fn first_columns(&self, rows: usize, count: usize) -> Mat<T> {
        let mut q = zeros(rows, count);
        q.diagonal_mut().fill(T::of(1.0));
        for panel in self.0.iter().rev() {
            // The columns before it are still those of the identity, and are 0 in its rows.
            let start = rows - panel.v.nrows();
            panel.apply(q.get_mut(start.., start..), false);
        }
        q
    }
}

impl<T: Field> Panel<T> {
    /// The `Q` of `a`, which becomes `R`. It has at least as many rows as columns.
    pub fn of(a: MatMut<T>) -> Self {
        let mut panel = Self { v: zeros(a.nrows(), a.ncols()), t: Mat::zeros(a.ncols(), a.ncols()) };
        factor(a, panel.v.as_mut(), panel.t.as_mut());
        panel
    }

    /// `c ← Q·c`, or `Q†·c`.
    pub fn apply(&self, c: MatMut<T>, adjoint: bool) {
        let threads = threads::<T>(2 * c.nrows() * c.ncols() * self.v.ncols());
        share_columns(c, threads, |c| apply(self.v.as_ref(), self.t.as_ref(), c, adjoint));
    }

    /// `c ← c·Q`
    pub fn apply_on_the_right(&self, c: MatMut<T>) {
        let threads = threads::<T>(2 * c.nrows() * c.ncols() * self.v.ncols());
        share_columns(c.transpose_mut(), threads, |transposed| {
            let c = transposed.transpose_mut();
            let [mut cv, mut cvt] = [(); 2].map(|()| zeros(c.nrows(), self.v.ncols()));
            matmul(&mut cv, Accum::Replace, &c, &self.v, T::of(1.0), Par::Seq);
            matmul(&mut cvt, Accum::Replace, &cv, &self.t, T::of(1.0), Par::Seq);
            matmul(c, Accum::Add, &cvt, self.v.adjoint(), T::of(-1.0), Par::Seq);
        });
    }
}

fn panel_width(reflections: usize) -> usize {
    (reflections / 8).next_multiple_of(NARROW).clamp(NARROW, 96)
}

fn apply<T: Field>(v: MatRef<T>, t: MatRef<T>, c: MatMut<T>, adjoint: bool) {
    if c.ncols() == 0 {
        return;
    }
    let mut room = Mat::zeros(v.ncols(), 2 * c.ncols());
    let (mut vc, mut tvc) = room.split_at_col_mut(c.ncols());
    matmul(&mut vc, Accum::Replace, v.adjoint(), &c, T::of(1.0), Par::Seq);
    if adjoint {
        matmul(&mut tvc, Accum::Replace, t.adjoint(), &vc, T::of(1.0), Par::Seq);
    } else {
        matmul(&mut tvc, Accum::Replace, t, &vc, T::of(1.0), Par::Seq);
    }
    matmul(c, Accum::Add, v, &tvc, T::of(-1.0), Par::Seq);
}

/// By halves, so that most of the work is in matrix products.
fn factor<T: Field>(a: MatMut<T>, v: MatMut<T>, t: MatMut<T>) {
    if a.ncols() <= NARROW {
        return factor_narrow(a, v, t);
    }
    let half = (a.ncols() / 2).next_multiple_of(NARROW / 2);
    let ((left, mut right), (mut v1, v2)) = (a.split_at_col_mut(half), v.split_at_col_mut(half));
    let ((mut t1, corner, _, mut t2), mut v2) = (t.split_at_mut(half, half), v2.get_mut(half.., ..));
    factor(left, v1.rb_mut(), t1.rb_mut());
    apply(v1.rb(), t1.rb(), right.rb_mut(), true);
    factor(right.get_mut(half.., ..), v2.rb_mut(), t2.rb_mut());
    let [mut overlap, mut mixed] = [(); 2].map(|()| Mat::zeros(half, v2.ncols()));
    matmul(&mut overlap, Accum::Replace, v1.rb().get(half.., ..).adjoint(), &v2, T::of(1.0), Par::Seq);
    matmul(&mut mixed, Accum::Replace, &t1, &overlap, T::of(1.0), Par::Seq);
    matmul(corner, Accum::Replace, &mixed, &t2, T::of(-1.0), Par::Seq);
}

fn factor_narrow<T: Field>(mut a: MatMut<T>, mut v: MatMut<T>, mut t: MatMut<T>) {
    let (rows, columns) = a.shape();
    let mut data = vec![T::of(0.0); rows * columns];
    MatMut::from_column_major_slice_mut(&mut data, rows, columns).copy_from(&a);
    a.fill(T::of(0.0));
    for j in 0..columns {
        let (column, later) = data[j * rows..].split_at_mut(rows);
        let (above, x) = column.split_at_mut(j);
        let (tau, beta) = reflector(x);
        (t[(j, j)], a[(j, j)]) = (tau, T::of(beta));
        above.iter_mut().enumerate().for_each(|(i, x)| a[(i, j)] = std::mem::replace(x, T::of(0.0)));
        if let Some(data) = later.get_mut(j..) {
            Columns { data, stride: rows, len: rows - j, count: columns - j - 1 }.reflect_left(x, tau.star());
        }
    }
    v.copy_from(MatRef::from_column_major_slice(&data, rows, columns));
    couple(v.rb(), t);
}

/// Fills in `t` above its diagonal, which has the `τ` of each reflection.
fn couple<T: Field>(v: MatRef<T>, mut t: MatMut<T>) {
    let mut overlaps = Mat::zeros(v.ncols(), v.ncols());
    matmul(&mut overlaps, Accum::Replace, v.adjoint(), v, T::of(1.0), Par::Seq);
    for j in 1..v.ncols() {
        for i in 0..j {
            t[(i, j)] = -t[(j, j)] * (i..j).fold(T::of(0.0), |sum, k| sum + t[(i, k)] * overlaps[(k, j)]);
        }
    }
}
