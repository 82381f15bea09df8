//! Derivatives. The JVP rules make a linear program, and reverse mode transposes it.
//!
//! A *tangent* goes with the input of a function and is pushed forward; a *cotangent* goes with its output and is
//! pulled back. Pulling back is the adjoint in the real inner product `Re Σ conj(a)·b`. A tangent or cotangent of
//! `None` is zero, and costs nothing. All passes add nodes to the recording that holds the function itself.

mod batch;
mod jvp;
mod kinks;
mod linalg;
mod marks;
mod one_sided;
mod operators;
mod prepared;
mod problem;
mod recompute;
mod transpose;

pub(crate) use marks::mark_norm;
pub use marks::{checkpoint, stop_gradient, with_pullback};
pub use operators::{
    Constant, Context, gradient, hessian, hvp, jacobian, pullback, pushforward, value_and_gradient,
};
pub use prepared::{Prepared, SamePoint, prepare, prepare_same_point};

use self::jvp::Jvp;
use self::transpose::Link;
use crate::Result;
use crate::ir::Value;
use crate::role::Role;
use crate::trace::Recording;
use crate::types::Number;

/// The forward pass of a derivative.
struct Linearized {
    /// Those that are not zero.
    tangents: Vec<Option<Value>>,
    /// Each is 0, and fails if the derivative is wrong at a kink.
    guards: Vec<Value>,
}

impl Recording {
    /// The tangents of `y`, given those of `x`.
    pub(crate) fn push_forward(
        &mut self,
        x: &[Value],
        tangents: &[Value],
        y: &[Value],
    ) -> Result<Vec<Value>> {
        let Linearized { tangents, guards } = self.linearize(x, tangents, y, None)?;
        let tangents = self.or_zeros(tangents, y);
        let tangents = self.after_guards(&guards, tangents);
        self.checked(x, y, tangents)
    }

    /// The cotangents of `x`, given those of `y`.
    pub(crate) fn pull_back(&mut self, x: &[Value], y: &[Value], cotangents: &[Value]) -> Result<Vec<Value>> {
        let (unknowns, mut links) = (self.unknowns_like(x), Vec::new());
        let Linearized { tangents, guards } = self.linearize(x, &unknowns, y, Some(&mut links))?;
        let seeds: Vec<_> = tangents
            .into_iter()
            .zip(cotangents)
            .filter_map(|(tangent, seed)| Some((tangent?, *seed)))
            .collect();
        let results = transpose::run(self, &unknowns, &seeds, &links)?;
        let cotangents = self.or_zeros(results, x);
        Ok(self.after_guards(&guards, cotangents))
    }

    /// The tangents of `y`. `links` receives the calls with a user's pullback, if they are going to be transposed.
    fn linearize(
        &mut self,
        x: &[Value],
        tangents: &[Value],
        y: &[Value],
        mut links: Option<&mut Vec<Link>>,
    ) -> Result<Linearized> {
        loop {
            let mut pass = Jvp::new(self, x, tangents, links.as_deref_mut());
            let results = pass.run(y)?;
            let directions = pass.directions();
            let mut guards = pass.earlier_guards();
            let linked = links.iter().flat_map(|links| links.iter()).flat_map(|link| &link.inputs);
            if !self.narrow_lost_blocks(results.iter().chain(linked).flatten().copied()) {
                if !directions.is_empty() {
                    match self.kink_guard(x, y, &directions) {
                        Ok(guard) => guards.push(guard),
                        // A user's pullback that reads numbers has no forward pass to check with.
                        Err(_) if links.is_some_and(|links| !links.is_empty()) => {}
                        Err(error) => return Err(error),
                    }
                }
                return Ok(Linearized { tangents: results, guards });
            }
            links.iter_mut().for_each(|links| links.clear());
        }
    }

    fn after_guards(&mut self, guards: &[Value], derivatives: Vec<Value>) -> Vec<Value> {
        guards.iter().fold(derivatives, |derivatives, guard| self.builder.guarded_by(*guard, derivatives))
    }

    /// What `pull` gives for `cotangents`, where those of `y` and of `x` are in the inner products of these roles. For a
    /// symmetric tensor, that counts each block with its sector's dimension.
    pub(crate) fn in_roles(
        &mut self,
        [x, y]: [&[Role]; 2],
        cotangents: &[Value],
        pull: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let plain = self.weighted(cotangents, y, 1.0);
        pull(self, &plain).map(|pulled| self.weighted(&pulled, x, -1.0))
    }

    fn weighted(&mut self, values: &[Value], roles: &[Role], power: f64) -> Vec<Value> {
        values.iter().zip(roles).map(|(value, role)| self.builder.weighted(*value, role, power)).collect()
    }

    /// New inputs of the same types.
    fn unknowns_like(&mut self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| self.builder.input("", self.builder.ty(*value).clone())).collect()
    }

    fn or_zeros(&mut self, values: Vec<Option<Value>>, like: &[Value]) -> Vec<Value> {
        let written = |(value, like): (Option<Value>, &Value)| {
            value.unwrap_or_else(|| self.builder.filled_like(Number::ZERO, *like))
        };
        values.into_iter().zip(like).map(written).collect()
    }
}
