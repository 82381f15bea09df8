//! What a trace has recorded, and the programs that are cut out of it.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::Callable;
use crate::ir::{Builder, Op, Value};
use crate::runtime::Results;
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::{Device, Engine, Error, Result};

#[derive(Default)]
pub(crate) struct Recording {
    pub builder: Builder,
    /// The least of the limits that the recorded programs came with.
    pub memory_limit: Option<u64>,
    /// Where the arguments are, or else the captured tensors.
    pub device: Device,
    /// The values whose data is kept for good.
    given: HashMap<Value, Tensor>,
    /// The data of the values that the function held when it last asked for numbers.
    latest: HashMap<Value, Tensor>,
    held: Vec<(Value, Weak<()>)>,
    /// By the address of each captured tensor.
    captured: HashMap<usize, Value>,
}

/// A program, and the tensors that it takes after the parameters of the function that it was traced from.
pub(crate) struct Closure {
    pub callable: Callable,
    pub captured: Vec<Tensor>,
}

impl Recording {
    /// An input for each of `operands`.
    pub fn parameters(&mut self, operands: &[Operand]) -> Result<Vec<Value>> {
        self.device = Device::of_first(operands).unwrap_or_default();
        Engine::check_devices(self.device, operands, |k| format!("tensor {} among the arguments", k + 1))?;
        Ok(operands.iter().map(|operand| self.builder.input("", operand.stored_type())).collect())
    }

    pub fn give(&mut self, value: Value, data: Tensor) {
        self.given.insert(value, data);
    }

    /// `value` counts as held for as long as the token lives.
    pub(super) fn hold(&mut self, value: Value) -> Arc<()> {
        let token = Arc::new(());
        self.held.push((value, Arc::downgrade(&token)));
        token
    }

    /// A tensor from outside is an input, since XLA is slow to compile large constants, unless one number fills it.
    pub(super) fn capture(&mut self, tensor: Tensor) -> Value {
        if let Some(value) = self.captured.get(&tensor.address()) {
            return *value;
        }
        if let Some(number) = tensor.uniform_value() {
            return self.builder.constant(number, tensor.ty().clone());
        }
        let value = self.builder.input("", tensor.ty().clone());
        self.captured.insert(tensor.address(), value);
        self.give(value, tensor);
        value
    }

    fn known(&self, value: Value) -> Option<&Tensor> {
        self.given.get(&value).or(self.latest.get(&value))
    }

    /// The data of a held value. All the others are computed with it, so that an iteration which tests for
    /// convergence goes on from here instead of starting again.
    pub(super) fn data(&mut self, value: Value) -> Result<Tensor> {
        if self.known(value).is_none() {
            self.held.retain(|(_, token)| token.strong_count() > 0);
            self.latest = self.evaluate(self.held.iter().map(|(value, _)| *value).collect())?;
        }
        Ok(self.known(value).expect("it is held").clone())
    }

    /// Computes and keeps all that `results` need and that does not depend on `unknowns`.
    pub fn keep_all_but(&mut self, unknowns: &[Value], results: &[Value]) -> Result<()> {
        let (mut open, mut needed) =
            (HashSet::<Value>::from_iter(unknowns.iter().copied()), results.to_vec());
        for value in self.builder.ancestors(results.iter().copied(), |value| self.known(value).is_some()) {
            let operands = self.builder.node(value).op.operands();
            if operands.iter().any(|operand| open.contains(operand)) {
                open.insert(value);
                needed.extend(operands);
            }
        }
        needed.retain(|value| {
            !open.contains(value) && !matches!(self.builder.node(*value).op, Op::Constant(_))
        });
        let kept = self.evaluate(needed)?;
        self.given.extend(kept);
        Ok(())
    }

    fn evaluate(&mut self, mut values: Vec<Value>) -> Result<HashMap<Value, Tensor>> {
        // A second run might choose another basis, which would not go with the values that are known by then.
        let mut bases = self.builder.ancestors(values.iter().copied(), |value| self.known(value).is_some());
        bases.retain(
            |value| matches!(&self.builder.node(*value).op, Op::Linalg(linalg) if linalg.chooses_basis()),
        );
        let bases = Vec::from_iter(bases.into_iter().flat_map(|value| self.builder.results(value)));
        values.extend(&bases);
        values.sort_unstable();
        values.dedup();
        let (old, new): (Vec<Value>, Vec<Value>) =
            values.into_iter().partition(|value| self.known(*value).is_some());
        let computed = if new.is_empty() { Results::new() } else { self.closure(&[], &new)?.call(&[])? };
        let old = old.into_iter().filter_map(|value| Some((value, self.known(value)?.clone())));
        let all = HashMap::from_iter(old.chain(new.into_iter().zip(computed)));
        self.given.extend(bases.into_iter().map(|value| (value, all[&value].clone())));
        Ok(all)
    }

    /// The program from `parameters` to `results`. What it needs of the known values, it captures.
    pub fn closure(&self, parameters: &[Value], results: &[Value]) -> Result<Closure> {
        let is_parameter: HashSet<Value> = parameters.iter().copied().collect();
        let mut captured = self.builder.ancestors(results.iter().copied(), |value| {
            is_parameter.contains(&value) || self.known(value).is_some()
        });
        captured.retain(|value| !is_parameter.contains(value));
        if captured
            .iter()
            .any(|value| matches!(self.builder.node(*value).op, Op::Input(_)) && self.known(*value).is_none())
        {
            return Err(Error::Argument(
                "a traced tensor has no numbers: a function under `jit`, `prepare` or `code_hlo` is recorded once and \
                 then replayed, so it cannot depend on the values of its arguments"
                    .into(),
            ));
        }
        let (values, captured): (Vec<Value>, Vec<Tensor>) =
            captured.into_iter().filter_map(|value| Some((value, self.known(value)?.clone()))).unzip();
        let named = |prefix: &str, values: &[Value]| {
            Vec::from_iter(values.iter().enumerate().map(|(i, v)| (format!("{prefix}{i}"), *v)))
        };
        let program = self
            .builder
            .extract([named("x", parameters), named("captured", &values)].concat(), named("y", results));
        Ok(Closure {
            callable: Callable::new(program.simplify()).with(self.memory_limit, self.device),
            captured,
        })
    }
}

impl Closure {
    pub fn call(&self, operands: &[Operand]) -> Result<Results> {
        if self.captured.is_empty() {
            return self.callable.call(operands);
        }
        let all =
            operands.iter().map(AsOperand::as_operand).chain(self.captured.iter().map(AsOperand::as_operand));
        self.callable.call(&all.collect::<Result<Vec<_>>>()?)
    }
}
