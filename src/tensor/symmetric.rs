//! Symmetric tensors: a flat array of blocks, and their structure.

use ndarray::s;

use super::{Storage, Tensor};
use crate::role::Role;
use crate::symmetry::{Sector, Space, Structure};
use crate::tensor::AsOperand;
use crate::types::{DType, Number, Type};
use crate::{Error, Result};

pub(crate) struct Symmetric {
    pub flat: Tensor,
    /// Always [`Role::Symmetric`].
    pub role: Role,
}

impl Tensor {
    /// The spaces and blocks of a symmetric tensor; `None` for any other.
    pub fn structure(&self) -> Option<&Structure> {
        if let Storage::Symmetric(own) = &self.0.storage { own.role.structure() } else { None }
    }

    /// The numbers that are stored, as a vector. Nothing is copied.
    pub fn parameters(&self) -> Result<Self> {
        self.stored().reshape(&[self.stored().ty().len()])
    }

    /// The matrix of a symmetric tensor for one coupled sector.
    pub fn block(&self, sector: impl Into<Sector>) -> Result<Self> {
        let structure = self.symmetric("`block`")?;
        let block = structure.block(structure.block_of(sector.into())?);
        let [rows, columns] = block.shape();
        let len = if structure.is_diagonal() { rows } else { rows * columns };
        let elements = self.stored().slice(s![block.offset..block.offset + len])?;
        if structure.is_diagonal() {
            Self::from_diagonal(elements)
        } else {
            elements.reshape(&[rows, columns])
        }
    }

    /// Its structure, which `user` cannot do without.
    pub(crate) fn symmetric(&self, user: &str) -> Result<&Structure> {
        self.structure().ok_or_else(|| {
            Error::Argument(format!("{user} needs a symmetric tensor, but this is {}", self.ty()))
        })
    }
}

impl Structure {
    /// A tensor of zeros.
    pub fn zeros(&self, dtype: DType) -> Result<Tensor> {
        self.with_parameters(Tensor::zeros(dtype, &[self.parameters()])?)
    }

    /// A tensor with the blocks of [`Tensor::random`].
    pub fn random(&self, dtype: DType, seed: u64) -> Result<Tensor> {
        self.with_parameters(Tensor::random(dtype, &[self.parameters()], seed)?)
    }

    /// The identity, where the codomain is the domain.
    pub fn identity(&self, dtype: DType) -> Result<Tensor> {
        if self.codomain() != self.domain() {
            return Err(Error::Argument(format!(
                "an identity needs a codomain that is its domain, but is given {self}"
            )));
        }
        self.isometry(dtype)
    }

    /// The tensor `t` with ones on the diagonal of each block, such that `t†·t` is the identity. With
    /// [`Space::fuse`] as its domain, it makes one leg of several.
    pub fn isometry(&self, dtype: DType) -> Result<Tensor> {
        let domain =
            self.domain().iter().try_fold(Space::unit(self.symmetry()), |all, space| all.fuse(space))?;
        if domain.sectors().len() > self.blocks().len()
            || self.blocks().any(|(_, [rows, columns])| rows < columns)
        {
            return Err(Error::Argument(format!(
                "an isometry needs a domain that fits into its codomain, but is given {self}"
            )));
        }
        let block = |(_, [rows, columns]): (Sector, [usize; 2])| {
            let (len, step) = if self.is_diagonal() { (rows, 1) } else { (rows * columns, columns + 1) };
            (0..len).map(move |i| Number::Integer((i % step == 0 && i / step < columns).into()))
        };
        self.with_parameters(Tensor::from_numbers(
            &Type::new(dtype, &[self.parameters()]),
            self.blocks().flat_map(block),
        )?)
    }

    /// The tensor with these matrices as its blocks, and zeros for the others. Those of a diagonal may be vectors.
    pub fn from_blocks(
        &self,
        blocks: impl IntoIterator<Item = (impl Into<Sector>, impl AsOperand)>,
    ) -> Result<Tensor> {
        let mut given = vec![None::<Tensor>; self.blocks().len()];
        for (sector, block) in blocks {
            let (sector, block) = (sector.into(), Tensor::new(block)?);
            let (number, label) = (self.block_of(sector)?, self.symmetry().label(sector));
            let (shape, is_vector) =
                (self.block(number).shape(), self.is_diagonal() && block.shape().len() == 1);
            if block.shape() != &shape[usize::from(is_vector)..]
                || self.is_diagonal() && !is_vector && !block.is_diagonal()
            {
                let kind = if self.is_diagonal() { "diagonal " } else { "" };
                return Err(Error::Argument(format!(
                    "the block of the sector {label} must be a {kind}matrix of the shape {shape:?}, but is {}",
                    block.ty()
                )));
            }
            let elements = if self.is_diagonal() {
                block.parameters()?
            } else {
                block.reshape(&[shape[0] * shape[1]])?
            };
            if given[number].replace(elements).is_some() {
                return Err(Error::Argument(format!("the sector {label} is given twice")));
            }
        }
        let dtype = given
            .iter()
            .flatten()
            .map(Tensor::dtype)
            .reduce(DType::promote)
            .unwrap_or(DType::F64)
            .raise(crate::types::Kind::Real);
        let device = given.iter().flatten().next().map(Tensor::device).unwrap_or_default();
        let zeros = |len: usize| Tensor::zeros(dtype, &[len])?.to(device);
        let part = |(block, (_, [rows, columns])): (Option<Tensor>, (Sector, [usize; 2]))| {
            block.map_or_else(|| zeros(if self.is_diagonal() { rows } else { rows * columns }), Ok)
        };
        let parts = [zeros(0)].into_iter().chain(given.into_iter().zip(self.blocks()).map(part));
        self.with_parameters(Tensor::concatenate(&parts.collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// The inverse of [`Tensor::parameters`].
    pub fn with_parameters(&self, vector: impl AsOperand) -> Result<Tensor> {
        let vector = Tensor::new(vector)?;
        self.check_dtype(vector.dtype())?;
        if vector.structure().is_some() || vector.shape() != [self.parameters()] {
            return Err(Error::Argument(format!(
                "{self} stores a vector of {} numbers, but this is {:?}",
                self.parameters(),
                vector.as_operand()?
            )));
        }
        Ok(vector.in_role(&Role::Symmetric(self.clone())))
    }

    fn block_of(&self, sector: Sector) -> Result<usize> {
        self.trees()
            .block(sector)
            .ok_or_else(|| Error::Argument(format!("{self} has no block of the sector {sector:?}")))
    }
}
