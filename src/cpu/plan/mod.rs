//! From the IR to a list of kernel calls.
//!
//! A value is a strided view of a buffer, so permuting, conjugating, slicing and broadcasting cost nothing
//! until the value is a result. A buffer that nothing will read again is updated in place.

mod storage;
mod sums;

use foldhash::HashMap;
use tensorhlo_linalg::Routine;

use self::storage::View;
use super::call::{Call, LHS, OUT, Operation, Shift};
use super::chain;
use super::kernels::Context;
use super::layout::{self, Layout};
use crate::ir::{Linalg, Location, Node, Op, Program, Repeat, Shapes, Value, Window};
use crate::types::{DType, Dims, Number, Type, row_major};

/// From this rank and length of an intermediate on, layouts that are chosen one by one can get in each other's way.
const INTRICATE: (usize, usize) = (8, 1 << 20);

/// Steps, in order, over numbered buffers.
pub(crate) struct Plan {
    /// Those of the inputs are in the inputs' order.
    pub slots: Vec<Slot>,
    pub steps: Vec<Step>,
    /// Each holds just its result, and is different from the others.
    pub outputs: Vec<usize>,
    pub results: Vec<Type>,
    operand_bytes: usize,
}

/// Where a plan's operands and results differ from separate, row-major buffers.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Memory {
    /// In each pair, the result of the second number overwrites the operand of the first.
    pub donated: Vec<(usize, usize)>,
    /// The number of an operand, and its axes from the outermost in.
    pub orders: Vec<(usize, Dims)>,
}

impl Memory {
    /// That of an operand, or of a result that overwrites one. Any other result is row-major.
    fn layout(&self, operand: Option<usize>, rank: usize) -> Layout {
        let order = self.orders.iter().find(|(own, _)| Some(*own) == operand);
        order.map_or_else(|| Layout::row_major(rank), |(_, order)| Layout(order.clone()))
    }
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

pub(crate) enum Step {
    Call {
        call: Call,
        reads: Vec<usize>,
        write: usize,
    },
    /// `body` updates `carried` in place.
    Repeat {
        body: Plan,
        count: usize,
        operands: Vec<usize>,
        carried: Vec<usize>,
    },
    /// `types` has those of the operands, and then those of the results. All are row-major.
    Linalg {
        routine: Routine,
        blocks: Option<Shapes>,
        types: Vec<Type>,
        reads: Vec<usize>,
        writes: Vec<usize>,
        location: Location,
    },
}

struct Planner<'a> {
    program: &'a Program,
    memory: &'a Memory,
    users: Vec<Vec<Value>>,
    plan: Plan,
    views: HashMap<Value, View>,
    /// For each slot, how many reads of it are still to come.
    pending: Vec<usize>,
    /// For each result, the input's slot in which it must end up.
    homes: Vec<Option<usize>>,
    /// For each sum that is computed in place, the term whose memory it took.
    bases: HashMap<Value, usize>,
    /// For each value; empty if each layout is chosen by its cost.
    fixed_layouts: Vec<Layout>,
    /// The node being planned.
    position: usize,
}

impl Plan {
    /// The program must have passed [`Program::check_sizes`].
    pub fn new(program: &Program, memory: &Memory) -> Self {
        let by_cost = Self::with_layouts(program, memory, Vec::new());
        let is_intricate = |slot: &Slot| slot.ty.rank() >= INTRICATE.0 && slot.ty.len() >= INTRICATE.1;
        if !by_cost.slots.iter().any(|slot| slot.source == Source::Computed && is_intricate(slot)) {
            return by_cost;
        }
        let by_lifetime = Self::with_layouts(program, memory, layout::by_lifetime(program));
        // The estimates run low where orders disagree, so a near tie goes to the one order.
        if chain::cycles(&by_lifetime) < 1.1 * chain::cycles(&by_cost) { by_lifetime } else { by_cost }
    }

