//! One eigenpair, by Arnoldi's method with thick restarts.

use super::arnoldi::Arnoldi;
use super::operator::Operator;
use super::small::{Eigensystem, Small};
use super::{Krylov, PATIENCE, outliers, vector};
use crate::types::c128;
use crate::{Error, Result, Tensor};

/// The tolerance is relative to the norm of the map, but to no more than this many times the spread of its values.
pub(super) const LARGEST_OFFSET: f64 = 100.0;
/// A smaller budget has no product to spare for a look beyond the space.
const LEAST_BUDGET_TO_PROBE: usize = 10;
/// A restarted space has forgotten part of a left eigenvector, so a condition number above this is only a lower bound.
const SUSPECT_CONDITION: f64 = 1e3;

/// Which eigenvalues are wanted first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    /// The lowest of a Hermitian map.
    Lowest,
    /// The largest in magnitude, of any map.
    Dominant,
}

/// An eigenpair of the map, in the space that is orthogonal to some locked vectors.
pub(super) struct RitzPair {
    pub value: c128,
    pub vector: Tensor,
    /// The estimate of `‖A·v - λ·v‖`.
    pub residual: f64,
    /// To first order, the most that the value is off by: the residual and the rounding, times its condition number.
    pub error_bound: f64,
    /// The value is far below the norm of the map, so rounding in the small matrix has cost it digits.
    pub is_small: bool,
}

impl Wanted {
    /// Lower for a value that comes earlier.
    pub fn key(self, value: c128) -> f64 {
        match self {
            Self::Lowest => value.re,
            Self::Dominant => -value.norm(),
        }
    }
}

/// The first wanted eigenpair beside the orthonormal vectors `locked`, from a unit vector that is orthogonal to those.
///
/// A residual of `tolerance·‖A‖` says nothing about a value that is smaller still. So it must also be below
/// `√tolerance·|λ|`, or else as low as rounding allows.
pub(super) fn search(
    settings: &Krylov,
    operator: &mut Operator,
    wanted: Wanted,
    guess: Tensor,
    locked: &[Tensor],
) -> Result<RitzPair> {
    let first_product = operator.products;
    let most_locked = locked.len() + settings.dimension;
    let mut locked = locked.to_vec();
    let mut space = Arnoldi::new(guess.clone());
    let mut progress = Progress { residual: f64::INFINITY, products: 0 };
    let mut measured_rounding = None;
    let mut spread_beyond = None;
    let mut worst_condition = 0f64;
    let mut is_drowned = false;
    loop {
        space.extend(operator, &locked)?;
        let ritz = eigensystem(operator, wanted, &space.matrix, &guess)?;
        let value = ritz.values[0];
        let residual = space.matrix.residual(&ritz.vectors.columns[0]);
        let tolerance = settings.tolerance_for(operator);
        let small = tolerance.sqrt() * space.norm;
        let is_small = value.norm() < small;
        let products = operator.products - first_product;

        // Huge values are locked as soon as they have converged, and the search starts again beside them.
        let can_start_again = settings.budget.is_none_or(|budget| 2 * products < budget);
        if is_small && wanted == Wanted::Lowest && can_start_again {
            let outliers = outliers::converged(&space, &ritz, small, operator.epsilon)?;
            if !outliers.is_empty() && locked.len() + outliers.len() <= most_locked {
                let more_locked = outliers::lock(operator, &locked, &outliers)?;
                if let Some(rest) = vector::part_beside(guess.clone(), &more_locked)? {
                    locked = more_locked;
                    space = Arnoldi::new(rest.unit);
                    measured_rounding = None;
                    spread_beyond = None;
                    is_drowned = false;
                    continue;
                }
            }
        }

        // Beside large locked values, the rounding errors of the map may be all that is left of it.
        let is_dwarfed = space.norm < tolerance.sqrt() * operator.norm;
        if is_dwarfed && measured_rounding.is_none() && settings.budget.is_none() {
            measured_rounding = Some(operator.rounding_error(&space.basis[0])?);
        }
        let rounding = measured_rounding.unwrap_or(0.0).max(operator.epsilon * space.norm);
        let floor = 4.0 * rounding;
        let target = (tolerance * space.norm).min(tolerance.sqrt() * value.norm());
        let is_spent = settings.budget.is_some_and(|budget| products >= budget);
        let mut has_converged = residual <= target.max(floor);
        if has_converged && wanted == Wanted::Dominant && residual > floor {
            // The error of a value is the residual times its condition number.
            has_converged = residual * space.matrix.condition(&ritz)? <= 100.0 * target;
        }

        // A residual that is small beside the norm may be as large as the distances between the values: under an offset,
        // or where the space is nearly invariant and has not seen those distances. One product beyond the space tells.
        let may_probe = settings.budget.is_none_or(|budget| budget >= LEAST_BUDGET_TO_PROBE && !is_spent);
        let is_zero = value.norm() < 10.0 * floor;
        if has_converged && may_probe && !is_zero && !space.is_invariant() {
            let least_spread = residual / (LARGEST_OFFSET * tolerance).min(tolerance.sqrt());
            let is_nearly_invariant = residual > tolerance.sqrt() * space.matrix.coupling();
            let is_in_doubt = is_nearly_invariant || space.matrix.spread(value) < least_spread;
            // The estimate of the residual falls below the rounding errors, though not for ever.
            let is_at_rounding =
                residual <= if space.len() < settings.dimension { rounding / 4.0 } else { floor };
            if is_in_doubt && spread_beyond.is_none() && (!is_at_rounding || wanted == Wanted::Dominant) {
                spread_beyond = Some(space.spread_beyond(operator, &locked, value)?);
            }
            has_converged =
                !is_in_doubt || is_at_rounding || spread_beyond.is_some_and(|spread| spread >= least_spread);
        }

        if has_converged && !is_drowned || is_spent {
            let vector = vector::combination(&space.basis, &ritz.vectors.columns[0])?;
            let may_be_drowned = wanted == Wanted::Lowest && is_zero && settings.budget.is_none();
            let next_value = ritz.values.iter().map(|value| value.re).find(|value| *value >= 10.0 * floor);
            // Values from `small` on may have been locked, and are then not among the Ritz values.
            let gap = next_value.unwrap_or(small).min(small);
            is_drowned = may_be_drowned && hides_cluster(operator, &vector, gap)?;
            if !is_drowned {
                let mut error_bound = residual + rounding;
                if wanted == Wanted::Dominant {
                    error_bound *= condition_of_map(space.matrix.condition(&ritz)?, worst_condition);
                    // A weak coupling out of the space may meet a huge one back into it.
                    error_bound += spread_beyond.map_or(0.0, |spread| residual * (spread / value.norm()));
                }
                return Ok(RitzPair { value, vector, residual, error_bound, is_small });
            }
        }
        // Until the space is full, the huge values may still converge and be locked.
        if is_drowned && (space.is_invariant() || space.len() >= settings.dimension) {
            return Err(Error::Execution(format!(
                "rounding hides the lowest values of a map whose norm is {:.1e}; make its largest values smaller",
                operator.norm
            )));
        }
        if settings.budget.is_none() && progress.has_stalled(residual, products) {
            return Err(Error::Execution(format!(
                "an eigenpair, at a residual of {residual:.1e}, has not converged after {} products; \
                 try a larger `dimension` or `tolerance`",
                operator.products
            )));
        }
        if space.len() >= settings.dimension {
            if wanted == Wanted::Dominant {
                worst_condition = worst_condition.max(space.matrix.condition(&ritz)?);
            }
            let span = restart_span(&space, wanted, &ritz, tolerance)?;
            space.restart(&span)?;
        }
    }
}

