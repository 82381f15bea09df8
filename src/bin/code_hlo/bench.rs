//! Times a program.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tensorhlo::Result;

const BUDGET: Duration = Duration::from_millis(250);
const LEAST_SAMPLES: usize = 5;
/// Shorter calls are timed in batches, so that reading the clock does not count.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(20);

pub struct Timing {
    /// Seconds to load the program and run it once.
    pub first_call: f64,
    /// Seconds for each later call.
    pub median: f64,
}

/// `loading` is how long it took to prepare `call`.
pub fn measure<R>(loading: Duration, call: impl Fn() -> Result<R>) -> Result<Timing> {
    let time = |calls: u32| -> Result<Duration> {
        let start = Instant::now();
        (0..calls).try_for_each(|_| black_box(&call)().map(|results| drop(black_box(results))))?;
        Ok(start.elapsed())
    };
    let first_call = (loading + time(1)?).as_secs_f64();
    let (start, mut batch, mut samples) = (Instant::now(), 1, Vec::new());
    while samples.len() < LEAST_SAMPLES || start.elapsed() < BUDGET {
        match time(batch)? {
            short if short < SHORTEST_SAMPLE => batch *= 2,
            sample => samples.push(sample.as_secs_f64() / f64::from(batch)),
        }
    }
    samples.sort_by(f64::total_cmp);
    Ok(Timing { first_call, median: samples[samples.len() / 2] })
}
