//! The kernels. Each is prepared once for a [`Call`], and then run on raw buffers.

#![allow(unsafe_code)]

mod ahead;
mod blocks;
mod copy;
mod elementwise;
mod loops;
mod machine;
mod matmul;
mod method;
mod progress;
mod scalar;
mod search;
mod stretches;
mod tasks;
mod threads;
mod tiles;
mod traffic;

use std::panic::{AssertUnwindSafe, catch_unwind};

use tensorhlo_linalg::Routine;
use tensorhlo_machine::subnormals;

use self::blocks::Blocks;
use self::elementwise::Elementwise;
pub(super) use self::machine::{LINE, SECOND_CACHE};
use self::method::Method;
pub(super) use self::method::cycles;
pub use self::progress::multiply_adds_done;
use self::scalar::Scalar;
pub(super) use self::search::{least_cycles, work};
pub(super) use self::threads::{Shared, Team};
pub(super) use self::tiles::is_dense;
use super::call::{Axis, Call, LHS, OUT, Operation, RHS, Scaling, simplify};
use super::memory::Buffer;
use crate::types::{DType, Dims, Type, c128, row_major, with_element};
use crate::{Error, ir};

/// A call whose method has been chosen, and whose loops are known to stay inside its buffers.
pub(super) struct Kernel {
    call: Call,
    work: Work,
    dtype: DType,
}

/// What a kernel should know of the program around it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Context {
    /// The most that it may use.
    pub threads: usize,
    /// For each buffer, about how many bytes have gone through the caches since its last use.
    pub distances: [usize; 3],
}

impl Context {
    /// A kernel that runs by itself.
    pub const FREE: Self = Self { threads: usize::MAX, distances: [0; 3] };

    pub fn alone(self) -> Self {
        Self { threads: 1, ..self }
    }

    /// For a kernel whose operands may have changed places.
    fn swapped(mut self, swapped: bool) -> Self {
        self.distances.swap(LHS, if swapped { RHS } else { LHS });
        self
    }
}

enum Work {
    /// The result has no elements.
    Nothing,
    Elementwise(Elementwise),
    Sum(Method),
}

/// The buffers and scalars of one run of a kernel.
#[derive(Clone, Copy)]
struct Operands<T> {
    out: *mut T,
    lhs: *const T,
    rhs: *const T,
    conj: [bool; 2],
    alpha: T,
    accumulate: bool,
}

// SAFETY: the threads of a kernel write disjoint parts of `out`, and only read the rest.
unsafe impl<T: Sync> Sync for Operands<T> {}

impl<T: Scalar> Operands<T> {
    /// Those of a plain copy.
    #[inline(always)]
    fn plain(out: *mut T, lhs: *const T) -> Self {
        Self { out, lhs, rhs: lhs, conj: [false; 2], alpha: T::ONE, accumulate: false }
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.alpha == T::ONE && !self.conj[0] && !self.accumulate
    }

    #[inline(always)]
    fn swapped(self) -> Self {
        Self { lhs: self.rhs, rhs: self.lhs, conj: [self.conj[1], self.conj[0]], ..self }
    }

    #[inline(always)]
    fn offset(self, by: [usize; 3]) -> Self {
        let (out, lhs, rhs) =
            (self.out.wrapping_add(by[OUT]), self.lhs.wrapping_add(by[LHS]), self.rhs.wrapping_add(by[RHS]));
        Self { out, lhs, rhs, ..self }
    }
}

impl Kernel {
    /// `reads` and `write` give the element type and length of each buffer.
    pub fn new(
        call: &Call,
        reads: &[(DType, usize)],
        write: (DType, usize),
        context: Context,
    ) -> Result<Self, String> {
        Self::check(call, reads, write)?;
        let (dtype, call) =
            (write.0, Call { axes: simplify(&call.axes), table: call.table.clone(), ..*call });
        let work = match call.operation {
            _ if call.terms() == 0 => Work::Nothing,
            _ if let Some(table) = &call.table => Work::Sum(Method::Blocks(Box::new(Blocks::new(
                table,
                call.operation.arity(),
                dtype,
                call.terms(),
                context,
            )))),
            Operation::Convert | Operation::Map(_) | Operation::Largest | Operation::Smallest => {
                Work::Elementwise(Elementwise::new(&call.axes, reads[0].0, context.threads))
            }
            Operation::Permute | Operation::Contract => {
                Work::Sum(Method::new(&call.axes, call.operation.arity(), dtype, context))
            }
        };
        Ok(Self { call, work, dtype })
    }

    /// Refuses a call that would leave its buffers.
    pub fn check(call: &Call, reads: &[(DType, usize)], write: (DType, usize)) -> Result<(), String> {
        let fits = call.terms() == 0 || stays_inside(call, reads, write);
        if fits { Ok(()) } else { Err(format!("{} does not fit its buffers", call.target())) }
    }

