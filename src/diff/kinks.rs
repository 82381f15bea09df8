//! Derivatives where a magnitude `r = |x|` or `r = ‖x‖` is exactly 0.
//!
//! The first derivative uses the direction `n = x / r`, which is taken as 0 there, and so is `sign(x)`. A function such
//! as `r²` or `cos(r)` is smooth all the same: its derivative `P(n, r)` holds the product `n·r`, which is `x`. The chain
//! rule misses that, because both factors vanish. The missing term is `∂²P / ∂n∂r · dx`, and two more forward passes
//! supply it.
//!
//! That is right only if `n` meets no other vanishing magnitude than its own, and `x` vanishes to first order. Wherever
//! a direction moves, `one_sided` therefore checks the result.

use std::collections::{BTreeSet, HashSet};

use super::jvp::{Jvp, is_zero, total};
use crate::Result;
use crate::ir::{Builder, Factor, Function, Mark, Node, Op, Piece, Value};
use crate::types::Number;

/// How many magnitudes of magnitudes are followed, as in the norm of `abs(x)`.
pub(super) const NESTING: usize = 2;

/// A value `n = x / r`, which jumps where `r` is 0.
#[derive(Clone, Copy)]
pub(super) struct Direction {
    pub value: Value,
    pub argument: Value,
    /// Real, and either a scalar or of the argument's shape.
    pub magnitude: Value,
    /// It is the slope of its magnitude, in an earlier derivative.
    pub is_slope: bool,
    /// It only marks a `sign`, which is a direction of its own.
    pub marks_sign: bool,
}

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

/// `x` times a real `weight`, which is a scalar or has the same shape.
pub(super) fn weighted(b: &mut Builder, x: Value, weight: Value) -> Value {
    let weight = b.convert(weight, b.ty(x).dtype);
    let axes = b.plain(x).labels;
    b.contract([b.plain(x), b.plain(weight)], &axes)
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
        let growth = self.growth_from_zero(norm, dx);
        let b = &mut self.recording.builder;
        let slope = total(b, [Some(overlap), growth]);
        total(b, [tangent, slope])
    }

    /// What the chain rule has missed of the tangents of `y`.
    pub(super) fn kink_terms(&mut self, y: &[Value]) -> Result<Vec<Option<Value>>> {
        let (mut directions, mut seeds) = (Vec::new(), Vec::new());
        for direction in self.directions().into_iter().filter(|direction| !direction.marks_sign) {
            let Some(dx) = self.tangent(direction.argument) else { continue };
            let at_kink = is_zero(&mut self.recording.builder, direction.magnitude);
            directions.push(direction.value);
            seeds.push(weighted(&mut self.recording.builder, dx, at_kink));
        }
        if directions.is_empty() {
            return Ok(vec![None; y.len()]);
        }
        let magnitudes =
            Vec::from_iter(self.spectra.needed.iter().copied().filter(|value| self.is_kink(*value)));
        let masks = Vec::from_iter(magnitudes.iter().map(|r| is_zero(&mut self.recording.builder, *r)));
        let by_magnitudes =
            Jvp::new(self.recording, &magnitudes, &masks, None).nesting(self.nesting - 1).run(y)?;

        let present = Vec::from_iter(by_magnitudes.iter().flatten().copied());
        let pass = Jvp::new(self.recording, &directions, &seeds, self.links.as_deref_mut());
        let mut terms = pass.nesting(0).run(&present)?.into_iter();
        Ok(by_magnitudes.iter().map(|slope| slope.and_then(|_| terms.next().flatten())).collect())
    }

    /// After a run, the directions whose arguments move. A `sign` counts only beside a magnitude that moves.
    pub(super) fn directions(&mut self) -> Vec<Direction> {
        let needed = &self.spectra.needed;
        let has_kink = needed.iter().any(|value| self.is_kink(*value));
        let b = &mut self.recording.builder;
        let mut directions = Vec::new();
        for &value in needed {
            let (argument, magnitude, marks_sign) = match &b.node(value).op {
                Op::Map(Function::Sign, operands) if has_kink => (operands[0], None, false),
                Op::Marked(Mark::Direction, operands) => match &b.node(operands[1]).op {
                    // The slope of a function of a spectrum is taken on a constant copy.
                    Op::Marked(Mark::Stop, spectrum) => (spectrum[0], Some(operands[2]), false),
                    _ => {
                        let marks_sign =
                            has_kink && matches!(b.node(operands[0]).op, Op::Map(Function::Sign, _));
                        (operands[1], Some(operands[2]), marks_sign)
                    }
                },
                _ => continue,
            };
            if self.tangents.contains_key(&argument) && magnitude.is_none_or(|r| !self.divisors.contains(&r))
            {
                let is_slope = magnitude.is_some();
                let magnitude = magnitude.unwrap_or_else(|| b.map(Function::Abs, &[argument]));
                directions.push(Direction { value, argument, magnitude, is_slope, marks_sign });
            }
        }
        // The forward passes cannot go through a pullback that reads numbers, which a first derivative must allow.
        let has_links = self.links.as_ref().is_some_and(|links| !links.is_empty());
        if has_links && !directions.iter().any(|direction| direction.is_slope) {
            directions.clear();
        }
        directions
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
