//! Scaling by powers of two, which keeps numbers in range and rounds nothing.

use faer::prelude::*;

use crate::field::Field;

/// The largest real or imaginary part of `x`. Unlike the magnitude, it cannot overflow.
#[inline(always)]
pub(crate) fn larger_part<T: Field>(x: T) -> f64 {
    let z = x.wide();
    z.re.abs().max(z.im.abs())
}

/// The largest real or imaginary part in `matrix`.
pub(crate) fn largest_part<T: Field>(matrix: MatRef<T>) -> f64 {
    let mut largest = 0f64;
    faer::zip!(matrix).for_each(|faer::unzip!(x)| largest = largest.max(larger_part(*x)));
    largest
}

/// The power of two nearest to `size` such that it and its reciprocal are normal numbers of `T`; 1 for 0.
pub(crate) fn power_of_two<T: Field>(size: f64) -> f64 {
    let reach = if T::IS_SINGLE { 126.0 } else { 1022.0 };
    if size == 0.0 { 1.0 } else { size.log2().round().clamp(-reach, reach).exp2() }
}

/// `x` times a `factor` that need not be in the range of `T`.
#[inline(always)]
pub(crate) fn times<T: Field>(x: T, factor: f64) -> T {
    T::narrow(x.wide() * factor)
}

pub(crate) fn rescale<T: Field>(matrix: MatMut<T>, factor: f64) {
    if factor != 1.0 {
        faer::zip!(matrix).for_each(|faer::unzip!(x)| *x = times(*x, factor));
    }
}

/// Divides `matrix` by a power of two, and returns it, such that no square of a large element leaves the range.
pub(crate) fn normalize<T: Field>(matrix: MatMut<T>) -> f64 {
    let largest = largest_part(matrix.rb());
    normalize_from(largest, matrix)
}

/// As [`normalize`], for a matrix whose [`largest_part`] is known.
pub(crate) fn normalize_from<T: Field>(largest: f64, mut matrix: MatMut<T>) -> f64 {
    if largest == 0.0 || (0.125..=8.0).contains(&largest) {
        return 1.0;
    }
    let scale = power_of_two::<T>(largest);
    matrix *= Scale(T::of(scale.recip()));
    scale
}

/// As [`normalize`], but a large matrix shrinks only until its sums cannot overflow, so that its small elements
/// survive.
pub(crate) fn moderate(matrix: MatMut<c64>) -> f64 {
    const CEILING: f64 = 1e289;
    let largest = largest_part(matrix.rb());
    let scale = power_of_two::<f64>(largest.min(1.0) * (largest / CEILING).max(1.0));
    rescale(matrix, scale.recip());
    scale
}
