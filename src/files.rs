//! Writing files whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::{Error, Program, Result};

impl Program {
    /// Writes [`Program::svg`] to a file, whole or not at all.
    pub fn write_svg(&self, path: impl AsRef<Path>) -> Result<()> {
        write_whole(path.as_ref(), |file| file.write_all(self.svg().as_bytes()))
    }
}

/// Writes beside `path` and then renames, so that a failure leaves an older file as it was.
pub(crate) fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let attempt = || -> io::Result<()> {
        // Through a link, it is the file at its end that is replaced.
        let target = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let permissions =
            std::fs::metadata(&target).map_or(PermissionsExt::from_mode(0o666), |old| old.permissions());
        let folder = target.parent().unwrap_or(&target);
        std::fs::metadata(folder)?;
        let file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        let mut writer = BufWriter::new(file.as_file());
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        file.persist(&target)?;
        Ok(())
    };
    attempt().map_err(in_file(path))
}

pub(crate) fn in_file(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}
