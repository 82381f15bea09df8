//! `exp(t·A)·v`, in steps of time that each have a Krylov space of their own.
//!
//! With the Arnoldi relation `A·V = V·H + h·w·eₘᵀ`, the approximation `V·y(s)`, where `y(s) = exp(s·t·H)·e₁`, misses
//! the differential equation by the *defect* `t·h·yₘ(s)·w`. The error of a step is the integral of the defect, each
//! part carried on to the end of the step. Its relative size is estimated as `∫ |t·h·yₘ(s)| / ‖y(s)‖ ds`. The absolute
//! value matters: without it the integral vanishes over a full period of `yₘ`.
//!
//! That estimate takes the map to amplify `w` no more than the solution. A badly scaled map does, and so is balanced.

use super::arnoldi::Arnoldi;
use super::balance::Balancing;
use super::operator::Operator;
use super::ritz::Wanted;
use super::small::Small;
use super::vector::{self, norm_of};
use super::{Krylov, PATIENCE, outliers};
use crate::types::c128;
use crate::{Error, Result, Tensor};

/// Without a budget, a time that would take more products than this is refused.
const MOST_PRODUCTS: f64 = 1e7;
/// A step over the distance between two samples of the defect. It is irrational, so that a period that divides the
/// step does not hide the defect from all of them.
const SAMPLES: f64 = 8.618_033_988_749_895;
/// For `‖t·H‖` up to this, the exponential of the small matrix neither overflows nor underflows.
const SAFE_REACH: f64 = 200.0;
/// Where `|t·h|` is less, the defect is small whatever the map does to `w`, so one more product must look at that.
const WEAK_COUPLING: f64 = 1e-4;
/// A result whose relative rounding error is estimated above this is refused.
const MOST_ROUNDING: f64 = 0.1;
/// A map that is seen to be this far from normal may be badly scaled.
const SUSPECT_DEPARTURE: f64 = 30.0;
/// A part of the solution that shrinks by the exponential of this, beside the rest, is lost in any `f64`.
const LOG_OF_VANISHING: f64 = -1500.0;

/// The state of the integration. Times are fractions of `t`.
struct Stepper<'s, 'a> {
    settings: &'s Krylov,
    operator: &'s mut Operator<'a>,
    t: c128,
    remaining: f64,
    /// The length to try next.
    step: f64,
    /// The rounding error of one product with the current vector, if it is large enough to have been measured.
    product_rounding: f64,
    /// Eigenvectors of huge values, along which the solution vanishes by the end of the time.
    locked: Vec<Tensor>,
}

/// One step, taken in the small space.
struct Step {
    length: f64,
    /// `y` at the end of the step, with norm 1.
    weights: Vec<c128>,
    /// The logarithm of the norm that `y` had.
    log_growth: f64,
    /// The estimated error, over what is allowed for this length.
    excess: f64,
}

/// `exp(t·A)·start`, for a flat vector `start`.
pub(super) fn exponentiate(
    settings: &Krylov,
    operator: &mut Operator,
    t: c128,
    start: Tensor,
) -> Result<Tensor> {
    let result = integrate(settings, operator, t, start, true)?;
    if vector::norm(&result).is_err() {
        return Err(too_large(&result));
    }
    operator.tensor(&result)
}

fn too_large(result: &Tensor) -> Error {
    Error::Execution(format!("the exponential is too large for {}", result.dtype()))
}

