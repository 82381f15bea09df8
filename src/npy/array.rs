//! One array in NumPy's format.

use std::io::{self, Read, Write};

use npyz::{Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use crate::cpu::{self, Buffer};
use crate::role::Role;
use crate::types::{DType, Dims, Number, Type, volume};
use crate::{Error, Tensor};

/// The types that are stored as they lie in memory, with NumPy's codes for them.
const NATIVE: [(DType, &str); 7] = [
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::C64, "c8"),
    (DType::C128, "c16"),
];

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

#[derive(Clone)]
pub(super) struct Header {
    pub ty: Type,
    kind: TypeChar,
    /// The bytes in a stored element.
    size: usize,
    big_endian: bool,
    column_major: bool,
}

/// NumPy itself reads no header of over 10,000 bytes.
const LONGEST_HEADER: u64 = 1 << 16;
/// The parser's time doubles with each level of brackets.
const DEEPEST_HEADER: i32 = 8;

/// The bytes up to the data, if they are safe to parse.
fn text(reader: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    reader.take(12).read_to_end(&mut text)?;
    let end = match text.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, _, _]) => 10 + u64::from(u16::from_le_bytes([a, b])),
        Some(&[_, _, a, b, c, d]) => 12 + u64::from(u32::from_le_bytes([a, b, c, d])),
        _ => return Ok(text),
    };
    reader.take(end.clamp(12, LONGEST_HEADER) - 12).read_to_end(&mut text)?;
    let step = |byte: &u8| i32::from(b"([{".contains(byte)) - i32::from(b")]}".contains(byte));
    let deepest =
        text.iter().fold((0, 0), |(depth, most), byte| (0.max(depth + step(byte)), most.max(depth))).1;
    if end > LONGEST_HEADER || deepest > DEEPEST_HEADER {
        return Err(io::Error::other("its header is too long or too deeply nested"));
    }
    // It multiplies the extents unchecked.
    let words = String::from_utf8_lossy(&text);
    let shape =
        words.split_once("shape").and_then(|(_, rest)| rest.split([')', ']']).next()).unwrap_or_default();
    let extents = shape.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<f64>().ok());
    if extents.map(|extent| extent.max(1.0)).product::<f64>() > isize::MAX as f64 {
        return Err(io::Error::other("its shape is too large to address"));
    }
    Ok(text)
}

fn parse_header(reader: &mut dyn Read) -> io::Result<NpyHeader> {
    text(reader)
        .and_then(|text| NpyHeader::from_reader(&text[..]))
        .map_err(|cause| io::Error::other(format!("not a NumPy array ({cause})")))
}

impl Header {
    pub fn read(reader: &mut dyn Read) -> io::Result<Self> {
        let header = parse_header(reader)?;
        let unsupported =
            || io::Error::other(format!("its type {} is not one that tensors hold", header.dtype().descr()));
        let npyz::DType::Plain(stored) = header.dtype() else { return Err(unsupported()) };
        let (kind, size) = (stored.type_char(), stored.size_field() as usize);
        let dtype = match NATIVE.iter().find(|(_, code)| *code == format!("{}{size}", kind.to_str())) {
            Some((dtype, _)) => *dtype,
            None if matches!(kind, TypeChar::Bool | TypeChar::Int | TypeChar::Uint) && size <= 8 => {
                DType::I64
            }
            None => return Err(unsupported()),
        };
        let ty = Type { dtype, shape: header.shape().iter().map(|extent| *extent as usize).collect() };
        let (big_endian, column_major) =
            (stored.endianness() == Endianness::Big, header.order() == Order::Fortran);
        Ok(Self { ty, kind, size, big_endian, column_major })
    }

    /// That of the array as a dense tensor.
    pub fn role(&self) -> Role {
        let is_widened = self.ty.dtype == DType::I64 && self.size <= 2;
        if is_widened { Role::Widened { bytes: self.size as u8 } } else { Role::Dense }
    }

    /// The bytes of data that follow the header.
    pub fn data_bytes(&self) -> f64 {
        volume(self.ty.shape.iter().copied()) * self.size as f64
    }

    /// `available` bounds the bytes that `reader` has, so that a false header allocates nothing.
    pub fn check_length(&self, available: u64) -> io::Result<()> {
        if self.data_bytes() > available as f64 {
            return Err(self.cut_short());
        }
        self.ty.check_size().map_err(io::Error::other)
    }

    fn cut_short(&self) -> io::Error {
        io::Error::other(format!("the data ends before the end of {}", self.ty))
    }

