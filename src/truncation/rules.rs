//! The rules that a truncation is made of, and what each keeps.

use std::fmt;
use std::ops::Not;
use std::sync::Arc;

use foldhash::HashMap;

use super::Weighted;
use crate::symmetry::{Sector, Space};
use crate::types::c128;

#[derive(Clone, Debug, Default)]
pub(super) enum Rule {
    #[default]
    All,
    Leaf(Leaf),
    And(Box<[Rule; 2]>),
    Or(Box<[Rule; 2]>),
    Not(Box<Rule>),
}

#[derive(Clone, Debug)]
pub(super) struct Leaf {
    pub limit: Limit,
    pub key: Key,
    pub reversed: bool,
    pub p: f64,
}

#[derive(Clone, Debug)]
pub(super) enum Limit {
    Rank(usize),
    Space(Space),
    /// Absolute and relative, like the next.
    Tolerance(f64, f64),
    Error(f64, f64),
}

/// What values are compared by.
#[derive(Clone)]
pub(super) enum Key {
    Magnitude,
    RealPart,
    Custom(Arc<dyn Fn(c128) -> f64 + Send + Sync>),
}

impl Rule {
    pub fn leaves(&self) -> Vec<&Leaf> {
        match self {
            Self::All => Vec::new(),
            Self::Leaf(leaf) => vec![leaf],
            Self::And(both) | Self::Or(both) => both.iter().flat_map(Self::leaves).collect(),
            Self::Not(rule) => rule.leaves(),
        }
    }

    pub fn keeps(&self, values: &[Weighted]) -> Vec<bool> {
        let pairs = |[a, b]: &[Self; 2]| a.keeps(values).into_iter().zip(b.keeps(values));
        match self {
            Self::All => vec![true; values.len()],
            Self::Leaf(leaf) => leaf.keeps(values),
            Self::And(both) => pairs(both).map(|(a, b)| a && b).collect(),
            Self::Or(both) => pairs(both).map(|(a, b)| a || b).collect(),
            Self::Not(rule) => rule.keeps(values).into_iter().map(bool::not).collect(),
        }
    }
}

impl Leaf {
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
pub(super) fn norm(values: &[Weighted], p: f64) -> f64 {
    let largest = values.iter().map(|own| own.value.norm()).fold(0.0, f64::max);
    let unit = unit(largest);
    let sum: f64 = values.iter().map(|own| own.weight * (own.value.norm() / unit).powf(p)).sum();
    if sum.is_finite() && p.is_finite() { unit * sum.powf(p.recip()) } else { largest }
}

impl Key {
    pub fn of(&self, value: c128) -> f64 {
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
