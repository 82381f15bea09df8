//! Expressions of symmetric tensors.

mod crossings;
mod factorization;
mod flat;
mod legs;
mod product;

use tensorhlo_grammar::{self as ast, Diagnostic, Expr, ExprKind, Indices, Label, Mode, Name, Span};

use self::legs::{Leg, Legs};
use super::diagonal::scalar_beside_diagonal;
use super::expression::{Lowering, Scaled, quoted};
use super::statement::{Binding, Result, Scope};
use crate::ir::{Mark, Value};
use crate::sparse::{Linked, Manner, Stored};
use crate::symmetry::{Braiding, Structure, Symmetry};
use crate::types::{DType, Dims, Kind, Number};

/// Lowers the symmetric tensors of one statement, or of one scalar in it.
struct Symmetric<'l, 's, 'a> {
    dense: &'l mut Lowering<'s, 'a>,
    symmetry: Symmetry,
    manner: Manner,
    /// The labels of the result, as they lie around it.
    outline: Dims,
    /// If diagonal tensors are to be written out, the least type for that.
    spelled: Option<DType>,
    /// Whether writing them out would change anything, and whether there are other tensors.
    has_diagonal: bool,
    has_full: bool,
}

/// A tensor, times `scalars`.
struct Part<'a> {
    linked: Linked,
    legs: Legs<'a>,
    scalars: Scaled<'a>,
}

/// The labels of a tensor, and how many of them are its codomain.
#[derive(Clone)]
pub(super) struct Arrangement {
    pub labels: Dims,
    pub split: usize,
}

fn at(span: &Span) -> impl FnOnce(crate::Error) -> Diagnostic {
    move |fault| Diagnostic::new(fault.to_string()).at(span)
}

impl Scope<'_> {
    /// That of the tensors which `expr` is made of, apart from those in its scalars.
    pub(super) fn symmetry_of(&self, expr: &Expr) -> Option<Symmetry> {
        match &expr.kind {
            _ if !self.has_symmetry => None,
            ExprKind::Tensor(name, _) => Some(self.lookup(name).ok()?.role.structure()?.symmetry()),
            _ => expr
                .children()
                .iter()
                .filter(|child| !child.open.is_empty())
                .find_map(|child| self.symmetry_of(child)),
        }
    }

    /// The right side, with its crossings if those are more than a renaming.
    pub(super) fn value_of<'a>(&self, statement: &'a ast::Statement) -> &'a Expr {
        let mut is_planar = false;
        statement.crossed.iter().for_each(|value| {
            value.walk(&mut |expr| {
                is_planar |= self.symmetry_of(expr).is_some_and(|own| is_planar_for(statement.mode, own))
            })
        });
        statement.crossed.as_ref().filter(|_| is_planar).unwrap_or(&statement.value)
    }
}

fn is_planar_for(mode: Mode, symmetry: Symmetry) -> bool {
    mode == Mode::Planar || mode == Mode::Plansor && symmetry.braiding() != Braiding::Bosonic
}

