//! A plugin's table of functions, and the objects that it hands out.

use std::path::Path;

use super::ffi;
use super::sys::{self, Call, Handle};
use crate::{Error, Result};

/// The library is never unloaded, since it owns threads.
#[derive(Clone, Copy)]
pub(super) struct Api(*const sys::Api);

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
            let api = Self(library
                .get::<unsafe extern "C" fn() -> *const sys::Api>("GetPjrtApi")
                .map_err(cause)?());
            let needed = size_of::<sys::Api>() + (sys::BufferPointer::INDEX + 1) * size_of::<sys::Function>();
            if (*api.0).pjrt_api_version.major_version != sys::API_MAJOR_VERSION
                || (*api.0).struct_size < needed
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
        unsafe { ffi::find((*self.0).extension_start, kind) }
    }

    /// Calls the function that takes `arguments`, and hands them back with their outputs filled in.
    ///
    /// # Safety
    /// The pointers in `arguments` are valid for that function.
    pub unsafe fn call<A: Call>(self, mut arguments: A) -> Result<A> {
        // SAFETY: passed on from the caller.
        unsafe {
            self.check(self.invoke(&mut arguments))?;
        }
        Ok(arguments)
    }

    unsafe fn invoke<A: Call>(self, arguments: &mut A) -> Handle {
        // SAFETY: `load` has checked that the table has every function that `sys` declares.
        unsafe {
            let function = *(&raw const (*self.0).functions).cast::<sys::Function>().add(A::INDEX);
            function(std::ptr::from_mut(arguments).cast())
        }
    }

    /// Takes over `error`, which is null or came from this plugin.
    pub unsafe fn check(self, error: Handle) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: the message lives until the error is destroyed. None of these functions can fail.
        let (text, code) = unsafe {
            let mut message = sys::ErrorMessage { error, ..Default::default() };
            let mut code = sys::ErrorCode { error, ..Default::default() };
            self.invoke(&mut message);
            self.invoke(&mut code);
            let text = ffi::text(message.message, message.message_size);
            self.invoke(&mut sys::ErrorDestroy { error, ..Default::default() });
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
