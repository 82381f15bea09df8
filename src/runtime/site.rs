//! The run-time half of `tensor!`.

use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;

use super::cache::{Callable, Key, lock};
use crate::front::{Notation, Options, Outputs};
use crate::tensor::{Operand, Tensor};
use crate::{Error, Result};

/// One use of `tensor!`. It remembers its last program, so that a repeated call hashes nothing.
pub struct Site {
    source: &'static str,
    names: &'static [&'static str],
    notation: OnceLock<Notation>,
    last: Mutex<Option<(Key, Arc<Callable>)>>,
}

impl Site {
    /// `names` are the operands of `source`, in the order in which they will be passed.
    pub const fn new(source: &'static str, names: &'static [&'static str]) -> Self {
        Self { source, names, notation: OnceLock::new(), last: Mutex::new(None) }
    }

    /// Returns the new results, then the new value of each operand that the program writes.
    ///
    /// `aliases` has pairs of operands that must be different objects, and whether they are the same.
    #[inline]
    pub fn call<const N: usize, const R: usize>(
        &self,
        aliases: &[([usize; 2], bool)],
        operands: [Result<Operand>; N],
    ) -> Result<[Tensor; R]> {
        if let Some((pair, _)) = aliases.iter().find(|(_, same)| *same) {
            let [written, other] = pair.map(|i| self.names[i]);
            return Err(Error::Argument(format!(
                "`{other}` is `{written}`, which this block writes; use one spelling for both"
            )));
        }
        let operands = operands.into_iter().collect::<Result<SmallVec<[_; 4]>>>()?;
        let mut results = self.callable(&operands)?.call(&operands)?.into_iter();
        Ok(std::array::from_fn(|_| results.next().expect("the macro has counted the results")))
    }

    fn callable(&self, operands: &[Operand]) -> Result<Arc<Callable>> {
        let key = Key::new(self.source, operands);
        if let Some((_, callable)) = lock(&self.last).as_ref().filter(|(last, _)| *last == key) {
            return Ok(callable.clone());
        }
        let callable = Callable::cached(&key, operands, |types| {
            let notation = match self.notation.get() {
                Some(notation) => notation,
                None => Notation::parse(self.source).map(|parsed| self.notation.get_or_init(|| parsed))?,
            };
            let operands: Vec<_> = self.names.iter().copied().zip(types).collect();
            notation.lower(&operands, &Options::default(), Outputs::ResultsAndUpdates)
        })?;
        *lock(&self.last) = Some((key, callable.clone()));
        Ok(callable)
    }
}
