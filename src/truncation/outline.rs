//! What a compiler can tell from a truncation alone.

use tensorhlo_linalg::Order;

use super::Truncation;
use super::rules::{Key, Leaf, Limit, Rule};
use crate::symmetry::{Sector, Space, Symmetry};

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

impl Truncation {
    pub(crate) fn outline(&self) -> Outline {
        let order = self.rule.leaves().into_iter().find_map(Leaf::order);
        let (dense, by_sector) = if self.multiplets.is_some() {
            ((usize::MAX, false), None)
        } else {
            (self.rule.bound(order), self.rule.space(order))
        };
        Outline { order, dense, by_sector, symmetry: self.symmetry(), broadening: self.broadening }
    }
}

impl Rule {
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
    pub(super) fn order(&self) -> Option<Order> {
        match (&self.key, self.reversed) {
            (Key::Magnitude, false) => Some(Order::Largest),
            (Key::RealPart, false) => Some(Order::Highest),
            (Key::RealPart, true) => Some(Order::Lowest),
            _ => None,
        }
    }
}
