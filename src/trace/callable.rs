//! The programs that were used last, so that a repeated call parses, plans and compiles nothing.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;

use super::Trace;
use crate::cache::{self, Cache, lock};
use crate::cpu::Memory;
use crate::ir::{Op, Program};
use crate::role::{OperandType, Role};
use crate::runtime::{Engine, Executable, Results};
use crate::tensor::{Operand, Tensor};
use crate::{Device, Result};

/// For how many layouts of its operands a program stays loaded.
const VARIANTS: usize = 8;

/// The part of a device's memory that the tables of one cache's programs may take.
const DEVICE_SHARE: f64 = 0.1;

/// What a cache is charged for `program`, which is going to be loaded on `device`.
pub(super) fn cached_bytes(program: &Program, device: Device) -> usize {
    // Its kernels will hold about as much again as the program.
    let on_host = 2 * program.table_bytes();
    if device == Device::CPU {
        return on_host;
    }
    // Tables that fill the device's share fill the cache.
    let filled = program.device_table_bytes() / (DEVICE_SHARE * device.memory());
    on_host + (filled * cache::MOST_BYTES as f64) as usize
}

/// All that a program depends on, as a list of words. For dense operands, making one allocates nothing.
#[derive(Clone, PartialEq)]
pub(crate) struct Key(SmallVec<[usize; 32]>);

impl Key {
    /// `function` is a constant that tells the program's kind from all others by its address.
    #[inline]
    pub fn new(function: &'static str, operands: &[Operand]) -> Self {
        let mut key = Self(SmallVec::new());
        key.0.extend_from_slice(&[
            function.as_ptr().addr(),
            function.len(),
            Engine::of(operands).word(),
            operands.len(),
        ]);
        for operand in operands {
            let (dtype, shape, role) = operand.signature();
            let (kind, words) = match role {
                Role::Dense => (0, shape),
                Role::Number => (1, shape),
                Role::Diagonal => (2, shape),
                Role::Symmetric(structure) => (3, structure.key()),
                Role::Widened { bytes } => (3 + usize::from(*bytes), shape),
            };
            key.0.push(words.len() << 8 | kind << 4 | dtype as usize);
            key.0.extend_from_slice(words);
        }
        key
    }

    pub fn words(&self) -> &[usize] {
        &self.0
    }

    pub fn with(mut self, words: impl IntoIterator<Item = usize>) -> Self {
        let before = self.0.len();
        self.0.extend(words);
        self.0.push(self.0.len() - before);
        self
    }

    pub fn with_text(self, text: &str) -> Self {
        let word = |bytes: &[u8]| bytes.iter().fold(1, |word, byte| word << 8 | usize::from(*byte));
        self.with(text.as_bytes().chunks(7).map(word))
    }
}

/// A program that is loaded when it first runs, on the engine of that moment.
pub(crate) struct Callable {
    /// It may still be differentiated, so it has its marks and is not sliced.
    pub program: Program,
    pub memory_limit: Option<u64>,
    /// Where it runs if all operands are on the host.
    device: Device,
    /// It has a matrix routine, so it can fail midway on some data.
    can_fail: bool,
    /// For row-major operands, without and with donation. These take no lock.
    usual: [OnceLock<Arc<Executable>>; 2],
    /// The latest first.
    loaded: Mutex<Vec<Arc<Executable>>>,
}

impl Callable {
    pub fn new(program: Program) -> Self {
        Self {
            can_fail: program.nodes.iter().any(|node| matches!(node.op, Op::Linalg(_))),
            program,
            memory_limit: None,
            device: Device::CPU,
            usual: Default::default(),
            loaded: Mutex::default(),
        }
    }

    pub fn with(self, memory_limit: Option<u64>, device: Device) -> Self {
        Self { memory_limit, device, ..self }
    }

