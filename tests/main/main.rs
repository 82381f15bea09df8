//! The tests of the public interface. They are one binary, because linking each would take longer than running it.

mod cli;
mod derivatives;
mod diagonal;
mod einsum;
mod errors;
mod factorization_derivatives;
mod factorization_notation;
mod factorizations;
mod files;
mod jit;
mod kernels;
mod lowering;
mod macro_forms;
mod notation;
mod operators;
mod order;
mod pitfalls;
mod plugin;
mod random_programs;
mod simplification;
mod slicing;
mod support;
mod tensors;
mod truncation;
