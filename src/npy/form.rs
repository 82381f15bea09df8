//! What a stored array stands for. For all but a plain array, a description in JSON beside it says that.

use std::io::{self, Read, Write};

use serde_json::{Value, json};

use super::array::{self, Header};
use super::spaces;
use crate::symmetry::Structure;
use crate::types::{Dims, c128, volume};
use crate::{OperandType, Tensor};

/// The version of the description of a layout.
const VERSION: u64 = 1;
/// NumPy loads no array with more axes.
const MOST_AXES: usize = 64;

pub(super) enum Form {
    /// The array is the tensor.
    Plain,
    /// The array is the whole matrix of a diagonal tensor with this many rows.
    Diagonal(usize),
    /// The array is the row-major elements of a tensor of this shape, as a vector.
    Flat(Dims),
    /// The array is the parameters of a symmetric tensor.
    Symmetric(Structure),
}

/// The two kinds of description.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Layout,
    Spaces,
}

pub(super) struct Description {
    pub subject: Subject,
    pub text: String,
}

impl Subject {
    pub const ALL: [Self; 2] = [Self::Layout, Self::Spaces];

    /// What follows the array's name in the name of the description's entry.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Layout => ".layout.json",
            Self::Spaces => ".spaces.json",
        }
    }
}

impl Form {
    pub fn of(tensor: &Tensor) -> Self {
        match tensor.structure() {
            Some(structure) => Self::Symmetric(structure.clone()),
            None if tensor.is_diagonal() => Self::Diagonal(tensor.shape()[0]),
            None if tensor.shape().len() > MOST_AXES => Self::Flat(tensor.shape().into()),
            None => Self::Plain,
        }
    }

    pub fn describe(&self) -> io::Result<Option<Description>> {
        let layout = |layout: &str, shape: &[usize]| Description {
            subject: Subject::Layout,
            text: json!({ "version": VERSION, "layout": layout, "shape": shape }).to_string(),
        };
        Ok(match self {
            Self::Plain => None,
            Self::Diagonal(size) => Some(layout("diagonal", &[*size; 2])),
            Self::Flat(shape) => Some(layout("flat", shape)),
            Self::Symmetric(structure) => {
                let text = spaces::describe(structure).map_err(io::Error::other)?;
                Some(Description { subject: Subject::Spaces, text })
            }
        })
    }

    /// The inverse of [`Form::describe`].
    pub fn parse(description: &Description) -> io::Result<Self> {
        if let Subject::Spaces = description.subject {
            return spaces::read(&description.text).map(Self::Symmetric).map_err(io::Error::other);
        }
        let fields: Value = serde_json::from_str(&description.text)
            .map_err(|cause| io::Error::other(format!("its layout is not JSON ({cause})")))?;
        if fields["version"] != VERSION {
            return Err(io::Error::other(format!(
                "its layout is in version {} of the format, but this program reads only {VERSION}",
                fields["version"]
            )));
        }
        let shape = serde_json::from_value::<Vec<usize>>(fields["shape"].clone()).ok();
        match (fields["layout"].as_str(), shape.as_deref()) {
            (Some("diagonal"), Some(&[rows, columns])) if rows == columns => Ok(Self::Diagonal(rows)),
            (Some("flat"), Some(shape)) => Ok(Self::Flat(shape.into())),
            _ => Err(io::Error::other(format!("its layout {fields} is not one that this program knows"))),
        }
    }

    /// True if `text` is meant as the description of a layout, be it valid or not.
    pub fn is_layout(text: &str) -> bool {
        serde_json::from_str::<Value>(text)
            .is_ok_and(|fields| ["version", "layout", "shape"].iter().all(|key| fields.get(key).is_some()))
    }

    /// The shape of the array, unless that may be any.
    pub fn stored_shape(&self) -> Option<Dims> {
        match self {
            Self::Plain => None,
            Self::Diagonal(size) => Some(Dims::from_elem(*size, 2)),
            Self::Flat(shape) => Some(Dims::from_elem(volume(shape.iter().copied()) as usize, 1)),
            Self::Symmetric(structure) => Some(Dims::from_elem(structure.parameters(), 1)),
        }
    }

