//! Arithmetic on one element. Integers wrap, as they do in XLA and NumPy.

use half::{bf16, f16};

use crate::types::{Element, c64, c128};

pub(super) trait Scalar: Element + PartialEq {
    const ZERO: Self;
    const ONE: Self;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn conj(self) -> Self;

    #[inline(always)]
    fn conj_if(self, conj: bool) -> Self {
        if conj { self.conj() } else { self }
    }
}

macro_rules! scalars {
    ($($($rust:ty),*: $zero:expr, $one:expr, $plus:ident, $times:ident, |$x:ident| $conj:expr;)*) => {$($(
        impl Scalar for $rust {
            const ZERO: Self = $zero;
            const ONE: Self = $one;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.$times(other)
            }

            #[inline(always)]
            fn conj(self) -> Self {
                let $x = self;
                $conj
            }
        }
    )*)*};
}

use std::ops::{Add, Mul};

scalars! {
    i32, i64: 0, 1, wrapping_add, wrapping_mul, |x| x;
    f16, bf16: Self::ZERO, Self::ONE, add, mul, |x| x;
    f32, f64: 0.0, 1.0, add, mul, |x| x;
    c64, c128: Self::ZERO, Self::ONE, add, mul, |z| Self::new(z.re, -z.im);
}
