//! Expressions. Scalars and conjugations are carried along unapplied, so that a sum becomes one `add`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use tensorhlo_grammar::{
    Diagnostic, Expr, ExprKind, Indices, Label, LabelId, Literal, Name, Span, Statement,
};

use super::numbers::Gathered;
use super::statement::{Result, Scope};
use crate::ir::{Builder, Factor, Scale, Term, Value};
use crate::role::Role;
use crate::types::{DType, Dims, Kind, Number, Type, c128};

/// A literal up to this size, such as the 2 of `2A[i,k]*B[k,j]`, joins the scalars of the product around it.
const MODERATE: f64 = 64.0;
/// A coefficient that `f32` cannot hold is applied in steps of this size.
const STEP: f64 = (1u128 << 100) as f64;

/// Lowers the right side of one statement.
pub(super) struct Lowering<'s, 'a> {
    pub scope: &'s mut Scope<'a>,
    pub statement: &'a Statement,
    /// Every operand is converted to this type, or to its complex form.
    pub precision: DType,
}

/// `coefficient * scale * tensor`, where the tensor carries the statement's labels.
#[derive(Clone)]
pub(super) struct Scaled<'a> {
    pub coefficient: Number,
    pub scale: Option<Value>,
    pub tensor: Option<Factor>,
    pub legs: Legs<'a>,
    /// The tensor is the old value of the statement's target.
    pub is_target: bool,
}

pub(super) type Legs<'a> = BTreeMap<LabelId, Leg<'a>>;

/// What a label stands for, and the operand that says so.
#[derive(Clone)]
pub(super) struct Leg<'a> {
    pub extent: usize,
    owner: &'a str,
    pub span: Span,
}

impl<'a> Scaled<'a> {
    /// `value`, whose axes are `legs` in order. A scalar is kept apart from the tensors of a product.
    pub fn of(value: Value, legs: Legs<'a>) -> Self {
        let tensor =
            (!legs.is_empty()).then(|| Factor { value, labels: legs.keys().copied().collect(), conj: false });
        Self { scale: legs.is_empty().then_some(value), tensor, legs, ..Self::literal(Number::ONE) }
    }

    /// These scalars, times the flat array of a symmetric tensor, which has `len` elements.
    pub fn times_flat(self, flat: Factor, len: usize) -> Self {
        let legs =
            flat.labels.iter().map(|label| (*label, Leg { extent: len, owner: "", span: 0..0 })).collect();
        Self { tensor: Some(flat), legs, ..self }
    }

    pub fn literal(coefficient: Number) -> Self {
        Self { coefficient, scale: None, tensor: None, legs: Legs::new(), is_target: false }
    }

    pub fn as_literal(&self) -> Option<Number> {
        (self.scale.is_none() && self.tensor.is_none()).then_some(self.coefficient)
    }

    /// True if its scalars could take a tensor out of range, were they applied at another point of a product.
    pub fn has_telling_scalars(&self) -> bool {
        let size = self.coefficient.complex().norm();
        !self.is_target && (self.scale.is_some() || size > MODERATE || size < MODERATE.recip())
    }

    pub fn negate(&mut self) {
        self.coefficient = -self.coefficient;
    }

    pub fn open(&self) -> Vec<LabelId> {
        self.legs.keys().copied().collect()
    }
}

