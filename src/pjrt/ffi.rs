//! XLA's foreign function interface: the way from a `custom_call` back into Rust.
//!
//! The structs follow `xla/ffi/api/c_api.h` and `pjrt_c_api_ffi_extension.h`, up to the last field read here.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use super::sys::{self, Extension, Handle, Version};
use crate::types::{DType, Type};

/// Serves custom calls that have lists of integers as attributes.
pub(crate) trait Handler {
    /// May run on any thread, and on several at once. It must not panic.
    fn call(frame: &Frame) -> Result<(), String>;
}

/// One call.
pub(crate) struct Frame<'a> {
    pub attributes: Vec<(&'a str, &'a [i64])>,
    pub operands: Vec<RawBuffer>,
    pub results: Vec<RawBuffer>,
    raw: &'a CallFrame,
}

/// Memory that XLA lends for one call.
#[non_exhaustive]
pub(crate) struct RawBuffer {
    /// If it is empty, `data` may be null.
    pub ty: Type,
    pub data: *mut u8,
}

/// Memory from the pool of a call's device. Work that the call has queued may go on using it after it is dropped.
pub(crate) struct Scratch<'a> {
    frame: &'a CallFrame,
    size: usize,
    pub data: *mut u8,
}

const METADATA_EXTENSION: c_int = 1;
const ARRAY_ATTRIBUTE: c_int = 1;
const INTERNAL_ERROR: c_int = 13;

#[repr(C)]
struct FfiExtension {
    base: Extension,
    unused: [Handle; 2],
    register_handler: unsafe extern "C" fn(*mut Registration) -> Handle,
}

#[repr(C)]
struct Registration {
    struct_size: usize,
    target: Text,
    handler: unsafe extern "C" fn(*const CallFrame) -> Handle,
    platform: Text,
    traits: c_int,
}

#[repr(C)]
struct Text(*const u8, usize);

/// How most structs begin.
#[repr(C)]
struct Head {
    struct_size: usize,
    extension_start: *const Extension,
}

#[repr(C)]
struct CallFrame {
    head: Head,
    api: *const FfiApi,
    context: Handle,
    stage: c_int,
    operands: Buffers,
    results: Buffers,
    attributes: Attributes,
}

#[repr(C)]
struct Buffers {
    head: Head,
    size: usize,
    types: *const c_int,
    buffers: *const *const Buffer,
}

#[repr(C)]
struct Buffer {
    head: Head,
    dtype: c_int,
    data: *mut u8,
    rank: usize,
    dims: *const usize,
}

#[repr(C)]
struct Attributes {
    head: Head,
    size: usize,
    types: *const c_int,
    names: *const *const Text,
    values: *const *const Array,
}

#[repr(C)]
struct Array {
    dtype: c_int,
    size: usize,
    data: *const i64,
}

#[repr(C)]
struct FfiApi {
    head: Head,
    version: Version,
    internal: Handle,
    create_error: unsafe extern "C" fn(*mut Request<NewError>) -> Handle,
    error_message: Handle,
    destroy_error: unsafe extern "C" fn(*mut Request<Handle>),
    register_handler: Handle,
    stream: unsafe extern "C" fn(*mut Request<[Handle; 2]>) -> Handle,
    unused: [Handle; 4],
    allocate: unsafe extern "C" fn(*mut Request<Allocation>) -> Handle,
    free: unsafe extern "C" fn(*mut Request<Release>) -> Handle,
}

#[repr(C)]
struct Request<T> {
    head: Head,
    fields: T,
}

#[repr(C)]
struct Allocation {
    context: Handle,
    size: usize,
    alignment: usize,
    data: *mut u8,
}

#[repr(C)]
struct Release {
    context: Handle,
    size: usize,
    data: *mut u8,
}

#[repr(C)]
struct NewError {
    message: *const c_char,
    code: c_int,
}

#[repr(C)]
struct MetadataExtension {
    base: Extension,
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    struct_size: usize,
    version: Version,
    traits: u32,
}

/// A slice from C, where an empty one may have a null pointer.
pub(super) unsafe fn slice<'a, T>(data: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller vouches for `len` elements.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data, len) } }
}

/// Likewise, a copy of a string.
pub(super) unsafe fn text(data: *const u8, len: usize) -> String {
    // SAFETY: passed on from the caller.
    String::from_utf8_lossy(unsafe { slice(data, len) }).into_owned()
}

impl<T> Request<T> {
    fn new(fields: T) -> Self {
        Self { head: Head { struct_size: size_of::<Self>(), extension_start: std::ptr::null() }, fields }
    }
}

impl CallFrame {
    /// Calls a function of this frame's table, and hands `fields` back with their outputs, unless it fails.
    unsafe fn ask<T>(
        &self,
        function: unsafe extern "C" fn(*mut Request<T>) -> Handle,
        fields: T,
    ) -> Option<T> {
        let mut request = Request::new(fields);
        // SAFETY: the caller vouches for the fields, and an error is ours to destroy.
        unsafe {
            let error = function(&raw mut request);
            if !error.is_null() {
                ((*self.api).destroy_error)(&mut Request::new(error));
            }
            error.is_null().then_some(request.fields)
        }
    }
}

