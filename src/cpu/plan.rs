//! From the IR to a list of kernel calls.
//!
//! A value is a strided view of a buffer, so a permutation or a conjugation costs nothing until it is a
//! result. A product that only feeds a sum is computed into that sum, with the term's scalars.

use std::collections::HashMap;

use super::call::{Axis, Call, LHS, OUT, Operation, Scaling};
use super::layout::{self, Layout};
use crate::ir::{Factor, Node, Op, Program, Term, Value};
use crate::types::{DType, Dims, Number, Type};

/// Kernel calls, in order, over numbered buffers.
pub(crate) struct Plan {
    pub slots: Vec<Slot>,
    pub steps: Vec<Step>,
    /// Each is row-major, computed, and different from the others.
    pub outputs: Vec<usize>,
}

pub(crate) struct Slot {
    pub ty: Type,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Input(usize),
    /// Of rank 0.
    Constant(Number),
    Computed,
}

pub(crate) struct Step {
    pub call: Call,
    pub reads: Vec<usize>,
    /// Not among `reads`.
    pub write: usize,
}

/// Where the elements of a value are. The strides are by axis, or by label once it is an operand.
#[derive(Clone)]
struct View {
    slot: usize,
    strides: Dims,
    conj: bool,
}

struct Planner<'a> {
    program: &'a Program,
    users: Vec<Vec<Value>>,
    plan: Plan,
    views: HashMap<Value, View>,
}

impl Plan {
    /// The program must have passed [`Program::check_sizes`].
    pub fn new(program: &Program) -> Self {
        let plan = Plan { slots: Vec::new(), steps: Vec::new(), outputs: Vec::new() };
        let mut planner = Planner { program, users: program.users(), plan, views: HashMap::new() };
        program.values().for_each(|(value, node)| planner.node(value, node));
        program.outputs.iter().for_each(|(_, value)| planner.output(*value));
        planner.plan
    }
}

/// The kernels compute half-precision values in f32.
fn working(dtype: DType) -> DType {
    if dtype.size() < 4 { DType::F32 } else { dtype }
}