/// `exp(t·A)·start` as a flat vector, which may have overflowed.
fn integrate(
    settings: &Krylov,
    operator: &mut Operator,
    t: c128,
    start: Tensor,
    mut may_balance: bool,
) -> Result<Tensor> {
    let mut stepper = Stepper {
        settings,
        operator,
        t,
        remaining: 1.0,
        step: 1.0,
        product_rounding: 0.0,
        locked: Vec::new(),
    };
    // The solution is `exp(log_scale)·vector`, so that it cannot leave the range of its type on the way.
    let mut vector = start.clone();
    let mut log_scale = 0.0;
    let mut rounding = 0.0;
    while stepper.remaining > 0.0 && t != c128::ZERO {
        let Some(current) = vector::part_beside(vector.clone(), &stepper.locked)? else { break };
        stepper.check_cost()?;
        stepper.measure_rounding(&current.unit)?;
        let mut space = Arnoldi::new(current.unit);
        let step = stepper.advance(&mut space)?;
        let entry_rounding = stepper.operator.epsilon * space.norm;
        if may_balance && space.matrix.departure_from_normality(entry_rounding) > SUSPECT_DEPARTURE {
            may_balance = false;
            if let Some(balancing) = Balancing::new(stepper.operator, &start, t.norm().recip())? {
                let solver = |balanced: &mut Operator, start| integrate(settings, balanced, t, start, false);
                return balancing.restore(&balancing.solve(stepper.operator, &start, solver)?);
            }
        }
        if stepper.lock_stiff_part(&space)? {
            continue;
        }
        vector = vector::combination(&space.basis, &step.weights)?;
        log_scale += current.length.ln() + step.log_growth;
        rounding += stepper.rounding_of(&step, &space.matrix);
        stepper.remaining -= step.length;
    }
    // A result that underflows whatever rounding has done is simply 0.
    let vanishes = log_scale + 10.0 * rounding < 2.0 * f64::MIN_POSITIVE.ln();
    if rounding > MOST_ROUNDING && !vanishes {
        return Err(Error::Execution(format!(
            "rounding leaves no digit of this exponential, where the time times the norm of the map is {:.1e}",
            t.norm() * stepper.operator.norm
        )));
    }
    if log_scale.is_nan() {
        return Err(too_large(&vector));
    }
    vector::scaled_by_exp(log_scale, vector)
}

impl Stepper<'_, '_> {
    /// Grows `space` until it reaches the end of the time, or else takes the longest step that the full space allows.
    fn advance(&mut self, space: &mut Arnoldi) -> Result<Step> {
        let mut has_passed = false;
        loop {
            space.extend(self.operator, &self.locked)?;
            if space.is_invariant() || space.len() >= self.settings.dimension {
                return self.longest_step(space);
            }
            // The first two vectors are enough for any time, if the solution has become an eigenvector.
            if space.len() <= 2 || self.remaining <= 2.0 * self.step {
                let last = self.try_step(&space.matrix, self.remaining).filter(|step| step.excess <= 1.0);
                let is_weak = self.t.norm() * self.remaining * space.matrix.coupling() < WEAK_COUPLING;
                match last {
                    Some(step) if has_passed || !is_weak => return Ok(step),
                    _ => has_passed = last.is_some(),
                }
            }
        }
    }

    fn longest_step(&mut self, space: &Arnoldi) -> Result<Step> {
        let mut length = if space.is_invariant() { self.remaining } else { self.step.min(self.remaining) };
        // For short steps, the excess grows as `length^(m - 1)`.
        let factor_for = |step: &Step| 0.9 * step.excess.powf(-1.0 / (space.len().max(2) - 1) as f64);
        while length > 0.0 {
            length = match self.try_step(&space.matrix, length) {
                Some(step) if step.excess <= 1.0 => {
                    self.step = length * factor_for(&step).clamp(1.05, 10.0);
                    return Ok(step);
                }
                Some(step) => length * factor_for(&step).clamp(0.1, 0.9),
                None => (length / 2.0).min(SAFE_REACH / self.t.norm() / space.norm),
            };
        }
        Err(Error::Execution("the time times the norm of the map is too large for an exponential".into()))
    }

