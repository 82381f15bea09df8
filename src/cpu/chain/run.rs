//! A chain with its kernels prepared.

#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::{Chain, Cut, Link};
use crate::cpu::call::{Axis, Call, LHS, OUT, Operation};
use crate::cpu::kernels::{Context, Kernel, Shared, Team};
use crate::cpu::memory;
use crate::cpu::plan::Plan;
use crate::types::Dims;

pub(in crate::cpu) struct Prepared {
    /// Each thread has a part of the scratch.
    part_bytes: usize,
    cuts: Vec<Cut>,
    team: Team,
    steps: Vec<Step>,
    sums: Vec<Sum>,
}

struct Step {
    /// For a full tile, and if there is one, for a short one.
    kernels: Vec<Kernel>,
    /// What it writes, and then what it reads.
    places: SmallVec<[Place; 4]>,
}

enum Place {
    /// An offset into a thread's scratch.
    Scratch(usize),
    /// The number of an outer slot, and the bytes from one tile to the next along each cut.
    Slot(usize, Dims),
}

/// Adds up the results that the threads have in their scratch.
struct Sum {
    total: Kernel,
    range: std::ops::Range<usize>,
    slot: usize,
}

impl Prepared {
    pub fn new(chain: &Chain, plan: &Plan) -> Result<Self, String> {
        let (offsets, part_bytes) = Self::lay_out(chain, plan);
        let (slots, mut steps, mut sums) = (chain.outer_slots(), Vec::new(), Vec::new());
        let index = |slot: usize| slots.partition_point(|other| *other < slot);
        let team = chain.team.limited_to(chain.tiles());
        for (link, kernels) in
            chain.links.iter().zip(team.map(&chain.links, |link| Self::kernels(chain, link, plan)))
        {
            let place = |(buffer, slot): (usize, usize)| match offsets[slot] {
                Some(offset) => Place::Scratch(offset),
                None => {
                    // After the operands comes the scale, which is the same for all tiles.
                    let stride = |cut: &Cut| {
                        if buffer > link.call.operation.arity() { 0 } else { link.stride(cut.label, buffer) }
                    };
                    let step = |cut: &Cut| stride(cut) * cut.block * plan.room(slot).0.size();
                    Place::Slot(index(slot), chain.cuts.iter().map(step).collect())
                }
            };
            let places = link.slots().enumerate().map(place).collect();
            steps.push(Step { kernels: kernels?, places });
            if let Some(start) = offsets[link.write].filter(|_| chain.sums(link)) {
                let (dtype, len) = plan.room(link.write);
                let apart = part_bytes / dtype.size();
                let axes = [
                    Axis { extent: len, strides: [1, 1, 0] },
                    Axis { extent: team.threads, strides: [0, apart, 0] },
                ];
                let call = Call { accumulate: link.call.accumulate, ..Call::new(Operation::Permute, &axes) };
                let total = Kernel::new(
                    &call,
                    &[(dtype, (team.threads - 1) * apart + len)],
                    (dtype, len),
                    Context::FREE,
                )?;
                sums.push(Sum { total, range: start..start + len * dtype.size(), slot: index(link.write) });
            }
        }
        Ok(Self { part_bytes, cuts: chain.cuts.clone(), team, steps, sums })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.team.threads * self.part_bytes
    }

    /// The offset in a thread's scratch of each slot that lies there, and the size of that scratch.
    fn lay_out(chain: &Chain, plan: &Plan) -> (Vec<Option<usize>>, usize) {
        let mut bytes = vec![None; plan.slots.len()];
        let mut stages = Vec::from_iter(chain.links.iter().map(|link| Vec::from_iter(link.slots())));
        for link in &chain.links {
            let (dtype, len) = Self::room(chain, link.write, plan);
            if chain.inner.contains(&link.write) || chain.sums(link) {
                bytes[link.write] = Some(len * dtype.size());
            }
            if chain.sums(link) {
                // It lasts from tile to tile.
                stages[0].push(link.write);
                stages[chain.links.len() - 1].push(link.write);
            }
        }
        memory::pack(&stages, &bytes)
    }

