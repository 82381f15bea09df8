//! Diagonal tensors. Here one is a factor with two labels on a vector, and it stays so for as long as it can.

use tensorhlo_grammar::{Diagnostic, LabelId, Span};

use super::expression::{Lowering, Scaled};
use super::statement::Result;
use crate::ir::Factor;
use crate::order::{Network, Order, Partial};
use crate::types::{DType, Dims, Number, Type, volume};

impl<'a> Lowering<'_, 'a> {
    pub fn is_diagonal(&self, factor: &Factor) -> bool {
        factor.labels.len() > self.scope.builder.ty(factor.value).rank()
    }

    pub fn dense(&mut self, factor: Factor) -> Factor {
        if self.is_diagonal(&factor) {
            Factor { value: self.builder().diagonal_matrix(factor.value), ..factor }
        } else {
            factor
        }
    }

    /// `compute` on `parts`. If those that are not scalars are all diagonal, it sees only their diagonals.
    pub fn on_diagonals(
        &mut self,
        mut parts: Vec<Scaled<'a>>,
        compute: impl FnOnce(&mut Self, Vec<Scaled<'a>>) -> Result<Scaled<'a>>,
    ) -> Result<Scaled<'a>> {
        let mut tensors =
            parts.iter().filter(|part| !part.legs.is_empty()).flat_map(|part| &part.tensor).peekable();
        if tensors.peek().is_none() || !tensors.all(|tensor| self.is_diagonal(tensor)) {
            return compute(self, parts);
        }
        let legs = self.common_legs(&parts)?;
        let labels = Dims::from_iter(legs.keys().copied());
        for part in parts.iter_mut().filter(|part| !part.legs.is_empty()) {
            part.legs.remove(&labels[1]);
            part.tensor.iter_mut().for_each(|tensor| tensor.labels = labels[..1].into());
        }
        let result = compute(self, parts)?;
        Ok(Scaled { tensor: result.tensor.map(|tensor| Factor { labels, ..tensor }), legs, ..result })
    }

    /// Refuses a sum of scalars and diagonal tensors. A function of it would act off the diagonal too, unlike one of
    /// the diagonal tensor alone.
    pub fn check_no_scalar_beside_diagonal(&self, terms: &[Scaled<'a>], span: &Span) -> Result<()> {
        let (scalars, tensors): (Vec<_>, Vec<_>) = terms.iter().partition(|term| term.legs.is_empty());
        let is_diagonal =
            |term: &&Scaled| term.tensor.as_ref().is_some_and(|tensor| self.is_diagonal(tensor));
        if !scalars.is_empty() && self.common_legs(terms)?.len() == 2 && tensors.iter().all(is_diagonal) {
            return Err(scalar_beside_diagonal(
                span,
                "write `S[k,l] + c*ones(n,n)[k,l]`, or in Rust take `s.to_dense()` first",
            ));
        }
        Ok(())
    }

    /// In a sum with a diagonal tensor, `I(n)` is diagonal too, so that `S[k,l] + c*I(n)[k,l]` stays so.
    pub fn identities_as_diagonals(&mut self, terms: &mut [Scaled<'a>]) {
        if !terms.iter().flat_map(|term| &term.tensor).any(|tensor| self.is_diagonal(tensor)) {
            return;
        }
        let builder = self.builder();
        for tensor in terms.iter_mut().flat_map(|term| &mut term.tensor) {
            let Type { dtype, shape } = builder.ty(tensor.value).clone();
            if let [size, _] = shape[..] {
                let identity = builder.identity(DType::I64, size);
                if tensor.value == builder.convert(identity, dtype) {
                    tensor.value = builder.constant(Number::ONE, Type::new(dtype, &[size]));
                }
            }
        }
    }

    /// The product of `x` and a `diagonal` of the same type, which scales one axis of it.
    pub fn scale(&mut self, mut x: Factor, diagonal: Factor, open: &[LabelId]) -> Factor {
        let shared = diagonal.labels.iter().copied().find(|label| x.labels.contains(label));
        let (along, mut same) = (shared.unwrap_or(diagonal.labels[0]), diagonal.labels.clone());
        let are_both_diagonal = self.is_diagonal(&x) && shared.is_some();
        if are_both_diagonal {
            same.extend(std::mem::replace(&mut x.labels, Dims::from_elem(along, 1)));
        }
        let (x, merge) = (self.dense(x), |label: &LabelId| if same.contains(label) { along } else { *label });
        // Scaling comes first even before a trace, since a derivative may need what lies off the diagonal.
        let axes = Dims::from_iter(x.labels.iter().copied().chain(shared.is_none().then_some(along)));
        let builder = self.builder();
        let value = builder.contract([x, Factor { labels: Dims::from_elem(along, 1), ..diagonal }], &axes);
        let (scaled, merged) = (
            Factor { value, labels: axes.iter().map(merge).collect(), conj: false },
            Dims::from_iter(open.iter().map(merge)),
        );
        let distinct = Dims::from_iter(indexmap::IndexSet::<usize>::from_iter(merged.iter().copied()));
        let reduced = builder.reduce(scaled, &distinct);
        if are_both_diagonal && open.len() == 2 {
            return Factor { labels: open.into(), ..reduced };
        }
        let extents = builder.ty(reduced.value).shape.clone();
        let shape = Dims::from_iter(
            merged.iter().filter_map(|label| Some(extents[reduced.labels.iter().position(|l| l == label)?])),
        );
        let mut spread = builder.embed(reduced, &merged, &shape);
        if merged.len() > distinct.len() {
            spread.labels = open.into();
        } else {
            spread
                .labels
                .iter_mut()
                .for_each(|label| *label = open[merged.iter().position(|l| l == label).unwrap_or_default()]);
        }
        spread
    }
}

/// The error for a scalar that is added to a diagonal tensor. `everywhere` says how to add it to every element.
pub(super) fn scalar_beside_diagonal(span: &Span, everywhere: &str) -> Diagnostic {
    Diagnostic::new("a scalar could be added to the diagonal of a diagonal tensor, or to every element of its dense matrix")
        .at(span)
        .help(format!(
            "for the diagonal only, write `S[k,l] + c*S[k,l]^0` in the notation or in `tensor!`;\n\
             for every element, {everywhere}"
        ))
}

/// An order in which each of `diagonals` first scales its smallest neighbour, and `search` joins the rest.
pub(super) fn scale_first(
    network: &Network,
    diagonals: &[usize],
    search: impl FnOnce(&Network) -> Order,
) -> Order {
    let (mut partial, mut rest) = (Partial::new(network), Vec::from_iter(0..network.tensors.len()));
    for diagonal in diagonals {
        let holders = |label: &usize| {
            Vec::from_iter(rest.iter().copied().filter(|i| partial.labels[*i].contains(label)))
        };
        let summed = partial.labels[*diagonal].iter().filter(|label| !network.output.contains(label));
        let size = |pair: &Vec<usize>| {
            pair.iter().map(|i| volume(partial.labels[*i].iter().map(|l| network.extents[*l]))).sum::<f64>()
        };
        let pairs = summed.map(holders).filter(|holders| holders.len() == 2 && holders.contains(diagonal));
        if let Some(pair) = pairs.min_by(|a, b| size(a).total_cmp(&size(b))) {
            rest.retain(|i| !pair.contains(i));
            rest.push(partial.contract([pair[0], pair[1]]));
        }
    }
    let tensors = rest.iter().map(|i| partial.labels[*i].clone()).collect();
    for pair in search(&Network { tensors, ..network.clone() }) {
        rest.push(partial.contract(pair.map(|i| rest[i])));
    }
    partial.order
}
