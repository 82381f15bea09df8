//! A program that is ready to run.

use std::borrow::Cow;
use std::fmt;

use smallvec::SmallVec;

use super::arguments::{check_count, check_operands};
use super::on_device::OnDevice;
use super::{Engine, xla};
use crate::cpu::{Buffer, Direct, Memory, Plan};
use crate::ir::{Exponents, Node, Op, Program};
use crate::role::Role;
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::types::{Type, c128};
use crate::{Device, Error, Module, Result, error, pjrt};

/// A program on an engine. It can run any number of times, and from several threads at once.
pub struct Executable {
    operands: Vec<(String, Type)>,
    results: Vec<Type>,
    /// Of the operands, and of the results.
    roles: [Vec<Role>; 2],
    multiply_adds: f64,
    /// If the program splits exponents, with the engine for a second run.
    exponents: Option<(Exponents, Engine)>,
    pub(crate) memory: Memory,
    code: Code,
}

enum Code {
    Direct(Direct),
    Pjrt(pjrt::Executable),
    Interpreter(Program),
    Device(OnDevice),
}

pub(crate) type Results = SmallVec<[Tensor; 2]>;

impl Program {
    /// Prepares the program for `engine`. If it needs more memory than there is, it is sliced or refused.
    pub fn load(&self, engine: Engine) -> Result<Executable> {
        self.load_with(engine, Memory::default())
    }

    /// Only [`Engine::Direct`] can take `memory` other than the default, and only the last results can be donated.
    pub(crate) fn load_with(&self, engine: Engine, memory: Memory) -> Result<Executable> {
        // The system may promise memory that it does not have, and then kill the process for using it.
        let program = self.fitted(engine.device(), engine.device().memory())?;
        let multiply_adds = program.total_multiply_adds();
        let code = match engine.plain() {
            Engine::Direct => Code::Direct(Direct::new(&Plan::new(&program, &memory))?),
            Engine::Pjrt(target) => Code::Pjrt(xla::compile(&program, target)?),
            Engine::Device(device) => Code::Device(OnDevice::new(&program, device)?),
            Engine::Interpreter => Code::Interpreter(program.into_owned()),
        };
        Ok(Executable {
            operands: self.operands().map(|(name, ty)| (name.into(), ty.clone())).collect(),
            results: self.results().map(|(_, ty)| ty.clone()).collect(),
            roles: [self.origin.operands.clone(), self.origin.roles.clone()],
            multiply_adds,
            exponents: self.origin.exponents.clone().map(|exponents| (exponents, engine)),
            memory,
            code,
        })
    }

    /// In slices, if it would not fit beside its operands and results into the `present` bytes of `device`.
    pub(crate) fn fitted(&self, device: Device, present: f64) -> Result<Cow<'_, Self>> {
        let total =
            |types: &mut dyn Iterator<Item = (&str, &Type)>| types.fold(0.0, |sum, (_, ty)| sum + ty.bytes());
        let (operands, results) = (total(&mut self.operands()), total(&mut self.results()));
        let workspace = |node: &Node| if let Op::Linalg(own) = &node.op { own.workspace(self) } else { 0.0 };
        let results = results + self.nodes.iter().map(workspace).fold(0.0, f64::max);
        if operands + results <= present {
            let room = present - operands - results;
            let program =
                if device == Device::CPU { self.within(room) } else { self.within_with_copies(room) }?;
            return program.check_sizes().map(|()| program);
        }
        let [operands, results, present] = [operands, results, present].map(error::bytes);
        let place = if device == Device::CPU { "this process".into() } else { device.to_string() };
        Err(Error::Memory(format!(
            "the results need {results} and the operands {operands}, but {place} may have {present}"
        )))
    }
}

impl Executable {
    /// Runs the program on operands of the types and in the order of [`Program::operands`].
    ///
    /// Operands of different Rust types can be passed as `&[&dyn AsOperand]`.
    pub fn run(&self, operands: &[impl AsOperand]) -> Result<Vec<Tensor>> {
        let operands = Operand::all(operands.iter().map(AsOperand::as_operand))?;
        check_operands(&operands, self.operands.iter().map(|(name, ty)| (&**name, ty)), &self.roles[0])?;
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
    pub(crate) fn call(
        &self,
        operands: &[Operand],
        donated: &mut [&mut [u8]],
        take: impl FnMut(Tensor),
    ) -> Result<()> {
        check_count(self.operands.len(), operands)?;
        if let Some((exponents, engine)) = &self.exponents {
            return self
                .call_with_exponents(operands, exponents, *engine)
                .map(|all| all.into_iter().for_each(take));
        }
        self.execute(operands, donated, take)
    }

    #[inline(never)]
    fn call_with_exponents(
        &self,
        operands: &[Operand],
        exponents: &Exponents,
        engine: Engine,
    ) -> Result<Vec<Tensor>> {
        let mut results = Vec::new();
        self.execute(operands, &mut [], |result| results.push(result))?;
        exponents.vouch_for(results, |probe| probe.load_with(engine, self.memory.clone())?.run(operands))
    }

    /// As [`Executable::call`], without a look at exponents.
    #[inline]
    fn execute(
        &self,
        operands: &[Operand],
        donated: &mut [&mut [u8]],
        mut take: impl FnMut(Tensor),
    ) -> Result<()> {
        let mut roles = self.roles[1].iter();
        let mut take = |result: Tensor| take(result.in_role(roles.next().unwrap_or(&Role::Dense)));
        if let Code::Device(code) = &self.code {
            return self.start(code, operands).map(|all| all.into_iter().for_each(take));
        }
        // Plain numbers are converted into these cells.
        let mut cells = SmallVec::<[c128; 6]>::from_elem(c128::ZERO, operands.len());
        let mut data = SmallVec::<[&[u8]; 6]>::new();
        for ((operand, (name, ty)), cell) in operands.iter().zip(&self.operands).zip(&mut cells) {
            data.push(operand.bytes_as(name, ty, !self.memory.orders.is_empty(), cell)?);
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
    fn start(&self, code: &OnDevice, operands: &[Operand]) -> Result<Vec<Tensor>> {
        let stored = operands
            .iter()
            .zip(&self.operands)
            .map(|(operand, (name, ty))| operand.stored_on(code.device, name, ty));
        code.run(stored.collect::<Result<_>>()?)
    }

    #[inline(never)]
    fn call_slowly(&self, data: &[&[u8]]) -> Result<Vec<Tensor>> {
        let types = self.results.iter();
        match &self.code {
            Code::Direct(_) | Code::Device(_) => unreachable!("`call` runs it"),
            Code::Pjrt(executable) => {
                let operands = self.operands.iter().map(|(_, ty)| ty).zip(data.iter().copied());
                types.zip(executable.run(operands)?).map(|(ty, output)| xla::to_tensor(output, ty)).collect()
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
