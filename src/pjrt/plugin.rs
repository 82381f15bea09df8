//! Finds the CPU plugin, and installs it on first use.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Error, Result};

const VARIABLE: &str = "TENSORHLO_PJRT_PLUGIN";
const PACKAGE: &str = "xla-cpu-pjrt";
const VERSION: &str = "0.0.1";
/// Of the wheels for x86-64 and for AArch64.
const SHA256: [&str; 2] = [
    "55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc",
    "8f613be6e891858f40d64f9799319502fff42689661944fc18a6ffd8210b30c9",
];
/// Within the wheel.
const LIBRARY: &str = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so";
const STAGING: &str = "installing-";

/// The plugin that the environment names, or else the one in the user's cache.
pub(crate) fn locate() -> Result<PathBuf> {
    let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) else { return installed() };
    let whole = check_whole(path.as_ref()).and_then(|()| fs::canonicalize(&path));
    whole.map_err(|cause| Error::Plugin(format!("{VARIABLE} is {}: {cause}", path.display())))
}

/// Loading a library that was cut short kills the process. Its section table comes last, so that shows it.
fn check_whole(library: &Path) -> io::Result<()> {
    let (file, mut table) = (File::open(library)?, [0; 8]);
    match file.read_exact_at(&mut table, 0x28) {
        Ok(()) if u64::from_le_bytes(table) < file.metadata()?.len() => Ok(()),
        _ => Err(io::Error::other("not a whole shared library")),
    }
}

/// The plugin in the user's cache, which is installed if it is not there.
pub(super) fn installed() -> Result<PathBuf> {
    let failure = |cause: &dyn std::fmt::Display| {
        Error::Plugin(format!(
            "cannot install the XLA CPU plugin: {cause}\n\
             Where Python, pip and a network are at hand, run\n    \
             python3 -m pip install --no-deps --target DIR {PACKAGE}=={VERSION}\n\
             and then set {VARIABLE}=DIR/{LIBRARY}"
        ))
    };
    let cache = dirs::cache_dir()
        .ok_or_else(|| failure(&"there is no cache folder, since HOME is not set"))?
        .join("tensorhlo");
    // Machines of a cluster may share a home folder, but not a processor.
    let home = cache.join(format!("{PACKAGE}-{VERSION}-{}", std::env::consts::ARCH));
    if check_whole(&home.join(LIBRARY)).is_err() {
        let lock = lock(&cache).map_err(|cause| failure(&format!("{}: {cause}", cache.display())))?;
        // Another process may have installed it while this one waited.
        if check_whole(&home.join(LIBRARY)).is_err() {
            install(&cache, &home).map_err(|cause| failure(&cause))?;
        }
        drop(lock);
    }
    Ok(home.join(LIBRARY))
}

/// The system releases the lock when a process ends, however it ends.
fn lock(cache: &Path) -> io::Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join("install.lock"))?;
    file.lock()?;
    Ok(file)
}

/// Unpacks beside `home` and then renames, so that `home` is whole or absent.
fn install(cache: &Path, home: &Path) -> io::Result<()> {
    let _ = writeln!(
        io::stderr(),
        "tensorhlo: installing the XLA CPU plugin (63 MB, once) into {}",
        home.display()
    );
    for entry in fs::read_dir(cache)?.flatten() {
        // Left by an install that was killed, or damaged since.
        if entry.file_name().to_string_lossy().starts_with(STAGING) || entry.path() == home {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let staging = tempfile::Builder::new().prefix(STAGING).tempdir_in(cache)?;
    let (requirements, target) = (staging.path().join("requirements.txt"), staging.path().join("wheel"));
    fs::write(
        &requirements,
        format!("{PACKAGE}=={VERSION} --hash=sha256:{}\n", SHA256.join(" --hash=sha256:")),
    )?;
    let pip = Command::new("python3")
        .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input", "--retries=2"])
        .args([
            "--no-deps",
            "--no-user",
            "--no-compile",
            "--only-binary=:all:",
            "--require-hashes",
            "--requirement",
        ])
        .arg(requirements)
        .arg("--target")
        .arg(&target)
        // `-m` imports from the current folder, which must not be one that holds someone else's files.
        .current_dir(staging.path())
        .env("PIP_REQUIRE_VIRTUALENV", "false")
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| io::Error::other(format!("cannot run python3: {cause}")))?;
    if !pip.status.success() {
        return Err(io::Error::other(format!(
            "pip failed:\n{}",
            String::from_utf8_lossy(&pip.stderr).trim_end()
        )));
    }
    File::open(target.join(LIBRARY))?.sync_all()?;
    fs::rename(target, home)
}
