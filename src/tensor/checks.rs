//! Whether the factorizations behind a tensor on a device have succeeded. That is known only once they have run, so
//! results inherit the question from their operands, and it is settled when one is read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tensorhlo_linalg::Fault;

use super::Tensor;
use crate::ir::RoutineCall;
use crate::{Error, Result};

/// With more than these open, a call waits for the oldest.
const MOST_OPEN: usize = 32;

/// Causes come before their effects.
#[derive(Clone, Default)]
pub(crate) struct Checks(Vec<Arc<Check>>);

struct Check {
    /// For each routine, 0 or the number of its fault.
    faults: Tensor,
    routines: Arc<[RoutineCall]>,
    has_passed: AtomicBool,
}

impl Checks {
    /// Those of `operands` that are still open.
    pub fn of(operands: &[Tensor]) -> Result<Self> {
        let mut open = Vec::new();
        for check in operands.iter().filter_map(Tensor::resident).flat_map(|own| &own.checks.0) {
            if !check.has_passed.load(Ordering::Relaxed)
                && !open.iter().any(|known| Arc::ptr_eq(known, check))
            {
                open.push(check.clone());
            }
        }
        Self(open.drain(..open.len().saturating_sub(MOST_OPEN)).collect()).settle()?;
        Ok(Self(open))
    }

    pub fn add(&mut self, faults: Tensor, routines: Arc<[RoutineCall]>) {
        self.0.push(Arc::new(Check { faults, routines, has_passed: false.into() }));
    }

    /// Waits for them.
    pub fn settle(&self) -> Result<()> {
        for Check { faults, routines, has_passed } in self.0.iter().map(Arc::as_ref) {
            for (number, call) in faults.as_slice::<i32>()?.iter().zip(&**routines) {
                if let Some(fault) = Fault::ALL.into_iter().find(|fault| *fault as i32 == *number) {
                    return Err(Error::Execution(fault.message(call.routine) + &call.location.statement()));
                }
            }
            has_passed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}
