//! Numbers and lists, as MLIR spells them.

use std::fmt::Display;

use crate::types::{DType, Number, join};

pub(super) fn array(values: impl IntoIterator<Item = impl Display>) -> String {
    let values = join(values, ", ");
    if values.is_empty() { "array<i64>".into() } else { format!("array<i64: {values}>") }
}

pub(super) fn literal(number: Number, dtype: DType) -> String {
    match dtype.round(number) {
        Number::Integer(n) => n.to_string(),
        Number::Real(x) => float(x, dtype),
        Number::Complex(z) => format!("({}, {})", float(z.re, dtype.real()), float(z.im, dtype.real())),
    }
}

/// MLIR wants a decimal point in every float, and has no word for infinity or NaN.
fn float(x: f64, dtype: DType) -> String {
    let text = Number::Real(x).show(dtype, None);
    match dtype {
        _ if text.contains('.') => text,
        _ if x.is_finite() => text.replace('e', ".0e"),
        DType::F64 => format!("{:#018X}", x.to_bits()),
        DType::F32 => format!("{:#010X}", (x as f32).to_bits()),
        DType::F16 => format!("{:#06X}", half::f16::from_f64(x).to_bits()),
        _ => format!("{:#06X}", half::bf16::from_f64(x).to_bits()),
    }
}
