//! The portable target: plain StableHLO.
//!
//! A value keeps the axis order in which its operation made it. A `transpose` appears only where an order is
//! needed: between the terms of a sum, and on a result.

use foldhash::HashMap;

use super::device::Placement;
use super::labelled::Labelled;
use super::module::{Block, Ssa};
use super::ops::accumulator;
use crate::ir::{Factor, Function, Node, Op, Program, RoutineCall, Term, Value, Window};
use crate::simplify::MatrixOperands;
use crate::types::{DType, Dims, Kind, Number, Type, volume};

pub(super) fn lower(
    program: &Program,
    block: &mut Block,
    arguments: &[Ssa],
    placement: Option<&mut Placement>,
) -> Vec<Ssa> {
    let program = &*program.widened(MatrixOperands::Half);
    let values =
        arguments.iter().cloned().map(Labelled::plain).enumerate().map(|(i, x)| (Value(i), x)).collect();
    let mut lowering = Lowering { program, block, placement, values, results: HashMap::default() };
    for (value, node) in program.values().skip(arguments.len()) {
        lowering.block.location = program.locations[value.0].clone();
        if let Some(result) = lowering.node(value, node) {
            lowering.values.insert(value, result);
        }
    }
    let result = |(_, output): &(String, Value)| {
        lowering.block.location = program.locations[output.0].clone();
        lowering.in_order(*output)
    };
    program.outputs.iter().map(result).collect()
}

struct Lowering<'a> {
    program: &'a Program,
    block: &'a mut Block,
    placement: Option<&'a mut Placement>,
    /// The labels of each are its node's axes.
    values: HashMap<Value, Labelled>,
    /// What [`Op::Result`] reads.
    results: HashMap<Value, Vec<Ssa>>,
}

