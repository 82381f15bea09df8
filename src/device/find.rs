//! Which plugin serves the CPU, and which the GPUs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::cuda;
use super::install::{Wheels, check_whole};
use crate::{Error, Result};

const VARIABLE: &str = "TENSORHLO_PJRT_PLUGIN";
/// What AMD's driver makes.
const AMD_DEVICE: &str = "/dev/kfd";

pub(crate) const CPU_WHEEL: Wheels = Wheels {
    title: "XLA CPU plugin",
    download: "63 MB",
    requirements: include_str!("wheels/cpu.txt"),
    library: "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
    setting: "TENSORHLO_PJRT_PLUGIN=DIR/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
};
const CUDA_13: Wheels = Wheels {
    title: "CUDA 13 plugin",
    download: "2 GB",
    requirements: include_str!("wheels/cuda13.txt"),
    library: "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
    setting: "PYTHONPATH=DIR",
};
const CUDA_12: Wheels = Wheels {
    title: "CUDA 12 plugin",
    download: "3 GB",
    requirements: include_str!("wheels/cuda12.txt"),
    library: "jax_plugins/xla_cuda12/xla_cuda_plugin.so",
    ..CUDA_13
};
const ROCM_7: Wheels = Wheels {
    title: "ROCm 7 plugin",
    download: "140 MB",
    requirements: include_str!("wheels/rocm7.txt"),
    library: "jax_plugins/xla_rocm7/xla_rocm_plugin.so",
    ..CUDA_13
};

#[derive(Clone, Copy)]
pub(super) enum IfAbsent {
    Install,
    Report,
}

/// The plugin that the environment names, or else the one in the user's cache.
pub(super) fn xla(policy: IfAbsent) -> Result<PathBuf> {
    match std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) => file(path.as_ref(), &format!("{VARIABLE} is")),
        None => own(&CPU_WHEEL, policy),
    }
}

/// An error starts with `role` and the path.
pub(super) fn file(path: &Path, role: &str) -> Result<PathBuf> {
    let whole = check_whole(path).and_then(|()| std::path::absolute(path));
    whole.map_err(|cause| Error::Plugin(format!("{role} {}: {cause}", path.display())))
}

/// A plugin that suits the driver: from the active Python environment, or else from the user's cache.
pub(super) fn gpu(policy: IfAbsent) -> Result<PathBuf> {
    let suitable: &[Wheels] = match cuda::newest_toolkit() {
        Ok(13..) => &[CUDA_13, CUDA_12],
        Ok(_) => &[CUDA_12],
        Err(_) if Path::new(AMD_DEVICE).exists() => &[ROCM_7],
        Err(why) => {
            return Err(Error::Plugin(format!(
                "no GPU can be used: {why}, and AMD's {AMD_DEVICE} is not there"
            )));
        }
    };
    let folders = python_path();
    let mut places =
        suitable.iter().flat_map(|wheels| folders.iter().map(|folder| folder.join(wheels.library)));
    match places.find(|place| place.exists()) {
        Some(found) => file(&found, "the Python environment has"),
        None => own(&suitable[0], policy),
    }
}

fn own(wheels: &Wheels, policy: IfAbsent) -> Result<PathBuf> {
    match policy {
        IfAbsent::Install => wheels.installed(),
        IfAbsent::Report => wheels.cached().ok_or_else(|| wheels.absent()),
    }
}

/// Where the active Python looks for packages. The current folder is left out, since anyone may have written there.
fn python_path() -> Vec<PathBuf> {
    let python = Command::new("python3")
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .stdin(Stdio::null())
        .output();
    let text = python.map(|done| String::from_utf8_lossy(&done.stdout).into_owned()).unwrap_or_default();
    text.lines().map(PathBuf::from).filter(|folder| folder.is_absolute()).collect()
}