    /// # Safety
    /// The buffers are those described to [`Kernel::new`], aligned, and `write` overlaps none of `reads`,
    /// unless the call scales each element in place.
    pub unsafe fn run(&self, reads: [*const u8; 3], write: *mut u8) {
        // SAFETY: passed on from the caller.
        unsafe {
            match &self.work {
                Work::Nothing => {}
                Work::Elementwise(elementwise) => elementwise.run(&self.call, self.dtype, reads, write),
                Work::Sum(method) => {
                    with_element!(self.dtype, T => self.run_as::<T>(method, reads.map(<*const u8>::cast), write.cast()))
                }
            }
        }
    }

    unsafe fn run_as<T: Scalar>(&self, method: &Method, reads: [*const T; 3], out: *mut T) {
        let Call { operation, conj, coefficient, scaling, accumulate, mut offsets, shift, .. } = self.call;
        if let Some(shift) = shift {
            // SAFETY: the index is the last buffer, and has an element.
            let index = unsafe { *reads[self.call.reads() - 1].cast::<i64>() };
            offsets[shift.buffer] += shift.stride * (index as usize).min(shift.count - 1);
        }
        let mut alpha = T::from_number(coefficient);
        let mut vanishes = false;
        if scaling != Scaling::None {
            // SAFETY: the scale follows the operands, and has an element.
            let scale = unsafe { *reads[operation.arity()] };
            alpha = if coefficient.is(1) { scale } else { alpha.times(scale) };
            vanishes = scaling == Scaling::StrongZero && scale == T::ZERO;
        }
        let operands =
            Operands { out, lhs: reads[0], rhs: reads[1], conj, alpha, accumulate }.offset(offsets);
        // SAFETY: `stays_inside` has checked the loops against the buffers.
        unsafe {
            if !vanishes {
                method.run(operands);
            } else if !accumulate {
                let open = self.call.axes.iter().filter(|axis| axis.strides[OUT] != 0);
                let axes: Vec<Axis> =
                    open.map(|axis| Axis { strides: [axis.strides[OUT], 0, 0], ..*axis }).collect();
                Method::new(&axes, 1, T::DTYPE, Context::FREE).run(Operands { lhs: &T::ZERO, ..operands });
            }
        }
    }
}

/// Writes `α · value(i)` to, or adds it to, `len` elements of the result that lie side by side.
#[inline(always)]
unsafe fn store<T: Scalar>(operands: Operands<T>, len: usize, value: impl Fn(usize) -> T) {
    // SAFETY: passed on from the caller.
    unsafe { store_apart(operands, len, 1, value) }
}

/// The same for elements that are `stride` apart.
#[inline(always)]
unsafe fn store_apart<T: Scalar>(
    Operands { out, alpha, accumulate, .. }: Operands<T>,
    len: usize,
    stride: usize,
    value: impl Fn(usize) -> T,
) {
    // SAFETY: the caller vouches for the elements.
    unsafe {
        let at = move |i: usize| out.add(i * stride);
        match (accumulate, alpha == T::ONE) {
            (false, true) => (0..len).for_each(move |i| *at(i) = value(i)),
            // A complex product would turn an infinite part into NaN, and could change the sign of a zero.
            (false, false) if alpha.is_real_among_complex() => {
                (0..len).for_each(move |i| *at(i) = value(i).times_real_part(alpha))
            }
            (true, false) if alpha.is_real_among_complex() => {
                (0..len).for_each(move |i| *at(i) = (*at(i)).plus(value(i).times_real_part(alpha)))
            }
            (false, false) => (0..len).for_each(move |i| *at(i) = alpha.times(value(i))),
            (true, true) => (0..len).for_each(move |i| *at(i) = (*at(i)).plus(value(i))),
            (true, false) => (0..len).for_each(move |i| *at(i) = (*at(i)).plus(alpha.times(value(i)))),
        }
    }
}

/// True if the call has the buffers it needs, of the right types, and every index falls inside them.
fn stays_inside(call: &Call, reads: &[(DType, usize)], write: (DType, usize)) -> bool {
    let arity = call.operation.arity();
    let last = |buffer: usize| {
        let reach = |sum: usize, axis: &Axis| {
            sum.saturating_add(axis.strides[buffer].saturating_mul(axis.extent - 1))
        };
        let shift = call
            .shift
            .filter(|shift| shift.buffer == buffer)
            .map_or(0, |s| s.stride.saturating_mul(s.count - 1));
        let by_loops = call.axes.iter().fold(call.offsets[buffer].saturating_add(shift), reach);
        by_loops.max(
            call.table
                .as_ref()
                .map_or(0, |table| call.offsets[buffer] + table.reach[buffer].saturating_sub(1)),
        )
    };
    let has_type = |(i, (dtype, _)): (usize, &(DType, usize))| match call.operation {
        _ if call.shift.is_some() && i + 1 == reads.len() => *dtype == DType::I64,
        Operation::Permute | Operation::Contract => *dtype == write.0,
        _ => *dtype == reads[0].0,
    };
    reads.len() == call.reads()
        && reads.len() <= 3
        && reads.iter().all(|(_, len)| *len > 0)
        && reads.iter().enumerate().all(has_type)
        && (0..arity).all(|operand| last(LHS + operand) < reads[operand].1)
        && last(OUT) < write.1
}

