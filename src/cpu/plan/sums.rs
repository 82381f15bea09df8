//! `add`, `contract`, `trace` and the block operations. A product that only feeds a sum is computed into it,
//! with the term's scalars.

use super::Planner;
use super::storage::View;
use crate::cpu::call::{Call, Operation, Scaling};
use crate::cpu::layout::{Layout, Reader, Step};
use crate::ir::{Blocks, Factor, Node, Op, Term, Value};
use crate::types::Dims;

impl<'a> Planner<'a> {
    pub(super) fn sum_of_products(&mut self, value: Value, node: &Node) {
        let Op::Add(terms) = &node.op else {
            let alone = Factor::plain(value, node.ty.rank()).into();
            let (sum, term) = self.feeds(value).unwrap_or((value, &alone));
            self.start_in_place(sum);
            return self.summand(sum, term, &node.op.factors(), &self.program.extents(node));
        };
        if let [term] = &terms[..]
            && term.is_unscaled()
            && self.feeds(term.factor.value).is_none()
        {
            self.define(value, self.operand(&term.factor, node.ty.rank()));
            return self.release(term.factor.value);
        }
        self.start_in_place(value);
        for (i, term) in terms.iter().enumerate() {
            if self.feeds(term.factor.value).is_none() && self.bases.get(&value) != Some(&i) {
                self.plain_summand(value, term);
            }
        }
    }

    pub(super) fn blocks(&mut self, value: Value, blocks: &Blocks) {
        let ty = self.program.ty(value);
        let alone = Factor::plain(value, ty.rank()).into();
        let (sum, term) = self.feeds(value).unwrap_or((value, &alone));
        self.start_in_place(sum);
        let flat = |&(operand, conj): &(Value, bool)| {
            let (view, shape) = (self.views[&operand].clone(), &self.program.ty(operand).shape);
            let conj = conj ^ view.conj;
            View {
                conj,
                strides: Dims::new(),
                ..self.dense(View { conj: false, ..view }, shape, &Layout::row_major(shape.len()))
            }
        };
        let (operands, accumulate) =
            (Vec::from_iter(blocks.operands.iter().map(flat)), self.views.contains_key(&sum));
        if !accumulate {
            let view = self.room(sum, Layout::row_major(ty.rank()));
            self.define(sum, view);
        }
        let out = View { strides: Dims::from_elem(1, 1), ..self.views[&sum] };
        let operation = if operands.len() == 1 { Operation::Permute } else { Operation::Contract };
        self.scaled(term, accumulate, |planner| {
            let (call, reads) = planner.emit(operation, &[ty.len()], &out, &operands);
            call.table = Some(blocks.table.clone());
            (call, reads)
        });
        blocks.operands.iter().for_each(|(operand, _)| self.release(*operand));
    }

    /// The sum, and its term, that a product can be computed into.
    fn feeds(&self, value: Value) -> Option<(Value, &'a Term)> {
        let (program, node) = (self.program, self.program.node(value));
        let [user] = self.users[value.0][..] else { return None };
        let Op::Add(terms) = &program.node(user).op else { return None };
        let term = terms.iter().find(|term| term.factor.value == value)?;
        let is_product = !program.extents(node).contains(&0)
            && match node.op {
                Op::Blocks(_) => node.ty.rank() < 2 && !term.factor.conj,
                _ => matches!(node.op, Op::Contract(_) | Op::Trace(_)),
            };
        let scale_is_ready = term.scale.is_none_or(|scale| scale.value < value);
        (is_product && scale_is_ready && !program.is_output(value)).then_some((user, term))
    }

    /// Lets a sum that has no memory yet take over that of one of its terms, if nothing else needs it.
    fn start_in_place(&mut self, sum: Value) {
        let Node { op: Op::Add(terms), ty } = self.program.node(sum) else { return };
        let is_done = |value: Value| self.views.contains_key(&value) && value.0 < self.position;
        let is_base = |term: &Term| {
            is_done(term.factor.value)
                && term.scale.is_none_or(|scale| is_done(scale.value))
                && self.can_overwrite(&self.operand(&term.factor, ty.rank()), sum)
        };
        let Some(base) = (!self.views.contains_key(&sum)).then(|| terms.iter().position(is_base)).flatten()
        else {
            return;
        };
        let (term, view) = (&terms[base], self.operand(&terms[base].factor, ty.rank()));
        if !term.is_unscaled() {
            self.scaled(term, false, |planner| {
                planner.emit(Operation::Permute, &ty.shape, &view, std::slice::from_ref(&view))
            });
        }
        self.release(term.factor.value);
        self.define(sum, view);
        self.bases.insert(sum, base);
    }

