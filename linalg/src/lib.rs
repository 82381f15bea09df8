//! The matrix routines of tensorhlo, on row-major arrays in host memory.
//!
//! This is a crate of its own so that faer is compiled once, beside the compiler and not inside it.

mod array;
mod balance;
mod blocks;
mod complement;
mod condition;
mod decompose;
mod derivative;
mod duals;
mod exp;
mod fault;
mod field;
mod householder;
mod lu;
mod matrix;
mod routine;
mod scaling;
mod schur;
mod solve;
mod sqrt;
mod structure;

use faer::{c32, c64};

pub use array::{Array, Scalar};
pub use blocks::run_blocks;
pub use derivative::Resolution;
pub use fault::Fault;
pub use routine::{Check, Kind, Order, Routine, Setting, Step};

use self::array::{Input, Output};
use self::field::Field;

/// The error says what went wrong, as the rest of a sentence that starts with the operation's name.
type Result<T = ()> = std::result::Result<T, String>;

/// Computes `results` from `operands`. The error names the operation and the cause.
///
/// # Panics
/// If the arrays do not have the shapes that [`Routine`] describes.
pub fn run(routine: Routine, operands: &[Array<&[u8]>], results: &mut [Array<&mut [u8]>]) -> Result {
    let scalar = match routine {
        Routine::Decompose { .. } => operands[0].scalar,
        _ => results[0].scalar,
    };
    let outcome = match scalar {
        Scalar::F32 => in_own_precision::<f32>(routine, operands, results),
        Scalar::F64 => in_own_precision::<f64>(routine, operands, results),
        Scalar::C64 => in_own_precision::<c32>(routine, operands, results),
        Scalar::C128 => in_own_precision::<c64>(routine, operands, results),
    };
    outcome.map_err(|cause| format!("{} {cause}", routine.subject()))
}

fn in_own_precision<T: Field>(routine: Routine, operands: &[Input], results: &mut [Output]) -> Result {
    match routine {
        Routine::Decompose { kind, order, lifts, checks } => {
            decompose::run::<T>(kind, order, lifts, checks, &operands[0], results)
        }
        Routine::Qr => householder::run::<T>(&operands[0], results),
        Routine::Complement => complement::run::<T>(&operands[0], &mut results[0]),
        Routine::Solve { of_qr } => solve::run::<T>(of_qr, &operands[0], &operands[1], &mut results[0]),
        Routine::Exp => exp::run::<T>(operands, &mut results[0]),
        Routine::Duals => duals::run(operands, &mut results[0]),
        Routine::Sqrt => sqrt::run(operands, &mut results[0]),
        _ => derivative::run::<T::Double>(routine, operands, &mut results[0]),
    }
}
