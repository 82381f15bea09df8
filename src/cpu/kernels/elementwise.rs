//! Conversions and functions, element by element along one axis.

use super::threads;
use crate::cpu::call::{Axis, Call, LHS, OUT, Operation, RHS};
use crate::types::{DType, Element, Number, with_element};

/// # Safety
/// The call stays inside the buffers, which hold `from` and `to`.
pub(super) unsafe fn run(call: &Call, from: DType, to: DType, reads: [*const u8; 3], write: *mut u8) {
    // SAFETY: passed on from the caller.
    unsafe {
        match call.operation {
            Operation::Map(function) => {
                with_element!(to, T => map::<T, T>(call, reads, write, |x, y| function.apply(x, y)))
            }
            _ => with_element!(from, F => with_element!(to, T => map::<F, T>(call, reads, write, |x, _| x))),
        }
    }
}

unsafe fn map<F: Element, T: Element>(
    call: &Call,
    reads: [*const u8; 3],
    write: *mut u8,
    function: impl Fn(Number, Number) -> Number + Sync,
) {
    let Axis { extent, strides } = call.axes.first().copied().unwrap_or(Axis::SINGLE);
    // A function of one operand is given it twice.
    let second = if call.operation.arity() == 2 { RHS } else { LHS };
    let bases = threads::Shared([write.cast_const(), reads[0], reads[1]]);
    threads::split(extent, extent as f64, &|range| {
        let bases = bases.get();
        let read = |b: usize, i: usize| {
            // SAFETY: `i` is an index of the loop.
            unsafe { *bases[b].cast::<F>().add(call.offsets[b] + i * strides[b]) }.to_number()
        };
        for i in range {
            let result = T::from_number(function(read(LHS, i), read(second, i)));
            // SAFETY: as above, and no other thread has this `i`.
            unsafe { *bases[OUT].cast::<T>().cast_mut().add(call.offsets[OUT] + i * strides[OUT]) = result };
        }
    });
}
