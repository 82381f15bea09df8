//! The vector loops along the lines of one box.

use std::array::from_fn;

use pulp::Simd;

use crate::cpu::call::{LHS, RHS};
use crate::cpu::kernels::Operands;
use crate::cpu::kernels::ahead::Ahead;
use crate::cpu::kernels::scalar::Scalar;
use crate::types::Number;

/// Independent sums, so that additions overlap.
pub(super) const VECTORS: usize = 4;

/// What the terms of the sum are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Factors {
    /// The elements of one line.
    Single,
    /// One number, times the elements of a line.
    Scaled,
    /// The products of two lines.
    Pair,
}

#[derive(Clone, Copy)]
pub(super) struct Lines<'a> {
    pub len: usize,
    pub steps: &'a [[usize; 3]],
    pub factors: Factors,
}

#[inline(always)]
const fn lanes<S: Simd, T: Scalar>() -> usize {
    size_of::<T::Vector<S>>() / size_of::<T>()
}

/// The elements that are done between two fetches.
#[inline(always)]
pub(super) const fn chunk<S: Simd, T: Scalar>() -> usize {
    VECTORS * lanes::<S, T>()
}

/// Expands `body` for each of these kinds of factors, which is a constant there.
macro_rules! with_factors {
    ($lines:expr, $($kind:ident)*, |$own:ident| $body:expr) => {
        match $lines.factors {
            $(Factors::$kind => {
                let $own = Lines { factors: Factors::$kind, ..$lines };
                $body
            })*
            #[allow(unreachable_patterns)]
            _ => unreachable!("no shape has such factors here"),
        }
    };
}

