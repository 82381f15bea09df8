//! The crossing tensor `τ`, whose spaces are those of the legs that it meets.

use foldhash::HashMap;
use tensorhlo_grammar::{CROSSING, Diagnostic, Expr, ExprKind, Indices, Label};

use super::{Leg, Part, Symmetric, at};
use crate::front::expression::Scaled;
use crate::front::statement::Result;
use crate::sparse::Linked;
use crate::symmetry::Space;
use crate::types::{Dims, Number};

/// Those of `expr`, if it is a crossing.
pub(super) fn labels(expr: &Expr) -> Option<&Indices> {
    match &expr.kind {
        ExprKind::Tensor(name, indices) if name.text == CROSSING => Some(indices),
        _ => None,
    }
}

/// True if the term `expr` has a crossing.
pub(super) fn occur_in(expr: &Expr) -> bool {
    let is_term = matches!(expr.kind, ExprKind::Product(_) | ExprKind::Conj(_) | ExprKind::Negate(_));
    labels(expr).is_some() || is_term && expr.children().iter().any(occur_in)
}

impl<'a> Symmetric<'_, '_, 'a> {
    /// The tensors of `crossings`, each of which may be conjugated, in a product with `others`.
    pub(super) fn crossings(
        &mut self,
        crossings: &[(&Indices, bool)],
        others: &[Part<'a>],
    ) -> Result<Vec<Part<'a>>> {
        // By label, the space that a leg must have to close its line.
        let mut wanted = HashMap::<usize, Space>::from_iter(
            others.iter().flat_map(|part| &part.legs).map(|(id, leg)| (*id, leg.space.dual())),
        );
        let mut spaces = vec![[const { None::<Space> }; 4]; crossings.len()];
        while let Some((own, [here, there], labels)) =
            crossings.iter().zip(&mut spaces).find_map(|((indices, _), own)| {
                let is_next = |line: &[usize; 2]| {
                    own[line[0]].is_none() && wanted.contains_key(&indices.labels[line[0]].id)
                };
                let line = [[0, 3], [3, 0], [1, 2], [2, 1]].into_iter().find(is_next)?;
                Some((own, line, &indices.labels))
            })
        {
            let space = wanted[&labels[here].id].clone();
            (own[here], own[there]) = (Some(space.clone()), Some(space.dual()));
            wanted.entry(labels[there].id).or_insert(space);
        }
        let part =
            |(&(Indices { labels, span, .. }, conj), spaces): (&(&Indices, bool), [Option<Space>; 4])| {
                let [Some(a), Some(b), ..] =
                    spaces.map(|space| if conj { space.map(|own| own.dual()) } else { space })
                else {
                    return Err(Diagnostic::new(
                        "a line through `τ` touches no tensor, so its space is unknown",
                    )
                    .at(span));
                };
                let (ids, dtype) =
                    (Dims::from_iter(labels.iter().map(|label| label.id)), self.dense.precision);
                let linked =
                    Linked::crossing(self.dense.builder(), dtype, &[b, a], &ids).map_err(at(span))?;
                let leg = |(space, label): (Space, &Label)| {
                    (label.id, Leg { space, owner: CROSSING, span: label.span.clone() })
                };
                let once = Vec::from_iter(
                    labels
                        .iter()
                        .filter(|label| ids.iter().filter(|id| **id == label.id).count() == 1)
                        .cloned(),
                );
                let legs = self.joined(linked.tensor.structure().legs().zip(labels).map(leg), &once)?;
                let linked = linked.closed(self.dense.builder(), self.manner).map_err(at(span))?;
                let part = Part { linked, legs, scalars: Scaled::literal(Number::ONE) };
                if conj { self.adjoint(part, span) } else { Ok(part) }
            };
        crossings.iter().zip(spaces).map(part).collect()
    }
}
