//! The portable target: plain StableHLO.
//!
//! A value keeps the axis order in which its operation made it. A `transpose` appears only where an order is
//! needed: between the terms of a sum, and on a result.

use super::module::{Module, Ssa};
use super::ops::Paired;
use crate::ir::{Factor, Function, Node, Op, Program, Term, Value};
use crate::types::{DType, Dims, Number, Type, join};

/// Traces whose index table has at most this many entries embed it; that is one operation instead of several.
const TABLE_LIMIT: usize = 32;

pub(super) fn lower(program: &Program) -> Module {
    let mut lowering = Lowering { program, module: Module::new(program), values: Vec::new() };
    for node in &program.nodes {
        let value = lowering.node(node);
        lowering.values.push(value);
    }
    for (_, output) in &program.outputs {
        let result = lowering.in_order(*output);
        lowering.module.results.push(result);
    }
    lowering.module
}

/// A value with a label on each axis. For a node's result, the labels are the node's axes.
#[derive(Clone)]
struct Labelled {
    ssa: Ssa,
    labels: Dims,
}

impl Labelled {
    fn plain(ssa: Ssa) -> Self {
        Self { labels: (0..ssa.ty.rank()).collect(), ssa }
    }

    fn axis(&self, label: usize) -> Option<usize> {
        self.labels.iter().position(|other| *other == label)
    }
}

struct Lowering<'a> {
    program: &'a Program,
    module: Module,
    values: Vec<Labelled>,
}

