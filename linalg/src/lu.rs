//! LU with partial pivoting.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::triangular_solve::{solve_unit_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::prelude::*;
use faer::{Accum, Par};

use crate::Result;
use crate::field::Field;
use crate::matrix::{multiply, permute_rows, share_columns, threads};
use crate::structure::{BlockTriangular, places, reordered};

pub(crate) const SINGULAR: &str = "was given a matrix that is singular to within rounding";

/// A panel of up to this many columns is left to one thread.
const NARROW: usize = 32;

/// `P·A·C = L·U`, with permutations `P` and `C`.
pub(crate) struct Lu<T> {
    /// `U`, and below its diagonal `L`, whose own diagonal is 1.
    factors: Mat<T>,
    /// The row of `A` that is each row of `P·A`.
    rows: Vec<usize>,
    /// The place in `A·C` of each column of `A`, unless all stay.
    columns: Option<Vec<usize>>,
}

impl<T: Field> Lu<T> {
    /// Fails if a pivot is nothing but rounding.
    pub fn new(mut a: Mat<T>) -> Result<Self> {
        // In the block upper triangular form, no pivot mixes two blocks, and a triangular matrix needs no elimination.
        let order = Some(BlockTriangular::of(a.as_ref()).order).filter(|order| !order.is_sorted());
        if let Some(order) = &order {
            a = reordered(a.as_ref(), order);
        }
        let mut rows = factor(a.as_mut());
        if let Some(order) = &order {
            rows.iter_mut().for_each(|row| *row = order[*row]);
        }
        for k in 0..a.nrows() {
            // A pivot is judged by what was subtracted to make it, so that the scales of rows do not count.
            let subtracted: f64 = (0..k).map(|j| (a[(k, j)] * a[(j, k)]).wide().l1_norm()).sum();
            let is_sound = a[(k, k)].size() > 4.0 * T::SCALAR.epsilon() * subtracted;
            if !is_sound {
                return Err(SINGULAR.into());
            }
        }
        Ok(Self { factors: a, rows, columns: order.map(|order| places(&order)) })
    }

    /// `b ← A⁻¹·b`
    pub fn solve(&self, b: MatMut<T>) {
        let (n, columns) = b.shape();
        share_columns(b, threads::<T>(n * n * columns), |mut b| {
            permute_rows(b.rb_mut(), &self.rows);
            solve_unit_lower_triangular_in_place(self.factors.as_ref(), b.rb_mut(), Par::Seq);
            solve_upper_triangular_in_place(self.factors.as_ref(), b.rb_mut(), Par::Seq);
            if let Some(places) = &self.columns {
                permute_rows(b, places);
            }
        });
    }
}

/// Factorizes a matrix that is not wide, and returns the order of its rows. By halves, so that threads can share the
/// matrix product between them (Toledo, 1997).
fn factor<T: Field>(a: MatMut<T>) -> Vec<usize> {
    let (rows, columns) = a.shape();
    let half = (columns / 2).next_multiple_of(NARROW / 2);
    let threads = threads::<T>(rows * half * half);
    if columns <= NARROW || threads == 1 {
        let (mut order, mut inverse_order) = (vec![0; rows], vec![0; rows]);
        let mut memory = MemBuffer::new(lu_in_place_scratch::<usize, T>(rows, columns, Par::Seq, default()));
        lu_in_place(a, &mut order, &mut inverse_order, Par::Seq, MemStack::new(&mut memory), default());
        return order;
    }
    let (mut left, mut right) = a.split_at_col_mut(half);
    let mut order = factor(left.rb_mut());
    let (top_left, bottom_left) = left.split_at_row_mut(half);
    let top_left = top_left.rb();
    share_columns(right.rb_mut(), threads, |mut band| {
        permute_rows(band.rb_mut(), &order);
        solve_unit_lower_triangular_in_place(top_left, band.get_mut(..half, ..), Par::Seq);
    });
    let (top_right, mut bottom_right) = right.split_at_row_mut(half);
    multiply(bottom_right.rb_mut(), Accum::Add, bottom_left.rb(), top_right.rb(), T::of(-1.0));
    let bottom_order = factor(bottom_right);
    share_columns(bottom_left, threads, |band| permute_rows(band, &bottom_order));
    let bottom_rows = Vec::from_iter(bottom_order.iter().map(|row| order[half + row]));
    order[half..].copy_from_slice(&bottom_rows);
    order
}
