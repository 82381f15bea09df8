//! Divides a program among workers: devices, or processes.
//!
//! They deal out the rounds of each outermost loop and sum what those carry. All else, each does for itself.

use std::collections::BTreeMap;

use super::cut::{Cut, State};
use super::scope::Scope;
use crate::ir::{Builder, Exchange, Mark, Node, Op, Program, Repeat, Value};
use crate::types::{DType, Number};

/// In multiply-adds, about what a sum over the workers costs: once, and for each element.
const PER_EXCHANGE: [f64; 2] = [1e6, 200.0];
/// A division that takes no more than this times the ideal is not worth improving.
const EVEN: f64 = 1.1;
/// How often the memory limit is halved in search of more slices.
const HALVINGS: i32 = 6;
/// Up to here, a round's number survives its way through an `f64`.
const MOST_ROUNDS: usize = 1 << 40;

impl Program {
    /// The program of each of `workers`, who take every `workers`-th round of the outermost loops. It is cut into
    /// more slices if that saves time.
    pub(crate) fn shared_by(&self, workers: usize) -> Self {
        let prepared = |program: &Self| {
            let program = program.with_loops(|builder, repeat| builder.repeat(evened(repeat, workers)));
            let program = program.with_products_cut(workers);
            (program.time(workers), program)
        };
        let (mut best, ideal) = (prepared(self), self.total_multiply_adds() / workers as f64);
        for halvings in 1..=HALVINGS {
            let limit = self.peak_bytes() / 2f64.powi(halvings);
            let is_worthwhile = best.0 > EVEN * ideal + 4.0 * PER_EXCHANGE[0];
            let Some(Ok(sliced)) = is_worthwhile.then(|| self.fit(limit)) else { break };
            best = std::cmp::min_by(best, prepared(&sliced), |a, b| a.0.total_cmp(&b.0));
        }
        best.1.with_exchanges()
    }

    /// For a program that is [shared](Program::shared_by): with only the rounds of one worker.
    pub(crate) fn part_of(&self, worker: usize, workers: usize) -> Self {
        self.with_loops(|builder, repeat| {
            let (body, count) = (&repeat.body.0, repeat.count.saturating_sub(worker).div_ceil(workers));
            let (mut inner, mut inputs) =
                (Builder::like(body), Vec::from_iter((0..body.inputs.len()).map(Value)));
            let one = inner.filled_like(Number::ONE, inputs[0]);
            let [step, first] = [workers, worker].map(|n| Number::Integer(n as i64));
            inputs[0] = inner.combine(&[(step, inputs[0]), (first, one)]);
            let mut results = inner.inline(body, &inputs).into_iter();
            let body = inner.finish_like(body, |_| results.next().expect("one for each output"));
            builder.repeat(repeat.with_body(count, body))
        })
    }

    /// `replace` makes the new node of each outermost loop.
    fn with_loops(&self, replace: impl Fn(&mut Builder, Repeat) -> Value) -> Self {
        self.rebuilt(|builder, op, node| match op {
            Op::Repeat(repeat) => replace(builder, repeat),
            _ => builder.push(op, node.ty.clone()),
        })
    }

    fn with_exchanges(&self) -> Self {
        let has_loop = self.nodes.iter().any(|node| matches!(node.op, Op::Repeat(_)));
        // Workers who chose different bases would sum slices that do not belong together.
        let agreed =
            |builder: &mut Builder, value| builder.marked(Mark::Across(Exchange::First), vec![value]);
        self.rebuilt(|builder, op, Node { ty, .. }| {
            let Op::Result(mut source, k) = op else {
                let is_choice = has_loop
                    && matches!(&op, Op::Linalg(own) if own.chooses_basis() || own.has_device_routine());
                let own = builder.push(op, ty.clone());
                return if is_choice { agreed(builder, own) } else { own };
            };
            if let Op::Marked(_, routine) = &builder.node(source).op {
                source = routine[0];
            }
            let own = builder.push(Op::Result(source, k), ty.clone());
            match builder.node(source).op.clone() {
                Op::Repeat(repeat) if repeat.splits_exponents => builder.split_sum_across(source, k),
                Op::Repeat(_) => builder.marked(Mark::Across(Exchange::Sum), vec![own]),
                _ if has_loop => agreed(builder, own),
                _ => own,
            }
        })
    }

    /// With a loop around each product outside one, where the work that this saves outweighs the exchange.
    fn with_products_cut(self, workers: usize) -> Self {
        let mut scope = Scope::new(self, f64::INFINITY, f64::INFINITY, f64::INFINITY);
        let next = |program: &Self| program.values().find_map(|(value, _)| program.cut_of(value, workers));
        while let Some(cut) = next(&scope.program) {
            cut.apply(&mut scope);
        }
        scope.program
    }

