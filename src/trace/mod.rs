//! Tracing: runs a Rust function on stand-ins for its tensors, and records what it does with them.
//!
//! Traces nest. An operation is recorded in the innermost trace that one of its operands belongs to, and to
//! that trace a tensor of an outer one is a captured value like any other.

mod jit;
mod tree;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub use jit::{Function, Jit, code_hlo, jit};
pub use tree::{AsTree, Tree};
pub(crate) use tree::{Flat, Parts};

use crate::ir::{Builder, Program, Value};
use crate::runtime::{Callable, Results, lock};
use crate::tensor::{AsOperand, Operand, Storage, Tensor};
use crate::types::Type;
use crate::{Error, Result};

pub(crate) struct Trace {
    /// Greater for a trace that began later.
    number: u64,
    /// `None` once the function has returned.
    recording: Mutex<Option<Recording>>,
}

#[derive(Default)]
pub(crate) struct Recording {
    pub builder: Builder,
    /// The values whose data is at hand.
    known: HashMap<Value, Tensor>,
    /// By the address of each captured tensor.
    captured: HashMap<usize, Value>,
}

/// A stand-in for a tensor.
pub(crate) struct Traced {
    trace: Arc<Trace>,
    value: Value,
    /// It stands for a plain number.
    pub is_number: bool,
    data: OnceLock<Tensor>,
}

/// A program, and the tensors that it takes after the parameters of the function that it was traced from.
pub(crate) struct Closure {
    pub callable: Callable,
    pub captured: Vec<Tensor>,
}

impl Trace {
    /// Calls `function` with a trace that adds to `recording`.
    pub fn with<R>(recording: &mut Recording, function: impl FnOnce(&Arc<Self>) -> Result<R>) -> Result<R> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let number = STARTED.fetch_add(1, Ordering::Relaxed);
        let trace = Arc::new(Self { number, recording: Mutex::new(Some(std::mem::take(recording))) });
        let result = function(&trace);
        *recording = lock(&trace.recording).take().unwrap_or_default();
        result
    }

    #[inline]
    pub fn innermost<'a>(operands: &'a [Operand]) -> Option<&'a Arc<Self>> {
        operands
            .iter()
            .filter_map(Operand::traced)
            .map(|traced| &traced.trace)
            .max_by_key(|trace| trace.number)
    }

    pub fn edit<R>(&self, edit: impl FnOnce(&mut Recording) -> Result<R>) -> Result<R> {
        let escaped = || {
            Error::Argument(
                "a traced tensor was used after the function that it belongs to had returned".into(),
            )
        };
        edit(lock(&self.recording).as_mut().ok_or_else(escaped)?)
    }

    /// A stand-in for `value`.
    pub fn tensor(self: &Arc<Self>, value: Value, is_number: bool) -> Result<Tensor> {
        let ty = self.edit(|recording| Ok(recording.builder.ty(value).clone()))?;
        Ok(Tensor::from_storage(
            ty,
            Storage::Traced(Traced { trace: self.clone(), value, is_number, data: OnceLock::new() }),
        ))
    }

    /// What `operand` is in this trace.
    pub fn value(self: &Arc<Self>, operand: &Operand) -> Result<Value> {
        match operand.traced() {
            Some(traced) if Arc::ptr_eq(&traced.trace, self) => Ok(traced.value),
            _ => self.edit(|recording| Ok(recording.capture(operand.to_tensor()?))),
        }
    }

    /// Adds a call of `program` to the trace.
    pub fn record(self: &Arc<Self>, program: &Program, operands: &[Operand]) -> Result<Results> {
        let values = operands.iter().map(|operand| self.value(operand)).collect::<Result<Vec<_>>>()?;
        let results = self.edit(|Recording { builder, .. }| {
            let arguments = values
                .iter()
                .zip(program.operands())
                .map(|(value, (_, ty))| builder.convert(*value, ty.dtype));
            let arguments: Vec<Value> = arguments.collect();
            Ok(builder.inline(program, &arguments))
        })?;
        results
            .into_iter()
            .enumerate()
            .map(|(k, value)| self.tensor(value, program.origin.numbers.contains(&k)))
            .collect()
    }
}

impl Recording {
    /// An input for each of `operands`.
    pub fn parameters(&mut self, operands: &[Operand]) -> Vec<Value> {
        let mut input = |(dtype, shape, _)| self.builder.input("", Type::new(dtype, shape));
        operands.iter().map(|operand| input(operand.signature())).collect()
    }

    /// A tensor from outside is an input, since XLA is slow to compile large constants, unless one number fills it.
    fn capture(&mut self, tensor: Tensor) -> Value {
        if let Some(value) = self.captured.get(&tensor.address()) {
            return *value;
        }
        if let Some(number) = tensor.uniform_value() {
            return self.builder.constant(number, tensor.ty().clone());
        }
        let value = self.builder.input("", tensor.ty().clone());
        self.captured.insert(tensor.address(), value);
        self.known.insert(value, tensor);
        value
    }

    /// The program from `parameters` to `results`. What it needs of the known values, it captures.
    pub fn closure(
        &self,
        parameters: &[Value],
        results: &[Value],
        options: &crate::Options,
    ) -> Result<Closure> {
        let is_given = |value: Value| parameters.contains(&value) || self.known.contains_key(&value);
        let mut captured = Vec::from_iter(self.builder.ancestors(results.iter().copied(), is_given));
        if captured
            .iter()
            .any(|value| matches!(self.builder.node(*value).op, crate::ir::Op::Input(_)) && !is_given(*value))
        {
            return Err(Error::Argument(
                "a traced tensor has no numbers: a function under `jit`, `prepare` or `code_hlo` is recorded once and \
                 then replayed, so it cannot depend on the values of its arguments"
                    .into(),
            ));
        }
        captured.retain(|value| is_given(*value) && !parameters.contains(value));
        let named = |prefix: &str, values: &[Value]| {
            Vec::from_iter(values.iter().enumerate().map(|(i, v)| (format!("{prefix}{i}"), *v)))
        };
        let program = self
            .builder
            .extract([named("x", parameters), named("captured", &captured)].concat(), named("y", results));
        let captured = captured.iter().map(|value| self.known[value].clone()).collect();
        Ok(Closure { callable: Callable::new(program.optimize(options)?), captured })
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

impl Traced {
    /// Runs what has been recorded, if the data that it starts from is known.
    pub fn data(&self) -> Result<&Tensor> {
        if let Some(data) = self.data.get() {
            return Ok(data);
        }
        let closure =
            self.trace.edit(|recording| recording.closure(&[], &[self.value], &Default::default()))?;
        let data = closure.call(&[])?.remove(0);
        Ok(self.data.get_or_init(|| data))
    }
}
