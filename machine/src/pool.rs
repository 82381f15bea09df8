//! The workers of this process.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::worker::Worker;

/// A larger number in the environment is taken for this one.
const MOST_THREADS: usize = 4096;

/// Null before the first use, and again in the child of a `fork`. Pools are never freed.
static GLOBAL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

pub(crate) struct Pool {
    /// The thread that posts a job works on it too, so there is one worker less than there are threads.
    pub workers: Box<[Worker]>,
}

impl Pool {
    /// Starts no thread: each worker starts when it is first offered work.
    pub fn new(threads: usize) -> Self {
        Self { workers: (1..threads).map(Worker::new).collect() }
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    #[inline]
    pub fn global() -> &'static Self {
        // SAFETY: a pointer that is not null was published by `publish`, and is never freed.
        unsafe { GLOBAL.load(Acquire).as_ref() }.unwrap_or_else(Self::publish)
    }

    /// Takes no lock, since a `fork` could leave it held.
    #[cold]
    fn publish() -> &'static Self {
        #[cfg(unix)]
        forget_after_fork();
        let threads = thread_count(|name| std::env::var(name).ok());
        let pool = Box::leak(Box::new(Self::new(threads)));
        // If another thread was first, its pool serves.
        let _ = GLOBAL.compare_exchange(std::ptr::null_mut(), pool, AcqRel, Acquire);
        Self::global()
    }
}

/// The child of a `fork` has none of its parent's workers, so it must make a pool of its own.
#[cfg(unix)]
fn forget_after_fork() {
    extern "C" fn forget() {
        GLOBAL.store(std::ptr::null_mut(), std::sync::atomic::Ordering::Release);
    }
    // SAFETY: the handler only stores to an atomic, which is allowed in the child. Registering it twice does no harm.
    unsafe { libc::pthread_atfork(None, None, Some(forget)) };
}

fn thread_count(variable: impl Fn(&str) -> Option<String>) -> usize {
    let count_in = |name: &str| {
        // OpenMP allows a list, with one count for each level of nesting.
        let count: usize = variable(name)?.split(',').next()?.trim().parse().ok()?;
        (count > 0).then_some(count)
    };
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let chosen = count_in("RAYON_NUM_THREADS").or_else(|| count_in("OMP_NUM_THREADS"));
    chosen.unwrap_or_else(cores).min(MOST_THREADS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_sets_the_number_of_threads() {
        let count = |rayon: Option<&str>, openmp: Option<&str>| {
            thread_count(|name| if name == "OMP_NUM_THREADS" { openmp } else { rayon }.map(String::from))
        };
        let cores = std::thread::available_parallelism().unwrap().get();
        assert_eq!(count(None, None), cores);
        assert_eq!(count(None, Some("1")), 1);
        assert_eq!(count(None, Some(" 7, 2")), 7);
        assert_eq!(count(Some("5"), Some("1")), 5);
        assert_eq!(count(Some("0"), Some("3")), 3);
        assert_eq!(count(Some("many"), Some("")), cores);
        assert_eq!(count(None, Some("99999999999")), MOST_THREADS);
    }
}
