//! The index notation of tensorhlo. The macro, the command line and run-time strings all parse here.
//!
//! [`parse`] reads a program and applies the label rules, so that every [`Expr`] knows which labels it
//! leaves open. [`Einsum`] turns a NumPy string into the same tree. Nothing here looks at numbers.

mod ast;
mod crossings;
mod diagnostic;
mod einsum;
mod factorization;
mod labels;
mod limits;
mod parser;

pub use ast::*;
pub use diagnostic::Diagnostic;
pub use einsum::Einsum;
pub use factorization::{Factorization, Method, Part, Setting, Target};
pub use limits::{MAX_RANK, MAX_SOURCE};
pub use parser::{is_constant, normalize, parse};
