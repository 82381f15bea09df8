//! Several eigenpairs, and the sector that a start chooses for them.
//!
//! One Krylov space holds one vector of each multiplet. So every pair after the first has a space of its own, which
//! grows from a random vector beside the pairs found before.

use super::operator::Operator;
use super::ritz::{self, RitzPair, Wanted};
use super::small::Small;
use super::vector;
use super::{Eigenpairs, Krylov};
use crate::types::c128;
use crate::{Error, Result, Tensor, tensor};

/// An overlap with the start counts as none if it is this much below that of a random vector.
const NO_OVERLAP: f64 = 1e-6;

/// Where the next pair is looked for. The stages only ever follow each other in this order.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// From a random vector in the elements that the start reaches. That keeps to a sector such as a number of particles.
    Elements,
    /// From the start itself, since those elements also hold values that it does not overlap with, as under a parity.
    Start,
    /// From a random vector in those elements again, since rounding does not keep the parity. Every value counts.
    Mixed,
    /// From any random vector, since the invariant subspace of the start has too few values.
    Everywhere,
}

struct Eigensolver<'s, 'a> {
    settings: &'s Krylov,
    operator: &'s mut Operator<'a>,
    wanted: Wanted,
    /// Of norm 1.
    start: Tensor,
    /// Their vectors are orthonormal. For a map that is not normal, they are Schur vectors.
    found: Vec<RitzPair>,
}

/// Eigenpairs, and how far their values can be trusted.
pub(super) struct Solution {
    pub pairs: Eigenpairs<c128>,
    /// The largest error bound among the values.
    pub error_bound: f64,
}

impl Solution {
    /// True if every value is sure to be right to this part of the first one.
    pub fn is_within(&self, part: f64) -> bool {
        self.pairs.values.first().is_none_or(|first| self.error_bound <= part * first.norm())
    }
}

/// The first `count` pairs that are `wanted`. `start` is a flat vector.
pub(super) fn eigenpairs(
    settings: &Krylov,
    operator: &mut Operator,
    wanted: Wanted,
    start: Tensor,
    count: usize,
) -> Result<Solution> {
    let dimension = start.shape()[0];
    if count > dimension {
        return Err(Error::Argument(format!("a space of dimension {dimension} has no {count} eigenpairs")));
    }
    if count == 0 {
        let pairs = Eigenpairs { values: Vec::new(), vectors: Vec::new(), residual: 0.0, products: 0 };
        return Ok(Solution { pairs, error_bound: 0.0 });
    }
    let Some(start) = vector::part_beside(start, &[])? else {
        return Err(Error::Argument("an eigensolver cannot start from 0".into()));
    };
    let mut solver = Eigensolver { settings, operator, wanted, start: start.unit, found: Vec::new() };
    solver.find(count)?;
    solver.finish(count)
}

impl Eigensolver<'_, '_> {
    /// Finds at least `count` pairs, among which are the wanted ones.
    fn find(&mut self, count: usize) -> Result<()> {
        let first = ritz::search(self.settings, self.operator, self.wanted, self.start.clone(), &[])?;
        self.found.push(first);
        let mut stage = Stage::Elements;
        let mut is_complete = count == 1;
        while !is_complete {
            let locked = self.vectors();
            let rest_of_start = self.significant_part(self.start.clone(), &locked)?;
            if rest_of_start.is_none() && self.found.len() < count {
                stage = Stage::Everywhere;
            }
            let guess = match stage {
                Stage::Start => rest_of_start,
                Stage::Elements | Stage::Mixed => self.significant_part(self.random_in_sector()?, &locked)?,
                Stage::Everywhere => {
                    vector::part_beside(self.operator.random(&self.start)?, &locked)?.map(|part| part.unit)
                }
            };
            let Some(guess) = guess else {
                if self.found.len() >= count {
                    break;
                }
                if stage == Stage::Everywhere {
                    return Err(Error::Execution(
                        "an eigensolver has found no more independent vectors".into(),
                    ));
                }
                stage = Stage::Everywhere;
                continue;
            };
            let pair = ritz::search(self.settings, self.operator, self.wanted, guess, &locked)?;
            let key = self.wanted.key(pair.value);
            let is_foreign = matches!(stage, Stage::Elements | Stage::Start) && self.is_foreign(&pair)?;
            if is_foreign && stage == Stage::Elements {
                stage = Stage::Start;
                continue;
            }
            self.found.push(pair);
            if is_foreign {
                stage = Stage::Mixed;
            } else if matches!(stage, Stage::Elements | Stage::Start) {
                is_complete = self.found.len() == count;
            } else {
                // Pairs now come in the wanted order, but those of the earlier stages may lie beyond them.
                let up_to_this = self.found.iter().filter(|pair| self.wanted.key(pair.value) <= key).count();
                is_complete = up_to_this >= count || self.found.len() >= 2 * count;
            }
            is_complete |= self.found.len() == self.start.shape()[0];
        }
        Ok(())
    }