impl Frame<'_> {
    /// The GPU stream on which this call must queue its work.
    pub fn stream(&self) -> Result<Handle, String> {
        // SAFETY: the context is the frame's own.
        let found = unsafe { self.raw.ask((*self.raw.api).stream, [self.raw.context, null_mut()]) };
        Ok(found.ok_or("a custom call has no stream")?[1])
    }

    pub fn scratch(&self, size: usize) -> Result<Scratch<'_>, String> {
        let (frame, size) = (self.raw, size.max(1));
        let wanted = Allocation { context: frame.context, size, alignment: 16, data: null_mut() };
        // SAFETY: the context is the frame's own.
        let given = unsafe { frame.ask((*frame.api).allocate, wanted) };
        let data = given.ok_or_else(|| format!("Out of memory for a workspace of {size} bytes"))?.data;
        Ok(Scratch { frame, size, data })
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let Self { frame, size, data } = *self;
        // SAFETY: the memory came from this context, with this size.
        unsafe { frame.ask((*frame.api).free, Release { context: frame.context, size, data }) };
    }
}

/// The extension of type `kind` in the chain that starts at `next`.
pub(super) unsafe fn find(mut next: *const Extension, kind: c_int) -> Option<*const c_void> {
    // SAFETY: the caller vouches for the chain.
    while let Some(extension) = unsafe { next.as_ref() } {
        if extension.r#type == kind {
            return Some(next.cast());
        }
        next = extension.next;
    }
    None
}

/// Whether a plugin's FFI `extension` is new enough to have the function that [`register`] calls.
pub(super) unsafe fn can_register(extension: *const c_void) -> bool {
    // SAFETY: the caller vouches for the extension, and every one starts with its size.
    unsafe { (*extension.cast::<Extension>()).struct_size >= size_of::<FfiExtension>() }
}

/// Returns the plugin's error or null. `extension` is its FFI extension, for which [`can_register`] holds.
pub(super) unsafe fn register<H: Handler>(extension: *const c_void, platform: &str, target: &str) -> Handle {
    let text = |text: &str| Text(text.as_ptr(), text.len());
    let (struct_size, handler) = (size_of::<Registration>(), serve::<H>);
    let mut registration =
        Registration { struct_size, target: text(target), handler, platform: text(platform), traits: 0 };
    // SAFETY: the caller vouches for the extension, and the plugin copies the names.
    unsafe { ((*extension.cast::<FfiExtension>()).register_handler)(&raw mut registration) }
}

unsafe extern "C" fn serve<H: Handler>(frame: *const CallFrame) -> Handle {
    // SAFETY: XLA passes a valid frame, whose contents live until this returns. It copies the message.
    unsafe {
        // Before any call, XLA asks which version of the interface the handler speaks.
        if let Some(probe) = find((*frame).head.extension_start, METADATA_EXTENSION) {
            let metadata = (*probe.cast::<MetadataExtension>()).metadata;
            (*metadata).version = Version { major_version: 0, minor_version: 1, ..Default::default() };
            (*metadata).traits = 0;
            return null_mut();
        }
        let Err(message) = dispatch::<H>(&*frame) else { return null_mut() };
        let message = CString::new(message).unwrap_or_default();
        let error = NewError { message: message.as_ptr(), code: INTERNAL_ERROR };
        ((*(*frame).api).create_error)(&mut Request::new(error))
    }
}

unsafe fn dispatch<H: Handler>(frame: &CallFrame) -> Result<(), String> {
    // SAFETY: the frame's lists have the lengths that it states, and the types of attributes are checked.
    unsafe {
        let Attributes { size, types, names, values, .. } = frame.attributes;
        let mut attributes = Vec::new();
        for ((kind, name), value) in
            slice(types, size).iter().zip(slice(names, size)).zip(slice(values, size))
        {
            if *kind == ARRAY_ATTRIBUTE && (**value).dtype == element_type(DType::I64) {
                let name = str::from_utf8(slice((**name).0, (**name).1)).unwrap_or_default();
                attributes.push((name, slice((**value).data, (**value).size)));
            }
        }
        let raw = |buffer: &*const Buffer| {
            let Buffer { dtype, data, rank, dims, .. } = **buffer;
            let dtype = DType::ALL.into_iter().find(|known| element_type(*known) == dtype)?;
            Some(RawBuffer { ty: Type::new(dtype, slice(dims, rank)), data })
        };
        let all = |list: &Buffers| slice(list.buffers, list.size).iter().map(raw).collect::<Option<Vec<_>>>();
        match (all(&frame.operands), all(&frame.results)) {
            (Some(operands), Some(results)) => H::call(&Frame { attributes, operands, results, raw: frame }),
            _ => Err("a custom call has buffers that no kernel takes".into()),
        }
    }
}

fn element_type(dtype: DType) -> c_int {
    match dtype {
        DType::BF16 => 16,
        DType::C64 => 15,
        DType::C128 => 18,
        same => sys::buffer_type(same),
    }
}
