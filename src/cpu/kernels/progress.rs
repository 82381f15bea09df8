//! A count of the work done, for progress bars.

use std::sync::atomic::{AtomicU64, Ordering};

static DONE: AtomicU64 = AtomicU64::new(0);

/// About how many multiply-adds the CPU kernels of this process have done. Small calls are not counted.
///
/// Poll it from another thread, and compare with [`Executable::multiply_adds`](crate::Executable::multiply_adds).
pub fn multiply_adds_done() -> u64 {
    DONE.load(Ordering::Relaxed)
}

#[inline]
pub(super) fn add(multiply_adds: usize) {
    if multiply_adds >= 4096 {
        DONE.fetch_add(multiply_adds as u64, Ordering::Relaxed);
    }
}
