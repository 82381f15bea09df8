//! NVIDIA's driver and libraries. They are opened at run time, so that building needs none of them.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libloading::Library;

/// The attributes of a device that give its compute capability.
const CAPABILITY: [c_int; 2] = [75, 76];
/// The attribute of a device that says whether it has stream-ordered allocation.
const MEMORY_POOLS: c_int = 115;

pub(super) static DRIVER: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    open(Path::new("libcuda.so.1")).map_err(|cause| format!("NVIDIA's driver cannot be loaded ({cause})"))
});

/// Calls a C function of `library` that returns 0 or the number of an error. The types are the header's.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $ty:ty)* $(,)?) => {{
        let name: &str = &$name;
        match $library.get::<unsafe extern "C" fn($($ty),*) -> std::ffi::c_int>(name).map(|f| f($($argument),*)) {
            Ok(0) => Ok(()),
            Ok(code) => Err(format!("{name} has failed with the code {code}")),
            Err(_) => Err(format!("the library has no function {name}")),
        }
    }};
}
pub(super) use call;

fn open(path: &Path) -> Result<Library, String> {
    // SAFETY: these are the vendor's libraries, from the system or from beside the plugin.
    unsafe { Library::new(path) }
        .map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())
}

/// The major version of the newest CUDA that the driver and the first GPU can run. It is at least 12.
pub(super) fn newest_toolkit() -> Result<u32, String> {
    let (driver, mut version, mut capability) = (DRIVER.as_ref().map_err(String::clone)?, 0, [0; 2]);
    // SAFETY: the signatures are those of `cuda.h`, and each output is a live integer.
    unsafe {
        call!(driver, "cuInit", 0 => u32).map_err(|cause| format!("NVIDIA's driver finds none ({cause})"))?;
        call!(driver, "cuDriverGetVersion", &raw mut version => *mut c_int)?;
        for (part, attribute) in capability.iter_mut().zip(CAPABILITY) {
            call!(driver, "cuDeviceGetAttribute", part => *mut c_int, attribute => c_int, 0 => c_int)?;
        }
    }
    match version / 1000 {
        13.. if capability >= [7, 5] => Ok(13),
        12.. => Ok(12),
        old => Err(format!("NVIDIA's driver is for CUDA {old} instead of 12 or later")),
    }
}

/// Whether the first GPU can allocate in stream order. Some virtual ones cannot, and XLA would abort on them.
pub(super) fn has_memory_pools() -> bool {
    let Ok(driver) = DRIVER.as_ref() else { return false };
    let mut supported = 0;
    // SAFETY: the signatures are those of `cuda.h`, and the output is a live integer.
    let asked = unsafe {
        call!(driver, "cuInit", 0 => u32).and_then(|()| {
            call!(driver, "cuDeviceGetAttribute", &raw mut supported => *mut c_int, MEMORY_POOLS => c_int, 0 => c_int)
        })
    };
    asked.is_ok() && supported != 0
}

/// The CUDA libraries that go with a plugin.
pub(super) struct Toolkit {
    major: u32,
    /// Those of NVIDIA's wheels, if they lie beside the plugin's.
    folders: Vec<PathBuf>,
}

impl Toolkit {
    /// `None` unless the plugin lies where its wheel puts it.
    pub fn of_wheel(plugin: &Path) -> Option<Self> {
        let major = plugin.parent()?.file_name()?.to_str()?.strip_prefix("xla_cuda")?.parse().ok()?;
        let wheels = plugin.ancestors().nth(3)?.join("nvidia").read_dir().into_iter().flatten().flatten();
        Some(Self { major, folders: wheels.map(|wheel| wheel.path()).collect() })
    }

    pub fn of_system() -> Result<Self, String> {
        Ok(Self { major: newest_toolkit()?, folders: Vec::new() })
    }

    /// Loads what the plugin will ask for. It would otherwise find out late, and some of it by aborting.
    pub fn preload(&self) -> Result<(), String> {
        // Only some of cuDNN's engines need it, but they do not look in its wheel.
        std::mem::forget(self.library("nvrtc", self.major));
        let needed = [("cudart", self.major), ("cublas", self.major), ("cudnn", 9)];
        needed.into_iter().try_for_each(|(name, version)| self.library(name, version).map(std::mem::forget))
    }

    /// The wheel that has `ptxas`.
    pub fn compiler_folder(&self) -> Option<&Path> {
        self.folders.iter().map(PathBuf::as_path).find(|folder| folder.join("bin/ptxas").exists())
    }

    pub fn solver(&self) -> Result<Library, String> {
        self.library("cusolver", self.major - 1)
    }

    fn library(&self, name: &str, version: u32) -> Result<Library, String> {
        let file = format!("lib{name}.so.{version}");
        let in_wheel =
            self.folders.iter().map(|folder| folder.join("lib").join(&file)).find(|path| path.exists());
        open(&in_wheel.unwrap_or(file.into())).map_err(|cause| {
            format!("{cause}; `python3 -m pip install 'jax-cuda{}-plugin[with-cuda]'` brings it", self.major)
        })
    }
}
