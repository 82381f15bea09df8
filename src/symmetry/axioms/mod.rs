//! Checks that a user's [`FusionRules`] are a unitary braided fusion category, and that their hints are true.
//!
//! There may be infinitely many sectors. So the first few are checked completely, and beyond those each sector,
//! product, F matrix and fusion tensor is checked when it is first needed.

mod equations;
mod states;

use std::sync::Mutex;

use foldhash::HashSet;

use self::equations::{Checker, Stop};
use super::FusionRules;
use crate::cache::lock;
use crate::{Error, Result};

/// By how much the two sides of an equation may differ. Symbols are at most 1 in size.
pub(super) const TOLERANCE: f64 = 1e-8;

/// A part of the rules that something is about to rely on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Claim {
    /// Everything among the sectors with the smallest labels.
    FirstSectors,
    /// The dual, the dimension and the twist of a sector.
    Sector(i32),
    /// The sectors in `a ⊗ b`, and their R symbols.
    Product([i32; 2]),
    /// The F matrix of `a ⊗ b ⊗ c → d`.
    Recoupling([i32; 4]),
    /// The Clebsch-Gordan tensor of `a ⊗ b → c`.
    States([i32; 3]),
}

/// What is known to hold for one set of rules.
#[derive(Default)]
pub(super) struct Verified(Mutex<HashSet<Claim>>);

impl Verified {
    /// The rules are called without a lock, so two threads may check the same claim.
    pub fn check(&self, rules: &dyn FusionRules, claim: Claim) -> Result<()> {
        if lock(&self.0).contains(&claim) {
            return Ok(());
        }
        if claim != Claim::FirstSectors {
            self.check(rules, Claim::FirstSectors)?;
        }
        let checker = &mut Checker::new(rules);
        let outcome = match claim {
            Claim::FirstSectors => checker.first_sectors(),
            Claim::Sector(a) => checker.sector(a),
            Claim::Product([a, b]) => checker.product_in_use(a, b),
            Claim::Recoupling(sectors) => checker.recoupling_in_use(sectors),
            Claim::States(vertex) => checker.states(vertex),
        };
        let name = rules.name();
        match outcome {
            Err(Stop::Broken(rule)) => {
                Err(Error::Argument(format!("the fusion rules of {name} are not valid: {rule}")))
            }
            Err(Stop::Multiplicity(factors)) => {
                let [a, b] = factors.map(|sector| checker.label(sector));
                Err(Error::Argument(format!(
                    "{name} has a sector twice in {a} ⊗ {b}, which is not supported"
                )))
            }
            Ok(()) | Err(Stop::Undefined) => {
                lock(&self.0).insert(claim);
                Ok(())
            }
        }
    }
}
