//! From the IR to StableHLO.

mod calls;
mod module;
mod ops;
mod portable;

pub use module::Module;

use crate::Result;
use crate::ir::Program;

/// The flavour of StableHLO to emit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Plain StableHLO, which any PJRT plugin or other tool can load.
    Portable,
    /// Custom calls into this crate's CPU kernels.
    Cpu,
}

impl Program {
    /// Lowers the program. This needs no plugin.
    pub fn stablehlo(&self, target: Target) -> Result<Module> {
        self.check_sizes()?;
        Ok(match target {
            Target::Portable => portable::lower(self),
            Target::Cpu => calls::lower(self, &crate::cpu::Plan::new(self)),
        })
    }

    pub(crate) fn check_sizes(&self) -> Result<()> {
        self.nodes.iter().try_for_each(|node| node.ty.check_size())
    }
}
