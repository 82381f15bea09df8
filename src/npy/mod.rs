//! NumPy's `.npy` and `.npz` files.

mod array;
mod form;
mod spaces;
mod write;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use tensorhlo_grammar::normalize;
use zip::ZipArchive;

use self::array::Header;
use self::form::{Description, Form, Subject};
pub use self::write::write_npz;
use crate::files::in_file;
use crate::symmetry::Structure;
use crate::{OperandType, Result, Tensor, Type};

/// An open `.npz` archive, or an `.npy` file as an archive of one array. Either may come through a pipe.
///
/// An array is read only when it is asked for, so the others may be of any type. Either axis order and either
/// byte order is read. `bool` and all integers but `int32` become `i64`; beside a float, those of up to 16 bits count
/// with their width in the file, so `f32` times `int8` is `f32`. Diagonal and symmetric tensors come back as
/// they were written, also from an archive that NumPy has loaded and saved again.
pub struct NumpyFile {
    path: PathBuf,
    container: Container,
    /// By their normalized names, which several entries of an archive could share.
    arrays: IndexMap<String, Vec<Entry>>,
    /// By the names of the arrays that they describe.
    descriptions: IndexMap<String, Vec<Entry>>,
}

enum Container {
    Single(BufReader<File>),
    Archive(ZipArchive<BufReader<File>>),
}

/// A file in an archive.
#[derive(Clone, Copy)]
struct Entry {
    index: usize,
    /// `None` for an array.
    describes: Option<Subject>,
    /// It is in NumPy's format, which for a description means that `numpy.savez` has made it a string array.
    is_npy: bool,
}

impl Entry {
    /// The entry with this file name, and the name of the array that it belongs to. `None` for a foreign file.
    fn of(index: usize, file_name: &str) -> Option<(String, Self)> {
        let stem = file_name.strip_suffix(".npy");
        let is_npy = stem.is_some();
        for subject in Subject::ALL {
            if let Some(name) = stem.unwrap_or(file_name).strip_suffix(subject.suffix()) {
                return Some((normalize(name), Self { index, describes: Some(subject), is_npy }));
            }
        }
        Some((normalize(stem?), Self { index, describes: None, is_npy }))
    }
}

