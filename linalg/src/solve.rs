//! Linear systems, by LU with partial pivoting.

use faer::Par;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::lu::partial_pivoting::{factor, solve};
use faer::perm::PermRef;
use faer::prelude::*;

use crate::Result;
use crate::array::{Input, Output};
use crate::field::Field;
use crate::matrix::{norm, share_columns, threads};

pub(crate) struct Lu<T> {
    factors: Mat<T>,
    /// The permutation of the rows, and its inverse.
    rows: [Vec<usize>; 2],
}

pub(crate) fn run<T: Field>(of_qr: bool, a: &Input, b: &Input, result: &mut Output) -> Result {
    let (a, scale) = a.scaled::<T>()?;
    let is_dependent = |j: usize| a[(j, j)].size() <= T::SCALAR.epsilon().powf(0.75) * norm(a.subcols(j, 1));
    if of_qr && (0..a.ncols()).any(is_dependent) {
        return Err("cannot be taken, because the matrix does not have full rank; use `svd`, or `rtol` for a null space".into());
    }
    let lu = Lu::new(a)?;
    for number in 0..b.count() {
        let mut x = b.matrix(number)?;
        lu.solve(x.as_mut());
        x *= Scale(T::of(scale.recip()));
        result.store(number, x.as_ref())?;
    }
    Ok(())
}

impl<T: Field> Lu<T> {
    pub fn new(mut a: Mat<T>) -> Result<Self> {
        let (n, par) = (a.nrows(), Par::Seq);
        let [mut forward, mut back] = [vec![0; n], vec![0; n]];
        let mut memory = MemBuffer::new(factor::lu_in_place_scratch::<usize, T>(n, n, par, default()));
        factor::lu_in_place(a.as_mut(), &mut forward, &mut back, par, MemStack::new(&mut memory), default());
        for k in 0..n {
            // A pivot is judged by what was subtracted to make it, so that the scales of rows do not count.
            let subtracted: f64 = (0..k).map(|j| (a[(k, j)] * a[(j, k)]).wide().l1_norm()).sum();
            if a[(k, k)].size().partial_cmp(&(4.0 * T::SCALAR.epsilon() * subtracted))
                != Some(std::cmp::Ordering::Greater)
            {
                return Err("was given a matrix that is singular to within rounding".into());
            }
        }
        Ok(Self { factors: a, rows: [forward, back] })
    }

    pub fn solve(&self, b: MatMut<T>) {
        let ((n, columns), lu) = (b.shape(), self.factors.as_ref());
        let rows = PermRef::new_checked(&self.rows[0], &self.rows[1], n);
        share_columns(b, threads::<T>(n * n * columns), |b| {
            let mut memory =
                MemBuffer::new(solve::solve_in_place_scratch::<usize, T>(n, b.ncols(), Par::Seq));
            solve::solve_in_place(lu, lu, rows, b, Par::Seq, MemStack::new(&mut memory));
        });
    }
}
