//! Products: scalars are gathered, and the tensors are contracted in pairs, in a good order.

use tensorhlo_grammar::{Diagnostic, Expr, ExprKind, Label, LabelId};

use super::expression::{Legs, Lowering, Scaled};
use super::statement::Result;
use crate::ir::Factor;
use crate::order::{self, Network, Partial};
use crate::types::Number;

impl<'a> Lowering<'_, 'a> {
    pub fn product(&mut self, factors: &'a [Expr], open: &[Label]) -> Result<Scaled<'a>> {
        let mut product = Scaled::literal(Number::ONE);
        let mut parts = Vec::new();
        for factor in factors {
            let part = if let ExprKind::Reciprocal(divisor) = &factor.kind {
                // Dividing what there is keeps `3/10` exact, where `3 * (1/10)` is not.
                let (numerator, value) =
                    (std::mem::replace(&mut product.coefficient, Number::ONE), self.expr(divisor)?);
                self.divide(numerator, value, &divisor.span)?
            } else {
                self.expr(factor)?
            };
            product.coefficient = product.coefficient * part.coefficient;
            product.scale = match (product.scale, part.scale) {
                (Some(a), Some(b)) => Some(self.contract([a, b].map(|s| Factor::plain(s, 0)), &[]).value),
                (a, b) => a.or(b),
            };
            if part.tensor.is_some() {
                parts.push(part);
            }
        }
        product.legs = self.common_legs(&parts)?;
        product.is_target = parts.len() == 1 && parts[0].is_target;
        let mut tensors: Vec<Factor> = parts.into_iter().filter_map(|part| part.tensor).collect();
        product.tensor = match tensors.len() {
            0 | 1 => tensors.pop(),
            _ => Some(self.network(tensors, &product.legs, open)?),
        };
        Ok(product)
    }

    fn network(&mut self, mut tensors: Vec<Factor>, legs: &Legs, open: &[Label]) -> Result<Factor> {
        let extent = |id| legs.get(&id).map_or(1, |leg| leg.extent);
        let network = Network {
            tensors: tensors.iter().map(|tensor| tensor.labels.to_vec()).collect(),
            output: open.iter().map(|label| label.id).collect(),
            extents: (0..self.statement.label_names.len()).map(extent).collect(),
        };
        let order = match &self.scope.options.path {
            Some(path) if order::tensors_in(path) == tensors.len() => {
                self.scope.path_used = true;
                order::follow(&network, path).map_err(Diagnostic::new)?
            }
            _ => order::search(&network, None),
        };
        self.builder().paths.push(order::to_path(&order));
        let mut partial = Partial::new(&network);
        for pair in order {
            let made = partial.contract(pair);
            tensors.push(self.contract(pair.map(|i| tensors[i].clone()), &partial.labels[made]));
        }
        Ok(tensors.swap_remove(tensors.len() - 1))
    }

    /// A real factor becomes complex only where it meets a complex one.
    fn contract(&mut self, factors: [Factor; 2], open: &[LabelId]) -> Factor {
        let builder = self.builder();
        let dtype = builder.ty(factors[0].value).dtype.promote(builder.ty(factors[1].value).dtype);
        let factors = factors.map(|factor| Factor { value: builder.convert(factor.value, dtype), ..factor });
        Factor { value: builder.contract(factors, open), labels: open.into(), conj: false }
    }
}
