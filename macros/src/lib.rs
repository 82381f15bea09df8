//! The `tensor!` macro of tensorhlo. It rewrites its tokens as text for the shared grammar, reports that
//! grammar's errors at the tokens, and emits one call.

mod aliases;
mod emit;
mod string_form;
mod transcribe;

use proc_macro::TokenStream;

/// Evaluates index notation.
///
/// | form | value |
/// |---|---|
/// | `tensor!([i, j] := a[i, k] * b[k, j])` | `Result<Tensor>`; a name may stand before `[i, j]` |
/// | `tensor!(x[i] * y[i])` | `Result<Tensor>` of rank 0 |
/// | `tensor!(c[i, j] += alpha * a[j, i])`, also `=` and `-=` | `Result<()>`; `c` is written |
/// | `tensor! { t[i] := …; e = …; return t, e }` | `Result<(Tensor, Tensor)>`; the block is one program |
/// | `tensor!(u[a, k], s[k, l], v[l, b] := svd(x[a, b]; rank = n))` | `Result<(Tensor, Tensor, Tensor)>` |
/// | `tensor!(@planar [a; b] := x[a c; d] * y[d; b c])` | for symmetric tensors whose legs do not cross, or only at a `τ` |
/// | `tensor!("[s', s] := U'[s'; k] * A₁[k; s]", "A₁" = &a1)` | the same, for text that Rust cannot take as tokens |
///
/// Whatever stands before a pair of label brackets is a Rust expression: `env.left[n + 1][i, k]`,
/// `m.t()[i, j]`. It may give a `Tensor` or an `ndarray` array, and is borrowed. A factor without labels is a
/// Rust number; put it in braces if it ends in brackets or has operators of its own: `{coef[n]} * a[i]`.
///
/// In the string form, a name is the Rust expression that it spells, unless it is bound after the string.
///
/// Mistakes in the labels are compile errors. Mistakes in the shapes are run-time errors, and leave every target
/// as it was.
#[proc_macro]
pub fn tensor(input: TokenStream) -> TokenStream {
    let input = proc_macro2::TokenStream::from(input);
    let transcript = string_form::read(&input).unwrap_or_else(|| Ok(transcribe::Transcript::new(input)));
    transcript
        .and_then(|transcript| emit::call(&transcript))
        .unwrap_or_else(|error| emit::compile_errors(&error))
        .into()
}
