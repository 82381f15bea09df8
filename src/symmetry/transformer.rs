//! What a move does to each pair of fusion trees.
//!
//! The legs of the domain are bent up, which makes one tree of the pair. The steps act on that, and the legs of the
//! new domain are bent down again. Pairs with the same sectors on their legs mix, and go through the steps together.

use std::cell::OnceCell;
use std::sync::Arc;

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::axioms::{Claim, TOLERANCE};
use super::moves::{Move, Step};
use super::trees::{Pair, Places};
use super::{Braiding, Sector, Structure, Symmetry};
use crate::cache::Cache;
use crate::types::c128;
use crate::{Error, Result};

/// What rounding leaves of a coefficient, or of a part of one, that is 0.
const ROUNDING: f64 = 2e-14;

pub(crate) struct Transformer {
    /// In the order of their targets.
    pub entries: Vec<Entry>,
    /// Each target has one source, and each source one target.
    pub is_one_to_one: bool,
}

pub(crate) struct Entry {
    pub target: Pair,
    pub source: Pair,
    pub coefficient: c128,
}

#[derive(Clone, Copy)]
struct Leg {
    sector: Sector,
    is_dual: bool,
    /// Of its sector, in its space.
    place: u32,
}

/// The trees of the row for one choice of sectors on its legs.
struct Group {
    symmetry: Symmetry,
    legs: SmallVec<[Leg; 8]>,
    /// By the lines of each tree, which an abelian symmetry needs none of: the share of each source in it.
    trees: Vec<(Vec<Sector>, Shares)>,
    /// The first fault in the symbols that it has used.
    fault: OnceCell<Error>,
}

type Shares = SmallVec<[c128; 2]>;

impl Transformer {
    /// `target` is that of the move.
    pub fn of(way: &Move, target: &Structure) -> Result<Arc<Self>> {
        static KNOWN: Cache<Transformer> = Cache::for_at_most(1 << 14);
        let word = |step: &Step| match *step {
            Step::Swap(at, inverse) => 8 * at + usize::from(inverse),
            Step::Twist(at, inverse) => 8 * at + 2 + usize::from(inverse),
            Step::Flip(at, inverse) => 8 * at + 4 + usize::from(inverse),
            Step::Close(at) => 8 * at + 6,
        };
        let mut key =
            Vec::from_iter([way.split, way.steps.len()].into_iter().chain(way.steps.iter().map(word)));
        key.extend(&way.source.trees().key);
        if let Some(known) = KNOWN.get(&key) {
            return Ok(known);
        }
        let new = Self::new(way, target)?;
        let bytes = size_of_val(&new.entries[..]);
        Ok(KNOWN.put(key, new, bytes))
    }

    fn new(way: &Move, target: &Structure) -> Result<Self> {
        let (source, symmetry, trees) = (&way.source, way.source.symmetry(), way.source.trees());
        let row = Move::new(source).row;
        let legs = Vec::from_iter(row.iter().map(|axis| {
            let space = source.leg(*axis);
            let leg = |(place, (sector, _))| Leg { sector, is_dual: space.is_dual(), place };
            Vec::from_iter((0..).zip(space.sectors_by_place()).map(leg))
        }));
        let places = |pair: &Pair| trees.get(*pair).map(|tree| &tree.places);
        let (mut pairs, mut entries) = (Vec::from_iter(trees.pairs()), Vec::with_capacity(trees.len()));
        if !symmetry.is_abelian() {
            pairs.sort_by_key(places);
        }
        for sources in pairs.chunk_by(|a, b| places(a) == places(b)) {
            let [rows, columns] = places(&sources[0]);
            let own = legs
                .iter()
                .zip(rows.iter().chain(columns.iter().rev()))
                .map(|(leg, place)| leg[*place as usize]);
            let mut group =
                Group { symmetry, legs: own.collect(), trees: Vec::new(), fault: OnceCell::new() };
            group.bend_up(source, sources);
            way.steps.iter().for_each(|step| group.take(*step));
            if way.steps.iter().any(|step| matches!(step, Step::Flip(..))) {
                group.find_places(target);
            }
            for (target, factor, shares) in group.bend_down(target) {
                let entry = |(source, share): (&Pair, &c128)| Entry {
                    target,
                    source: *source,
                    coefficient: cleaned(factor * share, symmetry),
                };
                entries.extend(
                    sources.iter().zip(shares).map(entry).filter(|entry| entry.coefficient != c128::ZERO),
                );
            }
            if let Some(fault) = group.fault.into_inner() {
                return Err(fault);
            }
        }
        entries.sort_by_key(|entry| entry.target);
        Ok(Self {
            // A move that closes nothing can be undone, so it reaches every pair.
            is_one_to_one: way.closed.is_empty() && entries.len() == trees.len(),
            entries,
        })
    }
}

fn cleaned(z: c128, symmetry: Symmetry) -> c128 {
    let part = |x: f64, noise: f64| if (x - x.round()).abs() < noise { x.round() + 0.0 } else { x };
    // A leg that goes around anyons passes many complex crossings, and may yet give a real number. With a user's
    // symbols, which may have fewer digits, that must not make the result complex either.
    let imaginary_noise = if symmetry.is_built_in() { 8.0 * ROUNDING } else { TOLERANCE / 10.0 };
    c128::new(part(z.re, 0.25 * ROUNDING), part(z.im, imaginary_noise * z.norm().max(1.0)))
}

impl Group {
    fn check<const N: usize>(&self, sectors: [Sector; N], claim: impl Fn([i32; N]) -> Claim) {
        if self.fault.get().is_none()
            && let Err(fault) = self.symmetry.check(sectors, claim)
        {
            self.fault.get_or_init(|| fault);
        }
    }

