//! A count of the work done, for progress bars.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

static DONE: AtomicU64 = AtomicU64::new(0);

/// About how many multiply-adds the CPU kernels of this process have done.
///
/// Poll it from another thread, and compare with [`Executable::multiply_adds`](crate::Executable::multiply_adds).
pub fn multiply_adds_done() -> u64 {
    DONE.load(Ordering::Relaxed)
}

/// Each thread reports in batches, so that threads do not fight over the counter.
#[inline]
pub(super) fn add(multiply_adds: usize) {
    thread_local!(static UNREPORTED: Cell<usize> = const { Cell::new(0) });
    let mut count = UNREPORTED.get() + multiply_adds;
    if count >= 1 << 20 {
        DONE.fetch_add(std::mem::take(&mut count) as u64, Ordering::Relaxed);
    }
    UNREPORTED.set(count);
}