    fn cut_of(&self, value: Value, workers: usize) -> Option<Cut> {
        let node = Some(self.node(value)).filter(|node| matches!(node.op, Op::Contract(_)))?;
        let (work, exchange) = (self.multiply_adds(node), exchange(node.ty.len()));
        if work < 2.0 * exchange {
            return None;
        }
        let share = |count: usize| count.div_ceil(workers) as f64 / count as f64;
        let ways = self.extents(node).into_iter().enumerate().flat_map(|(label, extent)| {
            (2..=8 * workers)
                .filter(move |count| extent.is_multiple_of(*count))
                .map(move |count| (label, count))
        });
        let (label, count) = ways.min_by(|a, b| share(a.1).total_cmp(&share(b.1)).then(a.1.cmp(&b.1)))?;
        let states = BTreeMap::from([(value, State::Cut(label))]);
        (work * share(count) + exchange < work).then(|| Cut { count, roots: vec![value], states })
    }

    /// In multiply-adds.
    fn time(&self, workers: usize) -> f64 {
        let time = |node: &Node| match &node.op {
            Op::Repeat(repeat) => {
                loop_time(repeat, workers)
                    + repeat.body.0.results().map(|(_, ty)| exchange(ty.len())).sum::<f64>()
            }
            _ => self.multiply_adds(node),
        };
        self.nodes.iter().map(time).sum()
    }
}

fn exchange(len: usize) -> f64 {
    PER_EXCHANGE[0] + PER_EXCHANGE[1] * len as f64
}

fn loop_time(repeat: &Repeat, workers: usize) -> f64 {
    repeat.count.div_ceil(workers) as f64 * repeat.body.0.total_multiply_adds()
}

/// Joins the loop with as many of those within it as makes the last worker finish soonest.
fn evened(repeat: Repeat, workers: usize) -> Repeat {
    // Deeper ones would gain less than a percent.
    let deeper = |repeat: &Repeat| {
        (repeat.count < 100 * workers && !repeat.count.is_multiple_of(workers)).then(|| joined(repeat))?
    };
    let depths = std::iter::successors(Some(repeat), deeper);
    depths.min_by(|a, b| loop_time(a, workers).total_cmp(&loop_time(b, workers))).expect("there is the first")
}

/// One loop over the rounds of both, if the body only hands what it carries through a loop of its own.
fn joined(outer: &Repeat) -> Option<Repeat> {
    let body = &outer.body.0;
    let Op::Result(source, _) = body.node(body.outputs[0].1).op else { return None };
    let Op::Repeat(inner) = &body.node(source).op else { return None };
    let (uses, first) = (body.use_counts(), body.inputs.len() - body.outputs.len());
    let is_handed_on = |(carried, (_, output)): (usize, &(String, Value))| {
        let is_same = |k: usize| inner.split().1[k] == Value(carried) && uses[carried] == 1;
        matches!(body.node(*output).op, Op::Result(own, k) if own == source && is_same(k))
    };
    let count = outer.count.checked_mul(inner.count).filter(|count| *count <= MOST_ROUNDS)?;
    if !(first..).zip(&body.outputs).all(is_handed_on) || inner.body.0.outputs.len() != body.outputs.len() {
        return None;
    }
    let (mut builder, mut values) = (Builder::like(body), Vec::from_iter((0..body.inputs.len()).map(Value)));
    // The IR divides only floats. The half keeps the quotient clear of whole numbers.
    let (round, per_outer) = (builder.convert(values[0], DType::F64), inner.count as f64);
    let half = builder.filled_like(Number::Real(0.5), round);
    let quotient = builder.combine(&[round, half].map(|part| (Number::Real(per_outer.recip()), part)));
    let quotient = builder.convert(quotient, DType::I64);
    let rest =
        builder.combine(&[(Number::ONE, values[0]), (Number::Integer(-(inner.count as i64)), quotient)]);
    values[0] = quotient;
    let mut results = Vec::new();
    for (value, Node { op, ty }) in body.values().skip(values.len()) {
        values.push(match op.map_operands(|operand| values[operand.0]) {
            Op::Repeat(repeat) if value == source => {
                results = builder.inline(&repeat.body.0, &[&[rest], &repeat.operands[..]].concat());
                rest
            }
            Op::Result(_, k) if op.operands() == [source] => results[k],
            op => builder.push(op, ty.clone()),
        });
    }
    Some(outer.with_body(count, builder.finish_like(body, |value| values[value.0])))
}
