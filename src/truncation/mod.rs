//! Which values of a decomposition to keep.

mod outline;
mod rules;

use std::ops::{BitAnd, BitOr, Not};
use std::sync::Arc;

use tensorhlo_linalg::Resolution;

pub(crate) use self::outline::Outline;
use self::rules::{Key, Leaf, Limit, Rule, norm};
use crate::symmetry::{Sector, Space, Symmetry};
use crate::types::{Number, c128};
use crate::{Error, Result};

/// A singular value or an eigenvalue. Those of a dense tensor are all in the vacuum sector, and have the weight 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weighted {
    /// The value.
    pub value: c128,
    /// Its symmetry sector.
    pub sector: Sector,
    /// How many states it stands for: the dimension of that sector.
    pub weight: f64,
}

/// A rule for which values to keep. The default keeps all.
///
/// `a & b` keeps what both keep, `a | b` what either does, and `!a` the rest. Each side sees all the values.
///
/// ```
/// use tensorhlo::linalg::{Truncation, svd_trunc};
///
/// let a = tensorhlo::ndarray::array![[1.0, 0.0, 0.0], [0.0, 0.1, 0.0], [0.0, 0.0, 1e-3]];
/// let (_, s, _, error) = svd_trunc(&a, &(Truncation::rank(3) & Truncation::tolerance(0.0, 0.01)))?;
/// assert_eq!((s.diagonal()?.as_slice::<f64>()?, error.item::<f64>()?), (&[1.0, 0.1][..], 1e-3));
/// # Ok::<(), tensorhlo::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Truncation {
    rule: Rule,
    /// The gap, relative to the largest value, that still joins a multiplet.
    multiplets: Option<f64>,
    broadening: f64,
}

impl Weighted {
    /// `values`, in `blocks` with a sector, its dimension and a count each.
    pub(crate) fn all(values: impl Iterator<Item = Number>, blocks: &[(Sector, f64, usize)]) -> Vec<Self> {
        let each =
            blocks.iter().flat_map(|&(sector, weight, count)| std::iter::repeat_n((sector, weight), count));
        values
            .zip(each)
            .map(|(number, (sector, weight))| Self { value: number.complex(), sector, weight })
            .collect()
    }
}

impl Truncation {
    fn leaf(limit: Limit, key: Key) -> Self {
        Self { rule: Rule::Leaf(Leaf { limit, key, reversed: false, p: 2.0 }), ..Self::default() }
    }

    /// The values of the largest magnitude, up to the first that would take their weight above `rank`.
    pub fn rank(rank: usize) -> Self {
        Self::leaf(Limit::Rank(rank), Key::Magnitude)
    }

    /// As [`Truncation::rank`], for the highest real parts.
    pub fn highest(rank: usize) -> Self {
        Self::leaf(Limit::Rank(rank), Key::RealPart)
    }

    /// As [`Truncation::rank`], for the lowest real parts.
    pub fn lowest(rank: usize) -> Self {
        Self::highest(rank).reversed()
    }

    /// The values whose magnitude is at least `atol`, and at least `rtol` times the weighted norm of all.
    pub fn tolerance(atol: f64, rtol: f64) -> Self {
        Self::leaf(Limit::Tolerance(atol, rtol), Key::Magnitude)
    }

    /// Drops the smallest values while their weighted norm is at most `atol`, or `rtol` times that of all.
    pub fn error(atol: f64, rtol: f64) -> Self {
        Self::leaf(Limit::Error(atol, rtol), Key::Magnitude)
    }

    /// In each sector, as many values of the largest magnitude as `space` has of it.
    pub fn space(space: &Space) -> Self {
        Self::leaf(Limit::Space(space.clone()), Key::Magnitude)
    }

    /// The values for which `keep` holds.
    pub fn filter(keep: impl Fn(c128) -> bool + Send + Sync + 'static) -> Self {
        Self::tolerance(1.0, 0.0).by(move |value| keep(value).into())
    }

    /// Compares values by `key` instead of by magnitude. Norms stay what they are.
    pub fn by(self, key: impl Fn(c128) -> f64 + Send + Sync + 'static) -> Self {
        let key = Key::Custom(Arc::new(key));
        self.edit(&|leaf| leaf.key = key.clone())
    }

    /// Keeps the other end: the smallest values, or those up to the tolerance.
    pub fn reversed(self) -> Self {
        self.edit(&|leaf| leaf.reversed = !leaf.reversed)
    }

