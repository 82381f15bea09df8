//! Runs a kernel's tasks on a team, each thread with its own scratch and with the widest vectors.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::scalar::Scalar;
use super::{Operands, Team, machine};

pub(super) trait Tasks: Sync + Sized {
    /// Must be inlined, or it lacks the processor's features.
    ///
    /// # Safety
    /// The loops stay inside the buffers, and `scratch` has the elements that [`Tasks::share`] was asked for.
    unsafe fn run_tasks<S: Simd, T: Scalar>(
        &self,
        simd: S,
        tasks: Range<usize>,
        operands: &Operands<T>,
        scratch: *mut T,
    );

    /// Runs `count` tasks, with `scratch_len` elements of scratch for each thread.
    ///
    /// # Safety
    /// The loops stay inside the buffers.
    #[inline(always)]
    unsafe fn share<T: Scalar>(&self, team: Team, count: usize, scratch_len: usize, operands: &Operands<T>) {
        team.split(count, &|tasks| {
            machine::with_scratch(scratch_len * size_of::<T>(), |scratch| {
                tensorhlo_machine::vectors().dispatch(Share {
                    kernel: self,
                    tasks,
                    operands,
                    scratch: scratch.cast(),
                });
            });
        });
    }
}

/// Made only by [`Tasks::share`], whose caller vouches for the buffers.
struct Share<'a, K, T> {
    kernel: &'a K,
    tasks: Range<usize>,
    operands: &'a Operands<T>,
    scratch: *mut T,
}

impl<K: Tasks, T: Scalar> WithSimd for Share<'_, K, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // SAFETY: see `Share`.
        unsafe { self.kernel.run_tasks(simd, self.tasks, self.operands, self.scratch) }
    }
}
