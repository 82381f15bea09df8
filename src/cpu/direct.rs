//! Runs a plan as a plain loop over its kernels. Intermediates share one block of memory.

#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::kernels::{self, Kernel};
use super::memory::{ALIGNMENT, Buffer};
use super::plan::{Plan, Source, Step};
use crate::types::c128;
use crate::{Error, Result};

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
        let body = |step: &Step| {
            if let Step::Repeat { body, .. } = step { Self::new(body).map(Some) } else { Ok(None) }
        };
        let bodies = plan.steps.iter().map(body).collect::<Result<Vec<_>>>()?;
        let mut bytes: Vec<usize> =
            plan.slots.iter().map(|slot| slot.ty.len() * slot.ty.dtype.size()).collect();
        for (step, body) in plan.steps.iter().zip(&bodies) {
            if let (Step::Repeat { scratch, .. }, Some(body)) = (step, body) {
                bytes[*scratch] = body.scratch_bytes;
            }
        }
        let (offsets, scratch_bytes) = pack(plan, &bytes);
        let (mut places, mut inputs, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        for (id, slot) in plan.slots.iter().enumerate() {
            let place = match slot.source {
                Source::Input(index) => {
                    inputs.push((
                        if plan.outputs.contains(&id) { 0 } else { bytes[id] },
                        slot.ty.dtype.real().size(),
                    ));
                    Place::Input(index)
                }
                Source::Constant(number) => {
                    constants.push(slot.ty.dtype.cell(number));
                    Place::Constant(constants.len() - 1)
                }
                Source::Computed => Place::Scratch(offsets[id]),
            };
            places.push(plan.outputs.iter().position(|output| *output == id).map_or(place, Place::Output));
        }
        let room = |slot: &usize| (plan.slots[*slot].ty.dtype, plan.slots[*slot].ty.len());
        let all = |slots: &[usize]| Vec::from_iter(slots.iter().map(|slot| places[*slot]));
        let prepare = |(step, body): (&Step, Option<Self>)| {
            Ok(match step {
                Step::Call { call, reads, write } => {
                    let kernel = Kernel::new(call, &Vec::from_iter(reads.iter().map(room)), room(write));
                    Prepared::Call {
                        kernel: kernel.map_err(Error::Execution)?,
                        reads: all(reads).into(),
                        write: places[*write],
                    }
                }
                Step::Repeat { count, operands, carried, scratch, .. } => Prepared::Repeat {
                    body: body.expect("prepared above"),
                    count: *count,
                    operands: all(operands),
                    carried: all(carried),
                    scratch: places[*scratch],
                },
            })
        };
        let steps = plan.steps.iter().zip(bodies).map(prepare).collect::<Result<_>>()?;
        let outputs = plan
            .outputs
            .iter()
            .map(|slot| (bytes[*slot], plan.slots[*slot].ty.dtype.real().size()))
            .collect();
        Ok(Self { steps, inputs, outputs, constants, scratch_bytes })
    }

    /// Computes the row-major `outputs` from the row-major `inputs`. A donated input is given as its output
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

/// An offset for each intermediate, such that none overlap while in use, and the size of the whole.
fn pack(plan: &Plan, bytes: &[usize]) -> (Vec<usize>, usize) {
    let mut lives = vec![(usize::MAX, 0); plan.slots.len()];
    for (time, step) in plan.steps.iter().enumerate() {
        for slot in step.slots() {
            lives[slot] = (lives[slot].0.min(time), time);
        }
    }
    let is_scratch =
        |slot: &usize| plan.slots[*slot].source == Source::Computed && !plan.outputs.contains(slot);
    let mut slots: Vec<usize> = (0..plan.slots.len()).filter(is_scratch).collect();
    // Placing the largest first leaves gaps that the small ones fill.
    slots.sort_by_key(|slot| std::cmp::Reverse(bytes[*slot]));
    let (mut offsets, mut total) = (vec![0; plan.slots.len()], 0);
    let mut in_use = vec![Vec::<(usize, usize)>::new(); plan.steps.len()];
    for slot in slots {
        let (size, life) =
            (bytes[slot].next_multiple_of(ALIGNMENT), &mut in_use[lives[slot].0..=lives[slot].1]);
        let mut taken = life.concat();
        taken.sort_unstable();
        let offset = taken
            .into_iter()
            .fold(0, |free, (start, end)| if free + size <= start { free } else { free.max(end) });
        life.iter_mut().for_each(|ranges| ranges.push((offset, offset + size)));
        (offsets[slot], total) = (offset, total.max(offset + size));
    }
    (offsets, total)
}
