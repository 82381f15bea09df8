//! The programs that were used last, so that a repeated call parses, plans and compiles nothing.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use lru::LruCache;
use smallvec::SmallVec;

use super::{Engine, Executable, Results};
use crate::Result;
use crate::ir::Program;
use crate::tensor::Operand;
use crate::trace::Trace;
use crate::types::OperandType;

/// An XLA executable holds three memory mappings, of which a process may have some 65,000.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// All that a program depends on, as a list of words. Making one allocates nothing.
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
            Engine::current().index(),
            operands.len(),
        ]);
        for operand in operands {
            let (dtype, shape, is_number) = operand.signature();
            key.0.push(shape.len() << 8 | usize::from(is_number) << 7 | dtype as usize);
            key.0.extend_from_slice(shape);
        }
        key
    }

    pub fn with(mut self, words: impl IntoIterator<Item = usize>) -> Self {
        let before = self.0.len();
        self.0.extend(words);
        self.0.push(self.0.len() - before);
        self
    }
}

pub(crate) struct Cache<T>(LazyLock<Mutex<LruCache<Vec<usize>, Arc<T>>>>);

impl<T> Cache<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(|| Mutex::new(LruCache::sparse(CAPACITY))))
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        lock(&self.0).get(&key.0[..]).cloned()
    }

    pub fn put(&self, key: &Key, value: Arc<T>) {
        lock(&self.0).put(key.0.to_vec(), value);
    }
}

/// No lock here guards a half-made change, so one that was held during a panic is as good as before.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A program that is loaded when it first runs, on the engine of that moment.
pub(crate) struct Callable {
    /// It may still be differentiated, so it has its marks and is not sliced.
    pub program: Program,
    pub memory_limit: Option<u64>,
    executable: OnceLock<Executable>,
    in_place: OnceLock<Executable>,
}

impl Callable {
    pub fn new(program: Program) -> Self {
        Self { program, memory_limit: None, executable: OnceLock::new(), in_place: OnceLock::new() }
    }

    pub fn with_limit(self, memory_limit: Option<u64>) -> Self {
        Self { memory_limit, ..self }
    }

    /// The program as it runs.
    pub fn finished(&self) -> Result<Cow<'_, Program>> {
        match self.memory_limit {
            Some(limit) => Ok(Cow::Owned(self.program.unmarked().within(limit as f64)?.into_owned())),
            None => Ok(self.program.unmarked()),
        }
    }

    /// The program for `key`. `build` runs without a lock, so that a slow search holds up no other thread.
    pub fn cached(
        key: &Key,
        operands: &[Operand],
        build: impl FnOnce(Vec<OperandType>) -> Result<Program>,
    ) -> Result<Arc<Self>> {
        static CACHE: Cache<Callable> = Cache::new();
        if let Some(found) = CACHE.get(key) {
            return Ok(found);
        }
        let callable = Arc::new(Self::new(build(operands.iter().map(Operand::ty).collect())?));
        CACHE.put(key, callable.clone());
        Ok(callable)
    }

    /// Runs the program, or records it if an operand is traced.
    #[inline]
    pub fn call(&self, operands: &[Operand]) -> Result<Results> {
        match Trace::innermost(operands) {
            Some(trace) => trace.record(self, operands),
            None => {
                let mut results = Results::new();
                self.executable(&self.executable, &[])?
                    .call(operands, &mut [], |result| results.push(result))?;
                Ok(results)
            }
        }
    }

    /// As [`Callable::call`], for a program whose last `updates` results are new values of operands. If those are
    /// all lent, they are written in place and not returned.
    #[inline]
    pub fn update(&self, operands: &mut [Operand], updates: usize) -> Result<Results> {
        let is_direct =
            updates > 0 && Engine::current() == Engine::Direct && Trace::innermost(operands).is_none();
        if !is_direct || operands.iter().filter(|operand| operand.is_lent()).count() != updates {
            return self.call(operands);
        }
        let (mut numbers, mut donated, mut results) =
            (SmallVec::<[usize; 2]>::new(), SmallVec::<[&mut [u8]; 2]>::new(), Results::new());
        for (number, bytes) in
            operands.iter_mut().enumerate().filter_map(|(i, operand)| Some((i, operand.take_lent()?)))
        {
            numbers.push(number);
            donated.push(bytes);
        }
        self.executable(&self.in_place, &numbers)?
            .call(operands, &mut donated, |result| results.push(result))?;
        Ok(results)
    }

    #[inline]
    fn executable<'a>(&self, place: &'a OnceLock<Executable>, donated: &[usize]) -> Result<&'a Executable> {
        match place.get() {
            Some(executable) => Ok(executable),
            None => self
                .finished()?
                .load_donating(Engine::current(), donated)
                .map(|loaded| place.get_or_init(|| loaded)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
        for len in 0..2 * CAPACITY.get() {
            assert!(get(len).ptr_eq(&get(len)));
        }
        assert_eq!(builds, 2 * CAPACITY.get());
        assert!(first.upgrade().is_none());
    }
}