    fn room(chain: &Chain, slot: usize, plan: &Plan) -> (crate::DType, usize) {
        let (dtype, len) = plan.room(slot);
        let cuts = chain.cuts.iter().filter(|_| chain.inner.contains(&slot));
        (dtype, cuts.fold(len, |len, cut| len / cut.extent * cut.block))
    }

    fn kernels(chain: &Chain, link: &Link, plan: &Plan) -> Result<Vec<Kernel>, String> {
        // Every tile is a part of these loops.
        Kernel::check(
            link.call,
            &Vec::from_iter(link.reads.iter().map(|slot| plan.room(*slot))),
            plan.room(link.write),
        )?;
        let (mut extents, last) =
            (Dims::from_iter(chain.cuts.iter().map(|cut| cut.block)), chain.cuts.len() - 1);
        let reads = Vec::from_iter(link.reads.iter().map(|slot| Self::room(chain, *slot, plan)));
        let context = chain.context(link, plan);
        let Cut { extent, block, .. } = chain.cuts[last];
        let kernel = |own: usize| {
            extents[last] = own;
            let accumulate = link.call.accumulate || chain.sums(link);
            let call = Call { axes: chain.axes(link, &extents), accumulate, ..link.call.clone() };
            Kernel::new(&call, &reads, Self::room(chain, link.write, plan), context)
        };
        [block, extent % block].into_iter().filter(|extent| *extent > 0).map(kernel).collect()
    }

    /// # Safety
    /// `addresses` are those of the chain's outer slots, and `scratch` has [`Self::scratch_bytes`] to itself.
    pub unsafe fn run(&self, addresses: &[*mut u8], scratch: *mut u8) {
        let (tiles, shared) =
            (self.cuts.iter().map(Cut::count).product::<usize>(), Shared((addresses, scratch)));
        let part = |number: usize| shared.get().1.wrapping_add(number * self.part_bytes);
        // SAFETY: passed on from the caller. Tiles write different parts of the slots, and threads of the scratch.
        unsafe {
            if self.sums.is_empty() {
                return self.team.split_by_thread(tiles, &|thread, range| {
                    range.for_each(|tile| self.run_tile(tile, shared.get().0, part(thread)))
                });
            }
            // Which tiles are added together must not depend on timing.
            let parts = self.team.threads;
            self.team.split(parts, &|range| {
                for number in range {
                    self.sums
                        .iter()
                        .for_each(|sum| part(number).add(sum.range.start).write_bytes(0, sum.range.len()));
                    let own = tiles * number / parts..tiles * (number + 1) / parts;
                    own.for_each(|tile| self.run_tile(tile, shared.get().0, part(number)));
                }
            });
            for sum in &self.sums {
                sum.total.run([scratch.add(sum.range.start).cast_const(); 3], addresses[sum.slot]);
            }
        }
    }

    /// # Safety
    /// As for [`Prepared::run`], with one thread's part of the scratch. No other thread does this tile.
    unsafe fn run_tile(&self, mut tile: usize, addresses: &[*mut u8], scratch: *mut u8) {
        let mut index = Dims::from_elem(0, self.cuts.len());
        for (index, cut) in index.iter_mut().zip(&self.cuts).rev() {
            (tile, *index) = (tile / cut.count(), tile % cut.count());
        }
        let is_short = index.iter().zip(&self.cuts).any(|(index, cut)| (index + 1) * cut.block > cut.extent);
        for Step { kernels, places } in &self.steps {
            let mut pointers = [std::ptr::null_mut(); 4];
            for (pointer, place) in pointers.iter_mut().zip(places) {
                *pointer = match place {
                    Place::Scratch(offset) => scratch.wrapping_add(*offset),
                    Place::Slot(slot, steps) => addresses[*slot]
                        .wrapping_add(steps.iter().zip(&index).map(|(step, i)| step * i).sum()),
                };
            }
            // SAFETY: the kernel was prepared for these places, and its loops here are a part of the link's own.
            unsafe {
                kernels[usize::from(is_short)]
                    .run([0, 1, 2].map(|i| pointers[LHS + i].cast_const()), pointers[OUT])
            };
        }
    }
}
