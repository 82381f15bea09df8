//! A program that is ready to run.

use std::fmt;

use smallvec::SmallVec;

use super::{Engine, xla};
use crate::cpu::{self, Buffer, Direct, Memory, Plan};
use crate::ir::Program;
use crate::tensor::{AsOperand, Data, Operand, Tensor};
use crate::types::{Role, Type, c128};
use crate::{Error, Module, Result, error, pjrt};

/// A program on an engine. It can run any number of times, and from several threads at once.
pub struct Executable {
    operands: Vec<(String, Type)>,
    results: Vec<Type>,
    /// Of the operands, and of the results.
    roles: [Vec<Role>; 2],
    multiply_adds: f64,
    pub(super) memory: Memory,
    code: Code,
}

enum Code {
    Direct(Direct),
    Pjrt(pjrt::Executable),
    Interpreter(Program),
}

pub(crate) type Results = SmallVec<[Tensor; 2]>;

impl Program {
    /// Prepares the program for `engine`. If it needs more memory than the machine has, it is sliced or refused.
    pub fn load(&self, engine: Engine) -> Result<Executable> {
        self.load_with(engine, Memory::default())
    }

    /// Only [`Engine::Direct`] can take `memory` other than the default, and only the last results can be donated.
    pub(super) fn load_with(&self, engine: Engine, memory: Memory) -> Result<Executable> {
        // The system may promise memory that it does not have, and then kill the process for using it.
        let program = self.within(self.spare_memory()?)?;
        program.check_sizes()?;
        let multiply_adds = program.total_multiply_adds();
        let code = match engine {
            Engine::Direct => Code::Direct(Direct::new(&Plan::new(&program, &memory))?),
            Engine::Pjrt(target) => Code::Pjrt(xla::compile(&program, target)?),
            Engine::Interpreter => Code::Interpreter(program.into_owned()),
        };
        Ok(Executable {
            operands: self.operands().map(|(name, ty)| (name.into(), ty.clone())).collect(),
            results: self.results().map(|(_, ty)| ty.clone()).collect(),
            roles: [self.origin.operands.clone(), self.origin.roles.clone()],
            multiply_adds,
            memory,
            code,
        })
    }

    /// The machine's memory, less the operands and results.
    fn spare_memory(&self) -> Result<f64> {
        let total =
            |types: &mut dyn Iterator<Item = (&str, &Type)>| types.fold(0.0, |sum, (_, ty)| sum + ty.bytes());
        let (operands, results, present) =
            (total(&mut self.operands()), total(&mut self.results()), cpu::physical_memory());
        if operands + results <= present {
            return Ok(present - operands - results);
        }
        let [operands, results, present] = [operands, results, present].map(error::bytes);
        Err(Error::Memory(format!(
            "the results need {results} and the operands {operands}, but this machine has {present}"
        )))
    }
}

impl Executable {
    /// Runs the program on operands of the types and in the order of [`Program::operands`].
    ///
    /// Operands of different Rust types can be passed as `&[&dyn AsOperand]`.
    pub fn run(&self, operands: &[impl AsOperand]) -> Result<Vec<Tensor>> {
        let operands = Operand::all(operands.iter().map(AsOperand::as_operand))?;
        for (k, (operand, (name, ty))) in operands.iter().zip(&self.operands).enumerate() {
            let role = self.roles[0].get(k).unwrap_or(&Role::Dense);
            if operand.signature().2.structure() != role.structure() {
                return Err(wrong_operand(
                    name,
                    &role.operand_type(ty.dtype, &role.whole(ty).shape),
                    operand,
                ));
            }
        }
        let mut results = Vec::with_capacity(self.results.len());
        self.call(&operands, &mut [], |result| results.push(result))?;
        Ok(results)
    }

    /// The work in one run, with any slicing that [`Program::load`] added.
    pub fn multiply_adds(&self) -> f64 {
        self.multiply_adds
    }

