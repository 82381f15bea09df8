//! What stands in for MPI without the feature: there is never more than one rank.

use std::convert::Infallible;

use crate::ir::Exchange;
use crate::{DType, Result};

pub(super) const ALONE: &str = "tensorhlo was built without the feature `mpi`";

pub(super) struct World {
    pub rank: usize,
    pub count: usize,
    pub local_rank: usize,
    pub local_count: usize,
    never: Infallible,
}

impl World {
    pub fn join() -> Result<Option<Self>> {
        Ok(None)
    }

    pub fn range(&self, _: u64) -> [u64; 2] {
        match self.never {}
    }

    pub fn exchange(&self, _: Exchange, _: DType, _: &mut [u8]) {
        match self.never {}
    }

    pub fn abort(&self) -> ! {
        match self.never {}
    }
}
