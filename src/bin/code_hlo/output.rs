//! Where the results of `run` go, and which files the command may write.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tensorhlo::{Error, NumpyFile, Tensor};

use crate::Failure;
use crate::arguments::{Job, STANDARD_STREAM};
use crate::operands::{Operands, has_extension};

pub enum Destination {
    Printed,
    Npy(PathBuf),
    Npz(PathBuf),
    /// An archive that is also an input, and so keeps its other arrays.
    Update(PathBuf),
    /// A pipe or a device whose name gives no format. It gets an `.npy` if that can hold the results.
    Stream(PathBuf),
}

impl Destination {
    /// Finds what is wrong with `-o` before the work is done, rather than after.
    pub fn new(job: &Job, operands: &Operands, results: &[&str]) -> Result<Self, Failure> {
        let Some(path) = &job.flags.output else { return Ok(Self::Printed) };
        let path = resolve(path);
        check_writable(job, &path)?;
        let is_archive = has_extension(&path, "npz");
        if !is_archive && !has_extension(&path, "npy") && is_stream(&path) {
            return Ok(Self::Stream(path));
        }
        if !is_archive && results.len() != 1 {
            let count = results.len();
            return Err(Failure::Usage(format!(
                "the program has {count} results, so the output file must be an .npz"
            )));
        }
        if !is_archive && !has_extension(&path, "npy") {
            return Err(Failure::Usage(format!(
                "the output file {} must end in .npy or .npz",
                path.display()
            )));
        }
        let mut is_input = false;
        for input in operands.inputs().filter(|input| is_same_file(input.path, &path)) {
            is_input = true;
            if input.is_archive != is_archive {
                return Err(refusal(&path, "it is an input of another format"));
            }
            // A result may replace the array of an operand only as the new value of that operand.
            for (operand, array) in input.arrays {
                let replacement = results.iter().find(|result| !is_archive || **result == array);
                if let Some(result) = replacement.filter(|result| **result != operand) {
                    let loss = format!("the result `{result}` would replace the operand `{operand}` in it");
                    return Err(refusal(&path, &loss));
                }
            }
        }
        Ok(match (is_archive, is_input) {
            (true, true) => Self::Update(path),
            (true, false) => Self::Npz(path),
            (false, _) => Self::Npy(path),
        })
    }

    pub fn write(self, results: &[(String, Tensor)], out: &mut impl Write) -> Result<(), Failure> {
        let named = results.iter().map(|(name, tensor)| (name.as_str(), tensor));
        let fits_npy = matches!(results, [(_, only)] if only.structure().is_none());
        match self {
            Self::Printed => print(results, out)?,
            Self::Npy(path) => results[0].1.write_npy(path)?,
            Self::Stream(path) if fits_npy => results[0].1.write_npy(path)?,
            Self::Npz(path) | Self::Stream(path) => tensorhlo::write_npz(path, named)?,
            Self::Update(path) => NumpyFile::open_npz(path)?.update(named)?,
        }
        Ok(())
    }
}

fn print(results: &[(String, Tensor)], out: &mut impl Write) -> io::Result<()> {
    for (name, tensor) in results {
        if results.len() > 1 {
            let has_rows = tensor.shape().len() > 1 && !tensor.is_diagonal();
            write!(out, "{name} ={}", if has_rows { '\n' } else { ' ' })?;
        }
        // Only a person gets a large result abridged.
        if io::stdout().is_terminal() { writeln!(out, "{tensor}") } else { writeln!(out, "{tensor:#}") }?;
    }
    Ok(())
}

/// The file for `--svg` or `--tables`, which must be none of the inputs.
pub fn side_file(job: &Job, operands: &Operands, path: &Path) -> Result<PathBuf, Failure> {
    let path = resolve(path);
    check_writable(job, &path)?;
    if operands.inputs().any(|input| is_same_file(input.path, &path)) {
        return Err(refusal(&path, "it is an input"));
    }
    Ok(path)
}

fn resolve(path: &Path) -> PathBuf {
    if path == Path::new(STANDARD_STREAM) { "/dev/stdout".into() } else { path.into() }
}

fn check_writable(job: &Job, path: &Path) -> Result<(), Failure> {
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        folder.metadata().map_err(|cause| Error::File { path: folder.into(), cause })?;
    }
    match path.metadata() {
        Ok(old) if old.is_dir() => Err(refusal(path, "it is a folder")),
        Ok(old) if old.is_file() && old.permissions().readonly() => Err(refusal(path, "it is read-only")),
        _ if job.flags.file.as_ref().is_some_and(|source| is_same_file(source, path)) => {
            Err(refusal(path, "it holds the program"))
        }
        _ => Ok(()),
    }
}

fn refusal(path: &Path, reason: &str) -> Failure {
    Error::File { path: path.into(), cause: io::Error::other(format!("not written, since {reason}")) }.into()
}

/// True also for `/dev/stdout` and its kin where the shell has sent them to a regular file.
fn is_stream(path: &Path) -> bool {
    let is_descriptor =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
    is_descriptor || path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

/// True if both lead to one regular file, through whatever links.
fn is_same_file(a: &Path, b: &Path) -> bool {
    match (fs::metadata(a), fs::metadata(b)) {
        (Ok(a), Ok(b)) => a.is_file() && a.dev() == b.dev() && a.ino() == b.ino(),
        _ => false,
    }
}
