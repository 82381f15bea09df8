//! The executables that were used last, so that a repeated call plans and compiles nothing.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

use super::{Engine, Executable};
use crate::Result;
use crate::types::OperandType;

/// An XLA executable holds three memory mappings, of which a process may have some 65,000.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub source: &'static str,
    pub engine: Engine,
    pub operands: Vec<OperandType>,
}

static CACHE: LazyLock<Mutex<LruCache<Key, Arc<Executable>>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(CAPACITY)));

/// No lock here guards a half-made change, so one that was held during a panic is as good as before.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `load` runs without the lock, so that a slow compile holds up no other thread.
pub(super) fn get_or_load(key: &Key, load: impl FnOnce() -> Result<Executable>) -> Result<Arc<Executable>> {
    if let Some(found) = lock(&CACHE).get(key) {
        return Ok(found.clone());
    }
    let executable = Arc::new(load()?);
    lock(&CACHE).put(key.clone(), executable.clone());
    Ok(executable)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Notation, Type};

    #[test]
    fn a_repeated_shape_loads_nothing_and_the_cache_stays_bounded() {
        let source = "s := x[i]*x[i]";
        let (notation, mut loads) = (Notation::parse(source).unwrap(), 0);
        let mut get = |len: usize| {
            let x = OperandType::from(Type::new(DType::F64, &[len]));
            let key = Key { source, engine: Engine::Direct, operands: vec![x.clone()] };
            let load = || {
                loads += 1;
                notation.program(&[("x", x)], &Default::default())?.load(Engine::Direct)
            };
            Arc::downgrade(&get_or_load(&key, load).unwrap())
        };
        let first = get(0);
        for len in 0..2 * CAPACITY.get() {
            assert!(get(len).ptr_eq(&get(len)));
        }
        assert_eq!(loads, 2 * CAPACITY.get());
        assert!(first.upgrade().is_none());
    }
}
