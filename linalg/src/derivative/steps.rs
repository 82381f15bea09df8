//! The linear maps in the derivative of `A = U·s·V`; see [`Step`].

use faer::prelude::*;

use super::multiplets::multiplets;
use super::{Resolution, weighted};
use crate::array::Input;
use crate::duals::Rest;
use crate::field::Field;
use crate::matrix::{largest, product, scale_columns};
use crate::{Kind, Result, Setting, Step};

/// The operands of a step. Its matrices are read only where they are needed.
pub(super) struct Decomposition<'a, T> {
    pub kind: Kind,
    /// All of them, the kept ones first.
    pub values: Vec<T>,
    pub kept: usize,
    pub largest: f64,
    pub epsilon: f64,
    /// The width of the broadening; 0 if there is none.
    pub width: f64,
    pub by_magnitude: bool,
    pub resolution: Resolution,
    /// The function does not depend on the basis of the kept vectors.
    pub is_invariant: bool,
    pub a: &'a Input<'a, 'a>,
    pub u: &'a Input<'a, 'a>,
    pub v: &'a Input<'a, 'a>,
}

impl<'a, T: Field> Decomposition<'a, T> {
    pub fn new(Setting { kind, broadening, by_magnitude }: Setting, operands: &'a [Input]) -> Result<Self> {
        let [a, _, kept, _, u, values, v, ..] = operands else { panic!("a step has seven operands") };
        let (epsilon, values) = (values.scalar.epsilon(), values.vector()?);
        let largest = largest(&values);
        let (width, resolution) = (f64::from_bits(broadening) * largest, Resolution::new(largest, epsilon));
        Ok(Self {
            kind,
            values,
            kept: kept.size().1,
            largest,
            epsilon,
            width,
            by_magnitude,
            resolution,
            is_invariant: false,
            a,
            u,
            v,
        })
    }

    pub fn are_equal(&self, i: usize, j: usize) -> bool {
        let (a, b) = (self.values[i], self.values[j]);
        let gap = (a - b).size();
        self.resolution.joins(gap, a.size().max(b.size())) || gap <= self.width
    }

    /// For each kept value, the first one of its multiplet.
    ///
    /// The rules are exact for any partition if the function is invariant. Then every gap is closed whose square, as
    /// the divisor in a second derivative, would cost half the digits: on the scale of the values, or on the scale 1
    /// on which functions like `exp` vary.
    pub fn multiplets(&self) -> Vec<usize> {
        let reach = if self.is_invariant { self.epsilon.powf(0.25) * self.largest.max(1.0) } else { 0.0 };
        multiplets(self.kept, |i, j| self.are_equal(i, j) || (self.values[i] - self.values[j]).size() < reach)
    }

    pub fn is_zero(&self, i: usize) -> bool {
        self.resolution.joins(self.values[i].size(), 0.0)
    }

    pub fn step(&self, step: Step, adjoint: bool, b: Mat<T>) -> Result<Mat<T>> {
        let s = &self.values;
        Ok(match step {
            Step::Gap => {
                let multiplet = self.multiplets();
                weighted(b, adjoint, |i, j| {
                    if multiplet[i] == multiplet[j] { T::of(0.0) } else { reciprocal(s[j] - s[i], 0.0) }
                })
            }
            Step::Sum => weighted(b, false, |i, j| reciprocal(s[j] + s[i], self.width_at_zero(i.min(j)))),
            Step::Block => {
                let multiplet = self.multiplets();
                weighted(b, false, |i, j| T::of((multiplet[i] == multiplet[j]).into()))
            }
            Step::Outside if self.kind == Kind::Svd => self.outside_svd(b.as_ref())?,
            Step::Outside if self.kind == Kind::Eig => self.outside_eig(b.as_ref(), adjoint)?,
            Step::Outside => {
                let (u, v) = self.dropped()?;
                let gap = |i: usize, j: usize| self.across_the_cut(self.kept + i, j);
                if adjoint {
                    product(v.adjoint(), weighted(product(u.adjoint(), b.as_ref()), true, gap).as_ref())
                } else {
                    product(u.as_ref(), weighted(product(v.as_ref(), b.as_ref()), false, gap).as_ref())
                }
            }
            Step::Guard(check) => self.check(check, adjoint, b.as_ref()).map(|()| b)?,
            Step::Resolved => self.check_digits(b.as_ref()).map(|()| Mat::ones(b.nrows(), b.ncols()))?,
            Step::Remainder | Step::Smooth => unreachable!("it takes no `B`"),
        })
    }

