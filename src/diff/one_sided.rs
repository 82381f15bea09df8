//! The check of a derivative at a kink, against the two one-sided derivatives along a random line.
//!
//! On the ray `x + t·w` with `t > 0`, nothing is ambiguous: a magnitude `|u|` that starts at 0 grows by `|du|`, and its
//! direction is `du / |du|`. The chain rule with those gives the one-sided derivative `L(w)`. Its odd part
//! `(L(w) - L(-w)) / 2` is the derivative wherever there is one, and 0 for a plain kink such as `|x|`. The rules in
//! `kinks` must give just that, or the program fails.

use foldhash::HashMap;
use tensorhlo_linalg::Routine;

use super::jvp::{Jvp, is_zero, nonzero, total};
use super::kinks::{Direction, weighted};
use crate::Result;
use crate::ir::{Builder, Factor, Function, Mark, Node, Op, Side, Value};
use crate::trace::Recording;
use crate::types::{DType, Kind, Number, Type, c128};

/// Along which half of the line a derivative is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ray {
    Forward,
    Backward,
}

impl Jvp<'_> {
    /// In a one-sided pass, `|dx|` where the `magnitude` of `x` is 0.
    pub(super) fn growth_from_zero(&mut self, magnitude: Value, dx: Value) -> Option<Value> {
        self.is_one_sided.then(|| {
            let b = &mut self.recording.builder;
            let speed = speed(b, magnitude, dx);
            let at_kink = is_zero(b, magnitude);
            b.multiply(speed, at_kink)
        })
    }

    /// After a run, the guards of the earlier derivatives that it has differentiated. They still apply.
    pub(super) fn earlier_guards(&self) -> Vec<Value> {
        let builder = &self.recording.builder;
        let is_guard = |value: &Value| match &builder.node(*value).op {
            Op::Marked(Mark::Check, operands) => builder.node(operands[0]).op.is_kink_guard(),
            _ => false,
        };
        self.spectra.needed.iter().copied().filter(is_guard).collect()
    }
}

impl Recording {
    /// A scalar 0, whose computation fails if the derivative of `y` by `x` is wrong at a kink of these `directions`.
    pub(super) fn kink_guard(&mut self, x: &[Value], y: &[Value], directions: &[Direction]) -> Result<Value> {
        let line = Vec::from_iter(x.iter().enumerate().map(|(seed, x)| noise(&mut self.builder, *x, seed)));
        let by_rules = Jvp::new(self, x, &line, None).run(y)?;
        let forward = self.one_sided(x, &line, Ray::Forward, y, directions)?;
        let backward = self.one_sided(x, &line, Ray::Backward, y, directions)?;

        let b = &mut self.builder;
        let mut excesses = Vec::new();
        for (k, like) in y.iter().enumerate() {
            let slopes = [by_rules[k], forward[k], backward[k]];
            if slopes.iter().any(Option::is_some) {
                let slopes = slopes.map(|slope| slope.unwrap_or_else(|| b.filled_like(Number::ZERO, *like)));
                excesses.push(excess_over_rounding(b, slopes));
            }
        }
        let masks = Vec::from_iter(directions.iter().map(|direction| is_zero(b, direction.magnitude)));
        let differs = any_nonzero(b, &excesses);
        let is_at_kink = any_nonzero(b, &masks);
        let fails = b.multiply(differs, is_at_kink);
        // The root of -1 is NaN, which spoils the results also where there is no routine to refuse it.
        let radicand = b.combine(&[(-Number::ONE, fails)]);
        let verdict = b.map(Function::Sqrt, &[radicand]);
        let guard = b.routine_on(Routine::Kink, &[verdict]);
        Ok(b.marked(Mark::Check, vec![guard]))
    }

    /// The derivatives of `y` from one side, as `x` leaves along the `ray` of this `line`.
    fn one_sided(
        &mut self,
        x: &[Value],
        line: &[Value],
        ray: Ray,
        y: &[Value],
        directions: &[Direction],
    ) -> Result<Vec<Option<Value>>> {
        let sign = if ray == Ray::Forward { Number::ONE } else { -Number::ONE };
        let step = Vec::from_iter(line.iter().map(|w| self.builder.combine(&[(sign, *w)])));
        let arguments = Vec::from_iter(directions.iter().map(|direction| direction.argument));
        let tangents = Jvp::new(self, x, &step, None).one_sided().run(&arguments)?;

        let b = &mut self.builder;
        let mut jumps = HashMap::default();
        for (k, (direction, du)) in directions.iter().zip(tangents).enumerate() {
            let Some(du) = du else { continue };
            let speed = speed(b, direction.magnitude, du);
            let unit = (!direction.marks_sign).then(|| {
                let ones = b.filled_like(Number::ONE, speed);
                let divisor = nonzero(b, speed);
                let reciprocal = b.map(Function::Divide, &[ones, divisor]);
                weighted(b, du, reciprocal)
            });
            // If `du` is 0 too, higher orders decide the slope. An arbitrary one on one ray shows whether it matters.
            let arbitrary = (direction.is_slope && ray == Ray::Forward).then(|| {
                let random = noise(b, du, x.len() + k);
                let is_undecided = is_zero(b, speed);
                weighted(b, random, is_undecided)
            });
            let Some(limit) = total(b, [unit, arbitrary]) else { continue };
            let at_kink = is_zero(b, direction.magnitude);
            let jump = weighted(b, limit, at_kink);
            jumps.insert(direction.value, b.marked(Mark::Check, vec![jump]));
        }
        let y_on_ray = with_added(b, y, &jumps);
        Jvp::new(self, x, &step, None).one_sided().run(&y_on_ray)
    }
}

