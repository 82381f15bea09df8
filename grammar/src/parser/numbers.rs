//! Numbers, as they are typed or pasted, and the names that stand for numbers.

use unicode_normalization::UnicodeNormalization;

use super::Result;
use crate::Diagnostic;
use crate::ast::{Literal, Span};

/// What the grammar's `dash` takes for a minus beside `-`: the minus sign, hyphens, and the en dash.
pub(super) const DASHES: [char; 4] = ['\u{2212}', '\u{2010}', '\u{2011}', '\u{2013}'];

/// The value of a name that stands for a number.
pub(super) fn constant(name: &str) -> Option<Literal> {
    match name {
        "im" => Some(Literal::ImaginaryUnit),
        "π" | "pi" => Some(Literal::Real(std::f64::consts::PI)),
        _ => None,
    }
}

/// The value of a name that stands for a number only in a setting, as in `p=Inf`.
pub(super) fn setting_constant(name: &str) -> Option<Literal> {
    match name {
        "true" => Some(Literal::Integer(1)),
        "false" => Some(Literal::Integer(0)),
        "Inf" => Some(Literal::Real(f64::INFINITY)),
        _ => None,
    }
}

/// Reads `1_000` and `9.11e−31`, and the superscript of `10⁻³¹`.
pub(super) fn number(text: &str, span: &Span) -> Result<Literal> {
    // The compatibility form of a superscript is the plain character.
    let digits = String::from_iter(text.nfkc()).replace('_', "").replace(DASHES, "-");
    match (digits.parse(), digits.parse::<f64>()) {
        (Ok(integer), _) => Ok(Literal::Integer(integer)),
        (_, Ok(real)) if real.is_finite() => Ok(Literal::Real(real)),
        _ => Err(Diagnostic::new(format!("`{text}` is too large for an f64")).at(span)),
    }
}

/// For `1f-3` and `1.0d-3`, which are one number in Julia or Fortran, but could also be a product and a difference.
pub(super) fn foreign_exponent(text: &str, span: &Span) -> Diagnostic {
    let letters = ['f', 'd', 'D'];
    let with_e = text.replace(letters, "e");
    let with_product = text.replace(letters, &format!("*{}", text.trim_matches(|c| !letters.contains(&c))));
    Diagnostic::new(format!("`{text}` could be one number, or hold a name"))
        .at(span)
        .help(format!("write `{with_e}` for the number, or `{with_product}`"))
}
