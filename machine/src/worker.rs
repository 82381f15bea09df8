//! One thread of the pool, and the mailbox through which it gets work.
//!
//! A mailbox is used by its worker and by whoever has put an offer into it, and by nobody else:
//!
//! ```text
//!           offer                 the worker takes it             the worker is done
//! empty ───────────→ offered ─────────────────────────→ running ─────────────────────→ empty
//!                       └── the poster withdraws it ──→ empty
//! ```
//!
//! Many jobs take less time than waking a thread. So a worker spins for a moment before it sleeps, and nobody waits for
//! a worker that has not started.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::job::Seat;
use crate::subnormals;

/// A waiting thread keeps its core for this long, and then lets other threads run between its looks at the mailbox.
const YIELD_AFTER: Duration = Duration::from_micros(30);
const SLEEP_AFTER: Duration = Duration::from_micros(200);

/// What a mailbox holds: null, or the address of a seat, whose lowest bit is set once the worker has taken it.
type State = *mut Seat<'static>;

const EMPTY: State = std::ptr::null_mut();

fn offered(seat: &Seat) -> State {
    std::ptr::from_ref(seat).cast_mut().cast()
}

fn running(offer: State) -> State {
    offer.map_addr(|address| address | 1)
}

/// Aligned so that no two mailboxes share a cache line.
#[repr(align(128))]
pub(crate) struct Worker {
    mailbox: AtomicPtr<Seat<'static>>,
    has_thread: AtomicBool,
    /// How many threads sleep until the mailbox changes. The lock and the condition are touched only if some do.
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    changed: Condvar,
    number: usize,
}

impl Worker {
    pub fn new(number: usize) -> Self {
        Self {
            mailbox: AtomicPtr::new(EMPTY),
            has_thread: AtomicBool::new(false),
            sleepers: AtomicUsize::new(0),
            lock: Mutex::new(()),
            changed: Condvar::new(),
            number,
        }
    }

    /// Asks the worker to take `seat`. Returns false if it is busy.
    ///
    /// # Safety
    /// If this returns true, `seat` and its job must live until [`Worker::withdraw_or_wait`] has returned for it.
    pub unsafe fn offer(&'static self, seat: &Seat) -> bool {
        let is_idle = self.mailbox.load(Relaxed) == EMPTY;
        if !is_idle || self.mailbox.compare_exchange(EMPTY, offered(seat), SeqCst, Relaxed).is_err() {
            return false;
        }
        if !self.has_thread.load(Relaxed) && !self.has_thread.swap(true, Relaxed) {
            let thread = std::thread::Builder::new().name(format!("tensorhlo-{}", self.number));
            // If the system has no thread to spare, this worker's offers are withdrawn and others do its share.
            let _ = thread.spawn(|| self.serve());
        }
        self.wake_sleepers();
        true
    }

    /// When this returns, the worker is done with `seat` or will never take it, and what it wrote is visible.
    pub fn withdraw_or_wait(&self, seat: &Seat) {
        let offer = offered(seat);
        let is_waiting = self.mailbox.load(Relaxed) == offer;
        if is_waiting && self.mailbox.compare_exchange(offer, EMPTY, SeqCst, Relaxed).is_ok() {
            return;
        }
        self.wait_until(|state| state != running(offer));
    }

    /// The whole life of the worker's thread.
    fn serve(&self) {
        let _mode = subnormals::keep();
        loop {
            let offer = self.wait_until(|state| state != EMPTY);
            let Ok(seat) = self.mailbox.compare_exchange(offer, running(offer), SeqCst, Relaxed) else {
                continue;
            };
            // SAFETY: the offer was not withdrawn, so its poster keeps the seat alive until the mailbox is emptied.
            unsafe { (*seat).occupy() };
            self.mailbox.store(EMPTY, SeqCst);
            self.wake_sleepers();
        }
    }

    fn wait_until(&self, is_ready: impl Fn(State) -> bool) -> State {
        let mut spinning_since = None;
        loop {
            for _ in 0..16 {
                let state = self.mailbox.load(Acquire);
                if is_ready(state) {
                    return state;
                }
                std::hint::spin_loop();
            }
            let waited = spinning_since.get_or_insert_with(Instant::now).elapsed();
            if waited >= SLEEP_AFTER {
                self.sleep_unless(&is_ready);
                // The offer that woke the worker may be gone already, but the next one is then likely to follow soon.
                spinning_since = None;
            } else if waited >= YIELD_AFTER {
                std::thread::yield_now();
            }
        }
    }

    /// A sleeper is counted before it looks at the mailbox, and a waker writes the mailbox before it reads the count.
    /// So either the sleeper sees the change, or the waker sees the sleeper.
    fn sleep_unless(&self, is_ready: impl Fn(State) -> bool) {
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleepers.fetch_add(1, SeqCst);
        if !is_ready(self.mailbox.load(SeqCst)) {
            drop(self.changed.wait(guard));
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }

    fn wake_sleepers(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            // Once the lock is free, a sleeper that has been counted is waiting on the condition.
            drop(self.lock.lock());
            self.changed.notify_all();
        }
    }

    #[cfg(test)]
    pub fn is_asleep(&self) -> bool {
        self.sleepers.load(SeqCst) > 0
    }

    #[cfg(test)]
    pub fn has_thread(&self) -> bool {
        self.has_thread.load(SeqCst)
    }
}
