//! Whether a derivative exists.
//!
//! Where values are equal, the choice of their vectors is arbitrary. The derivative exists if the result does not
//! feel that choice, and the cotangents show whether it does.

use faer::prelude::*;

use super::steps::Decomposition;
use crate::field::Field;
use crate::matrix::{norm, product};
use crate::{Check, Kind, Result};

const ADVICE: &str = "`broadening=1e-10` smooths it instead";

/// The part of a cotangent that may depend on a choice of basis and still pass for rounding.
fn slack(epsilon: f64) -> f64 {
    epsilon.cbrt()
}

pub(super) fn any_basis<T: Field>(basis: MatRef<T>, cotangent: MatRef<T>, epsilon: f64) -> Result {
    let turn = product(basis.adjoint(), cotangent);
    if norm((&turn - turn.adjoint()).as_ref()) <= slack(epsilon) * norm(cotangent) {
        return Ok(());
    }
    Err("does not exist, because the result depends on which basis of the complement was chosen".into())
}

impl<T: Field> Decomposition<'_, T> {
    pub fn check(&self, check: Check, adjoint: bool, b: MatRef<T>) -> Result {
        match check {
            _ if self.width > 0.0 => Ok(()),
            Check::Distinct if self.equal_pairs().next().is_some() => Err(format!(
                "cannot be taken at equal values, because those are used one by one, or as a dense matrix. Multiply the \
                 vectors by the diagonal tensor, and truncate with `rank=`; or {ADVICE}"
            )),
            Check::Even if adjoint => self.check_even(b.row(0)),
            Check::Gauge if adjoint => self.check_gauge(b),
            _ => Ok(()),
        }
    }

    /// The rules hold to second order within a multiplet, but only to first order in one that is cut, and at a
    /// singular value of 0.
    pub fn check_order(&self, order: u8) -> Result {
        match order {
            _ if self.width > 0.0 => Ok(()),
            2.. if self.kind == Kind::Svd && (0..self.kept).any(|j| self.is_zero(j)) => Err(format!(
                "cannot be taken twice where a kept singular value is 0. Drop those with `rtol=1e-12`; or {ADVICE}"
            )),
            2.. if (0..self.kept).any(|j| self.is_cut(j)) => Err(format!(
                "cannot be taken twice where the truncation cuts through a multiplet. `multiplets=true` keeps it whole; or {ADVICE}"
            )),
            3.. if self.equal_pairs().next().is_some() => {
                Err(format!("cannot be taken three times at equal values; {ADVICE}"))
            }
            _ => Ok(()),
        }
    }

    /// True if a value equal to the kept value `j` was dropped.
    pub fn is_cut(&self, j: usize) -> bool {
        (self.kept..self.values.len()).any(|i| self.are_equal(i, j))
    }

    pub fn cut_multiplet(&self) -> String {
        format!(
            "does not exist, because the truncation cuts through a multiplet of equal values, and the result depends on \
             which are kept. `multiplets=true` keeps it whole, `rtol=1e-12` drops a multiplet of zeros, and {ADVICE}"
        )
    }

    /// Of kept values.
    fn equal_pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.kept).flat_map(|j| (0..j).map(move |i| (i, j))).filter(|(i, j)| self.are_equal(*i, *j))
    }

    fn check_even(&self, cotangent: RowRef<T>) -> Result {
        let bound = slack(self.epsilon) * norm(cotangent.as_mat());
        if self.equal_pairs().any(|(i, j)| (cotangent[i] - cotangent[j]).size() > bound) {
            return Err(format!("does not exist, because the result tells equal values apart; {ADVICE}"));
        }
        Ok(())
    }

    /// Below the cotangent of `s` may stand that of `U`, and then that of `V†`.
    fn check_gauge(&self, stacked: MatRef<T>) -> Result {
        let (s, rest) = stacked.split_at_row(self.kept);
        let (u_bar, v_bar) = rest.split_at_row(rest.nrows().min(self.u.size().0));
        let [cut, zeros] =
            [Self::is_cut, Self::is_zero].map(|is| Vec::from_iter((0..self.kept).filter(|j| is(self, *j))));
        let bound = slack(self.epsilon) * (norm(s) * self.largest + norm(rest));
        if cut.iter().any(|j| s[(*j, *j)].size() * self.largest > bound) {
            return Err(self.cut_multiplet());
        }
        if rest.nrows() == 0 || cut.is_empty() && zeros.is_empty() && self.equal_pairs().next().is_none() {
            return Ok(());
        }
        // How the result changes as column `j` of `U` moves towards column `i`, and likewise for `V†`.
        let (u, v) = (self.u.matrix::<T>(0)?, self.v.matrix::<T>(0)?);
        let left = product(u.adjoint(), u_bar);
        let right =
            if v_bar.nrows() > 0 { product(v.as_ref(), v_bar) } else { Mat::zeros(left.nrows(), self.kept) };
        let pull = |i: usize, j: usize| {
            (left[(i, j)].size() + right[(i, j)].size()) * self.largest / self.values[j].size()
        };
        if cut
            .iter()
            .any(|j| (self.kept..self.values.len()).any(|i| self.are_equal(i, *j) && pull(i, *j) > bound))
        {
            return Err(self.cut_multiplet());
        }
        let turn = |i: usize, j: usize| left[(i, j)] - right[(j, i)].star();
        let felt = |(i, j): (usize, usize)| match self.kind {
            Kind::Eig => turn(i, j).size().max(turn(j, i).size()),
            _ => (turn(i, j) - turn(j, i).star()).size(),
        };
        if self.equal_pairs().any(|pair| felt(pair) > bound) {
            return Err(format!(
                "does not exist, because the result depends on the basis within a multiplet of equal values; {ADVICE}"
            ));
        }
        // The vectors of a lone zero of a real, square matrix are fixed but for their signs.
        let are_free = self.kind == Kind::Svd && (!T::IS_REAL || u.nrows() != v.ncols() || zeros.len() > 1);
        let is_steep = |j: &usize| {
            slack(self.epsilon).powi(2) * norm(rest.subcols(*j, 1)) * self.largest / self.values[*j].size()
                > bound
        };
        if are_free && zeros.iter().any(is_steep) {
            return Err(format!(
                "does not exist, because the result depends on the vectors of a singular value that is 0. Drop those with \
                 `rtol=1e-12`; or {ADVICE}"
            ));
        }
        Ok(())
    }
}
