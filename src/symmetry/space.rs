//! Graded vector spaces.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Braiding, Sector, Symmetry};
use crate::{Error, Result};

/// The space of one leg: how often it holds each sector, and whether it is a dual space.
///
/// It is written as in `U1(0 => 2, 1 => 1)`, with a `'` after it for its dual.
#[derive(Clone, PartialEq, Eq)]
pub struct Space {
    symmetry: Symmetry,
    is_dual: bool,
    /// Of the space that is not dual, in order. No count is 0.
    pub(super) content: Arc<[(Sector, usize)]>,
}

impl Space {
    /// The space that holds each sector so many times.
    pub fn new(
        symmetry: impl Into<Symmetry>,
        sectors: impl IntoIterator<Item = (impl Into<Sector>, usize)>,
    ) -> Result<Self> {
        let (symmetry, mut content) = (symmetry.into(), BTreeMap::new());
        for (sector, count) in sectors.into_iter().map(|(sector, count)| (sector.into(), count)) {
            if !symmetry.contains(sector) {
                return Err(Error::Argument(format!("{sector:?} is not a sector of {symmetry}")));
            }
            if content.insert(sector, count).is_some() {
                return Err(Error::Argument(format!("the sector {} is given twice", symmetry.label(sector))));
            }
        }
        Ok(Self::of(symmetry, content))
    }

    /// From sectors in order.
    pub(crate) fn of(symmetry: Symmetry, content: impl IntoIterator<Item = (Sector, usize)>) -> Self {
        Self {
            symmetry,
            is_dual: false,
            content: content.into_iter().filter(|(_, count)| *count > 0).collect(),
        }
    }

    /// The space that holds the vacuum once.
    pub fn unit(symmetry: impl Into<Symmetry>) -> Self {
        Self::of(symmetry.into(), [(Sector::UNIT, 1)])
    }

    /// Whose sectors it holds.
    pub fn symmetry(&self) -> Symmetry {
        self.symmetry
    }

    /// True for the dual of a space made by [`Space::new`].
    pub fn is_dual(&self) -> bool {
        self.is_dual
    }

    /// The sectors, and how often it holds each. A dual space holds the duals, in the order of the originals.
    pub fn sectors(&self) -> impl ExactSizeIterator<Item = (Sector, usize)> {
        self.content.iter().map(|&(sector, count)| (self.carried(sector), count))
    }

    /// How often it holds `sector`.
    pub fn degeneracy(&self, sector: impl Into<Sector>) -> usize {
        let sector = Some(sector.into()).filter(|sector| self.symmetry.contains(*sector));
        let found = sector.and_then(|sector| self.position(self.carried(sector)));
        found.map_or(0, |at| self.content[at].1)
    }

    /// Each sector counts with its quantum dimension.
    pub fn dim(&self) -> f64 {
        self.content.iter().fold(0.0, |sum, (sector, count)| sum + self.symmetry.dim(*sector) * *count as f64)
    }

    /// The space that a leg must have to be contracted with this one.
    #[must_use]
    pub fn dual(&self) -> Self {
        Self { is_dual: !self.is_dual, ..self.clone() }
    }

    /// The space with the same sectors, which is dual if this one is not.
    #[must_use]
    pub fn flip(&self) -> Self {
        let content = BTreeMap::from_iter(
            self.content.iter().map(|&(sector, count)| (self.symmetry.dual(sector), count)),
        );
        Self { is_dual: !self.is_dual, ..Self::of(self.symmetry, content) }
    }

    /// The product, as one space. It is never dual.
    pub fn fuse(&self, other: &Self) -> Result<Self> {
        self.check_symmetry(other)?;
        let mut content = BTreeMap::<Sector, usize>::new();
        for ((a, m), (b, n)) in self.sectors().flat_map(|a| other.sectors().map(move |b| (a, b))) {
            for c in self.symmetry.fuse(a, b) {
                let count = content.entry(c).or_default();
                *count = m.checked_mul(n).and_then(|more| count.checked_add(more)).ok_or_else(too_large)?;
            }
        }
        Self::new(self.symmetry, content)
    }

    /// The direct sum. Both spaces are dual or neither is, here and below.
    pub fn direct_sum(&self, other: &Self) -> Result<Self> {
        self.combine(other, |a, b| a.checked_add(b).ok_or_else(too_large))
    }

    /// What is left without the subspace `other`.
    pub fn without(&self, other: &Self) -> Result<Self> {
        self.combine(other, |a, b| {
            a.checked_sub(b).ok_or_else(|| Error::Argument(format!("{other} is not a subspace of {self}")))
        })
    }

    /// Each sector as often as the space that has less of it.
    pub fn infimum(&self, other: &Self) -> Result<Self> {
        self.combine(other, |a, b| Ok(a.min(b)))
    }

    /// Each sector as often as the space that has more of it.
    pub fn supremum(&self, other: &Self) -> Result<Self> {
        self.combine(other, |a, b| Ok(a.max(b)))
    }

    fn combine(&self, other: &Self, count: impl Fn(usize, usize) -> Result<usize>) -> Result<Self> {
        self.check_symmetry(other)?;
        if self.is_dual != other.is_dual {
            return Err(Error::Argument(format!(
                "only one of {self} and {other} is dual; `flip` changes that"
            )));
        }
        let mut both = BTreeMap::<Sector, [usize; 2]>::new();
        for (side, space) in [self, other].into_iter().enumerate() {
            space.content.iter().for_each(|(sector, count)| both.entry(*sector).or_default()[side] = *count);
        }
        let content = both.into_iter().map(|(sector, [a, b])| Ok((sector, count(a, b)?)));
        Ok(Self { is_dual: self.is_dual, ..Self::of(self.symmetry, content.collect::<Result<Vec<_>>>()?) })
    }

    pub(super) fn check_symmetry(&self, other: &Self) -> Result<()> {
        if self.symmetry == other.symmetry {
            return Ok(());
        }
        Err(Error::Argument(format!("{self} and {other} have different symmetries")))
    }

    /// The length of a dense axis. Anyons have no states to count, so there it is the number of multiplets.
    pub(crate) fn extent(&self) -> usize {
        let has_states = self.symmetry.braiding() != Braiding::Anyonic;
        let states = |sector: Sector| if has_states { self.symmetry.dim(sector) as usize } else { 1 };
        self.content
            .iter()
            .fold(0, |sum, (sector, count)| count.saturating_mul(states(*sector)).saturating_add(sum))
    }

    /// How often it holds the sector at this place of [`Space::sectors`].
    pub(crate) fn count(&self, place: u32) -> usize {
        self.content[place as usize].1
    }

    /// Tells it from other spaces of its symmetry, also as part of a longer key.
    pub(crate) fn words(&self) -> impl Iterator<Item = usize> {
        let content =
            self.content.iter().flat_map(|(sector, count)| self.symmetry.words(*sector).chain([*count]));
        [2 * self.content.len() + usize::from(self.is_dual)].into_iter().chain(content)
    }

    /// The most copies that it has of one sector.
    pub(crate) fn thickness(&self) -> usize {
        self.content.iter().map(|(_, count)| *count).max().unwrap_or(0)
    }

    /// The place of a sector of the space that is not dual.
    pub(super) fn position(&self, sector: Sector) -> Option<usize> {
        self.content.binary_search_by_key(&sector, |own| own.0).ok()
    }

    fn carried(&self, sector: Sector) -> Sector {
        if self.is_dual { self.symmetry.dual(sector) } else { sector }
    }
}

pub(super) fn too_large() -> Error {
    Error::Memory("these spaces are too large to address".into())
}
