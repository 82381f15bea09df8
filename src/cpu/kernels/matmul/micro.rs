//! The innermost product: a few rows times a few vectors of columns, summed in registers.
//!
//! It is written once, for real numbers. A complex row is two real ones, its real and its imaginary part; they are
//! put together, and conjugated, only when the sums are stored.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::columns::{Columns, Vector};
use crate::cpu::call::{LHS, OUT};
use crate::cpu::kernels::Operands;
use crate::cpu::kernels::ahead::Ahead;
use crate::cpu::kernels::machine::{self, LINE};
use crate::cpu::kernels::scalar::Scalar;

/// Real rows in one panel. With 2 vectors of columns that fills 16 registers, and with 4 it fills 32.
pub(super) const PANEL_ROWS: usize = 6;
/// Many lines at once would fill the processor's queue and stall it, so a deep tile fetches several times.
pub(super) const STEPS_PER_FETCH: usize = 32;

/// A floating-point type, whose vectors can also be taken in pairs, as complex numbers.
pub(super) trait Real: Scalar {
    fn conj_pairs<S: Simd>(simd: S, z: Self::Vector<S>) -> Self::Vector<S>;
    fn swap_pairs<S: Simd>(simd: S, z: Self::Vector<S>) -> Self::Vector<S>;
}

macro_rules! reals {
    ($($real:ty: $conj:ident $swap:ident;)*) => {$(
        impl Real for $real {
            #[inline(always)]
            fn conj_pairs<S: Simd>(simd: S, z: Self::Vector<S>) -> Self::Vector<S> {
                bytemuck::cast(simd.$conj(bytemuck::cast(z)))
            }

            #[inline(always)]
            fn swap_pairs<S: Simd>(simd: S, z: Self::Vector<S>) -> Self::Vector<S> {
                bytemuck::cast(simd.$swap(bytemuck::cast(z)))
            }
        }
    )*};
}

reals! {
    f32: conj_c32s swap_re_im_c32s;
    f64: conj_c64s swap_re_im_c64s;
}

/// The elements in a vector, and the vectors in a panel.
#[inline(always)]
pub(super) const fn sizes<S: Simd, T>() -> (usize, usize) {
    let (bytes, width) = machine::vectors_of::<S>();
    (bytes / size_of::<T>(), width)
}

/// A box of columns, ready to be multiplied with rows.
pub(super) struct Panels<'a, T> {
    pub operands: Operands<T>,
    pub columns: &'a Columns,
    pub steps: &'a [[usize; 2]],
    /// Each tile fetches the part of the result that lies one panel further.
    pub fetches_result: bool,
    /// If each panel fetches the rows of the next, an element in each of their lines.
    pub panel_lines: &'a [usize],
}