    /// The data of a header that has passed [`Header::check_length`].
    pub fn read_data(self, reader: &mut dyn Read) -> io::Result<Tensor> {
        let mut data = Buffer::new(self.ty.len() * self.size).map_err(io::Error::other)?;
        reader.read_exact(&mut data).map_err(|cause| {
            if cause.kind() == io::ErrorKind::UnexpectedEof { self.cut_short() } else { cause }
        })?;
        self.decode(data).map_err(io::Error::other)
    }

    /// The header of the next `len` elements, as a vector.
    pub fn line(&self, len: usize) -> Self {
        Self { ty: Type::new(self.ty.dtype, &[len]), column_major: false, ..self.clone() }
    }

    fn decode(self, mut data: Buffer) -> Result<Tensor, Error> {
        let Self { ty, kind, size, .. } = self;
        if self.big_endian {
            data.chunks_exact_mut(if ty.dtype.is_complex() { size / 2 } else { size })
                .for_each(<[u8]>::reverse);
        }
        let tensor = if size < ty.dtype.size() {
            let widen = |bytes: &[u8]| {
                let mut wide = [if kind == TypeChar::Int && bytes[size - 1] >= 0x80 { 0xff } else { 0 }; 8];
                wide[..size].copy_from_slice(bytes);
                let value = i64::from_le_bytes(wide);
                // Any byte but 0 is true.
                Number::Integer(if kind == TypeChar::Bool { value.min(1) } else { value })
            };
            Tensor::from_numbers(&ty, data.chunks_exact(size).map(widen))?
        } else {
            Tensor::from_buffer(ty.clone(), data)
        };
        if kind == TypeChar::Uint && tensor.as_slice::<i64>()?.iter().any(|n| *n < 0) {
            return Err(Error::Argument("it holds an integer that is too large for i64".into()));
        }
        if !self.column_major {
            return Ok(tensor);
        }
        let data = cpu::to_row_major(tensor.bytes()?, &ty, &Dims::from_iter((0..ty.rank()).rev()))?;
        Ok(Tensor::from_buffer(ty, data))
    }
}

/// Writes the header of an array of the shape `shape`, and returns `elements` in the type that it announces.
/// NumPy has no `bf16`, so that becomes `f32`.
pub(super) fn begin(elements: &Tensor, shape: &[usize], writer: &mut dyn Write) -> io::Result<Tensor> {
    let Some((_, code)) = NATIVE.iter().find(|(dtype, _)| *dtype == elements.dtype()) else {
        return begin(&elements.cast(DType::F32).map_err(io::Error::other)?, shape, writer);
    };
    write_header(&format!("<{code}"), shape, writer)?;
    Ok(elements.clone())
}

fn write_header(code: &str, shape: &[usize], writer: &mut dyn Write) -> io::Result<()> {
    let dtype = npyz::DType::Plain(code.parse().map_err(io::Error::other)?);
    let shape: Vec<u64> = shape.iter().map(|extent| *extent as u64).collect();
    npyz::WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(writer).write_header_only()?;
    Ok(())
}

/// Writes an array of rank 0 that holds one string of bytes.
pub(super) fn write_string(string: &str, writer: &mut dyn Write) -> io::Result<()> {
    write_header(&format!("|S{}", string.len()), &[], writer)?;
    writer.write_all(string.as_bytes())
}

/// Reads an array that holds one string, as NumPy saves a Python `bytes` or `str`.
pub(super) fn read_string(reader: &mut dyn Read) -> io::Result<String> {
    let header = parse_header(reader)?;
    let no_string =
        || io::Error::other(format!("it is an array of {}, not one string", header.dtype().descr()));
    let npyz::DType::Plain(stored) = header.dtype() else { return Err(no_string()) };
    let character_bytes = match stored.type_char() {
        _ if header.shape().iter().any(|extent| *extent != 1) => return Err(no_string()),
        TypeChar::ByteStr => 1,
        TypeChar::UnicodeStr => 4,
        _ => return Err(no_string()),
    };
    let mut bytes = Vec::new();
    reader.take(stored.size_field().saturating_mul(character_bytes)).read_to_end(&mut bytes)?;
    let string = if character_bytes == 1 {
        String::from_utf8(bytes).ok()
    } else {
        let decode =
            if stored.endianness() == Endianness::Big { u32::from_be_bytes } else { u32::from_le_bytes };
        bytes.as_chunks().0.iter().map(|code| char::from_u32(decode(*code))).collect()
    };
    let string = string.ok_or_else(|| io::Error::other("it is not valid Unicode"))?;
    Ok(string.trim_end_matches('\0').into())
}
