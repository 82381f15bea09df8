//! The kernels' threads.
//!
//! Many steps take less time than waking a sleeping thread, so these spin for a moment before they sleep, and a
//! caller never waits for one that has not started. A general pool does neither.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::subnormals;

/// The work, in processor cycles, that makes one more thread worth its while.
const CYCLES_PER_THREAD: f64 = 12_000.0;
const SPIN: Duration = Duration::from_micros(200);

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// The job that helpers may join, or null.
static JOB: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());
/// Counts the jobs, so that a helper sees a new one.
static POSTED: AtomicUsize = AtomicUsize::new(0);
/// How many helpers may be looking at `JOB`.
static INSIDE: AtomicUsize = AtomicUsize::new(0);

static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let chosen = std::env::var("RAYON_NUM_THREADS")
        .ok()
        .and_then(|count| count.parse().ok())
        .filter(|count| *count > 0);
    chosen.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
});

/// Whoever holds the lock may post jobs. The calling thread works too, so there is one helper less.
static HELPERS: LazyLock<Mutex<Vec<Thread>>> = LazyLock::new(|| {
    let start = |i| std::thread::Builder::new().name(format!("tensorhlo-{i}")).spawn(move || help(i));
    Mutex::new((1..*THREADS).map_while(|i| Some(start(i).ok()?.thread().clone())).collect())
});

fn help(number: usize) {
    let (_mode, mut seen) = (subnormals::keep(), 0);
    loop {
        let idle = Instant::now();
        while POSTED.load(SeqCst) == seen {
            if idle.elapsed() < SPIN {
                (0..16).for_each(|_| std::hint::spin_loop())
            } else {
                std::thread::park()
            }
        }
        seen = POSTED.load(SeqCst);
        INSIDE.fetch_add(1, SeqCst);
        // SAFETY: the poster withdraws the job, and then waits until `INSIDE` is 0, before the job goes away.
        if let Some(job) = unsafe { JOB.load(SeqCst).as_ref() } {
            job(number);
        }
        INSIDE.fetch_sub(1, SeqCst);
    }
}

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
        let threads = ((cycles / CYCLES_PER_THREAD) as usize).clamp(1, *THREADS);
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
            threads => share(tasks, threads, tasks.div_ceil(threads * self.pieces), work),
        }
    }

    /// `work` on each of `items`, in their order.
    pub fn map<T: Sync, R: Send + Sync>(self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let results = Vec::from_iter(items.iter().map(|_| OnceLock::new()));
        Self { pieces: items.len(), ..self }
            .split(items.len(), &|range| range.for_each(|i| _ = results[i].set(work(&items[i]))));
        results.into_iter().filter_map(OnceLock::into_inner).collect()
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

/// Threads claim `chunk` tasks at a time.
fn share(tasks: usize, threads: usize, chunk: usize, work: &(dyn Fn(usize, Range<usize>) + Sync)) {
    /// A thread starts on its own part, whose data it may have in its cache from the step before.
    #[repr(align(128))]
    struct Part(AtomicUsize, usize);

    // If another caller has the helpers, the cores are in use already.
    let Ok(helpers) = HELPERS.try_lock() else { return work(0, 0..tasks) };
    let parts: SmallVec<[Part; 4]> =
        (0..threads).map(|i| Part((tasks * i / threads).into(), tasks * (i + 1) / threads)).collect();
    let panic = Mutex::new(None::<Box<dyn Any + Send>>);
    let drain = |number: usize| {
        for Part(next, end) in
            parts.iter().cycle().skip(number).take(if number < threads { threads } else { 0 })
        {
            let claims = std::iter::repeat_with(|| next.fetch_add(chunk, Relaxed));
            claims
                .take_while(|start| start < end)
                .for_each(|start| work(number, start..(start + chunk).min(*end)));
        }
    };
    let job: Job = &|number| {
        if let (Err(cause), Ok(mut first)) = (catch_unwind(AssertUnwindSafe(|| drain(number))), panic.lock())
        {
            first.get_or_insert(cause);
        }
    };
    JOB.store((&raw const job).cast_mut().cast(), SeqCst);
    POSTED.fetch_add(1, SeqCst);
    helpers.iter().take(threads - 1).for_each(Thread::unpark);
    job(0);
    JOB.store(std::ptr::null_mut(), SeqCst);
    for waited in (0u64..).take_while(|_| INSIDE.load(SeqCst) > 0) {
        if waited < 4096 { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
    drop(helpers);
    if let Ok(Some(cause)) = panic.into_inner() {
        resume_unwind(cause);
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
