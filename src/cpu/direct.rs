//! Runs a plan as a plain loop over its kernels. Intermediates share one block of memory.

#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::chain::{self, Stage};
use super::kernels::{self, Kernel};
use super::memory::{self, Buffer};
use super::plan::{Plan, Slot, Source, Step};
use crate::types::c128;
use crate::{Error, Result};

/// The memory that chains may add to what the steps need one by one.
const SLACK: usize = 4 << 20;

/// A plan with its kernels prepared and its memory laid out.
pub(crate) struct Direct {
    steps: Vec<Prepared>,
    /// The size and alignment of each.
    inputs: Vec<(usize, usize)>,
    outputs: Vec<(usize, usize)>,
    constants: Vec<c128>,
    scratch_bytes: usize,
}

enum Prepared {
    Call { kernel: Kernel, reads: SmallVec<[Place; 3]>, write: Place },
    Repeat { body: Direct, count: usize, operands: Vec<Place>, carried: Vec<Place>, scratch: Place },
    Chain { chain: chain::Prepared, slots: Vec<Place>, scratch: Place },
}

/// The part of a stage that has scratch of its own.
enum Nested {
    Nothing,
    Body(Direct),
    Chain(chain::Prepared),
}

/// A byte offset into the scratch memory, or else an index.
#[derive(Clone, Copy)]
enum Place {
    Input(usize),
    Output(usize),
    Constant(usize),
    Scratch(usize),
}

impl Direct {
    pub fn new(plan: &Plan) -> Result<Self> {
        let mut labels = Vec::new();
        let chained = Self::of_stages(plan, &chain::stages(plan, &mut labels))?;
        // A chain needs all its operands at once, which can take more memory than the plan was allowed.
        let steps = Vec::from_iter(plan.steps.iter().map(Stage::Step));
        if chained.steps.len() < steps.len() && chained.scratch_bytes > SLACK {
            let plain = memory::pack(&Vec::from_iter(steps.iter().map(Stage::slots)), &scratch_slots(plan)).1;
            if chained.scratch_bytes > plain + SLACK {
                return Self::of_stages(plan, &steps);
            }
        }
        Ok(chained)
    }

    fn of_stages(plan: &Plan, stages: &[Stage]) -> Result<Self> {
        let nested = |stage: &Stage| match stage {
            Stage::Step(Step::Call { .. }) => Ok(Nested::Nothing),
            Stage::Step(Step::Repeat { body, .. }) => Self::new(body).map(Nested::Body),
            Stage::Chain(chain) => {
                chain::Prepared::new(chain, plan).map(Nested::Chain).map_err(Error::Execution)
            }
        };
        let nested = stages.iter().map(nested).collect::<Result<Vec<_>>>()?;
        // What is nested in a stage gets a slot for its own scratch, after the plan's slots.
        let (mut sizes, mut uses) = (scratch_slots(plan), Vec::from_iter(stages.iter().map(Stage::slots)));
        for (nested, uses) in nested.iter().zip(&mut uses) {
            uses.push(sizes.len());
            sizes.push(match nested {
                Nested::Nothing => None,
                Nested::Body(body) => Some(body.scratch_bytes),
                Nested::Chain(chain) => Some(chain.scratch_bytes),
            });
        }
        let (offsets, scratch_bytes) = memory::pack(&uses, &sizes);
        let in_scratch = |slot: usize| Place::Scratch(offsets[slot].unwrap_or_default());
        let bytes = |slot: usize| plan.slots[slot].ty.len() * plan.slots[slot].ty.dtype.size();
        let (mut places, mut inputs, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        for (id, slot) in plan.slots.iter().enumerate() {
            let place = match slot.source {
                Source::Input(index) => {
                    inputs.push((
                        if plan.outputs.contains(&id) { 0 } else { bytes(id) },
                        slot.ty.dtype.real().size(),
                    ));
                    Place::Input(index)
                }
                Source::Constant(number) => {
                    constants.push(slot.ty.dtype.cell(number));
                    Place::Constant(constants.len() - 1)
                }
                Source::Computed => in_scratch(id),
            };
            places.push(plan.outputs.iter().position(|output| *output == id).map_or(place, Place::Output));
        }
        let all = |slots: &[usize]| Vec::from_iter(slots.iter().map(|slot| places[*slot]));
        let prepare = |(number, (stage, nested)): (usize, (&Stage, Nested))| {
            let scratch = in_scratch(plan.slots.len() + number);
            Ok(match (stage, nested) {
                (Stage::Step(Step::Call { call, reads, write }), _) => {
                    let rooms = Vec::from_iter(reads.iter().map(|slot| plan.room(*slot)));
                    let kernel = Kernel::new(call, &rooms, plan.room(*write), plan.context(reads, *write));
                    Prepared::Call {
                        kernel: kernel.map_err(Error::Execution)?,
                        reads: all(reads).into(),
                        write: places[*write],
                    }
                }
                (Stage::Step(Step::Repeat { count, operands, carried, .. }), Nested::Body(body)) => {
                    Prepared::Repeat {
                        body,
                        count: *count,
                        operands: all(operands),
                        carried: all(carried),
                        scratch,
                    }
                }
                (_, Nested::Chain(chain)) => Prepared::Chain { slots: all(&chain.slots), chain, scratch },
                _ => unreachable!("each stage was prepared by its kind"),
            })
        };
        let steps = stages.iter().zip(nested).enumerate().map(prepare).collect::<Result<_>>()?;
        let outputs = plan
            .outputs
            .iter()
            .map(|slot| (bytes(*slot), plan.slots[*slot].ty.dtype.real().size()))
            .collect();
        Ok(Self { steps, inputs, outputs, constants, scratch_bytes })
    }

    /// Computes the row-major `outputs` from `inputs`. A donated input is given as its output
    /// only, and is empty among the inputs.
    #[inline]
    pub fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let fits = |data: &[u8], &(len, align): &(usize, usize)| {
            data.len() == len && (len == 0 || data.as_ptr().addr() & (align - 1) == 0)
        };
        assert!(
            inputs.len() == self.inputs.len()
                && inputs.iter().zip(&self.inputs).all(|(data, room)| fits(data, room))
        );
        assert!(
            outputs.len() == self.outputs.len()
                && outputs.iter().zip(&self.outputs).all(|(data, room)| fits(data, room))
        );
        let mut scratch = if self.scratch_bytes > 0 { Some(Buffer::new(self.scratch_bytes)?) } else { None };
        let scratch = scratch.as_deref_mut().unwrap_or_default().as_mut_ptr();
        let (inputs, outputs) = (|i: usize| inputs[i].as_ptr(), &mut |i: usize| outputs[i].as_mut_ptr());
        // SAFETY: all sizes are checked or were just allocated.
        kernels::guarded(|| unsafe { self.execute(&inputs, outputs, scratch) }).map_err(Error::Execution)
    }

