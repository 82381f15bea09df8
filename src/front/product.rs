//! Products: scalars are gathered, and the tensors are contracted in pairs, in a good order.

use std::sync::Arc;

use tensorhlo_grammar::{self as ast, Diagnostic, Expr, ExprKind, Label, LabelId};

use super::diagonal::scale_first;
use super::expression::{Legs, Lowering, Scaled};
use super::numbers::Gathered;
use super::statement::Result;
use crate::ir::{Factor, Function, Product, Value};
use crate::order::{self, Network, Order, Partial};
use crate::slicing;
use crate::types::{DType, Limits, Number};

/// A quarter of the exponents of `f32`.
const EXTREME: f64 = (1u64 << 32) as f64;

impl<'a> Lowering<'_, 'a> {
    pub fn product(&mut self, factors: &'a [Expr], open: &[Label]) -> Result<Scaled<'a>> {
        let gathered = self.gather_factors(factors)?;
        self.multiply_out(gathered, open)
    }

    pub fn multiply_out(&mut self, gathered: Gathered<'a>, open: &[Label]) -> Result<Scaled<'a>> {
        let Gathered { number, others: factors } = gathered;
        let mut product = Scaled::literal(Number::ONE);
        let (mut parts, mut names, mut divisors) = (Vec::new(), Vec::new(), Vec::new());
        // Literals whose product with the others no number holds.
        let mut late = Vec::new();
        if let Some(number) = number {
            self.scale_by(&mut product, &number);
            // The old value of a scalar target counts as a tensor.
            if number.tensor.is_some() {
                parts.push(number);
                names.push(self.statement.target.text.clone());
            }
        }
        for factor in &factors {
            let part = match &factor.kind {
                ExprKind::Call(ast::Function::Inv, divisor) if divisor.open.is_empty() => {
                    let value = self.expr(divisor)?;
                    // A reciprocal is rounded, and may overflow. So only `1/6` and `x/2` become coefficients.
                    let is_fraction = parts.is_empty() && product.scale.is_none();
                    let is_coefficient = |number: Number| {
                        let is_better = has_exact_reciprocal(number) || self.rounds_out_of_range(number);
                        is_fraction || is_better && DType::F64.is_in_range(product.coefficient / number)
                    };
                    if value.as_literal().is_some_and(is_coefficient) {
                        let operands = vec![Scaled::literal(product.coefficient), value];
                        product.coefficient =
                            self.apply(Function::Divide, operands, &divisor.span)?.coefficient;
                    } else {
                        divisors.push((value, &divisor.span));
                    }
                    continue;
                }
                ExprKind::Call(ast::Function::Inv, divisor)
                    if factors.iter().filter(|other| !other.open.is_empty()).count() == 1
                        && !factor.open.is_empty() =>
                {
                    divisors.push((self.expr(divisor)?, &divisor.span));
                    continue;
                }
                _ => self.expr(factor)?,
            };
            let part = match part.as_literal() {
                Some(number) if !parts.is_empty() && leave_range(product.coefficient, number) => {
                    late.push(number);
                    continue;
                }
                _ if !part.legs.is_empty() && part.has_telling_scalars() => {
                    self.with_scalars_applied(part)?
                }
                _ => part,
            };
            self.scale_by(&mut product, &part);
            if part.tensor.is_some() {
                parts.push(part);
                names.push(name(factor));
            }
        }
        product.legs = self.common_legs(&parts)?;
        product.is_target = parts.len() == 1 && parts[0].is_target;
        let mut tensors: Vec<Factor> = parts.into_iter().filter_map(|part| part.tensor).collect();
        let needs_double = tensors.len() > 1 && self.is_extreme(product.coefficient);
        if needs_double {
            for tensor in &mut tensors {
                tensor.value = self.with_precision(tensor.value, DType::F64);
            }
        }
        product.tensor = match tensors.len() {
            0 | 1 => tensors.pop(),
            _ => Some(self.network(tensors, names, &product.legs, open)?),
        };
        product = self.keep_only(product, open);
        if needs_double {
            product = self.with_scalars_applied(product)?;
            let precision = self.precision;
            for value in
                product.scale.iter_mut().chain(product.tensor.as_mut().map(|tensor| &mut tensor.value))
            {
                *value = self.with_precision(*value, precision);
            }
        }
        for coefficient in late {
            product = Scaled { coefficient, ..self.with_scalars_applied(product)? };
        }
        divisors.into_iter().try_fold(product, |x, (divisor, span)| {
            self.on_diagonals(vec![x, divisor], |this, operands| this.apply(Function::Divide, operands, span))
        })
    }

    /// True if `coefficient` spans so much of a narrow statement's range that the product of the tensors may leave that
    /// range without it, and so may a tensor with it. Such a product is taken in double precision.
    fn is_extreme(&self, coefficient: Number) -> bool {
        let size = coefficient.complex().norm();
        self.is_narrow() && size != 0.0 && !(EXTREME.recip()..=EXTREME).contains(&size)
    }

    /// `value` in the real type `precision`, or in its complex form.
    fn with_precision(&mut self, value: Value, precision: DType) -> Value {
        let builder = self.builder();
        builder.convert(value, precision.raise(builder.ty(value).dtype.kind()))
    }

    /// True if a narrow statement would round `number` to infinity, or to a subnormal number or 0.
    fn rounds_out_of_range(&self, number: Number) -> bool {
        let Limits { least, largest, .. } = self.precision.limits();
        self.is_narrow() && !(least..=largest).contains(&number.complex().norm())
    }

    /// Multiplies by the scalars of `part`.
    pub fn scale_by(&mut self, product: &mut Scaled, part: &Scaled) {
        product.coefficient = product.coefficient * part.coefficient;
        product.scale = match (product.scale, part.scale) {
            (Some(a), Some(b)) => Some(self.contract([a, b].map(|s| Factor::plain(s, 0)), &[]).value),
            (a, b) => a.or(b),
        };
    }

    fn network(
        &mut self,
        mut tensors: Vec<Factor>,
        tensor_names: Vec<String>,
        legs: &Legs,
        open: &[Label],
    ) -> Result<Factor> {
        let label_names = Vec::from_iter(self.statement.label_names.iter().cloned());
        let network = Network {
            tensors: tensors.iter().map(|tensor| tensor.labels.to_vec()).collect(),
            output: open.iter().map(|label| label.id).collect(),
            extents: (0..label_names.len()).map(|id| legs.get(&id).map_or(1, |leg| leg.extent)).collect(),
        };
        let dtypes = Vec::from_iter(tensors.iter().map(|tensor| self.builder().ty(tensor.value).dtype));
        let dtype = dtypes.into_iter().reduce(DType::promote).expect("a network has tensors");
        let diagonals = Vec::from_iter((0..tensors.len()).filter(|i| self.is_diagonal(&tensors[*i])));
        let order = self.order(&network, &diagonals, legs, dtype)?;
        let (mut partial, outer) = (Partial::new(&network), self.builder().location.clone());
        for pair in &order {
            let made = partial.contract(*pair);
            let kept = &partial.labels[made];
            let summed = Vec::from_iter(
                partial.labels[pair[0]].iter().copied().filter(|id| kept.binary_search(id).is_err()),
            );
            let labels = if summed.is_empty() { kept } else { &summed };
            self.builder().location =
                self.scope.source.at(labels.iter().filter_map(|id| Some(legs.get(id)?.span.clone())));
            tensors.push(self.contract(pair.map(|i| tensors[i].clone()), &partial.labels[made]));
        }
        self.builder().location = outer;
        self.builder().origin.products.push(Arc::new(Product { tensor_names, label_names, network, order }));
        Ok(tensors.swap_remove(tensors.len() - 1))
    }

    /// The order that the user has asked for, if any.
    pub fn given_order(&mut self, network: &Network) -> Result<Option<Order>> {
        if let Some(path) =
            self.scope.options.path.as_ref().filter(|path| order::tensors_in(path) == network.tensors.len())
        {
            self.scope.path_used = true;
            return order::follow(network, path).map(Some).map_err(Diagnostic::new);
        }
        Ok(self
            .statement
            .order
            .as_ref()
            .map(|labels| by_labels(network, labels.iter().map(|label| label.id))))
    }

    fn order(&mut self, network: &Network, diagonals: &[usize], legs: &Legs, dtype: DType) -> Result<Order> {
        if let Some(given) = self.given_order(network)? {
            return Ok(given);
        }
        let options = self.scope.options;
        let search = |network: &Network| {
            let cheapest =
                self.prefer_numbered(network, legs, order::search(network, options.search_seconds));
            match options.memory_limit {
                Some(limit) => {
                    slicing::reorder(network, cheapest, dtype, limit as f64, options.search_seconds)
                }
                None => cheapest,
            }
        };
        Ok(if diagonals.is_empty() { search(network) } else { scale_first(network, diagonals, search) })
    }

    /// Of equally cheap orders, the one that numbered labels ask for is the least surprising.
    fn prefer_numbered(&self, network: &Network, legs: &Legs, found: Order) -> Order {
        let numbers: Option<Vec<(i64, LabelId)>> =
            legs.keys().map(|id| Some((self.statement.label_names[*id].parse().ok()?, *id))).collect();
        let Some(mut numbers) = numbers.filter(|_| found.len() > 1) else { return found };
        numbers.sort_unstable();
        let written =
            by_labels(network, numbers.into_iter().filter(|(number, _)| *number > 0).map(|(_, id)| id));
        let cost = order::cost(network, &written);
        if cost.is_finite() && cost <= order::cost(network, &found) * (1.0 + 1e-12) { written } else { found }
    }

    /// A real factor becomes complex only where it meets a complex one.
    fn contract(&mut self, factors: [Factor; 2], open: &[LabelId]) -> Factor {
        let builder = self.builder();
        let dtype = builder.ty(factors[0].value).dtype.promote(builder.ty(factors[1].value).dtype);
        match factors.map(|factor| Factor { value: builder.convert(factor.value, dtype), ..factor }) {
            [x, diagonal] | [diagonal, x] if self.is_diagonal(&diagonal) => self.scale(x, diagonal, open),
            factors => {
                Factor { value: self.builder().contract(factors, open), labels: open.into(), conj: false }
            }
        }
    }
}

/// Joins the tensors that have each of `labels` in turn, and then the rest from left to right.
fn by_labels(network: &Network, labels: impl Iterator<Item = LabelId>) -> Order {
    let (mut partial, mut rest) = (Partial::new(network), Vec::from_iter(0..network.tensors.len()));
    for label in labels.map(Some).chain([None]) {
        let has = |tensor: &mut usize| label.is_none_or(|label| partial.labels[*tensor].contains(&label));
        let holders: Vec<usize> = rest.extract_if(.., has).collect();
        rest.extend(holders.into_iter().reduce(|a, b| partial.contract([a, b])));
    }
    partial.order
}

/// True if both numbers are in range, and their product is not.
fn leave_range(a: Number, b: Number) -> bool {
    DType::F64.is_in_range(a) && DType::F64.is_in_range(b) && !DType::F64.is_in_range(a * b)
}

/// True for powers of two that every element type can hold the reciprocal of.
fn has_exact_reciprocal(number: Number) -> bool {
    let x = number.complex();
    x.im == 0.0 && (-14..=14).any(|power| x.re.abs() == 2f64.powi(power))
}

/// What to call a factor in a picture.
pub(super) fn name(factor: &Expr) -> String {
    match &factor.kind {
        ExprKind::Tensor(name, _) => name.text.clone(),
        ExprKind::Negate(inner) => name(inner),
        ExprKind::Conj(inner) => name(inner) + "*",
        _ => "(…)".into(),
    }
}
