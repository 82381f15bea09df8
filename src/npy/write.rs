//! Writing `.npy` files and `.npz` archives.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::path::Path;

use tensorhlo_grammar::normalize;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::form::{Description, Form, Subject};
use super::{Container, Entry, NumpyFile, array};
use crate::files::{in_file, write_whole};
use crate::{Error, Result, Tensor};

impl Tensor {
    /// Writes an `.npy` file, as [`write_npz`] writes an archive. A symmetric tensor needs an archive.
    pub fn write_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        if self.structure().is_some() {
            return Err(Error::Argument(
                "a symmetric tensor needs an .npz file, which can hold its spaces too".into(),
            ));
        }
        let form = Form::of(self);
        write_whole(path.as_ref(), |output| {
            form.write(self, &mut output.writer)?;
            // NumPy reads the first array of a file, and leaves what follows.
            match form.describe()? {
                Some(description) => array::write_string(&description.text, &mut output.writer),
                None => Ok(()),
            }
        })
    }
}

/// Writes an `.npz` archive. NumPy has no `bf16`, so that is written as `f32`.
///
/// A file appears whole or not at all, and an older one keeps its owner and mode. Links are followed, a pipe or a
/// device is written to, and a read-only file is refused. An older file that no new one can stand in for, such as one
/// with hard links, is overwritten once the new contents are complete.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    write_archive(path.as_ref(), None, arrays)
}

impl NumpyFile {
    /// Writes `arrays` into this archive. They replace those of the same names, and all other entries stay as they are.
    pub fn update<'a>(self, arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<()> {
        match self.container {
            Container::Archive(old) => write_archive(&self.path, Some(old), arrays),
            Container::Single(_) => Err(in_file(&self.path)(io::Error::other("not an .npz file"))),
        }
    }
}

/// The entries of an archive that is to be written.
struct Contents<'a> {
    members: Vec<Member<'a>>,
    /// The normalized names of `members`.
    names: HashSet<String>,
    /// The archive whose other entries are taken over.
    old: Option<ZipArchive<BufReader<File>>>,
}

struct Member<'a> {
    name: &'a str,
    tensor: &'a Tensor,
    form: Form,
    description: Option<Description>,
}

fn write_archive<'a>(
    path: &Path,
    old: Option<ZipArchive<BufReader<File>>>,
    arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    // What can be refused is refused first, since a pipe takes nothing back.
    let mut contents = Contents { members: Vec::new(), names: HashSet::new(), old };
    for (name, tensor) in arrays {
        contents.add(name, tensor).map_err(in_file(path))?;
    }
    write_whole(path, |output| {
        if output.is_stream {
            contents.write(ZipWriter::new_stream(&mut output.writer))
        } else {
            contents.write(ZipWriter::new(&mut output.writer))
        }
    })
}

impl<'a> Contents<'a> {
    fn add(&mut self, name: &'a str, tensor: &'a Tensor) -> io::Result<()> {
        if Subject::ALL.iter().any(|subject| name.ends_with(subject.suffix())) {
            return Err(io::Error::other(format!(
                "the name `{name}` would be read as that of a description"
            )));
        }
        if !self.names.insert(normalize(name)) {
            return Err(io::Error::other(format!("two arrays are named `{name}`")));
        }
        let form = Form::of(tensor);
        self.members.push(Member { name, tensor, description: form.describe()?, form });
        Ok(())
    }

    fn write(self, mut archive: ZipWriter<impl Write + Seek>) -> io::Result<()> {
        if let Some(mut old) = self.old {
            archive.set_raw_comment(old.comment().into())?;
            for index in 0..old.len() {
                let entry = old.by_index_raw(index)?;
                let owner = Entry::of(index, &entry.name()?);
                if owner.is_none_or(|(name, _)| !self.names.contains(&name)) {
                    archive.raw_copy_file(entry)?;
                }
            }
        }
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        for Member { name, tensor, form, description } in self.members {
            archive.start_file(format!("{name}.npy"), options)?;
            form.write(tensor, &mut archive)?;
            if let Some(Description { subject, text }) = description {
                archive.start_file(format!("{name}{}", subject.suffix()), options)?;
                archive.write_all(text.as_bytes())?;
            }
        }
        archive.finish()?;
        Ok(())
    }
}