    /// # Safety
    /// The buffers are apart, and have the sizes in `self`. A donated input is its output, and may be left out.
    unsafe fn execute(
        &self,
        inputs: &dyn Fn(usize) -> *const u8,
        outputs: &mut dyn FnMut(usize) -> *mut u8,
        scratch: *mut u8,
    ) {
        let mut address = |place: &Place| match *place {
            Place::Input(index) => inputs(index).cast_mut(),
            Place::Output(index) => outputs(index),
            Place::Constant(index) => std::ptr::from_ref(&self.constants[index]).cast_mut().cast(),
            Place::Scratch(offset) => scratch.wrapping_add(offset),
        };
        for step in &self.steps {
            match step {
                Prepared::Call { kernel, reads, write } => {
                    let mut pointers = [std::ptr::null(); 3];
                    pointers
                        .iter_mut()
                        .zip(reads)
                        .for_each(|(pointer, place)| *pointer = address(place).cast_const());
                    // SAFETY: each place has the size that the kernel was prepared for. Only outputs and scratch
                    // are written, and `pack` keeps apart what is in use at the same time.
                    unsafe { kernel.run(pointers, address(write)) };
                }
                Prepared::Chain { chain, slots, scratch } => {
                    let addresses = SmallVec::<[_; 16]>::from_iter(slots.iter().map(&mut address));
                    // SAFETY: as for a call.
                    unsafe { chain.run(&addresses, address(scratch)) };
                }
                Prepared::Repeat { body, count, operands, carried, scratch } => {
                    let round = std::cell::Cell::new(0i64);
                    let fixed = operands.iter().map(|place| address(place).cast_const());
                    let inputs: Vec<*const u8> =
                        [round.as_ptr().cast_const().cast()].into_iter().chain(fixed).collect();
                    let carried: Vec<*mut u8> = carried.iter().map(&mut address).collect();
                    for i in 0..*count {
                        round.set(i as i64);
                        // SAFETY: the plan gives a loop whole slots of its body's types.
                        unsafe { body.execute(&|i| inputs[i], &mut |i| carried[i], address(scratch)) };
                    }
                }
            }
        }
    }
}

/// For each slot, its bytes if it is an intermediate.
fn scratch_slots(plan: &Plan) -> Vec<Option<usize>> {
    let bytes = |(id, slot): (usize, &Slot)| {
        (slot.source == Source::Computed && !plan.outputs.contains(&id))
            .then(|| slot.ty.len() * slot.ty.dtype.size())
    };
    plan.slots.iter().enumerate().map(bytes).collect()
}