    fn f_symbol(&self, sectors: [Sector; 6]) -> c128 {
        self.check(sectors, |[a, b, c, d, ..]| Claim::Recoupling([a, b, c, d]));
        if self.fault.get().is_some() { c128::ONE } else { self.symmetry.f_symbol(sectors) }
    }

    fn bend_up(&mut self, source: &Structure, pairs: &[Pair]) {
        for (number, pair) in pairs.iter().enumerate() {
            let (mut lines, mut shares) = (Vec::new(), Shares::from_elem(c128::ZERO, pairs.len()));
            if !self.symmetry.is_abelian() {
                let [rows, columns] = source.trees().get(*pair);
                lines.extend(rows.lines.iter().chain(columns.lines.iter().rev().skip(1)));
            }
            shares[number] = self.bends(&lines, source.split()).inv();
            self.trees.push((lines, shares));
        }
    }

    /// Each tree as a pair of `target`, with the factor for getting there, and its shares.
    fn bend_down(&self, target: &Structure) -> impl Iterator<Item = (Pair, c128, &Shares)> {
        let (split, places) = (target.split(), Places::from_iter(self.legs.iter().map(|leg| leg.place)));
        let columns = Places::from_iter(places[split..].iter().rev().copied());
        self.trees.iter().filter_map(move |(lines, shares)| {
            let (block, row) =
                target.trees().find(0, &places[..split], lines.get(..=split).unwrap_or_default())?;
            let column =
                target.trees().find(1, &columns, &Vec::from_iter(lines.iter().skip(split).rev().copied()))?;
            Some((Pair { block, trees: [row, column.1] }, self.bends(lines, split), shares))
        })
    }

    /// A flipped space has its sectors in another order.
    fn find_places(&mut self, target: &Structure) {
        for (leg, axis) in self.legs.iter_mut().zip(Move::new(target).row) {
            leg.place =
                target.leg(axis).sectors_by_place().take_while(|(sector, _)| *sector != leg.sector).count()
                    as u32;
        }
    }

    /// The factor for bending down all legs from `first` on.
    fn bends(&self, lines: &[Sector], first: usize) -> c128 {
        (first..self.legs.len()).map(|at| self.bend(lines, at)).product()
    }

    fn bend(&self, lines: &[Sector], at: usize) -> c128 {
        let (symmetry, Leg { sector: b, is_dual, .. }) = (self.symmetry, self.legs[at]);
        if symmetry.is_abelian() {
            return c128::ONE;
        }
        let (a, c) = (lines[at], lines[at + 1]);
        let factor = symmetry.dim(b).sqrt() * self.f_symbol([a, b, symmetry.dual(b), a, c, Sector::UNIT]);
        if is_dual { factor * symmetry.frobenius_schur(b) } else { factor }
    }

    fn take(&mut self, step: Step) {
        let symmetry = self.symmetry;
        match step {
            Step::Swap(at, inverse) => self.swap(at, inverse),
            Step::Twist(at, inverse) => self.scale(symmetry.twist(self.legs[at].sector), inverse),
            Step::Flip(at, inverse) => {
                let Leg { sector, is_dual, .. } = self.legs[at];
                if is_dual != inverse {
                    self.scale(symmetry.frobenius_schur(sector) * symmetry.twist(sector), inverse);
                }
                self.legs[at].is_dual = !is_dual;
            }
            Step::Close(at) => {
                if self.legs[at].place != self.legs[at + 1].place {
                    self.trees.clear();
                }
                self.replace(|group, lines, add| {
                    if lines[at] == lines[at + 2] {
                        add([&lines[..=at], &lines[at + 3..]].concat(), group.bend(lines, at));
                    }
                });
                self.legs.drain(at..at + 2);
            }
        }
    }

    fn swap(&mut self, at: usize, inverse: bool) {
        let (symmetry, b, d) = (self.symmetry, self.legs[at].sector, self.legs[at + 1].sector);
        let r = |x, y, z| {
            if inverse { symmetry.r_symbol([y, x, z]).conj() } else { symmetry.r_symbol([x, y, z]) }
        };
        if symmetry.is_abelian() && symmetry.braiding() != Braiding::Bosonic {
            self.check([b, d], Claim::Product);
            self.scale(symmetry.fuse(b, d).map(|both| r(b, d, both)).sum(), false);
        }
        self.replace(|group, lines, add| {
            let [a, c, e] = [lines[at], lines[at + 1], lines[at + 2]];
            for new in symmetry.fuse(a, d).filter(|new| symmetry.fuse(*new, b).any(|end| end == e)) {
                let factor = r(c, d, e) * (group.f_symbol([d, a, b, e, new, c]) * r(a, d, new)).conj();
                add([&lines[..=at], &[new], &lines[at + 2..]].concat(), factor);
            }
        });
        self.legs.swap(at, at + 1);
    }

    fn scale(&mut self, phase: c128, inverse: bool) {
        let phase = if inverse { phase.conj() } else { phase };
        self.trees.iter_mut().flat_map(|(_, shares)| shares).for_each(|share| *share *= phase);
    }

    /// Replaces each tree that has lines by the sum that `expand` adds up for them.
    fn replace(&mut self, expand: impl Fn(&Self, &[Sector], &mut dyn FnMut(Vec<Sector>, c128))) {
        if self.symmetry.is_abelian() {
            return;
        }
        let mut new = IndexMap::<Vec<Sector>, Shares>::new();
        for (lines, shares) in &self.trees {
            expand(self, lines, &mut |lines, factor| {
                let sums = new.entry(lines).or_insert_with(|| Shares::from_elem(c128::ZERO, shares.len()));
                sums.iter_mut().zip(shares).for_each(|(sum, share)| *sum += factor * share);
            });
        }
        self.trees = new.into_iter().collect();
    }
}