impl<'a> Lowering<'_, 'a> {
    /// `value` or its negative, plus the `old` value of the target if that has `true` beside it.
    pub(super) fn symmetric(
        &mut self,
        symmetry: Symmetry,
        (value, is_negated): (&'a Expr, bool),
        wanted: &Arrangement,
        old: Option<(&Binding, bool)>,
    ) -> Result<(Value, Structure)> {
        let statement = self.statement;
        let terms =
            if let ExprKind::Sum(terms) = &value.kind { &terms[..] } else { std::slice::from_ref(value) };
        self.with_symmetry(symmetry, wanted, &value.span, |this| {
            let mut parts = terms.iter().map(|term| this.part(term, false)).collect::<Result<Vec<_>>>()?;
            parts.iter_mut().filter(|_| is_negated).for_each(|part| part.scalars.negate());
            if let (Some((_, is_read)), Some(indices)) = (old, &statement.indices) {
                let old = this.operand(&statement.target, indices, &indices.labels, false)?;
                this.check_alike(&old.legs, &parts[0].legs)?;
                parts.splice(..0, is_read.then_some(old));
            }
            let is_full =
                old.is_some_and(|(old, _)| old.role.structure().is_some_and(|own| !own.is_diagonal()));
            this.sum(parts, wanted, is_full, &value.span)
        })
    }

    /// A tensor or a product that has no open labels.
    pub(super) fn symmetric_scalar(&mut self, symmetry: Symmetry, expr: &'a Expr) -> Result<Value> {
        Ok(self.symmetric(symmetry, (expr, false), &Arrangement { labels: Dims::new(), split: 0 }, None)?.0)
    }

    fn with_symmetry(
        &mut self,
        symmetry: Symmetry,
        wanted: &Arrangement,
        span: &Span,
        lower: impl Fn(&mut Symmetric<'_, '_, 'a>) -> Result<(Scaled<'a>, Structure)>,
    ) -> Result<(Value, Structure)> {
        let manner =
            if is_planar_for(self.statement.mode, symmetry) { Manner::Planar } else { Manner::Permuting };
        if manner == Manner::Permuting && symmetry.braiding() == Braiding::Anyonic {
            let help = "write `@planar` before the statement, and each crossing as `τ[a b; c d]`";
            return Err(Diagnostic::new(format!("the legs of {symmetry} anyons cannot be permuted freely"))
                .at(span)
                .help(help));
        }
        let outline = crate::symmetry::Move::row_of(&wanted.labels, wanted.split);
        let mut this = Symmetric {
            dense: self,
            symmetry,
            manner,
            outline,
            spelled: None,
            has_diagonal: false,
            has_full: false,
        };
        let (scaled, structure) = lower(&mut this)?;
        let value = this.dense.materialize(scaled)?;
        if !this.has_diagonal {
            return Ok((value, structure));
        }
        // The tangent of a spectrum has blocks, which only a product with a whole matrix can take.
        let (dtype, products) =
            (this.dense.builder().ty(value).dtype, this.dense.builder().origin.products.len());
        this.spelled =
            Some(if this.has_full || structure.rank() > 0 { dtype } else { dtype.raise(Kind::Complex) });
        let spelled = lower(&mut this).and_then(|(scaled, _)| this.dense.materialize(scaled))?;
        let builder = self.builder();
        builder.origin.products.truncate(products);
        let spelled = builder.convert(spelled, dtype);
        Ok((builder.marked(Mark::Instead, vec![value, spelled]), structure))
    }
}

