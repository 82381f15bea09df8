//! The tests of the public interface. They are one binary, because linking each would take longer than running it.

mod cli;
mod einsum;
mod errors;
mod files;
mod kernels;
mod lowering;
mod macro_forms;
mod order;
mod pitfalls;
mod plugin;
mod random_programs;
mod support;