impl<'a> Lowering<'_, 'a> {
    pub fn builder(&mut self) -> &mut Builder {
        &mut self.scope.builder
    }

    /// The value of `expr`, with exactly its open labels.
    pub fn expr(&mut self, expr: &'a Expr) -> Result<Scaled<'a>> {
        if self.is_narrow() && self.scope.is_number(expr) {
            return self.in_double(|this| this.expr(expr));
        }
        let result = match &expr.kind {
            ExprKind::Tensor(..) | ExprKind::Product(_)
                if let Some(symmetry) = self.scope.symmetry_of(expr) =>
            {
                if !expr.open.is_empty() {
                    return Err(Diagnostic::new(
                        "a symmetric tensor cannot be summed along one leg, nor meet a dense one",
                    )
                    .at(&expr.span));
                }
                Scaled::of(self.symmetric_scalar(symmetry, expr)?, Legs::new())
            }
            ExprKind::Literal(literal) => self.literal(match *literal {
                Literal::Integer(n) => Number::Integer(n),
                Literal::Real(x) => Number::Real(x),
                Literal::ImaginaryUnit => Number::Complex(c128::I),
            }),
            ExprKind::Scalar(name) => self.operand(name, None)?,
            ExprKind::Tensor(name, indices) => self.operand(name, Some(indices))?,
            ExprKind::Conj(inner) => self.expr(inner).map(|inner| self.conj(inner))?,
            ExprKind::Negate(inner) => {
                let mut inner = self.expr(inner)?;
                inner.negate();
                inner
            }
            ExprKind::Call(function, inner) => {
                let x = self.expr(inner)?;
                self.on_diagonals(vec![x], |this, mut x| this.call(*function, x.remove(0), &expr.span))?
            }
            ExprKind::Power(parts) => {
                let (base, exponent) = (self.expr(&parts[0])?, self.expr(&parts[1])?);
                self.on_diagonals(vec![base], |this, mut base| {
                    this.power(base.remove(0), exponent, &expr.span)
                })?
            }
            ExprKind::Closed(inner) => {
                Scaled::of(self.expr(inner).and_then(|x| self.materialize(x))?, Legs::new())
            }
            ExprKind::OuterSum(terms) => self.outer_sum(terms, &expr.span)?,
            ExprKind::Antisym(pairs, body) => self.expr(body).and_then(|x| self.antisymmetrize(pairs, x))?,
            ExprKind::Product(factors) => self.product(factors, &expr.open)?,
            ExprKind::Sum(_) => self.terms(expr).and_then(|terms| self.sum(terms))?,
            ExprKind::SumOver(_, body) => self.expr(body)?,
        };
        Ok(self.keep_only(result, &expr.open))
    }

    /// Takes the diagonals of `x`, and sums the labels that are not `open`.
    pub fn keep_only(&mut self, mut x: Scaled<'a>, open: &[Label]) -> Scaled<'a> {
        x.legs.retain(|id, _| open.binary_search_by_key(id, |label| label.id).is_ok());
        let open = x.open();
        if let Some(tensor) = x.tensor.as_mut().filter(|tensor| self.is_diagonal(tensor) && open.len() < 2) {
            tensor.labels = Dims::from_elem(*open.first().unwrap_or(&tensor.labels[0]), 1);
        }
        x.tensor = x.tensor.map(|tensor| self.builder().reduce(tensor, &open));
        x
    }

    /// The terms of a sum, or the expression as its only term.
    pub fn terms(&mut self, expr: &'a Expr) -> Result<Vec<Scaled<'a>>> {
        match &expr.kind {
            ExprKind::Sum(terms) => self.each_term(terms),
            _ => Ok(vec![self.expr(expr)?]),
        }
    }

    /// The values of `terms`, of which the plain numbers may have been added up.
    pub fn each_term(&mut self, terms: &'a [Expr]) -> Result<Vec<Scaled<'a>>> {
        let Gathered { number, others } = self.gather_terms(terms)?;
        others.into_iter().map(|term| self.expr(term)).chain(number.map(Ok)).collect()
    }

    pub fn operand(&mut self, name: &'a Name, indices: Option<&Indices>) -> Result<Scaled<'a>> {
        let binding = self.scope.lookup(name)?;
        let (value, builder) = (self.value_of(&binding), &self.scope.builder);
        let ty = Type { dtype: builder.ty(value).dtype, shape: binding.shape(builder) };
        let labels = indices.map_or(&[][..], |indices| &indices.labels);
        if labels.len() != ty.rank() {
            let plural = if labels.len() == 1 { "" } else { "s" };
            let message =
                format!("{} has rank {}, but {} label{plural}", quoted(&name.text), ty.rank(), labels.len());
            let span = indices.map_or(&name.span, |indices| &indices.span);
            return Err(Diagnostic::new(message).note(span, format!("{} is {ty}", quoted(&name.text))));
        }
        if let Some(number) = self.scope.constant(value).filter(|_| binding.role == Role::Number) {
            return Ok(self.literal(number));
        }
        let indices = indices.map(|indices| matrix_order(indices, &name.text)).transpose()?;
        let labels = indices.as_ref().map_or(&[][..], |indices| &indices.labels);
        let mut operand = Scaled::literal(Number::ONE);
        for (label, &extent) in labels.iter().zip(&ty.shape) {
            self.join_leg(
                &mut operand.legs,
                label.id,
                &Leg { extent, owner: &name.text, span: label.span.clone() },
            )?;
        }
        let dtype = if ty.dtype.is_complex() { self.precision.raise(Kind::Complex) } else { self.precision };
        let value = self.builder().convert(value, dtype);
        operand.is_target = name.text == self.statement.target.text;
        if indices.is_some() || operand.is_target {
            operand.tensor =
                Some(Factor { value, labels: labels.iter().map(|label| label.id).collect(), conj: false });
        } else {
            operand.scale = Some(value);
        }
        Ok(operand)
    }

    /// The legs of all `parts`, which must agree where they share a label.
    pub fn common_legs<'p>(&self, parts: impl IntoIterator<Item = &'p Scaled<'a>>) -> Result<Legs<'a>>
    where
        'a: 'p,
    {
        let mut legs = Legs::new();
        for (id, leg) in parts.into_iter().flat_map(|part| &part.legs) {
            self.join_leg(&mut legs, *id, leg)?;
        }
        Ok(legs)
    }

    fn join_leg(&self, legs: &mut Legs<'a>, id: LabelId, leg: &Leg<'a>) -> Result<()> {
        let first = legs.entry(id).or_insert_with(|| leg.clone());
        if first.extent == leg.extent {
            return Ok(());
        }
        let size = |leg: &Leg| format!("size {} in {}", leg.extent, quoted(leg.owner));
        let message =
            format!("label `{}` has {} but {}", self.statement.label_names[id], size(first), size(leg));
        let note = |leg: &Leg| format!("size {}", leg.extent);
        Err(Diagnostic::new(message).note(&leg.span, note(leg)).note(&first.span, note(first)))
    }

    pub fn conj(&mut self, mut x: Scaled<'a>) -> Scaled<'a> {
        x.coefficient = x.coefficient.conj();
        x.tensor.iter_mut().for_each(|tensor| tensor.conj = !tensor.conj);
        x.scale = x.scale.map(|scale| self.builder().conj(scale));
        x
    }

    pub fn sum(&mut self, mut terms: Vec<Scaled<'a>>) -> Result<Scaled<'a>> {
        if terms.len() == 1 {
            return Ok(terms.remove(0));
        }
        if let Some(literal) = terms.iter().try_fold(Number::ZERO, |sum, term| Some(sum + term.as_literal()?))
        {
            return Ok(Scaled::literal(literal));
        }
        self.identities_as_diagonals(&mut terms);
        self.on_diagonals(terms, |this, terms| {
            let legs = this.common_legs(&terms)?;
            Ok(Scaled::of(this.add(terms)?, legs))
        })
    }

    /// A value whose axes are the open labels, in order.
    pub fn materialize(&mut self, x: Scaled<'a>) -> Result<Value> {
        self.add(vec![x])
    }

    /// `x`, with its scalars multiplied into its tensor.
    pub fn with_scalars_applied(&mut self, x: Scaled<'a>) -> Result<Scaled<'a>> {
        self.on_diagonals(vec![x], |this, mut x| {
            let legs = x[0].legs.clone();
            Ok(Scaled::of(this.materialize(x.remove(0))?, legs))
        })
    }

    fn add(&mut self, terms: Vec<Scaled<'a>>) -> Result<Value> {
        let mut dtype = self.precision;
        for term in &terms {
            let values = term.scale.into_iter().chain(term.tensor.as_ref().map(|tensor| tensor.value));
            dtype = values.fold(dtype, |dtype, value| dtype.promote(self.scope.builder.ty(value).dtype));
            dtype = dtype.raise(term.coefficient.dtype().kind());
        }
        let open = terms[0].open();
        let ty = Type { dtype, shape: terms[0].legs.values().map(|leg| leg.extent).collect() };
        let mut lowered = Vec::new();
        // `0 * C` on the right of `C = …` does not read C, which may hold anything.
        for term in terms.into_iter().filter(|term| !(term.is_target && term.coefficient.is(0))) {
            lowered.push(self.term(term, dtype)?);
        }
        Ok(if lowered.is_empty() {
            self.builder().constant(Number::ZERO, ty)
        } else {
            self.builder().add(lowered, &open)
        })
    }

    fn term(&mut self, x: Scaled<'a>, dtype: DType) -> Result<Term> {
        let Scaled { coefficient, is_target: strong_zero, .. } = x;
        if !dtype.holds(coefficient) {
            return Err(Diagnostic::new(format!("{coefficient} does not fit in {dtype}"))
                .at(&self.statement.value.span));
        }
        let builder = self.builder();
        let scale = x.scale.map(|scale| builder.convert(scale, dtype));
        let mut term = match (x.tensor, scale) {
            (Some(tensor), _) => {
                let factor = Factor { value: builder.convert(tensor.value, dtype), ..tensor };
                Term {
                    coefficient,
                    scale: scale.map(|value| Scale { value, strong_zero }),
                    factor: self.dense(factor),
                }
            }
            (None, Some(scale)) => Term { coefficient, ..Factor::plain(scale, 0).into() },
            (None, None) => Factor::plain(builder.constant(coefficient, Type::new(dtype, &[])), 0).into(),
        };
        // Each step brings the value nearer to the result, so none leaves the range before it.
        while dtype.real().working() == DType::F32
            && !dtype.is_in_range(term.coefficient)
            && DType::F64.is_in_range(term.coefficient)
        {
            let step =
                Number::Real(if term.coefficient.complex().norm() > 1.0 { STEP } else { STEP.recip() });
            let (labels, builder) = (term.factor.labels.clone(), self.builder());
            let rest = term.coefficient / step;
            let value = builder.add(vec![Term { coefficient: step, ..term }], &labels);
            term = Term { coefficient: rest, ..Factor { value, labels, conj: false }.into() };
        }
        Ok(term)
    }
}

/// The labels of a dense tensor, in the order of its axes. Only a matrix has sides of its own for an adjoint to exchange.
fn matrix_order<'i>(indices: &'i Indices, name: &str) -> Result<Cow<'i, Indices>> {
    let rank = indices.labels.len();
    if indices.is_adjoint && indices.split.is_none() && rank > 2 {
        let help = "`U'[a; b c]` is `conj(U[b c; a])`; for the conjugate alone, write `conj(U[a b c])`";
        return Err(Diagnostic::new("the adjoint of a tensor needs a `;` among its labels")
            .note(&indices.span, format!("{} is dense, and has no sides of its own", quoted(name)))
            .help(help));
    }
    Ok(indices.for_codomain(rank / 2))
}

/// The operands of an einsum string go by their positions.
pub(super) fn quoted(name: &str) -> String {
    if name.parse::<usize>().is_ok() { format!("operand {name}") } else { format!("`{name}`") }
}