impl Lines<'_> {
    /// Computes a line of the result at each of `points`.
    ///
    /// # Safety
    /// The lines stay inside the buffers, at every point and step.
    #[inline(always)]
    pub unsafe fn store<S: Simd, T: Scalar>(
        self,
        simd: S,
        operands: Operands<T>,
        points: &[[usize; 3]],
        ahead: &mut Ahead<T>,
    ) {
        let is_plain = operands.alpha == T::ONE && !operands.accumulate && operands.conj == [false; 2];
        // SAFETY: passed on from the caller.
        with_factors!(self, Single Scaled Pair, |lines| unsafe {
            // Many results are single terms that are stored as they are. Their loop has no other case in it.
            if let ([step], true) = (lines.steps, is_plain) {
                let plain = Operands { alpha: T::ONE, accumulate: false, conj: [false; 2], ..operands.offset(*step) };
                for point in points {
                    Lines { steps: &[[0; 3]], ..lines }.store_line(simd, &plain.offset(*point), ahead);
                }
            } else {
                for point in points {
                    lines.store_line(simd, &operands.offset(*point), ahead);
                }
            }
        })
    }

    #[inline(always)]
    unsafe fn store_line<S: Simd, T: Scalar>(self, simd: S, here: &Operands<T>, ahead: &mut Ahead<T>) {
        // Unless the result is added to, vectors may overlap, and store some elements twice.
        let (mut i, overlaps) = (0, !here.accumulate && self.len >= lanes::<S, T>());
        // SAFETY: passed on from the caller.
        unsafe {
            let misalignment = here.out.addr() / size_of::<T>() % lanes::<S, T>();
            if overlaps && misalignment > 0 && self.steps.len() == 1 {
                i = self.store_vectors::<S, T, 1>(simd, here, 0) - misalignment;
            }
            ahead.fetch();
            while i + chunk::<S, T>() <= self.len {
                ahead.fetch();
                i += self.store_vectors::<S, T, VECTORS>(simd, here, i);
            }
            while i + lanes::<S, T>() <= self.len {
                i += self.store_vectors::<S, T, 1>(simd, here, i);
            }
            if overlaps && i < self.len {
                self.store_vectors::<S, T, 1>(simd, here, self.len - lanes::<S, T>());
                return;
            }
            while i < self.len {
                i += self.store_vectors::<_, T, 1>(pulp::Scalar::new(), here, i);
            }
        }
    }

    /// Gives `take` the number of each point, and its sum over the line and the steps. The factors are not scaled.
    ///
    /// # Safety
    /// As for [`Lines::store`].
    #[inline(always)]
    pub unsafe fn sum<S: Simd, T: Scalar>(
        self,
        simd: S,
        operands: Operands<T>,
        points: &[[usize; 3]],
        ahead: &mut Ahead<T>,
        mut take: impl FnMut(usize, T),
    ) {
        // Short lines are summed several at a time, so that their additions overlap.
        let together = if self.len < 4 * chunk::<S, T>() { points.len() / VECTORS * VECTORS } else { 0 };
        // SAFETY: passed on from the caller.
        with_factors!(self, Single Pair, |lines| unsafe {
            for (number, some) in points[..together].as_chunks().0.iter().enumerate() {
                let sums = lines.sums::<S, T, VECTORS, 1>(simd, &operands, some, ahead);
                (0..VECTORS).for_each(|i| take(number * VECTORS + i, sums[i]));
            }
            for (number, point) in points.iter().enumerate().skip(together) {
                take(number, lines.sums::<S, T, 1, VECTORS>(simd, &operands, &[*point], ahead)[0]);
            }
        })
    }

    /// The sums at `P` points, each gathered in `N` vectors.
    #[inline(always)]
    unsafe fn sums<S: Simd, T: Scalar, const P: usize, const N: usize>(
        self,
        simd: S,
        operands: &Operands<T>,
        points: &[[usize; 3]; P],
        ahead: &mut Ahead<T>,
    ) -> [T; P] {
        let (mut sums, width) = ([zeros::<S, T, N>(simd); P], N * lanes::<S, T>());
        let rest = self.len % width;
        for step in self.steps {
            // SAFETY: passed on from the caller.
            unsafe {
                for i in (0..self.len / width).map(|number| number * width) {
                    ahead.fetch();
                    for p in 0..P {
                        self.add_terms(simd, &operands.offset(points[p]), step, i, &mut sums[p], usize::MAX);
                    }
                }
                for p in 0..P {
                    self.add_terms(
                        simd,
                        &operands.offset(points[p]),
                        step,
                        self.len - rest,
                        &mut sums[p],
                        rest,
                    );
                }
            }
        }
        let mut totals = [T::ZERO; P];
        for p in 0..P {
            for n in 1..N {
                sums[p][0] = T::add(simd, sums[p][0], sums[p][n]);
            }
            let vector = [sums[p][0]];
            totals[p] =
                bytemuck::cast_slice::<_, T>(&vector).iter().copied().reduce(T::plus).unwrap_or(T::ZERO);
        }
        totals
    }

    /// Computes `N` vectors of the result from element `i` on, and returns their length.
    #[inline(always)]
    unsafe fn store_vectors<S: Simd, T: Scalar, const N: usize>(
        self,
        simd: S,
        here: &Operands<T>,
        i: usize,
    ) -> usize {
        let mut sums = zeros::<S, T, N>(simd);
        // SAFETY: passed on from the caller.
        unsafe {
            for step in self.steps {
                self.add_terms(simd, here, step, i, &mut sums, usize::MAX);
            }
            let out = here.out.add(i).cast::<T::Vector<S>>();
            if here.alpha != T::ONE {
                sums = from_fn(|n| T::mul(simd, T::splat(simd, here.alpha), sums[n]));
            }
            if here.accumulate {
                sums = from_fn(|n| T::add(simd, out.add(n).read_unaligned(), sums[n]));
            }
            out.cast::<[T::Vector<S>; N]>().write_unaligned(sums);
        }
        N * lanes::<S, T>()
    }

    /// Adds to `sums` the terms of `step` from element `i` on, but no more than `most`.
    #[inline(always)]
    unsafe fn add_terms<S: Simd, T: Scalar, const N: usize>(
        self,
        simd: S,
        here: &Operands<T>,
        step: &[usize; 3],
        i: usize,
        sums: &mut [T::Vector<S>; N],
        most: usize,
    ) {
        for (n, sum) in sums.iter_mut().enumerate() {
            let first = n * lanes::<S, T>();
            if first >= most {
                break;
            }
            // SAFETY: passed on from the caller.
            unsafe {
                let x = match self.factors {
                    Factors::Scaled => T::splat(simd, (*here.lhs.add(step[LHS])).conj_if(here.conj[0])),
                    _ => load(simd, here.lhs.add(step[LHS] + i + first), most - first, here.conj[0]),
                };
                *sum = match self.factors {
                    Factors::Single => T::add(simd, x, *sum),
                    _ => T::mul_add(
                        simd,
                        x,
                        load(simd, here.rhs.add(step[RHS] + i + first), most - first, here.conj[1]),
                        *sum,
                    ),
                };
            }
        }
    }
}

/// A vector from `from` on, with zeros after the first `most` elements.
#[inline(always)]
unsafe fn load<S: Simd, T: Scalar>(simd: S, from: *const T, most: usize, conj: bool) -> T::Vector<S> {
    // SAFETY: the caller vouches for the elements.
    let vector = unsafe {
        match most < lanes::<S, T>() {
            true => T::load_part(simd, std::slice::from_raw_parts(from, most)),
            false => from.cast::<T::Vector<S>>().read_unaligned(),
        }
    };
    if conj { T::conj_vector(simd, vector) } else { vector }
}

/// Negative zeros, since adding to those changes nothing, not even the sign of a zero.
#[inline(always)]
fn zeros<S: Simd, T: Scalar, const N: usize>(simd: S) -> [T::Vector<S>; N] {
    [T::splat(simd, T::from_number(Number::Real(-0.0))); N]
}
