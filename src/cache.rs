//! A cache that threads share, and that forgets what was used longest ago.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

/// An XLA executable holds three memory mappings, of which a process may have some 65,000.
pub(crate) const MOST_ENTRIES: usize = 1024;
/// Of the tables in one cache.
pub(crate) const MOST_BYTES: usize = 128 << 20;

pub(crate) struct Cache<T, K = Vec<usize>> {
    entries: LazyLock<Mutex<Entries<T, K>>>,
    most: usize,
}

struct Entries<T, K> {
    /// Each with its bytes.
    by_key: LruCache<K, (Arc<T>, usize)>,
    bytes: usize,
}

impl<T, K: Hash + Eq> Cache<T, K> {
    pub const fn new() -> Self {
        Self::for_at_most(MOST_ENTRIES)
    }

    pub const fn for_at_most(most: usize) -> Self {
        Self {
            entries: LazyLock::new(|| Mutex::new(Entries { by_key: LruCache::unbounded(), bytes: 0 })),
            most,
        }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<T>>
    where
        K: Borrow<Q>,
    {
        lock(&self.entries).by_key.get(key).map(|(value, _)| value.clone())
    }

    /// `bytes` counts the tables in `value`. The latest entry stays, however large it is.
    pub fn put(&self, key: K, value: T, bytes: usize) -> Arc<T> {
        let value = Arc::new(value);
        // Dropping an entry can run code of the user's or of a plugin, so that waits until the lock is released.
        let mut evicted = Vec::new();
        let mut entries = lock(&self.entries);
        entries.bytes += bytes;
        if let Some((old, old_bytes)) = entries.by_key.put(key, (value.clone(), bytes)) {
            entries.bytes -= old_bytes;
            evicted.push(old);
        }
        while entries.by_key.len() > if entries.bytes > MOST_BYTES { 1 } else { self.most }
            && let Some((_, (old, old_bytes))) = entries.by_key.pop_lru()
        {
            entries.bytes -= old_bytes;
            evicted.push(old);
        }
        drop(entries);
        value
    }
}

/// No lock here guards a half-made change, so one that was held during a panic is as good as before.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_entries_push_out_the_oldest() {
        let cache = Cache::<(), u8>::new();
        (0..3).for_each(|key| _ = cache.put(key, (), MOST_BYTES / 2));
        assert_eq!([0, 1, 2].map(|key| cache.get(&key).is_some()), [false, true, true]);
        cache.put(3, (), 2 * MOST_BYTES);
        assert_eq!([2, 3].map(|key| cache.get(&key).is_some()), [false, true]);
    }
}
