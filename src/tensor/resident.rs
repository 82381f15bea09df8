//! Tensors on a device, and the way there and back.

use std::sync::OnceLock;

use super::{AsOperand, Checks, Operand, Storage, Tensor, allocate};
use crate::cpu::Buffer;
use crate::types::Type;
use crate::{Device, Error, Result, pjrt};

pub(crate) struct Resident {
    pub device: Device,
    /// A flat array on each member of the device.
    pub buffers: Vec<pjrt::Buffer>,
    pub(super) checks: Checks,
    /// Made only if someone borrows the elements.
    copy: OnceLock<Buffer>,
}

impl Tensor {
    /// Where it lives.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// The same tensor on `device`, where all work on it then runs. If it is there already, nothing is copied.
    ///
    /// ```
    /// use tensorhlo::{Device, Tensor, ndarray::array, tensor};
    ///
    /// let device: Device = "xla:0".parse()?; // or Device::gpu(0)?
    /// let x = Tensor::new(array![3.0, 4.0])?.to(device)?;
    /// let square = tensor!(x[i] * x[i])?; // returns at once
    /// assert_eq!(square.device(), device);
    /// assert_eq!(square.item::<f64>()?, 25.0); // waits
    /// # Ok::<(), tensorhlo::Error>(())
    /// ```
    pub fn to(&self, device: Device) -> Result<Self> {
        let (stored, own) = (self.stored(), self.device());
        if own == device {
            return Ok(self.clone());
        }
        if self.traced().is_some() {
            return Err(Error::Argument(format!(
                "a traced function runs on one device, so it cannot move a tensor from {own} to {device}"
            )));
        }
        let (ty, source) = (stored.ty().clone(), stored.resident().zip(own.place()));
        let moved = match (source, device.place()) {
            (Some((source, from)), Some(to))
                if std::ptr::eq(from.backend, to.backend) && !to.members.contains(&from.members[0]) =>
            {
                let copies =
                    to.members.iter().map(|member| to.backend.client.copy(&source.buffers[0], *member));
                Self::from_device(ty, device, copies.collect::<Result<_>>()?, source.checks.clone())
            }
            (Some((source, _)), _) => Self::from_buffer(ty.clone(), source.read(&ty)?).to(device)?,
            (None, _) => Self::sent(&ty, stored.bytes()?, device)?,
        };
        Ok(moved.in_role(self.as_operand()?.signature().2))
    }

    /// Waits until its device has computed it, without a copy to the host. If that has failed, so does this.
    pub fn wait(&self) -> Result<()> {
        self.stored().resident().map_or(Ok(()), Resident::wait)
    }

    pub(crate) fn from_device(ty: Type, device: Device, buffers: Vec<pjrt::Buffer>, checks: Checks) -> Self {
        Self::from_storage(
            ty,
            Storage::Resident(Box::new(Resident { device, buffers, checks, copy: OnceLock::new() })),
        )
    }

    /// A copy of `bytes`, on any device.
    pub(crate) fn sent(ty: &Type, bytes: &[u8], device: Device) -> Result<Self> {
        let Some(place) = device.place() else { return Self::from_bytes(ty.clone(), bytes) };
        let flat = ty.flat();
        let buffers = place.members.iter().map(|member| place.backend.client.send(*member, &flat, bytes));
        Ok(Self::from_device(ty.clone(), device, buffers.collect::<Result<_>>()?, Checks::default()))
    }

    /// For a dense tensor on a device.
    pub(crate) fn resident(&self) -> Option<&Resident> {
        match &self.0.storage {
            Storage::Resident(resident) => Some(resident),
            Storage::Shared(owner) => owner.resident(),
            Storage::Widened(widened) => widened.values.resident(),
            _ => None,
        }
    }
}

impl Resident {
    #[cold]
    pub(super) fn bytes(&self, ty: &Type) -> Result<&[u8]> {
        match self.copy.get() {
            Some(copy) => Ok(copy),
            None => self.read(ty).map(|copy| &**self.copy.get_or_init(|| copy)),
        }
    }

    fn wait(&self) -> Result<()> {
        self.checks.settle()?;
        self.buffers.iter().try_for_each(pjrt::Buffer::wait)
    }

    fn read(&self, ty: &Type) -> Result<Buffer> {
        self.wait()?;
        let mut copy = allocate(ty)?;
        self.buffers[0].read(&mut copy).map(|()| copy)
    }
}

impl Device {
    /// That of the first operand which is not on the host.
    #[inline]
    pub(crate) fn of_first(operands: &[Operand]) -> Option<Self> {
        operands.iter().map(Operand::device).find(|device| *device != Self::CPU)
    }

    /// Refuses operands that are elsewhere. Scalars may be on the host.
    pub(crate) fn check(self, operands: &[Operand], name: impl Fn(usize) -> String) -> Result<()> {
        let is_away = |operand: &Operand| {
            operand.device() != self && (operand.device() != Self::CPU || !operand.signature().1.is_empty())
        };
        let Some(away) = operands.iter().position(is_away) else { return Ok(()) };
        let here = operands
            .iter()
            .position(|operand| operand.device() == self)
            .filter(|here| name(*here) != name(away));
        Err(Error::Argument(format!(
            "{} is on {self}, but {} is on {}; `to` moves a tensor",
            here.map_or("the function".into(), &name),
            name(away),
            operands[away].device()
        )))
    }
}
