//! Tracing: runs a Rust function on stand-ins for its tensors, and records what it does with them.
//!
//! Traces nest. An operation is recorded in the innermost trace that one of its operands belongs to, and to
//! that trace a tensor of an outer one is a captured value like any other.
//!
//! A stand-in knows its trace, so any thread can work with it. The trace's lock covers only edits of the recording:
//! no program runs or is compiled under it, and no code of the user's.

mod activity;
mod callable;
mod closure;
mod jit;
mod recording;
mod store;
mod tree;

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use activity::Activity;
pub(crate) use callable::{Callable, Key};
pub(crate) use closure::Closure;
pub use jit::{Function, Jit, code_hlo, jit};
pub(crate) use recording::Recording;
pub use store::{Destinations, InPlace, in_place, store};
pub use tree::{AsTree, Tree};
pub(crate) use tree::{Flat, Parts};

use self::closure::NarrowOperand;
use crate::cache::lock;
use crate::ir::Value;
use crate::role::Role;
use crate::runtime::Results;
use crate::tensor::{Operand, Storage, Tensor, Traced, Tracer};
use crate::{DType, Device, Error, Result};

pub(crate) struct Trace {
    /// Greater for a trace that began later.
    number: u64,
    /// `None` once the function has returned.
    recording: Mutex<Option<Recording>>,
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
    pub fn innermost(operands: &[Operand]) -> Option<Arc<Self>> {
        let traces = operands.iter().filter_map(Operand::traced).map(|traced| &traced.trace);
        let latest: Arc<dyn Any + Send + Sync> = traces.max_by_key(|trace| trace.number())?.clone();
        latest.downcast().ok()
    }

    /// `edit` runs under the lock.
    pub fn edit<R>(&self, edit: impl FnOnce(&mut Recording) -> Result<R>) -> Result<R> {
        let escaped = || {
            Error::Argument(
                "a traced tensor was used after the function that it belongs to had returned".into(),
            )
        };
        edit(lock(&self.recording).as_mut().ok_or_else(escaped)?)
    }

    /// A stand-in for `value`.
    pub fn tensor(self: &Arc<Self>, value: Value, role: &Role) -> Result<Tensor> {
        let is_number = *role == Role::Number;
        let (ty, device, _held) = self.edit(|recording| {
            Ok((recording.builder.ty(value).clone(), recording.device, recording.hold(value)))
        })?;
        Ok(Tensor::from_storage(
            ty,
            Storage::Traced(Traced {
                trace: self.clone(),
                value,
                is_number,
                device,
                data: OnceLock::new(),
                _held,
            }),
        )
        .in_role(role))
    }

    /// What `operand` stores, in this trace.
    pub fn value(self: &Arc<Self>, operand: &Operand) -> Result<Value> {
        match operand.traced() {
            Some(traced) if traced.trace.number() == self.number => Ok(traced.value),
            _ => {
                let tensor = operand.to_tensor()?.stored().clone();
                self.edit(|recording| Ok(recording.capture(tensor)))
            }
        }
    }

    /// Adds a call of `program` to the trace.
    pub fn record(self: &Arc<Self>, callable: &Callable, operands: &[Operand]) -> Result<Results> {
        callable.check_devices(operands)?;
        let program = &callable.program;
        for (operand, (name, ty)) in operands.iter().zip(program.operands()) {
            if ty.dtype == DType::I32 && *operand.signature().2 == Role::Number {
                NarrowOperand { name: name.into(), ty: ty.clone() }.check(operand)?;
            }
        }
        let values = operands.iter().map(|operand| self.value(operand)).collect::<Result<Vec<_>>>()?;
        let results = self.edit(|Recording { builder, memory_limit, device, .. }| {
            *device = Device::of_first(operands).unwrap_or(*device);
            *memory_limit = memory_limit.iter().copied().chain(callable.memory_limit).min();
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
            .map(|(k, value)| self.tensor(value, &program.origin.role(k)))
            .collect()
    }
}

impl Tracer for Trace {
    fn number(&self) -> u64 {
        self.number
    }

    fn data(&self, value: Value) -> Result<Tensor> {
        // This repeats only if another thread was first to choose a basis that `value` depends on.
        loop {
            if let Some(data) = self.edit(|recording| Ok(recording.known(value).cloned()))? {
                return Ok(data);
            }
            let evaluated = self.edit(|recording| recording.evaluation_for(value))?.run()?;
            self.edit(|recording| {
                recording.remember(evaluated);
                Ok(())
            })?;
        }
    }

    fn is_active(&self, value: Value) -> bool {
        let mut recording = lock(&self.recording);
        recording
            .as_mut()
            .is_some_and(|Recording { activity, builder, .. }| activity.is_active(builder, value))
    }
}
