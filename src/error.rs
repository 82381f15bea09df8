//! The error type.

use std::fmt;
use std::path::PathBuf;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed. The message names the cause.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program is wrong, or does not fit its operands. The message shows the place in the source.
    #[error("{0}")]
    Notation(String),
    /// An argument has the wrong type, shape or value.
    #[error("{0}")]
    Argument(String),
    /// The work needs more memory than there is.
    #[error("{0}")]
    Memory(String),
    /// The PJRT plugin could not be found, installed or loaded.
    #[error("{0}")]
    Plugin(String),
    /// XLA or a kernel failed.
    #[error("{0}")]
    Execution(String),
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What went wrong with it.
        cause: std::io::Error,
    },
}

/// `unwrap` and `main` show errors with `Debug`, which would escape a drawn source line.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A number of bytes, as people write it.
pub(crate) fn bytes(count: f64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = (count.max(1.0).log2() / 10.0) as usize;
    match UNITS.get(power) {
        Some(unit) => format!("{} {unit}", (count / 1024f64.powi(power as i32) * 10.0).round() / 10.0),
        None => format!("{count:.1e} B"),
    }
}
