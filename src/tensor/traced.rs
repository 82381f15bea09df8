//! Stand-ins for tensors, in a function that is being recorded.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::Tensor;
use crate::Result;
use crate::device::Device;
use crate::ir::Value;

/// What records the function.
pub(crate) trait Tracer: Any + Send + Sync {
    /// Greater for one that began later.
    fn number(&self) -> u64;

    /// Runs what has been recorded, if the data that it starts from is known.
    fn data(&self, value: Value) -> Result<Tensor>;
}

pub(crate) struct Traced {
    pub trace: Arc<dyn Tracer>,
    pub value: Value,
    /// It stands for a plain number.
    pub is_number: bool,
    pub device: Device,
    pub data: OnceLock<Tensor>,
    /// Tells the recording that the function still holds this value.
    pub _held: Arc<()>,
}

impl Traced {
    pub(super) fn data(&self) -> Result<&Tensor> {
        match self.data.get() {
            Some(data) => Ok(data),
            None => self.trace.data(self.value).map(|data| self.data.get_or_init(|| data)),
        }
    }
}
