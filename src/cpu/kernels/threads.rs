//! The kernels' threads. They are a pool of their own, so that nothing here touches the user's rayon pool.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::subnormals;

/// The work, in nanoseconds, that makes it worth waking one more thread.
const WORK_PER_THREAD: f64 = 60_000.0;

/// `None` on one core, or if no thread can be started. The calling thread works too, so it has one less.
static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let chosen = std::env::var("RAYON_NUM_THREADS")
        .ok()
        .and_then(|count| count.parse().ok())
        .filter(|count| *count > 0);
    let threads: usize =
        chosen.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let builder = ThreadPoolBuilder::new()
        .num_threads(threads - 1)
        .thread_name(|i| format!("tensorhlo-{i}"))
        .start_handler(|_| std::mem::forget(subnormals::keep()));
    (threads > 1).then(|| builder.build().ok())?
});

/// How many threads to use for about `nanoseconds` of work.
pub(super) fn count(nanoseconds: f64) -> usize {
    match (nanoseconds / WORK_PER_THREAD) as usize {
        0 | 1 => 1,
        worthwhile => worthwhile.min(1 + HELPERS.as_ref().map_or(0, ThreadPool::current_num_threads)),
    }
}

/// Calls `work` on ranges that together cover `0..tasks`.
#[inline]
pub(super) fn split(tasks: usize, nanoseconds: f64, work: &(dyn Fn(Range<usize>) + Sync)) {
    let threads = count(nanoseconds).min(tasks);
    let Some(helpers) = (threads > 1).then(|| HELPERS.as_ref()).flatten() else { return work(0..tasks) };
    let (next, chunk) = (AtomicUsize::new(0), tasks.div_ceil(threads * 16));
    let drain = || loop {
        let start = next.fetch_add(chunk, Ordering::Relaxed);
        if start >= tasks {
            break;
        }
        work(start..tasks.min(start + chunk));
    };
    helpers.in_place_scope(|scope| {
        (1..threads).for_each(|_| scope.spawn(|_| drain()));
        drain();
    });
}

/// Pointers that the threads of one kernel share.
pub(super) struct Shared<T>(pub T);

// SAFETY: a kernel's threads write disjoint elements, and read only what none of them writes.
unsafe impl<T> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    pub fn get(&self) -> T {
        self.0
    }
}
