//! One range of tasks, shared among threads.
//!
//! A job has a *seat* for each thread, with an equal part of the tasks. The *poster*, which is the calling thread, takes
//! seat 0. The seats form a tree: whoever takes one first offers its children to idle workers, so threads are woken side
//! by side. A thread does its own part, whose data it may have in its cache from the job before, and then steals from
//! the next few. The poster steals from all, so the job gets done however few workers come.
//!
//! No lock or counter is common to all threads, and the work of dispatch grows in step with their number.

#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};

use smallvec::SmallVec;

use crate::pool::Pool;
use crate::worker::Worker;

/// The children of a seat.
const FAN_OUT: usize = 4;

/// A worker leaves the job after it has found this many parts in a row with nothing to steal.
const EMPTY_PARTS: usize = 3;

/// How tasks are divided among threads.
#[derive(Clone, Copy, Debug)]
pub struct Division {
    /// The number of tasks.
    pub tasks: usize,
    /// The most threads that may share them.
    pub threads: usize,
    /// How many tasks a thread claims at a time; at least 1.
    pub chunk: usize,
}

type Work<'a> = &'a (dyn Fn(usize, Range<usize>) + Sync);

struct Job<'a> {
    pool: &'static Pool,
    work: Work<'a>,
    chunk: usize,
    seats: SmallVec<[Seat<'a>; 4]>,
    /// The first panic. The lock is taken only by a thread that has panicked.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Aligned so that no two seats share a cache line.
#[repr(align(128))]
pub(crate) struct Seat<'a> {
    number: usize,
    /// The tasks of this seat's part that nobody has claimed are `next..end`.
    next: AtomicUsize,
    end: usize,
    /// Set when the seat is offered, and only read by the worker that takes it.
    job: AtomicPtr<Job<'a>>,
    /// The worker that the seat was offered to.
    worker: OnceLock<&'static Worker>,
}

pub(crate) fn run(pool: &'static Pool, division: Division, work: Work) {
    let Division { tasks, chunk, .. } = division;
    assert!(chunk > 0, "a thread must claim at least one task");
    let threads = division.threads.min(tasks).min(pool.threads());
    if threads <= 1 {
        return work(0, 0..tasks);
    }
    let seat = |number: usize| Seat {
        number,
        next: AtomicUsize::new(tasks * number / threads),
        end: tasks * (number + 1) / threads,
        job: AtomicPtr::default(),
        worker: OnceLock::new(),
    };
    let job = Job { pool, work, chunk, seats: (0..threads).map(seat).collect(), panic: Mutex::new(None) };
    job.catching_panics(|| job.lead(tasks));
    // A seat is offered by its parent, which comes earlier. So by a seat's turn, it is settled whether it has a worker.
    for seat in &job.seats {
        if let Some(worker) = seat.worker.get() {
            worker.withdraw_or_wait(seat);
        }
    }
    if let Some(cause) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(cause);
    }
}

impl<'a> Job<'a> {
    /// What the poster does.
    fn lead(&self, tasks: usize) {
        self.offer_children(0);
        let is_alone = self.seats[1].worker.get().is_none();
        if is_alone {
            return (self.work)(0, 0..tasks);
        }
        for part in &self.seats {
            self.drain(part, 0);
        }
    }

    /// What the worker in the seat `number` does.
    fn help(&self, number: usize) {
        self.offer_children(number);
        let mut empty_parts = 0;
        for part in self.seats[number..].iter().chain(&self.seats[..number]) {
            empty_parts = if self.drain(part, number) { 0 } else { empty_parts + 1 };
            if empty_parts == EMPTY_PARTS {
                break;
            }
        }
    }

    /// Stops at the first child for which no worker is idle.
    fn offer_children(&self, parent: usize) {
        for seat in self.seats.iter().skip(FAN_OUT * parent + 1).take(FAN_OUT) {
            seat.job.store(std::ptr::from_ref(self).cast_mut(), Relaxed);
            // If it is idle, the same worker gets the same seat in every job.
            let (earlier, from_own) = self.pool.workers.split_at(seat.number - 1);
            // SAFETY: the worker is noted in the seat, and `run` withdraws or waits for each noted one before it returns.
            let found = from_own.iter().chain(earlier).find(|worker| unsafe { worker.offer(seat) });
            let Some(worker) = found else { return };
            seat.worker.get_or_init(|| worker);
        }
    }

    /// Does what is left of `part` on the thread in the seat `number`. Returns whether anything was.
    fn drain(&self, part: &Seat<'a>, number: usize) -> bool {
        let mut found_work = false;
        while part.next.load(Relaxed) < part.end {
            let start = part.next.fetch_add(self.chunk, Relaxed);
            if start < part.end {
                (self.work)(number, start..part.end.min(start + self.chunk));
                found_work = true;
            }
        }
        #[cfg(test)]
        tests::count_visit(self.pool);
        found_work
    }

    fn catching_panics(&self, work: impl FnOnce()) {
        if let Err(cause) = catch_unwind(AssertUnwindSafe(work)) {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(cause);
        }
    }
}

impl Seat<'_> {
    /// Works on the job from this seat.
    ///
    /// # Safety
    /// The caller has taken the offer of this seat from its mailbox, which keeps the job alive.
    pub(crate) unsafe fn occupy(&self) {
        // SAFETY: the pointer was stored before the offer was made.
        let job = unsafe { &*self.job.load(Relaxed) };
        job.catching_panics(|| job.help(self.number));
    }
}

#[cfg(test)]
mod tests;
