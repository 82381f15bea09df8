//! The clock of the benchmarks.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// The median microseconds of a call, over a quarter of a second. Short calls are timed in batches.
pub fn median<R>(mut call: impl FnMut() -> tensorhlo::Result<R>) -> tensorhlo::Result<f64> {
    drop(call()?);
    let (start, mut batch, mut samples) = (Instant::now(), 1, Vec::new());
    while samples.len() < 3 || start.elapsed() < Duration::from_millis(250) {
        let sample = Instant::now();
        (0..batch).try_for_each(|_| call().map(|result| drop(black_box(result))))?;
        match sample.elapsed().as_secs_f64() * 1e6 {
            ..20.0 => batch *= 2,
            time => samples.push(time / f64::from(batch)),
        }
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[samples.len() / 2])
}
