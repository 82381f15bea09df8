//! The singular value and eigenvalue decompositions: their order, their gauge, and the check of each result.

mod band;
mod bidiagonal;
mod decoupled;
mod drivers;
mod general;
mod graded;
mod reduction;
mod trailing;

use faer::prelude::*;

use self::bidiagonal::Sides;
pub(crate) use self::drivers::{hermitian, singular};
use crate::array::{Input, Output};
use crate::field::Field;
use crate::matrix::{largest, norm, scale_columns, zeros};
use crate::scaling::normalize;
use crate::structure::{Pattern, Permuted, components};
use crate::{Fault, Kind, Order, Result, Scalar};

/// All values, and vectors for the first of them: `A·v = s·u`. Only an SVD has a `v` of its own.
pub(crate) struct Found<T> {
    pub values: Vec<c64>,
    pub u: Mat<T>,
    pub v: Option<Mat<T>>,
}

/// The order of the values, and how many of the first have vectors.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub order: Order,
    pub vectors: usize,
}

pub(crate) fn run<T: Field>(
    kind: Kind,
    order: Order,
    lifts: bool,
    checks: bool,
    a: &Input,
    results: &mut [Output],
) -> Result {
    let wanted = Wanted { order, vectors: results.get(1).map_or(0, |u| u.size().1) };
    if a.shape.contains(&0) {
        return Ok(());
    }
    if kind == Kind::Eig {
        let general = |a, wanted: Wanted| Ok(wanted.of(general::general(a, wanted.vectors > 0)?));
        let a = a.matrix::<c64>(0)?;
        let found = match components(a.transpose(), Permuted::Together) {
            Some(components) => decoupled::decompose(kind, a.as_ref(), &components, wanted, general)?,
            None => general(a, wanted)?,
        };
        return found.store(false, results);
    }
    let (scaled, scale) = a.scaled::<T>()?;
    if kind == Kind::Eigh && checks && !is_hermitian(scaled.as_ref(), T::SCALAR.skew_tolerance()) {
        return Err(Fault::NotHermitian.into());
    }
    let driver = if kind == Kind::Svd { singular } else { hermitian };
    let permuted = if kind == Kind::Svd { Permuted::Separately } else { Permuted::Together };
    // The scaled matrix may have lost a small block to underflow.
    let found = match components(a.view::<T>(), permuted) {
        Some(components) => {
            drop(scaled);
            decoupled::decompose(kind, a.view(), &components, wanted, |mut block, wanted| {
                let scale = normalize(block.as_mut());
                Ok(driver(block, wanted)?.times(scale))
            })?
        }
        None => driver(scaled, wanted)?.times(scale),
    };
    found.store(lifts && kind == Kind::Svd, results)
}

impl Wanted {
    /// The indices of `values` in the wanted order. Equal ones keep theirs.
    fn ranking(self, values: &[c64]) -> Vec<usize> {
        let key = |z: &c64| match self.order {
            Order::Largest => [if z.im == 0.0 { -z.re.abs() } else { -z.norm() }, -z.re, -z.im],
            Order::Lowest => [z.re, -z.im, 0.0],
            Order::Highest => [-z.re, -z.im, 0.0],
        };
        let (keys, mut order) = (Vec::from_iter(values.iter().map(key)), Vec::from_iter(0..values.len()));
        let compare = |a: &[f64; 3], b: &[f64; 3]| {
            a.iter().zip(b).map(|(a, b)| a.total_cmp(b)).find(|order| order.is_ne())
        };
        order.sort_by(|i, j| compare(&keys[*i], &keys[*j]).unwrap_or(i.cmp(j)));
        order
    }

    fn of<T: Field>(self, Found { values, u, v }: Found<T>) -> Found<T> {
        let order = self.ranking(&values);
        let chosen = |all: Mat<T>| {
            let mut part = zeros(all.nrows(), self.vectors);
            part.col_iter_mut().zip(&order).for_each(|(mut column, k)| column.copy_from(all.col(*k)));
            part
        };
        Found { values: order.iter().map(|k| values[*k]).collect(), u: chosen(u), v: v.map(chosen) }
    }

