//! The programs that are cut out of a recording.

use std::collections::HashSet;

use super::{Callable, Recording, Trace};
use crate::ir::{Op, Value};
use crate::runtime::Results;
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::types::{Type, c128};
use crate::{Error, Result};

/// A program, and the tensors that it takes after the parameters of the function that it was traced from.
pub(crate) struct Closure {
    pub callable: Callable,
    captured: Vec<Tensor>,
    range_check: Option<Box<RangeCheck>>,
}

/// An operand for which a recorded call was given a plain integer, and whose type is too narrow for some.
#[derive(Clone)]
pub(super) struct NarrowOperand {
    pub name: String,
    pub ty: Type,
}

/// Refuses the integers that the recorded calls would have refused, had they run one by one.
struct RangeCheck {
    /// Computes the integers from the parameters.
    integers: Closure,
    /// Where each of them goes.
    operands: Vec<NarrowOperand>,
}

impl Recording {
    /// The program from `parameters` to `results`. What it needs of the known values, it captures.
    pub fn closure(&self, parameters: &[Value], results: &[Value]) -> Result<Closure> {
        self.unsimplified_closure(parameters, results).map(Closure::simplified)
    }

    pub(super) fn unsimplified_closure(&self, parameters: &[Value], results: &[Value]) -> Result<Closure> {
        let sources = self.sources(parameters, results).ok_or_else(no_numbers)?;
        let mut closure = self.extract(parameters, &sources, results);
        let (integers, operands): (Vec<Value>, Vec<NarrowOperand>) = self
            .narrowed
            .iter()
            .filter(|(integer, _)| self.sources(parameters, &[**integer]).is_some())
            .map(|(integer, operand)| (*integer, operand.clone()))
            .unzip();
        if !integers.is_empty() {
            let sources = self.sources(parameters, &integers).ok_or_else(no_numbers)?;
            let integers = self.extract(parameters, &sources, &integers);
            closure.range_check = Some(Box::new(RangeCheck { integers, operands }));
        }
        Ok(closure)
    }

    /// The known values that `results` need beside `parameters`; `None` if they need an input without data.
    fn sources(&self, parameters: &[Value], results: &[Value]) -> Option<Vec<Value>> {
        let parameters: HashSet<Value> = parameters.iter().copied().collect();
        let is_source = |value: Value| parameters.contains(&value) || self.known(value).is_some();
        let needed = self.builder.ancestors(results.iter().copied(), is_source);
        let is_input = |value: Value| matches!(self.builder.node(value).op, Op::Input(_));
        if needed.iter().any(|value| is_input(*value) && !is_source(*value)) {
            return None;
        }
        Some(needed.into_iter().filter(|value| is_source(*value) && !parameters.contains(value)).collect())
    }

    fn extract(&self, parameters: &[Value], sources: &[Value], results: &[Value]) -> Closure {
        let named = |prefix: &str, values: &[Value]| {
            Vec::from_iter(values.iter().enumerate().map(|(i, value)| (format!("{prefix}{i}"), *value)))
        };
        let inputs = [named("x", parameters), named("captured", sources)].concat();
        let program = self.builder.extract(inputs, named("y", results));
        Closure {
            callable: Callable::new(program).with(self.memory_limit, self.device),
            captured: sources.iter().filter_map(|value| self.known(*value).cloned()).collect(),
            range_check: None,
        }
    }
}

impl Closure {
    pub(super) fn simplified(mut self) -> Self {
        self.callable.program = self.callable.program.simplify();
        self
    }

    /// True if it holds a stand-in from an enclosing trace, which is of no use to a later call.
    pub(super) fn captures_traced(&self) -> bool {
        self.captured.iter().any(|tensor| tensor.traced().is_some())
            || self.range_check.as_ref().is_some_and(|check| check.integers.captures_traced())
    }

    pub fn call(&self, operands: &[Operand]) -> Result<Results> {
        if let Some(check) = &self.range_check {
            for (integer, operand) in check.integers.call(operands)?.iter().zip(&check.operands) {
                operand.check(&integer.as_operand()?)?;
            }
        }
        if self.captured.is_empty() {
            return self.callable.call(operands);
        }
        let all =
            operands.iter().map(AsOperand::as_operand).chain(self.captured.iter().map(AsOperand::as_operand));
        self.callable.call(&all.collect::<Result<Vec<_>>>()?)
    }
}

impl NarrowOperand {
    /// Refuses an `integer` that does not fit. One that is traced is checked whenever its recording runs.
    pub fn check(&self, integer: &Operand) -> Result<()> {
        if let Some(trace) = Trace::innermost(std::slice::from_ref(integer)) {
            let value = trace.value(integer)?;
            return trace.edit(|recording| {
                recording.narrowed.entry(value).or_insert_with(|| self.clone());
                Ok(())
            });
        }
        let number: i64 = integer.to_tensor()?.item()?;
        number.as_operand()?.bytes_as(&self.name, &self.ty, false, &mut c128::default()).map(|_| ())
    }
}

fn no_numbers() -> Error {
    Error::Argument(
        "a traced tensor has no numbers: a function under `jit`, `prepare` or `code_hlo` is recorded once and \
         then replayed, so it cannot depend on the values of its arguments"
            .into(),
    )
}
