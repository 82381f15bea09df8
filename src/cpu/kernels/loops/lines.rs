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

/// Expands `body` for each kind of factors, which is a constant there.
macro_rules! with_factors {
    ($lines:expr, |$own:ident| $body:expr) => {
        with_factors!($lines, $own, $body, Single Scaled Pair)
    };
    ($lines:expr, $own:ident, $body:expr, $($kind:ident)*) => {
        match $lines.factors {
            $(Factors::$kind => {
                let $own = Lines { factors: Factors::$kind, ..$lines };
                $body
            })*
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
        with_factors!(self, |lines| for point in points {
            let (here, mut i) = (operands.offset(*point), 0);
            // SAFETY: passed on from the caller.
            unsafe {
                while i + chunk::<S, T>() <= lines.len {
                    ahead.fetch();
                    i += lines.store_vectors::<S, T, VECTORS>(simd, &here, i);
                }
                if i < lines.len {
                    ahead.fetch();
                }
                while i + lanes::<S, T>() <= lines.len {
                    i += lines.store_vectors::<S, T, 1>(simd, &here, i);
                }
                // The last vector steps back, and stores some results again.
                if (1..lines.len).contains(&i) && !here.accumulate {
                    lines.store_vectors::<S, T, 1>(simd, &here, lines.len - lanes::<S, T>());
                    continue;
                }
                while i < lines.len {
                    i += lines.store_vectors::<_, T, 1>(pulp::Scalar::new(), &here, i);
                }
            }
        })
    }

    /// Gives `take` the number of each point, and its sum over the line and the steps.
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
        with_factors!(self, |lines| for (number, point) in points.iter().enumerate() {
            let here = operands.offset(*point);
            let (mut sums, mut vector, mut scalar) =
                (zeros::<S, T, VECTORS>(simd), zeros::<S, T, 1>(simd), zeros::<_, T, 1>(pulp::Scalar::new()));
            for step in lines.steps {
                let mut i = 0;
                // SAFETY: passed on from the caller.
                unsafe {
                    while i + chunk::<S, T>() <= lines.len {
                        ahead.fetch();
                        i += lines.add_terms(simd, &here, step, i, &mut sums);
                    }
                    if i < lines.len {
                        ahead.fetch();
                    }
                    while i + lanes::<S, T>() <= lines.len {
                        i += lines.add_terms(simd, &here, step, i, &mut vector);
                    }
                    while i < lines.len {
                        i += lines.add_terms(pulp::Scalar::new(), &here, step, i, &mut scalar);
                    }
                }
            }
            let [a, b, c, d] = sums;
            let all = [T::add(simd, T::add(simd, T::add(simd, a, b), T::add(simd, c, d)), vector[0])];
            let parts = bytemuck::cast_slice::<_, T>(&all).iter().chain(bytemuck::cast_slice(&scalar));
            take(number, parts.copied().reduce(T::plus).unwrap_or(T::ZERO));
        })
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
                self.add_terms(simd, here, step, i, &mut sums);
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

    /// Adds to `sums` the terms of `step` from element `i` on, and returns how many elements those are.
    #[inline(always)]
    unsafe fn add_terms<S: Simd, T: Scalar, const N: usize>(
        self,
        simd: S,
        here: &Operands<T>,
        step: &[usize; 3],
        i: usize,
        sums: &mut [T::Vector<S>; N],
    ) -> usize {
        // SAFETY: passed on from the caller.
        unsafe {
            for (n, sum) in sums.iter_mut().enumerate() {
                let x = match self.factors {
                    Factors::Scaled => T::splat(simd, (*here.lhs.add(step[LHS])).conj_if(here.conj[0])),
                    _ => load(simd, here.lhs.add(step[LHS] + i), n, here.conj[0]),
                };
                *sum = match self.factors {
                    Factors::Single => T::add(simd, x, *sum),
                    _ => T::mul_add(simd, x, load(simd, here.rhs.add(step[RHS] + i), n, here.conj[1]), *sum),
                };
            }
        }
        N * lanes::<S, T>()
    }
}

#[inline(always)]
unsafe fn load<S: Simd, T: Scalar>(simd: S, line: *const T, n: usize, conj: bool) -> T::Vector<S> {
    // SAFETY: the caller vouches for `n + 1` vectors.
    let vector = unsafe { line.cast::<T::Vector<S>>().add(n).read_unaligned() };
    if conj { T::conj_vector(simd, vector) } else { vector }
}

/// Negative zeros, since adding to those changes nothing, not even the sign of a zero.
#[inline(always)]
fn zeros<S: Simd, T: Scalar, const N: usize>(simd: S) -> [T::Vector<S>; N] {
    [T::splat(simd, T::from_number(Number::Real(-0.0))); N]
}
