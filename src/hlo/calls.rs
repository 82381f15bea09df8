//! The CPU target: each step of the plan becomes a custom call.

use super::module::{Block, Ssa};
use crate::cpu::{Plan, Source, Step};

pub(super) fn lower(plan: &Plan, block: &mut Block, arguments: &[Ssa]) -> Vec<Ssa> {
    // The latest contents of each slot.
    let mut contents: Vec<Option<Ssa>> = Vec::new();
    for slot in &plan.slots {
        contents.push(match slot.source {
            Source::Input(index) => Some(arguments[index].clone()),
            Source::Constant(number) => Some(block.splat(number, &slot.ty)),
            Source::Computed => None,
        });
    }
    let read = |contents: &[Option<Ssa>], slots: &[usize]| -> Vec<Ssa> {
        slots
            .iter()
            .map(|slot| contents[*slot].clone().expect("a slot is written before it is read"))
            .collect()
    };
    for step in &plan.steps {
        match step {
            Step::Call { call, reads, write } => {
                let (reads, old) = (read(&contents, reads), contents[*write].take());
                let operands: Vec<&Ssa> = reads.iter().chain(&old).collect();
                // XLA merges equal calls, which could make a kernel's result one of its own operands.
                let attributes = [call.encode(), vec![("slot", vec![*write as i64])]].concat();
                let ty = old.as_ref().map_or(&plan.slots[*write].ty, |old| &old.ty).clone();
                contents[*write] =
                    block.custom_call(&call.target(), &operands, &attributes, old.is_some(), &[ty]).pop();
            }
            Step::Linalg { routine, blocks, types, reads, writes, location } => {
                let results =
                    block.routine((*routine, blocks.as_ref()), &read(&contents, reads), types, location);
                writes.iter().zip(results).for_each(|(slot, result)| contents[*slot] = Some(result));
            }
            Step::Repeat { body, count, operands, carried, .. } => {
                let fixed = read(&contents, operands);
                let round = |inner: &mut Block, round: &Ssa, carried: &[Ssa]| {
                    lower(body, inner, &[std::slice::from_ref(round), &fixed, carried].concat())
                };
                for (slot, last) in
                    carried.iter().zip(block.repeat(*count, 1, &read(&contents, carried), round))
                {
                    contents[*slot] = Some(last);
                }
            }
        }
    }
    read(&contents, &plan.outputs)
        .iter()
        .zip(&plan.results)
        .map(|(slot, ty)| block.reshape(slot, &ty.shape))
        .collect()
}
