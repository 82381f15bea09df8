//! The operands on the command line: types, numbers and files.

use std::path::{Path, PathBuf};

use tensorhlo::{
    AsOperand, DType, Device, Error, Notation, Number, NumpyFile, Operand, OperandType, Options, Tensor,
    Type, c128,
};

use crate::Failure;
use crate::arguments::{Job, STANDARD_STREAM};

/// The operands in the order given. Files are opened, but their data is read only on demand.
#[derive(Default)]
pub struct Operands {
    entries: Vec<(String, Origin)>,
    /// Each path is opened once, since a pipe gives its contents once.
    files: Vec<OpenFile>,
}

struct OpenFile {
    path: PathBuf,
    contents: NumpyFile,
    is_archive: bool,
}

/// A file that the command reads.
pub struct Input<'a> {
    pub path: &'a Path,
    pub is_archive: bool,
    /// The name of each operand that comes from it, and that of its array there.
    pub arrays: Vec<(&'a str, &'a str)>,
}

enum Origin {
    Random(OperandType),
    Number(Number),
    /// An index into `files`, and the array's name there.
    Array(usize, String),
}

pub enum Value {
    Tensor(Tensor),
    Number(Number),
}

impl Operands {
    /// The operands of an einsum string have no names, and are called 0, 1, and so on.
    pub fn find(job: &Job, notation: &Notation) -> Result<Self, Failure> {
        let (mut operands, words, by_position) = (Self::default(), &job.operands, job.flags.einsum.is_some());
        let is_tangent = |name: &str| job.flags.jvp.is_some() && name.starts_with("tangent_");
        // A file name may hold `=`, as in `beta=0.4.npz`.
        let named = |word: &'_ String| {
            let pair = word
                .split_once(outside_brackets())
                .filter(|_| (!by_position || is_tangent(word)) && !is_file(word));
            pair.map(|(name, value)| (name.trim().trim_matches('`').to_owned(), value.trim().to_owned()))
        };
        let explicit: Vec<String> = words.iter().filter_map(|word| Some(named(word)?.0)).collect();
        for word in words {
            match named(word) {
                Some((name, value)) => {
                    let origin = operands.origin(&value, &name)?;
                    operands.entries.push((name, origin));
                }
                None if let Some(file) = operands.archive(word)? => {
                    for name in operands.files[file].contents.names().filter(|name| {
                        (by_position
                            || notation.names(name)
                            || is_tangent(name) && notation.names(&name["tangent_".len()..]))
                            && !explicit.iter().any(|e| e == name)
                    }) {
                        operands.entries.push((name.into(), Origin::Array(file, name.into())));
                    }
                }
                None if by_position => {
                    let origin = operands.origin(word, "")?;
                    operands.entries.push((String::new(), origin));
                }
                None => return Err(Failure::Usage(format!("operand `{word}` needs a name, as in A={word}"))),
            }
        }
        if by_position {
            operands
                .entries
                .iter_mut()
                .filter(|(name, _)| !is_tangent(name))
                .enumerate()
                .for_each(|(i, (name, _))| *name = i.to_string());
        }
        if let Some(cotangent) = &job.flags.cotangent {
            let results = notation.results();
            if results.len() > 1 && operands.archive(cotangent)?.is_none() {
                return Err(Failure::Usage(format!(
                    "the program has {} results, so --cotangent must be an .npz",
                    results.len()
                )));
            }
            for result in results {
                let origin = operands.origin(cotangent, result)?;
                operands.entries.push((format!("cotangent_{result}"), origin));
            }
        }
        Ok(operands)
    }

    fn origin(&mut self, value: &str, name: &str) -> Result<Origin, Failure> {
        if names_a_file(value) {
            let file = self.open(value)?;
            return Ok(Origin::Array(file, if self.files[file].is_archive { name } else { "" }.into()));
        }
        if value.ends_with(']') {
            return value
                .parse()
                .map(Origin::Random)
                .map_err(|error: Error| Failure::Usage(error.to_string()));
        }
        let neither =
            || Failure::Usage(format!("`{value}` is not a type such as f64[3,4], a number or an .npy file"));
        number(value).map(Origin::Number).ok_or_else(neither)
    }

    /// The place in `files` of the archive that `word` names, if it names one.
    fn archive(&mut self, word: &str) -> Result<Option<usize>, Failure> {
        if !names_a_file(word) {
            return Ok(None);
        }
        let file = self.open(word)?;
        Ok(self.files[file].is_archive.then_some(file))
    }

    /// The place in `files` of the file that `word` names.
    fn open(&mut self, word: &str) -> Result<usize, Failure> {
        let path = Path::new(if word == STANDARD_STREAM { "/dev/stdin" } else { word });
        if let Some(known) = self.files.iter().position(|file| file.path == path) {
            return Ok(known);
        }
        let contents =
            if has_extension(path, "npy") { NumpyFile::open_npy(path) } else { NumpyFile::open(path) }?;
        let is_archive = !contents.names().eq([""]);
        self.files.push(OpenFile { path: path.into(), contents, is_archive });
        Ok(self.files.len() - 1)
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input<'_>> {
        self.files.iter().enumerate().map(|(index, file)| {
            let arrays = self.entries.iter().filter_map(|(operand, origin)| match origin {
                Origin::Array(own, array) if *own == index => Some((operand.as_str(), array.as_str())),
                _ => None,
            });
            Input { path: &file.path, is_archive: file.is_archive, arrays: arrays.collect() }
        })
    }

    pub fn types(&mut self) -> tensorhlo::Result<Vec<(String, OperandType)>> {
        let mut ty = |origin: &Origin| match origin {
            Origin::Random(ty) => Ok(ty.clone()),
            Origin::Number(number) => Ok(OperandType::Number(number.dtype())),
            Origin::Array(file, name) => self.files[*file].contents.operand_type(name),
        };
        self.entries.iter().map(|(name, origin)| Ok((name.clone(), ty(origin)?))).collect()
    }

    /// The values that a setting such as `rank=D` can name: plain numbers, and arrays of rank 0.
    pub fn numbers(&mut self) -> tensorhlo::Result<Vec<(String, Number)>> {
        let mut numbers = Vec::new();
        for (name, origin) in &self.entries {
            let number = match origin {
                Origin::Number(number) => Some(*number),
                Origin::Array(file, array) if self.files[*file].contents.ty(array)?.shape().is_empty() => {
                    self.files[*file].contents.read(array)?.numbers()?.next()
                }
                Origin::Array(..) | Origin::Random(_) => None,
            };
            numbers.extend(number.map(|number| (name.clone(), number)));
        }
        Ok(numbers)
    }

    /// The names of the operands whose data is made up.
    pub fn random(&self) -> Vec<String> {
        let random = self.entries.iter().filter(|(_, origin)| matches!(origin, Origin::Random(_)));
        random.map(|(name, _)| name.clone()).collect()
    }

    pub fn load(&mut self, device: Device) -> tensorhlo::Result<Vec<Value>> {
        let mut load = |seed: usize, origin: &Origin| match origin {
            Origin::Random(OperandType::Tensor(ty)) => random(ty, seed as u64).map(Value::Tensor),
            Origin::Random(OperandType::Symmetric(dtype, structure)) => {
                structure.random(*dtype, seed as u64).map(Value::Tensor)
            }
            Origin::Random(other) => Err(Error::Argument(format!("there is no random {other}"))),
            Origin::Number(number) => Ok(Value::Number(*number)),
            Origin::Array(file, name) => self.files[*file].contents.read(name).map(Value::Tensor),
        };
        let moved = |value| match value {
            Value::Tensor(tensor) => {
                tensor.to(device).and_then(|moved| moved.wait().map(|()| Value::Tensor(moved)))
            }
            number => Ok(number),
        };
        self.entries.iter().enumerate().map(|(i, (_, origin))| load(i, origin).and_then(moved)).collect()
    }
}