    fn vectors(&self) -> Vec<Tensor> {
        self.found.iter().map(|pair| pair.vector.clone()).collect()
    }

    /// The direction of `vector` beside `locked`, unless that is so small a part that it may be their error.
    fn significant_part(&self, vector: Tensor, locked: &[Tensor]) -> Result<Option<Tensor>> {
        let least = self.operator.epsilon.sqrt() * vector::norm(&vector)?;
        Ok(vector::part_beside(vector, locked)?.filter(|part| part.length > least).map(|part| part.unit))
    }

    /// A random vector that is 0 wherever the start and all vectors found from it are.
    fn random_in_sector(&self) -> Result<Tensor> {
        let mut reached = self.start.abs()?;
        for pair in &self.found {
            reached = tensor!([i] := reached[i] + abs(pair.vector[i]))?;
        }
        let random = self.operator.random(&self.start)?;
        tensor!([i] := sign(reached[i]) * random[i])
    }

    /// True if the start overlaps neither with `pair` nor with another member of its multiplet.
    fn is_foreign(&self, pair: &RitzPair) -> Result<bool> {
        let rounding = self.operator.epsilon * self.operator.norm;
        let is_partner = |other: &RitzPair| {
            (other.value - pair.value).norm() <= 10.0 * (other.residual + pair.residual) + 100.0 * rounding
        };
        let random_overlap = (self.start.shape()[0] as f64).sqrt().recip();
        let overlap = vector::inner(&pair.vector, &self.start)?.norm();
        Ok(overlap <= NO_OVERLAP * random_overlap && !self.found.iter().any(is_partner))
    }

    /// The first `count` pairs of the map's projection on the vectors that were found.
    fn finish(mut self, count: usize) -> Result<Solution> {
        if self.wanted == Wanted::Lowest {
            self.found.sort_by(|a, b| a.value.re.total_cmp(&b.value.re));
            self.found.truncate(count);
        }
        let mut vectors = self.vectors();
        let mut values = vec![self.found[0].value];
        if vectors.len() > 1 || self.found[0].is_small && self.settings.budget.is_none() {
            let projection = Small::projection(self.operator, &vectors)?;
            let ritz = ritz::eigensystem(self.operator, self.wanted, &projection, &self.start)?;
            let weights = ritz.vectors.columns[..count].iter();
            vectors = weights.map(|weights| vector::combination(&vectors, weights)).collect::<Result<_>>()?;
            values = ritz.values[..count].to_vec();
        }
        let pairs = Eigenpairs {
            values,
            vectors: vectors.iter().map(|vector| self.operator.tensor(vector)).collect::<Result<_>>()?,
            residual: self.found.iter().map(|pair| pair.residual).fold(0.0, f64::max),
            products: self.operator.products,
        };
        Ok(Solution {
            pairs,
            error_bound: self.found.iter().map(|pair| pair.error_bound).fold(0.0, f64::max),
        })
    }
}
