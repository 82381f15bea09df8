//! Rewrites that take apart a value with one user: nested sums, and common factors.
//!
//! Only a sign moves across a product. Any other scalar could take a value out of range that the program, as it was
//! written, keeps inside.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use crate::ir::{Builder, Factor, Function, Node, Op, Program, Scale, Term, Value};
use crate::types::{Dims, Kind, Number, volume};

/// How often factoring nests.
const DEPTH: usize = 32;
/// Longer sums are not taken apart, or each `+=` of a long series would copy all the terms before it.
const MOST_TERMS: usize = 32;
/// Terms share a factor only if their coefficients are within this ratio, since those move onto their other factors.
const COEFFICIENT_RATIO: f64 = 1024.0;

pub(super) fn run(program: &Program) -> Program {
    let mut pass = Rewrite { builder: Builder::like(program), private: HashSet::new() };
    let (uses, mut values) = (program.use_counts(), Vec::from_iter((0..program.inputs.len()).map(Value)));
    for (old, Node { op, ty }) in program.values().skip(program.inputs.len()) {
        pass.builder.follow(program, old);
        let before = pass.builder.len();
        let new = match op.map_operands(|operand| values[operand.0]) {
            Op::Add(terms) => pass.add(terms, DEPTH),
            Op::Contract(factors) => pass.contract(factors, ty.rank()),
            other => pass.builder.push(other, ty.clone()),
        };
        if uses[old.0] == 1 && new.0 >= before {
            pass.private.insert(new);
        } else {
            pass.private.remove(&new);
        }
        values.push(new);
    }
    pass.builder.finish_like(program, |old| values[old.0])
}

/// What the terms of a sum must share for a factor to come out.
#[derive(PartialEq, Eq, Hash)]
struct Common {
    factor: Factor,
    scale: Option<Scale>,
    /// Those of their other factors, sorted.
    labels: Dims,
}

struct Rewrite {
    builder: Builder,
    /// The values with one user, who is free to rebuild them.
    private: HashSet<Value>,
}

impl Rewrite {
    fn private_op(&self, value: Value) -> Option<&Op> {
        self.private.contains(&value).then(|| &self.builder.node(value).op)
    }

    fn size(&self, value: Value) -> f64 {
        volume(self.builder.ty(value).shape.clone())
    }

    /// The two factors of a private contraction, in the labels of the user that reads it as `factor`.
    fn product_in(&self, factor: &Factor) -> Option<[Factor; 2]> {
        let Op::Contract(factors) = self.private_op(factor.value)? else { return None };
        Some(factors.each_ref().map(|inner| inner.through(factor)))
    }

    /// A new private contraction, whose axes are the labels below `rank`.
    fn product(&mut self, factors: [Factor; 2], rank: usize) -> Factor {
        let before = self.builder.len();
        let value = self.builder.contract(factors, &Dims::from_iter(0..rank));
        self.private.extend((value.0 >= before).then_some(value));
        Factor::plain(value, rank)
    }

    fn contract(&mut self, mut factors: [Factor; 2], rank: usize) -> Value {
        let extent = |label| {
            factors.iter().find_map(|f| {
                Some(self.builder.ty(f.value).shape[f.labels.iter().position(|l| *l == label)?])
            })
        };
        let result_size = volume((0..rank).filter_map(extent));
        for (i, other) in [(0, 1), (1, 0)] {
            let (own, rest) = (factors[i].clone(), factors[other].clone());
            // `x * (1/y)` is rounded twice, and overflows sooner than `x / y`.
            if let Op::Map(Function::Divide, quotient) = &self.builder.node(own.value).op
                && self.constant(quotient[0]).is_some_and(|numerator| numerator.is(1))
                && rest.labels.len() == rank
                && factors.iter().flat_map(|factor| &factor.labels).all(|label| *label < rank)
            {
                let (divisor, x) =
                    (Factor { value: quotient[1], ..own }, self.builder.sum(vec![rest.into()]));
                let (axes, shape) = (self.builder.plain(x).labels, self.builder.ty(x).shape.clone());
                let divisor = self.builder.embed(divisor, &axes, &shape);
                let y = self.builder.sum(vec![divisor.into()]);
                return self.builder.map(Function::Divide, &[x, y]);
            }
            match self.private_op(own.value) {
                _ if own.labels.is_empty() && rank > 0 => {
                    let value = self.builder.sum(vec![own.into()]);
                    return self.add(
                        vec![Term { scale: Some(Scale { value, strong_zero: false }), ..rest.into() }],
                        DEPTH,
                    );
                }
                // A sign on an operand moves if the other operand or the result is smaller.
                Some(Op::Add(terms)) if self.size(rest.value).min(result_size) < self.size(own.value) => {
                    if let [term] = &terms[..]
                        && term.keeps_size()
                    {
                        let term = self.term_through(term.clone(), &own);
                        factors[i] = term.factor;
                        let factor = self.product(factors, rank);
                        return self.add(vec![Term { factor, ..term }], DEPTH);
                    }
                }
                _ => {}
            }
        }
        self.builder.contract(factors, &Dims::from_iter(0..rank))
    }

