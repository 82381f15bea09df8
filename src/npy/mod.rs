//! NumPy's `.npy` and `.npz` files.

mod array;
mod spaces;

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::files::{in_file, write_whole};
use crate::symmetry::Structure;
use crate::{Error, Result, Tensor, Type};

const SPACES: &str = ".spaces.json";

/// An open `.npz` archive, or an `.npy` file as an archive of one array.
///
/// An array is read only when it is asked for, so the others may be of any type. Either axis order and either
/// byte order is read. `bool` and all integers but `int32` become `i64`. An array `x` with an entry `x.spaces.json`
/// beside it is a symmetric tensor.
pub struct NumpyFile {
    path: PathBuf,
    container: Container,
    /// From the name of each array to its place in the archive.
    entries: IndexMap<String, usize>,
    /// Likewise for the descriptions of symmetric tensors.
    spaces: IndexMap<String, usize>,
}

enum Container {
    Single(BufReader<File>),
    Archive(ZipArchive<BufReader<File>>),
}

impl NumpyFile {
    /// Opens an `.npz` archive.
    pub fn open_npz(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || -> io::Result<Self> {
            let archive = ZipArchive::new(BufReader::new(File::open(path)?))
                .map_err(|cause| io::Error::other(format!("not an .npz file ({cause})")))?;
            let [mut entries, mut spaces] = [(); 2].map(|()| IndexMap::new());
            for (index, name) in archive.file_names().enumerate() {
                let name = name?;
                for (list, suffix) in [(&mut entries, ".npy"), (&mut spaces, SPACES)] {
                    list.extend(
                        name.strip_suffix(suffix).map(|name| (tensorhlo_grammar::normalize(name), index)),
                    );
                }
            }
            Ok(Self { path: path.into(), container: Container::Archive(archive), entries, spaces })
        };
        open().map_err(in_file(path))
    }

    /// Opens an `.npy` file. Its array has the empty name.
    pub fn open_npy(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let container = Container::Single(BufReader::new(File::open(path).map_err(in_file(path))?));
        Ok(Self {
            path: path.into(),
            container,
            entries: [(String::new(), 0)].into(),
            spaces: IndexMap::new(),
        })
    }

    /// The names of the arrays, in the file's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The type that [`NumpyFile::read`] would give, from the header alone.
    pub fn ty(&mut self, name: &str) -> Result<Type> {
        let structure = self.structure(name)?;
        let ty = self.with_entry(name, false, |reader, _| {
            let ty = array::Header::read(reader)?.ty;
            structure
                .iter()
                .try_for_each(|own| own.check_dtype(ty.dtype))
                .map_err(io::Error::other)
                .map(|()| ty)
        })?;
        Ok(structure.map_or(ty.clone(), |own| Type::new(ty.dtype, own.shape())))
    }

    /// That of the tensor that [`NumpyFile::read`] would give, if it is symmetric.
    pub fn structure(&mut self, name: &str) -> Result<Option<Structure>> {
        let read =
            |reader: &mut dyn Read, _| spaces::read(&io::read_to_string(reader)?).map_err(io::Error::other);
        self.spaces
            .contains_key(&tensorhlo_grammar::normalize(name))
            .then(|| self.with_entry(name, true, read))
            .transpose()
    }

    /// Reads one array.
    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        let structure = self.structure(name)?;
        self.with_entry(name, false, |reader, len| {
            let array = array::Header::read(reader)?.read_data(reader, len)?;
            structure.map_or(Ok(array.clone()), |own| own.with_parameters(&array).map_err(io::Error::other))
        })
    }

    fn with_entry<R>(
        &mut self,
        name: &str,
        of_spaces: bool,
        read: impl FnOnce(&mut dyn Read, u64) -> io::Result<R>,
    ) -> Result<R> {
        let index =
            if of_spaces { &self.spaces } else { &self.entries }.get(&tensorhlo_grammar::normalize(name));
        let outcome = (|| match (&mut self.container, index) {
            (_, None) => Err(io::Error::new(io::ErrorKind::NotFound, "there is none of that name")),
            (Container::Single(file), _) => {
                let len = file.seek(io::SeekFrom::End(0))?;
                file.rewind()?;
                read(file, len)
            }
            (Container::Archive(archive), Some(index)) => {
                let mut entry = archive.by_index(*index)?;
                let len = entry.size();
                read(&mut entry, len)
            }
        })();
        let named = |cause: io::Error| {
            if name.is_empty() {
                cause
            } else {
                io::Error::new(cause.kind(), format!("array `{name}`: {cause}"))
            }
        };
        outcome.map_err(named).map_err(in_file(&self.path))
    }
}

impl Tensor {
    /// Reads an `.npy` file; see [`NumpyFile`].
    pub fn read_npy(path: impl AsRef<Path>) -> Result<Self> {
        NumpyFile::open_npy(path)?.read("")
    }

    /// Writes an `.npy` file, whole or not at all. NumPy has no `bf16`, so that is written as `f32`.
    pub fn write_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        if self.structure().is_some() {
            return Err(Error::Argument(
                "a symmetric tensor needs an .npz file, which can hold its spaces too".into(),
            ));
        }
        write_whole(path.as_ref(), |file| array::write(self, file))
    }
}

/// Writes an `.npz` archive, whole or not at all.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    write_whole(path.as_ref(), |file| {
        let mut archive = ZipWriter::new(file);
        for (name, tensor) in arrays {
            let options =
                SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
            archive.start_file(format!("{name}.npy"), options)?;
            array::write(if tensor.structure().is_some() { tensor.stored() } else { tensor }, &mut archive)?;
            if let Some(structure) = tensor.structure() {
                archive.start_file(format!("{name}{SPACES}"), options)?;
                archive.write_all(spaces::describe(structure).map_err(io::Error::other)?.as_bytes())?;
            }
        }
        archive.finish()?;
        Ok(())
    })
}
