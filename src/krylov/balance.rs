//! Balancing: a solver works on `D⁻¹·A·D`, for a diagonal `D` that evens out the rows and columns of a badly scaled `A`.
//!
//! The diagonal is `1 + Σₖ |Aᵏ·z| / ρᵏ`, for a random `z` and the rate `ρ` at which the powers grow in the end. That needs
//! only products with `A`, like the method of Chen and Demmel, "Balancing sparse matrices for computing eigenvalues" (2000).

use super::operator::Operator;
use super::vector::{self, Normalized};
use crate::{Result, Tensor, tensor};

/// How many products estimate the scales.
pub(super) const PROBES: usize = 16;

/// Unless the powers exceed `ρᵏ` by this factor, a change of basis is not worth it.
const LEAST_TRANSIENT: f64 = 10.0;

/// A diagonal similarity.
pub(super) struct Balancing {
    /// The diagonal of `D`, which is positive.
    scales: Tensor,
}

impl Balancing {
    /// `None` if the map is well scaled as it is. `like` is any flat vector, and `ρ` is at least `least_rate`.
    pub fn new(operator: &mut Operator, like: &Tensor, least_rate: f64) -> Result<Option<Self>> {
        let random = operator.random(like)?;
        let powers = power_method(operator, &random)?;
        let mut log_rate = least_rate.ln();
        if powers.len() == PROBES {
            let late = &powers[PROBES * 3 / 4..];
            let mean = late.iter().map(|power| power.length.ln()).sum::<f64>() / late.len() as f64;
            log_rate = log_rate.max(mean);
        }

        // The logarithms of `‖Aᵏ·z‖ / (ρᵏ·‖z‖)`.
        let log_sizes = Vec::from_iter(powers.iter().scan(0.0, |sum, power| {
            *sum += power.length.ln() - log_rate;
            Some(*sum)
        }));
        let log_transient = log_sizes.iter().copied().fold(0.0, f64::max);
        if log_transient < LEAST_TRANSIENT.ln() || log_transient >= like.dtype().limits().least.recip().ln() {
            return Ok(None);
        }

        // A common factor centres the scales on 1, which keeps them in the range of their type.
        let log_centre = log_transient / 2.0;
        let least_scale = (-log_centre).exp() / (like.shape()[0] as f64).sqrt();
        let ones = tensor!([i] := abs(random[i])^0)?;
        let mut scales = vector::scaled(least_scale.into(), &ones)?;
        for (power, log_size) in powers.iter().zip(log_sizes) {
            vector::add(&mut scales, (log_size - log_centre).exp().into(), &power.unit.abs()?)?;
        }
        Ok(Some(Self { scales }))
    }

    /// Calls `solver` with `D⁻¹·A·D` and `D⁻¹·start`.
    pub fn solve<T>(
        &self,
        operator: &mut Operator,
        start: &Tensor,
        solver: impl FnOnce(&mut Operator, Tensor) -> Result<T>,
    ) -> Result<T> {
        let scales = &self.scales;
        let epsilon = operator.epsilon;
        let mut map = |x: &Tensor| {
            let image = operator.apply(&self.restore(x)?)?;
            tensor!([i] := image[i] / scales[i])
        };
        let (mut balanced, start) = Operator::new(&mut map, &tensor!([i] := start[i] / scales[i])?)?;
        balanced.epsilon = epsilon;
        solver(&mut balanced, start)
    }

    /// `D·x`: a vector of the balanced map, in the original basis.
    pub fn restore(&self, x: &Tensor) -> Result<Tensor> {
        let scales = &self.scales;
        tensor!([i] := scales[i] * x[i])
    }
}

/// The direction of each `Aᵏ·start` from `k = 1` on, and how much that product has stretched it. The list ends early at 0.
fn power_method(operator: &mut Operator, start: &Tensor) -> Result<Vec<Normalized>> {
    let mut powers = Vec::new();
    let mut unit = vector::unit_or_zero(start.clone())?;
    while powers.len() < PROBES {
        let Some(power) = vector::part_beside(operator.apply(&unit)?, &[])? else { break };
        unit = power.unit.clone();
        powers.push(power);
    }
    Ok(powers)
}
