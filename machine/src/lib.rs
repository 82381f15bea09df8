//! The processor, as the kernels, the matrix routines and the order search of tensorhlo share it: one pool of threads,
//! one choice of vector instructions, and one floating-point mode.

mod job;
mod pool;
pub mod subnormals;
mod vectors;
mod worker;

use std::ops::Range;
use std::sync::Mutex;

pub use self::job::Division;
use self::pool::Pool;
pub use self::vectors::vectors;

/// How many threads work can use, the calling one included.
///
/// That is `RAYON_NUM_THREADS`, or else `OMP_NUM_THREADS`, or else the number of cores that the process may use.
#[inline]
pub fn threads() -> usize {
    Pool::global().threads()
}

/// Calls `work` on ranges that together cover `0..division.tasks`, and returns when all are done.
///
/// The first argument of `work` is below `division.threads`, and no two calls that run at the same time get the same
/// one. Only idle threads take part, so `work` may itself call this function. A panic in `work` is passed on.
pub fn split(division: Division, work: &(dyn Fn(usize, Range<usize>) + Sync)) {
    job::run(Pool::global(), division, work);
}

/// `work` on each of `items`, on at most `threads` threads. The results are in the order of the items.
///
/// Items are started roughly in their order, so put the longest first.
pub fn map<I: Send, R: Send>(
    items: impl IntoIterator<Item = I>,
    threads: usize,
    work: impl Fn(I) -> R + Sync,
) -> Vec<R> {
    /// An item and later its result. Only one thread ever takes the lock.
    struct Slot<I, R> {
        item: Option<I>,
        result: Option<R>,
    }

    if threads <= 1 {
        return items.into_iter().map(work).collect();
    }
    let slots: Vec<_> =
        items.into_iter().map(|item| Mutex::new(Slot { item: Some(item), result: None })).collect();
    for_each_index(slots.len(), threads, &|index| {
        let mut slot = slots[index].lock().expect("a slot is locked once");
        slot.result = slot.item.take().map(&work);
    });
    slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.result).collect()
}

/// Deals `0..count` to the threads like cards, so that each starts with one of the first indices.
fn for_each_index(count: usize, threads: usize, work: &(dyn Fn(usize) + Sync)) {
    let threads = threads.min(count).max(1);
    let rounds = count.div_ceil(threads);
    split(Division { tasks: threads * rounds, threads, chunk: 1 }, &|_, tasks| {
        let indices = tasks.map(|task| task % rounds * threads + task / rounds);
        indices.filter(|index| *index < count).for_each(work);
    });
}
