//! Derivatives of a function `f` of a diagonal matrix `X`, along directions that are not diagonal.
//!
//! By the Daleckii–Krein formula, the derivative of order `m` along `B₁ … Bₘ` has the entries
//!
//! ```text
//! Σ_σ Σ_k  f[x_i, x_k₁, …, x_j] · B_σ(1)[i, k₁] · B_σ(2)[k₁, k₂] ⋯ B_σ(m)[kₘ₋₁, j]
//! ```
//!
//! where `σ` runs over the permutations of the directions, and `f[…]` is a divided difference. For `m = 1`, see Higham,
//! *Functions of Matrices*, chapter 3.

use faer::prelude::*;

use crate::Result;
use crate::array::{Input, Output};
use crate::field::Field;
use crate::matrix::product;

/// How far off a value of `f` or of a derivative may be, in units of the rounding error.
const ULPS: f64 = 16.0;

/// A dense second derivative takes about as long as this many terms of the sum for each entry.
const DENSE_FROM: usize = 16;

/// Within a factor √2 of the absolute value, and quicker.
trait Magnitude: Field {
    fn magnitude(self) -> f64 {
        self.wide().l1_norm()
    }
}

impl<T: Field> Magnitude for T {}

/// A computed number, and about how far off it may be.
#[derive(Clone, Copy)]
struct Estimate<T> {
    value: T,
    error: f64,
}

/// The divided differences of one function on one set of points.
struct Differences<T> {
    points: Vec<T>,
    /// `f⁽ᵏ⁾ / k!` at each point, from `k = 0` on.
    taylor: Vec<Vec<T>>,
    epsilon: f64,
}

/// For each row of a matrix, the columns and values of the entries that are not 0.
type SparseRows<T> = Vec<Vec<(usize, T)>>;

/// See [`Routine::Divided`](crate::Routine::Divided).
pub(super) fn run<T: Field>(order: usize, operands: &[Input], result: &mut Output) -> Result {
    let (derivatives, directions) = operands[2..].split_at(order + 1);
    let differences = Differences::<T>::new(&operands[0], derivatives, result.scalar.epsilon())?;
    for number in 0..result.count() {
        let matrices = directions.iter().map(|direction| direction.matrix(number));
        result.store(number, differences.derivative(matrices.collect::<Result<_>>()?).as_ref())?;
    }
    Ok(())
}

impl<T: Field> Differences<T> {
    fn new(points: &Input, derivatives: &[Input], epsilon: f64) -> Result<Self> {
        let mut taylor = Vec::new();
        let mut factorial = 1.0;
        for (k, derivative) in derivatives.iter().enumerate() {
            factorial *= k.max(1) as f64;
            taylor
                .push(derivative.vector::<T>()?.into_iter().map(|x| x * T::of(factorial.recip())).collect());
        }
        Ok(Self { points: points.vector()?, taylor, epsilon })
    }

    fn derivative(&self, mut directions: Vec<Mat<T>>) -> Mat<T> {
        if directions.len() == 1 {
            return super::weighted(directions.remove(0), false, |i, j| self.at(&mut [i, j]).value);
        }
        let size = self.points.len();
        let rows = Vec::from_iter(directions.iter().map(sparse_rows));
        let is_dense = |rows: &SparseRows<T>| rows.iter().map(Vec::len).sum::<usize>() > DENSE_FROM * size;
        if let [a, b] = &directions[..]
            && rows.iter().all(is_dense)
        {
            return self.dense_second_derivative(a, b);
        }
        let mut result = Mat::zeros(size, size);
        let mut indices = Vec::new();
        let mut add_term = |path: &[usize], weight: T| {
            path.clone_into(&mut indices);
            result[(path[0], path[path.len() - 1])] += weight * self.at(&mut indices).value;
        };
        let mut unused = Vec::from_iter(&rows);
        for start in 0..size {
            for_each_path(&mut vec![start], T::of(1.0), &mut unused, &mut add_term);
        }
        result
    }

    /// The second derivative by matrix products. Its weight `f[x_i, x_k, x_j]` is the quotient
    /// `(f[x_i, x_k] - f[x_k, x_j]) / (x_i - x_j)`, and near `x_i = x_j` the mean of `f[x_i, x_i, x_k]` and
    /// `f[x_k, x_j, x_j]`. In both, each term depends on two of the indices only.
    fn dense_second_derivative(&self, a: &Mat<T>, b: &Mat<T>) -> Mat<T> {
        let size = self.points.len();
        let first = Vec::from_iter((0..size * size).map(|at| self.at(&mut [at / size, at % size])));
        let slopes = Mat::from_fn(size, size, |i, k| first[i * size + k].value);
        let errors = Mat::from_fn(size, size, |i, k| first[i * size + k].error);
        let curvatures = Mat::from_fn(size, size, |i, k| self.at(&mut [i, i, k]).value);

        let numerators = weighted_products(a, b, slopes.as_ref(), (-&slopes).as_ref());
        let doubled_means = weighted_products(a, b, curvatures.as_ref(), curvatures.transpose());
        let [a_sizes, b_sizes] = [a, b].map(|direction| direction.map(|entry| entry.magnitude()));
        let noise = weighted_products(&a_sizes, &b_sizes, errors.as_ref(), errors.as_ref());
        Mat::from_fn(size, size, |i, j| {
            let numerator = Estimate { value: numerators[(i, j)], error: noise[(i, j)] };
            let mean = doubled_means[(i, j)] * T::of(0.5);
            self.quotient_unless(mean, numerator, i, j).map_or(mean, |quotient| quotient.value)
        })
    }

