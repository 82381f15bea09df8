#![doc = include_str!("../README.md")]

// `tensor!` names this crate by its path, also when it is used in here.
extern crate self as tensorhlo;

mod cache;
mod cpu;
mod device;
mod diff;
mod error;
mod files;
mod front;
mod hlo;
mod ir;
mod krylov;
pub mod linalg;
mod npy;
mod ops;
mod order;
mod pjrt;
mod ranks;
mod role;
mod runtime;
mod simplify;
mod slicing;
mod sparse;
pub mod symmetry;
mod tensor;
mod trace;
mod truncation;
mod types;

pub use cpu::multiply_adds_done;
pub use device::Device;
pub use diff::{
    Constant, Context, Prepared, SamePoint, checkpoint, gradient, hessian, hvp, jacobian, prepare,
    prepare_same_point, pullback, pushforward, stop_gradient, value_and_gradient, with_pullback,
};
pub use error::{Error, Result};
#[doc(hidden)]
pub use front::Site;
pub use front::{Notation, Options};
pub use hlo::{Module, Target};
pub use ir::{Cost, Program, Step};
pub use krylov::{Eigenpairs, Krylov};
#[cfg(feature = "mlir")]
pub use melior;
pub use ndarray;
pub use npy::{NumpyFile, write_npz};
pub use ops::{SliceMut, einsum, ncon, tensoradd, tensorcontract, tensortrace};
pub use ranks::Ranks;
pub use role::OperandType;
pub use runtime::{Engine, Executable};
pub use tensor::{AsOperand, Destination, Labelled, Operand, Tensor};
pub use tensorhlo_macros::tensor;
pub use trace::{AsTree, Destinations, Function, InPlace, Jit, Tree, code_hlo, in_place, jit, store};
pub use types::{DType, Element, Number, Type, c64, c128};

#[cfg(doctest)]
#[doc = include_str!("../docs/start.md")]
#[doc = include_str!("../docs/coming-from.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/derivatives.md")]
#[doc = include_str!("../docs/factorizations.md")]
#[doc = include_str!("../docs/symmetry.md")]
#[doc = include_str!("../docs/devices.md")]
struct Manual;
