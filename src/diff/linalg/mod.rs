//! Derivatives of factorizations.
//!
//! Where values are equal, their vectors have no derivative, but the space that they span has. So the vectors move
//! only out of their multiplet, and the tangent of the diagonal `s` is a matrix with a full *block* for each
//! multiplet. `spectrum` carries that matrix through functions of `s`, up to the product with the vectors, and `bonds`
//! finds on which side it multiplies there. Guards turn into errors whatever cannot be done so.
//!
//! The blocks are exact also where values merely lie close, and spare the division by their gap. So multiplets are
//! made wider wherever `invariance` proves that the function does not depend on the basis.

mod bonds;
mod decomposition;
mod divided;
mod invariance;
mod routines;
mod spectrum;

use std::collections::BTreeSet;

use foldhash::HashMap;
use tensorhlo_linalg::{Check, Routine, Step};

use self::bonds::Bond;
use self::invariance::{invariant_decompositions, routine_of};
pub(super) use self::routines::transposed;
use super::jvp::Jvp;
use crate::Result;
use crate::ir::{Builder, Decomposed, Linalg, Mark, Op, Piece, Value};
use crate::trace::Recording;
use crate::types::{DType, Number, Type};

/// What the forward pass knows beyond the tangents.
#[derive(Default)]
pub(super) struct Spectra {
    /// The values that the results need.
    pub needed: BTreeSet<Value>,
    /// Those met so far. A *family* is a position in this list.
    families: Vec<Family>,
    /// The functions of a spectrum.
    values: HashMap<Value, Spectral>,
    bonds: HashMap<Value, Vec<Bond>>,
}

struct Family {
    decomposed: Decomposed,
    /// The tangents of `U`, of `s` as a matrix, and of `V`.
    tangents: [Value; 3],
    /// Those of `U` and `V` that the results need.
    vectors: Vec<Value>,
}

#[derive(Clone, Copy)]
struct Spectral {
    family: usize,
    /// The tangent of its diagonal matrix. It is complex if the decomposed matrix is.
    block: Option<Value>,
}

impl Jvp<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.recording.builder
    }
}

/// The sum of the `parts` that are not zero, each with its sign.
fn signed_sum(builder: &mut Builder, parts: &[(i64, Option<Value>)]) -> Option<Value> {
    let parts =
        Vec::from_iter(parts.iter().filter_map(|(sign, part)| Some((Number::Integer(*sign), (*part)?))));
    (!parts.is_empty()).then(|| builder.combine(&parts))
}

fn product(builder: &mut Builder, a: Option<Value>, b: Option<Value>) -> Option<Value> {
    Some(builder.matmul(a?, b?))
}

impl Recording {
    /// Prepares for the derivatives, of any order, of the function that gives `results`.
    pub(crate) fn analyze_invariance(&mut self, results: &[Value]) {
        self.invariant = invariant_decompositions(&self.builder, results);
    }

    fn is_invariant(&self, decomposed: &Decomposed) -> bool {
        self.invariant.contains_key(&routine_of(&self.builder, decomposed))
    }

    /// `derivatives`, marked with the invariance that they inherit, which an enclosing derivative could not prove.
    pub(super) fn marked_invariant(&mut self, derivatives: Vec<Value>) -> Vec<Value> {
        if self.invariant.is_empty() {
            return derivatives;
        }
        let pieces =
            Vec::from_iter(self.invariant.values().map(|each| each.piece(&mut self.builder, Piece::Values)));
        let marked = |derivative| self.builder.marked(Mark::Invariant, [&[derivative], &pieces[..]].concat());
        derivatives.into_iter().map(marked).collect()
    }

    /// Takes back the wide multiplets of each decomposition whose blocks were lost on the way to `tangents`. True if
    /// there was one, so that the tangents must be made again.
    pub(super) fn narrow_lost_blocks(&mut self, tangents: impl Iterator<Item = Value>) -> bool {
        let before = self.invariant.len();
        if before == 0 {
            return false;
        }
        for value in self.builder.ancestors(tangents, |_| false) {
            if let Op::Linalg(Linalg { routine, operands, .. }) = &self.builder.node(value).op
                && let Routine::Slope { step: Step::Guard(Check::Distinct), .. } = routine
                && let Some((decomposed, _)) = Decomposed::of(&self.builder.node(operands[1]).op)
            {
                self.invariant.remove(&routine_of(&self.builder, &decomposed));
            }
        }
        self.invariant.len() < before
    }

    /// `tangents`, once it is sure that they exist.
    ///
    /// Only a cotangent shows whether the result feels a choice of basis. So a random one is pulled back.
    pub(super) fn checked(&mut self, x: &[Value], y: &[Value], tangents: Vec<Value>) -> Result<Vec<Value>> {
        let (mut has_choice, mut is_checked) = (false, false);
        for value in self.builder.ancestors(y.iter().copied(), |_| false) {
            let Op::Linalg(linalg) = &self.builder.node(value).op else { continue };
            has_choice |= linalg.chooses_basis();
            is_checked |= matches!(
                linalg.routine,
                Routine::Slope { step: Step::Guard(Check::Gauge), adjoint: true, .. }
            );
        }
        if !has_choice || is_checked {
            return Ok(tangents);
        }
        let noise = |y: &Value| {
            let Type { dtype, shape } = self.builder.ty(*y).clone();
            let noise =
                Linalg { routine: Routine::Noise, operands: Vec::new(), more: Vec::new(), blocks: None };
            let flat =
                self.builder.push(Op::Linalg(noise), Type::new(DType::C128, &[shape.iter().product()]));
            let flat = self.builder.convert(flat, dtype);
            self.builder.reshape(flat, &shape)
        };
        let seeds = Vec::from_iter(y.iter().map(noise));
        let (pulled, builder) = (self.pull_back(x, y, &seeds)?, &mut self.builder);
        let size = |cotangent: Value| {
            let sum = builder.reduce(builder.plain(cotangent), &[]).value;
            (Number::ZERO, builder.convert(sum, DType::F64))
        };
        let sizes = Vec::from_iter(pulled.into_iter().map(size));
        let zero = if sizes.is_empty() { return Ok(tangents) } else { builder.combine(&sizes) };
        Ok(builder.guarded_by(zero, tangents))
    }
}