impl<'a> Symmetric<'_, '_, 'a> {
    /// `expr`, or with `conj` its adjoint.
    fn part(&mut self, expr: &'a Expr, conj: bool) -> Result<Part<'a>> {
        let span = &expr.span;
        let part = match &expr.kind {
            ExprKind::Tensor(name, indices) => return self.operand(name, indices, &expr.open, conj),
            ExprKind::Conj(inner) => return self.part(inner, !conj),
            ExprKind::SumOver(_, body) => return self.part(body, conj),
            ExprKind::Product(factors) => return self.product(factors, expr, conj),
            ExprKind::Negate(inner) => {
                let mut part = self.part(inner, conj)?;
                part.scalars.negate();
                return Ok(part);
            }
            ExprKind::Sum(terms) | ExprKind::OuterSum(terms)
                if terms.iter().all(|term| term.open.len() == expr.open.len()) =>
            {
                let parts = terms.iter().map(|term| self.part(term, conj)).collect::<Result<Vec<_>>>()?;
                return self.sum_as_first(parts, span);
            }
            ExprKind::Antisym(pairs, body) => {
                return pairs
                    .iter()
                    .try_fold(self.part(body, conj)?, |part, pair| self.antisymmetrized(part, pair, span));
            }
            ExprKind::Call(function, inner) => {
                let is_linear = matches!(function, ast::Function::Real | ast::Function::Imag);
                self.function(inner, is_linear, span, |dense, x| dense.call(*function, x, span))?
            }
            ExprKind::Power(parts) => {
                let exponent = self.dense.expr(&parts[1])?;
                self.function(&parts[0], false, span, |dense, base| dense.power(base, exponent, span))?
            }
            _ => return Err(self.cannot_broadcast(expr)?),
        };
        if conj { self.adjoint(part, span) } else { Ok(part) }
    }

    /// The error for an `outersum` whose terms have different labels.
    fn cannot_broadcast(&mut self, sum: &'a Expr) -> Result<Diagnostic> {
        let mut is_diagonal = sum.open.len() == 2;
        for term in sum.children().iter().filter(|term| !term.open.is_empty()) {
            is_diagonal = is_diagonal
                && term.open.len() == 2
                && self.part(term, false)?.linked.tensor.structure().is_diagonal();
        }
        Ok(if is_diagonal {
            scalar_beside_diagonal(
                &sum.span,
                "`to_dense` gives up the symmetry, and the dense matrix takes it",
            )
        } else {
            Diagnostic::new("a symmetric tensor cannot be repeated along a label, nor added to a scalar")
                .at(&sum.span)
        })
    }

    fn operand(&mut self, name: &'a Name, indices: &Indices, open: &[Label], conj: bool) -> Result<Part<'a>> {
        let (Binding { value, role, .. }, owner, span) =
            (self.dense.scope.lookup(name)?, &*name.text, &indices.span);
        let Some(structure) = role.structure().filter(|own| own.symmetry() == self.symmetry) else {
            let own = role
                .structure()
                .map_or("is dense".into(), |own| format!("has the symmetry {}", own.symmetry()));
            return Err(Diagnostic::new(format!(
                "{} {own}, but meets a tensor with the symmetry {}",
                quoted(owner),
                self.symmetry
            ))
            .at(&name.span));
        };
        let indices = indices.for_codomain(structure.split());
        let counts_sides = self.manner == Manner::Planar || indices.is_adjoint;
        if indices.labels.len() != structure.rank()
            || counts_sides && indices.split.is_some_and(|split| split != structure.split())
        {
            let (codomain, domain) = (structure.split(), structure.domain().len());
            let message = format!(
                "{} has {codomain} legs before the `;` and {domain} after it, but its labels do not",
                quoted(owner)
            );
            return Err(Diagnostic::new(message).note(span, format!("{} is {structure}", quoted(owner))));
        }
        let own = structure
            .legs()
            .zip(&indices.labels)
            .map(|(space, label)| (label.id, Leg { space, owner, span: label.span.clone() }));
        let legs = self.joined(own, open)?;
        let (dtype, precision) = (self.dense.builder().ty(value).dtype, self.dense.precision);
        let stored =
            Stored::new(self.dense.builder().convert(value, precision.raise(dtype.kind())), structure);
        self.has_full |= !structure.is_diagonal();
        let is_traced = legs.len() < structure.rank();
        let stored = if is_traced { self.spelled_out(stored, span)? } else { stored };
        let linked = Linked::new(stored, &Dims::from_iter(indices.labels.iter().map(|label| label.id)));
        let linked = linked.closed(self.dense.builder(), self.manner).map_err(at(span))?;
        let scalars =
            Scaled { is_target: owner == self.dense.statement.target.text, ..Scaled::literal(Number::ONE) };
        let part = Part { linked, legs, scalars };
        if conj { self.adjoint(part, span) } else { Ok(part) }
    }

    /// `stored`, where it meets other tensors or is traced.
    fn spelled_out(&mut self, stored: Stored, span: &Span) -> Result<Stored> {
        self.has_diagonal |= stored.structure().is_diagonal();
        match self.spelled {
            Some(dtype) => stored.full(self.dense.builder(), dtype).map_err(at(span)),
            None => Ok(stored),
        }
    }

    fn adjoint(&mut self, Part { linked, mut legs, scalars }: Part<'a>, span: &Span) -> Result<Part<'a>> {
        legs.values_mut().for_each(|leg| leg.space = leg.space.dual());
        Ok(Part {
            linked: linked.adjoint(self.dense.builder()).map_err(at(span))?,
            legs,
            scalars: self.dense.conj(scalars),
        })
    }
}

fn not_planar(span: &Span) -> Diagnostic {
    let help = "around each tensor run the labels before its `;`, and then those after it from right to left; where two lines cross, write `τ[a b; c d]`";
    Diagnostic::new("legs cross here, but no crossing is written").at(span).help(help)
}
