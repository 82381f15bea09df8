//! Where the numbers of a symmetric tensor lie in its flat array.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::space::too_large;
use super::trees::{Pair, Trees};
use super::{Sector, Space, Symmetry};
use crate::cache::Cache;
use crate::types::{DType, Dims};
use crate::{Error, Result};

/// The spaces of a symmetric tensor, which maps its domain to its codomain, and the blocks that follow from them.
///
/// The legs are those of the codomain and then those of the domain; a leg of the domain has the dual of its space.
/// There is a row-major block for each sector that both sides fuse to, in the order of the sectors. Its rows run over
/// the fusion trees of the codomain, and within each over the copies of the legs' sectors; its columns likewise. Trees
/// are in the order of their legs' sectors and then of their inner lines, from left to right. All these orders are that
/// of [`Sector`], however the spaces are listed.
#[derive(Clone)]
pub struct Structure(Arc<Inner>);

struct Inner {
    symmetry: Symmetry,
    /// Those of the codomain, and then those of the domain.
    spaces: Vec<Space>,
    split: usize,
    is_diagonal: bool,
    /// Tells it from all others, also from equal ones whose spaces are listed in another order.
    key: Vec<usize>,
    trees: Arc<Trees>,
    blocks: Vec<Block>,
    shape: Dims,
    len: usize,
}

pub(crate) struct Block {
    pub offset: usize,
    /// For each side, the row or column at which each tree starts, and then their number.
    pub starts: [Dims; 2],
}

impl Block {
    pub fn shape(&self) -> [usize; 2] {
        self.starts.each_ref().map(|starts| starts[starts.len() - 1])
    }
}

