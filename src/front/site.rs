//! The run-time half of `tensor!`.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use std::thread::LocalKey;

use super::{Notation, Options, Outputs, Staged, Stages};
use crate::runtime::{Engine, Results};
use crate::tensor::{Operand, Tensor};
use crate::trace::{Callable, Key};
use crate::{Error, OperandType, Result};

/// One use of `tensor!` on one thread. It remembers its last program, so that a repeated call neither hashes nor locks.
pub struct Site {
    source: &'static str,
    names: &'static [&'static str],
    notation: OnceCell<Notation>,
    last: RefCell<Option<Last>>,
}

struct Last {
    engine: Engine,
    types: Vec<OperandType>,
    callable: Arc<Callable>,
}

impl Site {
    /// `names` are the operands of `source`, in the order in which they will be passed.
    pub const fn new(source: &'static str, names: &'static [&'static str]) -> Self {
        Self { source, names, notation: OnceCell::new(), last: RefCell::new(None) }
    }

    /// Returns the new results, and the new value of each written operand unless that was updated in place.
    ///
    /// `aliases` has pairs of operands that must be different objects, and whether they are the same.
    #[inline]
    pub fn call<const N: usize, const R: usize, const U: usize>(
        site: &'static LocalKey<Self>,
        aliases: &[([usize; 2], bool)],
        operands: [Result<Operand>; N],
    ) -> Result<([Tensor; R], [Option<Tensor>; U])> {
        let mut results = site.with(|site| site.run(aliases, &mut Operand::all(operands)?, U))?.into_iter();
        let new = std::array::from_fn(|_| results.next().expect("the macro has counted the results"));
        Ok((new, std::array::from_fn(|_| results.next())))
    }

    fn run(
        &self,
        aliases: &[([usize; 2], bool)],
        operands: &mut [Operand],
        updates: usize,
    ) -> Result<Results> {
        if let Some((pair, _)) = aliases.iter().find(|(_, same)| *same) {
            let [written, other] = pair.map(|i| self.names[i]);
            return Err(Error::Argument(format!(
                "`{other}` is `{written}`, which this block writes; use one spelling for both"
            )));
        }
        let engine = Engine::of(operands);
        let fits = |last: &&Last| {
            last.engine == engine
                && operands.iter().zip(&last.types).all(|(operand, ty)| operand.has_type(ty))
        };
        if let Some(last) = self.last.borrow().as_ref().filter(fits) {
            return last.callable.update(operands, updates);
        }
        let notation = match self.notation.get() {
            Some(notation) => notation,
            None => Notation::parse(self.source).map(|parsed| self.notation.get_or_init(|| parsed))?,
        };
        let (key, options, outputs) =
            (Key::new(self.source, operands), &Options::default(), Outputs::ResultsAndUpdates);
        let truncations = &notation.truncations(&(self.names, &*operands))?;
        if notation.depends_on_numbers(
            truncations,
            operands.iter().any(|operand| operand.signature().2.structure().is_some()),
        ) {
            return Ok(Staged { notation, names: self.names, options, outputs, truncations }
                .run(key, operands)?
                .1);
        }
        let callable = Callable::cached(&key, operands, |types| {
            let operands: Vec<_> = self.names.iter().copied().zip(types).collect();
            notation.lower(&operands, options, outputs, Stages { truncations, ..Stages::default() })
        })?;
        // A thread that waits for an order search may run other work, and come here again.
        if let Ok(mut last) = self.last.try_borrow_mut() {
            *last = Some(Last {
                engine,
                types: operands.iter().map(Operand::ty).collect(),
                callable: callable.clone(),
            });
        }
        callable.update(operands, updates)
    }
}
