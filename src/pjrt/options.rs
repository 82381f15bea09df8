//! Named options of a client and of its compiler, in the forms that PJRT takes.

use super::sys;

/// What a GPU plugin is told. Other plugins may refuse these options, and get none.
#[derive(Clone, Debug, Default)]
pub(crate) struct GpuOptions {
    /// For creating the client.
    pub client: Vec<Setting>,
    /// XLA's debug flags, by the names that they have in `XLA_FLAGS`.
    pub compiler: Vec<Setting>,
}

#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub name: &'static str,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Text(String),
    Flag(bool),
    Integer(i64),
    Float(f32),
}

impl Setting {
    /// The C struct, which points into `self`.
    pub(super) fn named_value(&self) -> sys::NamedValue {
        // The value is a union, whose smaller members lie in the low bytes of its integer.
        let (r#type, int64_value, value_size) = match &self.value {
            Value::Text(text) => (sys::STRING_VALUE, text.as_ptr().expose_provenance() as i64, text.len()),
            Value::Flag(flag) => (sys::BOOL_VALUE, i64::from(*flag), 1),
            Value::Integer(integer) => (sys::INT64_VALUE, *integer, 1),
            Value::Float(float) => (sys::FLOAT_VALUE, float.to_bits().into(), 1),
        };
        let name = self.name;
        sys::NamedValue {
            name: name.as_ptr(),
            name_size: name.len(),
            r#type,
            int64_value,
            value_size,
            ..Default::default()
        }
    }

    /// An entry of the map `env_option_overrides`, whose value is an `OptionOverrideProto`.
    fn override_entry(&self) -> Vec<u8> {
        let value = match &self.value {
            Value::Text(text) => bytes_field(1, text.as_bytes()),
            Value::Flag(flag) => integer_field(2, i64::from(*flag)),
            Value::Integer(integer) => integer_field(3, *integer),
            Value::Float(float) => double_field(4, f64::from(*float)),
        };
        [bytes_field(1, self.name.as_bytes()), bytes_field(2, &value)].concat()
    }
}

/// A serialized `CompileOptionsProto`: one partition, and a replica on each device with one of these `ids`.
pub(super) fn compile_options(ids: &[i64], flags: &[Setting]) -> Vec<u8> {
    let replicas = ids.len() as i64;
    let devices: Vec<u8> = ids.iter().flat_map(|id| integer_field(1, *id)).collect();
    let assignment = [integer_field(1, replicas), integer_field(2, 1), bytes_field(3, &devices)];
    let build_options = [
        // A device ordinal of -1 leaves the choice to the assignment.
        integer_field(1, -1),
        integer_field(4, replicas),
        integer_field(5, 1),
        bytes_field(9, &assignment.concat()),
    ];
    let mut options = bytes_field(3, &build_options.concat());
    for flag in flags {
        options.extend(bytes_field(7, &flag.override_entry()));
    }
    options
}

fn integer_field(number: u8, value: i64) -> Vec<u8> {
    [vec![number << 3], varint(value as u64)].concat()
}

fn double_field(number: u8, value: f64) -> Vec<u8> {
    [&[number << 3 | 1][..], &value.to_le_bytes()].concat()
}

/// A string or a message.
fn bytes_field(number: u8, body: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(body.len() as u64), body].concat()
}

fn varint(n: u64) -> Vec<u8> {
    if n < 0x80 { vec![n as u8] } else { [vec![n as u8 | 0x80], varint(n >> 7)].concat() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pjrt::Client;

    /// The CPU plugin knows the GPU's flags too, and checks their names and types.
    #[test]
    fn the_compiler_reads_each_kind_of_flag() {
        let plugin = crate::device::CPU_WHEEL.installed().unwrap();
        let compile = |name, value| {
            let mut client = Client::load(&plugin, GpuOptions::default).unwrap();
            client.compiler_flags = vec![Setting { name, value }];
            let module = "func.func @main(%x: tensor<f64>) -> tensor<f64> { return %x : tensor<f64> }";
            Box::leak(Box::new(client)).compile(module, &[0], &["f64[]".parse().unwrap()]).map(drop)
        };
        compile("xla_gpu_autotune_level", Value::Integer(0)).unwrap();
        compile("xla_gpu_enable_triton_gemm", Value::Flag(false)).unwrap();
        compile("xla_gpu_cuda_data_dir", Value::Text("x".repeat(200))).unwrap();
        assert!(compile("no_such_flag", Value::Flag(true)).unwrap_err().to_string().contains("no_such_flag"));
    }
}