    /// The SVD of the bidiagonal matrix that an operand with the pattern `source` was reduced to.
    fn of_bidiagonal(self, source: Pattern, diagonal: Vec<f64>, above: Vec<f64>) -> Found<f64> {
        if let Some(found) = graded::singular(source, &diagonal, &above, self) {
            return self.of(found);
        }
        // Without vectors the iteration is quick at any size, and its values fit the vectors of divide and conquer to
        // within rounding. Dense matrices are spared even that time: most have no digits in their small values.
        let values_only = Self { vectors: 0, ..self };
        let sharper = if source == Pattern::Dense {
            None
        } else {
            graded::singular(source, &diagonal, &above, values_only)
        };
        let sides = if self.vectors > 0 { Sides::Both } else { Sides::Neither };
        let largest = if self.order == Order::Lowest { diagonal.len() } else { self.vectors };
        let (values, [u, v]) = bidiagonal::svd(diagonal, above, sides, largest);
        let mut found = self.of(Found { values: values.into_iter().map(c64::from).collect(), u, v: Some(v) });
        if let Some(sharper) = sharper {
            found.values = values_only.of(sharper).values;
        }
        found
    }
}

impl<T: Field> Found<T> {
    /// That of `scale` times the matrix.
    fn times(mut self, scale: f64) -> Self {
        self.values.iter_mut().for_each(|value| *value *= scale);
        self
    }

    fn store(mut self, lifts: bool, results: &mut [Output]) -> Result {
        let [relative, absolute] = results[0].scalar.lifts();
        let floor = match lifts.then(|| largest(&self.values)) {
            None => 0.0,
            Some(0.0) => absolute,
            Some(size) => relative * size,
        };
        let value = |k: usize| Some(self.values[k]).filter(|z| z.l1_norm() >= floor).unwrap_or(floor.into());
        results[0].store(0, Mat::from_fn(1, self.values.len(), |_, k| value(k)).as_ref())?;
        let [_, left, right @ ..] = results else { return Ok(()) };
        fix_gauge(self.u.as_mut(), self.v.as_mut().map(Mat::as_mut));
        if let Some(mut v) = self.v {
            faer::zip!(&mut v).for_each(|faer::unzip!(z)| *z = z.star());
            right[0].store(0, v.transpose())?;
        }
        left.store(0, self.u.as_ref())
    }
}

/// The row of the largest entry. Of those that tie to within rounding it is the first, so that results repeat.
pub(crate) fn pivot<T: Field>(column: ColRef<T>, scalar: Scalar) -> usize {
    let most = column.iter().fold(0.0, |most, x| if x.square() > most { x.square() } else { most });
    let enough = most * scalar.tie();
    column.iter().position(|x| x.square() >= enough).unwrap_or_default()
}

/// Makes the pivot of each column of `u` real and positive, and turns `v` along.
pub(crate) fn fix_gauge<T: Field>(mut u: MatMut<T>, v: Option<MatMut<T>>) {
    let pivots = Vec::from_iter(u.rb().col_iter().map(|column| pivot(column, T::SCALAR)));
    let phases =
        Vec::from_iter(pivots.iter().enumerate().map(|(j, i)| u[(*i, j)].star() / T::of(u[(*i, j)].size())));
    scale_columns(u.rb_mut(), |j| phases[j]);
    pivots.iter().enumerate().for_each(|(j, i)| u[(*i, j)] = T::of(u[(*i, j)].wide().re));
    v.into_iter().for_each(|v| scale_columns(v, |j| phases[j]));
}

/// To within `tolerance`, in the Frobenius norm.
fn is_hermitian<T: Field>(a: MatRef<T>, tolerance: f64) -> bool {
    skew(a) <= tolerance * norm(a)
}

fn skew<T: Field>(a: MatRef<T>) -> f64 {
    mirrored(a.nrows()).map(|(i, j)| (a[(i, j)] - a[(j, i)].star()).square()).sum::<f64>().sqrt()
}

/// For the matrix that has these `blocks`.
pub(crate) fn check_hermitian<'a>(blocks: impl Iterator<Item = &'a Input<'a, 'a>>) -> Result {
    let (mut excess, mut allowed) = (0f64, 0f64);
    for block in blocks {
        let (a, scale) = block.scaled::<c64>()?;
        excess = excess.hypot(skew(a.as_ref()) * scale);
        allowed = allowed.hypot(block.scalar.skew_tolerance() * norm(a.as_ref()) * scale);
    }
    if excess <= allowed { Ok(()) } else { Err(Fault::NotHermitian.into()) }
}

/// The places of the lower triangle, in blocks whose mirror images stay in the cache.
fn mirrored(n: usize) -> impl Iterator<Item = (usize, usize)> {
    let strip = move |first: usize| {
        (first..n).flat_map(move |i| (first..(first + 16).min(i + 1)).map(move |j| (i, j)))
    };
    (0..n).step_by(16).flat_map(strip)
}
