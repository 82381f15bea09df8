//! A *cut* is a truncation that depends on the values. The program then runs in *stages*, each up to the next cut.
//!
//! Every stage is lowered from the first line, with the cuts before it known. It takes the operands and the results
//! of all earlier stages, so whatever those have computed drops out of it.

use std::sync::Arc;

use tensorhlo_grammar::{Diagnostic, Factorization};

use super::statement::{Result, Scope};
use crate::ir::{Cut, Op, Value};
use crate::symmetry::Sector;
use crate::truncation::Truncation;

#[derive(Clone, Copy, Default)]
pub(crate) struct Stages<'a> {
    /// One for each factorization.
    pub truncations: &'a [Truncation],
    /// For each cut so far, which values it keeps.
    pub cuts: &'a [Vec<bool>],
    pub wanted: Wanted,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Wanted {
    /// One program for all stages. Every cut must be known.
    #[default]
    Whole,
    /// The stage after the known cuts. If it ends at a cut, its last result has the values.
    Next,
    /// The same, to be recorded in a trace.
    Traced,
}

/// What passes from stage to stage.
#[derive(Default)]
pub(super) struct Carried {
    /// The results of the earlier stages.
    pub inputs: Vec<Value>,
    /// Those of this stage, once it has reached its cut.
    pub outputs: Option<Vec<Value>>,
    cuts: usize,
    /// How many have been lowered.
    pub factorizations: usize,
}

impl Stages<'_> {
    pub(super) fn are_differentiable(&self) -> bool {
        self.wanted != Wanted::Next
    }
}

impl<'a> Scope<'a> {
    /// Which of `values` in their `blocks` are kept; `None` if this stage ends here. The factorization goes on
    /// from `needed`.
    pub fn cut(
        &mut self,
        factorization: &Factorization,
        (values, blocks): (Value, Vec<(Sector, f64, usize)>),
        needed: &[Value],
    ) -> Result<Option<&'a [bool]>> {
        let mut results = [&self.live_values(), needed].concat();
        results.sort_unstable();
        results.dedup();
        results.retain(|value| {
            !matches!(self.builder.node(*value).op, Op::Input(_) | Op::Constant(_))
                && !self.carried.inputs.contains(value)
        });
        results.push(values);
        let known = self.stages.cuts.get(self.carried.cuts);
        self.carried.cuts += 1;
        match (known, self.stages.wanted) {
            (None, Wanted::Whole) => {
                return Err(needs_fixed_rank(
                    factorization,
                    &self.stages.truncations[self.carried.factorizations],
                    "in a program that is printed, planned or loaded",
                ));
            }
            (None, _) => {
                self.carried.outputs = Some(results);
                self.builder.origin.cut = Some(Arc::new(Cut { number: self.carried.factorizations, blocks }));
            }
            (Some(_), Wanted::Whole) => {}
            (Some(_), _) => self.carried.inputs.extend(results),
        }
        Ok(known.map(Vec::as_slice))
    }
}

/// The error for a `truncation` that depends on the values, at a `place` where all sizes must be known beforehand.
pub(super) fn needs_fixed_rank(
    factorization: &Factorization,
    truncation: &Truncation,
    place: &str,
) -> Diagnostic {
    let method = factorization.method.name();
    // What would be fixed for a dense tensor can only have been refused for a symmetric one.
    let (message, advice) = if truncation.outline().is_fixed(false) {
        (
            format!(
                "`{method}` needs a fixed space {place}, but the values decide which sectors this truncation keeps"
            ),
            "truncate a symmetric tensor by `space=t` alone, for the space of the first leg of `t`, or by `Truncation::space`",
        )
    } else {
        (
            format!("`{method}` needs a fixed rank {place}, but this truncation depends on the values"),
            "truncate a dense tensor by `rank` alone, and a symmetric one by `space`",
        )
    };
    Diagnostic::new(message).at(&factorization.span).help(format!(
        "{advice}; any truncation works in a plain call, in `code_hlo run`, and under `gradient` and the like"
    ))
}
