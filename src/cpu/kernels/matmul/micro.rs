//! The innermost product: a few rows times a few vectors of columns, summed in registers.
//!
//! It is written once, for real numbers. A complex row is two real ones, its real and its imaginary part; they are
//! put together, and conjugated, only when the sums are stored.

use bytemuck::Pod;
use pulp::Simd;

use super::Columns;
use crate::cpu::call::{LHS, OUT, RHS};
use crate::cpu::kernels::scalar::Scalar;
use crate::cpu::kernels::{Operands, copy, machine};

/// Real rows in one panel. With 2 vectors of columns that fills 16 registers, and with 4 it fills 32.
pub(super) const ROWS: usize = 6;

/// A floating-point type and its vectors.
pub(super) trait Real: Scalar {
    type Vector<S: Simd>: Pod;

    fn splat<S: Simd>(simd: S, x: Self) -> Self::Vector<S>;
    /// `a·b + c`
    fn mul_add<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
    fn mul<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn add<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// The rest take the lanes in pairs, as complex numbers.
    fn conj_pairs<S: Simd>(simd: S, z: Self::Vector<S>) -> Self::Vector<S>;
    fn swap_pairs<S: Simd>(simd: S, z: Self::Vector<S>) -> Self::Vector<S>;
}

macro_rules! reals {
    ($($real:ty: $vector:ident $splat:ident $mul_add:ident $mul:ident $add:ident $conj:ident $swap:ident;)*) => {$(
        impl Real for $real {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, x: Self) -> S::$vector {
                simd.$splat(x)
            }

            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector {
                simd.$mul_add(a, b, c)
            }

            #[inline(always)]
            fn mul<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$mul(a, b)
            }

            #[inline(always)]
            fn add<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$add(a, b)
            }

            #[inline(always)]
            fn conj_pairs<S: Simd>(simd: S, z: S::$vector) -> S::$vector {
                bytemuck::cast(simd.$conj(bytemuck::cast(z)))
            }

            #[inline(always)]
            fn swap_pairs<S: Simd>(simd: S, z: S::$vector) -> S::$vector {
                bytemuck::cast(simd.$swap(bytemuck::cast(z)))
            }
        }
    )*};
}

reals! {
    f32: f32s splat_f32s mul_add_e_f32s mul_f32s add_f32s conj_c32s swap_re_im_c32s;
    f64: f64s splat_f64s mul_add_e_f64s mul_f64s add_f64s conj_c64s swap_re_im_c64s;
}

/// The elements in a vector, and the vectors in a panel.
#[inline(always)]
const fn sizes<S: Simd, T>() -> (usize, usize) {
    let (bytes, width) = machine::vectors_of::<S>();
    (bytes / size_of::<T>(), width)
}

/// Copies a box of columns so that each panel's vectors follow each other, step by step.
#[inline(always)]
pub(super) unsafe fn pack<S: Simd, T: Scalar>(
    from: *const T,
    columns: &Columns,
    steps: &[[usize; 2]],
    to: *mut T,
) {
    /// So many steps at a time use whole lines of the source, whether it is contiguous in steps or in columns.
    const STEPS: usize = 16;
    let (lanes, width) = sizes::<S, T>();
    let pitch = lanes * width;
    for (block, some) in steps.chunks(STEPS).enumerate() {
        for (v, (vector, [_, is_contiguous])) in
            columns.offsets.chunks(lanes.max(1)).zip(&columns.is_contiguous).enumerate()
        {
            // SAFETY: the offsets are those of the box, and the scratch has whole panels.
            unsafe {
                let to = to.add((v / width * steps.len() + block * STEPS) * pitch + v % width * lanes);
                if *is_contiguous {
                    let from = from.add(vector[0][RHS]);
                    some.iter().enumerate().for_each(|(k, step)| {
                        from.add(step[1]).copy_to_nonoverlapping(to.add(k * pitch), lanes)
                    });
                    continue;
                }
                // Lanes past the end repeat the last column, and are never stored.
                let mut offsets = [0; 16];
                (0..lanes).for_each(|lane| offsets[lane] = vector[lane.min(vector.len() - 1)][RHS]);
                let mut k = 0;
                while k < some.len() {
                    if lanes >= 4
                        && some.get(k..k + 4).is_some_and(|four| (1..4).all(|i| four[i][1] == four[0][1] + i))
                    {
                        copy::transpose(
                            from.add(some[k][1]),
                            &offsets[..lanes],
                            [0, 1, 2, 3].map(|i| to.add((k + i) * pitch)),
                        );
                        k += 4;
                    } else {
                        (0..lanes).for_each(|lane| {
                            *to.add(k * pitch + lane) = *from.add(some[k][1] + offsets[lane])
                        });
                        k += 1;
                    }
                }
            }
        }
    }
}

/// A box of columns, ready to be multiplied with rows.
#[derive(Clone, Copy)]
pub(super) struct Panels<'a, T> {
    pub operands: Operands<T>,
    pub columns: &'a Columns,
    pub steps: &'a [[usize; 2]],
}