    fn constant(&self, value: Value) -> Option<Number> {
        if let Op::Constant(number) = self.builder.node(value).op { Some(number) } else { None }
    }

    /// A term of a sum, as seen by a user that reads the sum as `outer`.
    fn term_through(&mut self, mut term: Term, outer: &Factor) -> Term {
        if outer.conj {
            term.coefficient = term.coefficient.conj();
            term.scale = term.scale.map(|scale| Scale { value: self.builder.conj(scale.value), ..scale });
        }
        Term { factor: term.factor.through(outer), ..term }
    }

    fn add(&mut self, terms: Vec<Term>, depth: usize) -> Value {
        let mut alike = IndexMap::<(Factor, Option<Scale>), Number>::new();
        for Term { coefficient, scale, factor } in terms.into_iter().flat_map(|term| self.flatten(term)) {
            alike.entry((factor, scale)).and_modify(|sum| *sum = *sum + coefficient).or_insert(coefficient);
        }
        let terms = alike
            .into_iter()
            .map(|((factor, scale), coefficient)| Term { coefficient, scale, factor })
            .collect();
        let mut terms = if depth > 0 { self.factor_out(terms, depth - 1) } else { terms };
        if let [term] = &mut terms[..]
            && !term.factor.is_plain()
            && let Some(op @ (Op::Contract(_) | Op::Trace(_))) = self.private_op(term.factor.value)
        {
            // The product can come out in the right order by itself.
            let (mut op, outer) = (op.clone(), Factor { conj: false, ..term.factor.clone() });
            op.factors_mut().into_iter().for_each(|factor| *factor = factor.through(&outer));
            let labels = Dims::from_iter(0..outer.labels.len());
            term.factor =
                Factor { value: self.builder.labelled(op, &labels), labels, conj: term.factor.conj };
        }
        self.builder.sum(terms)
    }

    /// The terms that `term` stands for, if it is a sum itself and spelling them out adds no multiplication.
    fn flatten(&mut self, mut term: Term) -> Vec<Term> {
        let dtype = self.builder.ty(term.factor.value).dtype;
        if let Some(scale) = term.scale
            && let Some(number) = self.constant(scale.value)
            && dtype.is_in_range(term.coefficient * number)
        {
            (term.coefficient, term.scale) = (term.coefficient * number, None);
        }
        let Some(Op::Add(inner)) = self.private_op(term.factor.value) else { return vec![term] };
        let fits = match &inner[..] {
            [only] => {
                let are_known = term.scale.is_none() && only.scale.is_none();
                term.keeps_size()
                    || only.keeps_size()
                    || are_known && dtype.is_in_range(term.coefficient * only.coefficient)
            }
            _ => {
                // A difference that the program takes first may cancel, as in `x + (a - b)`.
                let subtracts = inner.iter().any(|term| term.coefficient.complex().re < 0.0);
                let is_product = |term: &Term| self.product_in(&term.factor).is_some();
                inner.len() < MOST_TERMS
                    && (!subtracts || dtype.kind() == Kind::Integer || inner.iter().any(is_product))
                    && term.scale.is_none()
                    && (term.coefficient.is(1) || term.coefficient.is(-1))
            }
        };
        if !fits {
            return vec![term];
        }
        let inner = inner.clone();
        let spell = |inner: Term| {
            let inner = self.term_through(inner, &term.factor);
            Term {
                coefficient: term.coefficient * inner.coefficient,
                scale: term.scale.or(inner.scale),
                factor: inner.factor,
            }
        };
        inner.into_iter().map(spell).collect()
    }

