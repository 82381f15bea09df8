//! A loaded plugin: compiling modules and running them.

use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use super::ffi::{self, Handler};
use super::sys::{self, Call, Handle};
use crate::types::Type;
use crate::{Error, Result};

/// A serialized `CompileOptionsProto` that says one replica and one partition. Without them the plugin aborts.
const COMPILE_OPTIONS: &[u8] = &[0x1a, 0x04, 0x20, 0x01, 0x28, 0x01];

/// A plugin's table of functions. The library is never unloaded, since it owns threads.
#[derive(Clone, Copy)]
struct Api(*const sys::Api);

/// An object of the plugin, destroyed when dropped.
struct Owned {
    api: Api,
    handle: Handle,
    destroy: unsafe fn(Api, Handle) -> Result<()>,
}

/// A plugin with its first device.
pub(crate) struct Client {
    api: Api,
    client: Handle,
    device: Handle,
    /// The plugin's file.
    pub path: PathBuf,
}

/// A compiled module.
pub(crate) struct Executable {
    client: &'static Client,
    executable: Owned,
    operands: Vec<Type>,
    /// The arguments after those, which stay on the device.
    kept: Vec<Owned>,
    results: Vec<Type>,
}

/// A finished result, still owned by the plugin.
pub(crate) struct Output {
    buffer: Owned,
    /// Null unless the data is in this process's memory.
    data: *const u8,
    len: usize,
}

// SAFETY: PJRT's clients, executables and buffers may be used from any thread, also at the same time.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}
// SAFETY: as above.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}
// SAFETY: the data is never written again.
unsafe impl Send for Output {}
// SAFETY: as above.
unsafe impl Sync for Output {}

impl Api {
    /// Calls the function that takes `arguments`, and hands them back with their outputs filled in.
    ///
    /// # Safety
    /// The pointers in `arguments` are valid for that function.
    unsafe fn call<A: Call>(self, mut arguments: A) -> Result<A> {
        // SAFETY: passed on from the caller.
        unsafe {
            self.check(self.invoke(&mut arguments))?;
        }
        Ok(arguments)
    }

    unsafe fn invoke<A: Call>(self, arguments: &mut A) -> Handle {
        // SAFETY: `Client::load` has checked that the table has every function that `sys` declares.
        unsafe {
            let function = *(&raw const (*self.0).functions).cast::<sys::Function>().add(A::INDEX);
            function(std::ptr::from_mut(arguments).cast())
        }
    }

    /// Takes over `error`, which is null or came from this plugin.
    unsafe fn check(self, error: Handle) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: the message lives until the error is destroyed. These two functions return nothing.
        let text = unsafe {
            let mut message = sys::ErrorMessage { error, ..Default::default() };
            self.invoke(&mut message);
            let text =
                String::from_utf8_lossy(ffi::slice(message.message, message.message_size)).into_owned();
            self.invoke(&mut sys::ErrorDestroy { error, ..Default::default() });
            text
        };
        Err(if text.contains("Out of memory") { Error::Memory(text) } else { Error::Execution(text) })
    }

    /// Waits for `event`, and destroys it.
    unsafe fn wait(self, event: Handle) -> Result<()> {
        // SAFETY: the caller hands over a live event.
        unsafe {
            let outcome = self.call(sys::EventAwait { event, ..Default::default() });
            self.call(sys::EventDestroy { event, ..Default::default() })?;
            outcome.map(drop)
        }
    }

    fn own_buffer(self, handle: Handle) -> Owned {
        // SAFETY: called once, with the handle above.
        let destroy = |api: Api, buffer| unsafe {
            api.call(sys::BufferDestroy { buffer, ..Default::default() }).map(drop)
        };
        Owned { api: self, handle, destroy }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its only owner. A failure leaves nothing to be done.
        let _ = unsafe { (self.destroy)(self.api, self.handle) };
    }
}