/// What `y` becomes if each of `additions` is added to the value that is its key.
fn with_added(b: &mut Builder, y: &[Value], additions: &HashMap<Value, Value>) -> Vec<Value> {
    let mut changed = HashMap::<Value, Value>::default();
    for value in super::jvp::differentiated(b, y) {
        b.follow_own(value);
        let Node { op, ty } = b.node(value).clone();
        let op = op.map_operands(|operand| *changed.get(&operand).unwrap_or(&operand));
        let mut new = b.push(op, ty);
        if let Some(addition) = additions.get(&value) {
            new = b.combine(&[(Number::ONE, new), (Number::ONE, *addition)]);
        }
        changed.insert(value, new);
    }
    y.iter().map(|value| changed[value]).collect()
}

/// The magnitude of `dx`, of the same kind as `magnitude`: element by element, or the norm.
fn speed(b: &mut Builder, magnitude: Value, dx: Value) -> Value {
    let sizes = b.map(Function::Abs, &[dx]);
    let sizes = b.convert(sizes, b.ty(magnitude).dtype);
    if b.ty(sizes).rank() == b.ty(magnitude).rank() {
        return sizes;
    }
    let square = b.contract([b.plain(sizes), b.plain(sizes)], &[]);
    b.map(Function::Sqrt, &[square])
}

/// Positive where the slope by the rules and the odd part of the one-sided slopes differ by more than rounding; else 0.
fn excess_over_rounding(b: &mut Builder, [by_rules, forward, backward]: [Value; 3]) -> Value {
    let Type { dtype, shape } = b.ty(by_rules).clone();
    let epsilon = 2f64.powi(1 - dtype.limits().digits);
    let gap = b.combine(&[(Number::Integer(-2), by_rules), (Number::ONE, forward), (-Number::ONE, backward)]);
    let gap = b.map(Function::Abs, &[gap]);
    let sizes = [by_rules, forward, backward].map(|slope| (Number::ONE, b.map(Function::Abs, &[slope])));
    let size = b.combine(&sizes);
    // An element in which terms have cancelled has the rounding error of the large elements.
    let largest = b.push(Op::Largest(size), Type::new(dtype.real(), &[]));
    let largest = b.embed(Factor::plain(largest, 0), &b.plain(size).labels, &shape).value;
    let margin = b.combine(&[
        (Number::ONE, gap),
        (Number::Real(-epsilon.sqrt()), size),
        (Number::Real(-epsilon.powf(0.75)), largest),
    ]);
    let distance = b.map(Function::Abs, &[margin]);
    b.combine(&[(Number::ONE, margin), (Number::ONE, distance)])
}

/// An `f64` that is 1 if one of the real `values` has an element other than 0 and NaN, and else 0.
fn any_nonzero(b: &mut Builder, values: &[Value]) -> Value {
    let mut parts = vec![(Number::ONE, b.constant(Number::ZERO, Type::new(DType::F64, &[])))];
    for value in values {
        let largest = b.push(Op::Largest(*value), Type::new(b.ty(*value).dtype, &[]));
        parts.push((Number::ONE, b.convert(largest, DType::F64)));
    }
    let sum = b.combine(&parts);
    b.map(Function::Sign, &[sum])
}

/// Irregular numbers of the type of `like`, others for each `seed`. They come from sines, so that they need no custom call.
fn noise(b: &mut Builder, like: Value, seed: usize) -> Value {
    let ty = b.ty(like).clone();
    if ty.is_empty() {
        return b.filled_like(Number::ZERO, like);
    }
    let scrambled = |b: &mut Builder, x: Value, seed: usize| {
        let phase = b.filled_like(Number::Real(seed as f64 + 1.0), x);
        let angle = b.combine(&[(Number::Real(100.0 + seed as f64), x), (Number::ONE, phase)]);
        b.map(Function::Sin, &[angle])
    };
    let mut row = b.constant(Number::ONE, Type::new(DType::F64, &[1, 1]));
    while b.ty(row).len() < ty.len() {
        let more = scrambled(b, row, b.ty(row).len().ilog2() as usize);
        row = b.join(&[row, more], Side::Columns);
    }
    let row = b.part(row, Side::Columns, 0..ty.len());
    let base = b.reshape(row, &ty.shape);
    let mut parts = Vec::new();
    for (k, unit) in [Number::ONE, Number::Complex(c128::I)].into_iter().take(ty.dtype.parts()).enumerate() {
        // The seeds below this belong to the doublings.
        let part = scrambled(b, base, usize::BITS as usize + 2 * seed + k);
        parts.push((unit, b.convert(part, ty.dtype)));
    }
    let random = b.combine(&parts);
    b.marked(Mark::Check, vec![random])
}

impl Builder {
    /// `derivatives` plus the scalar `zero`, which keeps the guards behind that from being dropped as unused.
    pub(super) fn guarded_by(&mut self, zero: Value, mut derivatives: Vec<Value>) -> Vec<Value> {
        for derivative in &mut derivatives {
            let Type { dtype, shape } = self.ty(*derivative).clone();
            if dtype.kind() != Kind::Integer {
                let zero = Factor::plain(self.convert(zero, dtype), 0);
                let zeros = self.embed(zero, &self.plain(*derivative).labels, &shape).value;
                *derivative = self.combine(&[(Number::ONE, *derivative), (Number::ONE, zeros)]);
            }
        }
        derivatives
    }
}
