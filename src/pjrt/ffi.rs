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
    fn call(
        attributes: &[(&str, &[i64])],
        operands: &[RawBuffer],
        results: &[RawBuffer],
    ) -> Result<(), String>;
}

/// Memory that XLA lends for one call.
#[non_exhaustive]
pub(crate) struct RawBuffer {
    /// If it is empty, `data` may be null.
    pub ty: Type,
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
    create_error: unsafe extern "C" fn(*mut NewError) -> Handle,
}

#[repr(C)]
struct NewError {
    head: Head,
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

/// The extension of type `kind` in the chain that starts at `next`.
unsafe fn find(mut next: *const Extension, kind: c_int) -> Option<*const c_void> {
    // SAFETY: the caller vouches for the chain.
    while let Some(extension) = unsafe { next.as_ref() } {
        if extension.r#type == kind {
            return Some(next.cast());
        }
        next = extension.next;
    }
    None
}

/// Returns the plugin's error or null, or `None` if the plugin has no FFI extension.
pub(super) unsafe fn register<H: Handler>(extensions: *const Extension, target: &str) -> Option<Handle> {
    let text = |text: &str| Text(text.as_ptr(), text.len());
    let (struct_size, handler) = (size_of::<Registration>(), serve::<H>);
    let mut registration =
        Registration { struct_size, target: text(target), handler, platform: text("Host"), traits: 0 };
    // SAFETY: the extension's type says what it is, and the plugin copies the names.
    unsafe {
        Some(((*find(extensions, sys::FFI_EXTENSION)?.cast::<FfiExtension>()).register_handler)(
            &raw mut registration,
        ))
    }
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
        let head = Head { struct_size: size_of::<NewError>(), extension_start: std::ptr::null() };
        ((*(*frame).api).create_error)(&mut NewError {
            head,
            message: message.as_ptr(),
            code: INTERNAL_ERROR,
        })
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
            (Some(operands), Some(results)) => H::call(&attributes, &operands, &results),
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
