//! What the kernels need to know of the processor, and the hints they give it.

use std::cell::Cell;

use pulp::{Simd, WithSimd};

pub(in crate::cpu) const LINE: usize = 64;
/// How much of each cache the kernels count on. Server processors of today have at least this.
pub(super) const FIRST_CACHE: usize = 32 << 10;
pub(in crate::cpu) const SECOND_CACHE: usize = 400 << 10;
pub(super) const LAST_CACHE: usize = 20 << 20;

/// The bytes in a vector, and how many of them fill a row of the matrix product's registers.
#[inline(always)]
pub(super) const fn vectors_of<S: Simd>() -> (usize, usize) {
    (size_of::<S::f64s>(), if S::REGISTER_COUNT >= 32 { 4 } else { 2 })
}

/// [`vectors_of`] this processor.
pub(super) fn vectors() -> (usize, usize) {
    struct Ask;
    impl WithSimd for Ask {
        type Output = (usize, usize);

        fn with_simd<S: Simd>(self, _: S) -> Self::Output {
            vectors_of::<S>()
        }
    }
    tensorhlo_machine::vectors().dispatch(Ask)
}

/// Compiles `work` for the widest vectors. Only what is inlined into it gains.
#[inline(always)]
pub(super) fn vectorized(work: impl FnOnce()) {
    tensorhlo_machine::vectors().dispatch(work);
}

/// Lends `work` this thread's scratch memory: at least `bytes`, aligned to a line, with any contents.
#[inline(always)]
pub(super) fn with_scratch(bytes: usize, work: impl FnOnce(*mut u8)) {
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut scratch = if bytes > 0 { SCRATCH.take() } else { Vec::new() };
    if bytes > 0 && scratch.len() < bytes + LINE {
        scratch = vec![0; bytes.next_power_of_two() + LINE];
    }
    work(scratch.as_mut_ptr().wrapping_add(scratch.as_ptr().align_offset(LINE)));
    if bytes > 0 {
        SCRATCH.set(scratch);
    }
}

macro_rules! prefetches {
    ($($(#[$doc:meta])* $name:ident $x86:ident $arm:literal)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(super) fn $name<T>(address: *const T) {
            // SAFETY: a prefetch never faults.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::$x86 }>(address.cast());
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!($arm, in(reg) address, options(nostack, readonly, preserves_flags));
            }
        }
    )*};
}

prefetches! {
    /// Starts to load a line into the first-level cache. Any address will do.
    prefetch _MM_HINT_T0 "prfm pldl1keep, [{}]"
    /// The same, into the second level.
    prefetch_far _MM_HINT_T1 "prfm pldl2keep, [{}]"
}

/// Copies bytes past the caches, which saves reading the lines that are overwritten. [`fence`] must follow.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`]. Addresses and length are multiples of 4.
#[inline(always)]
pub(super) unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the three parts together are the range, and the middle one is aligned.
    unsafe {
        let head = if cfg!(target_arch = "x86_64") { to.align_offset(LINE).min(len) } else { len };
        let tail = len - (len - head) % LINE;
        for at in (0..head).step_by(4).chain((tail..len).step_by(4)) {
            to.add(at).cast::<u32>().write(from.add(at).cast::<u32>().read());
        }
        #[cfg(target_arch = "x86_64")]
        for line in (head..tail).step_by(LINE) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            (0..4)
                .map(|i| line + 16 * i)
                .for_each(|at| _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast())));
        }
    }
}

/// Makes what [`stream`] wrote visible to other threads.
#[inline(always)]
pub(super) fn fence() {
    // SAFETY: every x86-64 has this instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