    /// Measures in the `p`-norm instead of the 2-norm. With infinity, `rtol` is relative to the largest value.
    pub fn norm(self, p: f64) -> Self {
        self.edit(&|leaf| leaf.p = p)
    }

    /// Also keeps each value that ties with a kept one: to within rounding, or `tolerance` times the largest value.
    pub fn whole_multiplets(self, tolerance: f64) -> Self {
        Self { multiplets: Some(tolerance), ..self }
    }

    /// Smooths a derivative that would not exist, over gaps of `width` times the largest value.
    pub fn broadening(self, width: f64) -> Self {
        Self { broadening: width, ..self }
    }

    /// For each of `values`, whether it is kept.
    pub fn keeps(&self, values: &[Weighted]) -> Result<Vec<bool>> {
        self.keeps_within(values, f64::EPSILON)
    }

    /// For values that were computed with the rounding error `epsilon`.
    pub(crate) fn keeps_within(&self, values: &[Weighted], epsilon: f64) -> Result<Vec<bool>> {
        self.check()?;
        let mut kept = self.rule.keeps(values);
        if let Some(tolerance) = self.multiplets {
            let largest = norm(values, f64::INFINITY);
            let ranked = self.rule.leaves().into_iter().find(|leaf| leaf.order().is_some());
            let are_equal = |a: c128, b: c128| {
                let gap = ranked.map_or((a - b).norm(), |leaf| (leaf.key.of(a) - leaf.key.of(b)).abs());
                gap <= tolerance * largest
                    || Resolution::new(largest, epsilon).joins(gap, a.norm().max(b.norm()))
            };
            let mut open = Vec::from_iter((0..values.len()).filter(|i| kept[*i]));
            while let Some(i) = open.pop() {
                for j in 0..values.len() {
                    if !kept[j] && are_equal(values[i].value, values[j].value) {
                        kept[j] = true;
                        open.push(j);
                    }
                }
            }
        }
        Ok(kept)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let mut sizes = vec![("broadening", self.broadening), ("multiplets", self.multiplets.unwrap_or(0.0))];
        for Leaf { limit, p, .. } in self.rule.leaves() {
            if p.is_nan() || *p <= 0.0 || matches!(limit, Limit::Error(..)) && p.is_infinite() {
                return Err(Error::Argument(format!(
                    "`p` must be above 0, and finite for an error, but is {p}"
                )));
            }
            if let Limit::Space(space) = limit
                && (space.is_dual() || Some(space.symmetry()) != self.symmetry())
            {
                return Err(Error::Argument(format!(
                    "the spaces of a truncation have one symmetry and are not dual, unlike {space}"
                )));
            }
            if let Limit::Tolerance(atol, rtol) | Limit::Error(atol, rtol) = *limit {
                sizes.extend([("atol", atol), ("rtol", rtol)]);
            }
        }
        match sizes.into_iter().find(|(_, size)| !(0.0..f64::INFINITY).contains(size)) {
            Some((name, size)) => {
                Err(Error::Argument(format!("`{name}` must be finite and not negative, but is {size}")))
            }
            None => Ok(()),
        }
    }

    fn symmetry(&self) -> Option<Symmetry> {
        self.rule.leaves().into_iter().find_map(|leaf| {
            if let Limit::Space(space) = &leaf.limit { Some(space.symmetry()) } else { None }
        })
    }

    fn edit(mut self, edit: &dyn Fn(&mut Leaf)) -> Self {
        let mut open = vec![&mut self.rule];
        while let Some(rule) = open.pop() {
            match rule {
                Rule::All => {}
                Rule::Leaf(leaf) => edit(leaf),
                Rule::And(both) | Rule::Or(both) => open.extend(both.iter_mut()),
                Rule::Not(rule) => open.push(rule),
            }
        }
        self
    }

    fn join(self, other: Self, join: fn(Box<[Rule; 2]>) -> Rule) -> Self {
        Self {
            rule: join(Box::new([self.rule, other.rule])),
            multiplets: self.multiplets.or(other.multiplets),
            broadening: if self.broadening == 0.0 { other.broadening } else { self.broadening },
        }
    }
}

impl BitAnd for Truncation {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.join(other, Rule::And)
    }
}

impl BitOr for Truncation {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.join(other, Rule::Or)
    }
}

impl Not for Truncation {
    type Output = Self;

    fn not(self) -> Self {
        Self { rule: Rule::Not(Box::new(self.rule)), ..self }
    }
}