    /// The divided difference at the points with these `indices`, which it may reorder.
    fn at(&self, indices: &mut [usize]) -> Estimate<T> {
        let order = indices.len() - 1;
        let total = indices.iter().fold(T::of(0.0), |sum, i| sum + self.taylor[order][*i]);
        let mean = total * T::of((indices.len() as f64).recip());
        let rounding = ULPS * self.epsilon * mean.magnitude();
        if indices.iter().all(|i| self.points[*i] == self.points[indices[0]]) {
            return Estimate { value: mean, error: rounding };
        }
        self.put_farthest_outside(indices);
        let (first, last) = (indices[0], indices[order]);
        let without_first = self.at(&mut indices[1..]);
        let moved_to = indices.iter().rposition(|i| *i == last).expect("it has only been moved");
        indices.swap(moved_to, order);
        let without_last = self.at(&mut indices[..order]);
        let numerator = Estimate {
            value: without_last.value - without_first.value,
            error: without_last.error + without_first.error,
        };
        self.quotient_unless(mean, numerator, first, last).unwrap_or_else(|| {
            // As in the trapezoidal rule, the error of the mean shows in the change of the next derivative.
            let change =
                self.taylor.get(order + 1).map_or(0.0, |next| (next[first] - next[last]).magnitude());
            let distance = (self.points[first] - self.points[last]).magnitude();
            Estimate {
                value: mean,
                error: rounding + (distance * change / 6.0).min(numerator.error / distance),
            }
        })
    }

    /// `numerator / (x_i - x_j)`, unless that agrees with `mean` to within its own error.
    ///
    /// The quotient loses digits as the points approach each other, and the mean of a derivative gains them. So
    /// wherever the quotient cannot tell the two apart, the mean is at least about as good.
    fn quotient_unless(&self, mean: T, numerator: Estimate<T>, i: usize, j: usize) -> Option<Estimate<T>> {
        let step = self.points[i] - self.points[j];
        let distance = step.magnitude();
        if distance <= ULPS * ULPS * self.epsilon * self.points[i].magnitude()
            || (numerator.value - mean * step).magnitude() <= numerator.error
        {
            return None;
        }
        let value = if T::IS_REAL {
            numerator.value / step
        } else {
            T::narrow(numerator.value.wide().fdiv(step.wide()))
        };
        Some(Estimate { value, error: numerator.error / distance })
    }

    /// Moves the two points that are farthest apart to the ends, so that the recurrence divides by their distance.
    fn put_farthest_outside(&self, indices: &mut [usize]) {
        let last = indices.len() - 1;
        let mut farthest = (0.0, 0, last);
        for (a, b) in (1..=last).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let distance = (self.points[indices[a]] - self.points[indices[b]]).magnitude();
            if distance > farthest.0 {
                farthest = (distance, a, b);
            }
        }
        let (_, a, b) = farthest;
        indices.swap(0, a);
        indices.swap(b, last);
    }
}

/// Visits each way to continue `path` through one entry of each of the `unused` directions, in any order. `visit` is
/// given the indices, and `weight` times those entries.
fn for_each_path<T: Field>(
    path: &mut Vec<usize>,
    weight: T,
    unused: &mut [&SparseRows<T>],
    visit: &mut impl FnMut(&[usize], T),
) {
    if unused.is_empty() {
        return visit(path, weight);
    }
    let row = path[path.len() - 1];
    for next in 0..unused.len() {
        unused.swap(0, next);
        let direction = unused[0];
        for (column, entry) in &direction[row] {
            path.push(*column);
            for_each_path(path, weight * *entry, &mut unused[1..], visit);
            path.pop();
        }
        unused.swap(0, next);
    }
}

fn sparse_rows<T: Field>(matrix: &Mat<T>) -> SparseRows<T> {
    let entries =
        |row: RowRef<T>| row.iter().copied().enumerate().filter(|(_, x)| *x != T::of(0.0)).collect();
    matrix.row_iter().map(entries).collect()
}

/// `Σ_k (left[i,k] + right[k,j]) · (a[i,k]·b[k,j] + b[i,k]·a[k,j])`
fn weighted_products<T: Field>(a: &Mat<T>, b: &Mat<T>, left: MatRef<T>, right: MatRef<T>) -> Mat<T> {
    let weighted =
        |matrix: &Mat<T>, weights: MatRef<T>| super::weighted(matrix.clone(), false, |i, j| weights[(i, j)]);
    let in_order = |first: &Mat<T>, second: &Mat<T>| -> Mat<T> {
        product::<T>(weighted(first, left).as_ref(), second.as_ref())
            + product::<T>(first.as_ref(), weighted(second, right).as_ref())
    };
    in_order(a, b) + in_order(b, a)
}
