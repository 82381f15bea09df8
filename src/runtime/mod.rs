//! Running programs: engines, executables and their cache.

mod cache;
mod disk;
mod executable;
mod site;
mod staged;
mod xla;

use std::cell::Cell;

pub(crate) use cache::{Callable, Key};
pub use executable::Executable;
pub(crate) use executable::Results;
pub use site::Site;
pub(crate) use staged::Staged;

use crate::hlo::Target;

/// What runs a program. All engines give the same results, up to rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Engine {
    /// The CPU target's kernels, called in a plain loop. It is the fastest, and has nothing to compile.
    #[default]
    Direct,
    /// A StableHLO module, compiled and run by the PJRT plugin.
    Pjrt(Target),
    /// A slow and simple reading of the IR, to test the others against.
    Interpreter,
}

thread_local!(static CURRENT: Cell<Engine> = const { Cell::new(Engine::Direct) });

impl Engine {
    /// Every engine.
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
        struct Restore(Engine);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _restore = Restore(CURRENT.replace(self));
        work()
    }

    #[inline]
    pub(crate) fn current() -> Self {
        CURRENT.get()
    }

    #[inline]
    fn index(self) -> usize {
        Self::ALL.iter().position(|engine| *engine == self).unwrap_or_default()
    }
}
