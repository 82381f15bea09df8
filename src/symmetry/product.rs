//! A symmetry as a run-time value: a product of fusion rules, and the numbers that follow from them.

use std::any::TypeId;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use smallvec::{SmallVec, smallvec};

use super::axioms::{Claim, Verified};
use super::rules::state_count;
use super::sector::FACTORS;
use super::{Braiding, FermionParity, Fibonacci, FusionRules, Ising, SU2, Sector, Trivial, U1, Zn};
use crate::cache::lock;
use crate::types::{c128, join};
use crate::{Error, Result};

/// One set of [`FusionRules`], or a product of up to eight. It is made from the rules, or from a tuple of them.
///
/// It is written as in `FermionParity×U1`. A symmetry of your own can be read from text once it has been made.
#[derive(Clone, Copy)]
pub struct Symmetry(&'static Product);

struct Product {
    /// Its place in [`KNOWN`].
    number: usize,
    factors: Vec<Factor>,
    braiding: Braiding,
    is_abelian: bool,
    is_built_in: bool,
}

#[derive(Clone)]
struct Factor {
    rules: Arc<dyn FusionRules>,
    identity: (TypeId, String),
    /// `None` for rules that are built in, and need no check.
    verified: Option<Arc<Verified>>,
}

/// Each is made once, and stays.
static KNOWN: Mutex<Vec<Symmetry>> = Mutex::new(Vec::new());

impl Symmetry {
    /// The product of `factors`, whose sectors have the labels of each in turn.
    pub fn product(factors: &[Self]) -> Result<Self> {
        let all = Vec::from_iter(factors.iter().flat_map(|factor| &factor.0.factors).cloned());
        if !(1..=FACTORS).contains(&all.len()) {
            return Err(Error::Argument(format!("a symmetry has 1 to {FACTORS} factors, not {}", all.len())));
        }
        Ok(Self::interned(all))
    }

    fn interned(factors: Vec<Factor>) -> Self {
        // The rules are a user's code, which may make a symmetry itself. So they are neither called nor dropped
        // under the lock.
        let braiding = factors.iter().map(|factor| factor.rules.braiding()).fold(Braiding::Bosonic, Ord::max);
        let is_abelian = factors.iter().all(|factor| factor.rules.is_abelian());
        let is_built_in = factors.iter().all(|factor| factor.verified.is_none());
        let identities = || factors.iter().map(|factor| &factor.identity);
        let mut known = lock(&KNOWN);
        if let Some(found) =
            known.iter().find(|own| own.0.factors.iter().map(|own| &own.identity).eq(identities()))
        {
            return *found;
        }
        let number = known.len();
        known.push(Self(Box::leak(Box::new(Product { number, factors, braiding, is_abelian, is_built_in }))));
        known[number]
    }

    /// The most general kind among its factors.
    pub fn braiding(self) -> Braiding {
        self.0.braiding
    }

    /// True if `a` is one of its sectors.
    pub fn contains(self, a: Sector) -> bool {
        self.each([a]).all(|(rules, [a])| rules.contains(a))
            && a.0[self.len()..].iter().all(|label| *label == 0)
    }

    /// The sector that `a` fuses to the vacuum with.
    pub fn dual(self, mut a: Sector) -> Sector {
        a.0.iter_mut().zip(&self.0.factors).for_each(|(label, factor)| *label = factor.rules.dual(*label));
        a
    }

    /// The sectors in `a ⊗ b`.
    pub fn fuse(self, a: Sector, b: Sector) -> impl ExactSizeIterator<Item = Sector> {
        let mut all: SmallVec<[Sector; 2]> = smallvec![Sector::UNIT];
        for (factor, (rules, [a, b])) in self.each([a, b]).enumerate() {
            match rules.fuse(a, b)[..] {
                [only] => all.iter_mut().for_each(|sector| sector.0[factor] = only),
                ref labels => {
                    let with = |mut sector: Sector, label: &i32| {
                        sector.0[factor] = *label;
                        sector
                    };
                    all = all
                        .iter()
                        .flat_map(|sector| labels.iter().map(|label| with(*sector, label)))
                        .collect();
                }
            }
        }
        all.into_iter()
    }

    /// The quantum dimension: for a group, the number of states.
    pub fn dim(self, a: Sector) -> f64 {
        let dim = self.loop_symbol(a).norm().recip();
        let is_whole = self.braiding() != Braiding::Anyonic || (dim - dim.round()).abs() < 1e-12 * dim;
        if is_whole { dim.round() } else { dim }
    }

    /// The length that one copy of `a` takes on a dense axis. Anyons have no states to count, and take 1.
    pub(crate) fn states(self, a: Sector) -> usize {
        if self.is_abelian() || self.braiding() == Braiding::Anyonic {
            return 1;
        }
        self.each([a]).map(|(rules, [a])| state_count(rules, a)).fold(1, usize::saturating_mul)
    }

    /// The phase of a full turn of a leg.
    pub fn twist(self, a: Sector) -> c128 {
        if self.braiding() == Braiding::Bosonic {
            return c128::ONE;
        }
        let sum: c128 = self.fuse(a, a).map(|c| self.dim(c) * self.r_symbol([a, a, c])).sum();
        if self.braiding() == Braiding::Fermionic { sum.re.signum().into() } else { sum / sum.norm() }
    }

    /// The Frobenius-Schur phase.
    pub fn frobenius_schur(self, a: Sector) -> c128 {
        let symbol = self.loop_symbol(a);
        symbol / symbol.norm()
    }

    fn loop_symbol(self, a: Sector) -> c128 {
        if self.is_abelian() {
            c128::ONE
        } else {
            self.f_symbol([a, self.dual(a), a, a, Sector::UNIT, Sector::UNIT])
        }
    }

    /// See [`FusionRules::f_symbol`]. Every vertex must be allowed.
    pub fn f_symbol(self, sectors: [Sector; 6]) -> c128 {
        self.each(sectors).map(|(rules, labels)| rules.f_symbol(labels)).product()
    }

    /// See [`FusionRules::r_symbol`]. The vertex must be allowed.
    pub fn r_symbol(self, sectors: [Sector; 3]) -> c128 {
        self.each(sectors).map(|(rules, labels)| rules.r_symbol(labels)).product()
    }

    /// The entries that are not 0, by the states of the three sectors. The first factor's state is the slowest.
    pub(crate) fn clebsch_gordan(self, sectors: [Sector; 3]) -> Result<Vec<([usize; 3], c128)>> {
        let no_form = || Error::Argument(format!("a tensor with the symmetry {self} has no dense form"));
        self.check(sectors, Claim::States)?;
        let mut all = vec![([0; 3], c128::ONE)];
        for (rules, labels) in self.each(sectors) {
            let [na, nb, nc] = labels.map(|a| state_count(rules, a));
            // Beside anyons a dense axis counts multiplets, and has no room for the states of one.
            if self.braiding() == Braiding::Anyonic && [na, nb, nc] != [1; 3] {
                return Err(no_form());
            }
            let own =
                rules.clebsch_gordan(labels).filter(|own| own.len() == na * nb * nc).ok_or_else(no_form)?;
            let entries = || own.iter().enumerate().filter(|(_, x)| **x != c128::ZERO);
            let extended = |&([a, b, c], y): &([usize; 3], c128)| {
                entries()
                    .map(move |(i, x)| ([a * na + i / nc / nb, b * nb + i / nc % nb, c * nc + i % nc], y * x))
            };
            all = all.iter().flat_map(extended).collect();
        }
        Ok(all)
    }

    /// Checks a user's rules for `claim` about the labels that `sectors` have in each factor.
    pub(super) fn check<const N: usize>(
        self,
        sectors: [Sector; N],
        claim: impl Fn([i32; N]) -> Claim,
    ) -> Result<()> {
        if self.is_built_in() {
            return Ok(());
        }
        self.0.factors.iter().zip(self.each(sectors)).try_for_each(|(factor, (rules, labels))| {
            factor.verified.as_ref().map_or(Ok(()), |verified| verified.check(rules, claim(labels)))
        })
    }

    /// True if no factor is a user's own.
    pub(super) fn is_built_in(self) -> bool {
        self.0.is_built_in
    }

    /// How `a` is printed.
    pub fn label(self, a: Sector) -> String {
        let labels = join(self.each([a]).map(|(rules, [a])| rules.label(a)), ", ");
        if self.len() == 1 { labels } else { format!("({labels})") }
    }

    /// The inverse of [`Symmetry::label`].
    pub(super) fn sector(self, text: &str) -> Option<Sector> {
        let words = Vec::from_iter(text.trim().trim_matches(['(', ')']).split(',').map(str::trim));
        let find = |(Factor { rules, .. }, word): (&Factor, &&str)| {
            word.parse().into_iter().chain(0..=1000).find(|a| rules.contains(*a) && rules.label(*a) == *word)
        };
        let labels: Vec<i32> = self.0.factors.iter().zip(&words).map(find).collect::<Option<_>>()?;
        Sector::of(&labels).filter(|_| words.len() == self.len())
    }

    /// True if `text`, as the label of a sector, gives a U(1) factor a fraction or a decimal number.
    pub(super) fn has_fractional_charge(self, text: &str) -> bool {
        let is_fraction =
            |word: &str| word.contains(['/', '.']) && word.contains(|c: char| c.is_ascii_digit());
        let mut words = self.0.factors.iter().zip(text.split(','));
        words.any(|(factor, word)| factor.identity.0 == TypeId::of::<U1>() && is_fraction(word))
    }

    /// The number of factors.
    pub(crate) fn len(self) -> usize {
        self.0.factors.len()
    }

    pub(crate) fn is_abelian(self) -> bool {
        self.0.is_abelian
    }

    /// Different for each symmetry in this process.
    pub(crate) fn number(self) -> usize {
        self.0.number
    }

    /// `a`, as part of a key.
    pub(super) fn words(self, a: Sector) -> impl Iterator<Item = usize> {
        a.0.into_iter().take(self.len()).map(|label| label as usize)
    }

    fn each<const N: usize>(
        self,
        sectors: [Sector; N],
    ) -> impl Iterator<Item = (&'static dyn FusionRules, [i32; N])> {
        self.0
            .factors
            .iter()
            .enumerate()
            .map(move |(i, factor)| (&*factor.rules, sectors.map(|sector| sector.0[i])))
    }
}

impl<R: FusionRules> From<R> for Symmetry {
    fn from(rules: R) -> Self {
        let built_in = [
            TypeId::of::<Trivial>(),
            TypeId::of::<Zn>(),
            TypeId::of::<U1>(),
            TypeId::of::<SU2>(),
            TypeId::of::<FermionParity>(),
            TypeId::of::<Fibonacci>(),
            TypeId::of::<Ising>(),
        ];
        let identity = (TypeId::of::<R>(), rules.name());
        let verified = (!built_in.contains(&identity.0)).then(Arc::default);
        Self::interned(vec![Factor { rules: Arc::new(rules), identity, verified }])
    }
}

macro_rules! tuples {
    ($(($($R:ident $i:tt),*))*) => {$(
        impl<$($R: FusionRules),*> From<($($R,)*)> for Symmetry {
            fn from(rules: ($($R,)*)) -> Self {
                Self::product(&[$(rules.$i.into()),*]).expect("these are few enough")
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

impl PartialEq for Symmetry {
    fn eq(&self, other: &Self) -> bool {
        self.number() == other.number()
    }
}

impl Eq for Symmetry {}

impl fmt::Display for Symmetry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&join(self.0.factors.iter().map(|factor| &factor.identity.1), "×"))
    }
}

impl fmt::Debug for Symmetry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Symmetry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let built_in: [Self; 6] =
            [Trivial.into(), U1.into(), SU2.into(), FermionParity.into(), Fibonacci.into(), Ising.into()];
        let find = |name: &str| {
            let cyclic = name.strip_prefix('Z').and_then(|n| n.parse().ok()).map(|n| Zn(n).into());
            let known = lock(&KNOWN).clone();
            built_in.into_iter().chain(cyclic).chain(known).find(|own| own.to_string() == name).ok_or_else(
                || {
                    let names = join(built_in, ", ");
                    Error::Argument(format!(
                        "`{name}` is not a known symmetry; those built in are Z2, Z3 and so on, {names}, and a product is written with × or *"
                    ))
                },
            )
        };
        Self::product(&text.split(['×', '*', '⊠']).map(|name| find(name.trim())).collect::<Result<Vec<_>>>()?)
    }
}
