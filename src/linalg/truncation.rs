//! Which values of a decomposition to keep.

use std::fmt;
use std::ops::{BitAnd, BitOr, Not};
use std::sync::Arc;

use foldhash::HashMap;
use tensorhlo_linalg::{Order, Resolution};

use crate::symmetry::{Sector, Space, Symmetry};
use crate::types::c128;
use crate::{Error, Result, Tensor};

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

#[derive(Clone, Debug, Default)]
enum Rule {
    #[default]
    All,
    Leaf(Leaf),
    And(Box<[Rule; 2]>),
    Or(Box<[Rule; 2]>),
    Not(Box<Rule>),
}

#[derive(Clone, Debug)]
struct Leaf {
    limit: Limit,
    key: Key,
    reversed: bool,
    p: f64,
}

#[derive(Clone, Debug)]
enum Limit {
    Rank(usize),
    Space(Space),
    /// Absolute and relative, like the next.
    Tolerance(f64, f64),
    Error(f64, f64),
}

/// What values are compared by.
#[derive(Clone)]
enum Key {
    Magnitude,
    RealPart,
    Custom(Arc<dyn Fn(c128) -> f64 + Send + Sync>),
}

/// What is known of a truncation before the values are.
pub(crate) struct Outline {
    /// The order that puts the kept values first, if the rule has one.
    pub order: Option<Order>,
    /// For a dense tensor: in that order, none after this many is kept; and whether all of those are.
    dense: (usize, bool),
    /// What a symmetric tensor keeps, if the values do not decide it: this space, or else all.
    by_sector: Option<Option<Space>>,
    /// That of its spaces, if it has any.
    pub symmetry: Option<Symmetry>,
    pub broadening: f64,
}

impl Outline {
    /// True if just the first [`Outline::most`] values of each sector are kept.
    pub fn is_fixed(&self, is_symmetric: bool) -> bool {
        if is_symmetric { self.by_sector.is_some() } else { self.dense.1 }
    }

    pub fn most(&self, sector: Sector, is_symmetric: bool) -> usize {
        let space = self.by_sector.as_ref().and_then(Option::as_ref);
        if is_symmetric { space.map_or(usize::MAX, |space| space.degeneracy(sector)) } else { self.dense.0 }
    }

    /// Tells it from any other.
    pub fn words(&self) -> impl Iterator<Item = usize> {
        let (order, symmetry) = (
            self.order.map_or(usize::MAX, |order| order as usize),
            self.symmetry.map_or(usize::MAX, Symmetry::number),
        );
        let kind = self.by_sector.as_ref().map_or(0, |space| 1 + usize::from(space.is_some()));
        let head =
            [order, symmetry, kind, self.dense.0, self.dense.1.into(), self.broadening.to_bits() as usize];
        head.into_iter().chain(self.by_sector.iter().flatten().flat_map(Space::words))
    }
}

