//! The CPU target: each step of the plan becomes a custom call.

use super::module::{Module, Ssa};
use crate::cpu::{Plan, Source};
use crate::ir::Program;

pub(super) fn lower(program: &Program, plan: &Plan) -> Module {
    let mut module = Module::new(program);
    let initial = |slot: &crate::cpu::Slot| match slot.source {
        Source::Input(index) => Some(module.argument(index)),
        Source::Constant(number) => Some(module.splat(number, &slot.ty)),
        Source::Computed => None,
    };
    // The latest contents of each slot.
    let mut contents: Vec<Option<Ssa>> = plan.slots.iter().map(initial).collect();
    let written = "a slot is written before it is read";
    for step in &plan.steps {
        let old = contents[step.write].as_ref();
        let operands: Vec<&Ssa> =
            step.reads.iter().map(|slot| contents[*slot].as_ref().expect(written)).chain(old).collect();
        let (call, ty) = (&step.call, plan.slots[step.write].ty.clone());
        // XLA merges equal calls, which could make a kernel's result one of its own operands.
        let attributes = [call.encode(), vec![("slot", vec![step.write as i64])]].concat();
        contents[step.write] =
            Some(module.custom_call(&call.target(), &operands, &attributes, old.is_some(), ty));
    }
    module.results = plan.outputs.iter().map(|slot| contents[*slot].clone().expect(written)).collect();
    module
}