/// An estimate of the condition number of a value of the map, from that in the `last` small matrix and the worst that the
/// first Ritz value has had at a restart, which is 0 if there was none.
fn condition_of_map(last: f64, worst_at_restart: f64) -> f64 {
    let worst = last.max(worst_at_restart);
    if worst_at_restart > 0.0 && worst > SUSPECT_CONDITION { f64::INFINITY } else { last }
}

/// For a `unit` vector whose Ritz value is lost in the rounding errors of its space: true if it mixes several distinct
/// values, and false if its value is 0 as far as the map can tell. No value that is not lost is below `gap`.
///
/// Near a null vector, the Rayleigh quotient is at most `residual² / gap`, or else a rounding error of the map.
fn hides_cluster(operator: &mut Operator, unit: &Tensor, gap: f64) -> Result<bool> {
    let mut alone = Arnoldi::new(unit.clone());
    alone.extend(operator, &[])?;
    let quotient = alone.matrix.columns[0][0].norm();
    let residual = alone.matrix.coupling();
    let is_resolved = residual <= 0.01 * quotient;
    let is_second_order = quotient <= residual * (100.0 * residual / gap).max(operator.epsilon.cbrt());
    if is_resolved || is_second_order {
        return Ok(false);
    }
    Ok(quotient > 1e4 * operator.rounding_error(unit)?)
}

/// The last time that the residual fell to a tenth.
struct Progress {
    residual: f64,
    products: usize,
}

impl Progress {
    fn has_stalled(&mut self, residual: f64, products: usize) -> bool {
        if residual < self.residual / 10.0 {
            *self = Self { residual, products };
        }
        products - self.products >= PATIENCE
    }
}

/// That of a projection of the map, which must be Hermitian if the lowest values are wanted. `like` is any flat vector.
pub(super) fn eigensystem(
    operator: &mut Operator,
    wanted: Wanted,
    projection: &Small,
    like: &Tensor,
) -> Result<Eigensystem> {
    if wanted == Wanted::Lowest {
        let asymmetry = projection.asymmetry();
        let is_hermitian = |operator: &Operator| asymmetry <= operator.epsilon.powf(0.25) * operator.norm;
        if !is_hermitian(operator) {
            // On a null space the projection is nothing but rounding errors. A random vector tells the scale of those.
            let probe = operator.random(like)?;
            let stretch = vector::norm(&operator.apply(&probe)?)? / vector::norm(&probe)?;
            operator.norm = operator.norm.max(stretch);
        }
        if !is_hermitian(operator) {
            return Err(Error::Argument(
                "`lowest` was given a map that is not Hermitian; `dominant` takes any".into(),
            ));
        }
    }
    projection.eigensystem(wanted)
}

/// Orthonormal columns that span the first half of the Ritz vectors, or fewer. Those of a matrix that is far from normal
/// can be so nearly parallel that their computed span is not invariant, which would falsify all later residuals.
fn restart_span(space: &Arnoldi, wanted: Wanted, ritz: &Eigensystem, tolerance: f64) -> Result<Small> {
    let mut count = space.len() / 2;
    loop {
        let span = space.matrix.span(ritz, count)?;
        if wanted == Wanted::Lowest
            || count == 1
            || space.matrix.leak(&span) <= 100.0 * tolerance * space.norm
        {
            return Ok(span);
        }
        count /= 2;
    }
}
