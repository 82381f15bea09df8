//! The run-time half of `tensor!`.

use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;

use super::cache::{self, Key, lock};
use super::{Engine, Executable};
use crate::Result;
use crate::front::{Notation, Options, Outputs};
use crate::tensor::{Operand, Tensor};

/// One use of `tensor!`. It remembers its last executable, so that a repeated call hashes nothing.
pub struct Site {
    source: &'static str,
    names: &'static [&'static str],
    notation: OnceLock<Notation>,
    last: Mutex<Option<(Key, Arc<Executable>)>>,
}

impl Site {
    /// `names` are the operands of `source`, in the order in which they will be passed.
    pub const fn new(source: &'static str, names: &'static [&'static str]) -> Self {
        Self { source, names, notation: OnceLock::new(), last: Mutex::new(None) }
    }

    /// Returns the new results, then the new value of each operand that the program writes.
    pub fn call<const N: usize, const R: usize>(
        &self,
        operands: [Result<Operand>; N],
    ) -> Result<[Tensor; R]> {
        let operands = operands.into_iter().collect::<Result<SmallVec<[_; 4]>>>()?;
        let mut results = self.executable(&operands)?.call(&operands)?.into_iter();
        Ok(std::array::from_fn(|_| results.next().expect("the macro has counted the results")))
    }

    fn executable(&self, operands: &[Operand]) -> Result<Arc<Executable>> {
        let engine = Engine::current();
        if let Some((key, executable)) = &*lock(&self.last)
            && key.engine == engine
            && operands.iter().zip(&key.operands).all(|(operand, ty)| operand.has_type(ty))
        {
            return Ok(executable.clone());
        }
        let key = Key { source: self.source, engine, operands: operands.iter().map(Operand::ty).collect() };
        let executable = cache::get_or_load(&key, || {
            let notation = match self.notation.get() {
                Some(notation) => notation,
                None => Notation::parse(self.source).map(|parsed| self.notation.get_or_init(|| parsed))?,
            };
            let operands: Vec<_> = self.names.iter().copied().zip(key.operands.iter().cloned()).collect();
            notation.lower(&operands, &Options::default(), Outputs::ResultsAndUpdates)?.load(engine)
        })?;
        *lock(&self.last) = Some((key, executable.clone()));
        Ok(executable)
    }
}