impl<T: Scalar> Panels<'_, T> {
    /// # Safety
    /// `T` is `R` or a pair of them, and all offsets stay inside the buffers.
    #[inline(always)]
    pub unsafe fn run<S: Simd, R: Real>(&self, simd: S, mut rows: &[[usize; 3]]) {
        let parts = size_of::<T>() / size_of::<R>();
        let most = ROWS / parts;
        while !rows.is_empty() {
            // Two middling panels are quicker than a full one and a thin one.
            let (own, rest) = rows.split_at(if (most + 1..2 * most - 1).contains(&rows.len()) {
                rows.len().div_ceil(2)
            } else {
                rows.len().min(most)
            });
            // SAFETY: passed on from the caller.
            unsafe {
                match own.len() * parts {
                    6 => self.row_panel::<S, R, 6>(simd, own, rest),
                    5 if parts == 1 => self.row_panel::<S, R, 5>(simd, own, rest),
                    4 => self.row_panel::<S, R, 4>(simd, own, rest),
                    3 if parts == 1 => self.row_panel::<S, R, 3>(simd, own, rest),
                    1 if parts == 1 => self.row_panel::<S, R, 1>(simd, own, rest),
                    _ => self.row_panel::<S, R, 2>(simd, own, rest),
                }
            }
            rows = rest;
        }
    }

    /// Out of line, so that each size has all the registers to itself.
    #[inline(never)]
    unsafe fn row_panel<S: Simd, R: Real, const M: usize>(
        &self,
        simd: S,
        rows: &[[usize; 3]],
        next: &[[usize; 3]],
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let (mut first, count, width) = (0, self.columns.is_contiguous.len(), sizes::<S, T>().1);
                while first < count {
                    // SAFETY: passed on from the caller.
                    first += unsafe {
                        match count - first {
                            4.. if width == 4 => self.tile::<S, R, M, 4>(simd, rows, next, first),
                            2.. => self.tile::<S, R, M, 2>(simd, rows, next, first),
                            _ => self.tile::<S, R, M, 1>(simd, rows, next, first),
                        }
                    };
                }
            },
        );
    }

    /// Computes `N` vectors of columns from `first` on, and returns `N`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn tile<S: Simd, R: Real, const M: usize, const N: usize>(
        &self,
        simd: S,
        rows: &[[usize; 3]],
        next: &[[usize; 3]],
        first: usize,
    ) -> usize {
        let (Self { operands, columns, steps }, parts, (lanes, width)) =
            (*self, size_of::<T>() / size_of::<R>(), sizes::<S, T>());
        // SAFETY: passed on from the caller; `rows` has `M / parts` entries, and there are `N` vectors from `first` on.
        unsafe {
            let column = |n: usize| columns.offsets.get_unchecked((first + n) * lanes);
            let left: [*const R; M] = std::array::from_fn(|m| {
                operands.lhs.add(rows.get_unchecked(m / parts)[LHS]).cast::<R>().add(m % parts)
            });
            let packed = |v: usize| (v / width * steps.len() * width + v % width) * lanes;
            let right: [*const T; N] = std::array::from_fn(|n| {
                operands.rhs.add(if columns.is_packed { packed(first + n) } else { column(n)[RHS] })
            });
            if steps.len() >= 8 {
                for row in next.iter().take(M / parts) {
                    (0..N)
                        .step_by(2)
                        .for_each(|n| machine::prefetch(operands.out.add(row[OUT] + column(n)[OUT])));
                }
            }
            let mut sums = [[R::splat(simd, R::ZERO); N]; M];
            macro_rules! step {
                ($step:expr) => {{
                    let [i, j] = *$step;
                    let vectors: [R::Vector<S>; N] =
                        std::array::from_fn(|n| right[n].add(j).cast::<R::Vector<S>>().read_unaligned());
                    for m in 0..M {
                        let x = R::splat(simd, *left[m].add(i * parts));
                        for n in 0..N {
                            sums[m][n] = R::mul_add(simd, x, vectors[n], sums[m][n]);
                        }
                    }
                }};
            }
            let (pairs, odd) = steps.as_chunks::<2>();
            for [a, b] in pairs {
                step!(a);
                step!(b);
            }
            for last in odd {
                step!(last);
            }

            let mut results = [[R::splat(simd, R::ZERO); N]; M];
            let is_plain = operands.alpha == T::ONE && operands.conj == [false; 2];
            for m in 0..M / parts {
                for n in 0..N {
                    results[m][n] = match parts {
                        1 => sums[m][n],
                        _ if is_plain => R::add(
                            simd,
                            sums[2 * m][n],
                            times_i::<S, R>(simd, sums[(2 * m + 1).min(M - 1)][n]),
                        ),
                        _ => self.join::<S, R>(simd, sums[2 * m][n], sums[(2 * m + 1).min(M - 1)][n]),
                    };
                }
            }
            let alpha = (&raw const operands.alpha).cast::<R>();
            for n in 0..N {
                let (vector, is_contiguous) = (
                    columns.offsets.get_unchecked((first + n) * lanes..),
                    columns.is_contiguous.get_unchecked(first + n)[0],
                );
                for m in 0..M / parts {
                    let (mut value, row) = (results[m][n], operands.out.add(rows.get_unchecked(m)[OUT]));
                    if parts == 1 {
                        value = R::mul(simd, R::splat(simd, *alpha), value);
                    }
                    if is_contiguous {
                        let to = row.add(column(n)[OUT]).cast::<R::Vector<S>>();
                        to.write_unaligned(if operands.accumulate {
                            R::add(simd, to.read_unaligned(), value)
                        } else {
                            value
                        });
                        continue;
                    }
                    let elements = (&raw const value).cast::<T>();
                    for lane in (0..lanes).filter(|lane| *lane < vector.len()) {
                        let to = row.add(vector.get_unchecked(lane)[OUT]);
                        *to = if operands.accumulate {
                            (*to).plus(*elements.add(lane))
                        } else {
                            *elements.add(lane)
                        };
                    }
                }
            }
        }
        N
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

#[inline(always)]
fn times_i<S: Simd, R: Real>(simd: S, z: R::Vector<S>) -> R::Vector<S> {
    R::swap_pairs(simd, R::conj_pairs(simd, z))
}