    fn with_layouts(program: &Program, memory: &Memory, fixed_layouts: Vec<Layout>) -> Self {
        let results = program.results().map(|(_, ty)| ty.clone()).collect();
        let operand_bytes = program.operands().map(|(_, ty)| ty.bytes()).sum::<f64>() as usize;
        let plan = Plan { slots: Vec::new(), steps: Vec::new(), outputs: Vec::new(), results, operand_bytes };
        let homes = (0..program.outputs.len())
            .map(|k| memory.donated.iter().find(|pair| pair.1 == k).map(|pair| pair.0))
            .collect();
        let mut planner = Planner {
            program,
            memory,
            users: program.users(),
            plan,
            views: HashMap::default(),
            pending: Vec::new(),
            homes,
            bases: HashMap::default(),
            fixed_layouts,
            position: 0,
        };
        let input = |(index, (_, ty)): (usize, (&str, &Type))| {
            let layout = memory.layout(Some(index), ty.rank());
            planner.slot(ty.dtype, &ty.shape, &layout, Source::Input(index))
        };
        let inputs: Vec<View> = program.operands().enumerate().map(input).collect();
        for (value, node) in program.values() {
            planner.position = value.0;
            match inputs.get(value.0) {
                Some(view) => planner.define_working(value, view.clone()),
                None => planner.node(value, node),
            }
        }
        planner.outputs();
        planner.plan
    }

    /// The element type and the length of `slot`.
    pub fn room(&self, slot: usize) -> (DType, usize) {
        (self.slots[slot].ty.dtype, self.slots[slot].ty.len())
    }

    /// That of a call on these slots which has the machine to itself.
    pub(super) fn context(&self, reads: &[usize], write: usize) -> Context {
        let slots = [Some(&write), reads.first(), reads.get(1)];
        let distance = |slot: &usize| match &self.slots[*slot] {
            Slot { source: Source::Input(_), .. } => self.operand_bytes,
            Slot { ty, .. } => ty.bytes() as usize,
        };
        Context { distances: slots.map(|slot| slot.map_or(0, distance)), ..Context::FREE }
    }
}

impl Step {
    /// The slots that it writes.
    pub fn written(&self) -> &[usize] {
        match self {
            Self::Call { write, .. } => std::slice::from_ref(write),
            Self::Repeat { carried: writes, .. } | Self::Linalg { writes, .. } => writes,
        }
    }

    fn reads(&self) -> &[usize] {
        let (Self::Call { reads, .. } | Self::Repeat { operands: reads, .. } | Self::Linalg { reads, .. }) =
            self;
        reads
    }

    pub fn uses(&self, slot: usize) -> bool {
        self.reads().contains(&slot) || self.written().contains(&slot)
    }

    /// All that it reads or writes.
    pub fn slots(&self) -> Vec<usize> {
        [self.reads(), self.written()].concat()
    }
}

