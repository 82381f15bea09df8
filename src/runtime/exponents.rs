//! What becomes of the results of a program with split exponents that underflow may have changed.

use crate::ir::{Exponents, Program};
use crate::tensor::Tensor;
use crate::{Error, Result};

impl Exponents {
    /// `results`, unless the program has marked one as doubtful by an infinite exponent. Then it is up to the
    /// program that probes, which `run` is given.
    pub(crate) fn vouch_for(
        &self,
        results: Vec<Tensor>,
        run: impl FnOnce(&Program) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let exponents = results.iter().skip(1).step_by(2).map(Tensor::item).collect::<Result<Vec<f64>>>()?;
        match self {
            _ if !exponents.contains(&f64::INFINITY) => Ok(results),
            Self::Bounded { unsplit } => run(&unsplit.probe_exponents()),
            Self::Probed => Err(Error::Execution(
                "one exponent for each tensor cannot serve: the elements of a tensor or of a function span more \
                 than double precision holds, and those out of its range may decide the result"
                    .into(),
            )),
        }
    }
}
