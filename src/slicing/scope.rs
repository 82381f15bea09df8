//! A program or the body of a loop, while it is being sliced.

use super::region::Region;
use crate::ir::{Builder, Op, Program, Value, Window};
use crate::simplify::MatrixOperands;
use crate::types::Number;

/// Loops that would run more often than this could never end, and are not planned.
const MAX_RUNS: f64 = u128::MAX as f64;

pub(super) struct Scope {
    pub program: Program,
    /// By output. An output with a sink is still a block, which an inner loop may cut further.
    pub sinks: Vec<Option<Sink>>,
    /// The size above which a value must shrink.
    pub threshold: f64,
    /// Values up to this size may be kept while a loop runs. Larger ones are computed in it.
    pub keep: f64,
    /// The bytes that the intermediates may take.
    pub room: f64,
    /// How often the scope runs.
    pub runs: f64,
}

/// Where a body's result goes. Its values are inputs, which keep their numbers as the body is rewritten.
#[derive(Clone)]
pub(super) struct Sink {
    /// What the loop carries. It is 0 wherever no round has written yet.
    pub sum: Value,
    /// Without shifts, it is all of `sum`.
    pub window: Window,
    /// How many rounds write to the same place.
    pub terms: usize,
}

impl Scope {
    pub fn new(program: Program, threshold: f64, keep: f64, room: f64) -> Self {
        let program = program.widened(MatrixOperands::Single).into_owned();
        Self { sinks: vec![None; program.outputs.len()], program, threshold, keep, room, runs: 1.0 }
    }

    /// Cuts until the program fits, nothing is large, or nothing more can be cut.
    pub fn slice(mut self) -> Program {
        loop {
            let closed = self.close();
            if closed.peak_bytes() <= self.room || self.runs > MAX_RUNS {
                return closed;
            }
            let Some(cut) = Region::all(&self).find_map(|region| region.best_cut()) else { return closed };
            cut.apply(&mut self);
        }
    }

    /// The sink of `value`, if nothing else needs the value.
    pub fn sink(&self, value: Value) -> Option<&Sink> {
        let mut sinks = self.program.outputs.iter().zip(&self.sinks).filter(|((_, v), _)| *v == value);
        // The roots of a loop are independent, so no node of its body reads an output.
        sinks.next().filter(|_| sinks.next().is_none())?.1.as_ref()
    }

    /// The program that also writes each output to its sink.
    fn close(&self) -> Program {
        let mut builder = Builder::like(&self.program);
        let inputs = Vec::from_iter((0..self.program.inputs.len()).map(Value));
        let results = builder.inline(&self.program, &inputs);
        builder.origin = self.program.origin.clone();
        let mut outputs = self.program.outputs.clone();
        for (((_, output), result), sink) in outputs.iter_mut().zip(results).zip(&self.sinks) {
            *output = sink.as_ref().map_or(result, |sink| sink.write(&mut builder, result));
        }
        builder.finish(outputs)
    }
}

impl Sink {
    fn write(&self, builder: &mut Builder, mut block: Value) -> Value {
        block = builder.convert(block, builder.ty(self.sum).dtype);
        if self.window.shifts.is_empty() {
            return builder.combine(&[(Number::ONE, self.sum), (Number::ONE, block)]);
        }
        if self.terms > 1 {
            let old = builder.push(Op::Slice(self.sum, self.window.clone()), builder.ty(block).clone());
            block = builder.combine(&[(Number::ONE, old), (Number::ONE, block)]);
        }
        builder.push(Op::Insert([self.sum, block], self.window.clone()), builder.ty(self.sum).clone())
    }
}
