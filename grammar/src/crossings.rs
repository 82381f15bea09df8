//! The crossing tensor `τ` of `@planar`. On dense tensors, `τ[a b; c d]` joins `a` to `d` and `b` to `c`.

use crate::Diagnostic;
use crate::ast::*;

/// Replaces each crossing by giving the two ends of each of its lines one label.
/// True if there was any.
pub(crate) fn remove(statement: &mut Statement) -> Result<bool, Diagnostic> {
    let mut has_any = false;
    let open = statement.indices.as_ref().map_or(0, |indices| indices.labels.len());
    for term in statement.value.terms_mut() {
        while let Some(crossing) = take_crossing(term) {
            has_any = true;
            let mut ends: Vec<LabelId> = crossing.labels.iter().map(|label| label.id).collect();
            if ends.len() != 4 {
                return Err(Diagnostic::new("the crossing `τ` has four labels").at(&crossing.span));
            }
            for line in [[0, 3], [1, 2]] {
                let [a, b] = line.map(|end| ends[end]);
                // The target's labels have the lowest numbers, so they are the ones that stay.
                let (kept, gone) = (a.min(b), a.max(b));
                if gone < open || kept == gone {
                    return Err(Diagnostic::new(
                        "a line through `τ` touches no tensor, so its size is unknown",
                    )
                    .at(&crossing.span));
                }
                rename(term, gone, kept);
                ends.iter_mut().filter(|id| **id == gone).for_each(|id| *id = kept);
            }
        }
    }
    Ok(has_any)
}

/// Puts 1 in the place of the first crossing of a term.
fn take_crossing(expr: &mut Expr) -> Option<Indices> {
    match &expr.kind {
        ExprKind::Tensor(name, indices) if name.text == CROSSING => {
            let indices = indices.clone();
            expr.kind = ExprKind::Literal(Literal::Integer(1));
            Some(indices)
        }
        ExprKind::Conj(_) | ExprKind::Negate(_) | ExprKind::Product(_) => {
            expr.children_mut().iter_mut().find_map(take_crossing)
        }
        _ => None,
    }
}

fn rename(expr: &mut Expr, from: LabelId, to: LabelId) {
    if let ExprKind::Tensor(_, indices) = &mut expr.kind {
        indices.labels.iter_mut().filter(|label| label.id == from).for_each(|label| label.id = to);
    }
    expr.children_mut().iter_mut().for_each(|child| rename(child, from, to));
}
