//! Sums and functions of symmetric tensors. Once their legs are arranged alike, those are of the flat arrays.

use tensorhlo_grammar::{Diagnostic, Expr, Label, Span};

use super::{Arrangement, Legs, Part, Symmetric, at, not_planar};
use crate::front::expression::{Lowering, Scaled};
use crate::front::statement::Result;
use crate::sparse::{Linked, Stored};
use crate::symmetry::Structure;
use crate::types::{DType, Dims};

impl<'a> Symmetric<'_, '_, 'a> {
    pub(super) fn arranged(
        &mut self,
        linked: Linked,
        Arrangement { labels, split }: &Arrangement,
        span: &Span,
    ) -> Result<Stored> {
        linked
            .arranged(self.dense.builder(), labels, *split, self.manner)
            .map_err(at(span))?
            .ok_or_else(|| not_planar(span))
    }

    /// The flat array of the sum. With `is_full`, it is not diagonal.
    pub(super) fn sum(
        &mut self,
        parts: Vec<Part<'a>>,
        wanted: &Arrangement,
        is_full: bool,
        span: &Span,
    ) -> Result<(Scaled<'a>, Structure)> {
        parts[1..].iter().try_for_each(|part| self.check_alike(&parts[0].legs, &part.legs))?;
        let arranged = parts
            .into_iter()
            .map(|part| Ok((self.arranged(part.linked, wanted, span)?, part.scalars)))
            .collect::<Result<Vec<_>>>()?;
        let is_full = is_full || arranged.iter().any(|(stored, _)| !stored.structure().is_diagonal());
        let (mut terms, mut structure) = (Vec::new(), None);
        for (mut stored, scalars) in arranged {
            if is_full {
                stored = self
                    .spelled_out(stored, span)?
                    .full(self.dense.builder(), DType::F32)
                    .map_err(at(span))?;
            }
            terms.push(
                scalars.times_flat(stored.factor(self.dense.builder()), stored.structure().parameters()),
            );
            structure = Some(stored.layout.structure);
        }
        Ok((self.dense.sum(terms)?, structure.expect("a sum has a term")))
    }

    pub(super) fn sum_as_first(&mut self, parts: Vec<Part<'a>>, span: &Span) -> Result<Part<'a>> {
        let (wanted, legs) = (parts[0].arrangement(), parts[0].legs.clone());
        let (sum, structure) = self.sum(parts, &wanted, false, span)?;
        Ok(Part::of_flat(sum, &structure, &wanted, legs))
    }

    /// `change` of the flat array of `part`.
    pub(super) fn on_flat(
        &mut self,
        part: Part<'a>,
        span: &Span,
        change: impl FnOnce(&mut Lowering<'_, 'a>, Scaled<'a>) -> Result<Scaled<'a>>,
    ) -> Result<Part<'a>> {
        let (wanted, legs) = (part.arrangement(), part.legs.clone());
        let (flat, structure) = self.sum(vec![part], &wanted, false, span)?;
        Ok(Part::of_flat(change(self.dense, flat)?, &structure, &wanted, legs))
    }

    pub(super) fn function(
        &mut self,
        argument: &'a Expr,
        is_linear: bool,
        span: &Span,
        function: impl FnOnce(&mut Lowering<'_, 'a>, Scaled<'a>) -> Result<Scaled<'a>>,
    ) -> Result<Part<'a>> {
        let part = self.part(argument, false)?;
        if !is_linear && !part.linked.tensor.structure().is_diagonal() {
            let help = "only `real` and `imag` apply to any; `expm`, `sqrtm` and `inverse` are functions of a matrix";
            return Err(Diagnostic::new(
                "a function of each element of a symmetric tensor needs a diagonal one",
            )
            .at(span)
            .help(help));
        }
        self.on_flat(part, span, function)
    }

    pub(super) fn antisymmetrized(
        &mut self,
        Part { linked, legs, scalars }: Part<'a>,
        [a, b]: &[Label; 2],
        span: &Span,
    ) -> Result<Part<'a>> {
        if legs[&a.id].space != legs[&b.id].space {
            return Err(self.mismatch(a.id, [&legs[&a.id], &legs[&b.id]]));
        }
        let labels = Dims::from_iter(linked.ends.iter().map(|end| end / 2));
        let stored = linked.tensor.stored(self.dense.builder()).map_err(at(span))?;
        let swapped =
            labels.iter().map(|id| if [a.id, b.id].contains(id) { a.id + b.id - id } else { *id }).collect();
        let [own, mut other] = [labels, swapped].map(|labels| Part {
            linked: Linked::new(stored.clone(), &labels),
            legs: legs.clone(),
            scalars: scalars.clone(),
        });
        other.scalars.negate();
        self.sum_as_first(vec![own, other], span)
    }
}

impl<'a> Part<'a> {
    /// The one that it has.
    fn arrangement(&self) -> Arrangement {
        Arrangement {
            labels: self.linked.ends.iter().map(|end| end / 2).collect(),
            split: self.linked.tensor.structure().split(),
        }
    }

    fn of_flat(mut flat: Scaled<'a>, structure: &Structure, wanted: &Arrangement, legs: Legs<'a>) -> Self {
        // Without legs, a sum comes as a scale.
        let scale = flat.tensor.is_none().then(|| flat.scale.take()).flatten();
        let (value, conj) = flat
            .tensor
            .take()
            .map(|own| (own.value, own.conj))
            .or(scale.map(|value| (value, false)))
            .expect("it is no literal");
        flat.legs.clear();
        Self {
            linked: Linked::new(Stored { conj, ..Stored::new(value, structure) }, &wanted.labels),
            legs,
            scalars: flat,
        }
    }
}
