//! Why a decomposition can fail, in the same words wherever it has run.

use crate::Routine;

/// A reason for a decomposition to fail. Where there are several, the last is the cause of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Fault {
    Overflow = 1,
    NoConvergence,
    NotHermitian,
    NotFinite,
}

impl Fault {
    /// Every fault.
    pub const ALL: [Self; 4] = [Self::Overflow, Self::NoConvergence, Self::NotHermitian, Self::NotFinite];

    /// The error of `routine`.
    pub fn message(self, routine: Routine) -> String {
        format!("{} {}", routine.subject(), String::from(self))
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        Self::from(match fault {
            Fault::Overflow => "has a result that is too large for its type",
            Fault::NoConvergence => "did not converge",
            Fault::NotHermitian => "was given a matrix that is not Hermitian; `eig` takes any",
            Fault::NotFinite => "was given NaN or an infinite number",
        })
    }
}
