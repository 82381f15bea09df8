//! Slicing: fits a program into a memory limit by computing its large intermediates block by block, in loops.
//!
//! This works on the IR, after differentiation, so that a gradient obeys the limit as a value does.
//! Intermediates above a threshold are *large*, and are never stored whole. The values that read them are
//! *roots*. One loop cuts one label, and sums its blocks into some of the roots; its body is sliced in turn.

mod cut;
mod region;

use std::borrow::Cow;

use self::region::Region;
use crate::error::bytes;
use crate::ir::Program;
use crate::{Error, Result};

/// How many thresholds are tried, each half of the one before.
const ATTEMPTS: usize = 10;

impl Program {
    /// The same program, with intermediates of at most `limit` bytes at any time.
    pub(crate) fn within(&self, limit: f64) -> Result<Cow<'_, Self>> {
        let mut least = self.peak_bytes();
        if least <= limit {
            return Ok(Cow::Borrowed(self));
        }
        let largest = self.values().map(|(value, _)| self.stored_bytes(value)).fold(0.0, f64::max);
        let mut threshold = limit.min(largest * 0.75);
        for _ in 0..ATTEMPTS {
            let sliced = slice(self.clone(), threshold);
            match sliced.peak_bytes() {
                peak if peak <= limit => return Ok(Cow::Owned(sliced)),
                peak => least = least.min(peak),
            }
            threshold /= 2.0;
        }
        let (least, limit) = (bytes(least), bytes(limit));
        Err(Error::Memory(format!(
            "even in slices the program needs {least} for its intermediates, but may take {limit}"
        )))
    }
}

/// Cuts until nothing is large, or nothing more can be cut.
fn slice(mut program: Program, threshold: f64) -> Program {
    loop {
        let Some(cut) = Region::all(&program, threshold).find_map(|region| region.best_cut()) else {
            return program;
        };
        program = cut.apply(&program, &|body| slice(body, threshold));
    }
}
