//! The crossing tensor `τ` of `@planar`. On dense tensors, `τ[a b; c d]` joins `a` to `d` and `b` to `c`.

use crate::ast::*;
use crate::{Diagnostic, labels};

/// For a statement whose labels are resolved: moves a value with crossings to [`Statement::crossed`], and leaves
/// one in which the two ends of each line through them have one label.
pub(crate) fn set_aside(statement: &mut Statement) -> Result<(), Diagnostic> {
    let mut has_any = false;
    statement.value.walk(&mut |expr| has_any |= labels_of(expr).is_some());
    if statement.mode == Mode::Tensor || !has_any {
        return Ok(());
    }
    exchange_adjoint_sides(&mut statement.value);
    statement.crossed = Some(statement.value.clone());
    remove(&mut statement.value)?;
    labels::resolve(statement)
}

fn labels_of(expr: &Expr) -> Option<&Indices> {
    if let ExprKind::Tensor(name, indices) = &expr.kind {
        (name.text == CROSSING).then_some(indices)
    } else {
        None
    }
}

/// A crossing has two legs on each side, so its adjoint needs no `;`.
fn exchange_adjoint_sides(expr: &mut Expr) {
    if let ExprKind::Tensor(name, indices) = &mut expr.kind
        && name.text == CROSSING
    {
        *indices = indices.for_codomain(2).into_owned();
    }
    expr.children_mut().iter_mut().for_each(exchange_adjoint_sides);
}

fn remove(expr: &mut Expr) -> Result<(), Diagnostic> {
    let open = Vec::from_iter(expr.open.iter().map(|label| label.id));
    while let Some(crossing) = take_crossing(expr) {
        let mut ends: Vec<LabelId> = crossing.labels.iter().map(|label| label.id).collect();
        if ends.len() != 4 {
            return Err(Diagnostic::new("the crossing `τ` has four labels").at(&crossing.span));
        }
        for line in [[0, 3], [1, 2]] {
            let [a, b] = line.map(|end| ends[end]);
            let (kept, gone) = if open.contains(&b) { (b, a) } else { (a, b) };
            if open.contains(&gone) || kept == gone {
                let message = "a line through `τ` touches no tensor in its term, so its size is unknown";
                return Err(Diagnostic::new(message).at(&crossing.span));
            }
            rename(expr, gone, kept);
            ends.iter_mut().filter(|id| **id == gone).for_each(|id| *id = kept);
        }
    }
    expr.children_mut().iter_mut().try_for_each(remove)
}

/// Puts 1 in the place of the first crossing of a term.
fn take_crossing(expr: &mut Expr) -> Option<Indices> {
    if is_bracket(expr) {
        return expr.children_mut().iter_mut().find_map(take_crossing);
    }
    let indices = labels_of(expr)?.clone();
    *expr = Expr::new(ExprKind::Literal(Literal::Integer(1)), expr.span.clone());
    Some(indices)
}

/// True if the labels within belong to the term around it.
fn is_bracket(expr: &Expr) -> bool {
    matches!(expr.kind, ExprKind::Conj(_) | ExprKind::Negate(_) | ExprKind::Product(_))
}

fn rename(expr: &mut Expr, from: LabelId, to: LabelId) {
    let is_seen = is_bracket(expr) || expr.open.iter().any(|label| label.id == from);
    let own = match &mut expr.kind {
        ExprKind::Tensor(_, indices) => &mut indices.labels[..],
        _ if !is_seen => return,
        ExprKind::Antisym(pairs, _) => pairs.as_flattened_mut(),
        _ => &mut [],
    };
    own.iter_mut().chain(&mut expr.open).filter(|label| label.id == from).for_each(|label| label.id = to);
    expr.children_mut().iter_mut().for_each(|child| rename(child, from, to));
}
