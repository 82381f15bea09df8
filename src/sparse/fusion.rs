//! A table of the products of sectors, which go by numbers of their own here. The vacuum is 0.

use std::cell::Cell;
use std::rc::Rc;

use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::symmetry::{Sector, Symmetry};

/// A table with more sectors would slow down a search that has few.
const MOST_KEPT: usize = 64;

pub(super) struct Fusion {
    symmetry: Symmetry,
    sectors: IndexSet<Sector>,
    pub duals: Vec<usize>,
    /// Empty where it has not been asked for.
    products: Vec<Vec<SmallVec<[usize; 2]>>>,
}

thread_local!(static LAST: Cell<Option<Fusion>> = const { Cell::new(None) });

impl Fusion {
    /// That of the thread's last search, if it fits: sizes change much more often than sectors do.
    pub fn take(symmetry: Symmetry) -> Self {
        LAST.take().filter(|last| last.symmetry == symmetry).unwrap_or_else(|| Self {
            symmetry,
            sectors: [Sector::UNIT].into(),
            duals: vec![0],
            products: vec![Vec::new()],
        })
    }

    pub fn give_back(self) {
        LAST.set(Some(self).filter(|own| own.sectors.len() <= MOST_KEPT));
    }

    pub fn number(&mut self, sector: Sector) -> usize {
        let (number, is_new) = self.sectors.insert_full(sector);
        if is_new {
            self.duals.push(number);
            self.products.push(Vec::new());
            self.duals[number] = self.number(self.symmetry.dual(sector));
        }
        number
    }

    /// How often each sector is in the product of a space with these `counts` and a `leg` of sectors with theirs.
    pub fn times(&mut self, counts: &[f64], leg: &[(usize, f64)]) -> Rc<[f64]> {
        let mut product = SmallVec::<[f64; MOST_KEPT]>::from_elem(0.0, self.sectors.len());
        for (a, ways) in counts.iter().enumerate().filter(|(_, ways)| **ways > 0.0) {
            for &(b, count) in leg {
                if self.products[a].get(b).is_none_or(SmallVec::is_empty) {
                    let all = self
                        .symmetry
                        .fuse(self.sectors[a], self.sectors[b])
                        .map(|c| self.number(c))
                        .collect();
                    self.products[a].resize_with(self.sectors.len(), SmallVec::new);
                    self.products[a][b] = all;
                    product.resize(self.sectors.len(), 0.0);
                }
                self.products[a][b].iter().for_each(|c| product[*c] += ways * count);
            }
        }
        product[..].into()
    }
}