impl<T: Scalar> Panels<'_, T> {
    /// # Safety
    /// `T` is `R` or a pair of them, and all offsets stay inside the buffers.
    #[inline(always)]
    pub unsafe fn run<S: Simd, R: Real>(&self, simd: S, mut rows: &[[usize; 3]], ahead: &mut Ahead<T>) {
        let parts = size_of::<T>() / size_of::<R>();
        let most = PANEL_ROWS / parts;
        while !rows.is_empty() {
            // Two middling panels are quicker than a full one and a thin one.
            let count = if (most + 1..2 * most - 1).contains(&rows.len()) {
                rows.len().div_ceil(2)
            } else {
                rows.len().min(most)
            };
            // SAFETY: passed on from the caller.
            unsafe {
                match count * parts {
                    6 => self.row_panel::<S, R, 6>(simd, rows, ahead),
                    5 if const { size_of::<T>() == size_of::<R>() } => {
                        self.row_panel::<S, R, 5>(simd, rows, ahead)
                    }
                    4 => self.row_panel::<S, R, 4>(simd, rows, ahead),
                    3 if const { size_of::<T>() == size_of::<R>() } => {
                        self.row_panel::<S, R, 3>(simd, rows, ahead)
                    }
                    1 if const { size_of::<T>() == size_of::<R>() } => {
                        self.row_panel::<S, R, 1>(simd, rows, ahead)
                    }
                    _ => self.row_panel::<S, R, 2>(simd, rows, ahead),
                }
            }
            rows = &rows[count..];
        }
    }

    /// Computes the first `M` real rows. Out of line, so that each size has all the registers to itself.
    #[inline(never)]
    unsafe fn row_panel<S: Simd, R: Real, const M: usize>(
        &self,
        simd: S,
        rows: &[[usize; 3]],
        ahead: &mut Ahead<T>,
    ) {
        simd.vectorize(RowPanel::<T, R, M> { panels: self, rows, ahead, real: PhantomData });
    }

    /// Computes `N` vectors of columns from `first` on.
    #[inline(always)]
    unsafe fn tile<S: Simd, R: Real, const M: usize, const N: usize>(
        &self,
        simd: S,
        panel: &Panel<T, R, M>,
        first: usize,
        (next_box, next_panel): &mut (&mut Ahead<T>, Option<Ahead<T>>),
    ) {
        let (Self { operands, columns, steps, .. }, parts) = (self, size_of::<T>() / size_of::<R>());
        macro_rules! each {
            (|$m:ident, $n:ident| $body:expr) => {
                for $m in 0..M / parts {
                    for $n in 0..N {
                        $body
                    }
                }
            };
        }
        // SAFETY: passed on from the caller; there are `N` vectors from `first` on.
        unsafe {
            let vectors = &*columns.vectors.as_ptr().add(first).cast::<[Vector; N]>();
            let right: [*const T; N] = from_fn(|n| operands.rhs.add(vectors[n].operand));
            for row in panel.next {
                for vector in vectors.iter().step_by(LINE / size_of::<R::Vector<S>>()) {
                    machine::prefetch(operands.out.wrapping_add(row[OUT] + vector.out));
                }
            }
            let mut sums = [[R::splat(simd, R::ZERO); N]; M];
            macro_rules! step {
                ($step:expr) => {{
                    let [i, j] = *$step;
                    let vectors: [R::Vector<S>; N] =
                        from_fn(|n| right[n].add(j).cast::<R::Vector<S>>().read_unaligned());
                    for m in 0..M {
                        let x = R::splat(simd, *panel.left[m].add(i * parts));
                        for n in 0..N {
                            sums[m][n] = R::mul_add(simd, x, vectors[n], sums[m][n]);
                        }
                    }
                }};
            }
            let (mut pairs, odd) = steps.as_chunks::<2>();
            loop {
                next_box.fetch();
                next_panel.iter_mut().for_each(Ahead::fetch);
                let some;
                (some, pairs) = pairs.split_at(pairs.len().min(STEPS_PER_FETCH / 2));
                for [a, b] in some {
                    step!(a);
                    step!(b);
                }
                if pairs.is_empty() {
                    break;
                }
            }
            if let [last] = odd {
                step!(last);
            }

            let imaginary = |m: usize| (2 * m + 1).min(M - 1);
            match (parts, panel.is_plain) {
                (1, true) => {}
                (1, false) => {
                    let alpha = R::splat(simd, *(&raw const operands.alpha).cast::<R>());
                    each!(|m, n| sums[m][n] = R::mul(simd, alpha, sums[m][n]));
                }
                (_, true) => each!(|m, n| sums[m][n] =
                    R::add(simd, sums[2 * m][n], times_i::<S, R>(simd, sums[imaginary(m)][n]))),
                (_, false) => {
                    each!(|m, n| sums[m][n] = self.join::<S, R>(simd, sums[2 * m][n], sums[imaginary(m)][n]))
                }
            }
            let at: [usize; N] = from_fn(|n| vectors[n].out);
            let target = |m: usize, n: usize| panel.outs[m].add(at[n]).cast::<R::Vector<S>>();
            let is_whole = vectors.iter().all(|vector| vector.is_stored_whole);
            if is_whole && !operands.accumulate {
                each!(|m, n| target(m, n).write_unaligned(sums[m][n]));
            } else if is_whole && vectors.iter().all(|vector| vector.own.start == 0) {
                each!(|m, n| target(m, n).write_unaligned(R::add(
                    simd,
                    target(m, n).read_unaligned(),
                    sums[m][n]
                )));
            } else {
                let mut values = [[R::splat(simd, R::ZERO); N]; M];
                each!(|m, n| values[m][n] = sums[m][n]);
                self.scatter::<S, M>(values.as_ptr().cast(), &panel.outs, M / parts, first..first + N);
            }
        }
    }

    /// Stores `rows` rows of `vectors` from `values`, one element at a time.
    #[inline(always)]
    unsafe fn scatter<S: Simd, const M: usize>(
        &self,
        values: *const T,
        outs: &[*mut T; M],
        rows: usize,
        vectors: Range<usize>,
    ) {
        let (lanes, outs) = (sizes::<S, T>().0, *outs);
        let (pitch, accumulate) = (vectors.len() * lanes, self.operands.accumulate);
        // SAFETY: passed on from the caller.
        unsafe {
            for (n, v) in vectors.enumerate() {
                let vector = self.columns.vectors.get_unchecked(v);
                for lane in vector.own.clone().map(usize::from) {
                    let at = if vector.is_stored_whole {
                        vector.out + lane
                    } else {
                        *self.columns.targets.get_unchecked(v * lanes + lane)
                    };
                    let values = values.add(n * lanes + lane);
                    let pairs = (0..rows).map(|m| (outs[m].add(at), *values.add(m * pitch)));
                    match accumulate {
                        true => pairs.for_each(|(to, value)| *to = (*to).plus(value)),
                        false => pairs.for_each(|(to, value)| *to = value),
                    }
                }
            }
        }
    }

    /// `α · row · columns`, given the sums with the row's real and with its imaginary part.
    #[inline(always)]
    fn join<S: Simd, R: Real>(&self, simd: S, real: R::Vector<S>, imaginary: R::Vector<S>) -> R::Vector<S> {
        let Operands { conj: [conj_rows, conj_columns], alpha, .. } = self.operands;
        let turned = times_i::<S, R>(simd, imaginary);
        let sign = R::from_number(crate::Number::Real(if conj_rows == conj_columns { 1.0 } else { -1.0 }));
        let mut product = R::mul_add(simd, R::splat(simd, sign), turned, real);
        if conj_columns {
            product = R::conj_pairs(simd, product);
        }
        if alpha == T::ONE {
            return product;
        }
        let [re, im] = [0, 1].map(|part| R::splat(simd, bytemuck::cast_slice::<T, R>(&[alpha, alpha])[part]));
        R::mul_add(simd, re, product, R::mul(simd, im, times_i::<S, R>(simd, product)))
    }
}