/// Runs a matrix routine whose operands are the first `reads` of `buffers`, and whose results are the rest.
///
/// # Safety
/// Each buffer holds its type, or that is empty. No result overlaps another buffer.
pub(super) unsafe fn run_routine(
    routine: (Routine, Option<&[Vec<[usize; 2]>]>),
    types: &[Type],
    buffers: &[*mut u8],
    reads: usize,
) -> Result<(), String> {
    let span = |i: usize| {
        let start = if types[i].is_empty() { std::ptr::dangling_mut::<c128>().cast() } else { buffers[i] };
        std::ptr::slice_from_raw_parts_mut(start, types[i].byte_len())
    };
    // SAFETY: passed on from the caller.
    unsafe {
        ir::run_routine(
            routine,
            types,
            (0..reads).map(|i| &*span(i)),
            (reads..types.len()).map(|i| &mut *span(i)),
        )
    }
}

/// Runs kernels with subnormals kept, and turns a panic into an error.
pub(crate) fn guarded<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    let _mode = subnormals::keep();
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("a kernel failed: {}", text.unwrap_or("no reason given"))
    })
}

/// A row-major copy of `data`, whose axes lie in `order`, the outermost first.
pub(crate) fn to_row_major(data: &[u8], ty: &Type, order: &[usize]) -> crate::Result<Buffer> {
    let (dtype, shape, mut strides) = (ty.dtype, &ty.shape[..], Dims::from_elem(0, ty.rank()));
    let stored = row_major(&Dims::from_iter(order.iter().map(|axis| shape[*axis])));
    order.iter().zip(stored).for_each(|(axis, stride)| strides[*axis] = stride);
    let (len, dense): (usize, Dims) = (shape.iter().product(), row_major(shape));
    let axis = |i: usize| Axis { extent: shape[i], strides: [dense[i], strides[i], 0] };
    let call = Call::new(Operation::Permute, &Vec::from_iter((0..shape.len()).map(axis)));
    let kernel = Kernel::new(&call, &[(dtype, data.len() / dtype.size())], (dtype, len), Context::FREE)
        .map_err(Error::Execution)?;
    assert!(data.as_ptr().addr().is_multiple_of(dtype.real().size()));
    let mut out = Buffer::new(len * dtype.size())?;
    // SAFETY: the kernel was prepared for these two buffers, and `out` is new.
    guarded(|| unsafe { kernel.run([data.as_ptr(); 3], out.as_mut_ptr()) }).map_err(Error::Execution)?;
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_on_any_thread_becomes_an_error() {
        for failing in [0, 63] {
            let fault = guarded(|| {
                Team::for_work(f64::MAX).split(64, &|tasks| assert!(!tasks.contains(&failing), "boom"))
            });
            assert_eq!(fault.unwrap_err(), "a kernel failed: boom");
        }
    }

    #[test]
    fn patches_that_overlap_or_leave_their_buffers_are_refused() {
        let prepare = |second_offset: usize| {
            let mut table = crate::ir::Table::default();
            for offset in [0, second_offset] {
                table.push(c128::ONE, [offset, 0, 0], &[Axis { extent: 4, strides: [1, 1, 0] }]);
            }
            let span = Call::new(Operation::Permute, &[Axis { extent: 8, strides: [1, 0, 0] }]);
            let call = Call { table: Some(table.into()), ..span };
            guarded(|| Kernel::new(&call, &[(DType::F64, 4)], (DType::F64, 8), Context::FREE).map(drop))?
        };
        assert_eq!((prepare(0), prepare(4)), (Ok(()), Ok(())));
        assert!(prepare(3).unwrap_err().contains("overlap"));
        assert!(prepare(5).unwrap_err().contains("does not fit"));
    }

    #[test]
    fn a_call_that_would_leave_its_buffers_is_refused() {
        let call = Call::new(Operation::Permute, &[Axis { extent: 4, strides: [1, 2, 0] }]);
        assert!(Kernel::check(&call, &[(DType::F64, 7)], (DType::F64, 4)).is_ok());
        assert!(Kernel::check(&call, &[(DType::F64, 6)], (DType::F64, 4)).is_err());
        assert!(Kernel::check(&call, &[(DType::F64, 7)], (DType::F64, 3)).is_err());
        assert!(Kernel::check(&call, &[(DType::F32, 7)], (DType::F64, 4)).is_err());
    }
}
