//! Operations that need no macro. Each is a small program, cached and traced like any other.

mod arithmetic;
mod legs;
mod networks;
mod shape;

pub use networks::{einsum, ncon, tensoradd, tensorcontract, tensortrace};
pub use shape::SliceMut;

use crate::front::{Outputs, Stages};
use crate::ir::Program;
use crate::role::OperandType;
use crate::tensor::{Operand, Tensor};
use crate::trace::{Callable, Key};
use crate::{Notation, Options, Result};

/// The one result of the program for `key`, which `build` makes if it is new.
fn apply(
    key: Key,
    operands: &[Operand],
    build: impl FnOnce(Vec<OperandType>) -> Result<Program>,
) -> Result<Tensor> {
    Ok(Callable::cached(&key, operands, build)?.call(operands)?.remove(0))
}

fn program(notation: &Notation, names: &[impl AsRef<str>], types: Vec<OperandType>) -> Result<Program> {
    let operands = Vec::from_iter(names.iter().map(AsRef::as_ref).zip(types));
    notation.lower(&operands, &Options::default(), Outputs::Results, Stages::default())
}