    /// The program as it runs.
    pub fn finished(&self) -> Result<Cow<'_, Program>> {
        match self.memory_limit {
            Some(limit) => Ok(Cow::Owned(self.program.finished().within(limit as f64)?.into_owned())),
            None => Ok(self.program.finished()),
        }
    }

    /// The program for `key`. `build` runs without a lock, so that a slow search holds up no other thread.
    pub fn cached(
        key: &Key,
        operands: &[Operand],
        build: impl FnOnce(Vec<OperandType>) -> Result<Program>,
    ) -> Result<Arc<Self>> {
        static CACHE: Cache<Callable> = Cache::new();
        if let Some(found) = CACHE.get(key.words()) {
            return Ok(found);
        }
        let program = build(operands.iter().map(Operand::ty).collect())?;
        let bytes = cached_bytes(&program, Engine::of(operands).device());
        Ok(CACHE.put(key.words().into(), Self::new(program), bytes))
    }

    /// Runs the program, or records it if an operand is traced.
    #[inline]
    pub fn call(&self, operands: &[Operand]) -> Result<Results> {
        match Trace::innermost(operands) {
            Some(trace) => trace.record(self, operands),
            None => self.run(operands, &[], &mut []),
        }
    }

    /// As [`Callable::call`], for a program whose last `updates` results are new values of operands. If those are
    /// all lent, they are written in place and not returned. After an error, no operand has changed.
    #[inline]
    pub fn update(&self, operands: &mut [Operand], updates: usize) -> Result<Results> {
        if updates > 0 && self.can_fail {
            // A device would tell of the failure only later, when the old values are gone.
            let results = self.call(operands)?;
            return results.iter().try_for_each(Tensor::wait).map(|()| results);
        }
        let is_direct =
            updates > 0 && Engine::of(operands) == Engine::Direct && Trace::innermost(operands).is_none();
        if !is_direct || operands.iter().filter(|operand| operand.is_lent()).count() != updates {
            return self.call(operands);
        }
        let (mut numbers, mut donated) = (SmallVec::<[usize; 2]>::new(), SmallVec::<[&mut [u8]; 2]>::new());
        for (number, bytes) in
            operands.iter_mut().enumerate().filter_map(|(i, operand)| Some((i, operand.take_lent()?)))
        {
            numbers.push(number);
            donated.push(bytes);
        }
        self.run(operands, &numbers, &mut donated)
    }

    #[inline]
    fn device(&self, operands: &[Operand]) -> Device {
        Device::of_first(operands).unwrap_or(self.device)
    }

    #[inline]
    pub fn check_devices(&self, operands: &[Operand]) -> Result<()> {
        match self.device(operands) {
            device if device == Device::CPU => Ok(()),
            device => Engine::check_devices(device, operands, |k| self.program.operand_name(k)),
        }
    }

    /// `donated` is the memory of the operands with these `numbers`.
    #[inline]
    fn run(&self, operands: &[Operand], numbers: &[usize], donated: &mut [&mut [u8]]) -> Result<Results> {
        self.check_devices(operands)?;
        let is_usual = operands.iter().all(|operand| operand.order().is_none());
        let (unusual, mut results);
        let executable = match self.usual[usize::from(!numbers.is_empty())].get().filter(|_| is_usual) {
            Some(executable) => executable,
            None => {
                unusual = self.load(operands, numbers)?;
                &unusual
            }
        };
        results = Results::new();
        executable.call(operands, donated, |result| results.push(result))?;
        Ok(results)
    }

    /// The executable that takes `operands` as they lie, and overwrites those with the numbers `donated`.
    #[cold]
    fn load(&self, operands: &[Operand], donated: &[usize]) -> Result<Arc<Executable>> {
        let engine = Engine::chosen().unwrap_or(Engine::Device(self.device(operands)).plain());
        let orders =
            operands.iter().enumerate().filter_map(|(i, operand)| Some((i, operand.order()?.clone())));
        let memory = Memory {
            donated: donated.iter().copied().zip(self.program.outputs.len() - donated.len()..).collect(),
            orders: orders.filter(|_| engine == Engine::Direct).collect(),
        };
        if let Some(known) = lock(&self.loaded).iter().find(|known| known.memory == memory) {
            return Ok(known.clone());
        }
        let executable = Arc::new(self.finished()?.load_with(engine, memory)?);
        if executable.memory.orders.is_empty() {
            let _ = self.usual[usize::from(!donated.is_empty())].set(executable.clone());
        }
        let mut loaded = lock(&self.loaded);
        loaded.truncate(VARIANTS - 1);
        loaded.insert(0, executable.clone());
        Ok(executable)
    }
}

impl Program {
    /// For an error. Operations without a notation have no names of the user's.
    fn operand_name(&self, number: usize) -> String {
        let name = &self.inputs[number];
        let is_telling =
            self.inputs.iter().filter(|own| *own == name).count() == 1 && name.parse::<usize>().is_err();
        if is_telling { format!("`{name}`") } else { format!("operand {}", number + 1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::MOST_ENTRIES;
    use crate::{AsOperand, DType, Notation, Tensor};

    #[test]
    fn a_repeated_shape_builds_nothing_and_the_cache_stays_bounded() {
        let (notation, mut builds) = (Notation::parse("s := x[i]*x[i]").unwrap(), 0);
        let mut get = |len: usize| {
            let x = Tensor::zeros(DType::F64, &[len]).unwrap();
            let operands = [x.as_operand().unwrap()];
            let build = |mut types: Vec<OperandType>| {
                builds += 1;
                notation.program(&[("x", types.remove(0))], &Default::default())
            };
            Arc::downgrade(&Callable::cached(&Key::new("test", &operands), &operands, build).unwrap())
        };
        let first = get(0);
        for len in 0..2 * MOST_ENTRIES {
            assert!(get(len).ptr_eq(&get(len)));
        }
        assert_eq!(builds, 2 * MOST_ENTRIES);
        assert!(first.upgrade().is_none());
    }
}
