//! Spins. Racah's sums alternate and cancel, so they are taken in whole numbers.

use num_bigint::{BigInt, BigUint, Sign};

use super::{Braiding, FusionRules};
use crate::cache::Cache;
use crate::types::c128;

/// Spins, each given as twice its value. States run from `m = j` down, with Condon and Shortley's phases.
#[derive(Clone, Copy, Debug)]
pub struct SU2;

impl FusionRules for SU2 {
    fn name(&self) -> String {
        "SU2".into()
    }

    fn contains(&self, a: i32) -> bool {
        (0..=1000).contains(&a)
    }

    fn dual(&self, a: i32) -> i32 {
        a
    }

    fn fuse(&self, a: i32, b: i32) -> Vec<i32> {
        ((a - b).abs()..=a + b).step_by(2).collect()
    }

    fn f_symbol(&self, sectors: [i32; 6]) -> c128 {
        static KNOWN: Cache<f64, [i32; 6]> = Cache::for_at_most(1 << 18);
        if sectors[..3].contains(&0) {
            return c128::ONE;
        }
        c128::from(*KNOWN.get(&sectors).unwrap_or_else(|| KNOWN.put(sectors, recoupling(sectors), 0)))
    }

    fn r_symbol(&self, [a, b, c]: [i32; 3]) -> c128 {
        sign(a + b - c).into()
    }

    fn braiding(&self) -> Braiding {
        Braiding::Bosonic
    }

    fn clebsch_gordan(&self, [a, b, c]: [i32; 3]) -> Option<Vec<c128>> {
        let states = |j: i32| (-j..j + 1).step_by(2).rev();
        let element = |m: [i32; 3]| if m[0] + m[1] == m[2] { coupling([a, b, c], m) } else { 0.0 };
        let pairs = states(a).flat_map(|x| states(b).map(move |y| (x, y)));
        Some(pairs.flat_map(|(x, y)| states(c).map(move |z| element([x, y, z]).into())).collect())
    }

    fn label(&self, a: i32) -> String {
        if a % 2 == 0 { (a / 2).to_string() } else { format!("{a}/2") }
    }
}

/// `(-1)^(twice / 2)`
fn sign(twice: i32) -> f64 {
    if twice % 4 == 0 { 1.0 } else { -1.0 }
}

/// The product of the factorials of the halves of `doubled`.
fn factorials(doubled: impl IntoIterator<Item = i32>) -> BigUint {
    doubled.into_iter().flat_map(|twice| 2..=twice as u32 / 2).product()
}

/// What stands above and below the line in the square of a triangle coefficient.
fn triangle([a, b, c]: [i32; 3]) -> [BigUint; 2] {
    [factorials([a + b - c, a - b + c, b + c - a]), factorials([a + b + c + 2])]
}

/// `(-1)^(a+b+c+d) · √((2e+1)(2f+1)) · {a b e; c d f}`
fn recoupling([a, b, c, d, e, f]: [i32; 6]) -> f64 {
    let triads = [[a, b, e], [a, d, f], [c, b, f], [c, d, e]];
    let weight = [BigUint::from(((e + 1) * (f + 1)) as u32), 1u8.into()];
    let square = triads.map(triangle).into_iter().fold(weight, |[p, q], [r, s]| [p * r, q * s]);
    let tops = [a + b + c + d, a + c + e + f, b + d + e + f];
    sign(a + b + c + d) * racah(square, &triads.map(|triad| triad.iter().sum()), &tops, true)
}

/// `⟨a x; b y | c z⟩`
fn coupling([a, b, c]: [i32; 3], [x, y, z]: [i32; 3]) -> f64 {
    let [above, below] = triangle([a, b, c]);
    let above = above * (c + 1) as u32 * factorials([a + x, a - x, b + y, b - y, c + z, c - z]);
    racah([above, below], &[0, b - c - x, a - c + y], &[a + b - c, a - x, b + y], false)
}

/// `√square · Σₖ (-1)ᵏ / (Π (k - bottom)! · Π (top - k)!)`, each term times `(k + 1)!` if it `rises`. The bounds are doubled.
fn racah([above, below]: [BigUint; 2], bottoms: &[i32], tops: &[i32], rises: bool) -> f64 {
    let (first, last) =
        (bottoms.iter().fold(0, |a, b| a.max(*b)), tops.iter().fold(i32::MAX, |a, b| a.min(*b)));
    // The sum over its first term, by Horner's rule.
    let (mut numerator, mut denominator) = (BigInt::from(1), BigInt::from(1));
    for k in (first..last).step_by(2).rev() {
        let up: BigInt = tops.iter().map(|top| (top - k) / 2).chain(rises.then_some(k / 2 + 2)).product();
        denominator *= bottoms.iter().map(|bottom| (k - bottom) / 2 + 1).product::<BigInt>();
        numerator = &denominator - numerator * up;
    }
    let (direction, numerator) = numerator.into_parts();
    let gaps = bottoms.iter().map(|bottom| first - bottom).chain(tops.iter().map(|top| top - first));
    let above = above * (numerator * factorials(rises.then_some(first + 2))).pow(2);
    let below = below * (denominator.magnitude() * factorials(gaps)).pow(2);
    let shift = (below.bits() + 62).saturating_sub(above.bits()).next_multiple_of(2);
    let digits =
        ((above << shift) / below).iter_u64_digits().rfold(0.0, |high, low| high * 64f64.exp2() + low as f64);
    let size = digits.sqrt() * (-((shift / 2) as f64)).exp2();
    sign(first) * if direction == Sign::Minus { -size } else { size }
}
