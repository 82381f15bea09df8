//! The Schur form.

mod iteration;
mod vectors;

use std::ops::Range;

use faer::prelude::*;

pub(crate) use self::vectors::{Eigenvectors, Triangle};
use crate::decompose::{Wanted, hermitian};
use crate::field::Field;
use crate::matrix::{as_real, norm, product};
use crate::scaling::{normalize, rescale};
use crate::{Order, Result};

/// `A = Q·T·Q†`, with a unitary `Q` and an upper triangular `T`.
///
/// The eigenvalues of a real matrix are exactly real, or exactly conjugate to a neighbour.
#[derive(Clone)]
pub(crate) struct Schur {
    pub q: Mat<c64>,
    pub t: Mat<c64>,
    /// For each column `q` of `Q`, about what rounding leaves of a zero in `A·q`. In a graded matrix, it can be far
    /// below the rounding error of the norm.
    pub rounding: Vec<f64>,
}

impl Schur {
    /// `a` is block upper triangular with these diagonal `blocks`, and its entries are good to `epsilon`. Each block is
    /// reduced by itself, so the rounding errors of one do not reach the eigenvalues of another.
    pub fn new(a: MatRef<c64>, blocks: &[Range<usize>], epsilon: f64) -> Result<Self> {
        if blocks.len() == 1 {
            return Self::of_block(a, epsilon);
        }
        let n = a.nrows();
        let rounding = (0..n).map(|i| epsilon * a[(i, i)].norm()).collect();
        let mut whole = Self { q: Mat::identity(n, n), t: a.to_owned(), rounding };
        for block in blocks.iter().filter(|block| block.len() > 1) {
            let Self { q, t, rounding } = Self::of_block(a.get(block.clone(), block.clone()), epsilon)?;
            let mut above = whole.t.get_mut(..block.start, block.clone());
            above.copy_from(product(above.rb(), q.as_ref()));
            let mut beside = whole.t.get_mut(block.clone(), block.end..);
            beside.copy_from(product(q.adjoint(), beside.rb()));
            whole.t.get_mut(block.clone(), block.clone()).copy_from(t);
            whole.q.get_mut(block.clone(), block.clone()).copy_from(q);
            whole.rounding[block.clone()].copy_from_slice(&rounding);
        }
        Ok(whole)
    }

    /// Without regard to the zeros of `a`.
    pub fn of_block(a: MatRef<c64>, epsilon: f64) -> Result<Self> {
        let mut a = a.to_owned();
        let scale = normalize(a.as_mut());
        let lengths = Vec::from_iter(a.col_iter().map(|column| norm(column.as_mat())));
        let is_hermitian = is_hermitian_throughout(a.as_ref(), &lengths, 8.0 * epsilon);
        let (q, mut t) = match as_real(a.as_ref()) {
            Some(real) => factors(real, is_hermitian)?,
            None => factors(a, is_hermitian)?,
        };
        rescale(t.as_mut(), scale);
        let rounding = |column: ColRef<c64>| {
            let terms = column.iter().zip(&lengths).map(|(x, length)| x.norm_sqr().sqrt() * length);
            epsilon * terms.sum::<f64>() * scale
        };
        Ok(Self { rounding: q.col_iter().map(rounding).collect(), q, t })
    }

    pub fn value(&self, j: usize) -> c64 {
        self.t[(j, j)]
    }

    pub fn values(&self) -> Vec<c64> {
        self.t.diagonal().column_vector().iter().copied().collect()
    }

    /// A diagonal block of `T`.
    pub fn triangle(&self, block: Range<usize>) -> Triangle<'_> {
        Triangle { t: self.t.get(block.clone(), block.clone()), rounding: &self.rounding[block] }
    }

    /// Moves the eigenvalues at the ascending `places` up against the last of them, and returns where they then lie.
    pub fn gather(&mut self, places: &[usize]) -> Range<usize> {
        let end = places.last().map_or(0, |last| last + 1);
        for (moved, place) in places.iter().rev().enumerate() {
            for k in *place..end - 1 - moved {
                let (upper, lower) = (self.value(k), self.value(k + 1));
                let eigenvector = [self.t[(k, k + 1)], lower - upper];
                rotate(&mut self.q, &mut self.t, k, eigenvector, [lower, upper]);
                self.rounding.swap(k, k + 1);
            }
        }
        end - places.len()..end
    }
}

/// `Q` and `T`, computed in the arithmetic of `a`.
fn factors<T: Field>(a: Mat<T>, is_hermitian: bool) -> Result<(Mat<c64>, Mat<c64>)> {
    if !is_hermitian || a.nrows() == 0 {
        return iteration::schur(a);
    }
    let n = a.nrows();
    let found = hermitian(a, Wanted { order: Order::Largest, vectors: n })?;
    let t = Mat::from_fn(n, n, |i, j| if i == j { found.values[i] } else { c64::ZERO });
    Ok((found.u.map(|x| x.wide()), t))
}

/// Judges each entry by the `lengths` of its two columns, so that a large part cannot hide the asymmetry of a small one.
fn is_hermitian_throughout(a: MatRef<c64>, lengths: &[f64], tolerance: f64) -> bool {
    let roots = Vec::from_iter(lengths.iter().map(|length| length.sqrt()));
    let is_mirrored =
        |i: usize, j: usize| (a[(i, j)] - a[(j, i)].conj()).l1_norm() <= tolerance * roots[i] * roots[j];
    (0..a.ncols()).all(|j| (0..=j).all(|i| is_mirrored(i, j)))
}

/// Makes the 2×2 block of `t` at `k` triangular with the diagonal `values`, given an `eigenvector` of the first.
fn rotate(q: &mut Mat<c64>, t: &mut Mat<c64>, k: usize, eigenvector: [c64; 2], values: [c64; 2]) {
    let length = eigenvector[0].norm().hypot(eigenvector[1].norm());
    if length > 0.0 {
        let [cos, sin] = eigenvector.map(|x| x / length);
        for j in k..t.ncols() {
            let (x, y) = (t[(k, j)], t[(k + 1, j)]);
            t[(k, j)] = cos.conj() * x + sin.conj() * y;
            t[(k + 1, j)] = cos * y - sin * x;
        }
        for matrix in [t.get_mut(..k + 2, ..), q.as_mut()] {
            let (first, second) = matrix.two_cols_mut(k, k + 1);
            faer::zip!(first, second).for_each(|faer::unzip!(x, y)| {
                (*x, *y) = (*x * cos + *y * sin, *y * cos.conj() - *x * sin.conj())
            });
        }
    }
    t[(k, k)] = values[0];
    t[(k + 1, k + 1)] = values[1];
    t[(k + 1, k)] = c64::ZERO;
}

/// The principal square root. Both parts keep their digits beside the branch cut, and a negative number has its root
/// on the positive imaginary axis, whatever the sign of its zero.
pub(crate) fn principal_sqrt(z: c64) -> c64 {
    if z.im == 0.0 {
        return if z.re < 0.0 { c64::new(0.0, (-z.re).sqrt()) } else { c64::new(z.re.sqrt(), 0.0) };
    }
    let larger = (z.norm() + z.re.abs()).sqrt() * std::f64::consts::FRAC_1_SQRT_2;
    let smaller = z.im.abs() / (2.0 * larger);
    if z.re >= 0.0 {
        c64::new(larger, smaller.copysign(z.im))
    } else {
        c64::new(smaller, larger.copysign(z.im))
    }
}
