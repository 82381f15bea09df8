//! How a GPU plugin allocates memory and compiles. JAX's variables and `XLA_FLAGS` override each choice.

use super::cuda::{self, Toolkit};
use crate::pjrt::{GpuOptions, Setting, Value};

/// The part of a GPU's memory that programs are planned for. The rest is left to cuBLAS, NCCL and the kernels' code.
const MEMORY_FRACTION: f32 = 0.9;

/// `toolkit` has the CUDA libraries that were installed with the plugin, if any were.
pub(super) fn gpu_options(toolkit: Option<&Toolkit>) -> GpuOptions {
    GpuOptions { client: client_options(toolkit.is_some()), compiler: compiler_flags(toolkit) }
}

fn client_options(is_cuda: bool) -> Vec<Setting> {
    let variable =
        |name: &str| std::env::var(format!("XLA_PYTHON_CLIENT_{name}")).ok().filter(|text| !text.is_empty());
    let fraction = variable("MEM_FRACTION").and_then(|text| text.parse().ok()).unwrap_or(MEMORY_FRACTION);
    // XLA's own pool grows by regions that never merge, so that after a while no large block can be had.
    let best_allocator = if is_cuda && cuda::has_memory_pools() { "cuda_async" } else { "default" };
    let allocator = variable("ALLOCATOR").unwrap_or(best_allocator.into());
    vec![
        Setting { name: "allocator", value: Value::Text(allocator) },
        Setting { name: "memory_fraction", value: Value::Float(fraction) },
        // XLA would take the whole fraction of each GPU at once.
        Setting { name: "preallocate", value: Value::Flag(false) },
    ]
}

fn compiler_flags(toolkit: Option<&Toolkit>) -> Vec<Setting> {
    let mut flags = vec![
        // Autotuning runs each product many times on copies of its operands, and picks by the clock. So it doubles the
        // memory, and two runs can differ in their bits.
        Setting { name: "xla_gpu_autotune_level", value: Value::Integer(0) },
        // Without autotuning, Triton's products have a fixed tiling, while cuBLAS has its heuristics.
        Setting { name: "xla_gpu_enable_triton_gemm", value: Value::Flag(false) },
    ];
    // XLA would prefer any `ptxas` on the path, or below the current folder, to the one that came with the plugin.
    if let Some(folder) = toolkit.and_then(Toolkit::compiler_folder) {
        flags.push(Setting {
            name: "xla_gpu_cuda_data_dir",
            value: Value::Text(folder.display().to_string()),
        });
    }
    let own_flags = std::env::var("XLA_FLAGS").unwrap_or_default();
    flags.retain(|flag| !own_flags.contains(flag.name));
    flags
}
