//! The process's one PJRT client, with the kernels registered in it.

use std::sync::{Mutex, OnceLock};

use tensorhlo_linalg::Routine;

use super::disk;
use crate::cache::lock;
use crate::cpu::{self, Buffer, Call};
use crate::hlo::{self, Target};
use crate::ir::Program;
use crate::pjrt::{self, Client, Handler, Output, RawBuffer};
use crate::tensor::{Storage, Tensor};
use crate::{Result, Type};

/// Modules of at least this many lines are kept on disk.
const WORTH_KEEPING: usize = 64;

struct Kernels;

impl Handler for Kernels {
    fn call(
        attributes: &[(&str, &[i64])],
        operands: &[RawBuffer],
        results: &[RawBuffer],
    ) -> Result<(), String> {
        cpu::run_call(attributes, operands, results)
    }
}

/// A failure is not remembered, so that a later call can succeed.
fn client(with_kernels: bool) -> Result<&'static Client> {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    static HAS_KERNELS: Mutex<bool> = Mutex::new(false);
    let mut has_kernels = lock(&HAS_KERNELS);
    let client = match CLIENT.get() {
        Some(client) => client,
        None => Client::load(&pjrt::locate()?).map(|loaded| CLIENT.get_or_init(|| loaded))?,
    };
    if with_kernels && !*has_kernels {
        Call::targets()
            .chain(Routine::NAMES.map(hlo::routine_target))
            .try_for_each(|name| client.register::<Kernels>(&name))?;
        *has_kernels = true;
    }
    Ok(client)
}

pub(super) fn compile(program: &Program, target: Target) -> Result<pjrt::Executable> {
    let lowered = program.stablehlo(target)?;
    let mut executable = load(program, &lowered.to_string())?;
    lowered.table_data().try_for_each(|(ty, bytes)| executable.keep(ty, bytes))?;
    Ok(executable)
}

fn load(program: &Program, module: &str) -> Result<pjrt::Executable> {
    let operands = || program.operands().map(|(_, ty)| ty.clone()).collect();
    let (client, results) =
        (client(module.contains("custom_call"))?, || program.results().map(|(_, ty)| ty.clone()).collect());
    let entry =
        (module.lines().count() >= WORTH_KEEPING).then(|| disk::Entry::new(module, &client.path)).flatten();
    if let Some(Ok(executable)) = entry
        .as_ref()
        .and_then(disk::Entry::read)
        .map(|bytes| client.deserialize(&bytes, operands(), results()))
    {
        return Ok(executable);
    }
    let executable = client.compile(module, operands(), results())?;
    entry.and_then(|entry| entry.write(&executable.serialize().ok()?));
    Ok(executable)
}

pub(super) fn to_tensor(output: Output, ty: &Type) -> Result<Tensor> {
    if output.bytes().is_some() {
        return Ok(Tensor::from_storage(ty.clone(), Storage::Plugin(output)));
    }
    let mut buffer = Buffer::new(ty.byte_len())?;
    if !buffer.is_empty() {
        output.copy_to(&mut buffer)?;
    }
    Ok(Tensor::from_buffer(ty.clone(), buffer))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Notation};

    #[test]
    fn the_generic_form_compiles_to_the_same_values() {
        let text = "C[i,j] = β*C[i,j] + conj(A[i,k])*A[k,j]*T[l,l,m,m] - 2*A[j,i]*R[n,n]";
        let types = ["c128[]", "c128[5,5]", "c128[5,5]", "f32[5,5,5,5]", "f64[2,2]"]
            .map(|ty| ty.parse::<Type>().unwrap());
        let operands: Vec<_> =
            ["β", "C", "A", "T", "R"].into_iter().zip(types.clone().map(Into::into)).collect();
        let program = Notation::parse(text).unwrap().program(&operands, &Default::default()).unwrap();
        let data = types.each_ref().map(|ty| Tensor::random(ty.dtype, &ty.shape, 1).unwrap());
        let expected = program.load(crate::Engine::Interpreter).unwrap().run(&data).unwrap().remove(0);
        for target in [Target::Portable, Target::Cpu] {
            let module = program.stablehlo(target).unwrap().generic();
            let executable =
                client(true).unwrap().compile(&module, types.to_vec(), vec![expected.ty().clone()]).unwrap();
            let output =
                executable.run(&data.each_ref().map(|tensor| tensor.bytes().unwrap())).unwrap().remove(0);
            // Reading by a copy is what a plugin for another device needs.
            let mut copy = Buffer::new(expected.bytes().unwrap().len()).unwrap();
            output.copy_to(&mut copy).unwrap();
            let result = Tensor::from_buffer(expected.ty().clone(), copy);
            assert!(
                result
                    .numbers()
                    .unwrap()
                    .zip(expected.numbers().unwrap())
                    .all(|(a, b)| (a.complex() - b.complex()).norm() < 1e-12)
            );
        }
    }

    #[test]
    fn a_failing_handler_becomes_an_error() {
        struct Panics;
        impl Handler for Panics {
            fn call(_: &[(&str, &[i64])], _: &[RawBuffer], _: &[RawBuffer]) -> Result<(), String> {
                cpu::guarded(|| panic!("boom"))
            }
        }
        let client = client(true).unwrap();
        client.register::<Panics>("test.panics").unwrap();
        // The `add` makes the larger run asynchronous, where the error arrives by another way.
        for len in [4, 100_000] {
            let (mlir, ty) = (format!("tensor<{len}xf64>"), Type::new(DType::F64, &[len]));
            let module = format!(
                "func.func @main(%x: {mlir}) -> {mlir} {{
                   %y = stablehlo.add %x, %x : {mlir}
                   %z = stablehlo.custom_call @test.panics(%y) {{api_version = 4 : i32, backend_config = {{}}}} : ({mlir}) -> {mlir}
                   return %z : {mlir}
                 }}"
            );
            let executable = client.compile(&module, vec![ty.clone()], vec![ty]).unwrap();
            let error =
                executable.run(&[Tensor::zeros(DType::F64, &[len]).unwrap().bytes().unwrap()]).err().unwrap();
            assert!(error.to_string().contains("a kernel failed: boom"), "{error}");
        }
    }
}
