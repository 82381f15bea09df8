//! The part of `pjrt_c_api.h` that is used here. A test checks it against the header in the plugin's wheel.

use std::ffi::{c_char, c_int, c_void};

use crate::types::DType;

/// A pointer to an object of the plugin, or a field that stays null.
pub type Handle = *mut c_void;

#[repr(C)]
pub struct Api {
    pub struct_size: usize,
    pub extension_start: *const Extension,
    pub pjrt_api_version: Version,
    pub functions: [Option<Function>; 0],
}

/// Every function takes its own struct of arguments, and returns an error or null.
pub type Function = unsafe extern "C" fn(*mut c_void) -> Handle;

/// The arguments of one function of the API.
pub trait Call: Versioned {
    /// The function's place in [`Api::functions`].
    const INDEX: usize;
}

/// A struct that starts with its size.
pub trait Versioned {
    fn set_size(&mut self, bytes: usize);
}

/// A struct with zeros for the fields that later versions of the API add at its end.
///
/// Zero is the default of each new field. A plugin accepts a struct that is larger than it knows, but one that is smaller
/// only for some weeks after the field has come.
#[repr(C)]
pub struct Extended<T> {
    pub known: T,
    later: [usize; 16],
}

impl<T: Versioned> Extended<T> {
    pub fn new(mut known: T) -> Self {
        known.set_size(size_of::<Self>());
        Self { known, later: [0; 16] }
    }
}