    /// `None` if the step is so long that the small exponential leaves the range of `f64`.
    fn try_step(&self, matrix: &Small, length: f64) -> Option<Step> {
        let time = self.t * length;
        let dimension = matrix.columns.len();
        // A shift by the Rayleigh quotient changes only the norm and the phase of `y`, and takes out their fastest part.
        let shift = matrix.columns[0][0];
        let mut weights = matrix.exponential(time, shift).ok()?.columns.swap_remove(0);
        let signed_integral = weights.pop()?;
        let norm = Some(norm_of(&weights)).filter(|norm| norm.is_normal())?;

        let allowed = length
            * self.settings.tolerance_for(self.operator).max(4.0 * self.t.norm() * self.product_rounding);
        // The integral without the absolute value comes for free, and is enough to rule out most steps.
        let mut error = signed_integral.norm() / norm;
        if error <= allowed && matrix.coupling() > 0.0 {
            let propagator = matrix.exponential(time / SAMPLES, shift).ok()?;
            let mut sample = vec![c128::ONE];
            let mut sum = weights[dimension - 1].norm() / norm / 2.0;
            for _ in 0..SAMPLES as usize {
                sample = propagator.apply(&sample, dimension);
                sum += sample[dimension - 1].norm() / norm_of(&sample);
            }
            error = error.max(time.norm() * matrix.coupling() * sum / SAMPLES);
        }

        let exponent = time * shift;
        let phase = c128::cis(exponent.im);
        weights.iter_mut().for_each(|weight| *weight *= phase / norm);
        let excess = if error == 0.0 { 0.0 } else { error / allowed };
        Some(Step { length, weights, log_growth: exponent.re + norm.ln(), excess })
    }

    /// Locks the huge values of a Hermitian map, if their rounding errors would spoil the solution and their own part of
    /// it dies out. True if it has, so that the step must be taken again.
    fn lock_stiff_part(&mut self, space: &Arnoldi) -> Result<bool> {
        let time = self.t * self.remaining;
        let tolerance = self.settings.tolerance_for(self.operator);
        let rounding = self.operator.epsilon * space.norm;
        if time.re == 0.0
            || time.norm() * rounding <= 100.0 * tolerance
            || space.matrix.asymmetry() > 100.0 * rounding
        {
            return Ok(false);
        }
        let ritz = space.matrix.eigensystem(Wanted::Lowest)?;
        let small = tolerance.sqrt() * space.norm;
        let is_slow = |value: &c128| value.norm() < small;
        let dies_out = |value: &c128| (time * value).re + time.norm() * small < LOG_OF_VANISHING;
        if !ritz.values.iter().any(is_slow)
            || !ritz.values.iter().all(|value| is_slow(value) || dies_out(value))
        {
            return Ok(false);
        }
        let stiff = outliers::converged(space, &ritz, small, self.operator.epsilon)?;
        if stiff.is_empty() || self.locked.len() + stiff.len() > self.settings.dimension {
            return Ok(false);
        }
        let locked = outliers::lock(self.operator, &self.locked, &stiff)?;
        if locked.len() == self.locked.len()
            || vector::part_beside(space.basis[0].clone(), &locked)?.is_none()
        {
            return Ok(false);
        }
        self.locked = locked;
        self.step = self.remaining;
        Ok(true)
    }

    /// Over a long time, the rounding errors of the products exceed the tolerance, and no shorter step can help that.
    fn measure_rounding(&mut self, unit: &Tensor) -> Result<()> {
        let most = self.operator.epsilon * self.operator.norm * self.t.norm();
        if most > 100.0 * self.settings.tolerance_for(self.operator) {
            self.product_rounding = self.operator.rounding_error(unit)?;
        }
        Ok(())
    }

    /// An estimate of the relative error that rounding has put into `step`.
    fn rounding_of(&self, step: &Step, matrix: &Small) -> f64 {
        let columns = matrix.columns.iter().zip(&step.weights);
        let stretch = columns.fold(0f64, |sum, (column, weight)| sum.hypot(norm_of(column) * weight.norm()));
        self.t.norm() * step.length * self.product_rounding.max(self.operator.epsilon * stretch)
    }

    /// Refuses to go on past the budget, or without one, where the steps so far promise no end.
    fn check_cost(&self) -> Result<()> {
        let products = self.operator.products;
        let expected = products as f64 + self.settings.dimension as f64 * self.remaining / self.step;
        let is_too_dear = self.settings.budget.map_or(expected > MOST_PRODUCTS, |budget| products >= budget);
        if products >= PATIENCE && is_too_dear {
            return Err(Error::Execution(format!(
                "the exponential has not converged after {products} products, and would take about {expected:.1e}; \
                 allow that many with `budget`, or try a larger `dimension`"
            )));
        }
        Ok(())
    }
}
