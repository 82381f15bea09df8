//! From the IR to StableHLO.

mod batch;
mod blocks;
mod calls;
mod device;
mod factorize;
mod functions;
mod labelled;
mod literal;
#[cfg(feature = "mlir")]
mod mlir;
mod module;
mod ops;
mod portable;

pub(crate) use factorize::Method;
pub use module::Module;

use crate::ir::{Op, Program};
use crate::{Error, Result, error};

/// The flavour of StableHLO to emit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Plain StableHLO, which any PJRT plugin or other tool can load. Only factorizations are custom calls.
    Portable,
    /// Custom calls into this crate's CPU kernels.
    Cpu,
}

/// The custom call of the matrix routine with this name.
pub(crate) fn routine_target(name: &str) -> String {
    format!("tensorhlo.{name}")
}

impl Program {
    /// Lowers the program. This needs no plugin.
    pub fn stablehlo(&self, target: Target) -> Result<Module> {
        // Other tools cannot call the guard of a kink. They get the NaN that it would refuse.
        let plain =
            if target == Target::Portable { self.without_kink_guards(|_, verdict| verdict) } else { None };
        plain.as_ref().unwrap_or(self).module(target, false)
    }

    /// The same for the host's plugin, where a matrix routine that fails must name its statement.
    pub(crate) fn stablehlo_to_run(&self, target: Target) -> Result<Module> {
        self.module(target, true)
    }

    fn module(&self, target: Target, names_statements: bool) -> Result<Module> {
        self.check_sizes()?;
        if target == Target::Portable {
            self.check_tables()?;
        }
        let types = self.operands().map(|(_, ty)| ty.clone());
        Ok(Module::new(self, types, |block, arguments| {
            block.names_statements = names_statements;
            match target {
                Target::Portable => portable::lower(self, block, arguments, None),
                Target::Cpu => {
                    calls::lower(&crate::cpu::Plan::new(self, &Default::default()), block, arguments)
                }
            }
        }))
    }

    /// For each block operation, about how many entries its tables have on the portable target. A product has one for
    /// each element that it reads or writes, and a transform one for each term.
    fn table_entries(&self) -> impl Iterator<Item = f64> {
        self.nodes.iter().filter_map(|node| {
            let Op::Blocks(blocks) = &node.op else { return None };
            let operands = node.op.operands();
            let elements: usize = operands.iter().map(|operand| self.ty(*operand).len()).sum();
            let reads = if operands.len() == 1 { blocks.table.terms } else { elements as f64 };
            Some(reads + node.ty.len() as f64)
        })
    }

    /// About the memory that those tables take on a device, for as long as the program is loaded.
    pub(crate) fn device_table_bytes(&self) -> f64 {
        self.table_entries().sum::<f64>() * blocks::KEPT_BYTES_PER_ENTRY
    }

    fn check_tables(&self) -> Result<()> {
        match self.table_entries().fold(0.0, f64::max) * blocks::BYTES_PER_ELEMENT {
            needed if needed <= crate::cpu::physical_memory() => Ok(()),
            needed => Err(Error::Memory(format!(
                "the tables of these symmetric tensors need {} to make",
                error::bytes(needed)
            ))),
        }
    }

    pub(crate) fn check_sizes(&self) -> Result<()> {
        self.nodes.iter().try_for_each(|node| match &node.op {
            Op::Repeat(repeat) => repeat.body.0.check_sizes(),
            _ => node.ty.check_size(),
        })
    }
}