/// Declares C structs that start with their own size, and records their layout for the test.
macro_rules! structs {
    ($($name:ident = $c:literal $(@ $index:literal)? { $($field:ident: $ty:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            pub struct $name {
                pub struct_size: usize,
                $(pub $field: $ty,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: the fields are integers, booleans and raw pointers, for which zero is valid.
                    Self { struct_size: size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
                }
            }

            impl Versioned for $name {
                fn set_size(&mut self, bytes: usize) {
                    self.struct_size = bytes;
                }
            }

            $(impl Call for $name {
                const INDEX: usize = $index;
            })?
        )*

        /// C expressions that hold if the declarations above match the header.
        #[cfg(test)]
        fn layout_claims() -> Vec<String> {
            let mut claims = Vec::new();
            $(
                claims.push(format!("sizeof({}) == {}", $c, size_of::<$name>()));
                $(
                    let (field, offset) = (stringify!($field).trim_start_matches("r#"), std::mem::offset_of!($name, $field));
                    claims.push(format!("offsetof({}, {field}) == {offset}", $c));
                    claims.push(format!("sizeof((({}*)0)->{field}) == {}", $c, size_of::<$ty>()));
                )*
                $(
                    let offset = std::mem::offset_of!(Api, functions) + $index * size_of::<Function>();
                    claims.push(format!("offsetof(PJRT_Api, {}) == {offset}", $c.trim_end_matches("_Args")));
                )?
            )*
            claims
        }
    };
}

structs! {
    Extension = "PJRT_Extension_Base" { r#type: c_int, next: *const Extension }
    Version = "PJRT_Api_Version" { extension_start: Handle, major_version: c_int, minor_version: c_int }
    Program = "PJRT_Program" {
        extension_start: Handle, code: *const u8, code_size: usize, format: *const u8, format_size: usize,
    }
    NamedValue = "PJRT_NamedValue" {
        extension_start: Handle, name: *const u8, name_size: usize, r#type: c_int, int64_value: i64, value_size: usize,
    }
    ExecuteOptions = "PJRT_ExecuteOptions" {
        extension_start: Handle, send_callbacks: Handle, recv_callbacks: Handle, num_send_ops: usize,
        num_recv_ops: usize, launch_id: c_int, non_donatable_input_indices: Handle,
        num_non_donatable_input_indices: usize, context: Handle, call_location: *const c_char, num_tasks: usize,
        task_ids: Handle, incarnation_ids: Handle,
    }

    ErrorDestroy = "PJRT_Error_Destroy_Args" @ 0 { extension_start: Handle, error: Handle }
    ErrorMessage = "PJRT_Error_Message_Args" @ 1 {
        extension_start: Handle, error: Handle, message: *const u8, message_size: usize,
    }
    ErrorCode = "PJRT_Error_GetCode_Args" @ 2 { extension_start: Handle, error: Handle, code: c_int }
    PluginInitialize = "PJRT_Plugin_Initialize_Args" @ 3 { extension_start: Handle }
    EventDestroy = "PJRT_Event_Destroy_Args" @ 5 { extension_start: Handle, event: Handle }
    EventAwait = "PJRT_Event_Await_Args" @ 8 { extension_start: Handle, event: Handle }
    ClientCreate = "PJRT_Client_Create_Args" @ 10 {
        extension_start: Handle, create_options: *const NamedValue, num_options: usize, kv_get_callback: Handle,
        kv_get_user_arg: Handle, kv_put_callback: Handle, kv_put_user_arg: Handle, client: Handle,
        kv_try_get_callback: Handle, kv_try_get_user_arg: Handle,
    }
    PlatformName = "PJRT_Client_PlatformName_Args" @ 12 {
        extension_start: Handle, client: Handle, platform_name: *const u8, platform_name_size: usize,
    }
    ClientDevices = "PJRT_Client_AddressableDevices_Args" @ 16 {
        extension_start: Handle, client: Handle, addressable_devices: *const Handle, num_addressable_devices: usize,
    }
    ClientCompile = "PJRT_Client_Compile_Args" @ 20 {
        extension_start: Handle, client: Handle, program: *const Program, compile_options: *const u8,
        compile_options_size: usize, executable: Handle,
    }
    BufferFromHost = "PJRT_Client_BufferFromHostBuffer_Args" @ 22 {
        extension_start: Handle, client: Handle, data: *const u8, r#type: c_int, dims: *const usize,
        num_dims: usize, byte_strides: Handle, num_byte_strides: usize, host_buffer_semantics: c_int,
        device: Handle, memory: Handle, device_layout: Handle, done_with_host_buffer: Handle, buffer: Handle,
    }
    DeviceId = "PJRT_DeviceDescription_Id_Args" @ 23 { extension_start: Handle, device_description: Handle, id: c_int }
    DeviceKind = "PJRT_DeviceDescription_Kind_Args" @ 26 {
        extension_start: Handle, device_description: Handle, device_kind: *const u8, device_kind_size: usize,
    }
    Description = "PJRT_Device_GetDescription_Args" @ 29 {
        extension_start: Handle, device: Handle, device_description: Handle,
    }
    MemoryStats = "PJRT_Device_MemoryStats_Args" @ 34 {
        extension_start: Handle, device: Handle, bytes_in_use: i64, peak_bytes_in_use: i64,
        peak_bytes_in_use_is_set: bool, num_allocs: i64, num_allocs_is_set: bool, largest_alloc_size: i64,
        largest_alloc_size_is_set: bool, bytes_limit: i64, bytes_limit_is_set: bool, bytes_reserved: i64,
        bytes_reserved_is_set: bool, peak_bytes_reserved: i64, peak_bytes_reserved_is_set: bool,
        bytes_reservable_limit: i64, bytes_reservable_limit_is_set: bool, largest_free_block_bytes: i64,
        largest_free_block_bytes_is_set: bool, pool_bytes: i64, pool_bytes_is_set: bool, peak_pool_bytes: i64,
        peak_pool_bytes_is_set: bool,
    }
    UnloadedDestroy = "PJRT_Executable_Destroy_Args" @ 40 { extension_start: Handle, executable: Handle }
    Serialize = "PJRT_Executable_Serialize_Args" @ 49 {
        extension_start: Handle, executable: Handle, serialized_bytes: *const u8, serialized_bytes_size: usize,
        serialized_executable: Handle, serialized_executable_deleter: Option<unsafe extern "C" fn(Handle)>,
    }
    GetExecutable = "PJRT_LoadedExecutable_GetExecutable_Args" @ 51 {
        extension_start: Handle, loaded_executable: Handle, executable: Handle,
    }
    Deserialize = "PJRT_Executable_DeserializeAndLoad_Args" @ 56 {
        extension_start: Handle, client: Handle, serialized_executable: *const u8, serialized_executable_size: usize,
        loaded_executable: Handle, overridden_serialized_compile_options: Handle,
        overridden_serialized_compile_options_size: usize,
    }
    ExecutableDestroy = "PJRT_LoadedExecutable_Destroy_Args" @ 50 { extension_start: Handle, executable: Handle }
    Execute = "PJRT_LoadedExecutable_Execute_Args" @ 55 {
        extension_start: Handle, executable: Handle, options: *mut ExecuteOptions,
        argument_lists: *const *const Handle, num_devices: usize, num_args: usize,
        output_lists: *const *mut Handle, device_complete_events: *mut Handle, execute_device: Handle,
    }
    BufferDestroy = "PJRT_Buffer_Destroy_Args" @ 58 { extension_start: Handle, buffer: Handle }
    BufferToDevice = "PJRT_Buffer_CopyToDevice_Args" @ 69 {
        extension_start: Handle, buffer: Handle, dst_device: Handle, dst_buffer: Handle,
    }
    BufferToHost = "PJRT_Buffer_ToHostBuffer_Args" @ 70 {
        extension_start: Handle, src: Handle, host_layout: Handle, dst: *mut u8, dst_size: usize, event: Handle,
    }
    BufferIsOnCpu = "PJRT_Buffer_IsOnCpu_Args" @ 71 { extension_start: Handle, buffer: Handle, is_on_cpu: bool }
    BufferReady = "PJRT_Buffer_ReadyEvent_Args" @ 72 { extension_start: Handle, buffer: Handle, event: Handle }
    BufferPointer = "PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args" @ 76 {
        extension_start: Handle, buffer: Handle, device_memory_ptr: *const u8,
    }
}

pub const API_MAJOR_VERSION: c_int = 0;
pub const GPU_EXTENSION: c_int = 0;
pub const STRING_VALUE: c_int = 0;
pub const INT64_VALUE: c_int = 1;
pub const FLOAT_VALUE: c_int = 3;
pub const BOOL_VALUE: c_int = 4;
pub const RESOURCE_EXHAUSTED: c_int = 8;
pub const FFI_EXTENSION: c_int = 5;
pub const IMMUTABLE_DURING_CALL: c_int = 0;
pub const IMMUTABLE_UNTIL_TRANSFERRED: c_int = 1;
pub const IMMUTABLE_ZERO_COPY: c_int = 2;

/// The number of an element type.
pub fn buffer_type(dtype: DType) -> c_int {
    match dtype {
        DType::I32 => 4,
        DType::I64 => 5,
        DType::F16 => 10,
        DType::F32 => 11,
        DType::F64 => 12,
        DType::BF16 => 13,
        DType::C64 => 14,
        DType::C128 => 15,
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn declarations_match_the_header() {
        let mut claims = layout_claims();
        claims.extend([
            format!("offsetof(PJRT_Api, extension_start) == {}", std::mem::offset_of!(Api, extension_start)),
            format!(
                "offsetof(PJRT_Api, pjrt_api_version) == {}",
                std::mem::offset_of!(Api, pjrt_api_version)
            ),
            format!("PJRT_API_MAJOR == {API_MAJOR_VERSION}"),
            format!("PJRT_Extension_Type_Gpu_Custom_Call == {GPU_EXTENSION}"),
            format!("PJRT_NamedValue_kString == {STRING_VALUE}"),
            format!("PJRT_NamedValue_kInt64 == {INT64_VALUE}"),
            format!(
                "PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes == {IMMUTABLE_UNTIL_TRANSFERRED}"
            ),
            format!("PJRT_NamedValue_kFloat == {FLOAT_VALUE}"),
            format!("PJRT_NamedValue_kBool == {BOOL_VALUE}"),
            format!("PJRT_Error_Code_RESOURCE_EXHAUSTED == {RESOURCE_EXHAUSTED}"),
            format!("PJRT_Extension_Type_FFI == {FFI_EXTENSION}"),
            format!("PJRT_HostBufferSemantics_kImmutableOnlyDuringCall == {IMMUTABLE_DURING_CALL}"),
            format!("PJRT_HostBufferSemantics_kImmutableZeroCopy == {IMMUTABLE_ZERO_COPY}"),
        ]);
        let c_name = |dtype: DType| format!("{dtype:?}").replace('I', "S");
        claims.extend(
            DType::ALL.map(|dtype| format!("PJRT_Buffer_Type_{} == {}", c_name(dtype), buffer_type(dtype))),
        );

        let checks: String =
            claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")).collect();
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("layout.c");
        std::fs::write(&source, format!("#include \"pjrt_c_api.h\"\n{checks}")).unwrap();
        let include = crate::device::CPU_WHEEL.installed().unwrap().with_file_name("include");
        // Rust links through `cc`, so it is there.
        let compiler =
            Command::new("cc").arg("-fsyntax-only").arg("-I").args([include, source]).output().unwrap();
        assert!(compiler.status.success(), "{}", String::from_utf8_lossy(&compiler.stderr));
    }
}
