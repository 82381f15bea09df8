//! Arithmetic on one element, and on vectors of them. Integers wrap, as they do in XLA and NumPy.

use std::ops::{Add, Mul};

use bytemuck::Pod;
use half::{bf16, f16};
use pulp::Simd;

use crate::types::{Element, c64, c128};

pub(super) trait Scalar: Element + PartialEq {
    const ZERO: Self;
    const ONE: Self;
    /// One element, for a type that has no vectors.
    type Vector<S: Simd>: Pod;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    #[inline(always)]
    fn conj_if(self, _conj: bool) -> Self {
        self
    }

    /// True for a number of a complex type whose imaginary part is 0.
    #[inline(always)]
    fn is_real_among_complex(self) -> bool {
        false
    }

    #[inline(always)]
    fn times_real_part(self, other: Self) -> Self {
        self.times(other)
    }

    fn splat<S: Simd>(simd: S, x: Self) -> Self::Vector<S>;
    /// Fewer elements than a vector has, and then zeros.
    fn load_part<S: Simd>(simd: S, part: &[Self]) -> Self::Vector<S>;
    fn add<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn mul<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `a·b + c`
    fn mul_add<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;

    #[inline(always)]
    fn conj_vector<S: Simd>(_: S, z: Self::Vector<S>) -> Self::Vector<S> {
        z
    }
}

/// `$body` is the rest of the implementation.
macro_rules! scalar {
    ($rust:ty, $zero:expr, $one:expr, $plus:expr, $times:expr, $($body:item)*) => {
        impl Scalar for $rust {
            const ZERO: Self = $zero;
            const ONE: Self = $one;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            $($body)*
        }
    };
}

macro_rules! without_vectors {
    ($($rust:ty: $zero:expr, $one:expr, $plus:expr, $times:expr;)*) => {$(
        scalar! {
            $rust, $zero, $one, $plus, $times,
            type Vector<S: Simd> = Self;
            #[inline(always)] fn splat<S: Simd>(_: S, x: Self) -> Self { x }
            #[inline(always)] fn load_part<S: Simd>(_: S, _: &[Self]) -> Self { Self::ZERO }
            #[inline(always)] fn add<S: Simd>(_: S, a: Self, b: Self) -> Self { a.plus(b) }
            #[inline(always)] fn mul<S: Simd>(_: S, a: Self, b: Self) -> Self { a.times(b) }
            #[inline(always)] fn mul_add<S: Simd>(_: S, a: Self, b: Self, c: Self) -> Self { a.times(b).plus(c) }
        }
    )*};
}

macro_rules! with_vectors {
    ($($rust:ty: $zero:expr, $one:expr, $v:ident $splat:ident $load:ident $add:ident $mul:ident $mul_add:ident $($conj:ident)?;)*) => {$(
        scalar! {
            $rust, $zero, $one, Add::add, Mul::mul,
            type Vector<S: Simd> = S::$v;
            #[inline(always)] fn splat<S: Simd>(simd: S, x: Self) -> S::$v { simd.$splat(x) }
            #[inline(always)] fn load_part<S: Simd>(simd: S, part: &[Self]) -> S::$v { simd.$load(part) }
            #[inline(always)] fn add<S: Simd>(simd: S, a: S::$v, b: S::$v) -> S::$v { simd.$add(a, b) }
            #[inline(always)] fn mul<S: Simd>(simd: S, a: S::$v, b: S::$v) -> S::$v { simd.$mul(a, b) }
            #[inline(always)] fn mul_add<S: Simd>(simd: S, a: S::$v, b: S::$v, c: S::$v) -> S::$v { simd.$mul_add(a, b, c) }
            $(
                #[inline(always)] fn conj_if(self, conj: bool) -> Self { if conj { self.conj() } else { self } }
                #[inline(always)] fn is_real_among_complex(self) -> bool { self.im == 0.0 }
                #[inline(always)] fn times_real_part(self, other: Self) -> Self { self * other.re }
                #[inline(always)] fn conj_vector<S: Simd>(simd: S, z: S::$v) -> S::$v { simd.$conj(z) }
            )?
        }
    )*};
}

without_vectors! {
    i32: 0, 1, i32::wrapping_add, i32::wrapping_mul;
    i64: 0, 1, i64::wrapping_add, i64::wrapping_mul;
    f16: f16::ZERO, f16::ONE, Add::add, Mul::mul;
    bf16: bf16::ZERO, bf16::ONE, Add::add, Mul::mul;
}

with_vectors! {
    f32: 0.0, 1.0, f32s splat_f32s partial_load_f32s add_f32s mul_f32s mul_add_e_f32s;
    f64: 0.0, 1.0, f64s splat_f64s partial_load_f64s add_f64s mul_f64s mul_add_e_f64s;
    c64: c64::ZERO, c64::ONE, c32s splat_c32s partial_load_c32s add_c32s mul_e_c32s mul_add_e_c32s conj_c32s;
    c128: c128::ZERO, c128::ONE, c64s splat_c64s partial_load_c64s add_c64s mul_e_c64s mul_add_e_c64s conj_c64s;
}
