//! Runs a plan as a plain loop over its kernels. Intermediates share one block of memory.

#![allow(unsafe_code)]

use smallvec::SmallVec;
use tensorhlo_linalg::Routine;

use super::chain::{self, Stage};
use super::kernels::{self, Kernel, Team};
use super::memory::{self, Buffer};
use super::plan::{Plan, Slot, Source, Step};
use crate::ir::{Location, Shapes};
use crate::types::{Type, c128};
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

/// A stage, and where its [`Stage::slots`] and its own scratch are.
struct Prepared {
    code: Code,
    places: SmallVec<[Place; 4]>,
    scratch: Place,
}

enum Code {
    Call(Kernel),
    Repeat { body: Direct, count: usize, fixed: usize },
    Chain(chain::Prepared),
    Linalg { routine: Routine, blocks: Option<Shapes>, types: Vec<Type>, reads: usize, location: Location },
}

/// A buffer. Only its address is used, since its length is known from the plan.
type Bytes = *mut [u8];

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
        let terms = |step: &Step| if let Step::Call { call, .. } = step { call.terms() as f64 } else { 0.0 };
        // A kernel's search for its boxes grows with its work.
        let team = Team::for_work(plan.steps.iter().map(terms).sum::<f64>() / 64.0);
        let codes =
            team.map(stages, |stage| Code::new(stage, plan)).into_iter().collect::<Result<Vec<_>>>()?;
        // The scratch of each stage is one more slot, after those of the plan.
        let sizes = [scratch_slots(plan), codes.iter().map(Code::scratch_bytes).collect()].concat();
        let with_scratch =
            |(number, stage): (usize, &Stage)| [stage.slots(), vec![plan.slots.len() + number]].concat();
        let uses = Vec::from_iter(stages.iter().enumerate().map(with_scratch));
        let (offsets, scratch_bytes) = memory::pack(&uses, &sizes);
        let in_scratch = |slot: usize| Place::Scratch(offsets[slot].unwrap_or_default());
        let bytes = |slot: usize| plan.slots[slot].ty.byte_len();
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
        let prepare = |(number, (stage, code)): (usize, (&Stage, Code))| Prepared {
            code,
            places: stage.slots().into_iter().map(|slot| places[slot]).collect(),
            scratch: in_scratch(plan.slots.len() + number),
        };
        let steps = stages.iter().zip(codes).enumerate().map(prepare).collect();
        let outputs = plan
            .outputs
            .iter()
            .map(|slot| (bytes(*slot), plan.slots[*slot].ty.dtype.real().size()))
            .collect();
        Ok(Self { steps, inputs, outputs, constants, scratch_bytes })
    }

    /// Computes `outputs` from `inputs`. A donated input is given as its output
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
        // SAFETY: a reference to a slice has the layout of a pointer to it. Copying such a pointer borrows nothing
        // anew, so one that is read twice, as for `c[i] = 2*c[i]`, stays valid.
        let (inputs, outputs) = unsafe {
            (
                &*(std::ptr::from_ref(inputs) as *const [Bytes]),
                &*(std::ptr::from_mut(outputs) as *const [Bytes]),
            )
        };
        // SAFETY: all sizes are checked or were just allocated.
        kernels::guarded(|| unsafe { self.execute(inputs, outputs, scratch) })
            .flatten()
            .map_err(Error::Execution)
    }

    /// # Safety
    /// The buffers are apart, and have the sizes in `self`. A donated input is its output, and may be left out.
    /// No other input is written.
    unsafe fn execute(&self, inputs: &[Bytes], outputs: &[Bytes], scratch: *mut u8) -> Result<(), String> {
        let address = |place: &Place| match *place {
            Place::Input(index) => inputs[index].cast(),
            Place::Output(index) => outputs[index].cast(),
            Place::Constant(index) => std::ptr::from_ref(&self.constants[index]).cast_mut().cast(),
            Place::Scratch(offset) => scratch.wrapping_add(offset),
        };
        for Prepared { code, places, scratch } in &self.steps {
            // SAFETY: each place has the size that the code was prepared for. Only outputs and scratch are
            // written, and `pack` keeps apart what is in use at the same time.
            unsafe {
                match code {
                    Code::Call(kernel) => {
                        let (mut reads, last) = ([std::ptr::null(); 3], places.len() - 1);
                        reads
                            .iter_mut()
                            .zip(&places[..last])
                            .for_each(|(read, place)| *read = address(place).cast_const());
                        kernel.run(reads, address(&places[last]));
                    }
                    Code::Chain(chain) => {
                        chain.run(
                            &SmallVec::<[_; 16]>::from_iter(places.iter().map(address)),
                            address(scratch),
                        );
                    }
                    Code::Linalg { routine, blocks, types, reads, location } => {
                        kernels::run_routine(
                            (*routine, blocks.as_deref()),
                            types,
                            &Vec::from_iter(places.iter().map(address)),
                            *reads,
                        )
                        .map_err(|cause| cause + &location.statement())?;
                    }
                    Code::Repeat { body, count, fixed } => {
                        let round = std::cell::Cell::new(0i64);
                        let starts = [round.as_ptr().cast()].into_iter().chain(places.iter().map(address));
                        let all =
                            Vec::from_iter(starts.map(|start| std::ptr::slice_from_raw_parts_mut(start, 0)));
                        for i in 0..*count {
                            round.set(i as i64);
                            body.execute(&all, &all[1 + fixed..], address(scratch))?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Code {
    fn new(stage: &Stage, plan: &Plan) -> Result<Self> {
        match stage {
            Stage::Step(Step::Call { call, reads, write }) => {
                let rooms = Vec::from_iter(reads.iter().map(|slot| plan.room(*slot)));
                let kernel = Kernel::new(call, &rooms, plan.room(*write), plan.context(reads, *write));
                kernel.map(Self::Call).map_err(Error::Execution)
            }
            Stage::Step(Step::Repeat { body, count, operands, .. }) => {
                Ok(Self::Repeat { body: Direct::new(body)?, count: *count, fixed: operands.len() })
            }
            Stage::Step(Step::Linalg { routine, blocks, types, reads, location, .. }) => Ok(Self::Linalg {
                routine: *routine,
                blocks: blocks.clone(),
                types: types.clone(),
                reads: reads.len(),
                location: location.clone(),
            }),
            Stage::Chain(chain) => {
                chain::Prepared::new(chain, plan).map(Self::Chain).map_err(Error::Execution)
            }
        }
    }

    fn scratch_bytes(&self) -> Option<usize> {
        match self {
            Self::Call(_) | Self::Linalg { .. } => None,
            Self::Repeat { body, .. } => Some(body.scratch_bytes),
            Self::Chain(chain) => Some(chain.scratch_bytes()),
        }
    }
}

/// For each slot, its bytes if it is an intermediate.
fn scratch_slots(plan: &Plan) -> Vec<Option<usize>> {
    let bytes = |(id, slot): (usize, &Slot)| {
        (slot.source == Source::Computed && !plan.outputs.contains(&id)).then(|| slot.ty.byte_len())
    };
    plan.slots.iter().enumerate().map(bytes).collect()
}
