//! A plugin's table of functions, and the objects that it hands out.

use std::path::Path;

use super::ffi;
use super::sys::{self, Call, Handle};
use crate::{Error, Result};

/// The library is never unloaded, since it owns threads.
#[derive(Clone, Copy)]
pub(super) struct Api {
    table: *const sys::Api,
    /// The process that loaded the plugin. The child of a `fork` lacks its threads, and would wait for them for ever.
    process: u32,
}

/// An object of the plugin, destroyed when dropped.
pub(super) struct Owned {
    pub api: Api,
    pub handle: Handle,
    pub destroy: unsafe fn(Api, Handle) -> Result<()>,
}

// SAFETY: PJRT's clients, executables and buffers may be used from any thread, also at the same time.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl Api {
    /// The error is the cause alone.
    pub fn load(path: &Path) -> Result<Self, String> {
        let cause =
            |error: libloading::Error| std::error::Error::source(&error).unwrap_or(&error).to_string();
        // SAFETY: the user or the pinned install vouches for the library. The rest follows the PJRT contract.
        unsafe {
            let library = std::mem::ManuallyDrop::new(libloading::Library::new(path).map_err(cause)?);
            let get_table =
                library.get::<unsafe extern "C" fn() -> *const sys::Api>("GetPjrtApi").map_err(cause)?;
            let api = Self { table: get_table(), process: std::process::id() };
            let needed = size_of::<sys::Api>() + (sys::BufferPointer::INDEX + 1) * size_of::<sys::Function>();
            if (*api.table).pjrt_api_version.major_version != sys::API_MAJOR_VERSION
                || (*api.table).struct_size < needed
            {
                return Err("its version of the API is not supported".into());
            }
            api.call(sys::PluginInitialize::default()).map_err(|error| error.to_string())?;
            Ok(api)
        }
    }

    /// It lives as long as the library.
    pub fn extension(self, kind: std::ffi::c_int) -> Option<*const std::ffi::c_void> {
        // SAFETY: so does the chain of extensions.
        unsafe { ffi::find((*self.table).extension_start, kind) }
    }

    /// Calls the function that takes `arguments`, and hands them back with their outputs filled in.
    ///
    /// # Safety
    /// The pointers in `arguments` are valid for that function.
    pub unsafe fn call<A: Call>(self, arguments: A) -> Result<A> {
        if self.process != std::process::id() {
            return Err(Error::Plugin(
                "the child of a `fork` cannot use the plugin that its parent has loaded; start a new process instead".into(),
            ));
        }
        // SAFETY: passed on from the caller.
        unsafe {
            let (arguments, error) = self.invoke(arguments);
            self.check(error).map(|()| arguments)
        }
    }

    /// Returns the arguments, and an error or null.
    unsafe fn invoke<A: Call>(self, arguments: A) -> (A, Handle) {
        let mut arguments = sys::Extended::new(arguments);
        // SAFETY: `load` has checked that the table has every function that `sys` declares.
        let error = unsafe {
            let function = *(&raw const (*self.table).functions).cast::<sys::Function>().add(A::INDEX);
            function((&raw mut arguments).cast())
        };
        (arguments.known, error)
    }

    /// Takes over `error`, which is null or came from this plugin.
    pub unsafe fn check(self, error: Handle) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: the message lives until the error is destroyed. None of these functions can fail.
        let (text, code) = unsafe {
            let (message, _) = self.invoke(sys::ErrorMessage { error, ..Default::default() });
            let (code, _) = self.invoke(sys::ErrorCode { error, ..Default::default() });
            let text = ffi::text(message.message, message.message_size);
            self.invoke(sys::ErrorDestroy { error, ..Default::default() });
            (text, code.code)
        };
        // The CPU plugin passes an error on to later runs under another code.
        let is_memory = code == sys::RESOURCE_EXHAUSTED || text.contains("Out of memory");
        Err(if is_memory { Error::Memory(text) } else { Error::Execution(text) })
    }

    /// Waits for `event`, and destroys it.
    pub unsafe fn wait(self, event: Handle) -> Result<()> {
        // SAFETY: the caller hands over a live event.
        unsafe {
            let outcome = self.call(sys::EventAwait { event, ..Default::default() });
            self.call(sys::EventDestroy { event, ..Default::default() })?;
            outcome.map(drop)
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its only owner. A failure leaves nothing to be done.
        let _ = unsafe { (self.destroy)(self.api, self.handle) };
    }
}