    pub fn remainder(&self) -> Result<Mat<T>> {
        let (mut u, v) = self.dropped()?;
        if self.width == 0.0
            && (0..self.kept).any(|j| (self.is_cut(j) || self.is_tied(j)) && !self.is_zero(j))
        {
            return Err(self.cut_multiplet());
        }
        // The norm of what is only rounding has the slope 0, as that of 0 does.
        let is_rounding = self.drops_only_rounding();
        scale_columns(u.as_mut(), |j| if is_rounding { T::of(0.0) } else { self.values[self.kept + j] });
        Ok(product(u.as_ref(), v.as_ref()))
    }

    pub fn drops_only_rounding(&self) -> bool {
        self.values[self.kept..].iter().all(|value| value.size() <= 16.0 * self.epsilon * self.largest)
    }

    /// The dropped vectors need not be a basis, so this goes without them.
    fn outside_eig(&self, b: MatRef<T>, adjoint: bool) -> Result<Mat<T>> {
        let ((a, scale), v) = (self.a.scaled::<c64>()?, self.v.matrix::<c64>(0)?);
        let u = self.u.matrix::<c64>(0)?.get(.., ..self.kept).to_owned();
        let (rest, mut b) = (Rest::new(a.as_ref(), u.clone(), self.epsilon)?, b.map(|x| x.wide()));
        // Off the real axis by the width, the resolvent stays finite at a cut.
        let shift = |j: usize| c64::new(0.0, if self.is_cut(j) { self.width } else { 0.0 });
        let values = Vec::from_iter((0..self.kept).map(|j| (self.values[j].wide() + shift(j)) / scale));
        if adjoint {
            b -= product(v.adjoint(), product(u.adjoint(), b.as_ref()).as_ref());
        }
        let mut z = rest.solve(&values, b, adjoint);
        if !adjoint {
            z -= product(u.as_ref(), product(v.as_ref(), z.as_ref()).as_ref());
        }
        Ok(z.map(|x| T::narrow(x / scale)))
    }

    /// The columns of `U` and the rows of `V` that were not kept.
    fn dropped(&self) -> Result<(Mat<T>, Mat<T>)> {
        let (u, v) = (self.u.matrix::<T>(0)?, self.v.matrix::<T>(0)?);
        Ok((u.get(.., self.kept..).to_owned(), v.get(self.kept.., ..).to_owned()))
    }

    /// `1 / (s[kept] - s[dropped])`. Within a multiplet it is 0, and the guard sees to it that this does not matter.
    fn across_the_cut(&self, dropped: usize, kept: usize) -> T {
        let gap = self.values[kept] - self.values[dropped];
        if self.width == 0.0 && self.are_equal(dropped, kept) {
            T::of(0.0)
        } else {
            reciprocal(gap, self.width)
        }
    }

    /// A value is broadened against 0 only if it lies within the width.
    fn width_at_zero(&self, i: usize) -> f64 {
        if self.values[i].size() <= self.width { self.width } else { 0.0 }
    }

    /// The eigenvectors of `[0 A; A† 0]` are `[u; v]` for `s`, `[u; -v]` for `-s`, and the rest of the longer side for 0.
    fn outside_svd(&self, b: MatRef<T>) -> Result<Mat<T>> {
        let (u, v, s) = (self.u.matrix::<T>(0)?, self.v.matrix::<T>(0)?.adjoint().to_owned(), &self.values);
        let (sides, parts) = ([u, v], <[_; 2]>::from(b.split_at_row(self.u.size().0)));
        let mut inside = [0, 1].map(|side| product(sides[side].adjoint(), parts[side]));
        let mut result = Mat::zeros(b.nrows(), b.ncols());
        let mut outs = <[_; 2]>::from(result.split_at_row_mut(sides[0].nrows()));
        for side in (0..2).filter(|side| sides[*side].nrows() > s.len()) {
            outs[side].copy_from(parts[side] - product(sides[side].as_ref(), inside[side].as_ref()));
            scale_columns(outs[side].rb_mut(), |j| reciprocal(s[j], self.width_at_zero(j)));
        }
        for (i, j) in (0..self.kept).flat_map(|j| (self.kept..s.len()).map(move |i| (i, j))) {
            let [x, y] = [0, 1].map(|side| inside[side][(i, j)] * T::of(0.5));
            let (along, against) = (
                (x + y) * self.across_the_cut(i, j),
                (x - y) * reciprocal(s[j] + s[i], self.width_at_zero(j)),
            );
            (inside[0][(i, j)], inside[1][(i, j)]) = (along + against, along - against);
        }
        for (side, mut out) in outs.into_iter().enumerate() {
            out += product(sides[side].get(.., self.kept..), inside[side].get(self.kept.., ..));
        }
        Ok(result)
    }
}

/// `1 / x`, under a Lorentzian of this `width`; 0 for 0.
fn reciprocal<T: Field>(x: T, width: f64) -> T {
    let size = if width == 0.0 { x.size() } else { x.size().hypot(width) };
    if size == 0.0 { x } else { x.star() * T::of(size.recip()) * T::of(size.recip()) }
}