    /// `A*B + A*C` becomes `A*(B + C)` where that is cheaper.
    fn factor_out(&mut self, terms: Vec<Term>, depth: usize) -> Vec<Term> {
        let rank = terms[0].factor.labels.len();
        // Each term of a group by its position, and what remains of it.
        let mut groups = IndexMap::<Common, Vec<(usize, Term)>>::new();
        for (i, term) in
            terms.iter().enumerate().filter(|(_, term)| term.scale.is_none_or(|scale| !scale.strong_zero))
        {
            let Some([a, b]) = self.product_in(&term.factor) else { continue };
            for mut pair in [[a.clone(), b.clone()], [b, a]] {
                let order: IndexSet<usize> = (0..rank).chain(pair[0].labels.iter().copied()).collect();
                pair.iter_mut()
                    .flat_map(|f| &mut f.labels)
                    .for_each(|label| *label = order.get_index_of(label).unwrap_or_default());
                let [common, factor] = pair;
                let mut labels = factor.labels.clone();
                labels.sort_unstable();
                let members = groups.entry(Common { factor: common, scale: term.scale, labels }).or_default();
                if members.last().is_none_or(|(last, _)| *last != i) {
                    members.push((i, Term { factor, scale: None, ..term.clone() }));
                }
            }
        }
        groups.sort_by(|_, a, _, b| b.len().cmp(&a.len()));
        let mut terms: Vec<Option<Term>> = terms.into_iter().map(Some).collect();
        for (Common { factor: common, scale, labels }, mut members) in groups {
            members.retain(|(i, _)| {
                terms[*i].as_ref().is_some_and(|term| self.private.contains(&term.factor.value))
            });
            let size = |(_, term): &(usize, Term)| term.coefficient.complex().l1_norm();
            let largest = members.iter().map(size).fold(0.0, f64::max);
            members.retain(|member| size(member) * COEFFICIENT_RATIO >= largest);
            // With this power of two taken out, the inner sum is no larger than its largest tensor.
            let dtype = self.builder.ty(common.value).dtype;
            let outer = match dtype.kind() {
                Kind::Integer => Number::ONE,
                _ => Number::Real(members.iter().map(size).sum::<f64>().log2().ceil().exp2()),
            };
            if !dtype.is_in_range(outer) {
                continue;
            }
            let [(first, rest), _, ..] = &members[..] else { continue };
            let (n, first) = (members.len() as f64, *first);
            let result_size = terms[first].as_ref().map_or(0.0, |term| self.size(term.factor.value));
            let summed = common
                .labels
                .iter()
                .zip(&self.builder.ty(common.value).shape)
                .filter(|(label, _)| **label >= rank);
            let product = result_size * volume(summed.map(|(_, extent)| *extent));
            if n * self.size(rest.factor.value) >= (n - 1.0) * (product + result_size) {
                continue;
            }
            let mut inner = Vec::new();
            for (i, mut term) in members {
                term.factor
                    .labels
                    .iter_mut()
                    .for_each(|label| *label = labels.partition_point(|other| other < label));
                if !outer.is(1) {
                    term.coefficient = term.coefficient / outer;
                }
                inner.push(term);
                terms[i] = None;
            }
            let sum = Factor { value: self.add(inner, depth), labels, conj: false };
            let factor = self.product([common, sum], rank);
            // It belongs to no other group.
            self.private.remove(&factor.value);
            terms[first] = Some(Term { coefficient: outer, scale, factor });
        }
        terms.into_iter().flatten().collect()
    }
}
