//! Slicing: fits a program into a memory limit by computing its large intermediates block by block, in loops.
//!
//! This works on the IR, after differentiation, so that a gradient obeys the limit as a value does.
//! Intermediates above a threshold are *large*, and are never stored whole. The values that read them are
//! *roots*. One loop cuts one label, and sums its blocks into some of the roots; its body is sliced in turn.
//! An inner loop reads the original operands and writes the original root, so neither needs room in between.

mod copies;
mod cut;
mod region;
mod reorder;
mod scope;
mod share;

use std::borrow::Cow;

pub(crate) use self::reorder::reorder;
use self::scope::Scope;
use crate::error::bytes;
use crate::ir::Program;
use crate::{Error, Result};

/// How many thresholds are tried, each lower than the one before.
const ATTEMPTS: usize = 8;

/// A sliced program that costs no more than this times the whole one is not worth improving.
const CHEAP: f64 = 1.02;

impl Program {
    /// The same program, with intermediates of at most `limit` bytes at any time.
    pub(crate) fn within(&self, limit: f64) -> Result<Cow<'_, Self>> {
        if self.peak_bytes() <= limit {
            return Ok(Cow::Borrowed(self));
        }
        self.fit(limit).map(Cow::Owned).map_err(|least| {
            // The thresholds follow the limit, so a size is named only once it has been tried.
            let mut enough = round_up(least);
            while self.fit(enough).is_err() {
                enough = round_up(enough * 1.5);
            }
            let (enough, limit) = (bytes(enough), bytes(limit));
            Error::Memory(format!(
                "even in slices the program needs {enough} for its intermediates, but may take {limit}"
            ))
        })
    }

    /// As [`Program::within`], and if that can be done, also with the transposed copies that XLA makes.
    pub(crate) fn within_with_copies(&self, limit: f64) -> Result<Cow<'_, Self>> {
        let with_copies = self.with_transposed_copies();
        if with_copies.peak_bytes() > limit
            && let Ok(sliced) = with_copies.fit(limit)
        {
            return Ok(Cow::Owned(sliced));
        }
        self.within(limit)
    }

    /// The program in slices that fit, or else the least peak that was reached.
    fn fit(&self, limit: f64) -> Result<Self, f64> {
        if self.peak_bytes() <= limit {
            return Ok(self.clone());
        }
        // What is kept outside a loop saves work, but takes room from the blocks at every level of a deep nest.
        let cost = Self::total_multiply_adds;
        match self.fit_keeping(limit, 1.0) {
            Ok(first) if cost(&first) <= CHEAP * cost(self) => Ok(first),
            first => match (first, self.fit_keeping(limit, 0.125)) {
                (Ok(first), Ok(second)) => Ok(if cost(&second) < cost(&first) { second } else { first }),
                (Ok(only), Err(_)) | (Err(_), Ok(only)) => Ok(only),
                (Err(first), Err(second)) => Err(first.min(second)),
            },
        }
    }

    /// Lowers the threshold until the program fits. Values up to the part `keep` of it stay outside loops.
    fn fit_keeping(&self, limit: f64, keep: f64) -> Result<Self, f64> {
        let (mut least, mut threshold) = (self.peak_bytes(), limit.max(1.0));
        for attempt in 0..ATTEMPTS {
            // What lives beside a loop is only estimated, so the last attempts cut all that is large.
            let room = if attempt < ATTEMPTS / 2 { limit } else { 0.0 };
            let sliced = Scope::new(self.clone(), threshold, keep * threshold, room).slice();
            let peak = sliced.peak_bytes();
            if peak <= limit {
                return Ok(sliced);
            }
            least = least.min(peak);
            threshold = (threshold * (limit / peak).clamp(1.0 / 16.0, 0.7)).max(1.0);
        }
        Err(least)
    }
}

/// The next size that is printed exactly: a whole number of its unit.
fn round_up(size: f64) -> f64 {
    let unit = 1024f64.powf((size.max(1.0).log2() / 10.0).floor());
    (size / unit).ceil() * unit
}
