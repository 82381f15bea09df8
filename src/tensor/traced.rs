//! Stand-ins for tensors, in a function that is being recorded.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::Tensor;
use crate::device::Device;
use crate::ir::Value;
use crate::{Error, Result};

/// What records the function.
pub(crate) trait Tracer: Any + Send + Sync {
    /// Greater for one that began later.
    fn number(&self) -> u64;

    /// Runs what has been recorded, if the data that it starts from is known.
    fn data(&self, value: Value) -> Result<Tensor>;

    /// True if a derivative is going to be taken through `value`.
    fn is_active(&self, value: Value) -> bool;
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
    /// The elements, unless they carry a derivative in this trace or an enclosing one: plain data would lose it.
    #[cold]
    pub(super) fn bytes(&self) -> Result<&[u8]> {
        let bytes = self.data()?.bytes()?;
        if self.trace.is_active(self.value) {
            return Err(Error::Argument(
                "a tensor that is being differentiated cannot be read, or stored in a number, an array or a file, \
                 since that would lose its derivative; use `Tensor` targets and operations, `stop_gradient` for \
                 what is meant to be constant, or `item` for a number to branch on"
                    .into(),
            ));
        }
        Ok(bytes)
    }

    /// In nested traces, this is a stand-in from the enclosing one.
    fn data(&self) -> Result<&Tensor> {
        match self.data.get() {
            Some(data) => Ok(data),
            None => self.trace.data(self.value).map(|data| self.data.get_or_init(|| data)),
        }
    }
}

impl Tensor {
    /// For a dense tensor: its numbers without any derivative, to decide something by or to print.
    #[inline]
    pub(crate) fn primal(&self) -> Result<&Self> {
        let mut tensor = self;
        while let super::Storage::Traced(traced) = &tensor.0.storage {
            tensor = traced.data()?;
        }
        Ok(tensor)
    }
}
