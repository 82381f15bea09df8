//! The four types of number that the routines compute in.

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::Pod;
use faer::traits::ComplexField;
use faer::{c32, c64};
use pulp::Simd;

use crate::Scalar;

pub(crate) trait Field:
    ComplexField<Canonical = Self>
    + Pod
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const SCALAR: Scalar;
    const IS_SINGLE: bool = matches!(Self::SCALAR, Scalar::F32 | Scalar::C64);
    /// The same kind of number in double precision.
    type Double: Field;
    type Vector<S: Simd>: Pod;

    fn wide(self) -> c64;
    /// A real type takes the real part.
    fn narrow(z: c64) -> Self;

    fn splat<S: Simd>(simd: S, x: Self) -> Self::Vector<S>;
    /// `a·b + c`, or `conj(a)·b + c`
    fn mul_add<S: Simd, const CONJ: bool>(simd: S, abc: [Self::Vector<S>; 3]) -> Self::Vector<S>;
    /// `real·b + c`, which needs no shuffles.
    fn scale_add<S: Simd>(simd: S, real: f64, b: Self::Vector<S>, c: Self::Vector<S>) -> Self::Vector<S>;
    fn total<S: Simd>(simd: S, x: Self::Vector<S>) -> Self;

    #[inline(always)]
    fn of(x: f64) -> Self {
        Self::narrow(x.into())
    }

    #[inline(always)]
    fn star(self) -> Self {
        Self::conj_impl(&self)
    }

    /// `|self|²`
    #[inline(always)]
    fn square(self) -> f64 {
        if Self::IS_REAL { self.wide().re.powi(2) } else { self.wide().norm_sqr() }
    }

    /// `|self|`, for a number of any size.
    #[inline(always)]
    fn size(self) -> f64 {
        if Self::IS_REAL { self.wide().re.abs() } else { self.wide().norm() }
    }
}

macro_rules! fields {
    ($($rust:ty: $scalar:ident $real:ty, $double:ty, $wide:expr, $narrow:expr, $v:ident $splat:ident $mul_add:ident $conj_mul_add:ident $total:ident;)*) => {$(
        impl Field for $rust {
            const SCALAR: Scalar = Scalar::$scalar;
            type Double = $double;
            type Vector<S: Simd> = S::$v;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, x: Self) -> S::$v {
                simd.$splat(x)
            }

            #[inline(always)]
            fn mul_add<S: Simd, const CONJ: bool>(simd: S, [a, b, c]: [S::$v; 3]) -> S::$v {
                if CONJ { simd.$conj_mul_add(a, b, c) } else { simd.$mul_add(a, b, c) }
            }

            #[inline(always)]
            fn scale_add<S: Simd>(simd: S, real: f64, b: S::$v, c: S::$v) -> S::$v {
                let (a, b, mut c) = (<$real>::splat(simd, real as $real), [b], [c]);
                for (c, b) in bytemuck::cast_slice_mut(&mut c).iter_mut().zip(bytemuck::cast_slice(&b)) {
                    *c = <$real as Field>::mul_add::<S, false>(simd, [a, *b, *c]);
                }
                c[0]
            }

            #[inline(always)]
            fn total<S: Simd>(simd: S, x: S::$v) -> Self {
                simd.$total(x)
            }

            #[inline(always)]
            fn wide(self) -> c64 {
                ($wide as fn(Self) -> c64)(self)
            }

            #[inline(always)]
            fn narrow(z: c64) -> Self {
                ($narrow as fn(c64) -> Self)(z)
            }
        }
    )*};
}

fields! {
    f32: F32 f32, f64, |x| f64::from(x).into(), |z| z.re as f32,
        f32s splat_f32s mul_add_e_f32s mul_add_e_f32s reduce_sum_f32s;
    f64: F64 f64, f64, c64::from, |z| z.re,
        f64s splat_f64s mul_add_e_f64s mul_add_e_f64s reduce_sum_f64s;
    c32: C64 f32, c64, |z| c64::new(z.re.into(), z.im.into()), |z| c32::new(z.re as f32, z.im as f32),
        c32s splat_c32s mul_add_e_c32s conj_mul_add_e_c32s reduce_sum_c32s;
    c64: C128 f64, c64, |z| z, |z| z,
        c64s splat_c64s mul_add_e_c64s conj_mul_add_e_c64s reduce_sum_c64s;
}