    /// The type of the tensor. It is an error if the array does not fit its description.
    pub fn operand_type(&self, header: &Header) -> io::Result<OperandType> {
        let stored = &header.ty;
        if let Some(shape) = self.stored_shape().filter(|shape| *shape != stored.shape) {
            let needed = match shape[..] {
                [len] => format!("a vector of {len} numbers"),
                _ => format!("a matrix of the shape {shape:?}"),
            };
            return Err(self.stale(&format!("needs {needed}, but the array is {stored}")));
        }
        Ok(match self {
            Self::Plain => header.role().operand_type(stored.dtype, &stored.shape),
            Self::Diagonal(_) => OperandType::Diagonal(stored.clone()),
            Self::Flat(shape) => header.role().operand_type(stored.dtype, shape),
            Self::Symmetric(structure) => {
                structure.check_dtype(stored.dtype).map_err(io::Error::other)?;
                OperandType::Symmetric(stored.dtype, structure.clone())
            }
        })
    }

    fn stale(&self, mismatch: &str) -> io::Error {
        let subject = if let Self::Symmetric(_) = self { Subject::Spaces } else { Subject::Layout };
        io::Error::other(format!(
            "its description {mismatch}; if the array was replaced, save it without the entry that ends in `{}`",
            subject.suffix()
        ))
    }

    /// The tensor of the array whose data `reader` is at.
    pub fn read(&self, header: Header, reader: &mut dyn Read) -> io::Result<Tensor> {
        self.operand_type(&header)?;
        let role = header.role();
        let tensor = match self {
            Self::Plain => Ok(header.read_data(reader)?.in_role(&role)),
            Self::Diagonal(_) => match read_diagonal(&header, reader)? {
                Some(diagonal) => Tensor::from_diagonal(diagonal),
                None => return Err(self.stale("calls it diagonal, but it is not 0 off the diagonal")),
            },
            Self::Flat(shape) => header.read_data(reader)?.in_role(&role).reshape(shape),
            Self::Symmetric(structure) => structure.with_parameters(header.read_data(reader)?),
        };
        tensor.map_err(io::Error::other)
    }

    /// Writes the array of `tensor`, which has this form.
    pub fn write(&self, tensor: &Tensor, writer: &mut dyn Write) -> io::Result<()> {
        let shape = self.stored_shape().unwrap_or_else(|| tensor.shape().into());
        let elements = array::begin(tensor.stored(), &shape, writer)?;
        let bytes = elements.bytes().map_err(io::Error::other)?;
        let Self::Diagonal(size) = self else { return writer.write_all(bytes) };
        // In a row-major matrix, `size` zeros lie between neighbours on the diagonal.
        let zeros = vec![0; size * elements.dtype().size()];
        for (row, element) in bytes.chunks_exact(elements.dtype().size()).enumerate() {
            if row > 0 {
                writer.write_all(&zeros)?;
            }
            writer.write_all(element)?;
        }
        Ok(())
    }
}

/// The diagonal of a square matrix, or `None` if another element is not 0. The matrix is never held whole.
fn read_diagonal(header: &Header, reader: &mut dyn Read) -> io::Result<Option<Tensor>> {
    let size = header.ty.shape[0];
    let mut diagonal = Vec::with_capacity(size);
    for row in 0..size {
        // In either axis order, the line with this number has the diagonal at this place.
        let line = header.line(size).read_data(reader)?;
        for (column, number) in line.numbers().map_err(io::Error::other)?.enumerate() {
            if column == row {
                diagonal.push(number);
            } else if number.complex() != c128::ZERO {
                return Ok(None);
            }
        }
    }
    Tensor::from_numbers(&header.line(size).ty, diagonal).map(Some).map_err(io::Error::other)
}
