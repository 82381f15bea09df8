//! The fusion trees of a tensor. They depend on the sectors of its legs, but not on how often a leg holds each.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::axioms::Claim;
use super::{Sector, Space, Symmetry};
use crate::cache::Cache;
use crate::{Error, Result};

/// No tensor is planned in reasonable time or memory that has more pairs of trees.
const MOST_PAIRS: f64 = 4e6;

/// For each leg, the place of a sector in its space.
pub(crate) type Places = SmallVec<[u32; 8]>;

/// One way to fuse the legs of a side, from left to right.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tree {
    pub places: Places,
    /// What the first `k` legs fuse to, for each `k` from 0 on.
    pub lines: Vec<Sector>,
}

/// A tree of each side with the same coupled sector. It owns a strided part of that sector's block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pair {
    pub block: u32,
    /// Of the codomain and of the domain.
    pub trees: [u32; 2],
}

pub(crate) struct Trees {
    /// Tells these from all others.
    pub(super) key: Vec<usize>,
    /// In the order of their sectors.
    pub blocks: Vec<Coupled>,
    /// For each side, the block and number of each tree, in the order of the trees.
    sorted: [Vec<(u32, u32)>; 2],
}

pub(crate) struct Coupled {
    pub sector: Sector,
    /// Its quantum dimension.
    pub weight: f64,
    /// Of each side, in order.
    pub trees: [Vec<Tree>; 2],
    /// How many pairs the blocks before it have.
    before: usize,
}

impl Trees {
    pub(super) fn of(symmetry: Symmetry, sides: [&[Space]; 2]) -> Result<Arc<Self>> {
        static KNOWN: Cache<Trees> = Cache::for_at_most(1 << 14);
        let mut key = vec![symmetry.number(), sides[0].len()];
        for space in sides.into_iter().flatten() {
            key.push(2 * space.content.len() + usize::from(space.is_dual()));
            key.extend(space.content.iter().flat_map(|(sector, _)| symmetry.words(*sector)));
        }
        if let Some(known) = KNOWN.get(&key) {
            return Ok(known);
        }
        let sides = [Side::new(symmetry, sides[0])?, Side::new(symmetry, sides[1])?];
        let shared =
            |(sector, count): (&Sector, &f64)| Some((*sector, count * sides[1].coupled().get(sector)?));
        let coupled = Vec::from_iter(sides[0].coupled().iter().filter_map(shared));
        let pairs: f64 = coupled.iter().map(|(_, pairs)| pairs).sum();
        if pairs > MOST_PAIRS {
            return Err(Error::Memory(format!(
                "a tensor on these spaces has {pairs:.1e} pairs of fusion trees, and the limit is {MOST_PAIRS:e}"
            )));
        }
        let (mut blocks, mut before) = (Vec::new(), 0);
        for (sector, pairs) in coupled {
            let trees = sides.each_ref().map(|side| side.trees(sector));
            blocks.push(Coupled { sector, weight: symmetry.dim(sector), trees, before });
            before += pairs as usize;
        }
        let sorted = [0, 1].map(|side| {
            let each = |(block, own): (u32, &Coupled)| {
                (0..own.trees[side].len() as u32).map(move |tree| (block, tree))
            };
            let mut all = Vec::from_iter((0..).zip(&blocks).flat_map(each));
            all.sort_by_key(|&(block, tree)| &blocks[block as usize].trees[side][tree as usize]);
            all
        });
        let bytes =
            (0..2).map(|side| sorted[side].len() * size_of::<Sector>() * (sides[side].legs.len() + 4)).sum();
        Ok(KNOWN.put(key.clone(), Self { key, blocks, sorted }, bytes))
    }

    /// How many pairs there are.
    pub fn len(&self) -> usize {
        self.blocks.last().map_or(0, |last| last.before + last.trees[0].len() * last.trees[1].len())
    }

