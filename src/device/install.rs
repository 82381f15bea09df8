//! The wheels that hold PJRT plugins, and their installation on first use.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Error, Result};

const STAGING: &str = "installing-";

/// A plugin, with the libraries that it needs.
pub(crate) struct Wheels {
    pub title: &'static str,
    pub download: &'static str,
    /// For pip, pinned by the hashes for x86-64 and AArch64. The plugin's own comes first.
    pub requirements: &'static str,
    /// The plugin's place among the unpacked files.
    pub library: &'static str,
    /// How a user who has unpacked them into `DIR` makes them known.
    pub setting: &'static str,
}

/// Loading a library that was cut short kills the process. Its section table comes last, so that shows it.
pub(super) fn check_whole(library: &Path) -> io::Result<()> {
    let (file, mut table) = (File::open(library)?, [0; 8]);
    match file.read_exact_at(&mut table, 0x28) {
        Ok(()) if u64::from_le_bytes(table) < file.metadata()?.len() => Ok(()),
        _ => Err(io::Error::other("not a whole shared library")),
    }
}

impl Wheels {
    /// Each as `name==version`.
    fn packages(&self) -> impl Iterator<Item = &str> {
        self.requirements.lines().filter_map(|line| line.split(' ').next())
    }

    fn home(&self) -> Option<PathBuf> {
        // Machines of a cluster may share a home folder, but not a processor.
        let name = format!("{}-{}", self.packages().next()?.replace("==", "-"), std::env::consts::ARCH);
        Some(dirs::cache_dir()?.join("tensorhlo").join(name))
    }

    /// The plugin in the user's cache, if it is there.
    pub fn cached(&self) -> Option<PathBuf> {
        Some(self.home()?.join(self.library)).filter(|library| check_whole(library).is_ok())
    }

    /// The same, but it is installed if it is not there.
    pub fn installed(&self) -> Result<PathBuf> {
        let failure = |cause: &dyn std::fmt::Display| {
            Error::Plugin(format!(
                "cannot install the {}: {cause}\n\
                 Where Python, pip and a network are at hand, run\n    \
                 python3 -m pip install --no-deps --target DIR {}\n\
                 and then set {}",
                self.title,
                crate::types::join(self.packages(), " "),
                self.setting
            ))
        };
        let home = self.home().ok_or_else(|| failure(&"there is no cache folder, since HOME is not set"))?;
        if self.cached().is_none() {
            let cache = home.parent().expect("it lies in the cache");
            let lock = lock(cache).map_err(|cause| {
                failure(&format!("{}: {cause}; XDG_CACHE_HOME can name another folder", cache.display()))
            })?;
            // Another process may have installed it while this one waited.
            if self.cached().is_none() {
                install(self, cache, &home).map_err(|cause| failure(&cause))?;
            }
            drop(lock);
        }
        Ok(home.join(self.library))
    }

    /// What stands for its devices in a list that installs nothing.
    pub fn absent(&self) -> Error {
        Error::Plugin(format!("the {} ({}) will be installed on first use", self.title, self.download))
    }
}

/// The system releases the lock when a process ends, however it ends.
fn lock(cache: &Path) -> io::Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join("install.lock"))?;
    file.lock()?;
    Ok(file)
}

/// Unpacks beside `home` and then renames, so that `home` is whole or absent.
fn install(wheels: &Wheels, cache: &Path, home: &Path) -> io::Result<()> {
    let Wheels { title, download, .. } = wheels;
    let _ = writeln!(
        io::stderr(),
        "tensorhlo: installing the {title} ({download}, once) into {}",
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
    fs::write(&requirements, wheels.requirements)?;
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
    File::open(target.join(wheels.library))?.sync_all()?;
    fs::rename(target, home)
}
