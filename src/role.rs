//! What an operand is, beyond its type: dense, a plain number, widened integers, diagonal or symmetric.

use std::fmt;
use std::str::FromStr;

use crate::symmetry::Structure;
use crate::types::{DType, Kind, Type};
use crate::{Error, Result};

/// What a program is told about an operand before it runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperandType {
    /// A tensor, of any rank.
    Tensor(Type),
    /// A plain number: `i64`, `f64` or `c128`. It takes on the precision of the tensors that it meets.
    Number(DType),
    /// A square matrix, of which a program takes the diagonal.
    Diagonal(Type),
    /// A symmetric tensor, of which a program takes the [parameters](crate::Tensor::parameters).
    Symmetric(DType, Structure),
    /// A tensor of `i64` that was [read](crate::NumpyFile) from `bool` or from narrower integers. It takes on the
    /// precision of any float that holds all such integers.
    #[non_exhaustive]
    Widened {
        /// Its type as a tensor.
        ty: Type,
        /// Of an element in the file: 1 or 2.
        bytes: u8,
    },
}

/// Which of the [`OperandType`]s something is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Dense,
    Number,
    Diagonal,
    Symmetric(Structure),
    Widened { bytes: u8 },
}

/// The smallest type that holds all of `operands` but the plain numbers, by NumPy's rule. `None` if there are only those.
///
/// Widened integers count with their old width beside a float, and as `i64` among integers.
pub(crate) fn common_type<'a>(operands: impl IntoIterator<Item = (DType, &'a Role)>) -> Option<DType> {
    let mut common = None::<DType>;
    let mut widest_bytes = None;
    for (dtype, role) in operands {
        match role {
            Role::Number => {}
            Role::Widened { bytes } => widest_bytes = widest_bytes.max(Some(usize::from(*bytes))),
            _ => common = Some(common.map_or(dtype, |so_far| so_far.promote(dtype))),
        }
    }
    let Some(bytes) = widest_bytes else { return common };
    Some(match common.filter(|dtype| dtype.kind() != Kind::Integer) {
        Some(float) if float.real().size() > bytes => float,
        Some(_) => DType::F32,
        None => DType::I64,
    })
}

impl Role {
    /// The type of a tensor that stores `stored`.
    pub fn whole(&self, stored: &Type) -> Type {
        match self {
            Self::Diagonal => Type::new(stored.dtype, &stored.shape.repeat(2)),
            Self::Symmetric(structure) => Type::new(stored.dtype, structure.shape()),
            _ => stored.clone(),
        }
    }

    /// The type of what is stored.
    pub fn stored(&self, dtype: DType, shape: &[usize]) -> Type {
        match self {
            Self::Diagonal => Type::new(dtype, &shape[1..]),
            Self::Symmetric(structure) => Type::new(dtype, &[structure.parameters()]),
            _ => Type::new(dtype, shape),
        }
    }

    /// That of an operand in this role, with this element type and whole shape.
    pub fn operand_type(&self, dtype: DType, shape: &[usize]) -> OperandType {
        match self {
            Self::Dense => OperandType::Tensor(Type::new(dtype, shape)),
            Self::Diagonal => OperandType::Diagonal(Type::new(dtype, shape)),
            Self::Number => OperandType::Number(dtype),
            Self::Symmetric(structure) => OperandType::Symmetric(dtype, structure.clone()),
            Self::Widened { bytes } => OperandType::Widened { ty: Type::new(dtype, shape), bytes: *bytes },
        }
    }

    #[inline]
    pub fn structure(&self) -> Option<&Structure> {
        if let Self::Symmetric(structure) = self { Some(structure) } else { None }
    }

    /// That of a derivative or a copy: a plain number or widened integers become a plain tensor.
    pub fn as_tensor(&self) -> Self {
        if matches!(self, Self::Number | Self::Widened { .. }) { Self::Dense } else { self.clone() }
    }

    /// That of a result with this structure, which is a plain scalar if it has no legs.
    pub fn of(structure: Structure) -> Self {
        if structure.rank() == 0 { Self::Dense } else { Self::Symmetric(structure) }
    }
}

impl From<Type> for OperandType {
    fn from(ty: Type) -> Self {
        Self::Tensor(ty)
    }
}

impl fmt::Display for OperandType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(ty) | Self::Widened { ty, .. } => ty.fmt(f),
            Self::Number(dtype) => dtype.fmt(f),
            Self::Diagonal(ty) => write!(f, "diagonal {ty}"),
            Self::Symmetric(dtype, structure) => {
                write!(f, "{}{dtype}[{structure}]", if structure.is_diagonal() { "diagonal " } else { "" })
            }
        }
    }
}

/// A [`Type`], or the element type and the [`Structure`] of a symmetric tensor, as in `f64[Z2(0 => 2); Z2(0 => 1)]`.
impl FromStr for OperandType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.trim().strip_suffix(']').and_then(|rest| rest.split_once('['));
        let Some((dtype, spaces)) = parts.filter(|(_, spaces)| spaces.contains('(')) else {
            return text.parse().map(Self::Tensor);
        };
        let (dtype, structure): (DType, Structure) = (dtype.trim().parse()?, spaces.parse()?);
        structure.check_dtype(dtype).map(|()| Self::Symmetric(dtype, structure))
    }
}

impl OperandType {
    #[inline]
    pub(crate) fn role(&self) -> Role {
        match self {
            Self::Tensor(_) => Role::Dense,
            Self::Number(_) => Role::Number,
            Self::Diagonal(_) => Role::Diagonal,
            Self::Symmetric(_, structure) => Role::Symmetric(structure.clone()),
            Self::Widened { bytes, .. } => Role::Widened { bytes: *bytes },
        }
    }

    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::Tensor(ty) | Self::Diagonal(ty) | Self::Widened { ty, .. } => ty.dtype,
            Self::Number(dtype) | Self::Symmetric(dtype, _) => *dtype,
        }
    }

    pub(crate) fn shape(&self) -> &[usize] {
        match self {
            Self::Tensor(ty) | Self::Diagonal(ty) | Self::Widened { ty, .. } => &ty.shape,
            Self::Number(_) => &[],
            Self::Symmetric(_, structure) => structure.shape(),
        }
    }
}
