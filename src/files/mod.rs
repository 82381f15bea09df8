//! Writing to a path as `cp` does, but whole or not at all.

mod staged;

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use self::staged::Staged;
use crate::{Error, Program, Result};

impl Program {
    /// Writes [`Program::svg`] to a file, as [`write_npz`](crate::write_npz) writes an archive.
    pub fn write_svg(&self, path: impl AsRef<Path>) -> Result<()> {
        write_whole(path.as_ref(), |output| output.writer.write_all(self.svg().as_bytes()))
    }
}

/// Where the contents of a file go.
pub(crate) struct Output<'a> {
    pub writer: BufWriter<&'a File>,
    /// True for a pipe, a device or an inherited descriptor, in which a writer must not seek.
    pub is_stream: bool,
}

/// What a path leads to, once its links are followed.
enum Target {
    /// A regular file, or the place for a new one.
    File(PathBuf),
    Stream(File),
}

/// Gives the file at `path` the contents that `write` makes. If that fails, a regular file stays as it was.
pub(crate) fn write_whole(path: &Path, write: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File, is_stream: bool| {
        let mut output = Output { writer: BufWriter::new(file), is_stream };
        write(&mut output)?;
        output.writer.flush()
    };
    let attempt = || match Target::of(path)? {
        Target::Stream(stream) => fill(&stream, true),
        Target::File(path) => {
            let staged = Staged::new(path)?;
            fill(staged.file(), false)?;
            staged.commit()
        }
    };
    attempt().map_err(in_file(path))
}

impl Target {
    fn of(path: &Path) -> io::Result<Self> {
        // Asking for the metadata also refuses a loop of links.
        let is_special = match fs::metadata(path) {
            Ok(metadata) => !metadata.is_file(),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => false,
            Err(cause) => return Err(cause),
        };
        let mut end = std::path::absolute(path)?;
        while let Some(folder) = end.parent() {
            let folder = fs::canonicalize(folder)?;
            // `/dev/stdout` and its kin lead here. The shell has already emptied their file, or wants it extended.
            if folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd") {
                let stream = if end.ends_with("1") {
                    io::stdout().as_fd().try_clone_to_owned()?.into()
                } else {
                    OpenOptions::new().append(true).open(path)?
                };
                return Ok(Self::Stream(stream));
            }
            let Ok(link) = fs::read_link(&end) else { break };
            end = folder.join(link);
        }
        Ok(if is_special {
            Self::Stream(OpenOptions::new().write(true).open(path)?)
        } else {
            Self::File(end)
        })
    }
}

pub(crate) fn in_file(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}