impl Structure {
    /// That of the maps `codomain ← domain`. There must be at least one space.
    pub fn new<'a>(
        codomain: impl IntoIterator<Item = &'a Space>,
        domain: impl IntoIterator<Item = &'a Space>,
    ) -> Result<Self> {
        let mut spaces = Vec::from_iter(codomain.into_iter().cloned());
        let split = spaces.len();
        spaces.extend(domain.into_iter().cloned());
        let first = spaces
            .first()
            .ok_or_else(|| Error::Argument("a symmetric tensor needs at least one space".into()))?;
        spaces.iter().try_for_each(|space| first.check_symmetry(space))?;
        Self::interned(first.symmetry(), spaces, split, false)
    }

    /// That of the diagonal maps `space ← space`, which store one number for each copy of each sector.
    pub fn diagonal(space: &Space) -> Result<Self> {
        Self::interned(space.symmetry(), vec![space.clone(); 2], 1, true)
    }

    /// With these spaces on its legs, of which the first `split` are the codomain.
    pub(crate) fn of_legs(
        symmetry: Symmetry,
        legs: impl IntoIterator<Item = Space>,
        split: usize,
    ) -> Result<Self> {
        let spaces = legs.into_iter().enumerate().map(|(i, leg)| if i < split { leg } else { leg.dual() });
        Self::interned(symmetry, spaces.collect(), split, false)
    }

    fn interned(symmetry: Symmetry, spaces: Vec<Space>, split: usize, is_diagonal: bool) -> Result<Self> {
        static KNOWN: Cache<Inner> = Cache::for_at_most(1 << 12);
        let mut key = Vec::with_capacity(64);
        key.extend([symmetry.number(), 2 * split + usize::from(is_diagonal)]);
        spaces.iter().flat_map(Space::words).for_each(|word| key.push(word));
        if let Some(known) = KNOWN.get(&key) {
            return Ok(Self(known));
        }
        let sides = <[_; 2]>::from(spaces.split_at(split));
        let (trees, mut blocks, mut len) = (Trees::of(symmetry, sides)?, Vec::new(), 0usize);
        for coupled in &trees.blocks {
            let starts = [0, 1].map(|side| {
                let mut starts = Dims::from_elem(0, 1);
                for tree in &coupled.trees[side] {
                    let counts =
                        sides[side].iter().zip(&tree.places).map(|(space, place)| space.count(*place));
                    starts
                        .push(counts.fold(1, usize::saturating_mul).saturating_add(starts[starts.len() - 1]));
                }
                starts
            });
            let block = Block { offset: len, starts };
            let [rows, columns] = block.shape();
            len = len.saturating_add(if is_diagonal { rows } else { rows.saturating_mul(columns) });
            blocks.push(block);
        }
        if len >= 1 << 56 {
            return Err(too_large());
        }
        // It keeps its trees alive, which are much larger than its own tables.
        let count: usize = blocks.iter().flat_map(|block| &block.starts).map(Dims::len).sum();
        let (shape, bytes) =
            (spaces.iter().map(Space::extent).collect(), count * size_of::<Sector>() * spaces.len());
        let inner =
            Inner { symmetry, spaces, split, is_diagonal, key: key.clone(), trees, blocks, shape, len };
        Ok(Self(KNOWN.put(key, inner, bytes)))
    }

    /// That of all its spaces.
    pub fn symmetry(&self) -> Symmetry {
        self.0.symmetry
    }

    /// The spaces that it maps to.
    pub fn codomain(&self) -> &[Space] {
        &self.0.spaces[..self.0.split]
    }

    /// The spaces that it maps from.
    pub fn domain(&self) -> &[Space] {
        &self.0.spaces[self.0.split..]
    }

    /// The space of each leg.
    pub fn legs(&self) -> impl ExactSizeIterator<Item = Space> {
        (0..self.rank()).map(|axis| self.leg(axis))
    }

    /// The sector of each block, and its rows and columns.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = (Sector, [usize; 2])> {
        self.trees().blocks.iter().zip(&self.0.blocks).map(|(coupled, block)| (coupled.sector, block.shape()))
    }

    /// How many numbers a tensor stores.
    pub fn parameters(&self) -> usize {
        self.0.len
    }

    /// How many pairs of fusion trees there are. Moving legs takes time for each.
    pub fn tree_pairs(&self) -> usize {
        self.trees().len()
    }

    /// True if only the diagonal is stored.
    pub fn is_diagonal(&self) -> bool {
        self.0.is_diagonal
    }

    pub(crate) fn check_dtype(&self, dtype: DType) -> Result<()> {
        if matches!(dtype, DType::F32 | DType::F64 | DType::C64 | DType::C128) {
            return Ok(());
        }
        Err(Error::Argument(format!("a symmetric tensor holds f32, f64, c64 or c128, not {dtype}")))
    }

    pub(crate) fn rank(&self) -> usize {
        self.0.spaces.len()
    }

    pub(crate) fn split(&self) -> usize {
        self.0.split
    }

    /// Of the codomain and then of the domain.
    pub(crate) fn spaces(&self) -> &[Space] {
        &self.0.spaces
    }

    pub(crate) fn leg(&self, axis: usize) -> Space {
        if axis < self.0.split { self.0.spaces[axis].clone() } else { self.0.spaces[axis].dual() }
    }

    /// See [`Space::extent`].
    pub(crate) fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub(crate) fn key(&self) -> &[usize] {
        &self.0.key
    }

    /// True if both are equal and have the same dense form, so that one cached program serves both.
    #[inline]
    pub(crate) fn is_identical(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.key() == other.key()
    }

    pub(crate) fn trees(&self) -> &Trees {
        &self.0.trees
    }

    pub(crate) fn block(&self, number: usize) -> &Block {
        &self.0.blocks[number]
    }

    /// With the sides exchanged.
    pub(crate) fn adjoint(&self) -> Result<Self> {
        Self::interned(
            self.symmetry(),
            [self.domain(), self.codomain()].concat(),
            self.domain().len(),
            self.is_diagonal(),
        )
    }

    /// With all elements stored.
    pub(crate) fn full(&self) -> Result<Self> {
        Self::interned(self.symmetry(), self.0.spaces.clone(), self.0.split, false)
    }

    /// For each leg, how often its space holds the sector that it has in `pair`.
    pub(crate) fn extents(&self, pair: Pair) -> Dims {
        let places = self.trees().get(pair).into_iter().flat_map(|tree| &tree.places);
        self.0.spaces.iter().zip(places).map(|(space, place)| space.count(*place)).collect()
    }
}

impl PartialEq for Structure {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || self.symmetry() == other.symmetry()
                && self.split() == other.split()
                && self.is_diagonal() == other.is_diagonal()
                && self.spaces() == other.spaces()
    }
}

impl Eq for Structure {}

impl Hash for Structure {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.trees().key, self.shape(), self.parameters()).hash(state);
    }
}