    /// Hands each result to `take`, except those that overwrite `donated`.
    #[inline]
    pub(super) fn call(
        &self,
        operands: &[Operand],
        donated: &mut [&mut [u8]],
        mut take: impl FnMut(Tensor),
    ) -> Result<()> {
        if operands.len() != self.operands.len() {
            let (needed, given) = (self.operands.len(), operands.len());
            return Err(Error::Argument(format!("the program takes {needed} operands, but got {given}")));
        }
        let mut roles = self.roles[1].iter();
        let mut take = |result: Tensor| take(result.in_role(roles.next().unwrap_or(&Role::Dense)));
        // Plain numbers are converted into these cells.
        let mut cells = SmallVec::<[c128; 6]>::from_elem(c128::ZERO, operands.len());
        let mut data = SmallVec::<[&[u8]; 6]>::new();
        for ((operand, (name, ty)), cell) in operands.iter().zip(&self.operands).zip(&mut cells) {
            if let Some(diagonal) = operand.diagonal().filter(|diagonal| diagonal.ty() == ty) {
                data.push(diagonal.bytes()?);
                continue;
            }
            data.push(match (operand.signature(), operand.data(!self.memory.orders.is_empty())?) {
                ((dtype, _, Role::Symmetric(_)), Data::Bytes(bytes)) if dtype == ty.dtype => bytes,
                ((dtype, shape, _), Data::Bytes(bytes))
                    if dtype == ty.dtype && shape.iter().eq(&ty.shape) =>
                {
                    bytes
                }
                (_, Data::Number(number)) if ty.rank() == 0 && ty.dtype.holds(number) => {
                    *cell = ty.dtype.cell(number);
                    &bytemuck::bytes_of(cell)[..ty.dtype.size()]
                }
                _ => return Err(wrong_operand(name, ty, operand)),
            });
        }
        let Code::Direct(direct) = &self.code else {
            return self.call_slowly(&data).map(|all| all.into_iter().for_each(take));
        };
        let types = &self.results[..self.results.len() - donated.len()];
        let room = |ty: &Type| Buffer::new(ty.byte_len());
        match types {
            [] => direct.run(&data, donated),
            [ty] if donated.is_empty() => {
                let mut buffer = room(ty)?;
                direct.run(&data, &mut [&mut buffer]).map(|()| take(Tensor::from_buffer(ty.clone(), buffer)))
            }
            _ => {
                let mut buffers = SmallVec::<[Buffer; 8]>::new();
                types.iter().try_for_each(|ty| room(ty).map(|buffer| buffers.push(buffer)))?;
                let outputs = buffers
                    .iter_mut()
                    .map(|buffer| &mut **buffer)
                    .chain(donated.iter_mut().map(|bytes| &mut **bytes));
                direct.run(&data, &mut SmallVec::<[_; 8]>::from_iter(outputs))?;
                types
                    .iter()
                    .zip(buffers)
                    .for_each(|(ty, buffer)| take(Tensor::from_buffer(ty.clone(), buffer)));
                Ok(())
            }
        }
    }

    #[inline(never)]
    fn call_slowly(&self, data: &[&[u8]]) -> Result<Vec<Tensor>> {
        let types = self.results.iter();
        match &self.code {
            Code::Direct(_) => unreachable!("`call` runs it"),
            Code::Pjrt(executable) => {
                types.zip(executable.run(data)?).map(|(ty, output)| xla::to_tensor(output, ty)).collect()
            }
            Code::Interpreter(program) => {
                let inputs =
                    data.iter().zip(&self.operands).map(|(bytes, (_, ty))| ty.dtype.numbers(bytes).collect());
                let results = program.interpret(&Vec::from_iter(inputs))?;
                types.zip(results).map(|(ty, numbers)| Tensor::from_numbers(ty, numbers)).collect()
            }
        }
    }
}

#[cold]
fn wrong_operand(name: &str, wanted: &dyn fmt::Display, operand: &Operand) -> Error {
    Error::Argument(format!("operand `{name}` must be {wanted}, but is {operand:?}"))
}

impl Module {
    /// What `main` takes after the operands: the indices and factors of the operations on symmetric tensors.
    pub fn tables(&self) -> Result<Vec<Tensor>> {
        self.table_data().map(|(ty, bytes)| Tensor::from_bytes(ty.clone(), bytes)).collect()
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
