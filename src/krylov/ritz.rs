//! One eigenpair, by Arnoldi's method with thick restarts.

use super::arnoldi::Arnoldi;
use super::operator::Operator;
use super::small::{Eigensystem, Small};
use super::vector;
use super::{Krylov, PATIENCE};
use crate::types::c128;
use crate::{Error, Result, Tensor};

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

        // A few huge values, such as penalties, drown the others in their rounding errors. Those are locked as soon
        // as they have converged, and the search starts again beside them.
        let can_start_again = settings.budget.is_none_or(|budget| 2 * products < budget);
        if is_small && wanted == Wanted::Lowest && can_start_again {
            let outliers = outliers(&space, &ritz, small, operator.epsilon)?;
            if !outliers.is_empty() && locked.len() + outliers.len() <= most_locked {
                let more_locked = with_outliers(operator, &locked, &outliers)?;
                if let Some(rest) = vector::part_beside(guess.clone(), &more_locked)? {
                    locked = more_locked;
                    space = Arnoldi::new(rest.unit);
                    measured_rounding = None;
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
        if has_converged && !is_drowned || is_spent {
            let vector = vector::combination(&space.basis, &ritz.vectors.columns[0])?;
            let may_be_drowned =
                wanted == Wanted::Lowest && value.norm() < 10.0 * floor && settings.budget.is_none();
            let next_value = ritz.values.iter().map(|value| value.re).find(|value| *value >= 10.0 * floor);
            // Values from `small` on may have been locked, and are then not among the Ritz values.
            let gap = next_value.unwrap_or(small).min(small);
            is_drowned = may_be_drowned && hides_cluster(operator, &vector, gap)?;
            if !is_drowned {
                return Ok(RitzPair { value, vector, residual, is_small });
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
            let span = restart_span(&space, wanted, &ritz, tolerance)?;
            space.restart(&span)?;
        }
    }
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

/// The Ritz vectors whose values are not `small`, if all of those have converged as far as rounding allows.
fn outliers(space: &Arnoldi, ritz: &Eigensystem, small: f64, epsilon: f64) -> Result<Vec<Tensor>> {
    let pairs = ritz.values.iter().zip(&ritz.vectors.columns);
    let large = pairs.filter(|(value, _)| value.norm() >= small).map(|(_, weights)| weights);
    if large.clone().any(|weights| space.matrix.residual(weights) > 16.0 * epsilon * space.norm) {
        return Ok(Vec::new());
    }
    large.map(|weights| vector::combination(&space.basis, weights)).collect()
}

/// `locked` and then the ascending `outliers`, each after one step of the power method. That shrinks their errors along the
/// small values by the ratio of the two, where an error `δ` would otherwise shift those values by `δ²‖A‖`.
fn with_outliers(operator: &mut Operator, locked: &[Tensor], outliers: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut all = locked.to_vec();
    for outlier in outliers.iter().rev() {
        let sharpened = vector::part_beside(operator.apply(outlier)?, &all)?;
        all.extend(sharpened.map(|part| part.unit));
    }
    Ok(all)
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
