//! Checks operands against what a program takes, and gets at their data.

use std::fmt;

use crate::role::Role;
use crate::tensor::{Data, Operand, Tensor};
use crate::types::{Type, c128};
use crate::{Device, Error, Result};

#[inline]
pub(crate) fn check_count(needed: usize, operands: &[Operand]) -> Result<()> {
    match operands.len() {
        given if given == needed => Ok(()),
        given => Err(Error::Argument(format!("the program takes {needed} operands, but got {given}"))),
    }
}

/// For a program that the user has loaded. The flat arrays of symmetric tensors could have the right length by chance.
#[inline]
pub(crate) fn check_operands<'a>(
    operands: &[Operand],
    wanted: impl Iterator<Item = (&'a str, &'a Type)>,
    roles: &[Role],
) -> Result<()> {
    for (k, (operand, (name, ty))) in operands.iter().zip(wanted).enumerate() {
        if operand.traced().is_some() {
            return Err(is_traced(name));
        }
        let role = roles.get(k).unwrap_or(&Role::Dense);
        if operand.signature().2.structure() != role.structure() {
            return Err(operand.wrong(name, &role.operand_type(ty.dtype, &role.whole(ty).shape)));
        }
    }
    Ok(())
}

#[cold]
fn is_traced(name: &str) -> Error {
    Error::Argument(format!(
        "operand `{name}` is traced, but a loaded program cannot be compiled or differentiated further; \
         `Notation::run` can, and `Options::grad` builds gradients into a program"
    ))
}

impl Operand<'_> {
    /// Its data on the host, for the parameter `name` of type `ty`. A plain number is converted into `cell`.
    #[inline(always)]
    pub(crate) fn bytes_as<'a>(
        &'a self,
        name: &str,
        ty: &Type,
        as_it_lies: bool,
        cell: &'a mut c128,
    ) -> Result<&'a [u8]> {
        if let Some(diagonal) = self.diagonal().filter(|diagonal| diagonal.ty() == ty) {
            return diagonal.bytes();
        }
        match (self.signature(), self.data(as_it_lies)?) {
            ((dtype, _, Role::Symmetric(_)), Data::Bytes(bytes)) if dtype == ty.dtype => Ok(bytes),
            ((dtype, shape, _), Data::Bytes(bytes)) if dtype == ty.dtype && shape.iter().eq(&ty.shape) => {
                Ok(bytes)
            }
            (_, Data::Number(number)) if ty.rank() == 0 && ty.dtype.holds(number) => {
                *cell = ty.dtype.cell(number);
                Ok(&bytemuck::bytes_of(cell)[..ty.dtype.size()])
            }
            _ => Err(self.wrong(name, ty)),
        }
    }

    /// The same, as a dense tensor on `device`.
    pub(crate) fn stored_on(&self, device: Device, name: &str, ty: &Type) -> Result<Tensor> {
        match self.tensor().map(Tensor::stored) {
            Some(stored) if stored.ty() == ty && stored.traced().is_none() => stored.to(device),
            _ => Tensor::sent(ty, self.bytes_as(name, ty, false, &mut c128::default())?, device),
        }
    }

    #[cold]
    fn wrong(&self, name: &str, wanted: &dyn fmt::Display) -> Error {
        Error::Argument(format!("operand `{name}` must be {wanted}, but is {self:?}"))
    }
}