impl Lowering<'_> {
    fn node(&mut self, node: &Node) -> Labelled {
        let Node { op, ty } = node;
        match op {
            Op::Input(index) => Labelled::plain(self.module.argument(*index)),
            _ if self.program.extents(node).contains(&0) => {
                Labelled::plain(self.module.splat(Number::ZERO, ty))
            }
            Op::Constant(number) => Labelled::plain(self.module.splat(*number, ty)),
            Op::Convert(value) => {
                let Labelled { mut ssa, labels } = self.values[value.0].clone();
                if ssa.ty.dtype.is_complex() && !ty.dtype.is_complex() {
                    ssa = self.module.retype("real", &[&ssa], ssa.ty.dtype.real());
                }
                if ssa.ty.dtype != ty.dtype {
                    ssa = self.module.retype("convert", &[&ssa], ty.dtype);
                }
                Labelled { ssa, labels }
            }
            Op::Add(terms) => self.add(terms),
            Op::Contract(factors) => {
                let [a, b] = factors.each_ref().map(|factor| self.factor(factor));
                self.contract(a, b, ty)
            }
            Op::Trace(factor) => {
                let x = self.factor(factor);
                self.trace(x, ty.rank())
            }
            Op::Map(function, operands) => {
                let operands: Vec<Ssa> = operands.iter().map(|operand| self.in_order(*operand)).collect();
                let name = match function {
                    Function::Divide => "divide",
                };
                Labelled::plain(self.module.elementwise(name, &Vec::from_iter(&operands)))
            }
        }
    }

    fn factor(&mut self, factor: &Factor) -> Labelled {
        let Labelled { mut ssa, labels: axes } = self.values[factor.value.0].clone();
        if factor.conj {
            let [re, im] =
                ["real", "imag"].map(|part| self.module.retype(part, &[&ssa], ssa.ty.dtype.real()));
            let im = self.module.elementwise("negate", &[&im]);
            ssa = self.module.retype("complex", &[&re, &im], ssa.ty.dtype);
        }
        Labelled { ssa, labels: axes.iter().map(|axis| factor.labels[*axis]).collect() }
    }

    fn in_order(&mut self, value: Value) -> Ssa {
        let x = self.values[value.0].clone();
        self.arrange(&x, &Dims::from_iter(0..x.labels.len()))
    }

    fn arrange(&mut self, x: &Labelled, labels: &[usize]) -> Ssa {
        if x.labels[..] == *labels {
            return x.ssa.clone();
        }
        self.module.transpose(&x.ssa, &Dims::from_iter(labels.iter().filter_map(|label| x.axis(*label))))
    }

    fn add(&mut self, terms: &[Term]) -> Labelled {
        let factors: Vec<Labelled> = terms.iter().map(|term| self.factor(&term.factor)).collect();
        // The order that needs the fewest transposes, counting one on the sum unless it is in order.
        let transposes = |labels: &&Dims| {
            factors.iter().filter(|x| x.labels != **labels).count() + usize::from(!labels.is_sorted())
        };
        let sorted = Dims::from_iter(0..factors[0].labels.len());
        let orders = [&sorted].into_iter().chain(factors.iter().map(|x| &x.labels).take(8));
        let labels = orders.min_by_key(transposes).unwrap_or(&sorted).clone();
        let mut sum = None;
        for (term, factor) in terms.iter().zip(&factors) {
            let x = self.arrange(factor, &labels);
            let subtract = sum.is_some() && term.coefficient.is(-1);
            let x = self.scale(x, if subtract { Number::ONE } else { term.coefficient }, term);
            sum = Some(match sum {
                Some(sum) => self.module.elementwise(if subtract { "subtract" } else { "add" }, &[&sum, &x]),
                None => x,
            });
        }
        Labelled { ssa: sum.expect("add has a term"), labels }
    }

    fn scale(&mut self, x: Ssa, coefficient: Number, term: &Term) -> Ssa {
        let Some(scale) = term.scale else { return self.times(x, coefficient) };
        let scalar = self.in_order(scale.value);
        let multiplier = Labelled::plain(self.times(scalar.clone(), coefficient));
        let product = self.multiply(&Labelled::plain(x), &multiplier).ssa;
        if !scale.strong_zero {
            return product;
        }
        let (zero, zeros) =
            (self.module.splat(Number::ZERO, &scalar.ty), self.module.splat(Number::ZERO, &product.ty));
        let is_zero = self.module.equal(&scalar, &zero);
        self.module.select(&is_zero, &zeros, &product)
    }

    fn times(&mut self, x: Ssa, coefficient: Number) -> Ssa {
        match coefficient {
            one if one.is(1) => x,
            minus_one if minus_one.is(-1) => self.module.elementwise("negate", &[&x]),
            other => {
                let constant = self.module.splat(other, &x.ty);
                self.module.elementwise("multiply", &[&x, &constant])
            }
        }
    }

    /// The elementwise product, where `full` has every label of `part`.
    fn multiply(&mut self, full: &Labelled, part: &Labelled) -> Labelled {
        let other = if part.labels.len() == full.labels.len() {
            self.arrange(part, &full.labels)
        } else {
            let axes = Dims::from_iter(part.labels.iter().filter_map(|label| full.axis(*label)));
            self.module.broadcast(&part.ssa, &axes, &full.ssa.ty.shape)
        };
        Labelled {
            ssa: self.module.elementwise("multiply", &[&full.ssa, &other]),
            labels: full.labels.clone(),
        }
    }

    fn contract(&mut self, mut a: Labelled, mut b: Labelled, ty: &Type) -> Labelled {
        let is_result =
            |x: &Labelled| x.labels.len() == ty.rank() && x.labels.iter().all(|label| *label < ty.rank());
        let full_first = [(&a, &b), (&b, &a)].into_iter().filter(|(x, _)| is_result(x));
        if let Some((full, part)) = full_first.min_by_key(|(x, _)| !x.labels.is_sorted()) {
            return self.multiply(full, part);
        }
        // `dot_general` puts the batch axes first, then the left operand's, then the right operand's.
        let own = |x: &Labelled, other: &Labelled| -> Dims {
            x.labels.iter().copied().filter(|label| other.axis(*label).is_none()).collect()
        };
        if own(&b, &a).first() < own(&a, &b).first() && !own(&b, &a).is_empty() {
            std::mem::swap(&mut a, &mut b);
        }
        let (mut batch, summed): (Dims, Dims) = a
            .labels
            .iter()
            .copied()
            .filter(|label| b.axis(*label).is_some())
            .partition(|label| *label < ty.rank());
        batch.sort_unstable();
        let paired = |labels: &Dims| -> Paired {
            [&a, &b].map(|x| labels.iter().filter_map(|l| x.axis(*l)).collect())
        };
        let labels: Dims = batch.iter().copied().chain(own(&a, &b)).chain(own(&b, &a)).collect();
        let ty = Type { dtype: ty.dtype, shape: labels.iter().map(|label| ty.shape[*label]).collect() };
        Labelled {
            ssa: self.module.dot_general([&a.ssa, &b.ssa], &paired(&batch), &paired(&summed), ty),
            labels,
        }
    }

    fn trace(&mut self, x: Labelled, rank: usize) -> Labelled {
        let Labelled { mut ssa, mut labels } = self.diagonals(x);
        let summed = Dims::from_iter((0..labels.len()).filter(|axis| labels[*axis] >= rank));
        if !summed.is_empty() {
            ssa = self.module.reduce_sum(&ssa, &summed);
        }
        labels.retain(|label| *label < rank);
        Labelled { ssa, labels }
    }

    /// `x` with one axis for each label.
    fn diagonals(&mut self, x: Labelled) -> Labelled {
        let axes_of =
            |label: usize| Dims::from_iter((0..x.labels.len()).filter(|axis| x.labels[*axis] == label));
        let extent = |label: usize| x.ssa.ty.shape[axes_of(label)[0]];
        let (mut labels, mut repeated): (Dims, Dims) =
            x.labels.iter().copied().partition(|label| axes_of(*label).len() == 1);
        if repeated.is_empty() {
            return x;
        }
        repeated.sort_unstable();
        repeated.dedup();
        // `gather` can put the diagonals anywhere among the other axes, so it puts them where they belong.
        let mut after = 0;
        for &label in &repeated {
            let smaller = labels.iter().rposition(|other| *other < label).map_or(0, |at| at + 1);
            after = after.max(smaller);
            labels.insert(after, label);
        }
        let groups: Vec<Dims> = repeated.iter().map(|label| axes_of(*label)).collect();
        let indices =
            self.diagonal_indices(&Dims::from_iter(repeated.iter().map(|label| extent(*label))), &groups);
        let whole = Dims::from_iter((0..labels.len()).filter(|axis| !repeated.contains(&labels[*axis])));
        let ty = Type { dtype: x.ssa.ty.dtype, shape: labels.iter().map(|label| extent(*label)).collect() };
        Labelled { ssa: self.module.gather(&x.ssa, &indices, &groups.concat(), &whole, ty), labels }
    }

    /// At `[i, j, …]`: `i` once for each axis of the first group, `j` for each of the second, and so on.
    fn diagonal_indices(&mut self, extents: &[usize], groups: &[Dims]) -> Ssa {
        let shape = |columns: usize| Dims::from_iter(extents.iter().copied().chain([columns]));
        let ty = Type::new(DType::I64, &shape(groups.iter().map(Dims::len).sum()));
        if groups.len() > 1 && ty.len() <= TABLE_LIMIT {
            return self.module.constant(&table(extents, groups, &[]), ty);
        }
        let parts: Vec<Ssa> =
            groups.iter().enumerate().map(|(axis, g)| self.module.iota(&shape(g.len()), axis)).collect();
        match &parts[..] {
            [only] => only.clone(),
            _ => self.module.concatenate(&Vec::from_iter(&parts), groups.len()),
        }
    }
}

/// The part of the index table whose last axis starts with `row`.
fn table(extents: &[usize], groups: &[Dims], row: &[usize]) -> String {
    let Some((extent, rest)) = extents.split_first() else { return format!("{row:?}") };
    let part = |i| table(rest, &groups[1..], &[row, &vec![i; groups[0].len()]].concat());
    format!("[{}]", join((0..*extent).map(part), ", "))
}
