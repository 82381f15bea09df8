//! Dominant eigenpairs of a map that may be far from normal, such as `D·M·D⁻¹` for a badly scaled diagonal `D`.
//!
//! There a tiny residual says nothing about the value. If the condition number shows that, the map is balanced and the
//! search is repeated.

use super::balance::{Balancing, PROBES};
use super::eigen::{self, Solution};
use super::operator::Operator;
use super::ritz::Wanted;
use super::{Eigenpairs, Krylov, vector};
use crate::types::c128;
use crate::{Error, Result, Tensor};

/// How often a search whose values are in doubt is repeated.
const REPEATS: usize = 2;

/// Two searches confirm each other if their values differ by at most this part of the largest one.
const AGREEMENT: f64 = 1e-4;

/// The `count` pairs of the largest magnitude. `start` is a flat vector.
pub(super) fn dominant(
    settings: &Krylov,
    operator: &mut Operator,
    mut start: Tensor,
    count: usize,
) -> Result<Eigenpairs<c128>> {
    let mut last = search(settings, operator, None, &start, count)?;
    let half_the_digits = settings.tolerance_for(operator).sqrt();
    if last.is_within(half_the_digits) || rest_of(settings, operator.products + PROBES, count).is_none() {
        return Ok(last.pairs);
    }
    let first_products = operator.products;
    let balancing = Balancing::new(operator, &start, 0.0)?;
    for _ in 0..REPEATS {
        let Some(mut repeat) = rest_of(settings, operator.products, count) else { break };
        if balancing.is_none() && repeat.budget.is_none() {
            // A search of the same map that takes far longer than the first is chasing rounding errors.
            repeat = repeat.budget(2 * first_products + settings.dimension);
        }
        // The image of the start lies in the same sector, and has the map's own scales.
        let image = operator.apply(&vector::unit_or_zero(start.clone())?)?;
        if let Some(image) = vector::part_beside(image, &[])? {
            start = image.unit;
        }
        let next = search(&repeat, operator, balancing.as_ref(), &start, count)?;
        // The bound is for the worst rounding errors. Two searches that agree show that those did not occur.
        let is_confirmed = agree(&last.pairs.values, &next.pairs.values, AGREEMENT.max(half_the_digits));
        let is_final = is_confirmed || next.is_within(half_the_digits);
        // What is left of a budget may have been too little to improve on the last search.
        if is_final || settings.budget.is_none() || next.error_bound <= last.error_bound {
            last = next;
        }
        if is_final {
            return Ok(Eigenpairs { products: operator.products, ..last.pairs });
        }
    }
    if settings.budget.is_some() {
        return Ok(Eigenpairs { products: operator.products, ..last.pairs });
    }
    Err(Error::Execution(
        "the map is so far from normal that rounding decides its dominant values; \
         take `eig` of its matrix, or choose a basis in which it is nearer to normal"
            .into(),
    ))
}

/// The settings for another search after `spent` products, unless the budget leaves no room for one.
fn rest_of(settings: &Krylov, spent: usize, count: usize) -> Option<Krylov> {
    let Some(budget) = settings.budget else { return Some(*settings) };
    // One product goes to the new start.
    let rest = budget.saturating_sub((spent + 1).div_ceil(count));
    (rest > 0).then(|| settings.budget(rest))
}

/// The pairs of the map, by way of the balanced map if there is one.
fn search(
    settings: &Krylov,
    operator: &mut Operator,
    balancing: Option<&Balancing>,
    start: &Tensor,
    count: usize,
) -> Result<Solution> {
    let solver = |operator: &mut Operator, start: Tensor| {
        eigen::eigenpairs(settings, operator, Wanted::Dominant, start, count)
    };
    let Some(balancing) = balancing else { return solver(operator, start.clone()) };
    let mut solution = balancing.solve(operator, start, solver)?;
    for x in &mut solution.pairs.vectors {
        *x = operator.tensor(&vector::unit_or_zero(balancing.restore(x)?)?)?;
    }
    Ok(solution)
}

/// True if the values are the same, to this `part` of the first. Values of one magnitude may come in any order, so that a
/// list may end on either member of a conjugate pair.
fn agree(first: &[c128], second: &[c128], part: f64) -> bool {
    let allowed = part * first[0].norm();
    let is_near = |a: &c128, b: &c128| (a - b).norm() <= allowed || (a.conj() - b).norm() <= allowed;
    first.iter().all(|a| second.iter().any(|b| is_near(a, b)))
}
