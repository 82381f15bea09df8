//! Has a plugin compile a module, unless that is on disk already.

use super::disk;
use crate::cpu::Buffer;
use crate::device::Backend;
use crate::ir::Program;
use crate::pjrt::{self, Mapped};
use crate::tensor::{Storage, Tensor};
use crate::{Module, Result, Target, Type};

/// For the CPU, modules of at least this many lines are kept on disk. A GPU's compiler is slower, so all are.
const WORTH_KEEPING: usize = 64;

/// For operands and results on the host.
pub(super) fn compile(program: &Program, target: Target) -> Result<pjrt::Executable> {
    let (module, backend) = (program.stablehlo_to_run(target)?, Backend::xla()?);
    if module.has_custom_call() {
        backend.need_kernels()?;
    }
    load(&module, backend, &[0], &Vec::from_iter(program.results().map(|(_, ty)| ty.clone())))
}

/// With a replica on each of `devices`.
pub(super) fn load(
    module: &Module,
    backend: &'static Backend,
    devices: &[usize],
    results: &[Type],
) -> Result<pjrt::Executable> {
    let (client, text) = (&backend.client, module.to_string());
    let is_worth_keeping = text.lines().count() >= WORTH_KEEPING || client.platform != "cpu";
    let kinds = Vec::from_iter(devices.iter().map(|number| (*number, &*client.devices[*number].kind)));
    let with_flags = || format!("{:?}\n{text}", client.compiler_flags);
    let entry = is_worth_keeping.then(|| disk::Entry::new(&with_flags(), &client.path, &kinds)).flatten();
    let known = entry
        .as_ref()
        .and_then(disk::Entry::read)
        .and_then(|bytes| client.deserialize(&bytes, devices, results).ok());
    let mut executable = match known {
        Some(executable) => executable,
        None => {
            let executable = client.compile(&text, devices, results)?;
            entry.and_then(|entry| entry.write(&executable.serialize().ok()?));
            executable
        }
    };
    module.table_data().try_for_each(|(ty, bytes)| executable.keep(ty, bytes))?;
    Ok(executable)
}

pub(super) fn to_tensor(output: Result<Mapped, pjrt::Buffer>, ty: &Type) -> Result<Tensor> {
    match output {
        Ok(mapped) => Ok(Tensor::from_storage(ty.clone(), Storage::Plugin(mapped))),
        Err(elsewhere) => {
            let mut buffer = Buffer::new(ty.byte_len())?;
            elsewhere.read(&mut buffer).map(|()| Tensor::from_buffer(ty.clone(), buffer))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pjrt::{Client, Frame, Handler};
    use crate::{DType, Notation, cpu};

    fn client() -> &'static Client {
        let backend = Backend::xla().unwrap();
        backend.need_kernels().unwrap();
        &backend.client
    }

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
            let executable = client().compile(&module, &[0], &[expected.ty().clone()]).unwrap();
            let output = executable.run(data.iter().map(|x| (x.ty(), x.bytes().unwrap()))).unwrap().remove(0);
            let result = to_tensor(output, expected.ty()).unwrap();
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
            fn call(_: &Frame) -> Result<(), String> {
                cpu::guarded(|| panic!("boom"))
            }
        }
        let client = client();
        client.register::<Panics>("Host", "test.panics").unwrap();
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
            let executable = client.compile(&module, &[0], std::slice::from_ref(&ty)).unwrap();
            let error = executable.run([(&ty, &vec![0; ty.byte_len()][..])].into_iter()).err().unwrap();
            assert!(error.to_string().contains("a kernel failed: boom"), "{error}");
        }
    }
}
