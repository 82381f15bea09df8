//! A progress bar for long runs. It is drawn on standard error, and only if that is a terminal.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// Shorter runs show nothing.
const DELAY: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_millis(200);
const STEPS: f64 = 1e6;

/// Calls `run`, which does about `multiply_adds` in the CPU kernels. Without that figure, only the time shows.
pub fn show<R>(multiply_adds: Option<f64>, run: impl FnOnce() -> R) -> R {
    let template = if multiply_adds.is_some() {
        "{wide_bar} {percent}%  {elapsed}, {eta} left"
    } else {
        "{spinner} {elapsed}"
    };
    let bar = ProgressBar::new(STEPS as u64)
        .with_style(ProgressStyle::with_template(template).expect("a valid template"));
    if bar.is_hidden() {
        return run();
    }
    let (running, finished) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut wait = DELAY;
            while finished.recv_timeout(std::mem::replace(&mut wait, REFRESH))
                == Err(RecvTimeoutError::Timeout)
            {
                bar.set_position(
                    multiply_adds.map_or(0.0, |total| tensorhlo::multiply_adds_done() as f64 / total * STEPS)
                        as u64,
                );
                bar.tick();
            }
            bar.finish_and_clear();
        });
        let _running = running;
        run()
    })
}
