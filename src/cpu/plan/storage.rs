//! Where values lie: views, new slots, and slots that can be written again.

use super::{Planner, Slot, Source, Step};
use crate::cpu::call::{Axis, Call, LHS, OUT, Operation};
use crate::cpu::layout::Layout;
use crate::ir::{Value, Window};
use crate::types::{DType, Dims, Number, Type};

/// Where the elements of a value are. The strides are by axis, or by label once it is an operand.
#[derive(Clone)]
pub(super) struct View {
    pub slot: usize,
    pub offset: usize,
    pub strides: Dims,
    pub conj: bool,
}

impl View {
    pub fn window(&self, window: &Window) -> Self {
        let offset =
            self.offset + window.start.iter().zip(&self.strides).map(|(i, stride)| i * stride).sum::<usize>();
        Self {
            offset,
            strides: window.step.iter().zip(&self.strides).map(|(step, stride)| step * stride).collect(),
            ..*self
        }
    }

    fn has_layout(&self, shape: &[usize], layout: &Layout) -> bool {
        let wanted = layout.strides(shape);
        !self.conj && (0..shape.len()).all(|axis| shape[axis] == 1 || self.strides[axis] == wanted[axis])
    }
}

impl Planner<'_> {
    pub(super) fn dtype(&self, view: &View) -> DType {
        self.plan.slots[view.slot].ty.dtype
    }

    pub(super) fn define(&mut self, value: Value, view: View) {
        self.pending[view.slot] += self.users[value.0].len() + usize::from(self.program.is_output(value));
        self.views.insert(value, view);
    }

    /// Defines a value whose view may be in half precision.
    pub(super) fn define_working(&mut self, value: Value, mut view: View) {
        let ty = self.program.ty(value);
        if self.dtype(&view) != ty.dtype.working() {
            view =
                self.copy_as(&view, &Type::new(ty.dtype.working(), &ty.shape), &Layout::row_major(ty.rank()));
        }
        self.define(value, view);
    }

    /// One read of `value` is done.
    pub(super) fn release(&mut self, value: Value) {
        self.pending[self.views[&value].slot] -= 1;
    }

    /// An intermediate takes the `preferred` layout.
    pub(super) fn layout(&self, value: Value, preferred: Layout) -> Layout {
        if self.program.is_output(value) {
            self.memory.layout(self.home(value), preferred.0.len())
        } else {
            preferred
        }
    }

    /// The donated slot in which `value` must end up.
    fn home(&self, value: Value) -> Option<usize> {
        self.program
            .outputs
            .iter()
            .zip(&self.homes)
            .find_map(|((_, output), home)| home.filter(|_| *output == value))
    }

    /// Memory to compute `value` into.
    pub(super) fn room(&mut self, value: Value, preferred: Layout) -> View {
        let (ty, layout) = (self.program.ty(value), self.layout(value, preferred));
        match self.home(value).filter(|home| self.pending[*home] == 0 && ty.dtype == ty.dtype.working()) {
            Some(slot) => View { slot, offset: 0, strides: layout.strides(&ty.shape), conj: false },
            None => self.slot(ty.dtype.working(), &ty.shape, &layout, Source::Computed),
        }
    }

    /// True if `value` can be computed on top of `view`, whose one remaining reader it is.
    pub(super) fn can_overwrite(&self, view: &View, value: Value) -> bool {
        let shape = &self.program.ty(value).shape;
        let is_ours = match self.home(value) {
            Some(home) => view.slot == home,
            None => {
                self.plan.slots[view.slot].source == Source::Computed || self.homes.contains(&Some(view.slot))
            }
        };
        is_ours
            && self.pending[view.slot] == 1
            && self.fills_slot(view, shape, &self.layout(value, Layout::of(&view.strides, 0..shape.len())))
    }

    fn fills_slot(&self, view: &View, shape: &[usize], layout: &Layout) -> bool {
        view.offset == 0
            && view.has_layout(shape, layout)
            && self.plan.slots[view.slot].ty.len() == shape.iter().product::<usize>()
    }

    /// Memory for `value` that holds the elements of `old`.
    pub(super) fn writable(&mut self, old: Value, value: Value) -> View {
        let (view, ty) = (self.views[&old].clone(), self.program.ty(value));
        if self.can_overwrite(&view, value) {
            return view;
        }
        let out = self.room(value, Layout::row_major(ty.rank()));
        self.emit(Operation::Permute, &ty.shape, &out, &[view]);
        out
    }

    /// True if the slot of `view` holds just a tensor of type `ty`, in `layout`.
    pub(super) fn is_whole(&self, view: &View, ty: &Type, layout: &Layout) -> bool {
        self.dtype(view) == ty.dtype && self.fills_slot(view, &ty.shape, layout)
    }

    /// A slot that holds just `value`, in `layout` and in its own element type.
    pub(super) fn whole_slot(&mut self, value: Value, layout: &Layout) -> usize {
        let (ty, view) = (self.program.ty(value), self.views[&value].clone());
        if self.is_whole(&view, ty, layout) { view.slot } else { self.copy_as(&view, ty, layout).slot }
    }

    /// A slot whose first element is the scalar `value`.
    pub(super) fn scalar(&mut self, value: Value) -> usize {
        let view = self.views[&value].clone();
        if view.offset == 0 && !view.conj {
            view.slot
        } else {
            self.copy(&view, &[], &Layout::row_major(0)).slot
        }
    }

    /// Gives each result a slot of its own, which for a donated one is its input's.
    pub(super) fn outputs(&mut self) {
        for (k, (_, value)) in self.program.outputs.iter().enumerate() {
            let layout = self.memory.layout(self.homes[k], self.program.ty(*value).rank());
            let mut slot = self.whole_slot(*value, &layout);
            let is_free =
                self.plan.slots[slot].source == Source::Computed && !self.plan.outputs.contains(&slot);
            if !is_free && self.homes[k] != Some(slot) {
                slot = self.copy_as(&self.views[value].clone(), self.program.ty(*value), &layout).slot;
            }
            self.plan.outputs.push(slot);
        }
        // Only now has everything been read that the donated slots held.
        for (k, home) in self.homes.clone().into_iter().enumerate() {
            if let Some(home) = home.filter(|home| *home != self.plan.outputs[k]) {
                let flat = |slot| View { slot, offset: 0, strides: Dims::from_elem(1, 1), conj: false };
                self.emit(
                    Operation::Permute,
                    &[self.plan.results[k].len()],
                    &flat(home),
                    &[flat(self.plan.outputs[k])],
                );
                self.plan.outputs[k] = home;
            }
        }
    }

    /// `view`, or a copy of it, with exactly this layout and no conjugation pending.
    pub(super) fn dense(&mut self, view: View, shape: &[usize], layout: &Layout) -> View {
        if view.has_layout(shape, layout) { view } else { self.copy(&view, shape, layout) }
    }

    /// A copy of the labels in `layout`.
    pub(super) fn copy(&mut self, view: &View, extents: &[usize], layout: &Layout) -> View {
        let out = self.slot(self.dtype(view), extents, layout, Source::Computed);
        self.emit(Operation::Permute, &layout.only(extents), &out, std::slice::from_ref(view));
        out
    }

    /// A copy, converted to or from half precision if `ty` asks for that.
    pub(super) fn copy_as(&mut self, view: &View, ty: &Type, layout: &Layout) -> View {
        let out = self.slot(ty.dtype, &ty.shape, layout, Source::Computed);
        let operation = if self.dtype(view) == ty.dtype { Operation::Permute } else { Operation::Convert };
        self.emit(operation, &ty.shape, &out, std::slice::from_ref(view));
        out
    }

    pub(super) fn constant(&mut self, number: Number, ty: &Type) -> View {
        let scalar = self.slot(ty.dtype.working(), &[], &Layout::row_major(0), Source::Constant(number));
        View { strides: Dims::from_elem(0, ty.rank()), ..scalar }
    }

    pub(super) fn slot(&mut self, dtype: DType, extents: &[usize], layout: &Layout, source: Source) -> View {
        let shape = layout.0.iter().map(|axis| extents[*axis]).collect();
        self.plan.slots.push(Slot { ty: Type { dtype, shape }, source });
        self.pending.push(0);
        View { slot: self.plan.slots.len() - 1, offset: 0, strides: layout.strides(extents), conj: false }
    }

    /// Appends a call, and returns it and its list of reads for the caller to add to.
    pub(super) fn emit(
        &mut self,
        operation: Operation,
        extents: &[usize],
        out: &View,
        operands: &[View],
    ) -> (&mut Call, &mut Vec<usize>) {
        let mut axes: Vec<Axis> = extents.iter().map(|&extent| Axis { extent, ..Axis::SINGLE }).collect();
        let buffers = || [(OUT, out)].into_iter().chain((LHS..).zip(operands));
        for (buffer, view) in buffers() {
            axes.iter_mut().zip(&view.strides).for_each(|(axis, stride)| axis.strides[buffer] = *stride);
        }
        let mut call = Call::new(operation, &axes);
        buffers().for_each(|(buffer, view)| call.offsets[buffer] = view.offset);
        operands.iter().enumerate().for_each(|(i, operand)| call.conj[i] = operand.conj);
        self.plan.steps.push(Step::Call {
            call,
            reads: operands.iter().map(|operand| operand.slot).collect(),
            write: out.slot,
        });
        let Some(Step::Call { call, reads, .. }) = self.plan.steps.last_mut() else {
            unreachable!("just pushed")
        };
        (call, reads)
    }
}