/// Made only by [`Panels::row_panel`], whose caller vouches for the buffers. A closure in its place may stay out of
/// line, and then lacks the processor's features.
struct RowPanel<'a, 'b, T, R, const M: usize> {
    panels: &'a Panels<'a, T>,
    rows: &'a [[usize; 3]],
    ahead: &'a mut Ahead<'b, T>,
    real: PhantomData<R>,
}

impl<T: Scalar, R: Real, const M: usize> WithSimd for RowPanel<'_, '_, T, R, M> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { panels, rows, ahead, .. } = self;
        let (Operands { out, lhs, .. }, parts) = (panels.operands, size_of::<T>() / size_of::<R>());
        let (own, next) = rows.split_at(M / parts);
        let row = |m: usize| own[m.min(M / parts - 1)];
        let panel = Panel::<T, R, M> {
            left: from_fn(|m| lhs.wrapping_add(row(m / parts)[LHS]).cast::<R>().wrapping_add(m % parts)),
            outs: from_fn(|m| out.wrapping_add(row(m)[OUT])),
            next: if panels.fetches_result { &next[..next.len().min(M / parts)] } else { &[] },
            is_plain: panels.operands.alpha == T::ONE && panels.operands.conj == [false; 2],
        };
        let (mut first, count) = (0, panels.columns.vectors.len());
        let ahead = &mut (
            ahead,
            match next.first().filter(|_| !panels.panel_lines.is_empty()) {
                Some(row) => {
                    let fetches =
                        count.div_ceil(sizes::<S, T>().1) * panels.steps.len().div_ceil(STEPS_PER_FETCH);
                    Some(Ahead::of(lhs.wrapping_add(row[LHS]), panels.panel_lines, fetches))
                }
                None => None,
            },
        );
        // SAFETY: see `RowPanel`.
        unsafe {
            while const { sizes::<S, T>().1 == 4 } && first + 4 <= count {
                panels.tile::<S, R, M, 4>(simd, &panel, first, ahead);
                first += 4;
            }
            while first + 2 <= count {
                panels.tile::<S, R, M, 2>(simd, &panel, first, ahead);
                first += 2;
            }
            if first < count {
                panels.tile::<S, R, M, 1>(simd, &panel, first, ahead);
            }
        }
    }
}

/// Where a panel's real rows start, and where its rows are in the result.
struct Panel<'a, T, R, const M: usize> {
    left: [*const R; M],
    outs: [*mut T; M],
    /// The rows whose results are fetched.
    next: &'a [[usize; 3]],
    /// Nothing is scaled or conjugated.
    is_plain: bool,
}

#[inline(always)]
fn times_i<S: Simd, R: Real>(simd: S, z: R::Vector<S>) -> R::Vector<S> {
    R::swap_pairs(simd, R::conj_pairs(simd, z))
}