impl Client {
    pub fn load(path: &Path) -> Result<Self> {
        let unusable = |why: &dyn std::fmt::Display| {
            Error::Plugin(format!("cannot use {} as a PJRT plugin: {why}", path.display()))
        };
        let cause = |error: libloading::Error| unusable(&std::error::Error::source(&error).unwrap_or(&error));
        // SAFETY: the user or the pinned install vouches for the library. The rest follows the PJRT contract.
        unsafe {
            let library = std::mem::ManuallyDrop::new(libloading::Library::new(path).map_err(cause)?);
            let api =
                Api(library.get::<unsafe extern "C" fn() -> *const sys::Api>("GetPjrtApi").map_err(cause)?());
            let needed = size_of::<sys::Api>() + (sys::BufferPointer::INDEX + 1) * size_of::<sys::Function>();
            if (*api.0).pjrt_api_version.major_version != sys::API_MAJOR_VERSION
                || (*api.0).struct_size < needed
            {
                return Err(unusable(&"its version of the API is not supported"));
            }
            api.call(sys::PluginInitialize::default()).map_err(|error| unusable(&error))?;
            let client = api.call(sys::ClientCreate::default()).map_err(|error| unusable(&error))?.client;
            let found = api.call(sys::ClientDevices { client, ..Default::default() })?;
            let devices = ffi::slice(found.addressable_devices, found.num_addressable_devices);
            Ok(Self {
                api,
                client,
                path: path.into(),
                device: *devices.first().ok_or_else(|| unusable(&"it has no device"))?,
            })
        }
    }

    /// Makes `H` serve custom calls to `target`.
    pub fn register<H: Handler>(&self, target: &str) -> Result<()> {
        // SAFETY: the chain of extensions lives as long as the library, and the error comes from it.
        unsafe {
            let error = ffi::register::<H>((*self.api.0).extension_start, target);
            self.api.check(
                error.ok_or_else(|| Error::Plugin("the PJRT plugin does not take custom calls".into()))?,
            )
        }
    }

    /// `main` in `module` must take `operands` and return `results`; the plugin checks only their sizes.
    pub fn compile(
        &'static self,
        module: &str,
        operands: Vec<Type>,
        results: Vec<Type>,
    ) -> Result<Executable> {
        let format = "mlir";
        let program = sys::Program {
            code: module.as_ptr(),
            code_size: module.len(),
            format: format.as_ptr(),
            format_size: format.len(),
            ..Default::default()
        };
        let arguments = sys::ClientCompile {
            client: self.client,
            program: &raw const program,
            compile_options: COMPILE_OPTIONS.as_ptr(),
            compile_options_size: COMPILE_OPTIONS.len(),
            ..Default::default()
        };
        // SAFETY: everything pointed to outlives the call.
        Ok(self.adopt(unsafe { self.api.call(arguments) }?.executable, operands, results))
    }

    /// As [`Client::compile`], from what [`Executable::serialize`] gave with this plugin on this kind of machine.
    pub fn deserialize(
        &'static self,
        bytes: &[u8],
        operands: Vec<Type>,
        results: Vec<Type>,
    ) -> Result<Executable> {
        let (serialized_executable, serialized_executable_size) = (bytes.as_ptr(), bytes.len());
        let arguments = sys::Deserialize {
            client: self.client,
            serialized_executable,
            serialized_executable_size,
            ..Default::default()
        };
        // SAFETY: the bytes outlive the call.
        Ok(self.adopt(unsafe { self.api.call(arguments) }?.loaded_executable, operands, results))
    }