impl NumpyFile {
    /// Opens an `.npy` file or an `.npz` archive, whichever its first bytes show it to be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            let mut file = seekable(path)?;
            let is_single = file.fill_buf()?.starts_with(array::MAGIC);
            if is_single {
                Ok(Self::single(path, file))
            } else {
                Self::archive(path, file, "an .npy or .npz")
            }
        };
        open().map_err(in_file(path))
    }

    /// Opens an `.npz` archive.
    pub fn open_npz(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        seekable(path).and_then(|file| Self::archive(path, file, "an .npz")).map_err(in_file(path))
    }

    /// Opens an `.npy` file. Its array has the empty name.
    pub fn open_npy(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        seekable(path).map(|file| Self::single(path, file)).map_err(in_file(path))
    }

    fn single(path: &Path, file: BufReader<File>) -> Self {
        let entry = Entry { index: 0, describes: None, is_npy: true };
        Self {
            path: path.into(),
            container: Container::Single(file),
            arrays: [(String::new(), vec![entry])].into(),
            descriptions: IndexMap::new(),
        }
    }

    /// `expected` is what an error says that the file is not.
    fn archive(path: &Path, file: BufReader<File>, expected: &str) -> io::Result<Self> {
        let archive = ZipArchive::new(file)
            .map_err(|cause| io::Error::other(format!("not {expected} file ({cause})")))?;
        let mut arrays = IndexMap::<String, Vec<Entry>>::new();
        let mut descriptions = IndexMap::new();
        for (index, file_name) in archive.file_names().enumerate() {
            if let Some((name, entry)) = Entry::of(index, &file_name?) {
                let list = if entry.describes.is_some() { &mut descriptions } else { &mut arrays };
                list.entry(name).or_default().push(entry);
            }
        }
        Ok(Self { path: path.into(), container: Container::Archive(archive), arrays, descriptions })
    }

    /// The names of the arrays, in the file's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.arrays.keys().map(String::as_str)
    }

    /// The type for which a program must be built to take what [`NumpyFile::read`] gives. No data is read.
    pub fn operand_type(&mut self, name: &str) -> Result<OperandType> {
        self.about(name, |file, name| {
            let form = file.form(name)?;
            file.with_array(name, |header, _| form.operand_type(&header))
        })
    }

    /// The element type and shape in [`NumpyFile::operand_type`].
    pub fn ty(&mut self, name: &str) -> Result<Type> {
        self.operand_type(name).map(|ty| Type::new(ty.dtype(), ty.shape()))
    }

    /// That of the tensor that [`NumpyFile::read`] would give, if it is symmetric.
    pub fn structure(&mut self, name: &str) -> Result<Option<Structure>> {
        let form = self.about(name, Self::form)?;
        Ok(if let Form::Symmetric(structure) = form { Some(structure) } else { None })
    }

    /// Reads one array.
    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        self.about(name, |file, name| {
            let form = file.form(name)?;
            if let Form::Plain = form {
                file.refuse_renamed(name)?;
            }
            file.read_as(name, &form)
        })
    }

    /// Calls `work` with the normalized name, and names the file and the array in its error.
    fn about<R>(&mut self, name: &str, work: impl FnOnce(&mut Self, &str) -> io::Result<R>) -> Result<R> {
        let named = |cause: io::Error| match name {
            "" => cause,
            _ => io::Error::new(cause.kind(), format!("array `{name}`: {cause}")),
        };
        work(self, &normalize(name)).map_err(named).map_err(in_file(&self.path))
    }

    fn read_as(&mut self, name: &str, form: &Form) -> io::Result<Tensor> {
        self.with_array(name, |header, data| {
            header.check_length(data.limit())?;
            let tensor = form.read(header, data)?;
            // An archive checks its checksum on reaching the end of an entry.
            io::copy(&mut data.get_mut().take(1), &mut io::sink())?;
            Ok(tensor)
        })
    }

    /// Calls `read` with the header of an array, and with the bytes after it.
    fn with_array<R>(
        &mut self,
        name: &str,
        read: impl FnOnce(Header, &mut io::Take<&mut dyn Read>) -> io::Result<R>,
    ) -> io::Result<R> {
        let index = match self.arrays.get(name).map(Vec::as_slice) {
            Some([only]) => only.index,
            Some(_) => return Err(io::Error::other("several arrays have that name, in different spellings")),
            None => return Err(io::Error::new(io::ErrorKind::NotFound, "there is none of that name")),
        };
        let from_start = |reader: &mut dyn Read, len: u64| {
            let mut bytes = reader.take(len);
            read(Header::read(&mut bytes)?, &mut bytes)
        };
        match &mut self.container {
            Container::Single(file) => {
                let len = file.seek(SeekFrom::End(0))?;
                file.rewind()?;
                from_start(file, len)
            }
            Container::Archive(archive) => {
                let mut entry = archive.by_index(index)?;
                let len = entry.size();
                from_start(&mut entry, len)
            }
        }
    }

    fn form(&mut self, name: &str) -> io::Result<Form> {
        let description = match &mut self.container {
            Container::Single(file) => appended_description(file)?,
            Container::Archive(archive) => match self.descriptions.get(name).map(Vec::as_slice) {
                Some(&[Entry { index, describes: Some(subject), is_npy }]) => {
                    let mut entry = archive.by_index(index)?;
                    let text =
                        if is_npy { array::read_string(&mut entry) } else { io::read_to_string(entry) };
                    let unreadable =
                        |cause| io::Error::other(format!("its description cannot be read: {cause}"));
                    Some(Description { subject, text: text.map_err(unreadable)? })
                }
                Some(_) => return Err(io::Error::other("the archive has several descriptions of it")),
                None => None,
            },
        };
        description.as_ref().map_or(Ok(Form::Plain), Form::parse)
    }

    /// Refuses a plain array that fits a description whose own array is gone, since it has probably been renamed.
    fn refuse_renamed(&mut self, name: &str) -> io::Result<()> {
        let orphans = self.descriptions.iter().filter(|(owner, _)| !self.arrays.contains_key(*owner));
        let orphans = Vec::from_iter(orphans.map(|(owner, entries)| (owner.clone(), entries[0].describes)));
        for (owner, subject) in orphans {
            if self.form(&owner).and_then(|form| self.read_as(name, &form)).is_ok() {
                let suffix = subject.map_or("", Subject::suffix);
                return Err(io::Error::other(format!(
                    "it fits the description `{owner}{suffix}`, whose own array is gone; \
                     rename that entry to `{name}{suffix}` if it describes this array, or else drop it"
                )));
            }
        }
        Ok(())
    }
}

/// The layout that follows the array of an `.npy` file as a string array. Anything else there is somebody else's.
fn appended_description(file: &mut BufReader<File>) -> io::Result<Option<Description>> {
    let len = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let data_bytes = Header::read(file)?.data_bytes();
    if data_bytes >= len.saturating_sub(file.stream_position()?) as f64 {
        return Ok(None);
    }
    file.seek_relative(data_bytes as i64)?;
    let text = array::read_string(file).ok().filter(|text| Form::is_layout(text));
    Ok(text.map(|text| Description { subject: Subject::Layout, text }))
}

/// The file at `path`, or for a pipe a temporary copy of all that comes through it.
fn seekable(path: &Path) -> io::Result<BufReader<File>> {
    let file = match File::open(path) {
        // A socket, or the pipe of another user, cannot be opened anew.
        Err(_) if path == Path::new("/dev/stdin") => io::stdin().as_fd().try_clone_to_owned()?.into(),
        other => other?,
    };
    if file.metadata()?.is_file() {
        return Ok(BufReader::new(file));
    }
    let mut stream = BufReader::new(file);
    let mut copy = tempfile::tempfile()?;
    // A device may never end, so only what starts like an array or like a zip archive is copied.
    if stream.fill_buf()?.first().is_some_and(|byte| [array::MAGIC[0], b'P'].contains(byte)) {
        io::copy(&mut stream, &mut copy)?;
        copy.rewind()?;
    }
    Ok(BufReader::new(copy))
}

impl Tensor {
    /// Reads an `.npy` file; see [`NumpyFile`].
    pub fn read_npy(path: impl AsRef<Path>) -> Result<Self> {
        NumpyFile::open_npy(path)?.read("")
    }
}
