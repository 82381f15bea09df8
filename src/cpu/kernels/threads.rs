//! How many threads a kernel takes from the pool, and in what pieces they share its work.

use std::ops::Range;

use tensorhlo_machine::Division;

/// The work, in processor cycles, that makes one more thread worth its while.
const CYCLES_PER_THREAD: f64 = 12_000.0;

/// The threads that share a piece of work.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Team {
    pub threads: usize,
    /// Into how many pieces each thread's part is cut, so that others can take some over.
    pieces: usize,
}

impl Team {
    /// As many threads as about `cycles` of work can keep busy.
    pub fn for_work(cycles: f64) -> Self {
        let threads = ((cycles / CYCLES_PER_THREAD) as usize).clamp(1, tensorhlo_machine::threads());
        Self {
            threads,
            pieces: (cycles / CYCLES_PER_THREAD / threads as f64).sqrt().clamp(1.0, 32.0) as usize,
        }
    }

    pub fn limited_to(self, threads: usize) -> Self {
        Self { threads: self.threads.min(threads), ..self }
    }

    /// Calls `work` on ranges that together cover `0..tasks`.
    #[inline]
    pub fn split(self, tasks: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
        self.split_by_thread(tasks, &|_, range| work(range));
    }

    /// As [`Team::split`], and gives `work` the number of its thread within the team.
    #[inline]
    pub fn split_by_thread(self, tasks: usize, work: &(dyn Fn(usize, Range<usize>) + Sync)) {
        match self.threads.min(tasks) {
            0 | 1 => work(0, 0..tasks),
            threads => {
                let chunk = tasks.div_ceil(threads * self.pieces);
                tensorhlo_machine::split(Division { tasks, threads, chunk }, work);
            }
        }
    }

    /// `work` on each of `items`, in their order.
    pub fn map<T: Sync, R: Send>(self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        tensorhlo_machine::map(items, self.threads, work)
    }

    /// The most ranges that [`Team::split`] makes. Each starts with nothing packed.
    pub fn ranges(self) -> usize {
        if self.threads > 1 { self.threads * self.pieces } else { 1 }
    }

    /// The cycles that it takes to start the threads and to wait for them.
    pub fn overhead(self) -> f64 {
        if self.threads > 1 { 3000.0 } else { 0.0 }
    }
}

/// Pointers that the threads of one kernel share.
pub(in crate::cpu) struct Shared<T>(pub T);

// SAFETY: a kernel's threads write disjoint elements, and read only what none of them writes.
unsafe impl<T> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    pub fn get(&self) -> T {
        self.0
    }
}
