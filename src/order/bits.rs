//! Sizes and costs as logarithms to base 2, which cannot overflow.

const GRID: f64 = (1u64 << 30) as f64;

/// The logarithm, rounded so that sums and differences of such numbers are exact and never drift.
pub(super) fn of(size: f64) -> f64 {
    (size.log2() * GRID).round() / GRID
}

/// The logarithm of the sum of the numbers whose logarithms are given.
pub(super) fn sum(terms: impl IntoIterator<Item = f64, IntoIter: Clone>) -> f64 {
    let terms = terms.into_iter();
    let largest = terms.clone().fold(0.0, f64::max);
    largest + terms.map(|term| (term - largest).exp2()).sum::<f64>().log2()
}

/// An integer that sorts as `bits` does, for priority queues.
pub(super) fn key(bits: f64) -> i64 {
    (bits * GRID) as i64
}
