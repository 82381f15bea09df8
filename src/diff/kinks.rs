//! Second derivatives where a magnitude `r = |x|` or `r = ‖x‖` is exactly 0.
//!
//! The first derivative uses the direction `n = x / r`, which is taken as 0 there. A function such as `r²` or `cos(r)`
//! is smooth all the same: its derivative `P(n, r)` holds the product `n·r`, which is `x`. The chain rule misses that,
//! because both factors vanish. The missing term is `∂²P / ∂n∂r · dx`, and two more forward passes supply it.

use std::collections::{BTreeSet, HashSet};

use super::jvp::{Jvp, is_zero, total};
use crate::Result;
use crate::ir::{Builder, Factor, Function, Mark, Node, Op, Piece, Value};
use crate::types::{Dims, Number};

/// How many magnitudes of magnitudes are followed, as in the norm of `abs(x)`.
pub(super) const NESTING: usize = 2;

/// The values that something is divided by, or whose logarithm is taken. Where one is 0, no derivative is finite, so
/// those need no missing term. That spares the work for the many norms that only normalize.
pub(super) fn divisors(builder: &Builder, needed: &BTreeSet<Value>) -> HashSet<Value> {
    let mut divisors = HashSet::new();
    for value in needed {
        let Op::Map(Function::Divide | Function::Log, operands) = &builder.node(*value).op else { continue };
        let mut divisor = operands[operands.len() - 1];
        while let Op::Embed(source, _) | Op::Convert(source) = builder.node(divisor).op {
            divisor = source;
        }
        divisors.insert(divisor);
    }
    divisors
}

/// `node`, with `x·x` in place of `|x|·|x|` for a real `x`. That has no kink at any order.
pub(super) fn without_squared_abs(builder: &Builder, mut node: Node) -> Node {
    if let Op::Contract([a, b]) = &mut node.op
        && a == b
        && let Op::Map(Function::Abs, operands) = &builder.node(a.value).op
        && !builder.ty(operands[0]).dtype.is_complex()
    {
        (a.value, b.value) = (operands[0], operands[0]);
    }
    node
}

impl Jvp<'_> {
    /// The tangent of `norm`, which marks `formula` as the norm of `x`.
    ///
    /// The formula is constant at 0. The term `⟨n, dx⟩` with `n = 0` adds nothing, but gives the next derivative its `n`.
    pub(super) fn norm(&mut self, norm: Value, formula: Value, x: Value) -> Option<Value> {
        let tangent = self.tangent(formula);
        let moving = if self.divisors.contains(&norm) { None } else { self.with_blocks(x) };
        let Some((x, dx)) = moving else { return tangent };
        let b = &mut self.recording.builder;
        let zeros = b.filled_like(Number::ZERO, x);
        let direction = b.marked(Mark::Direction, vec![zeros, x, norm]);
        let overlap = b.contract([Factor { conj: true, ..b.plain(direction) }, b.plain(dx)], &[]);
        let overlap = b.convert(overlap, b.ty(norm).dtype);
        total(b, [tangent, Some(overlap)])
    }

    /// What the chain rule has missed of the tangents of `y`.
    pub(super) fn kink_terms(&mut self, y: &[Value]) -> Result<Vec<Option<Value>>> {
        let (directions, direction_tangents) = self.direction_seeds();
        if directions.is_empty() {
            return Ok(vec![None; y.len()]);
        }
        let magnitudes =
            Vec::from_iter(self.spectra.needed.iter().copied().filter(|value| self.is_kink(*value)));
        let masks = Vec::from_iter(magnitudes.iter().map(|r| is_zero(&mut self.recording.builder, *r)));
        let by_magnitudes =
            Jvp::new(self.recording, &magnitudes, &masks, None).nesting(self.nesting - 1).run(y)?;

        let present = Vec::from_iter(by_magnitudes.iter().flatten().copied());
        let pass = Jvp::new(self.recording, &directions, &direction_tangents, self.links.as_deref_mut());
        let mut terms = pass.nesting(0).run(&present)?.into_iter();
        Ok(by_magnitudes.iter().map(|slope| slope.and_then(|_| terms.next().flatten())).collect())
    }

    /// The directions that an earlier derivative has marked, and for each `dx` where `r` is 0, and 0 elsewhere.
    fn direction_seeds(&mut self) -> (Vec<Value>, Vec<Value>) {
        let (mut directions, mut seeds) = (Vec::new(), Vec::new());
        let b = &mut self.recording.builder;
        for value in &self.spectra.needed {
            if let Op::Marked(Mark::Direction, operands) = &b.node(*value).op
                && let [_, x, r] = operands[..]
                && let Some(dx) = self.tangents.get(&x)
                && !self.divisors.contains(&r)
            {
                let mask = is_zero(b, r);
                let mask = b.convert(mask, b.ty(x).dtype);
                let axes = Dims::from_iter(0..b.ty(x).rank());
                directions.push(*value);
                seeds.push(b.contract([b.plain(*dx), b.plain(mask)], &axes));
            }
        }
        (directions, seeds)
    }

    /// True for a magnitude that moves. A checkpoint may have made copies of the one that a direction names.
    fn is_kink(&self, value: Value) -> bool {
        let is_magnitude = matches!(
            self.recording.builder.node(value).op,
            Op::Map(Function::Abs, _) | Op::Marked(Mark::Norm | Mark::Piece { piece: Piece::Error, .. }, _)
        );
        is_magnitude && self.tangents.contains_key(&value) && !self.divisors.contains(&value)
    }
}
