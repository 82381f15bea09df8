//! A program that is ready to run.

use std::fmt;

use smallvec::SmallVec;

use super::{Engine, xla};
use crate::cpu::{self, Direct, Plan};
use crate::ir::Program;
use crate::tensor::{AsOperand, Operand, Tensor, numbers};
use crate::types::{Element, Type, c128, with_element};
use crate::{Error, Result, error, pjrt};

/// A program on an engine. It can run any number of times, and from several threads at once.
pub struct Executable {
    operands: Vec<(String, Type)>,
    results: Vec<Type>,
    code: Code,
}

enum Code {
    Direct(Direct),
    Pjrt(pjrt::Executable),
    Interpreter(Program),
}

pub(super) type Results = SmallVec<[Tensor; 2]>;

impl Program {
    /// Prepares the program for `engine`. A program too large for this machine is refused here.
    pub fn load(&self, engine: Engine) -> Result<Executable> {
        self.check_sizes()?;
        self.check_memory()?;
        let code = match engine {
            Engine::Direct => Code::Direct(Direct::new(&Plan::new(self))?),
            Engine::Pjrt(target) => Code::Pjrt(xla::compile(self, target)?),
            Engine::Interpreter => Code::Interpreter(self.clone()),
        };
        Ok(Executable {
            operands: self.operands().map(|(name, ty)| (name.into(), ty.clone())).collect(),
            results: self.results().map(|(_, ty)| ty.clone()).collect(),
            code,
        })
    }

    /// The system may promise memory that it does not have, and then kill the process for using it.
    fn check_memory(&self) -> Result<()> {
        let results: f64 = self.results().map(|(_, ty)| ty.bytes()).sum();
        let (needed, present) = (results + self.peak_bytes(), cpu::physical_memory());
        if needed <= present {
            return Ok(());
        }
        let [needed, results, present] = [needed, results, present].map(error::bytes);
        Err(Error::Memory(format!(
            "the program needs {needed} ({results} for its results), but this machine has {present}"
        )))
    }
}

impl Executable {
    /// Runs the program on operands of the types and in the order of [`Program::operands`].
    ///
    /// Operands of different Rust types can be passed as `&[&dyn AsOperand]`.
    pub fn run(&self, operands: &[impl AsOperand]) -> Result<Vec<Tensor>> {
        let operands = operands.iter().map(AsOperand::as_operand).collect::<Result<SmallVec<[_; 4]>>>()?;
        Ok(self.call(&operands)?.into_vec())
    }

    pub(super) fn call(&self, operands: &[Operand]) -> Result<Results> {
        if operands.len() != self.operands.len() {
            let (needed, given) = (self.operands.len(), operands.len());
            return Err(Error::Argument(format!("the program takes {needed} operands, but got {given}")));
        }
        // Plain numbers are converted into these cells, which are wide and aligned enough for any element.
        let mut cells = SmallVec::<[c128; 4]>::from_elem(c128::ZERO, operands.len());
        let mut data = SmallVec::<[&[u8]; 4]>::new();
        for ((operand, (name, ty)), cell) in operands.iter().zip(&self.operands).zip(&mut cells) {
            data.push(match operand.data() {
                Ok((dtype, shape, bytes)) if dtype == ty.dtype && *shape == *ty.shape => bytes,
                Err(number) if ty.rank() == 0 && ty.dtype.holds(number) => {
                    let cell = &mut bytemuck::bytes_of_mut(cell)[..ty.dtype.size()];
                    with_element!(ty.dtype, T => *bytemuck::from_bytes_mut(cell) = T::from_number(number));
                    cell
                }
                _ => {
                    return Err(Error::Argument(format!(
                        "operand `{name}` must be {ty}, but is {operand:?}"
                    )));
                }
            });
        }
        let types = self.results.iter();
        match &self.code {
            Code::Direct(direct) => Ok(types
                .zip(direct.run(&data)?)
                .map(|(ty, data)| Tensor::from_buffer(ty.clone(), data))
                .collect()),
            Code::Pjrt(executable) => {
                types.zip(executable.run(&data)?).map(|(ty, output)| xla::to_tensor(output, ty)).collect()
            }
            Code::Interpreter(program) => {
                let inputs = data
                    .iter()
                    .zip(&self.operands)
                    .map(|(bytes, (_, ty))| numbers(ty.dtype, bytes).collect());
                let results = program.interpret(&Vec::from_iter(inputs));
                types.zip(results).map(|(ty, numbers)| Tensor::from_numbers(ty, numbers)).collect()
            }
        }
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Executable")
            .field("operands", &self.operands)
            .field("results", &self.results)
            .finish_non_exhaustive()
    }
}
