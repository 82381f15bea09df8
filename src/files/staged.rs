//! The new contents of a regular file, which are kept aside until they are complete.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{AtFlags, CWD, XattrFlags};
use tempfile::TempPath;

/// Linux's bound on the value of an extended attribute, and on the list of their names.
const ATTRIBUTE_BYTES: usize = 1 << 16;

pub(super) struct Staged {
    target: PathBuf,
    /// The file that is at `target` already, open for writing.
    old: Option<File>,
    file: File,
    place: Place,
}

/// Where the new contents lie meanwhile.
enum Place {
    /// In the target's folder and without a name, so they vanish with the process however that ends.
    Unnamed,
    /// Under a hidden name in the target's folder, since its file system has no unnamed files.
    Hidden { path: TempPath, _sweeper: Option<Sweeper> },
    /// In the system's temporary folder, since the target's takes no new file.
    Elsewhere,
}

impl Staged {
    /// `target` is no link.
    pub fn new(target: PathBuf) -> io::Result<Self> {
        let old = open_existing(&target)?;
        // The contents stay private until they are given the mode of the old file.
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        let folder = folder_of(&target);
        let beside = unnamed(folder, mode).or_else(|_| hidden(folder, mode));
        let (file, place) = match beside {
            Err(_) if old.is_some() => (tempfile::tempfile()?, Place::Elsewhere),
            other => other?,
        };
        Ok(Self { target, old, file, place })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Renames the new file onto the target. Where it cannot stand in for the old one, it is copied into that.
    pub fn commit(self) -> io::Result<()> {
        let Self { target, old, mut file, place } = self;
        if let Place::Hidden { .. } = place {
            // A network file system may report a full disk only now.
            file.sync_data()?;
        }
        let Some(mut old) = old else { return place.rename(&file, &target) };
        let has_other_names = old.metadata()?.nlink() > 1;
        if !has_other_names && inherit(&file, &old).and_then(|()| place.rename(&file, &target)).is_ok() {
            return Ok(());
        }
        file.rewind()?;
        old.set_len(0)?;
        io::copy(&mut file, &mut old)?;
        old.sync_data()
    }
}

impl Place {
    fn rename(self, file: &File, target: &Path) -> io::Result<()> {
        match self {
            Self::Unnamed => {
                let link = |name: &Path| -> io::Result<()> {
                    Ok(rustix::fs::linkat(CWD, descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
                };
                match link(target) {
                    // A link replaces nothing, so that takes a second name and a rename.
                    Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                        Ok(tempfile::Builder::new().make_in(folder_of(target), link)?.persist(target)?)
                    }
                    outcome => outcome,
                }
            }
            Self::Hidden { path, _sweeper } => Ok(path.persist(target)?),
            Self::Elsewhere => Err(io::ErrorKind::CrossesDevices.into()),
        }
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Changes nothing in the file. One that nobody may write is refused even to root.
fn open_existing(path: &Path) -> io::Result<Option<File>> {
    match std::fs::metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(metadata) if metadata.permissions().readonly() => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"))
        }
        _ => OpenOptions::new().write(true).open(path).map(Some),
    }
}

#[cfg(target_os = "linux")]
fn unnamed(folder: &Path, mode: u32) -> io::Result<(File, Place)> {
    use std::os::unix::fs::OpenOptionsExt;
    let file =
        OpenOptions::new().read(true).write(true).custom_flags(libc::O_TMPFILE).mode(mode).open(folder)?;
    // Without `/proc` the file could never be given a name.
    descriptor_path(&file).metadata()?;
    Ok((file, Place::Unnamed))
}

#[cfg(not(target_os = "linux"))]
fn unnamed(_folder: &Path, _mode: u32) -> io::Result<(File, Place)> {
    Err(io::ErrorKind::Unsupported.into())
}

fn hidden(folder: &Path, mode: u32) -> io::Result<(File, Place)> {
    let temporary = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    let (file, path) = temporary.into_parts();
    Ok((file, Place::Hidden { _sweeper: Sweeper::start(&path).ok(), path }))
}

/// Gives `new` the owner, the mode, the access list and the user's extended attributes of `old`.
fn inherit(new: &File, old: &File) -> io::Result<()> {
    let metadata = old.metadata()?;
    fchown(new, Some(metadata.uid()), Some(metadata.gid()))?;
    let mut names = vec![0u8; ATTRIBUTE_BYTES];
    // A file system without attributes has none to keep.
    let listed = rustix::fs::flistxattr(old, &mut names[..]).unwrap_or(0);
    for name in names[..listed].split(|byte| *byte == 0) {
        if name.starts_with(b"user.") || name == b"system.posix_acl_access" {
            let mut value = vec![0u8; ATTRIBUTE_BYTES];
            let len = rustix::fs::fgetxattr(old, name, &mut value[..])?;
            rustix::fs::fsetxattr(new, name, &value[..len], XattrFlags::empty())?;
        }
    }
    new.set_permissions(metadata.permissions())
}

/// A shell that removes a file once its standard input closes, which the end of this process brings about even
/// under `SIGKILL`. Signal handlers could not do that, and they belong to the application.
struct Sweeper(Child);

impl Sweeper {
    fn start(path: &Path) -> io::Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", r#"trap '' HUP INT TERM; read -r line; rm -f -- "$1""#, "sh"])
            .arg(path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }
}

impl Drop for Sweeper {
    /// The process lives, so the file has been renamed or removed in the ordinary way.
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_hidden_file_is_swept_when_its_writer_is_gone() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let (_file, Place::Hidden { path, _sweeper: Some(mut sweeper) }) = hidden(folder.path(), 0o666)?
        else {
            panic!("no sweeper has started");
        };
        assert!(path.exists());
        // Waiting closes the pipe, as the end of the process would.
        sweeper.0.wait()?;
        assert!(!path.exists());
        Ok(())
    }

    #[test]
    fn contents_arrive_from_every_place_and_the_mode_stays() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let target = folder.path().join("target");
        for (mut file, place) in [hidden(folder.path(), 0o600)?, (tempfile::tempfile()?, Place::Elsewhere)] {
            std::fs::write(&target, "the longer old contents")?;
            std::fs::set_permissions(&target, Permissions::from_mode(0o664))?;
            file.write_all(b"new")?;
            Staged { old: open_existing(&target)?, target: target.clone(), file, place }.commit()?;
            assert_eq!(std::fs::read_to_string(&target)?, "new");
            assert_eq!(target.metadata()?.mode() & 0o777, 0o664);
            assert_eq!(std::fs::read_dir(&folder)?.count(), 1);
        }
        Ok(())
    }
}
