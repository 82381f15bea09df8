//! What stands in for MPI without the feature: there is never more than one rank.

use std::convert::Infallible;

use crate::ir::Exchange;
use crate::{DType, Error, Result};

pub(super) struct World {
    pub rank: usize,
    pub count: usize,
    pub local_rank: usize,
    pub local_count: usize,
    never: Infallible,
}

impl World {
    /// Each of several processes would do all the work, and write the same file.
    pub fn join() -> Result<Option<Self>> {
        match super::SIZES.iter().find_map(|name| std::env::var(name).ok()).filter(|count| count != "1") {
            Some(count) => Err(Error::Argument(format!(
                "this is one of {count} MPI ranks, but tensorhlo was built without the feature `mpi`"
            ))),
            None => Ok(None),
        }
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
