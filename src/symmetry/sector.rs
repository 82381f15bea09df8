//! The label of a sector.

use std::cmp::Ordering;
use std::fmt;

use crate::types::join;

/// The most factors that a symmetry can have.
pub(super) const FACTORS: usize = 8;

/// A charge, an irreducible representation or an anyon: one integer for each factor of its symmetry.
///
/// It is made from an integer or an array of them. Sectors sort by their first factor first, as 0, 1, -1, 2, -2.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Sector(pub(super) [i32; FACTORS]);

impl Sector {
    /// The vacuum of any symmetry.
    pub const UNIT: Self = Self([0; FACTORS]);

    /// The integer of one factor.
    pub fn label(self, factor: usize) -> i32 {
        self.0.get(factor).copied().unwrap_or(0)
    }

    /// `None` if there are too many.
    pub(crate) fn of(labels: &[i32]) -> Option<Self> {
        let mut sector = Self::UNIT;
        sector.0.get_mut(..labels.len())?.copy_from_slice(labels);
        Some(sector)
    }
}

impl From<i32> for Sector {
    fn from(label: i32) -> Self {
        [label].into()
    }
}

impl<const N: usize> From<[i32; N]> for Sector {
    fn from(labels: [i32; N]) -> Self {
        const { assert!(N <= FACTORS, "a symmetry has at most eight factors") };
        Self(std::array::from_fn(|factor| labels.get(factor).copied().unwrap_or(0)))
    }
}

impl Ord for Sector {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |label: i32| (label.unsigned_abs(), label < 0);
        let differing = self.0.iter().zip(&other.0).find(|(a, b)| a != b);
        differing.map_or(Ordering::Equal, |(a, b)| key(*a).cmp(&key(*b)))
    }
}

impl PartialOrd for Sector {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Sector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.iter().rposition(|label| *label != 0) {
            None | Some(0) => self.0[0].fmt(f),
            Some(last) => write!(f, "[{}]", join(&self.0[..=last], ", ")),
        }
    }
}
