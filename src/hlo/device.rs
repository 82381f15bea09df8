//! The module that a device runs: the portable one, with its factorizations on the device and its loops dealt out.
//!
//! It takes and returns flat arrays, so that a tensor can change its shape without a copy.

use super::module::{Block, Module, Ssa};
use super::portable;
use crate::Result;
use crate::ir::{Exchange, Program, RoutineCall};
use crate::types::{DType, Number, Type};

/// What the portable lowering needs to know, and to tell, if it is for a device.
pub(super) struct Placement {
    pub replicas: usize,
    /// Each factorization, with 0 or the number of its [`Fault`](tensorhlo_linalg::Fault).
    pub faults: Vec<(RoutineCall, Ssa)>,
}

impl Program {
    /// Also returns the factorizations. If there are any, a last result has an `i32` for each: 0, or its fault.
    pub(crate) fn for_device(&self, replicas: usize) -> Result<(Module, Vec<RoutineCall>)> {
        self.check_tables()?;
        let mut placement = Placement { replicas, faults: Vec::new() };
        let flat = self.operands().map(|(_, ty)| ty.flat());
        let module = Module::new(self, flat, |block, arguments| {
            let shaped =
                arguments.iter().zip(self.operands()).map(|(x, (_, ty))| block.reshape(x, &ty.shape));
            let arguments = Vec::from_iter(shaped);
            let results = portable::lower(self, block, &arguments, Some(&mut placement));
            let mut results = Vec::from_iter(results.iter().map(|x| block.flat(x)));
            let faults = Vec::from_iter(placement.faults.iter().map(|(_, fault)| fault.clone()));
            results.extend((!faults.is_empty()).then(|| block.joined(&faults)));
            results
        });
        Ok((module, placement.faults.into_iter().map(|(routine, _)| routine).collect()))
    }

    /// For a segment of nothing but exchanges. It takes the operand of each result, and overwrites all but scalars.
    pub(crate) fn for_exchange(&self, exchange: Exchange, replicas: usize) -> Module {
        let flat = self.results().map(|(_, ty)| ty.flat());
        let all = |block: &mut Block, arguments: &[Ssa]| {
            arguments.iter().map(|x| block.exchange(exchange, x, replicas)).collect()
        };
        Module::new(self, flat, all).in_place()
    }
}

impl Block {
    fn exchange(&mut self, exchange: Exchange, x: &Ssa, replicas: usize) -> Ssa {
        match exchange {
            _ if x.ty.is_empty() => x.clone(),
            Exchange::Sum => self.all_reduce("add", x, replicas),
            Exchange::Maximum => self.all_reduce("maximum", x, replicas),
            Exchange::First => {
                let (own, first) = (self.replica(), self.splat(Number::ZERO, &Type::new(DType::I64, &[])));
                let (is_first, zeros) = (self.compare("EQ", &own, &first), self.splat(Number::ZERO, &x.ty));
                let part = self.select(&is_first, x, &zeros);
                self.all_reduce("add", &part, replicas)
            }
        }
    }
}
