//! Arrays on a plugin's devices.

use super::api::{Api, Owned};
use super::sys::{self, Handle};
use super::{Client, ffi};
use crate::Result;
use crate::types::Type;

/// From this size on, XLA can upload an array without a copy in pinned memory, which it would never give back.
const UNSTAGED_BYTES: usize = 1 << 30;

/// A row-major array. It may still be on its way, and is never written again.
pub(crate) struct Buffer(pub(super) Owned);

/// A finished buffer in this process's memory.
pub(crate) struct Mapped {
    _buffer: Buffer,
    data: *const u8,
    len: usize,
}

// SAFETY: the data is never written again.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

impl Client {
    /// A copy of `data` on a device.
    pub fn send(&self, device: usize, ty: &Type, data: &[u8]) -> Result<Buffer> {
        let is_large = data.len() >= UNSTAGED_BYTES;
        let semantics = if is_large { sys::IMMUTABLE_UNTIL_TRANSFERRED } else { sys::IMMUTABLE_DURING_CALL };
        // SAFETY: with either semantics, the plugin is done with `data` once `done` has been dropped.
        let (buffer, done) = unsafe { self.offer(device, ty, data, semantics) }?;
        drop(done);
        Ok(buffer)
    }

    /// A buffer with `data`, and an event that waits, when it is dropped, until the plugin has let go of that.
    pub(super) unsafe fn offer(
        &self,
        device: usize,
        ty: &Type,
        data: &[u8],
        host_buffer_semantics: std::ffi::c_int,
    ) -> Result<(Buffer, Owned)> {
        assert_eq!(data.len() as f64, ty.bytes());
        let arguments = sys::BufferFromHost {
            client: self.handle,
            data: data.as_ptr(),
            r#type: sys::buffer_type(ty.dtype),
            dims: ty.shape.as_ptr(),
            num_dims: ty.rank(),
            host_buffer_semantics,
            device: self.devices[device].handle,
            ..Default::default()
        };
        // SAFETY: `data` has the size of `ty`, and the caller keeps it for as long as the semantics ask.
        let sent = unsafe { self.api.call(arguments) }?;
        let done = Owned { api: self.api, handle: sent.done_with_host_buffer, destroy: Api::wait };
        Ok((Buffer::adopt(self.api, sent.buffer), done))
    }

    /// A copy of one of this client's buffers, on another of its devices.
    pub fn copy(&self, buffer: &Buffer, device: usize) -> Result<Buffer> {
        let (buffer, dst_device) = (buffer.0.handle, self.devices[device].handle);
        // SAFETY: both are live.
        let copied =
            unsafe { self.api.call(sys::BufferToDevice { buffer, dst_device, ..Default::default() }) }?;
        Ok(Buffer::adopt(self.api, copied.dst_buffer))
    }
}

impl Buffer {
    pub(super) fn adopt(api: Api, handle: Handle) -> Self {
        // SAFETY: called once, with `handle`. The plugin keeps the memory for any run that still needs it.
        let destroy = |api: Api, buffer| unsafe {
            api.call(sys::BufferDestroy { buffer, ..Default::default() }).map(drop)
        };
        Self(Owned { api, handle, destroy })
    }

    /// Waits until it is there. If the run that makes it has failed, so does this.
    pub fn wait(&self) -> Result<()> {
        let Owned { api, handle: buffer, .. } = self.0;
        // SAFETY: the buffer is live, and the event is ours.
        unsafe { api.wait(api.call(sys::BufferReady { buffer, ..Default::default() })?.event) }
    }

    /// `host` has the buffer's size.
    pub fn read(&self, host: &mut [u8]) -> Result<()> {
        if host.is_empty() {
            return Ok(());
        }
        let Owned { api, handle: src, .. } = self.0;
        let arguments =
            sys::BufferToHost { src, dst: host.as_mut_ptr(), dst_size: host.len(), ..Default::default() };
        // SAFETY: the plugin checks the size, and has finished writing when the event fires.
        unsafe { api.wait(api.call(arguments)?.event) }
    }

    /// The data where it lies, unless that is on another device.
    ///
    /// # Safety
    /// The buffer is finished, and has `len` bytes.
    pub(super) unsafe fn mapped(self, len: usize) -> Result<Result<Mapped, Self>> {
        let Owned { api, handle: buffer, .. } = self.0;
        // SAFETY: the buffer is live.
        unsafe {
            if len == 0 || !api.call(sys::BufferIsOnCpu { buffer, ..Default::default() })?.is_on_cpu {
                return Ok(Err(self));
            }
            let data = api.call(sys::BufferPointer { buffer, ..Default::default() })?.device_memory_ptr;
            Ok(Ok(Mapped { _buffer: self, data, len }))
        }
    }
}

impl Mapped {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: a CPU buffer is row-major, and lives and stays unchanged as long as `self`.
        unsafe { ffi::slice(self.data, self.len) }
    }
}