    /// The place of `pair` among [`Trees::pairs`].
    pub fn number(&self, Pair { block, trees: [row, column] }: Pair) -> usize {
        let block = &self.blocks[block as usize];
        block.before + row as usize * block.trees[1].len() + column as usize
    }

    pub fn pairs(&self) -> impl Iterator<Item = Pair> {
        (0..).zip(&self.blocks).flat_map(|(block, Coupled { trees, .. })| {
            let [rows, columns] = trees.each_ref().map(|side| side.len() as u32);
            (0..rows)
                .flat_map(move |row| (0..columns).map(move |column| Pair { block, trees: [row, column] }))
        })
    }

    pub fn get(&self, pair: Pair) -> [&Tree; 2] {
        [0, 1].map(|side| &self.blocks[pair.block as usize].trees[side][pair.trees[side] as usize])
    }

    /// The number of the block of `sector`.
    pub fn block(&self, sector: Sector) -> Option<usize> {
        self.blocks.binary_search_by_key(&sector, |block| block.sector).ok()
    }

    /// The block and number of a tree of one side. Without `lines`, it is the first with these `places`.
    pub(super) fn find(&self, side: usize, places: &[u32], lines: &[Sector]) -> Option<(u32, u32)> {
        let tree = |&(block, tree): &(u32, u32)| &self.blocks[block as usize].trees[side][tree as usize];
        let at = self.sorted[side]
            .partition_point(|own| (&tree(own).places[..], &tree(own).lines[..]) < (places, lines));
        let fits = |own: &Tree| *own.places == *places && (lines.is_empty() || own.lines == lines);
        self.sorted[side].get(at).copied().filter(|own| fits(tree(own)))
    }
}

/// The legs of a codomain or of a domain.
struct Side {
    symmetry: Symmetry,
    /// For each leg, the dual of each of its sectors.
    legs: Vec<Vec<Sector>>,
    /// For each `k` from 0 on, in how many ways the first `k` legs fuse to each sector.
    reached: Vec<BTreeMap<Sector, f64>>,
}

impl Side {
    fn new(symmetry: Symmetry, spaces: &[Space]) -> Result<Self> {
        let mut reached = vec![BTreeMap::from([(Sector::UNIT, 1.0)])];
        for space in spaces {
            let mut next = BTreeMap::new();
            for ((b, _), (a, ways)) in
                space.sectors_by_place().flat_map(|b| reached[reached.len() - 1].iter().map(move |a| (b, a)))
            {
                symmetry.check([*a, b], Claim::Product)?;
                symmetry.fuse(*a, b).for_each(|c| *next.entry(c).or_default() += ways);
            }
            reached.push(next);
        }
        let legs = spaces
            .iter()
            .map(|space| space.dual().sectors_by_place().map(|(sector, _)| sector).collect())
            .collect();
        Ok(Self { symmetry, legs, reached })
    }

    fn coupled(&self) -> &BTreeMap<Sector, f64> {
        &self.reached[self.legs.len()]
    }

    /// They grow from the last leg to the first, so that none is a dead end.
    fn trees(&self, coupled: Sector) -> Vec<Tree> {
        let count = self.legs.len();
        let (mut trees, mut open) = (Vec::new(), vec![(count, 0, coupled)]);
        let (mut places, mut lines) = (Places::from_elem(0, count + 1), vec![coupled; count + 1]);
        while let Some((k, place, line)) = open.pop() {
            (places[k], lines[k]) = (place, line);
            if k == 0 {
                trees.push(Tree { places: places[..count].into(), lines: lines.clone() });
                continue;
            }
            for (place, dual) in (0..).zip(&self.legs[k - 1]) {
                let before =
                    self.symmetry.fuse(line, *dual).filter(|line| self.reached[k - 1].contains_key(line));
                open.extend(before.map(|line| (k - 1, place, line)));
            }
        }
        trees.sort_unstable();
        trees
    }
}
