//! The processor's flush-to-zero mode. XLA turns it on around custom calls, and a new thread inherits it.

#![allow(unsafe_code)]

/// Puts the thread's floating-point mode back when dropped.
pub struct Restore(Option<control::Register>);

/// Makes this thread compute with subnormals.
pub fn keep() -> Restore {
    let mode = control::read();
    let flushing = mode & control::FLUSH != 0;
    if flushing {
        control::write(mode & !control::FLUSH);
    }
    Restore(flushing.then_some(mode))
}

/// Makes this thread flush subnormals to zero, as XLA does.
#[cfg(test)]
pub(crate) fn flush() -> Restore {
    let mode = control::read();
    control::write(mode | control::FLUSH);
    Restore(Some(mode))
}

impl Drop for Restore {
    fn drop(&mut self) {
        if let Some(mode) = self.0 {
            control::write(mode);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    pub type Register = u32;

    /// MXCSR's flush-to-zero and denormals-are-zero.
    pub const FLUSH: Register = 0x8040;

    pub fn read() -> Register {
        let mut mode = 0;
        // SAFETY: stores four bytes into `mode`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode
    }

    pub fn write(mode: Register) {
        // SAFETY: `mode` was read from the register, and differs from that at most in `FLUSH`.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    pub type Register = u64;

    /// FPCR's FZ and FZ16.
    pub const FLUSH: Register = 1 << 24 | 1 << 19;

    pub fn read() -> Register {
        let mode;
        // SAFETY: only reads the register.
        unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn write(mode: Register) {
        // SAFETY: `mode` was read from the register, and differs from that at most in `FLUSH`.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("tensorhlo runs on x86-64 and AArch64");