impl Weighted {
    /// The numbers of the vector `values`, in `blocks` with a sector, its dimension and a count each.
    pub(crate) fn all(values: &Tensor, blocks: &[(Sector, f64, usize)]) -> Result<Vec<Self>> {
        let each =
            blocks.iter().flat_map(|&(sector, weight, count)| std::iter::repeat_n((sector, weight), count));
        Ok(values
            .numbers()?
            .zip(each)
            .map(|(number, (sector, weight))| Self { value: number.complex(), sector, weight })
            .collect())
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

    pub(crate) fn outline(&self) -> Outline {
        let order = self.rule.leaves().into_iter().find_map(Leaf::order);
        let (dense, by_sector) = if self.multiplets.is_some() {
            ((usize::MAX, false), None)
        } else {
            (self.rule.bound(order), self.rule.space(order))
        };
        Outline { order, dense, by_sector, symmetry: self.symmetry(), broadening: self.broadening }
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

impl Rule {
    fn leaves(&self) -> Vec<&Leaf> {
        match self {
            Self::All => Vec::new(),
            Self::Leaf(leaf) => vec![leaf],
            Self::And(both) | Self::Or(both) => both.iter().flat_map(Self::leaves).collect(),
            Self::Not(rule) => rule.leaves(),
        }
    }

    fn keeps(&self, values: &[Weighted]) -> Vec<bool> {
        let pairs = |[a, b]: &[Self; 2]| a.keeps(values).into_iter().zip(b.keeps(values));
        match self {
            Self::All => vec![true; values.len()],
            Self::Leaf(leaf) => leaf.keeps(values),
            Self::And(both) => pairs(both).map(|(a, b)| a && b).collect(),
            Self::Or(both) => pairs(both).map(|(a, b)| a || b).collect(),
            Self::Not(rule) => rule.keeps(values).into_iter().map(bool::not).collect(),
        }
    }

    /// [`Outline::by_sector`]
    fn space(&self, order: Option<Order>) -> Option<Option<Space>> {
        match self {
            Self::All => Some(None),
            Self::Leaf(leaf @ Leaf { limit: Limit::Space(space), .. })
                if order.is_some() && leaf.order() == order =>
            {
                Some(Some(space.clone()))
            }
            Self::And(both) | Self::Or(both) => {
                Some(match (both[0].space(order)?, both[1].space(order)?, self) {
                    (Some(a), Some(b), Self::And(_)) => a.infimum(&b).ok(),
                    (Some(a), Some(b), _) => a.supremum(&b).ok(),
                    (a, b, Self::And(_)) => a.or(b),
                    _ => None,
                })
            }
            Self::Leaf(_) | Self::Not(_) => None,
        }
    }

    /// [`Outline::dense`]
    fn bound(&self, order: Option<Order>) -> (usize, bool) {
        let join = |both: &[Self; 2], choose: fn(usize, usize) -> usize| {
            let [a, b] = both.each_ref().map(|rule| rule.bound(order));
            (choose(a.0, b.0), a.1 && b.1)
        };
        match self {
            Self::All => (usize::MAX, true),
            Self::And(both) => join(both, usize::min),
            Self::Or(both) => join(both, usize::max),
            Self::Leaf(leaf) if order.is_some() && leaf.order() == order => match &leaf.limit {
                Limit::Rank(rank) => (*rank, true),
                Limit::Space(space) => (space.degeneracy(Sector::UNIT), true),
                Limit::Tolerance(..) | Limit::Error(..) => (usize::MAX, false),
            },
            Self::Leaf(_) | Self::Not(_) => (usize::MAX, false),
        }
    }
}

impl Leaf {
    fn order(&self) -> Option<Order> {
        match (&self.key, self.reversed) {
            (Key::Magnitude, false) => Some(Order::Largest),
            (Key::RealPart, false) => Some(Order::Highest),
            (Key::RealPart, true) => Some(Order::Lowest),
            _ => None,
        }
    }

    fn keeps(&self, values: &[Weighted]) -> Vec<bool> {
        let sign = if self.reversed { -1.0 } else { 1.0 };
        let keys = Vec::from_iter(values.iter().map(|own| sign * self.key.of(own.value)));
        let (mut best_first, mut kept) = (Vec::from_iter(0..values.len()), vec![false; values.len()]);
        best_first.sort_by(|a, b| keys[*b].total_cmp(&keys[*a]));
        // How many of `order` it takes for their costs to pass `budget`.
        let within =
            |order: &mut dyn Iterator<Item = &usize>, cost: &dyn Fn(&Weighted) -> f64, budget: f64| {
                let totals = order.scan(0.0, |total, i| {
                    *total += cost(&values[*i]);
                    Some(*total)
                });
                totals.take_while(|total| *total <= budget).count()
            };
        let count = match self.limit {
            Limit::Rank(rank) => within(&mut best_first.iter(), &|own| own.weight, rank as f64),
            Limit::Tolerance(atol, rtol) => {
                let threshold = atol.max(rtol * norm(values, self.p));
                return keys.iter().map(|key| *key >= sign * threshold).collect();
            }
            Limit::Error(atol, rtol) => {
                let allowed = atol.max(rtol * norm(values, self.p));
                let unit = unit(allowed);
                // A value too small to register still exceeds a budget of nothing.
                let cost = |own: &Weighted| match own.value.norm() {
                    0.0 => 0.0,
                    size => (own.weight * (size / unit).powf(self.p)).max(f64::MIN_POSITIVE),
                };
                // Of equal values, those of the earlier sector go first.
                best_first.sort_by(|a, b| {
                    keys[*b].total_cmp(&keys[*a]).then(values[*b].sector.cmp(&values[*a].sector))
                });
                values.len() - within(&mut best_first.iter().rev(), &cost, (allowed / unit).powf(self.p))
            }
            Limit::Space(ref space) => {
                let mut room = HashMap::<Sector, usize>::from_iter(space.sectors());
                best_first.retain(|i| {
                    room.get_mut(&values[*i].sector)
                        .filter(|room| **room > 0)
                        .map(|room| *room -= 1)
                        .is_some()
                });
                best_first.len()
            }
        };
        best_first[..count].iter().for_each(|i| kept[*i] = true);
        kept
    }
}

/// A power of two near `size`. In this unit, powers stay in range and ties stay exact.
fn unit(size: f64) -> f64 {
    if size.is_normal() { size.log2().floor().exp2() } else { 1.0 }
}

/// `(Σ weight·|value|^p)^(1/p)`
fn norm(values: &[Weighted], p: f64) -> f64 {
    let largest = values.iter().map(|own| own.value.norm()).fold(0.0, f64::max);
    let unit = unit(largest);
    let sum: f64 = values.iter().map(|own| own.weight * (own.value.norm() / unit).powf(p)).sum();
    if sum.is_finite() && p.is_finite() { unit * sum.powf(p.recip()) } else { largest }
}

impl Key {
    fn of(&self, value: c128) -> f64 {
        match self {
            Self::Magnitude => value.norm(),
            Self::RealPart => value.re,
            Self::Custom(key) => key(value),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Magnitude => "Magnitude",
            Self::RealPart => "RealPart",
            Self::Custom(_) => "Custom",
        })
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