impl Planner<'_> {
    fn node(&mut self, value: Value, node: &Node) {
        let Node { op, ty } = node;
        let view = match op {
            Op::Input(index) => {
                let view =
                    self.slot(ty.dtype, &ty.shape, &Layout::row_major(ty.rank()), Source::Input(*index));
                self.convert(view, &ty.shape, working(ty.dtype), value)
            }
            Op::Constant(number) => self.constant(*number, ty),
            _ if self.program.extents(node).contains(&0) => self.constant(Number::ZERO, ty),
            Op::Convert(operand) => {
                let converted = self.convert(self.views[operand].clone(), &ty.shape, ty.dtype, value);
                self.convert(converted, &ty.shape, working(ty.dtype), value)
            }
            Op::Map(function, operands) => {
                let operands = operands.iter().map(|operand| self.views[operand].clone()).collect();
                self.elementwise(Operation::Map(*function), operands, &ty.shape, working(ty.dtype), value)
            }
            Op::Contract(_) | Op::Trace(_) => {
                let (sum, term) =
                    self.feeds(value).unwrap_or((value, Factor::plain(value, ty.rank()).into()));
                return self.summand(sum, &term, &op.factors(), &self.program.extents(node));
            }
            Op::Add(terms) => match &terms[..] {
                [term] if term.is_unscaled() && self.feeds(term.factor.value).is_none() => {
                    self.operand(&term.factor, ty.rank())
                }
                _ => {
                    for term in terms {
                        if self.feeds(term.factor.value).is_none() {
                            let own = Factor::plain(term.factor.value, ty.rank());
                            self.summand(value, term, &[&own], &self.program.ty(own.value).shape);
                        }
                    }
                    return;
                }
            },
        };
        self.views.insert(value, view);
    }

    /// The sum, and its term, that a product can be computed into.
    fn feeds(&self, value: Value) -> Option<(Value, Term)> {
        let node = self.program.node(value);
        let [user] = self.users[value.0][..] else { return None };
        let Op::Add(terms) = &self.program.node(user).op else { return None };
        let term = terms.iter().find(|term| term.factor.value == value)?;
        let is_product =
            matches!(node.op, Op::Contract(_) | Op::Trace(_)) && !self.program.extents(node).contains(&0);
        let scale_is_ready = term.scale.is_none_or(|scale| scale.value < value);
        (is_product && scale_is_ready && !self.program.is_output(value)).then(|| (user, term.clone()))
    }

    /// Adds to `sum` the `term` whose value is the product of `factors`.
    fn summand(&mut self, sum: Value, term: &Term, factors: &[&Factor], extents: &[usize]) {
        let (ty, labels) = (self.program.ty(sum), &term.factor.labels);
        let mut operands: Vec<View> =
            factors.iter().map(|factor| self.operand(factor, extents.len())).collect();
        operands.iter_mut().for_each(|operand| operand.conj ^= term.factor.conj);
        let accumulate = self.views.contains_key(&sum);
        if !accumulate {
            let strides: Vec<&[usize]> = operands.iter().map(|operand| &operand.strides[..]).collect();
            let summed_next = self.summed_next(sum);
            let best = layout::for_result(&strides, extents, ty.rank(), &|label| {
                summed_next.contains(&labels[label])
            });
            let layout = self.layout(sum, Layout(best.0.iter().map(|label| labels[*label]).collect()));
            let view = self.slot(working(ty.dtype), &ty.shape, &layout, Source::Computed);
            self.views.insert(sum, view);
        }
        let View { slot, strides, .. } = &self.views[&sum];
        let strides =
            (0..extents.len()).map(|label| labels.get(label).map_or(0, |axis| strides[*axis])).collect();
        let out = View { slot: *slot, strides, conj: false };

        let mut last = match operands.len() {
            1 => step(Operation::Permute, extents, &out, &operands),
            _ => self.contraction(extents, out, operands),
        };
        (last.call.coefficient, last.call.accumulate) = (term.coefficient, accumulate);
        if let Some(scale) = term.scale {
            let scalar = self.dense(self.views[&scale.value].clone(), &[], &Layout::row_major(0));
            last.call.scaling = if scale.strong_zero { Scaling::StrongZero } else { Scaling::Plain };
            last.reads.push(scalar.slot);
        }
        self.plan.steps.push(last);
    }

    /// Rearranges what a matrix product cannot use in place, and returns the step that writes `out`.
    fn contraction(&mut self, extents: &[usize], out: View, mut operands: Vec<View>) -> Step {
        let dtype = self.plan.slots[out.slot].ty.dtype;
        let [result, lhs, rhs] =
            layout::for_matmul([&out.strides, &operands[0].strides, &operands[1].strides], extents);
        for (operand, layout) in operands.iter_mut().zip([lhs, rhs]) {
            if let Some(layout) = layout {
                let own: Dims =
                    (0..extents.len()).map(|l| if layout.0.contains(&l) { extents[l] } else { 1 }).collect();
                *operand = self.copy(operand, &own, &layout);
            }
        }
        let Some(layout) = result else { return step(Operation::Contract, extents, &out, &operands) };
        let product = self.slot(dtype, extents, &layout, Source::Computed);
        self.plan.steps.push(step(Operation::Contract, extents, &product, &operands));
        let open: Dims =
            (0..extents.len()).map(|l| if layout.0.contains(&l) { extents[l] } else { 1 }).collect();
        step(Operation::Permute, &open, &out, &[product])
    }

    /// The axes of `value` that its first user sums over.
    fn summed_next(&self, value: Value) -> Dims {
        let Some(user) = self.users[value.0].first().map(|user| self.program.node(*user)) else {
            return Dims::new();
        };
        let factor = user.op.factors().into_iter().find(|factor| factor.value == value);
        factor.map_or_else(Dims::new, |f| {
            (0..f.labels.len()).filter(|axis| f.labels[*axis] >= user.ty.rank()).collect()
        })
    }

    /// A result is row-major; an intermediate takes the `preferred` layout.
    fn layout(&self, value: Value, preferred: Layout) -> Layout {
        if self.program.is_output(value) { Layout::row_major(preferred.0.len()) } else { preferred }
    }

    /// The view of `factor`, by label. The strides of a repeated label add up to the diagonal's.
    fn operand(&self, factor: &Factor, labels: usize) -> View {
        let view = &self.views[&factor.value];
        let mut strides = Dims::from_elem(0, labels);
        factor.labels.iter().zip(&view.strides).for_each(|(label, stride)| strides[*label] += stride);
        View { slot: view.slot, strides, conj: view.conj ^ factor.conj }
    }

    fn convert(&mut self, view: View, shape: &[usize], dtype: DType, value: Value) -> View {
        if self.plan.slots[view.slot].ty.dtype == dtype {
            return view;
        }
        self.elementwise(Operation::Convert, vec![view], shape, dtype, value)
    }

    fn elementwise(
        &mut self,
        operation: Operation,
        operands: Vec<View>,
        shape: &[usize],
        dtype: DType,
        value: Value,
    ) -> View {
        let is_uniform = |view: &View| !view.conj && view.strides.iter().all(|stride| *stride == 0);
        let leader = operands.iter().find(|view| !is_uniform(view)).unwrap_or(&operands[0]);
        let layout = self.layout(value, Layout::of(&leader.strides, 0..shape.len()));
        let operands: Vec<View> = operands
            .into_iter()
            .map(|view| if is_uniform(&view) { view } else { self.dense(view, shape, &layout) })
            .collect();
        let out = self.slot(dtype, shape, &layout, Source::Computed);
        self.plan.steps.push(step(operation, shape, &out, &operands));
        out
    }

    fn output(&mut self, value: Value) {
        let ty = self.program.ty(value);
        let layout = Layout::row_major(ty.rank());
        let mut view = self.convert(self.views[&value].clone(), &ty.shape, ty.dtype, value);
        let slot = &self.plan.slots[view.slot];
        let is_own =
            slot.source == Source::Computed && slot.ty == *ty && !self.plan.outputs.contains(&view.slot);
        view =
            if is_own { self.dense(view, &ty.shape, &layout) } else { self.copy(&view, &ty.shape, &layout) };
        self.plan.outputs.push(view.slot);
    }

    /// `view`, or a copy of it, with exactly this layout and no conjugation pending.
    fn dense(&mut self, view: View, shape: &[usize], layout: &Layout) -> View {
        let wanted = layout.strides(shape);
        let fits = (0..shape.len()).all(|axis| shape[axis] == 1 || view.strides[axis] == wanted[axis]);
        if fits && !view.conj { view } else { self.copy(&view, shape, layout) }
    }

    fn copy(&mut self, view: &View, extents: &[usize], layout: &Layout) -> View {
        let out = self.slot(self.plan.slots[view.slot].ty.dtype, extents, layout, Source::Computed);
        self.plan.steps.push(step(Operation::Permute, extents, &out, std::slice::from_ref(view)));
        out
    }

    fn constant(&mut self, number: Number, ty: &Type) -> View {
        let View { slot, .. } =
            self.slot(working(ty.dtype), &[], &Layout::row_major(0), Source::Constant(number));
        View { slot, strides: Dims::from_elem(0, ty.rank()), conj: false }
    }

    fn slot(&mut self, dtype: DType, extents: &[usize], layout: &Layout, source: Source) -> View {
        let shape = layout.0.iter().map(|axis| extents[*axis]).collect();
        self.plan.slots.push(Slot { ty: Type { dtype, shape }, source });
        View { slot: self.plan.slots.len() - 1, strides: layout.strides(extents), conj: false }
    }
}

fn step(operation: Operation, extents: &[usize], out: &View, operands: &[View]) -> Step {
    let mut axes: Vec<Axis> = extents.iter().map(|&extent| Axis { extent, ..Axis::SINGLE }).collect();
    for (label, axis) in axes.iter_mut().enumerate() {
        axis.strides[OUT] = out.strides[label];
        operands.iter().enumerate().for_each(|(i, operand)| axis.strides[LHS + i] = operand.strides[label]);
    }
    let mut call = Call::new(operation, &axes);
    operands.iter().enumerate().for_each(|(i, operand)| call.conj[i] = operand.conj);
    Step { call, reads: operands.iter().map(|operand| operand.slot).collect(), write: out.slot }
}
