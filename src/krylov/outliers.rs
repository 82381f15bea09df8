//! A few huge values of a Hermitian map, such as penalties, drown the others in their rounding errors. A solver locks
//! their vectors, and goes on beside them.

use super::arnoldi::Arnoldi;
use super::operator::Operator;
use super::small::Eigensystem;
use super::vector;
use crate::{Result, Tensor};

/// The Ritz vectors whose values are not `small`, the largest first, if all of those have converged as far as rounding allows.
pub(super) fn converged(
    space: &Arnoldi,
    ritz: &Eigensystem,
    small: f64,
    epsilon: f64,
) -> Result<Vec<Tensor>> {
    let pairs = ritz.values.iter().zip(&ritz.vectors.columns);
    let mut large = Vec::from_iter(pairs.filter(|(value, _)| value.norm() >= small));
    if large.iter().any(|(_, weights)| space.matrix.residual(weights) > 16.0 * epsilon * space.norm) {
        return Ok(Vec::new());
    }
    large.sort_by(|(a, _), (b, _)| b.norm().total_cmp(&a.norm()));
    large.iter().map(|(_, weights)| vector::combination(&space.basis, weights)).collect()
}

/// `locked` and then the `outliers`, each after one step of the power method. That shrinks their errors along the small
/// values by the ratio of the two, where an error `δ` would otherwise shift those values by `δ²‖A‖`.
pub(super) fn lock(operator: &mut Operator, locked: &[Tensor], outliers: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut all = locked.to_vec();
    for outlier in outliers {
        let sharpened = vector::part_beside(operator.apply(outlier)?, &all)?;
        all.extend(sharpened.map(|part| part.unit));
    }
    Ok(all)
}
