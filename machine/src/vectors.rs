//! Which vector instructions to use.

use std::sync::LazyLock;

use pulp::Arch;

/// The widest vectors that this processor has: AVX-512, AVX2, NEON or none.
///
/// `TENSORHLO_VECTOR_BITS` sets a largest width, so that one machine can test the code for the narrower ones.
#[inline]
pub fn vectors() -> Arch {
    static CHOSEN: LazyLock<Arch> = LazyLock::new(|| {
        let most_bits = std::env::var("TENSORHLO_VECTOR_BITS").ok().and_then(|bits| bits.parse().ok());
        widest(most_bits.unwrap_or(usize::MAX))
    });
    *CHOSEN
}

fn widest(most_bits: usize) -> Arch {
    match most_bits {
        512.. => Arch::new(),
        #[cfg(target_arch = "x86_64")]
        256.. => pulp::x86::V3::try_new().map_or(Arch::Scalar, Arch::V3),
        #[cfg(target_arch = "aarch64")]
        128.. => Arch::new(),
        _ => Arch::Scalar,
    }
}

#[cfg(test)]
mod tests {
    use pulp::{Simd, WithSimd};

    use super::*;

    struct Bits;

    impl WithSimd for Bits {
        type Output = usize;

        fn with_simd<S: Simd>(self, _: S) -> usize {
            8 * size_of::<S::f64s>()
        }
    }

    #[test]
    fn a_limit_gives_the_widest_vectors_within_it() {
        let native = Arch::new().dispatch(Bits);
        for limit in [64, 256, 512] {
            assert_eq!(widest(limit).dispatch(Bits), native.min(limit));
        }
    }
}
