//! Products of symmetric tensors.

use std::sync::Arc;

use tensorhlo_grammar::{self as ast, Expr, ExprKind};

use super::{Part, Symmetric, at, crossings, not_planar};
use crate::front::expression::Scaled;
use crate::front::numbers::Gathered;
use crate::front::product::name;
use crate::front::statement::Result;
use crate::ir::{Function, Product};
use crate::order::Network;
use crate::sparse::{self, Linked, Sparse};
use crate::types::Number;

/// The factors of a product, each with whether it is conjugated. With `flattens`, they are taken out of their brackets.
fn gather<'a>(
    factors: impl IntoIterator<Item = &'a Expr>,
    conj: bool,
    flattens: bool,
    all: &mut Vec<(&'a Expr, bool)>,
    sign: &mut Scaled,
) {
    for factor in factors {
        match &factor.kind {
            ExprKind::Product(_) | ExprKind::Conj(_) | ExprKind::Negate(_) if flattens => {
                if let ExprKind::Negate(_) = factor.kind {
                    sign.negate();
                }
                gather(factor.children(), conj != matches!(factor.kind, ExprKind::Conj(_)), true, all, sign);
            }
            _ => all.push((factor, conj)),
        }
    }
}

impl<'a> Symmetric<'_, '_, 'a> {
    pub(super) fn product(&mut self, factors: &'a [Expr], whole: &'a Expr, conj: bool) -> Result<Part<'a>> {
        let (mut scalars, mut all, span) = (Scaled::literal(Number::ONE), Vec::new(), &whole.span);
        // The spaces of a crossing come from its neighbours, wherever those stand.
        let has_crossing = self.dense.statement.crossed.is_some() && crossings::occur_in(whole);
        let Gathered { number, others } = self.dense.gather_factors(factors)?;
        if let Some(number) = number {
            let number = self.scalar(number, conj)?;
            self.dense.scale_by(&mut scalars, &number);
        }
        gather(others, conj, has_crossing, &mut all, &mut scalars);
        let (mut parts, mut names, mut divisors, mut crossings) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (factor, conj) in all {
            if let Some(indices) = crossings::labels(factor).filter(|_| has_crossing) {
                crossings.push((indices, conj));
            } else if !factor.open.is_empty()
                || matches!(factor.kind, ExprKind::Tensor(..))
                    && self.dense.scope.symmetry_of(factor) == Some(self.symmetry)
            {
                let mut part = self.part(factor, conj)?;
                if !factor.open.is_empty() && part.scalars.has_telling_scalars() {
                    part = self.on_flat(part, span, |dense, x| dense.with_scalars_applied(x))?;
                }
                parts.push(part);
                names.push(name(factor));
            } else {
                let divisor = if let ExprKind::Call(ast::Function::Inv, divisor) = &factor.kind {
                    Some(self.dense.expr(divisor)?)
                } else {
                    None
                };
                // A reciprocal may overflow where the quotient does not.
                let divisor = divisor.filter(|divisor| divisor.as_literal().is_none());
                let is_divisor = divisor.is_some();
                let x = divisor.map_or_else(|| self.dense.expr(factor), Ok)?;
                let x = self.scalar(x, conj)?;
                if is_divisor { divisors.push(x) } else { self.dense.scale_by(&mut scalars, &x) }
            }
        }
        parts.extend(self.crossings(&crossings, &parts)?);
        names.resize(parts.len(), "τ".into());
        parts.iter().for_each(|part| self.dense.scale_by(&mut scalars, &part.scalars));
        scalars.is_target = parts.len() == 1 && parts[0].scalars.is_target;
        let legs = self.joined(parts.iter().flat_map(|part| part.legs.clone()), &whole.open)?;
        let stays_diagonal =
            legs.len() == 2 && parts.iter().all(|part| part.linked.tensor.structure().is_diagonal());
        let mut tensors = Vec::new();
        for Part { mut linked, .. } in parts {
            if let Sparse::Stored(stored) = &mut linked.tensor
                && !stays_diagonal
            {
                *stored = self.spelled_out(stored.clone(), span)?;
            }
            tensors.push(linked);
        }
        let part = Part { linked: self.network(tensors, names, whole)?, legs, scalars };
        divisors.into_iter().try_fold(part, |part, divisor| {
            self.on_flat(part, span, |dense, x| dense.apply(Function::Divide, vec![x, divisor], span))
        })
    }

    /// `x`, which has no legs, or with `conj` its conjugate, as a coefficient and a scale.
    fn scalar(&mut self, x: Scaled<'a>, conj: bool) -> Result<Scaled<'a>> {
        let x = if conj { self.dense.conj(x) } else { x };
        if x.tensor.is_none() {
            return Ok(x);
        }
        Ok(Scaled::of(self.dense.materialize(x)?, Default::default()))
    }

    fn network(
        &mut self,
        mut tensors: Vec<Linked>,
        tensor_names: Vec<String>,
        whole: &Expr,
    ) -> Result<Linked> {
        if tensors.len() == 1 {
            return Ok(tensors.remove(0));
        }
        let label_names = Vec::from_iter(self.dense.statement.label_names.iter().cloned());
        let (mut extents, mut labels) = (vec![1; label_names.len()], Vec::new());
        for Linked { tensor, ends, .. } in &tensors {
            ends.iter().zip(tensor.structure().shape()).for_each(|(end, extent)| extents[end / 2] = *extent);
            labels.push(ends.iter().filter(|end| !ends.contains(&(*end ^ 1))).map(|end| end / 2).collect());
        }
        let network =
            Network { tensors: labels, output: whole.open.iter().map(|label| label.id).collect(), extents };
        let order = self.dense.given_order(&network)?.unwrap_or_else(|| {
            sparse::search(
                &Vec::from_iter(&tensors),
                self.manner,
                &self.outline,
                &network,
                self.dense.scope.options.search_seconds,
            )
        });
        let mut tensors = Vec::from_iter(tensors.into_iter().map(Some));
        for pair in &order {
            let [a, b] = pair.map(|i| tensors[i].take().expect("an order uses each tensor once"));
            let product =
                a.contract(self.dense.builder(), b, self.manner, &self.outline).map_err(at(&whole.span))?;
            tensors.push(Some(product.ok_or_else(|| not_planar(&whole.span))?));
        }
        self.dense.builder().origin.products.push(Arc::new(Product {
            tensor_names,
            label_names,
            network,
            order,
        }));
        Ok(tensors.pop().flatten().expect("the last step is the product"))
    }
}
