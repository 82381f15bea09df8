//! Runs a plan as a plain loop over its kernels. Intermediates share one block of memory.

#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::kernels::{self, Kernel};
use super::memory::{ALIGNMENT, Buffer};
use super::plan::{Plan, Source};
use crate::types::{Element, with_element};
use crate::{Error, Result};

/// A plan with its kernels prepared and its memory laid out.
pub(crate) struct Direct {
    steps: Vec<Prepared>,
    input_bytes: Vec<(usize, usize)>,
    output_bytes: Vec<usize>,
    constants: Buffer,
    scratch_bytes: usize,
}

struct Prepared {
    kernel: Kernel,
    reads: SmallVec<[Place; 3]>,
    write: Place,
}

/// An index for inputs and outputs, and a byte offset for the others.
#[derive(Clone, Copy)]
enum Place {
    Input(usize),
    Output(usize),
    Constant(usize),
    Scratch(usize),
}

impl Direct {
    pub fn new(plan: &Plan) -> Result<Self> {
        let bytes = |slot: usize| plan.slots[slot].ty.len() * plan.slots[slot].ty.dtype.size();
        let (offsets, scratch_bytes) = pack(plan, &bytes);
        let is_constant = |source: Source| matches!(source, Source::Constant(_));
        let mut constants =
            Buffer::new(plan.slots.iter().filter(|slot| is_constant(slot.source)).count() * 16)?;
        let (mut places, mut input_bytes, mut constant_end) = (Vec::new(), Vec::new(), 0);
        for (id, slot) in plan.slots.iter().enumerate() {
            places.push(match slot.source {
                Source::Input(index) => {
                    input_bytes.push((bytes(id), slot.ty.dtype.real().size()));
                    Place::Input(index)
                }
                Source::Constant(number) => {
                    let place = &mut constants[constant_end..][..bytes(id)];
                    with_element!(slot.ty.dtype, T => place.copy_from_slice(bytemuck::bytes_of(&T::from_number(number))));
                    constant_end += 16;
                    Place::Constant(constant_end - 16)
                }
                Source::Computed => plan.outputs.iter().position(|o| *o == id).map_or(Place::Scratch(offsets[id]), Place::Output),
            });
        }
        let room = |slot: &usize| (plan.slots[*slot].ty.dtype, plan.slots[*slot].ty.len());
        let prepare = |step: &super::plan::Step| {
            let kernel =
                Kernel::new(&step.call, &Vec::from_iter(step.reads.iter().map(room)), room(&step.write))?;
            Ok(Prepared {
                kernel,
                reads: step.reads.iter().map(|slot| places[*slot]).collect(),
                write: places[step.write],
            })
        };
        let steps =
            plan.steps.iter().map(prepare).collect::<Result<_, String>>().map_err(Error::Execution)?;
        Ok(Self {
            steps,
            input_bytes,
            output_bytes: plan.outputs.iter().map(|slot| bytes(*slot)).collect(),
            constants,
            scratch_bytes,
        })
    }

    /// Takes the row-major data of each operand, and gives that of each result.
    pub fn run(&self, inputs: &[&[u8]]) -> Result<SmallVec<[Buffer; 2]>> {
        let fits = |(data, (len, align)): (&&[u8], &(usize, usize))| {
            data.len() == *len && data.as_ptr().addr() & (align - 1) == 0
        };
        assert!(inputs.len() == self.input_bytes.len() && inputs.iter().zip(&self.input_bytes).all(fits));
        let mut outputs =
            self.output_bytes.iter().map(|len| Buffer::new(*len)).collect::<Result<SmallVec<[_; 2]>>>()?;
        let mut scratch = (self.scratch_bytes > 0).then(|| Buffer::new(self.scratch_bytes)).transpose()?;
        let scratch = scratch.as_deref_mut().unwrap_or_default().as_mut_ptr();
        let results: SmallVec<[*mut u8; 4]> = outputs.iter_mut().map(|output| output.as_mut_ptr()).collect();
        let address = |place: Place| match place {
            Place::Input(index) => inputs[index].as_ptr().cast_mut(),
            Place::Output(index) => results[index],
            Place::Constant(offset) => self.constants.as_ptr().wrapping_add(offset).cast_mut(),
            Place::Scratch(offset) => scratch.wrapping_add(offset),
        };
        kernels::guarded(|| {
            for Prepared { kernel, reads, write } in &self.steps {
                let mut pointers = [std::ptr::null(); 3];
                pointers
                    .iter_mut()
                    .zip(reads)
                    .for_each(|(pointer, place)| *pointer = address(*place).cast_const());
                // SAFETY: each place has the size that the kernel was prepared for. Only computed slots are
                // written, and `pack` keeps those that are in use at the same time apart.
                unsafe { kernel.run(pointers, address(*write)) };
            }
        })
        .map_err(Error::Execution)?;
        Ok(outputs)
    }
}

/// An offset for each intermediate, such that none overlap while in use, and the size of the whole.
fn pack(plan: &Plan, bytes: &dyn Fn(usize) -> usize) -> (Vec<usize>, usize) {
    let mut lives = vec![(usize::MAX, 0); plan.slots.len()];
    for (time, step) in plan.steps.iter().enumerate() {
        for &slot in step.reads.iter().chain([&step.write]) {
            lives[slot] = (lives[slot].0.min(time), time);
        }
    }
    let is_scratch =
        |slot: &usize| plan.slots[*slot].source == Source::Computed && !plan.outputs.contains(slot);
    let mut slots: Vec<usize> = (0..plan.slots.len()).filter(is_scratch).collect();
    // Placing the largest first leaves gaps that the small ones fill.
    slots.sort_by_key(|slot| std::cmp::Reverse(bytes(*slot)));
    let (mut offsets, mut total) = (vec![0; plan.slots.len()], 0);
    let mut in_use = vec![Vec::<(usize, usize)>::new(); plan.steps.len()];
    for slot in slots {
        let (size, life) =
            (bytes(slot).next_multiple_of(ALIGNMENT), &mut in_use[lives[slot].0..=lives[slot].1]);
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
