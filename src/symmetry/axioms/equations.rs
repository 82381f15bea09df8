//! The equations among fusion rules, F symbols and R symbols. See appendix E of A. Kitaev, "Anyons in an exactly
//! solved model and beyond", Annals of Physics 321 (2006).

use std::rc::Rc;

use foldhash::HashMap;

use super::TOLERANCE;
use crate::symmetry::rules::quantum_dimension;
use crate::symmetry::{Braiding, FusionRules};
use crate::types::{c128, join};

/// The complete check takes in one more sector as long as it has looked up fewer F symbols than this.
const FIRST_LOOKUPS: usize = 20_000;
/// It looks for sectors among the labels up to this size.
const FIRST_LABELS: i32 = 64;

/// Why an equation was not found to hold.
pub(super) enum Stop {
    /// It is false. The text says which, and for which sectors.
    Broken(String),
    /// It has a vertex that occurs twice in the product of these two sectors.
    Multiplicity([i32; 2]),
    /// It needs symbols that the rules do not give, as for a product beyond the largest sector.
    Undefined,
}

pub(super) type Check<T = ()> = Result<T, Stop>;

/// For an equation that only serves as a check: it may be left out if it cannot be stated.
pub(super) fn if_stated(outcome: Check) -> Check {
    match outcome {
        Err(Stop::Multiplicity(_) | Stop::Undefined) => Ok(()),
        other => other,
    }
}

/// False for NaN.
pub(super) fn is_close(x: c128, y: impl Into<c128>) -> bool {
    (x - y.into()).norm() <= TOLERANCE
}

/// Asks the rules each question once.
pub(super) struct Checker<'a> {
    pub rules: &'a dyn FusionRules,
    products: HashMap<[i32; 2], Rc<[i32]>>,
    f_symbols: HashMap<[i32; 6], c128>,
    lookups: usize,
}

impl<'a> Checker<'a> {
    pub fn new(rules: &'a dyn FusionRules) -> Self {
        Self { rules, products: HashMap::default(), f_symbols: HashMap::default(), lookups: 0 }
    }

    pub fn label(&self, a: i32) -> String {
        if self.rules.contains(a) { self.rules.label(a) } else { a.to_string() }
    }

    /// Fails with the words `fault` unless `holds`.
    pub fn require(&self, holds: bool, fault: &str, sectors: &[i32]) -> Check {
        if holds {
            return Ok(());
        }
        let labels = join(sectors.iter().map(|a| self.label(*a)), ", ");
        Err(Stop::Broken(format!("{fault}, for [{labels}]")))
    }

    pub fn fuse(&mut self, a: i32, b: i32) -> Rc<[i32]> {
        self.products.entry([a, b]).or_insert_with(|| self.rules.fuse(a, b).into()).clone()
    }

    /// True if `c` is in `a ⊗ b`.
    pub fn allows(&mut self, [a, b, c]: [i32; 3]) -> Check<bool> {
        self.defined(&[a, b])?;
        match self.fuse(a, b).iter().filter(|own| **own == c).count() {
            0 => Ok(false),
            1 => self.defined(&[c]).map(|()| true),
            _ => Err(Stop::Multiplicity([a, b])),
        }
    }

    fn defined(&self, sectors: &[i32]) -> Check {
        if sectors.iter().all(|a| self.rules.contains(*a)) { Ok(()) } else { Err(Stop::Undefined) }
    }

    /// The F symbol, which is 0 where a vertex is not allowed.
    pub fn f(&mut self, sectors: [i32; 6]) -> Check<c128> {
        self.lookups += 1;
        if let Some(known) = self.f_symbols.get(&sectors) {
            return Ok(*known);
        }
        let [a, b, c, d, e, f] = sectors;
        let is_allowed = self.allows([a, b, e])?
            && self.allows([e, c, d])?
            && self.allows([b, c, f])?
            && self.allows([a, f, d])?;
        let symbol = if is_allowed { self.rules.f_symbol(sectors) } else { c128::ZERO };
        self.require(symbol.is_finite(), "the F symbol is not finite", &sectors)?;
        self.f_symbols.insert(sectors, symbol);
        Ok(symbol)
    }

