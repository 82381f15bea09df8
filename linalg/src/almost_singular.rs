//! Linear systems whose matrix is singular to within rounding, but not exactly, as in inverse iteration.
//!
//! The elimination gives a vector `v` for which `A·v` cancels. That product, taken in twice the precision, replaces a
//! column of `A`. The new matrix is `A·E` for an `E` of determinant 1, so it is singular if `A` is. Otherwise it has a
//! small column in place of the cancellation, and the size of a column does no harm to an elimination.

use faer::prelude::*;

use crate::Result;
use crate::condition::{exact_residual, is_surely_regular, magnitudes_times, row_sizes};
use crate::field::Field;
use crate::lu::{Dependence, Lu, SINGULAR};
use crate::scaling::{larger_part, power_of_two, scale_rows};

/// Each replaced column costs one elimination. A shift at an eigenvalue needs as many as its multiplicity.
const MOST_REPLACED: usize = 16;

/// A matrix in which some columns were replaced.
struct Reduced<T> {
    matrix: Mat<T>,
    /// A bound on the error of each entry, in units of ε.
    errors: Mat<f64>,
    /// The factors of `E`, from left to right.
    replaced: Vec<Dependence<T>>,
}

/// `b ← A⁻¹·b` for each of the `sides`, in a type of double precision. Fails unless `a` proves not to be singular.
pub(crate) fn solve<T: Field>(mut a: Mat<T>, sides: &mut [Mat<T>]) -> Result {
    let sizes = row_sizes(a.as_ref());
    let row_factors = Vec::from_iter(sizes.iter().map(|size| power_of_two::<T>(*size).recip()));
    scale_rows(a.as_mut(), &row_factors);
    let mut reduced = Reduced { errors: Mat::zeros(a.nrows(), a.ncols()), matrix: a, replaced: Vec::new() };
    let Some(lu) = reduced.factor() else {
        return Err(format!("{SINGULAR}; in inverse iteration, move the shift off the eigenvalue"));
    };
    for x in sides {
        scale_rows(x.as_mut(), &row_factors);
        lu.solve(x.as_mut());
        for Dependence { column, weights } in reduced.replaced.iter().rev() {
            let row = x.subrows(*column, 1).to_owned();
            x.row_mut(*column).fill(T::of(0.0));
            *x += weights * row;
        }
    }
    Ok(())
}

impl<T: Field> Reduced<T> {
    /// Replaces columns until no pivot cancels. Returns the LU, unless the errors could hide a singular matrix.
    fn factor(&mut self) -> Option<Lu<T>> {
        let lu = loop {
            match Lu::with_tolerance(self.matrix.clone(), f64::EPSILON.powf(0.75)) {
                Ok(lu) => break lu,
                Err(dependence) => {
                    let cancels_again =
                        self.replaced.iter().any(|earlier| earlier.column == dependence.column);
                    if cancels_again || self.replaced.len() == MOST_REPLACED {
                        return None;
                    }
                    self.replace(dependence);
                }
            }
        };
        let n = self.matrix.nrows();
        let mut inverse = Mat::identity(n, n);
        lu.solve(inverse.as_mut());
        let uncertainty =
            Mat::from_fn(n, n, |i, j| T::of(larger_part(self.matrix[(i, j)]) + self.errors[(i, j)]));
        is_surely_regular(uncertainty.as_ref(), inverse.as_ref()).then_some(lu)
    }

    fn replace(&mut self, dependence: Dependence<T>) {
        let Dependence { column, weights } = &dependence;
        let n = self.matrix.nrows();
        let sizes = Vec::from_iter(weights.col(0).iter().map(|weight| larger_part(*weight)));
        let terms = magnitudes_times(self.matrix.as_ref(), &sizes);
        let inherited = magnitudes_times(self.errors.as_ref(), &sizes);
        let residual = exact_residual(self.matrix.as_ref(), weights.as_ref(), Mat::zeros(n, 1).as_ref());
        for i in 0..n {
            let entry = -residual[(i, 0)];
            let underflow = if terms[i] > 0.0 { f64::MIN_POSITIVE } else { 0.0 };
            self.matrix[(i, *column)] = entry;
            self.errors[(i, *column)] =
                larger_part(entry) + inherited[i] + f64::EPSILON * terms[i] + underflow;
        }
        self.replaced.push(dependence);
    }
}