impl AsOperand for Value {
    fn as_operand(&self) -> tensorhlo::Result<Operand<'_>> {
        match self {
            Self::Tensor(tensor) => tensor.as_operand(),
            Self::Number(number) => number.as_operand(),
        }
    }
}

/// Finds the `=` after a name, which may hold one of its own, as in `twist(A; inv = true)`.
fn outside_brackets() -> impl FnMut(char) -> bool {
    let mut depth = 0;
    move |character| {
        depth = 0.max(depth + i32::from("([".contains(character)) - i32::from(")]".contains(character)));
        character == '=' && depth == 0
    }
}

pub fn has_extension(path: impl AsRef<Path>, extension: &str) -> bool {
    path.as_ref().extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// A pipe or a device counts too.
fn is_file(word: &str) -> bool {
    Path::new(word).metadata().is_ok_and(|metadata| !metadata.is_dir())
}

/// Without NumPy's extensions, as for `/dev/fd/63`, a word names a file only if that exists and it is nothing else.
fn names_a_file(word: &str) -> bool {
    word == STANDARD_STREAM
        || has_extension(word, "npy")
        || has_extension(word, "npz")
        || is_file(word) && !word.ends_with(']') && number(word).is_none()
}

/// `2`, `2.5`, a complex number as Julia (`1+2im`) or Python (`(1+2j)`) writes it, or a constant such as `1/2`.
fn number(text: &str) -> Option<Number> {
    let literal = text.trim_matches(['(', ')']).replace('−', "-").replace("im", "i");
    literal
        .parse()
        .map(Number::Integer)
        .or(literal.parse().map(Number::Real))
        .or(literal.parse().map(Number::Complex))
        .ok()
        .or_else(|| constant(text))
}

/// The value of a scalar expression without operands.
fn constant(text: &str) -> Option<Number> {
    let notation = Notation::parse(&format!("value := ({text})")).ok()?;
    let results = notation.run(&[] as &[(&str, Number)], &Options::default()).ok()?;
    let (_, value) = results.first().filter(|(_, value)| value.shape().is_empty())?;
    value.numbers().ok()?.next()
}

/// Entries are near one over the root of the longest axis, so that long products neither overflow nor vanish.
fn random(ty: &Type, seed: u64) -> tensorhlo::Result<Tensor> {
    if matches!(ty.dtype(), DType::I32 | DType::I64) {
        return Tensor::random(ty.dtype(), ty.shape(), seed);
    }
    let (mut rng, scale) =
        (fastrand::Rng::with_seed(seed), (*ty.shape().iter().max().unwrap_or(&1) as f64).sqrt().recip());
    let mut part = move || (rng.f64() + 0.5) * scale;
    Tensor::from_numbers(ty, std::iter::repeat_with(|| Number::Complex(c128::new(part(), part()))))
}