    fn plain_summand(&mut self, sum: Value, term: &Term) {
        let ty = self.program.ty(term.factor.value);
        self.summand(sum, term, &[&Factor::plain(term.factor.value, ty.rank())], &ty.shape);
    }

    /// Adds to `sum` the `term` whose value is the product of `factors`.
    fn summand(&mut self, sum: Value, term: &Term, factors: &[&Factor], extents: &[usize]) {
        let (rank, labels) = (self.program.ty(sum).rank(), &term.factor.labels);
        let mut operands = Vec::new();
        for factor in factors {
            let mut view = self.operand(factor, extents.len());
            // A matrix product wants real rows and columns, not one element repeated.
            if factors.len() == 2
                && extents.len() > rank
                && factor.labels.iter().any(|l| view.strides[*l] == 0 && extents[*l] > 1)
            {
                view = self.copy(&view, extents, &Layout(factor.labels.clone()));
            }
            operands.push(View { conj: view.conj ^ term.factor.conj, ..view });
        }
        let accumulate = self.views.contains_key(&sum);
        if !accumulate {
            let step = Step {
                operands: operands.iter().map(|operand| &operand.strides[..]).collect(),
                extents,
                rank,
            };
            let layout = self.fixed_layouts.get(sum.0).cloned().unwrap_or_else(|| {
                let best = step.best_layout(self.reader(sum, labels).as_ref(), self.dtype(&operands[0]));
                Layout(best.0.iter().map(|label| labels[*label]).collect())
            });
            let view = self.room(sum, layout);
            self.define(sum, view);
        }
        let out = &self.views[&sum];
        let out = View {
            strides: (0..extents.len()).map(|l| labels.get(l).map_or(0, |axis| out.strides[*axis])).collect(),
            ..*out
        };
        let operation = if operands.len() == 1 { Operation::Permute } else { Operation::Contract };
        self.scaled(term, accumulate, |planner| planner.emit(operation, extents, &out, &operands));
        factors.iter().for_each(|factor| self.release(factor.value));
    }

    /// Gives the scalars of `term` to the call that `emit` appends.
    fn scaled(
        &mut self,
        term: &Term,
        accumulate: bool,
        emit: impl for<'p> FnOnce(&'p mut Self) -> (&'p mut Call, &'p mut Vec<usize>),
    ) {
        let scalar = term.scale.map(|scale| self.scalar(scale.value));
        let (call, reads) = emit(self);
        (call.coefficient, call.accumulate) = (term.coefficient, accumulate);
        reads.extend(scalar);
        if let Some(scale) = term.scale {
            call.scaling = if scale.strong_zero { Scaling::StrongZero } else { Scaling::Plain };
            self.release(scale.value);
        }
    }

    /// The largest contraction that reads the intermediate `value`, whose axes are `axes` by label.
    fn reader(&self, value: Value, axes: &[usize]) -> Option<Reader> {
        let contractions = self.users[value.0]
            .iter()
            .map(|user| (*user, self.program.node(*user)))
            .filter(|(_, node)| matches!(node.op, Op::Contract(_)));
        let (user, node) = contractions
            .max_by_key(|(_, node)| self.program.multiply_adds(node) as u64)
            .filter(|_| !self.program.is_output(value))?;
        let (factors, extents) = (node.op.factors(), self.program.extents(node));
        let [own, other] =
            if factors[0].value == value { [factors[0], factors[1]] } else { [factors[1], factors[0]] };
        let partner = if self.views.contains_key(&other.value) {
            Ok(self.operand(other, extents.len()).strides)
        } else {
            Err(other.labels.clone())
        };
        let labels = axes.iter().map(|axis| own.labels[*axis]).collect();
        Some(Reader { labels, partner, extents, rank: node.ty.rank(), is_last: self.program.is_output(user) })
    }

    /// The view of `factor`, by label. The strides of a repeated label add up to the diagonal's.
    fn operand(&self, factor: &Factor, labels: usize) -> View {
        let view = &self.views[&factor.value];
        let mut strides = Dims::from_elem(0, labels);
        factor.labels.iter().zip(&view.strides).for_each(|(label, stride)| strides[*label] += stride);
        View { strides, conj: view.conj ^ factor.conj, ..*view }
    }
}
