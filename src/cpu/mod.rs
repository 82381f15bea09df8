//! The CPU target: a program as a list of kernel calls, and the kernels.
//!
//! A [`Plan`] runs in two ways, with the same kernels: as a plain loop ([`Direct`]), which also joins steps into
//! chains, or as a StableHLO module of custom calls, which XLA hands back to [`run_call`].

mod call;
mod chain;
mod custom_call;
mod direct;
mod kernels;
mod layout;
mod memory;
mod plan;

pub(crate) use call::Call;
pub(crate) use custom_call::run_call;
pub(crate) use direct::Direct;
pub(crate) use kernels::guarded;
pub use kernels::multiply_adds_done;
pub(crate) use kernels::to_row_major;
pub(crate) use memory::{Buffer, physical_memory};
pub(crate) use plan::{Memory, Plan, Source, Step};
