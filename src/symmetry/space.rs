//! Graded vector spaces.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::axioms::Claim;
use super::{Sector, Symmetry};
use crate::{Error, Result};

/// The space of one leg: how often it holds each sector, and whether it is a dual space.
///
/// It is written as in `U1(0 => 2, 1 => 1)`, with a `'` after it for its dual. A dense axis has the sectors in the order
/// in which they are listed. Nothing else depends on that order, so spaces that differ only in it are equal.
#[derive(Clone)]
pub struct Space {
    symmetry: Symmetry,
    is_dual: bool,
    /// Of the space that is not dual, sorted. An index into it is the *place* of a sector. No count is 0.
    pub(super) content: Arc<[(Sector, usize)]>,
    /// The places in the order in which they were listed, unless that is ascending.
    listing: Option<Arc<[usize]>>,
}

impl PartialEq for Space {
    fn eq(&self, other: &Self) -> bool {
        self.symmetry == other.symmetry && self.is_dual == other.is_dual && self.content == other.content
    }
}

impl Eq for Space {}

impl Space {
    /// The space that holds each sector so many times. A dense axis has them in this order.
    pub fn new(
        symmetry: impl Into<Symmetry>,
        sectors: impl IntoIterator<Item = (impl Into<Sector>, usize)>,
    ) -> Result<Self> {
        let symmetry = symmetry.into();
        let listed = Vec::from_iter(sectors.into_iter().map(|(sector, count)| (sector.into(), count)));
        let mut content = BTreeMap::new();
        for &(sector, count) in &listed {
            if !symmetry.contains(sector) {
                return Err(Error::Argument(format!("{sector:?} is not a sector of {symmetry}")));
            }
            symmetry.check([sector], |[a]| Claim::Sector(a))?;
            if content.insert(sector, count).is_some() {
                return Err(Error::Argument(format!("the sector {} is given twice", symmetry.label(sector))));
            }
        }
        Ok(Self::of(symmetry, content).listed_as(listed.into_iter().map(|(sector, _)| sector)))
    }

    /// From sorted sectors.
    pub(crate) fn of(symmetry: Symmetry, content: impl IntoIterator<Item = (Sector, usize)>) -> Self {
        Self {
            symmetry,
            is_dual: false,
            content: content.into_iter().filter(|(_, count)| *count > 0).collect(),
            listing: None,
        }
    }

    /// With its sectors in the order of `sectors`, which has each of those of the space that is not dual once.
    fn listed_as(self, sectors: impl Iterator<Item = Sector>) -> Self {
        let places = Vec::from_iter(sectors.filter_map(|sector| self.position(sector)));
        Self { listing: (!places.is_sorted()).then(|| places.into()), ..self }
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

    /// The sectors in the order of a dense axis, and how often it holds each. A dual space holds the duals, in the
    /// order of the originals.
    pub fn sectors(&self) -> impl ExactSizeIterator<Item = (Sector, usize)> {
        self.listed_places().map(|place| self.at(place))
    }

    /// The same by their places, which is the order of fusion trees.
    pub(crate) fn sectors_by_place(&self) -> impl ExactSizeIterator<Item = (Sector, usize)> {
        (0..self.content.len()).map(|place| self.at(place))
    }

    /// The place of each of [`Space::sectors`].
    pub(crate) fn listed_places(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.content.len()).map(|index| self.listing.as_ref().map_or(index, |places| places[index]))
    }

    /// The sector at a place, and its count.
    pub(crate) fn at(&self, place: usize) -> (Sector, usize) {
        let (sector, count) = self.content[place];
        (self.carried(sector), count)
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
        // Keeping the listed places makes a second flip restore the order of a dense axis.
        Self { is_dual: !self.is_dual, listing: self.listing.clone(), ..Self::of(self.symmetry, content) }
    }

    /// The product, as one space. It is never dual, and its sectors are sorted.
    pub fn fuse(&self, other: &Self) -> Result<Self> {
        self.check_symmetry(other)?;
        let mut content = BTreeMap::<Sector, usize>::new();
        for ((a, m), (b, n)) in self.sectors().flat_map(|a| other.sectors().map(move |b| (a, b))) {
            self.symmetry.check([a, b], Claim::Product)?;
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
        let sorted =
            Self { is_dual: self.is_dual, ..Self::of(self.symmetry, content.collect::<Result<Vec<_>>>()?) };
        if self.listing.is_none() && other.listing.is_none() {
            return Ok(sorted);
        }
        let own = self.listed_places().map(|place| self.content[place].0);
        let others = other.listed_places().map(|place| other.content[place].0);
        Ok(sorted.listed_as(own.chain(others.filter(|sector| self.position(*sector).is_none()))))
    }

    pub(super) fn check_symmetry(&self, other: &Self) -> Result<()> {
        if self.symmetry == other.symmetry {
            return Ok(());
        }
        Err(Error::Argument(format!("{self} and {other} have different symmetries")))
    }

    /// The length of a dense axis. Anyons have no states to count, so there it is the number of multiplets.
    pub(crate) fn extent(&self) -> usize {
        let length = |&(sector, count): &(Sector, usize)| count.saturating_mul(self.symmetry.states(sector));
        self.content.iter().map(length).fold(0, usize::saturating_add)
    }

    /// How often it holds the sector at this place.
    pub(crate) fn count(&self, place: u32) -> usize {
        self.content[place as usize].1
    }

    /// Tells it from other spaces of its symmetry and from other listings of it, also as part of a longer key.
    pub(crate) fn words(&self) -> impl Iterator<Item = usize> {
        let content =
            self.content.iter().flat_map(|(sector, count)| self.symmetry.words(*sector).chain([*count]));
        let head =
            4 * self.content.len() + 2 * usize::from(self.listing.is_some()) + usize::from(self.is_dual);
        [head].into_iter().chain(content).chain(self.listing.as_deref().unwrap_or_default().iter().copied())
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
