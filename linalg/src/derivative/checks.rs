//! Whether a derivative exists.
//!
//! Where values are equal, the choice of their vectors is arbitrary. The derivative exists if the result does not
//! feel that choice, and the cotangents show whether it does.

use faer::prelude::*;

use super::steps::Decomposition;
use crate::field::Field;
use crate::matrix::{norm, product};
use crate::{Check, Kind, Result};

const ADVICE: &str = "`broadening=1e-10` gives that of a smoothed problem instead";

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
            // Smoothing would hide what is missing here, and not supply it.
            Check::Distinct if self.equal_pairs().next().is_some() => Err(format!(
                "cannot be taken at equal values, because those are used one by one or as a dense matrix{}. Multiply the \
 vectors by functions of the diagonal tensor",
                if self.kind == Kind::Eig { ", or differentiated twice" } else { "" }
            )),
            _ if self.width > 0.0 => Ok(()),
            Check::Even if adjoint => self.check_even(b.row(0)),
            Check::Gauge if adjoint => self.check_gauge(b),
            _ => Ok(()),
        }
    }

    /// The rules hold only to first order in a multiplet that is cut, and at a singular value of 0.
    pub fn check_order(&self, order: u8) -> Result {
        match order {
            2.. if self.kind == Kind::Svd
                && (0..self.kept).any(|j| self.is_zero(j) || self.values[j].size() <= self.width) =>
            {
                Err("cannot be taken twice where a kept singular value is 0, or below the broadening".into())
            }
            _ if self.width > 0.0 => Ok(()),
            2.. if (0..self.kept).any(|j| self.is_cut(j)) => Err(format!(
                "cannot be taken twice where the truncation cuts through a multiplet. `multiplets=true` keeps it whole; or {ADVICE}"
            )),
            _ => Ok(()),
        }
    }

    /// True if a value equal to the kept value `j` was dropped.
    pub fn is_cut(&self, j: usize) -> bool {
        (self.kept..self.values.len()).any(|i| self.are_equal(i, j))
    }

    /// True if the kept value `j` won its place over one of the same magnitude. Conjugate pairs never part.
    pub fn is_tied(&self, j: usize) -> bool {
        let (own, joins) = (self.values[j], |gap: f64| self.resolution.joins(gap, self.values[j].size()));
        let ties = |other: &T| {
            joins((own.size() - other.size()).abs())
                && !joins((own.star() - *other).size())
                && !joins((own - *other).size())
        };
        self.by_magnitude && self.values[self.kept..].iter().any(ties)
    }

    pub fn check_remainder(&self) -> Result {
        if self.kept < self.values.len() && self.drops_only_rounding() {
            return Err("cannot be taken twice through a truncation error of 0, where that has a kink".into());
        }
        Ok(())
    }

    /// Each order divides by a gap once more. Where the result feels a turn of two vectors into each other much less
    /// than either half of it, that magnifies what rounding has left of the difference.
    pub fn check_digits(&self, stacked: MatRef<T>) -> Result {
        let (s, rest) = stacked.split_at_row(self.kept);
        if rest.nrows() == 0 {
            return Ok(());
        }
        let ([left, right], allowed) = (self.turns(rest)?, self.epsilon.powf(0.25));
        let is_spoiled = |(i, j): (usize, usize)| {
            let size =
                [&left, &right].map(|side| side[(i, j)].size() + side[(j, i)].size()).iter().sum::<f64>();
            let gain = (self.largest / (self.values[i] - self.values[j]).size()).powi(2);
            let noise = self.epsilon * size;
            noise * gain > allowed * (norm(s) * self.largest + norm(rest))
                && noise * size > allowed * self.felt(&left, &right, i, j).powi(2)
        };
        let multiplet = self.multiplets();
        if self.pairs().any(|(i, j)| multiplet[i] != multiplet[j] && is_spoiled((i, j))) {
            let width = 4.0 * self.epsilon.powf(0.375);
            return Err(format!(
                "cannot be taken twice, because values lie so close that rounding would spoil it; \
                     `broadening={width:.0e}` takes them as equal"
            ));
        }
        Ok(())
    }

    /// How the result changes as column `j` of `U` moves towards column `i`, and likewise for `V†`.
    fn turns(&self, cotangents: MatRef<T>) -> Result<[Mat<T>; 2]> {
        let (u_bar, v_bar) = cotangents.split_at_row(self.u.size().0);
        let left = product(self.u.matrix::<T>(0)?.adjoint(), u_bar);
        let right = match v_bar.nrows() {
            0 => Mat::zeros(left.nrows(), self.kept),
            _ => product(self.v.matrix::<T>(0)?.as_ref(), v_bar),
        };
        Ok([left, right])
    }

    /// How much the result feels the choice of basis between two vectors.
    fn felt(&self, left: &Mat<T>, right: &Mat<T>, i: usize, j: usize) -> f64 {
        let turn = |i: usize, j: usize| left[(i, j)] - right[(j, i)].star();
        match self.kind {
            Kind::Eig => turn(i, j).size().max(turn(j, i).size()),
            _ => (turn(i, j) - turn(j, i).star()).size(),
        }
    }

    pub fn cut_multiplet(&self) -> String {
        format!(
            "does not exist, because the truncation cuts through a multiplet of equal values or magnitudes, and the result depends on \
             which are kept. `multiplets=true` keeps it whole, `rtol=1e-12` drops a multiplet of zeros, and {ADVICE}"
        )
    }

    /// Of kept values.
    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.kept).flat_map(|j| (0..j).map(move |i| (i, j)))
    }

    fn equal_pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.pairs().filter(|(i, j)| self.are_equal(*i, *j))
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

        let [cut, zeros] =
            [Self::is_cut, Self::is_zero].map(|is| Vec::from_iter((0..self.kept).filter(|j| is(self, *j))));
        let bound = slack(self.epsilon) * (norm(s) * self.largest + norm(rest));
        let matters = |j: usize| s[(j, j)].size() * self.largest + norm(rest.subcols(j, 1)) > bound;
        // Without the dropped left vectors of `eig`, any use of a cut one counts.
        if cut.iter().any(|j| s[(*j, *j)].size() * self.largest > bound)
            || (0..self.kept).any(|j| self.is_tied(j) && matters(j))
            || self.kind == Kind::Eig && rest.nrows() > 0 && !cut.is_empty()
        {
            return Err(self.cut_multiplet());
        }
        if rest.nrows() == 0 || cut.is_empty() && zeros.is_empty() && self.equal_pairs().next().is_none() {
            return Ok(());
        }
        let [left, right] = self.turns(rest)?;
        let pull = |i: usize, j: usize| {
            (left[(i, j)].size() + right[(i, j)].size()) * self.largest / self.values[j].size()
        };
        if cut
            .iter()
            .any(|j| (self.kept..self.values.len()).any(|i| self.are_equal(i, *j) && pull(i, *j) > bound))
        {
            return Err(self.cut_multiplet());
        }
        // Where the values differ a little, an invariant result feels a turn as much as the block of `s` makes up for.
        let multiplet = self.multiplets();
        let depends_on_basis = |(i, j): (usize, usize)| {
            let made_up = (self.values[i] - self.values[j]).size() * (s[(i, j)].size() + s[(j, i)].size());
            multiplet[i] == multiplet[j] && self.felt(&left, &right, i, j) > bound + made_up
        };
        if !self.is_invariant && self.pairs().any(depends_on_basis) {
            return Err(format!(
                "does not exist, because the result depends on the basis within a multiplet of equal values; {ADVICE}"
            ));
        }
        // The vectors of a lone zero of a real, square matrix are fixed but for their signs.
        let are_free =
            self.kind == Kind::Svd && (!T::IS_REAL || self.u.size().0 != self.v.size().1 || zeros.len() > 1);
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
