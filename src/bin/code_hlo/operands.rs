//! The operands on the command line: types, numbers and files.

use std::path::Path;

use tensorhlo::{
    AsOperand, DType, Device, Error, Notation, Number, NumpyFile, Operand, OperandType, Tensor, Type, c128,
};

use crate::Failure;
use crate::arguments::Job;

/// The operands in the order given. Files are opened, but their data is read only on demand.
#[derive(Default)]
pub struct Operands {
    entries: Vec<(String, Origin)>,
    files: Vec<NumpyFile>,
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
                .filter(|_| (!by_position || is_tangent(word)) && !Path::new(word).is_file());
            pair.map(|(name, value)| (name.trim().trim_matches('`').to_owned(), value.trim().to_owned()))
        };
        let explicit: Vec<String> = words.iter().filter_map(|word| Some(named(word)?.0)).collect();
        for word in words {
            match named(word) {
                Some((name, value)) => {
                    let origin = operands.origin(&value, &name)?;
                    operands.entries.push((name, origin));
                }
                None if has_extension(word, "npz") => {
                    let file = NumpyFile::open_npz(word)?;
                    for name in file.names().filter(|name| {
                        (by_position
                            || notation.names(name)
                            || is_tangent(name) && notation.names(&name["tangent_".len()..]))
                            && !explicit.iter().any(|e| e == name)
                    }) {
                        operands
                            .entries
                            .push((name.into(), Origin::Array(operands.files.len(), name.into())));
                    }
                    operands.files.push(file);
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
            if results.len() > 1 && !has_extension(cotangent, "npz") {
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
        let (file, array) = if has_extension(value, "npy") {
            (NumpyFile::open_npy(value)?, "")
        } else if has_extension(value, "npz") {
            (NumpyFile::open_npz(value)?, name)
        } else if value.ends_with(']') {
            return value
                .parse()
                .map(Origin::Random)
                .map_err(|error: Error| Failure::Usage(error.to_string()));
        } else {
            let neither = || {
                Failure::Usage(format!("`{value}` is not a type such as f64[3,4], a number or an .npy file"))
            };
            return number(value).map(Origin::Number).ok_or_else(neither);
        };
        self.files.push(file);
        Ok(Origin::Array(self.files.len() - 1, array.into()))
    }

    pub fn types(&mut self) -> tensorhlo::Result<Vec<(String, OperandType)>> {
        let mut ty = |origin: &Origin| match origin {
            Origin::Random(ty) => Ok(ty.clone()),
            Origin::Number(number) => Ok(OperandType::Number(number.dtype())),
            Origin::Array(file, name) => {
                let (ty, structure) = (self.files[*file].ty(name)?, self.files[*file].structure(name)?);
                Ok(structure.map_or(ty.clone().into(), |own| OperandType::Symmetric(ty.dtype(), own)))
            }
        };
        self.entries.iter().map(|(name, origin)| Ok((name.clone(), ty(origin)?))).collect()
    }

    /// The operands that are plain numbers.
    pub fn numbers(&self) -> Vec<(String, Number)> {
        let number = |(name, origin): &(String, Origin)| {
            if let Origin::Number(number) = origin { Some((name.clone(), *number)) } else { None }
        };
        self.entries.iter().filter_map(number).collect()
    }

    /// True if some data is made up.
    pub fn has_random(&self) -> bool {
        self.entries
            .iter()
            .any(|(name, origin)| matches!(origin, Origin::Random(_)) && !name.contains("tangent_"))
    }

    pub fn load(&mut self, device: Device) -> tensorhlo::Result<Vec<Value>> {
        let mut load = |seed: usize, origin: &Origin| match origin {
            Origin::Random(OperandType::Tensor(ty)) => random(ty, seed as u64).map(Value::Tensor),
            Origin::Random(OperandType::Symmetric(dtype, structure)) => {
                structure.random(*dtype, seed as u64).map(Value::Tensor)
            }
            Origin::Random(other) => Err(Error::Argument(format!("there is no random {other}"))),
            Origin::Number(number) => Ok(Value::Number(*number)),
            Origin::Array(file, name) => self.files[*file].read(name).map(Value::Tensor),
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

/// `2`, `2.5`, or a complex number as Julia (`1+2im`) or Python (`(1+2j)`) writes it.
fn number(text: &str) -> Option<Number> {
    let text = text.trim_matches(['(', ')']).replace('−', "-").replace("im", "i");
    text.parse()
        .map(Number::Integer)
        .or(text.parse().map(Number::Real))
        .or(text.parse().map(Number::Complex))
        .ok()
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
