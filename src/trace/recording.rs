//! What a trace has recorded, and the data that it has for its values.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use foldhash::HashMap;

use super::closure::NarrowOperand;
use super::{Activity, Closure};
use crate::ir::{Builder, Decomposed, Op, Value};
use crate::tensor::{Operand, Tensor};
use crate::{Device, Engine, Result};

#[derive(Clone, Default)]
pub(crate) struct Recording {
    pub builder: Builder,
    /// The least of the limits that the recorded programs came with.
    pub memory_limit: Option<u64>,
    /// Where the arguments are, or else the captured tensors.
    pub device: Device,
    pub activity: Activity,
    /// The decompositions on whose basis the differentiated function does not depend, by their routines.
    pub invariant: BTreeMap<Value, Decomposed>,
    /// The plain integers that must fit a narrower type.
    pub(super) narrowed: BTreeMap<Value, NarrowOperand>,
    /// The values whose data is kept for good.
    given: HashMap<Value, Tensor>,
    /// The data of the values that the function held when it last asked for numbers.
    latest: HashMap<Value, Tensor>,
    held: Vec<Held>,
    /// By the address of each captured tensor.
    captured: HashMap<usize, Value>,
}

/// A value for which the function has been given a stand-in.
#[derive(Clone)]
struct Held {
    value: Value,
    /// Lives as long as the stand-in.
    token: Weak<()>,
    /// The thread that made the stand-in.
    thread: ThreadId,
}

/// The computation of some values. It runs apart from the recording, which other threads may use meanwhile.
pub(super) struct Evaluation {
    closure: Closure,
    values: Vec<Value>,
    /// Those among the values that come from a routine which chooses a basis.
    bases: Vec<Value>,
}

/// What an [`Evaluation`] has found.
pub(super) struct Evaluated {
    data: HashMap<Value, Tensor>,
    bases: Vec<Value>,
}

impl Evaluation {
    pub fn run(self) -> Result<Evaluated> {
        let computed = self.closure.simplified().call(&[])?;
        Ok(Evaluated { data: self.values.into_iter().zip(computed).collect(), bases: self.bases })
    }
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
        self.held.push(Held { value, token: Arc::downgrade(&token), thread: thread::current().id() });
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

    pub(super) fn known(&self, value: Value) -> Option<&Tensor> {
        self.given.get(&value).or(self.latest.get(&value))
    }

    /// Computes the held `value` together with all that this thread holds, so that an iteration which tests for
    /// convergence goes on from here instead of starting again. What other threads hold is left to them.
    pub(super) fn evaluation_for(&mut self, value: Value) -> Result<Evaluation> {
        self.held.retain(|held| held.token.strong_count() > 0);
        let thread = thread::current().id();
        let own = self.held.iter().filter(|held| held.thread == thread).map(|held| held.value);
        let needed = self.builder.ancestors(own.chain([value]), |value| self.known(value).is_some());
        let values = self.held.iter().map(|held| held.value).filter(|value| needed.contains(value));
        self.evaluation(values.collect())
    }

    /// Keeps the data of the values that are still held, and forgets that of the others.
    ///
    /// If another thread has meanwhile chosen one of the same bases, its choice stands, and nothing is kept: the
    /// values that were computed in this basis would not go with it.
    pub(super) fn remember(&mut self, evaluated: Evaluated) {
        if evaluated.bases.iter().any(|basis| self.given.contains_key(basis)) {
            return;
        }
        for (value, data) in evaluated.data {
            let place = if evaluated.bases.contains(&value) { &mut self.given } else { &mut self.latest };
            place.entry(value).or_insert(data);
        }
        let held: HashSet<Value> = self.held.iter().map(|held| held.value).collect();
        self.latest.retain(|value, _| held.contains(value));
    }

    /// Computes and keeps all that `results` need and that does not depend on `unknowns`.
    pub fn keep_all_but(&mut self, unknowns: &[Value], results: &[Value]) -> Result<()> {
        let mut open = HashSet::<Value>::from_iter(unknowns.iter().copied());
        let mut needed = results.to_vec();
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
        let evaluated = self.evaluation(needed)?.run()?;
        self.given.extend(evaluated.data);
        Ok(())
    }

    /// Computes those of `values` that are not known, and every basis that is chosen on the way. A second run might
    /// choose another basis, which would not go with the values that are known by then.
    fn evaluation(&mut self, mut values: Vec<Value>) -> Result<Evaluation> {
        let mut routines =
            self.builder.ancestors(values.iter().copied(), |value| self.known(value).is_some());
        routines.retain(|value| {
            matches!(&self.builder.node(*value).op, Op::Linalg(linalg) if linalg.chooses_basis())
                && self.known(*value).is_none()
        });
        let bases = Vec::from_iter(routines.into_iter().flat_map(|routine| self.builder.results(routine)));
        values.extend(&bases);
        values.sort_unstable();
        values.dedup();
        values.retain(|value| self.known(*value).is_none());
        Ok(Evaluation { closure: self.unsimplified_closure(&[], &values)?, values, bases })
    }
}