    /// The R symbol, which is 0 where the vertex is not allowed.
    pub fn r(&mut self, vertex: [i32; 3]) -> Check<c128> {
        if !self.allows(vertex)? {
            return Ok(c128::ZERO);
        }
        let symbol = self.rules.r_symbol(vertex);
        self.require(is_close(symbol.norm().into(), 1.0), "the R symbol is not a phase", &vertex)?;
        Ok(symbol)
    }

    /// The sectors other than the vacuum, as 1, -1, 2, -2.
    fn smallest_sectors(&self) -> impl Iterator<Item = i32> + use<'a> {
        let rules = self.rules;
        (1..=FIRST_LABELS).flat_map(|size| [size, -size]).filter(move |a| rules.contains(*a))
    }

    /// A cheap further leg for an equation that is to check the symbols of `a`.
    pub fn probe(&self, a: i32) -> i32 {
        self.smallest_sectors().next().unwrap_or(a)
    }

    pub fn first_sectors(&mut self) -> Check {
        self.require(self.rules.contains(0), "the vacuum is not a sector", &[0])?;
        let mut sectors = Vec::new();
        for newest in [0].into_iter().chain(self.smallest_sectors()) {
            if self.lookups > FIRST_LOOKUPS {
                break;
            }
            sectors.push(newest);
            if_stated(self.sector(newest))?;
            for &other in &sectors {
                if_stated(self.product(newest, other))?;
                if_stated(self.product(other, newest))?;
            }
            for &a in &sectors {
                for &b in &sectors {
                    for &c in &sectors {
                        // Where the three are all old, only their pentagon with the newest sector is new.
                        let is_new = [a, b, c].contains(&newest);
                        let fourth_legs = if is_new { &sectors[..] } else { &[newest] };
                        for d in self.totals([a, b, c]) {
                            if is_new {
                                if_stated(self.recoupling([a, b, c, d]))?;
                            }
                            for &g in fourth_legs {
                                if_stated(self.pentagon([a, b, c, d], g))?;
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// What three sectors fuse to, in either bracketing.
    fn totals(&mut self, [a, b, c]: [i32; 3]) -> Vec<i32> {
        let rules = self.rules;
        let mut totals = Vec::new();
        for &e in self.fuse(a, b).iter().filter(|e| rules.contains(**e)) {
            totals.extend(self.fuse(e, c).iter());
        }
        for &f in self.fuse(b, c).iter().filter(|f| rules.contains(**f)) {
            totals.extend(self.fuse(a, f).iter());
        }
        totals.sort_unstable();
        totals.dedup();
        totals
    }

    pub fn sector(&mut self, a: i32) -> Check {
        self.dimension(a)?;
        if_stated(self.twist(a))
    }

    /// The quantum dimension `1 / |F(a, ā, a, a; 0, 0)|`, after checking what that formula needs.
    fn dimension(&mut self, a: i32) -> Check<f64> {
        self.defined(&[a])?;
        let is_neutral = *self.fuse(0, a) == [a] && *self.fuse(a, 0) == [a];
        self.require(is_neutral, "fusing with the vacuum 0 changes a sector", &[a])?;
        let dual = self.rules.dual(a);
        self.require(self.rules.contains(dual), "the dual is not a sector", &[a])?;
        self.require(self.rules.dual(dual) == a, "the dual of the dual is another sector", &[a])?;
        let annihilates = self.allows([a, dual, 0])? && self.allows([dual, a, 0])?;
        self.require(annihilates, "a sector and its dual do not fuse to the vacuum", &[a, dual])?;
        if self.rules.is_abelian() {
            return Ok(1.0);
        }
        self.f([a, dual, a, a, 0, 0])?;
        let dimension = quantum_dimension(self.rules, a);
        let is_possible = dimension.is_finite() && dimension >= 1.0 - TOLERANCE;
        self.require(is_possible, &format!("F gives the quantum dimension {dimension}"), &[a])?;
        let is_whole = is_close(dimension.recip().into(), dimension.round().recip());
        self.require(
            is_whole || self.rules.braiding() == Braiding::Anyonic,
            &format!(
                "F gives the quantum dimension {dimension}, but that is whole unless `braiding` is `Anyonic`"
            ),
            &[a],
        )?;
        Ok(dimension)
    }

    /// `θ = Σ_c d_c R(a, a, c) / d_a` is 1 for a boson.
    fn twist(&mut self, a: i32) -> Check {
        if_stated(self.product(a, a))?;
        let mut twist = c128::ZERO;
        for &c in self.fuse(a, a).iter() {
            twist += self.r([a, a, c])? * self.dimension(c)?;
        }
        // Errors in the symbols add up over the `d_a²` states of the product.
        let dimension = self.dimension(a)?;
        let is_trivial = is_close((twist - dimension) / dimension.powi(3), 0.0);
        let is_bosonic = self.rules.braiding() == Braiding::Bosonic;
        self.require(is_trivial || !is_bosonic, "`braiding` is `Bosonic`, but the twist is not 1", &[a])
    }

    pub fn product_in_use(&mut self, a: i32, b: i32) -> Check {
        let product = self.fuse(a, b);
        if (1..product.len()).any(|place| product[..place].contains(&product[place])) {
            return Err(Stop::Multiplicity([a, b]));
        }
        self.product(a, b)?;
        // No F symbol of abelian rules is ever in use, so one is checked with each product.
        if self.rules.is_abelian() {
            let c = self.probe(b);
            for d in self.totals([a, b, c]) {
                self.recoupling([a, b, c, d])?;
            }
        }
        Ok(())
    }

    fn product(&mut self, a: i32, b: i32) -> Check {
        let expected = self.dimension(a)? * self.dimension(b)?;
        let product = self.fuse(a, b);
        let is_single = product.len() == 1 || !self.rules.is_abelian();
        self.require(is_single, "`is_abelian` is true, but a product is not one sector", &[a, b])?;
        let exchanged = self.fuse(b, a);
        let commutes = product.len() == exchanged.len() && product.iter().all(|c| exchanged.contains(c));
        self.require(commutes, "a product depends on the order of its factors", &[a, b])?;

        let mut total = 0.0;
        let mut is_complete = true;
        for &c in product.iter() {
            let is_reciprocal = self.fuse(c, self.rules.dual(b)).contains(&a);
            self.require(is_reciprocal, "c is in a ⊗ b, but a is not in c ⊗ dual(b)", &[a, b, c])?;
            // Beyond the largest sector, all that is known of a dimension is that it is at least 1.
            is_complete &= self.rules.contains(c);
            total += if self.rules.contains(c) { self.dimension(c)? } else { 1.0 };
        }
        // The reciprocals are F symbols, so the relative error of a dimension grows with its size.
        let excess = (total - expected) / expected.powi(2);
        let adds_up = excess <= TOLERANCE && (excess >= -TOLERANCE || !is_complete);
        self.require(adds_up, "the quantum dimensions in a product do not add up", &[a, b])?;

        for &c in product.iter() {
            if_stated(self.exchange([a, b, c]))?;
        }
        Ok(())
    }

    fn exchange(&mut self, [a, b, c]: [i32; 3]) -> Check {
        let twice = self.r([a, b, c])? * self.r([b, a, c])?;
        self.require(
            is_close(twice, 1.0) || self.rules.braiding() == Braiding::Anyonic,
            "`braiding` is not `Anyonic`, but exchanging twice gives a factor",
            &[a, b, c],
        )
    }

    pub fn recoupling_in_use(&mut self, sectors: [i32; 4]) -> Check {
        self.recoupling(sectors)?;
        if_stated(self.pentagon(sectors, self.probe(sectors[2])))
    }

    /// The inner lines of `(a ⊗ b) ⊗ c → d`.
    fn left_lines(&mut self, [a, b, c, d]: [i32; 4]) -> Check<Vec<i32>> {
        let mut lines = Vec::new();
        for &e in self.fuse(a, b).iter() {
            if self.allows([e, c, d])? && self.allows([a, b, e])? {
                lines.push(e);
            }
        }
        Ok(lines)
    }

    /// The inner lines of `a ⊗ (b ⊗ c) → d`.
    pub fn right_lines(&mut self, [a, b, c, d]: [i32; 4]) -> Check<Vec<i32>> {
        let mut lines = Vec::new();
        for &f in self.fuse(b, c).iter() {
            if self.allows([a, f, d])? && self.allows([b, c, f])? {
                lines.push(f);
            }
        }
        Ok(lines)
    }

    /// The F matrix is square and unitary, and obeys both hexagons.
    fn recoupling(&mut self, sectors: [i32; 4]) -> Check {
        let [a, b, c, d] = sectors;
        let rows = self.left_lines(sectors)?;
        let columns = self.right_lines(sectors)?;
        self.require(rows.len() == columns.len(), "fusion is not associative", &sectors)?;
        for &e in &rows {
            for &other in &rows {
                let mut overlap = c128::ZERO;
                for &f in &columns {
                    overlap += self.f([a, b, c, d, e, f])? * self.f([a, b, c, d, other, f])?.conj();
                }
                self.require(is_close(overlap, f64::from(e == other)), "F is not unitary", &sectors)?;
            }
            for &f in &columns {
                let is_one = is_close(self.f([a, b, c, d, e, f])?, 1.0);
                self.require(is_one || ![a, b, c].contains(&0), "F is not 1 beside the vacuum", &sectors)?;
                self.require(
                    is_one || !self.rules.is_abelian(),
                    "`is_abelian` is true, but F is not 1",
                    &sectors,
                )?;
            }
        }
        if_stated(self.hexagon(sectors, Self::r))?;
        if_stated(self.hexagon(sectors, |this, [x, y, z]| Ok(this.r([y, x, z])?.conj())))
    }

    /// `a` passes `b` and `c` at once or in turn, where `r` is the factor for passing over or that for passing under:
    /// `Σ_f F(a,b,c,d; e,f) r(a,f,d) F(b,c,a,d; f,g) = r(a,b,e) F(b,a,c,d; e,g) r(a,c,g)`.
    fn hexagon(&mut self, sectors: [i32; 4], r: fn(&mut Self, [i32; 3]) -> Check<c128>) -> Check {
        let [a, b, c, d] = sectors;
        let inner = self.right_lines(sectors)?;
        for e in self.left_lines(sectors)? {
            for g in self.right_lines([b, a, c, d])? {
                let mut at_once = c128::ZERO;
                for &f in &inner {
                    at_once +=
                        self.f([a, b, c, d, e, f])? * r(self, [a, f, d])? * self.f([b, c, a, d, f, g])?;
                }
                let in_turn = r(self, [a, b, e])? * self.f([b, a, c, d, e, g])? * r(self, [a, c, g])?;
                self.require(is_close(at_once, in_turn), "F and R break the hexagon equation", &sectors)?;
            }
        }
        Ok(())
    }

    /// Both ways from `((a ⊗ b) ⊗ c → abc) ⊗ d` to `a ⊗ (b ⊗ (c ⊗ d))` agree. A line is named by the legs that it fuses:
    /// `Σ_bc F(a,b,c,abc; ab,bc) F(a,bc,d,all; abc,bcd) F(b,c,d,bcd; bc,cd) = F(ab,c,d,all; abc,cd) F(a,b,cd,all; ab,bcd)`.
    fn pentagon(&mut self, sectors: [i32; 4], d: i32) -> Check {
        let [a, b, c, abc] = sectors;
        let first_lines = self.left_lines(sectors)?;
        let middle_lines = self.right_lines(sectors)?;
        self.defined(&[abc])?;
        for &all in self.fuse(abc, d).iter() {
            for &cd in self.fuse(c, d).iter() {
                self.defined(&[all, cd])?;
                for bcd in self.right_lines([a, b, cd, all])? {
                    for &ab in &first_lines {
                        let mut long = c128::ZERO;
                        for &bc in &middle_lines {
                            long += self.f([a, b, c, abc, ab, bc])?
                                * self.f([a, bc, d, all, abc, bcd])?
                                * self.f([b, c, d, bcd, bc, cd])?;
                        }
                        let short = self.f([ab, c, d, all, abc, cd])? * self.f([a, b, cd, all, ab, bcd])?;
                        self.require(is_close(long, short), "F breaks the pentagon equation", &[a, b, c, d])?;
                    }
                }
            }
        }
        Ok(())
    }
}
