//! Linear systems and inverses.
//!
//! A solution is that of a matrix within rounding of the given one, however ill-conditioned that is, which is what
//! inverse iteration relies on. An inverse has no such use, and is refused when rounding could have decided it.

use faer::prelude::*;

use crate::Result;
use crate::array::{Input, Output};
use crate::condition::{check_inverse, magnitudes_times, row_sizes};
use crate::field::Field;
use crate::lu::Lu;
use crate::matrix::{noise, norm};
use crate::scaling::{larger_part, power_of_two, times};

/// Rows whose sizes differ by more than this can mislead the choice of pivots.
const UNEVEN_FROM: f64 = 1024.0;

/// The LU of a matrix whose rows may have been scaled.
struct Solver<T> {
    lu: Lu<T>,
    /// The factor of each row, or none at all.
    row_factors: Vec<f64>,
}

pub(crate) fn run<T: Field>(of_qr: bool, a: &Input, b: &Input, result: &mut Output) -> Result {
    let a = a.matrix::<T>(0)?;
    if of_qr {
        check_independent(a.as_ref())?;
    }
    let mut sides = (0..b.count()).map(|number| b.matrix::<T>(number)).collect::<Result<Vec<_>>>()?;
    let inverted = matches!(&sides[..], [only] if is_identity(only.as_ref())).then(|| a.clone());
    let advice = if inverted.is_some() {
        ""
    } else {
        "; for inverse iteration, move the shift a little off the eigenvalue"
    };
    let solver = Solver::new(a, &sides).map_err(|cause| cause + advice)?;
    for (number, x) in sides.iter_mut().enumerate() {
        solver.solve(x.as_mut());
        result.store(number, x.as_ref())?;
    }
    inverted.map_or(Ok(()), |a| check_inverse(a.as_ref(), sides[0].as_ref()))
}

/// Fails if the triangle `r` of a QR shows that a column of the matrix lies in the span of those before it.
fn check_independent<T: Field>(r: MatRef<T>) -> Result {
    let tolerance = T::SCALAR.epsilon().powf(0.75);
    if (0..r.ncols()).all(|j| r[(j, j)].size() > tolerance * norm(r.subcols(j, 1))) {
        return Ok(());
    }
    Err("cannot be taken, because the block of the first min(m, n) columns of the m×n matrix, or of its rows for \
         `lq` and `right_null`, does not have full rank; use `svd`, or `rtol` for a null space"
        .into())
}

fn is_identity<T: Field>(b: MatRef<T>) -> bool {
    let is_unit = |j: usize| b.col(j).iter().enumerate().all(|(i, x)| *x == T::of(f64::from(i == j)));
    b.nrows() == b.ncols() && (0..b.ncols()).all(is_unit)
}

impl<T: Field> Solver<T> {
    /// Rows of very different sizes need scaling before pivots are chosen among them, unless their sizes come from those
    /// of the columns. Where in doubt, a trial on the right-hand `sides` decides.
    fn new(a: Mat<T>, sides: &[Mat<T>]) -> Result<Self> {
        let sizes = row_sizes(a.as_ref());
        if are_even::<T>(&sizes) {
            return Self::with_factors(a, Vec::new());
        }
        let row_factors = Vec::from_iter(sizes.iter().map(|size| power_of_two::<T>(*size).recip()));
        let trial = mixture(sides, &row_factors);
        let Ok(plain) = Self::with_factors(a.clone(), Vec::new()) else {
            // A second choice of pivots must not be a second chance for a singular matrix.
            let mut scaled = a.clone();
            scale_rows(scaled.as_mut(), &row_factors);
            let solver = Self::with_factors(a, row_factors)?;
            let mut inverse = Mat::identity(sizes.len(), sizes.len());
            solver.lu.solve(inverse.as_mut());
            return check_inverse(scaled.as_ref(), inverse.as_ref()).map(|()| solver);
        };
        let plain_error = plain.backward_error(a.as_ref(), &trial);
        if plain_error <= 16.0 * T::SCALAR.epsilon() {
            return Ok(plain);
        }
        Ok(match Self::with_factors(a.clone(), row_factors) {
            Ok(scaled) if 4.0 * scaled.backward_error(a.as_ref(), &trial) <= plain_error => scaled,
            _ => plain,
        })
    }

    fn with_factors(mut a: Mat<T>, row_factors: Vec<f64>) -> Result<Self> {
        scale_rows(a.as_mut(), &row_factors);
        Ok(Self { lu: Lu::new(a)?, row_factors })
    }

    /// `b ← A⁻¹·b`
    fn solve(&self, mut b: MatMut<T>) {
        scale_rows(b.rb_mut(), &self.row_factors);
        self.lu.solve(b);
    }

    /// By what part of their own sizes the entries of `a` and of the column `b` must change to make the solution exact:
    /// the largest `|b - A·x| / (|A|·|x| + |b|)` (Oettli and Prager, 1964).
    fn backward_error(&self, a: MatRef<T>, b: &Mat<T>) -> f64 {
        let mut x = b.clone();
        self.solve(x.as_mut());
        let residual = b - a * &x;
        if !residual.is_all_finite() {
            return f64::INFINITY;
        }
        let terms = magnitudes_times(a, &Vec::from_iter(x.col(0).iter().map(|x| larger_part(*x))));
        let error = |i: usize| larger_part(residual[(i, 0)]) / (terms[i] + larger_part(b[(i, 0)]));
        // The maximum passes over the NaN of an equation without terms.
        (0..terms.len()).map(error).fold(0.0, f64::max)
    }
}

/// True if rows of these `sizes` are alike, and far from both ends of the range.
fn are_even<T: Field>(sizes: &[f64]) -> bool {
    let reach: f64 = if T::IS_SINGLE { 1e18 } else { 1e150 };
    let largest = sizes.iter().copied().fold(0.0, f64::max);
    largest <= reach && sizes.iter().all(|size| *size >= reach.recip().max(largest / UNEVEN_FROM))
}

/// A random combination of all columns of the `sides`, in which each weighs the same once its rows are scaled.
fn mixture<T: Field>(sides: &[Mat<T>], row_factors: &[f64]) -> Mat<T> {
    let columns = Vec::from_iter(sides.iter().flat_map(|side| side.col_iter()));
    let weights = noise::<f64>(columns.len(), 1, 0);
    let mut sum = Mat::zeros(row_factors.len(), 1);
    for (column, weight) in columns.into_iter().zip(weights.col_as_slice(0)) {
        let size =
            column.iter().zip(row_factors).map(|(x, factor)| larger_part(*x) * factor).fold(0.0, f64::max);
        let weight = weight / (8.0 * size.max(f64::MIN_POSITIVE));
        faer::zip!(sum.col_mut(0), column).for_each(|faer::unzip!(sum, x)| *sum += times(*x, weight));
    }
    sum
}

fn scale_rows<T: Field>(matrix: MatMut<T>, factors: &[f64]) {
    for column in matrix.col_iter_mut() {
        column.iter_mut().zip(factors).for_each(|(x, factor)| *x = times(*x, *factor));
    }
}
