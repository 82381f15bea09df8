//! The spaces that labels stand for, and the errors where they do not match.

use std::collections::BTreeMap;

use tensorhlo_grammar::{Diagnostic, Label, LabelId, Span};

use super::Symmetric;
use crate::front::expression::quoted;
use crate::front::statement::Result;
use crate::symmetry::Space;

pub(super) type Legs<'a> = BTreeMap<LabelId, Leg<'a>>;

/// The space that a label stands for, and the operand that says so.
#[derive(Clone)]
pub(super) struct Leg<'a> {
    pub space: Space,
    pub owner: &'a str,
    pub span: Span,
}

impl<'a> Symmetric<'_, '_, 'a> {
    /// The `open` ones of `legs`. Each of the others must meet one with the dual space.
    pub(super) fn joined(
        &self,
        all: impl IntoIterator<Item = (LabelId, Leg<'a>)>,
        open: &[Label],
    ) -> Result<Legs<'a>> {
        let (mut legs, is_open) = (Legs::new(), |id: LabelId| open.iter().any(|label| label.id == id));
        let unpaired = |id: LabelId, span: &Span| {
            let message = format!(
                "label `{}` must join two legs or stay open on one",
                self.dense.statement.label_names[id]
            );
            Diagnostic::new(message)
                .at(span)
                .help("diagonals, batch labels and sums along one leg would break the symmetry")
        };
        for (id, leg) in all {
            match legs.remove(&id) {
                None => _ = legs.insert(id, leg),
                Some(_) if is_open(id) => return Err(unpaired(id, &leg.span)),
                Some(first) if first.space == leg.space.dual() => {}
                Some(first) => return Err(self.not_dual(id, [&first, &leg])),
            }
        }
        legs.iter()
            .find(|(id, _)| !is_open(**id))
            .map(|(id, leg)| unpaired(*id, &leg.span))
            .map_or(Ok(legs), Err)
    }

    pub(super) fn check_alike(&self, first: &Legs, other: &Legs) -> Result<()> {
        let differing = first.iter().zip(other.values()).find(|((_, a), b)| a.space != b.space);
        differing.map_or(Ok(()), |((id, a), b)| Err(self.mismatch(*id, [a, b])))
    }

    fn not_dual(&self, id: LabelId, legs: [&Leg; 2]) -> Diagnostic {
        let [first, second] = legs.map(|leg| format!("{} in {}", leg.space, quoted(leg.owner)));
        let name = &self.dense.statement.label_names[id];
        Diagnostic::new(format!("label `{name}` must join a space to its dual, but has {first} and {second}"))
            .at(&legs[1].span)
            .at(&legs[0].span)
            .help("a leg after the `;` has the dual of its space, and `conj` takes the dual of each")
    }

    pub(super) fn mismatch(&self, id: LabelId, legs: [&Leg; 2]) -> Diagnostic {
        let [first, second] = legs.map(|leg| format!("{} in {}", leg.space, quoted(leg.owner)));
        let message =
            format!("label `{}` has the space {first} but {second}", self.dense.statement.label_names[id]);
        Diagnostic::new(message).at(&legs[1].span).at(&legs[0].span)
    }
}
