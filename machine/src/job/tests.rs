use std::collections::HashSet;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::*;

/// The size of the one pool whose visits to parts are counted.
const COUNTED_THREADS: usize = 256;
static VISITS: AtomicUsize = AtomicUsize::new(0);

pub(super) fn count_visit(pool: &Pool) {
    if pool.threads() == COUNTED_THREADS {
        VISITS.fetch_add(1, SeqCst);
    }
}

fn pool(threads: usize) -> &'static Pool {
    Box::leak(Box::new(Pool::new(threads)))
}

/// A job that ends only if `threads` threads work on it at once.
fn meet(pool: &'static Pool, threads: usize, then: impl Fn(usize) + Sync) {
    let barrier = Barrier::new(threads);
    run(pool, Division { tasks: threads, threads, chunk: 1 }, &|seat, tasks| {
        assert_eq!(tasks.len(), 1);
        barrier.wait();
        then(seat);
    });
}

/// Checks that each task is done once, and that no seat is used by two threads at a time.
fn check_cover(pool: &'static Pool, division: Division, inside: impl Fn() + Sync) {
    let counts: Vec<_> = (0..division.tasks).map(|_| AtomicUsize::new(0)).collect();
    let in_use: Vec<_> = (0..division.threads).map(|_| AtomicBool::new(false)).collect();
    run(pool, division, &|seat, tasks| {
        assert!(!in_use[seat].swap(true, SeqCst));
        for task in tasks {
            counts[task].fetch_add(1, Relaxed);
        }
        inside();
        in_use[seat].store(false, SeqCst);
    });
    assert!(counts.iter().all(|count| count.load(Relaxed) == 1), "{division:?}");
}

#[test]
fn every_task_is_done_once() {
    for pool in [1, 2, 3, 16].map(pool) {
        for tasks in [0, 1, 2, 5, 64, 1001] {
            for (threads, chunk) in [(1, 1), (2, 1), (3, 7), (16, 2), (40, 1)] {
                check_cover(pool, Division { tasks, threads, chunk }, || {});
            }
        }
    }
}

#[test]
fn jobs_may_nest_and_come_from_several_threads() {
    let pool = pool(6);
    let inner = || check_cover(pool, Division { tasks: 9, threads: 4, chunk: 1 }, std::thread::yield_now);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                (0..50).for_each(|_| check_cover(pool, Division { tasks: 5, threads: 3, chunk: 1 }, inner))
            });
        }
    });
}

#[test]
fn a_nested_job_gets_the_idle_workers() {
    let pool = pool(6);
    let outer = Barrier::new(2);
    meet(pool, 2, |seat| {
        if seat == 1 {
            meet(pool, 5, |_| {});
        }
        outer.wait();
    });
}

#[test]
fn a_panic_on_any_thread_reaches_the_poster_and_spares_the_pool() {
    let pool = pool(7);
    for failing in [0, 1, 6] {
        let outcome =
            catch_unwind(AssertUnwindSafe(|| meet(pool, 7, |seat| assert!(seat != failing, "boom"))));
        assert_eq!(outcome.unwrap_err().downcast_ref::<&str>(), Some(&"boom"));
    }
    meet(pool, 7, |_| {});
}

#[test]
fn only_the_workers_that_a_job_needs_are_started() {
    let pool = pool(16);
    meet(pool, 3, |_| {});
    assert_eq!(pool.workers.iter().filter(|worker| worker.has_thread()).count(), 2);
}

#[test]
fn workers_fall_asleep_while_smaller_jobs_go_on_and_wake_again() {
    let pool = pool(8);
    meet(pool, 8, |_| {});
    while !pool.workers[1..].iter().all(Worker::is_asleep) {
        check_cover(pool, Division { tasks: 2, threads: 2, chunk: 1 }, || {});
    }
    while !pool.workers[0].is_asleep() {
        std::thread::sleep(Duration::from_millis(1));
    }
    meet(pool, 8, |_| {});
}

#[test]
fn a_poster_sleeps_while_it_waits_for_a_long_task() {
    let pool = pool(2);
    meet(pool, 2, |seat| {
        while seat == 1 && !pool.workers[0].is_asleep() {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn dispatch_grows_in_step_with_the_threads() {
    let pool = pool(COUNTED_THREADS);
    for threads in [16, 64, 256] {
        let seen = Mutex::new(HashSet::new());
        VISITS.store(0, SeqCst);
        meet(pool, threads, |_| _ = seen.lock().unwrap().insert(std::thread::current().id()));
        assert_eq!(seen.into_inner().unwrap().len(), threads);
        // The poster visits every part, and a worker its own and a few empty ones.
        assert!(VISITS.load(SeqCst) <= threads * (EMPTY_PARTS + 2), "{VISITS:?} on {threads} threads");
    }
}

#[test]
fn workers_keep_subnormals_whatever_the_thread_that_starts_them_does() {
    let keeps_subnormals = || (std::hint::black_box(f64::MIN_POSITIVE) / 2.0).to_bits() != 0;
    let _mode = crate::subnormals::flush();
    meet(pool(3), 3, |seat| assert_eq!(keeps_subnormals(), seat != 0));
}

#[test]
fn a_map_keeps_the_order_of_its_items() {
    for (count, threads) in [(0, 4), (1, 4), (7, 1), (7, 3), (100, 16)] {
        let squares = crate::map(0..count, threads, |i| i * i);
        assert_eq!(squares, Vec::from_iter((0..count).map(|i| i * i)));
    }
}
