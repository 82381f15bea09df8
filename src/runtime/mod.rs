//! Running programs: engines, executables and their cache.

mod arguments;
mod disk;
mod executable;
mod exponents;
mod on_device;
mod xla;

use std::cell::Cell;

pub(crate) use arguments::{check_count, check_operands};
pub use executable::Executable;
pub(crate) use executable::Results;

use crate::hlo::Target;
use crate::{Device, Operand, Result};

/// What runs a program. All engines give the same results, up to rounding.
///
/// Unless one is chosen, the operands' device decides. One that is chosen copies the operands to where it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// The CPU target's kernels, called in a plain loop. It is the fastest, and has nothing to compile.
    #[default]
    Direct,
    /// A StableHLO module, compiled and run by the PJRT plugin.
    Pjrt(Target),
    /// A slow and simple reading of the IR, to test the others against.
    Interpreter,
    /// The portable target, whose calls return at once and leave their results on the device. For the host, it is
    /// [`Engine::Direct`].
    Device(Device),
}

thread_local!(static CURRENT: Cell<Option<Engine>> = const { Cell::new(None) });

impl Engine {
    /// Every engine whose results are on the host.
    pub const ALL: [Self; 4] =
        [Self::Interpreter, Self::Direct, Self::Pjrt(Target::Cpu), Self::Pjrt(Target::Portable)];

    /// Calls `work`, with this engine running whatever it computes on this thread.
    ///
    /// ```
    /// use tensorhlo::{Engine, Target, tensor};
    ///
    /// let x = ndarray::array![3.0, 4.0];
    /// let norm2 = Engine::Pjrt(Target::Portable).scope(|| tensor!(x[i] * x[i]))?;
    /// assert_eq!(norm2.item::<f64>()?, 25.0);
    /// # Ok::<(), tensorhlo::Error>(())
    /// ```
    pub fn scope<R>(self, work: impl FnOnce() -> R) -> R {
        struct Restore(Option<Engine>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _restore = Restore(CURRENT.replace(Some(self.plain())));
        work()
    }

    #[inline]
    pub(crate) fn chosen() -> Option<Self> {
        CURRENT.get()
    }

    /// The one for these operands.
    #[inline]
    pub(crate) fn of(operands: &[Operand]) -> Self {
        Self::chosen().or_else(|| Device::of_first(operands).map(Self::Device)).unwrap_or_default()
    }

    /// Refuses operands that are not on `device`, unless an engine is chosen, which fetches them.
    pub(crate) fn check_devices(
        device: Device,
        operands: &[Operand],
        name: impl Fn(usize) -> String,
    ) -> Result<()> {
        if Self::chosen().is_some() { Ok(()) } else { device.check(operands, name) }
    }

    pub(crate) fn plain(self) -> Self {
        if self == Self::Device(Device::CPU) { Self::Direct } else { self }
    }

    pub(crate) fn device(self) -> Device {
        if let Self::Device(device) = self { device } else { Device::CPU }
    }

    /// Tells it from all others.
    #[inline]
    pub(crate) fn word(self) -> usize {
        Self::ALL.iter().position(|engine| *engine == self).unwrap_or_else(|| self.device().word())
    }
}