    fn adopt(&'static self, handle: Handle, operands: Vec<Type>, results: Vec<Type>) -> Executable {
        // SAFETY: called once, with `handle`.
        let destroy = |api: Api, executable| unsafe {
            api.call(sys::ExecutableDestroy { executable, ..Default::default() }).map(drop)
        };
        Executable {
            client: self,
            executable: Owned { api: self.api, handle, destroy },
            operands,
            kept: Vec::new(),
            results,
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

    /// Copies `data` to the device, as the next argument after the operands in every run.
    pub fn keep(&mut self, ty: &Type, data: &[u8]) -> Result<()> {
        // SAFETY: with these semantics, the plugin is done with `data` when the call returns.
        let (buffer, _done) = unsafe { self.send(ty, data, sys::IMMUTABLE_DURING_CALL) }?;
        self.kept.push(buffer);
        Ok(())
    }

    /// A buffer with `data`, and an event that waits, when it is dropped, until the plugin has let go of that.
    unsafe fn send(
        &self,
        ty: &Type,
        data: &[u8],
        host_buffer_semantics: std::ffi::c_int,
    ) -> Result<(Owned, Owned)> {
        let Client { api, client, device, .. } = *self.client;
        assert_eq!(data.len() as f64, ty.bytes());
        let arguments = sys::BufferFromHost {
            client,
            data: data.as_ptr(),
            r#type: sys::buffer_type(ty.dtype),
            dims: ty.shape.as_ptr(),
            num_dims: ty.rank(),
            host_buffer_semantics,
            device,
            ..Default::default()
        };
        // SAFETY: `data` has the size of `ty`, and the caller keeps it for as long as the semantics ask.
        let sent = unsafe { api.call(arguments) }?;
        Ok((
            api.own_buffer(sent.buffer),
            Owned { api, handle: sent.done_with_host_buffer, destroy: Api::wait },
        ))
    }

    /// Runs to completion on row-major data. Aligned data is lent to a CPU plugin without a copy.
    pub fn run(&self, operands: &[&[u8]]) -> Result<Vec<Output>> {
        let api = self.client.api;
        assert_eq!(operands.len(), self.operands.len());
        // Locals drop in reverse: first the buffers go, then we wait until the plugin has let go of the data.
        let mut returned = Vec::new();
        let mut buffers = Vec::new();
        for (data, ty) in operands.iter().zip(&self.operands) {
            // SAFETY: `data` stays borrowed until `returned` is dropped.
            let (buffer, done) = unsafe { self.send(ty, data, sys::IMMUTABLE_ZERO_COPY) }?;
            returned.push(done);
            buffers.push(buffer);
        }
        let inputs: Vec<Handle> = buffers.iter().chain(&self.kept).map(|buffer| buffer.handle).collect();
        let (mut outputs, mut finished) = (vec![null_mut(); self.results.len()], null_mut());
        let (input_list, output_list, mut options) =
            (inputs.as_ptr(), outputs.as_mut_ptr(), sys::ExecuteOptions::default());
        let arguments = sys::Execute {
            executable: self.executable.handle,
            options: &raw mut options,
            argument_lists: &raw const input_list,
            num_devices: 1,
            num_args: inputs.len(),
            output_lists: &raw const output_list,
            device_complete_events: &raw mut finished,
            ..Default::default()
        };
        // SAFETY: there is room for each result. A failure comes from the call or from its event, so both count.
        unsafe {
            api.call(arguments)?;
            let outputs: Vec<Owned> = outputs.into_iter().map(|handle| api.own_buffer(handle)).collect();
            api.wait(finished)?;
            outputs.into_iter().zip(&self.results).map(|(buffer, ty)| Output::new(buffer, ty)).collect()
        }
    }
}

impl Output {
    /// `buffer` is finished, and of type `ty`.
    unsafe fn new(owned: Owned, ty: &Type) -> Result<Self> {
        let (api, buffer, mut data) = (owned.api, owned.handle, std::ptr::null());
        // SAFETY: the buffer is live.
        unsafe {
            if api.call(sys::BufferIsOnCpu { buffer, ..Default::default() })?.is_on_cpu {
                data = api.call(sys::BufferPointer { buffer, ..Default::default() })?.device_memory_ptr;
            }
        }
        Ok(Self { buffer: owned, data, len: ty.byte_len() })
    }

    /// The data where it lies, unless that is on another device.
    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: a CPU buffer is row-major, and lives and stays unchanged as long as `self`.
        (!self.data.is_null() && self.len > 0).then(|| unsafe { ffi::slice(self.data, self.len) })
    }

    pub fn copy_to(&self, host: &mut [u8]) -> Result<()> {
        let (api, src) = (self.buffer.api, self.buffer.handle);
        let arguments =
            sys::BufferToHost { src, dst: host.as_mut_ptr(), dst_size: host.len(), ..Default::default() };
        // SAFETY: the plugin checks the size, and has finished writing when the event fires.
        unsafe { api.wait(api.call(arguments)?.event) }
    }
}
