//! Arithmetic on the vectors of a Krylov solver.
//!
//! They are flat, and scaled so that the plain inner product is that of the tensors. Their programs then depend on
//! nothing but their length.

use crate::types::{DType, Number, c128};
use crate::{Error, Result, Tensor, tensor};

/// The logarithm of a factor that every element type can hold.
const SAFE_LOG: f64 = 80.0;
/// The logarithm of a factor that takes any `f64` but 0 out of range.
const LOG_OF_RANGE: f64 = 1500.0;

/// A vector as its length and a unit vector.
pub(super) struct Normalized {
    pub unit: Tensor,
    pub length: f64,
}

/// What Gram-Schmidt has taken out of a vector.
pub(super) struct Projection {
    /// With each vector of the basis.
    pub overlaps: Vec<c128>,
    /// The norm of what is left; 0 if the vector lies in the span, as far as rounding can tell.
    pub remainder: f64,
}

/// The relative spacing of the numbers in `vector`.
pub(super) fn epsilon(vector: &Tensor) -> f64 {
    match vector.dtype().real() {
        DType::F16 => half::f16::EPSILON.into(),
        DType::BF16 => half::bf16::EPSILON.into(),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

pub(super) fn inner(a: &Tensor, b: &Tensor) -> Result<c128> {
    tensor!(conj(a[i]) * b[i])?.item()
}

/// True if the squares of a vector of this length are far from overflow and underflow.
fn is_moderate(length: f64, vector: &Tensor) -> bool {
    let least = epsilon(vector).powi(2);
    (least..least.recip()).contains(&length)
}

pub(super) fn norm(vector: &Tensor) -> Result<f64> {
    let mut length = inner(vector, vector)?.re.sqrt();
    if !is_moderate(length, vector) {
        length = vector.cast(vector.dtype().promote(DType::F64))?.norm()?.item()?;
    }
    if !length.is_finite() {
        return Err(Error::Argument("a Krylov solver has met NaN or an infinite number".into()));
    }
    Ok(length)
}

/// The norm of a short list of numbers.
pub(super) fn norm_of(numbers: &[c128]) -> f64 {
    numbers.iter().fold(0.0, |sum, number| number.norm().hypot(sum))
}

/// `None` for a `length` of 0.
pub(super) fn normalized(vector: &Tensor, length: f64) -> Result<Option<Normalized>> {
    if length == 0.0 {
        return Ok(None);
    }
    if is_moderate(length, vector) {
        return Ok(Some(Normalized { unit: scaled(length.recip().into(), vector)?, length }));
    }
    // The reciprocal may be out of range, and a subnormal length has few digits.
    let root = length.sqrt().recip();
    let near_unit = scaled(root.into(), &scaled(root.into(), vector)?)?;
    let correction = norm(&near_unit)?;
    Ok(Some(Normalized { unit: scaled(correction.recip().into(), &near_unit)?, length: length * correction }))
}

/// A real weight leaves a real vector real.
fn number(weight: c128) -> Number {
    if weight.im == 0.0 { Number::Real(weight.re) } else { Number::Complex(weight) }
}

pub(super) fn add(sum: &mut Tensor, weight: c128, vector: &Tensor) -> Result<()> {
    let weight = number(weight);
    let dtype = sum.dtype().promote(vector.dtype()).raise(weight.dtype().kind());
    if dtype != sum.dtype() {
        *sum = sum.cast(dtype)?;
    }
    tensor!(sum[i] += weight * vector[i])
}

pub(super) fn scaled(weight: c128, vector: &Tensor) -> Result<Tensor> {
    let weight = number(weight);
    tensor!([i] := weight * vector[i])
}

/// `exp(log)·vector`, also where the factor alone is out of range.
pub(super) fn scaled_by_exp(log: f64, vector: Tensor) -> Result<Tensor> {
    let log = log.clamp(-LOG_OF_RANGE, LOG_OF_RANGE);
    let count = (log.abs() / SAFE_LOG).ceil();
    (0..count as usize).try_fold(vector, |vector, _| scaled((log / count).exp().into(), &vector))
}

/// `Σ weights[k]·vectors[k]`, over the shorter of the two lists, which must not be empty.
pub(super) fn combination(vectors: &[Tensor], weights: &[c128]) -> Result<Tensor> {
    let mut sum = scaled(weights[0], &vectors[0])?;
    for (vector, weight) in vectors.iter().zip(weights).skip(1) {
        add(&mut sum, *weight, vector)?;
    }
    Ok(sum)
}

/// Takes the orthonormal `basis` out of `vector`, by modified Gram-Schmidt with reorthogonalization.
pub(super) fn orthogonalize(vector: &mut Tensor, basis: &[&Tensor]) -> Result<Projection> {
    let mut overlaps = vec![c128::ZERO; basis.len()];
    let mut take_out_last = |vector: &mut Tensor, count: usize| {
        let mut taken = 0f64;
        for (overlap, unit) in overlaps.iter_mut().zip(basis).rev().take(count) {
            let more = inner(unit, vector)?;
            add(vector, -more, unit)?;
            *overlap += more;
            taken = taken.hypot(more.norm());
        }
        Ok::<_, Error>(taken)
    };
    // For a Hermitian map, the last two hold nearly all of it.
    take_out_last(vector, 2)?;
    // A pass that takes away more than it leaves also leaves rounding errors along the basis, and is repeated.
    for _ in 0..3 {
        let taken = take_out_last(vector, basis.len())?;
        let remainder = norm(vector)?;
        if remainder > taken || remainder == 0.0 {
            return Ok(Projection { overlaps, remainder });
        }
    }
    Ok(Projection { overlaps, remainder: 0.0 })
}

/// `vector` over its norm, unless it is 0.
pub(super) fn unit_or_zero(vector: Tensor) -> Result<Tensor> {
    Ok(normalized(&vector, norm(&vector)?)?.map_or(vector, |normalized| normalized.unit))
}

/// The part of `vector` that is orthogonal to `basis`, unless that is 0.
pub(super) fn part_beside(mut vector: Tensor, basis: &[Tensor]) -> Result<Option<Normalized>> {
    let Projection { remainder, .. } = orthogonalize(&mut vector, &Vec::from_iter(basis))?;
    normalized(&vector, remainder)
}