impl Lowering<'_> {
    /// `None` for a loop, and for a constant or a conversion from half precision, which are written only if needed.
    fn node(&mut self, value: Value, node: &Node) -> Option<Labelled> {
        let (Node { op, ty }, program) = (node, self.program);
        let replicas = self.placement.as_ref().map_or(1, |placement| placement.replicas);
        Some(match op {
            Op::Input(_) | Op::Constant(_) => return None,
            Op::Convert(_) if self.half_source(value).is_some() => return None,
            Op::Repeat(repeat) => {
                let [fixed, first] = <[_; 2]>::from(repeat.split())
                    .map(|part| Vec::from_iter(part.iter().map(|v| self.in_order(*v))));
                let round = |inner: &mut Block, round: &Ssa, carried: &[Ssa]| {
                    lower(
                        &repeat.body.0,
                        inner,
                        &[std::slice::from_ref(round), &fixed, carried].concat(),
                        None,
                    )
                };
                self.results.insert(value, self.block.repeat(repeat.count, replicas, &first, round));
                return None;
            }
            Op::Linalg(linalg) => {
                let operands = Vec::from_iter(linalg.operands.iter().map(|operand| self.in_order(*operand)));
                let (routine, types) =
                    ((linalg.routine, linalg.blocks.as_ref()), program.signature(value, linalg));
                let location = &program.locations[value.0];
                let mut all = match &mut self.placement {
                    Some(placement) => {
                        let (results, fault) = self.block.factorize(routine, &operands[0], &types[1..]);
                        placement.faults.push((
                            RoutineCall { routine: linalg.routine, location: location.clone() },
                            fault,
                        ));
                        results
                    }
                    None => self.block.routine(routine, &operands, &types, location),
                };
                self.results.insert(value, all.split_off(1));
                Labelled::plain(all.remove(0))
            }
            Op::Result(source, k) => Labelled::plain(self.results[source][*k].clone()),
            _ if program.extents(node).contains(&0) => Labelled::plain(self.block.splat(Number::ZERO, ty)),
            Op::Convert(operand) => {
                let mut x = self.get(*operand);
                if x.ssa.ty.dtype.is_complex() && !ty.dtype.is_complex() {
                    x.ssa = self.block.retype("real", &[&x.ssa], x.ssa.ty.dtype.real());
                }
                x.ssa = self.block.cast(&x.ssa, ty.dtype);
                x
            }
            Op::Add(terms) => self.add(terms),
            Op::Contract(factors) => self.contract(factors, node),
            Op::Blocks(blocks) => {
                let operand = |&(value, conj): &(Value, bool)| {
                    let x = self.in_order(value);
                    if conj { self.block.conj(&x) } else { x }
                };
                let operands = Vec::from_iter(blocks.operands.iter().map(operand));
                Labelled::plain(self.block.blocks(&blocks.table, &operands, ty))
            }
            Op::Trace(factor) => {
                let x = self.factor(factor);
                let sum = self.block.trace(&x, ty.rank(), self.accumulator(node));
                self.cast(sum, ty.dtype)
            }
            Op::Map(function, operands) => self.map(*function, operands),
            Op::Embed(operand, labels) => Labelled::plain(self.embed(*operand, labels, ty)),
            Op::Reshape(operand) => {
                let (x, axes) = (self.get(*operand), Dims::from_iter(0..program.ty(*operand).rank()));
                Labelled {
                    ssa: self.block.arrange(&x, &axes).ssa,
                    labels: (0..ty.rank()).collect(),
                    shape: ty.shape.clone(),
                }
            }
            Op::Slice(whole, _) if program.ty(*whole) == ty => self.get(*whole),
            Op::Slice(whole, window) => {
                let whole = self.in_order(*whole);
                Labelled::plain(if window.shifts.is_empty() {
                    self.block.slice(&whole, &window.start, &window.step, ty.clone())
                } else {
                    let start = self.start(window);
                    self.block.dynamic_slice(&whole, &start, ty.clone())
                })
            }
            Op::Insert([whole, part], _) if program.ty(*part).is_empty() => self.get(*whole),
            Op::Insert([whole, part], window) => Labelled::plain(self.insert(*whole, *part, window)),
            Op::Concatenate(parts, axis) => {
                let parts = Vec::from_iter(parts.iter().map(|part| self.in_order(*part)));
                Labelled::plain(self.block.concatenate(&Vec::from_iter(&parts), *axis))
            }
            Op::Marked(_, operands) => {
                let all = Vec::from_iter(operands.iter().map(|operand| self.get(*operand)));
                Labelled {
                    ssa: self.block.barrier(&Vec::from_iter(all.iter().map(|x| &x.ssa))),
                    ..all[0].clone()
                }
            }
            Op::Smallest(operand) => {
                let x = self.get(*operand).ssa;
                let sizes = self.block.nonzero_sizes(&x);
                let axes = Dims::from_iter(0..x.ty.rank());
                Labelled::plain(self.block.reduce_from(Number::Real(f64::INFINITY), "minimum", &sizes, &axes))
            }
            Op::Largest(operand) => {
                let x = self.get(*operand).ssa;
                let sizes = self.block.finite_sizes(&x);
                Labelled::plain(self.block.reduce("maximum", &sizes, &Dims::from_iter(0..x.ty.rank())))
            }
        })
    }

    fn get(&mut self, value: Value) -> Labelled {
        match self.program.node(value) {
            Node { op: Op::Constant(number), ty } => Labelled::plain(self.block.splat(*number, ty)),
            _ if let Some(half) = self.half_source(value) => {
                let half = self.get(half);
                self.cast(half, DType::F32)
            }
            _ => self.values[&value].clone(),
        }
    }

    /// The value in half precision, if `value` is its conversion to `f32`.
    fn half_source(&self, value: Value) -> Option<Value> {
        let Node { op: Op::Convert(source), ty } = self.program.node(value) else { return None };
        let is_half = matches!(self.program.ty(*source).dtype, DType::F16 | DType::BF16);
        (is_half && ty.dtype == DType::F32).then_some(*source)
    }

    fn cast(&mut self, x: Labelled, dtype: DType) -> Labelled {
        Labelled { ssa: self.block.cast(&x.ssa, dtype), ..x }
    }

    /// The type in which a product or a trace adds its terms.
    fn accumulator(&self, node: &Node) -> DType {
        let terms = volume(self.program.extents(node).into_iter().skip(node.ty.rank()));
        accumulator(node.ty.dtype, terms, self.program.reuse(node))
    }

    fn contract(&mut self, factors: &[Factor; 2], node: &Node) -> Labelled {
        let (rank, dtype, accumulator) = (node.ty.rank(), node.ty.dtype, self.accumulator(node));
        if accumulator == dtype {
            // `dot_general` takes half precision as it is.
            let halves = factors.each_ref().map(|factor| self.half_source(factor.value));
            let sources = match halves {
                [Some(a), Some(b)] if self.program.ty(a).dtype == self.program.ty(b).dtype => [a, b],
                _ => factors.each_ref().map(|factor| factor.value),
            };
            let [a, b] = [0, 1].map(|k| self.factor(&Factor { value: sources[k], ..factors[k].clone() }));
            return self.block.contract(&a, &b, rank, dtype);
        }
        let operands = factors.each_ref().map(|factor| self.factor(factor));
        let sum = if self.program.reuse(node) == 1.0 {
            // A product and a reduction fuse into one pass, where a `dot_general` would need wide copies.
            let terms = self.block.contract(&operands[0], &operands[1], usize::MAX, dtype);
            self.block.trace(&terms, rank, accumulator)
        } else {
            let [a, b] = operands.map(|x| self.cast(x, accumulator));
            self.block.contract(&a, &b, rank, accumulator)
        };
        self.cast(sum, dtype)
    }

    fn factor(&mut self, factor: &Factor) -> Labelled {
        let Labelled { mut ssa, labels: axes, shape } = self.get(factor.value);
        if factor.conj {
            ssa = self.block.conj(&ssa);
        }
        Labelled { ssa, labels: axes.iter().map(|axis| factor.labels[*axis]).collect(), shape }
    }

    fn in_order(&mut self, value: Value) -> Ssa {
        let x = self.get(value);
        let x = self.block.arrange(&x, &Dims::from_iter(0..x.labels.len()));
        self.block.unmerged(&x)
    }

    fn map(&mut self, function: Function, operands: &[Value]) -> Labelled {
        let first = self.get(operands[0]);
        let mut arranged = Vec::new();
        for (position, operand) in operands.iter().enumerate() {
            let x = match function {
                Function::Divide if position == 1 => self.divisor(*operand),
                Function::Divide => self.get_rounded(*operand),
                _ => self.get(*operand),
            };
            let x = self.block.arrange(&x, &first.labels);
            arranged.push(self.block.elements(&x));
        }
        Labelled { ssa: self.block.function(function, &arranged[0], &arranged[arranged.len() - 1]), ..first }
    }

    /// XLA would multiply by the reciprocal of a constant, which is rounded and may be out of range.
    fn divisor(&mut self, value: Value) -> Labelled {
        let Node { op: Op::Constant(number), ty } = self.program.node(value) else {
            return self.get_rounded(value);
        };
        let scalar = self.block.splat(*number, &Type::new(ty.dtype, &[]));
        let hidden = self.block.barrier(&[&scalar]);
        Labelled::plain(self.block.broadcast(&hidden, &[], &ty.shape))
    }

    /// `value`, for a user that scales or divides. XLA would join that with a scaling or a division that gave the
    /// value, as in `(x/a)/b = x/(a·b)`, and so leave the range.
    fn get_rounded(&mut self, value: Value) -> Labelled {
        let x = self.get(value);
        if self.is_scaled(value) { Labelled { ssa: self.block.opaque(&x.ssa), ..x } } else { x }
    }

    /// True for a quotient of real floats, and for a float times a scalar.
    fn is_scaled(&self, value: Value) -> bool {
        match self.program.node(value) {
            Node { op: Op::Map(Function::Divide, _), ty } => !ty.dtype.is_complex(),
            Node { op: Op::Add(terms), ty } => {
                terms.len() == 1 && !terms[0].keeps_size() && ty.dtype.kind() != Kind::Integer
            }
            _ => false,
        }
    }

    fn add(&mut self, terms: &[Term]) -> Labelled {
        let factor = |term: &Term| {
            let mut x = self.factor(&term.factor);
            if !term.keeps_size() && self.is_scaled(term.factor.value) {
                x.ssa = self.block.opaque(&x.ssa);
            }
            x
        };
        let factors: Vec<Labelled> = terms.iter().map(factor).collect();
        // The order that needs the fewest transposes, counting one on the sum unless it is in order.
        let transposes = |labels: &&Dims| {
            factors.iter().filter(|x| x.labels != **labels).count() + usize::from(!labels.is_sorted())
        };
        let sorted = Dims::from_iter(0..factors[0].labels.len());
        let orders = [&sorted].into_iter().chain(factors.iter().map(|x| &x.labels).take(8));
        let labels = orders.min_by_key(transposes).unwrap_or(&sorted).clone();
        let mut sum = None::<Labelled>;
        for (term, factor) in terms.iter().zip(&factors) {
            let arranged = self.block.arrange(factor, &labels);
            let subtract = sum.is_some() && term.coefficient.is(-1);
            let x = self.block.elements(&arranged);
            let mut ssa = self.scale(x, if subtract { Number::ONE } else { term.coefficient }, term);
            // XLA would take a common power of two out of the sum, which could then overflow.
            if is_fraction_of_several(term, terms) {
                ssa = self.block.opaque(&ssa);
            }
            if let Some(sum) = sum {
                ssa = self.block.elementwise(if subtract { "subtract" } else { "add" }, &[&sum.ssa, &ssa]);
            }
            sum = Some(Labelled { ssa, ..arranged });
        }
        sum.expect("add has a term")
    }

    fn scale(&mut self, x: Ssa, coefficient: Number, term: &Term) -> Ssa {
        let Some(scale) = term.scale else { return self.times(x, coefficient) };
        let scalar = self.in_order(scale.value);
        let mut multiplier = self.times(scalar.clone(), coefficient);
        if x.ty.rank() > 0 {
            multiplier = self.block.broadcast(&multiplier, &[], &x.ty.shape);
        }
        let product = self.block.elementwise("multiply", &[&x, &multiplier]);
        if !scale.strong_zero {
            return product;
        }
        let [zero, zeros] = [&scalar, &product].map(|like| self.block.splat(Number::ZERO, &like.ty));
        let is_zero = self.block.compare("EQ", &scalar, &zero);
        self.block.select(&is_zero, &zeros, &product)
    }

    fn times(&mut self, x: Ssa, coefficient: Number) -> Ssa {
        match coefficient {
            one if one.is(1) => x,
            minus_one if minus_one.is(-1) => self.block.elementwise("negate", &[&x]),
            other => {
                let constant = self.block.splat(other, &x.ty);
                self.block.elementwise("multiply", &[&x, &constant])
            }
        }
    }

    fn embed(&mut self, operand: Value, labels: &[usize], ty: &Type) -> Ssa {
        let first = |label: usize| labels.iter().position(|other| *other == label).unwrap_or_default();
        let x = self.get(operand);
        let source = self.block.unmerged(&x);
        let mut result = self.block.broadcast(
            &source,
            &Dims::from_iter(x.labels.iter().map(|label| first(*label))),
            &ty.shape,
        );
        for axis in (0..labels.len()).filter(|axis| first(labels[*axis]) != *axis) {
            let [i, j] = [first(labels[axis]), axis].map(|axis| self.block.iota(&ty.shape, axis));
            let (on_diagonal, zeros) = (self.block.compare("EQ", &i, &j), self.block.splat(Number::ZERO, ty));
            result = self.block.select(&on_diagonal, &result, &zeros);
        }
        result
    }

    fn insert(&mut self, whole: Value, part: Value, window: &Window) -> Ssa {
        let (Node { op, ty }, part) = (self.program.node(whole), self.in_order(part));
        if window.shifts.is_empty() && matches!(op, Op::Constant(zero) if zero.is(0)) {
            return self.block.pad(&part, &window.start, &window.step, &ty.shape);
        }
        let whole = self.in_order(whole);
        if window.step.iter().all(|step| *step == 1) {
            let start = self.start(window);
            return self.block.dynamic_update_slice(&whole, &part, &start);
        }
        let [ones, zeros] = [(Number::ONE, &part), (Number::ZERO, &whole)]
            .map(|(n, like)| self.block.splat(n, &Type::new(DType::I32, &like.ty.shape)));
        let [marks, padded] =
            [&ones, &part].map(|x| self.block.pad(x, &window.start, &window.step, &ty.shape));
        let is_outside = self.block.compare("EQ", &marks, &zeros);
        self.block.select(&is_outside, &whole, &padded)
    }

    /// Where a window starts on each axis.
    fn start(&mut self, window: &Window) -> Vec<Ssa> {
        let mut start = Vec::new();
        for (axis, &first) in window.start.iter().enumerate() {
            let mut sum = (first > 0).then(|| self.block.index(first));
            for shift in window.shifts.iter().filter(|shift| shift.axis == axis) {
                let index = self.in_order(shift.index);
                let term = self.times(index, Number::Integer(shift.stride as i64));
                sum = Some(match sum {
                    Some(sum) => self.block.elementwise("add", &[&sum, &term]),
                    None => term,
                });
            }
            start.push(sum.unwrap_or_else(|| self.block.index(0)));
        }
        start
    }
}

/// True if the coefficient of `term` is a power of two below 1, which another of `terms` has too.
fn is_fraction_of_several(term: &Term, terms: &[Term]) -> bool {
    let size = |term: &Term| term.coefficient.complex().norm();
    let is_fraction = size(term) < 1.0 && size(term).log2().fract() == 0.0;
    is_fraction && terms.iter().filter(|other| size(other) == size(term)).count() > 1
}
