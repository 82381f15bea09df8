//! Executables on disk, so that the next process need not compile a large program again.
//!
//! An entry is a checksum followed by the plugin's own serialization. Whatever goes wrong, the program is compiled.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use crate::files::write_whole;

const CAPACITY: u64 = 256 << 20;

/// The place of one executable.
pub(super) struct Entry(PathBuf);

impl Entry {
    /// The entry for `module`, as compiled by `plugin` for this processor and `devices`, each a number and a model.
    pub fn new(module: &str, plugin: &Path, devices: &[(usize, &str)]) -> Option<Self> {
        let (plugin_file, cpuinfo) = (fs::metadata(plugin).ok()?, fs::read_to_string("/proc/cpuinfo").ok()?);
        let describes = |line: &&str| {
            ["model", "flags", "Features", "CPU part"].iter().any(|field| line.starts_with(field))
        };
        let processor: Vec<&str> =
            cpuinfo.lines().take_while(|line| !line.is_empty()).filter(describes).collect();
        let context = (
            plugin,
            plugin_file.len(),
            plugin_file.modified().ok()?,
            processor,
            devices,
            std::env::var_os("XLA_FLAGS"),
        );
        let key = Sha256::new().chain_update(format!("{context:?}")).chain_update(module).finalize();
        let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(Self(dirs::cache_dir()?.join("tensorhlo/executables").join(name)))
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = fs::read(&self.0).ok()?;
        let (checksum, payload) = bytes.split_at_checked(Sha256::output_size())?;
        (*checksum == *Sha256::digest(payload)).then_some(())?;
        // The time of the last use decides what is evicted.
        let _ = File::open(&self.0).and_then(|file| file.set_modified(SystemTime::now()));
        Some(bytes.split_off(Sha256::output_size()))
    }

    pub fn write(&self, payload: &[u8]) -> Option<()> {
        let folder = self.0.parent()?;
        fs::create_dir_all(folder).ok()?;
        write_whole(&self.0, |output| {
            output.writer.write_all(&Sha256::digest(payload))?;
            output.writer.write_all(payload)
        })
        .ok()?;
        evict(folder, CAPACITY).ok()
    }
}

/// Removes the files that were used longest ago, until the rest fit in `capacity` bytes.
fn evict(folder: &Path, capacity: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        entry.metadata().and_then(|file| Ok((file.modified()?, file.len(), entry.path()))).ok()
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort();
    let mut total = 0;
    for (_, len, path) in files.into_iter().rev() {
        if total + len > capacity {
            fs::remove_file(path)?;
        } else {
            total += len;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_entries_go_first() {
        let folder = tempfile::tempdir().unwrap();
        for (name, age) in [("old", 30), ("new", 10), ("middle", 20)] {
            let mut file = File::create(folder.path().join(name)).unwrap();
            file.write_all(&[0; 100]).unwrap();
            file.set_modified(SystemTime::now() - std::time::Duration::from_secs(age)).unwrap();
        }
        evict(folder.path(), 250).unwrap();
        assert_eq!(
            ["old", "middle", "new"].map(|name| folder.path().join(name).exists()),
            [false, true, true]
        );
        fs::write(folder.path().join("huge"), [0; 300]).unwrap();
        evict(folder.path(), 250).unwrap();
        assert_eq!(
            ["middle", "new", "huge"].map(|name| folder.path().join(name).exists()),
            [true, true, false]
        );
    }
}
