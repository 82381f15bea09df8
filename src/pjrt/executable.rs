//! Compiling modules and running them.

use std::ptr::null_mut;

use super::api::{Api, Owned};
use super::options::compile_options;
use super::sys::{self, Handle};
use super::{Buffer, Client, Mapped, ffi};
use crate::Result;
use crate::types::Type;

/// A compiled module, with one replica on each of some devices.
pub(crate) struct Executable {
    client: &'static Client,
    executable: Owned,
    devices: Vec<usize>,
    /// For each replica, the arguments after the operands, which stay on its device.
    kept: Vec<Vec<Buffer>>,
    results: Vec<Type>,
}

impl Client {
    /// `main` in `module` must return `results`.
    pub fn compile(&'static self, module: &str, devices: &[usize], results: &[Type]) -> Result<Executable> {
        let ids = Vec::from_iter(devices.iter().map(|device| self.devices[*device].id));
        let options = compile_options(&ids, &self.compiler_flags);
        let format = "mlir";
        let program = sys::Program {
            code: module.as_ptr(),
            code_size: module.len(),
            format: format.as_ptr(),
            format_size: format.len(),
            ..Default::default()
        };
        let arguments = sys::ClientCompile {
            client: self.handle,
            program: &raw const program,
            compile_options: options.as_ptr(),
            compile_options_size: options.len(),
            ..Default::default()
        };
        // SAFETY: everything pointed to outlives the call.
        Ok(self.adopt(unsafe { self.api.call(arguments) }?.executable, devices, results))
    }

    /// As [`Client::compile`], from what [`Executable::serialize`] gave with this plugin on such devices.
    pub fn deserialize(
        &'static self,
        bytes: &[u8],
        devices: &[usize],
        results: &[Type],
    ) -> Result<Executable> {
        let arguments = sys::Deserialize {
            client: self.handle,
            serialized_executable: bytes.as_ptr(),
            serialized_executable_size: bytes.len(),
            ..Default::default()
        };
        // SAFETY: the bytes outlive the call.
        Ok(self.adopt(unsafe { self.api.call(arguments) }?.loaded_executable, devices, results))
    }

    fn adopt(&'static self, handle: Handle, devices: &[usize], results: &[Type]) -> Executable {
        // SAFETY: called once, with `handle`. The plugin keeps what a run that has begun still needs.
        let destroy = |api: Api, executable| unsafe {
            api.call(sys::ExecutableDestroy { executable, ..Default::default() }).map(drop)
        };
        Executable {
            client: self,
            executable: Owned { api: self.api, handle, destroy },
            devices: devices.into(),
            kept: devices.iter().map(|_| Vec::new()).collect(),
            results: results.into(),
        }
    }
}

impl Executable {
    pub fn serialize(&self) -> Result<Vec<u8>> {
        let Owned { api, handle: loaded_executable, .. } = self.executable;
        // SAFETY: the bytes are copied before their owner is deleted, and each object is destroyed once.
        unsafe {
            let executable =
                api.call(sys::GetExecutable { loaded_executable, ..Default::default() })?.executable;
            let bytes = api.call(sys::Serialize { executable, ..Default::default() }).map(|serialized| {
                let bytes =
                    ffi::slice(serialized.serialized_bytes, serialized.serialized_bytes_size).to_vec();
                serialized
                    .serialized_executable_deleter
                    .inspect(|delete| delete(serialized.serialized_executable));
                bytes
            });
            api.call(sys::UnloadedDestroy { executable, ..Default::default() })?;
            bytes
        }
    }

    /// Copies `data` to each device, as the next argument after the operands in every run.
    pub fn keep(&mut self, ty: &Type, data: &[u8]) -> Result<()> {
        for (kept, device) in self.kept.iter_mut().zip(&self.devices) {
            kept.push(self.client.send(*device, ty, data)?);
        }
        Ok(())
    }

    /// Starts a run. Each operand, and each result, is a buffer for each replica.
    ///
    /// The operands must have the types that `main` takes; the plugin may check only their sizes.
    pub fn start(&self, operands: &[&[Buffer]]) -> Result<Vec<Vec<Buffer>>> {
        // SAFETY: no events are asked for.
        unsafe { self.execute(operands, null_mut()) }
    }

    /// Runs a lone replica to completion. Aligned data is lent to a CPU plugin without a copy, and each result is
    /// left where it lies if that is in this process's memory.
    pub fn run<'a>(
        &self,
        operands: impl Iterator<Item = (&'a Type, &'a [u8])>,
    ) -> Result<Vec<Result<Mapped, Buffer>>> {
        assert_eq!(self.devices.len(), 1);
        // Locals drop in reverse: first the buffers go, then we wait until the plugin has let go of the data.
        let mut returned = Vec::new();
        let mut buffers = Vec::new();
        for (ty, data) in operands {
            // SAFETY: `data` stays borrowed until `returned` is dropped.
            let (buffer, done) =
                unsafe { self.client.offer(self.devices[0], ty, data, sys::IMMUTABLE_ZERO_COPY) }?;
            returned.push(done);
            buffers.push(buffer);
        }
        let mut finished = null_mut();
        // SAFETY: there is room for one event. A failure comes from the call or from that event, so both count.
        unsafe {
            let outputs = self.execute(&Vec::from_iter(buffers.chunks(1)), &raw mut finished)?;
            self.client.api.wait(finished)?;
            outputs
                .into_iter()
                .flatten()
                .zip(&self.results)
                .map(|(buffer, ty)| buffer.mapped(ty.byte_len()))
                .collect()
        }
    }

    /// `events` is null, or has room for one for each replica.
    unsafe fn execute(&self, operands: &[&[Buffer]], events: *mut Handle) -> Result<Vec<Vec<Buffer>>> {
        let api = self.client.api;
        let mut options = sys::Extended::new(sys::ExecuteOptions::default());
        let of_replica = |(k, kept): (usize, &Vec<Buffer>)| {
            Vec::from_iter(operands.iter().map(|each| &each[k]).chain(kept).map(|buffer| buffer.0.handle))
        };
        let inputs = Vec::from_iter(self.kept.iter().enumerate().map(of_replica));
        let mut outputs = vec![vec![null_mut(); self.results.len()]; inputs.len()];
        let input_lists = Vec::from_iter(inputs.iter().map(Vec::as_ptr));
        let output_lists = Vec::from_iter(outputs.iter_mut().map(Vec::as_mut_ptr));
        let arguments = sys::Execute {
            executable: self.executable.handle,
            options: (&raw mut options).cast(),
            argument_lists: input_lists.as_ptr(),
            num_devices: inputs.len(),
            num_args: inputs[0].len(),
            output_lists: output_lists.as_ptr(),
            device_complete_events: events,
            ..Default::default()
        };
        // SAFETY: there is room for each result of each replica, and the caller vouches for `events`.
        unsafe { api.call(arguments) }?;
        let result = |k: usize| outputs.iter().map(|own| Buffer::adopt(api, own[k])).collect();
        Ok((0..self.results.len()).map(result).collect())
    }
}
