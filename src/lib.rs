#![doc = include_str!("../README.md")]

// `tensor!` names this crate by its path, also when it is used in here.
extern crate self as tensorhlo;

mod cpu;
mod error;
mod front;
mod hlo;
mod ir;
mod npy;
mod order;
mod pjrt;
mod runtime;
mod tensor;
mod types;

pub use error::{Error, Result};
pub use front::{Notation, Options};
pub use hlo::{Module, Target};
pub use ir::{Cost, Program, Step};
pub use ndarray;
pub use npy::{NumpyFile, write_npz};
#[doc(hidden)]
pub use runtime::Site;
pub use runtime::{Engine, Executable};
pub use tensor::{AsOperand, Destination, Operand, Tensor};
pub use tensorhlo_macros::tensor;
pub use types::{DType, Element, Number, OperandType, Type, c64, c128};

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
