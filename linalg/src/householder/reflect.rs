//! One reflection `I - τ·v·v†`, on columns that lie in a slice.

use pulp::{Simd, WithSimd};

use crate::field::Field;

/// `len` elements from the start of `data`, and again after each `stride`; `count` times.
pub(crate) struct Columns<'a, T> {
    pub data: &'a mut [T],
    pub stride: usize,
    pub len: usize,
    pub count: usize,
}

/// Turns `x` into the `v`, which starts with 1, whose reflection's adjoint takes `x` to `β·e₁`. Returns `τ` and `β`.
pub(crate) fn reflector<T: Field>(x: &mut [T]) -> (T, f64) {
    let head = std::mem::replace(&mut x[0], T::of(1.0)).wide();
    let tail = &mut x[1..];
    let rest = crate::matrix::norm(faer::ColRef::from_slice(tail).as_mat());
    let norm = match head.norm_sqr() + rest * rest {
        sum @ 1e-280.. => sum.sqrt(),
        _ => head.norm().hypot(rest),
    };
    // The reciprocal of so little would overflow, and beside a matrix of size 1 it is nothing.
    let is_nothing = norm < if T::IS_SINGLE { 1e-36 } else { 1e-300 };
    if is_nothing || rest == 0.0 && head.im == 0.0 {
        return (T::of(0.0), head.re);
    }
    let beta = -norm.copysign(head.re);
    let tau = 1.0 - head / beta;
    let scale = T::narrow(-tau.inv() / beta);
    tail.iter_mut().for_each(|x| *x *= scale);
    (T::narrow(tau), beta)
}

impl<T: Field> Columns<'_, T> {
    /// `C ← (I - τ·v·v†)·C`
    pub fn reflect_left(self, v: &[T], tau: T) {
        tensorhlo_machine::vectors().dispatch(Reflection::<T, true> { columns: self, v, tau });
    }

    /// `C ← C·(I - τ·v·v†)`
    pub fn reflect_right(self, v: &[T], tau: T) {
        tensorhlo_machine::vectors().dispatch(Reflection::<T, false> { columns: self, v, tau });
    }
}

struct Reflection<'a, T, const LEFT: bool> {
    columns: Columns<'a, T>,
    v: &'a [T],
    tau: T,
}

impl<T: Field, const LEFT: bool> WithSimd for Reflection<'_, T, LEFT> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (len, count) = (self.columns.len, self.columns.count);
        if LEFT {
            let first = self.left::<S, 4>(simd, 0);
            self.left::<S, 1>(simd, first);
        } else if count > 0 {
            let first = if T::IS_REAL { self.right::<S, 8>(simd, 0) } else { 0 };
            let first = self.right::<S, 4>(simd, first);
            let first = self.right::<S, 1>(simd, first);
            (first..len).for_each(|row| self.right_row(row));
        }
    }
}

impl<T: Field, const LEFT: bool> Reflection<'_, T, LEFT> {
    /// Does the columns from `first` on, `N` at a time, and returns the first that is left.
    #[inline(always)]
    fn left<S: Simd, const N: usize>(&mut self, simd: S, mut first: usize) -> usize {
        let Columns { ref mut data, stride, len, count } = self.columns;
        let whole = len - len % (size_of::<T::Vector<S>>() / size_of::<T>());
        let (v, rest) = (bytemuck::cast_slice::<T, T::Vector<S>>(&self.v[..whole]), &self.v[whole..len]);
        while first + N <= count {
            let mut sums = [T::splat(simd, T::of(0.0)); N];
            let mut columns: [&[T::Vector<S>]; N] = [v; N];
            for (j, column) in columns.iter_mut().enumerate() {
                *column = &bytemuck::cast_slice(&data[(first + j) * stride..][..whole])[..v.len()];
            }
            for (i, v) in v.iter().enumerate() {
                for j in 0..N {
                    sums[j] = T::mul_add::<S, true>(simd, [*v, columns[j][i], sums[j]]);
                }
            }
            for (j, sum) in sums.into_iter().enumerate() {
                let (head, tail) = data[(first + j) * stride..][..len].split_at_mut(whole);
                let sum =
                    rest.iter().zip(&*tail).fold(T::total(simd, sum), |sum, (v, x)| sum + v.star() * *x);
                let factor = -self.tau * sum;
                let factors = T::splat(simd, factor);
                for (x, v) in bytemuck::cast_slice_mut(head).iter_mut().zip(v) {
                    *x = T::mul_add::<S, false>(simd, [factors, *v, *x]);
                }
                tail.iter_mut().zip(rest).for_each(|(x, v)| *x += *v * factor);
            }
            first += N;
        }
        first
    }

    /// Does the rows from `first` on, `N` vectors at a time, and returns the first that is left.
    #[inline(always)]
    fn right<S: Simd, const N: usize>(&mut self, simd: S, mut first: usize) -> usize {
        let Columns { ref mut data, stride, len, .. } = self.columns;
        let rows = N * size_of::<T::Vector<S>>() / size_of::<T>();
        while first + rows <= len {
            // A complex `v` is taken as its two real parts, which have sums of their own.
            let (zero, i) = (T::splat(simd, T::of(0.0)), T::splat(simd, T::narrow(faer::c64::I)));
            let mut sums = [[zero; 2]; N];
            for (column, v) in data[first..].chunks(stride).zip(self.v) {
                for (sum, x) in sums.iter_mut().zip(bytemuck::cast_slice(&column[..rows])) {
                    sum[0] = T::scale_add(simd, v.wide().re, *x, sum[0]);
                    if !T::IS_REAL {
                        sum[1] = T::scale_add(simd, v.wide().im, *x, sum[1]);
                    }
                }
            }
            for [re, im] in &mut sums {
                let whole = if T::IS_REAL { *re } else { T::mul_add::<S, false>(simd, [i, *im, *re]) };
                *re = T::mul_add::<S, false>(simd, [T::splat(simd, -self.tau), whole, zero]);
                *im = T::mul_add::<S, true>(simd, [i, *re, zero]);
            }
            for (column, v) in data[first..].chunks_mut(stride).zip(self.v) {
                for (x, [re, im]) in bytemuck::cast_slice_mut(&mut column[..rows]).iter_mut().zip(sums) {
                    let half = T::scale_add(simd, v.wide().re, re, *x);
                    *x = if T::IS_REAL { half } else { T::scale_add(simd, v.wide().im, im, half) };
                }
            }
            first += rows;
        }
        first
    }

    #[inline(always)]
    fn right_row(&mut self, row: usize) {
        let (data, stride) = (&mut self.columns.data[row..], self.columns.stride);
        let factor =
            -self.tau * data.iter().step_by(stride).zip(self.v).fold(T::of(0.0), |sum, (x, v)| sum + *x * *v);
        data.iter_mut().step_by(stride).zip(self.v).for_each(|(x, v)| *x += factor * v.star());
    }
}