impl Planner<'_> {
    fn node(&mut self, value: Value, node: &Node) {
        let Node { op, ty } = node;
        let view = match op {
            Op::Repeat(repeat) => return self.repeat(value, repeat),
            Op::Linalg(linalg) => return self.linalg(value, linalg),
            Op::Input(_) | Op::Result(..) => return,
            Op::Constant(number) => self.constant(*number, ty),
            Op::Largest(operand) if self.program.ty(*operand).is_empty() => self.constant(Number::ZERO, ty),
            Op::Smallest(operand) if self.program.ty(*operand).is_empty() => {
                self.constant(Number::Real(f64::INFINITY), ty)
            }
            _ if self.program.extents(node).contains(&0) => self.constant(Number::ZERO, ty),
            Op::Add(_) | Op::Contract(_) | Op::Trace(_) => return self.sum_of_products(value, node),
            Op::Blocks(blocks) => return self.blocks(value, blocks),
            Op::Convert(operand) => {
                self.elementwise(Operation::Convert, &[*operand], self.program.rounds_to(value), value)
            }
            Op::Map(function, operands) => {
                self.elementwise(Operation::Map(*function), operands, ty.dtype.working(), value)
            }
            Op::Largest(operand) => self.extreme(Operation::Largest, *operand, value),
            Op::Smallest(operand) => self.extreme(Operation::Smallest, *operand, value),
            Op::Marked(_, operands) => self.views[&operands[0]].clone(),
            Op::Embed(operand, labels) => self.embed(value, *operand, labels),
            Op::Reshape(operand) => {
                let shape = &self.program.ty(*operand).shape;
                View {
                    strides: row_major(&ty.shape),
                    ..self.dense(self.views[operand].clone(), shape, &Layout::row_major(shape.len()))
                }
            }
            Op::Slice(whole, window) if window.shifts.is_empty() => self.views[whole].window(window),
            Op::Slice(whole, window) => {
                let part = self.views[whole].window(window);
                let out = self.room(value, Layout::of(&part.strides, 0..ty.rank()));
                self.move_block(&out, &part, &ty.shape, window, LHS, *whole);
                out
            }
            Op::Insert([whole, part], window) => {
                let out = self.writable(*whole, value);
                self.move_block(
                    &out.window(window),
                    &self.views[part].clone(),
                    &self.program.ty(*part).shape,
                    window,
                    OUT,
                    *whole,
                );
                out
            }
            Op::Concatenate(parts, axis) => {
                let (out, mut window) = (
                    self.room(value, Layout::row_major(ty.rank())),
                    Window::at(Dims::from_elem(0, ty.rank())),
                );
                for part in parts {
                    let shape = &self.program.ty(*part).shape;
                    self.emit(Operation::Permute, shape, &out.window(&window), &[self.views[part].clone()]);
                    window.start[*axis] += shape[*axis];
                }
                out
            }
        };
        self.define_working(value, view);
        op.operands().into_iter().for_each(|operand| self.release(operand));
    }

    fn elementwise(&mut self, operation: Operation, operands: &[Value], dtype: DType, value: Value) -> View {
        let shape = &self.program.ty(value).shape;
        let mut views: Vec<View> = operands.iter().map(|operand| self.views[operand].clone()).collect();
        if operation == Operation::Convert && self.dtype(&views[0]) == dtype {
            return views.remove(0);
        }
        let leader = views.iter().find(|view| !view.strides.contains(&0)).unwrap_or(&views[0]);
        let layout = self.layout(value, Layout::of(&leader.strides, 0..shape.len()));
        for view in views.iter_mut().filter(|view| view.conj) {
            *view = self.copy(view, shape, &layout);
        }
        let out = if dtype == dtype.working() {
            self.room(value, layout)
        } else {
            self.slot(dtype, shape, &layout, Source::Computed)
        };
        self.emit(operation, shape, &out, &views);
        out
    }

    fn extreme(&mut self, operation: Operation, operand: Value, value: Value) -> View {
        let (out, shape) = (self.room(value, Layout::row_major(0)), &self.program.ty(operand).shape);
        let everywhere = View { strides: Dims::from_elem(0, shape.len()), ..out.clone() };
        self.emit(operation, shape, &everywhere, &[self.views[&operand].clone()]);
        out
    }

    fn embed(&mut self, value: Value, operand: Value, labels: &[usize]) -> View {
        let (ty, source) = (self.program.ty(value), self.views[&operand].clone());
        let is_first = |axis: usize| !labels[..axis].contains(&labels[axis]);
        let spread = View {
            strides: labels.iter().map(|label| source.strides.get(*label).copied().unwrap_or(0)).collect(),
            ..source
        };
        if (0..ty.rank()).all(is_first) {
            return spread;
        }
        let (out, zero) = (self.room(value, Layout::row_major(ty.rank())), self.constant(Number::ZERO, ty));
        self.emit(Operation::Permute, &ty.shape, &out, &[zero]);
        let along = |axis: usize| {
            labels.iter().zip(&out.strides).filter(|(label, _)| **label == labels[axis]).map(|(_, s)| s).sum()
        };
        let diagonal = View { strides: (0..ty.rank()).map(along).collect(), ..out.clone() };
        let extents =
            Dims::from_iter((0..ty.rank()).map(|axis| if is_first(axis) { ty.shape[axis] } else { 1 }));
        self.emit(Operation::Permute, &extents, &diagonal, &[spread]);
        out
    }

    /// A copy, where the side `buffer` is a window of `whole` that may move.
    fn move_block(
        &mut self,
        to: &View,
        from: &View,
        shape: &[usize],
        window: &Window,
        buffer: usize,
        whole: Value,
    ) {
        let strides = if buffer == OUT { &to.strides } else { &from.strides };
        let slack = |axis: usize| self.program.ty(whole).shape[axis] - window.start[axis] - shape[axis];
        let shift = match window.shifts[..] {
            [] => None,
            [only] => {
                let (stride, count) = (only.stride * strides[only.axis], slack(only.axis) / only.stride + 1);
                Some((Shift { buffer, stride, count }, self.scalar(only.index)))
            }
            // A call takes one index, so several are first added up to an offset.
            _ => {
                let count = 1 + (0..shape.len()).map(|axis| slack(axis) * strides[axis]).sum::<usize>();
                let offset = self.slot(DType::I64, &[], &Layout::row_major(0), Source::Computed);
                for (i, shift) in window.shifts.iter().enumerate() {
                    let index = self.views[&shift.index].clone();
                    let (call, _) = self.emit(Operation::Permute, &[], &offset, &[index]);
                    call.coefficient = Number::Integer((shift.stride * strides[shift.axis]) as i64);
                    call.accumulate = i > 0;
                }
                Some((Shift { buffer, stride: 1, count }, offset.slot))
            }
        };
        let (call, reads) = self.emit(Operation::Permute, shape, to, std::slice::from_ref(from));
        call.shift = shift.map(|(shift, _)| shift);
        reads.extend(shift.map(|(_, index)| index));
    }

    fn repeat(&mut self, value: Value, repeat: &Repeat) {
        let (fixed, first) = repeat.split();
        let operands = fixed
            .iter()
            .map(|operand| self.whole_slot(*operand, &Layout::row_major(self.program.ty(*operand).rank())))
            .collect();
        let mut carried = Vec::new();
        for start in first {
            let (ty, view) = (self.program.ty(*start), self.views[start].clone());
            // An inner loop goes on updating what the outer one carries.
            let is_ours = self.homes.contains(&Some(view.slot)) && self.pending[view.slot] == 1;
            let layout = Layout::row_major(ty.rank());
            carried.push(if is_ours && self.is_whole(&view, ty, &layout) {
                view
            } else {
                self.copy_as(&view, ty, &layout)
            });
        }
        let donated = Vec::from_iter((0..first.len()).map(|k| (1 + fixed.len() + k, k)));
        self.plan.steps.push(Step::Repeat {
            body: Plan::new(&repeat.body.0, &Memory { donated, orders: Vec::new() }),
            count: repeat.count,
            operands,
            carried: carried.iter().map(|view| view.slot).collect(),
        });
        repeat.operands.iter().for_each(|operand| self.release(*operand));
        self.define_results(value, &carried);
    }

    fn linalg(&mut self, value: Value, linalg: &Linalg) {
        let types = self.program.signature(value, linalg);
        let read = |(operand, ty): (&Value, &Type)| self.whole_slot(*operand, &Layout::row_major(ty.rank()));
        let reads = Vec::from_iter(linalg.operands.iter().zip(&types).map(read));
        let room =
            |ty: &Type| self.slot(ty.dtype, &ty.shape, &Layout::row_major(ty.rank()), Source::Computed);
        let views = Vec::from_iter(types[reads.len()..].iter().map(room));
        let writes = views.iter().map(|view| view.slot).collect();
        self.plan.steps.push(Step::Linalg {
            routine: linalg.routine,
            blocks: linalg.blocks.clone(),
            types,
            reads,
            writes,
            location: self.program.locations[value.0].clone(),
        });
        linalg.operands.iter().for_each(|operand| self.release(*operand));
        self.define(value, views[0].clone());
        self.define_results(value, &views[1..]);
    }

    /// Defines each [`Op::Result`] of `value`.
    fn define_results(&mut self, value: Value, views: &[View]) {
        for result in self.users[value.0].clone() {
            if let Op::Result(_, k) = self.program.node(result).op {
                self.define_working(result, views[k].clone());
            }
        }
    }
}
