//! The bounds on a program. They lie far above real use, and keep the compiler's stack and memory in hand.

use crate::{Diagnostic, Span};

/// The bytes of a program's text.
pub const MAX_SOURCE: usize = 4 << 20;
/// The axes of a tensor.
pub const MAX_RANK: usize = 1024;
/// How often a program may name a tensor or a scalar.
pub(crate) const MAX_TENSORS: usize = 50_000;
/// Of brackets and powers, over which every pass recurses.
pub(crate) const MAX_NESTING: usize = 64;

pub(crate) fn check_source(text: &str) -> Result<(), Diagnostic> {
    if text.len() <= MAX_SOURCE {
        return Ok(());
    }
    Err(Diagnostic::new(format!("the program is longer than the limit of {} MiB", MAX_SOURCE >> 20)))
}

pub(crate) fn too_deep(at: Span) -> Diagnostic {
    Diagnostic::new(format!("brackets or powers are nested more than {MAX_NESTING} deep")).at(&at)
}

pub(crate) fn too_many_tensors(at: Span) -> Diagnostic {
    Diagnostic::new(format!("the program has more than {MAX_TENSORS} tensors and scalars")).at(&at)
}

pub(crate) fn too_many_labels(at: Span) -> Diagnostic {
    Diagnostic::new(format!("a tensor has more than {MAX_RANK} labels")).at(&at)
}
