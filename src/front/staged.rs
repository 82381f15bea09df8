//! Runs a program whose sizes depend on numbers: up to each cut, and on with what is kept there.

use std::sync::Arc;

use super::{Known, Notation, Options, Outputs, Stages, Wanted};
use crate::ir::Cut;
use crate::runtime::Results;
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::trace::{Callable, Key, Trace};
use crate::truncation::{Truncation, Weighted};
use crate::{Error, Number, OperandType, Result, ir};

pub(crate) struct Staged<'a> {
    pub notation: &'a Notation,
    /// Of the operands.
    pub names: &'a [&'a str],
    pub options: &'a Options,
    pub outputs: Outputs,
    /// One for each factorization.
    pub truncations: &'a [Truncation],
}

impl Staged<'_> {
    /// The last stage, and its results. `key` tells the notation, the options and the operands' types from all others.
    pub fn run(&self, mut key: Key, operands: &[Operand]) -> Result<(Arc<Callable>, Results)> {
        key = self.truncations.iter().fold(key, |key, truncation| key.with(truncation.outline().words()));
        let wanted = if Trace::innermost(operands).is_some() { Wanted::Traced } else { Wanted::Next };
        let (mut key, mut cuts, mut carried) = (key.with([wanted as usize]), Vec::new(), Vec::new());
        loop {
            let mut stage = self.stage(&key, operands, &cuts, wanted)?;
            if stage.program.origin.cut.is_none() && self.options.reworks_whole() {
                (stage, carried) =
                    (self.stage(&key.clone().with([]), operands, &cuts, Wanted::Whole)?, Vec::new());
            }
            let all =
                operands.iter().map(AsOperand::as_operand).chain(carried.iter().map(AsOperand::as_operand));
            let results = stage.call(&Operand::all(all)?)?;
            let Some(cut) = &stage.program.origin.cut else { return Ok((stage, results)) };
            let kept = self.keeps(cut, &results[results.len() - 1])?;
            key = key.with(kept.chunk_by(|a, b| a == b).map(|run| 2 * run.len() + usize::from(run[0])));
            cuts.push(kept);
            carried.extend(results);
        }
    }

    fn stage(
        &self,
        key: &Key,
        operands: &[Operand],
        cuts: &[Vec<bool>],
        wanted: Wanted,
    ) -> Result<Arc<Callable>> {
        Callable::cached(key, operands, |types| {
            let (operands, stages) = (
                self.names.iter().copied().zip(types),
                Stages { truncations: self.truncations, cuts, wanted },
            );
            self.notation.lower(&Vec::from_iter(operands), self.options, self.outputs, stages)
        })
    }

    fn keeps(&self, cut: &Cut, values: &Tensor) -> Result<Vec<bool>> {
        let numbers = values.primal().and_then(Tensor::numbers).map_err(|fault| match fault {
            Error::Argument(_) => self.notation.needs_fixed_rank(
                cut.number,
                &self.truncations[cut.number],
                "in a function that is compiled by `jit` or `prepare`, or printed",
            ),
            other => other,
        })?;
        self.truncations[cut.number].keeps_within(
            &Weighted::all(numbers, &cut.blocks),
            ir::scalar(values.dtype()).map_or(0.0, |scalar| scalar.epsilon()),
        )
    }
}

impl Notation {
    /// Runs the program where its operands are, and returns its results by name.
    ///
    /// Unlike [`Notation::program`], this also takes truncations that depend on the values. Programs are cached.
    pub fn run(
        &self,
        operands: &[(&str, impl AsOperand)],
        options: &Options,
    ) -> Result<Vec<(String, Tensor)>> {
        let names = Vec::from_iter(operands.iter().map(|(name, _)| *name));
        let operands = Operand::all(operands.iter().map(|(_, operand)| operand.as_operand()))?;
        if Trace::innermost(&operands).is_some() && (options.memory_limit.is_some() || options.split_exponent)
        {
            return Err(Error::Argument(
                "`memory_limit` and `split_exponent` do not apply to traced operands".into(),
            ));
        }
        let truncations = &self.truncations(&(&names[..], &operands[..]))?;
        let key =
            Key::new("run", &operands).with_text(self.text()).with_text(&format!("{names:?}{options:?}"));
        let staged =
            Staged { notation: self, names: &names, options, outputs: Outputs::Results, truncations };
        let (last, results) = staged.run(key, &operands)?;
        Ok(last.program.results().map(|(name, _)| name.into()).zip(results).collect())
    }
}

impl Known for (&[&str], &[Operand<'_>]) {
    fn ty(&self, name: &str) -> Option<OperandType> {
        Some(named(self.0, self.1, name)?.ty())
    }

    fn number(&self, name: &str) -> Option<Number> {
        let scalar = named(self.0, self.1, name).filter(|operand| operand.ty().shape().is_empty())?;
        scalar.to_tensor().ok()?.primal().ok()?.numbers().ok()?.next()
    }
}

fn named<'a, 'b>(names: &[&str], operands: &'a [Operand<'b>], name: &str) -> Option<&'a Operand<'b>> {
    Some(&operands[names.iter().position(|own| tensorhlo_grammar::normalize(own) == name)?])
}
