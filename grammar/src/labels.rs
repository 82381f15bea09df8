//! The label rules: which labels are summed, and where.
//!
//! A *term* is a product, with the brackets inside it. A sum, a divisor and a function count as one factor of
//! it, whose own terms have labels of their own. A *kept* label is one on the left side or named by an
//! enclosing `sum(…)`: it may occur any number of times. Any other label is summed if it occurs twice in
//! its term, and handed to the enclosing term if it occurs once.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use crate::Diagnostic;
use crate::ast::*;

type Result<T> = std::result::Result<T, Diagnostic>;

/// The occurrences of each label in a term.
type Uses = BTreeMap<LabelId, Vec<Span>>;

/// Checks the labels of a statement, and fills in [`Expr::open`] throughout.
pub(crate) fn resolve(statement: &mut Statement) -> Result<()> {
    let left = statement.indices.as_ref().map_or(&[][..], |indices| &indices.labels);
    let mut rules = Rules { names: &statement.label_names, kept: Vec::new() };
    for label in left {
        if let Some(first) = left.iter().find(|other| other.id == label.id && other.span != label.span) {
            let message = format!("label `{}` stands twice on the left", rules.names[label.id]);
            return Err(Diagnostic::new(message).at(&first.span).at(&label.span));
        }
        rules.kept.push(label.id);
    }
    if let Some(open) = statement.order.iter().flatten().find(|label| rules.kept.contains(&label.id)) {
        let message = format!("`order` names `{}`, which is not summed", rules.names[open.id]);
        return Err(Diagnostic::new(message).at(&open.span));
    }
    rules.scope(&mut statement.value, Some(left))
}

/// As [`resolve`], where the labels that occur once are open too, as are those that are `kept`.
pub(crate) fn resolve_open(expr: &mut Expr, names: &IndexSet<String>, kept: &[LabelId]) -> Result<()> {
    Rules { names, kept: kept.into() }.scope(expr, None)
}

struct Rules<'a> {
    names: &'a IndexSet<String>,
    kept: Vec<LabelId>,
}

impl Rules<'_> {
    /// Resolves the terms of `expr`. `left` is given for a statement's whole right side.
    fn scope(&mut self, expr: &mut Expr, left: Option<&[Label]>) -> Result<()> {
        let terms = expr.terms_mut();
        let mut all_uses = Vec::new();
        for term in terms.iter_mut() {
            self.factors(term)?;
            all_uses.push(uses(term));
        }
        let everywhere = |id: &LabelId| all_uses.iter().all(|uses| uses.contains_key(id));
        let shared: Vec<LabelId> = self.kept.iter().copied().filter(everywhere).collect();
        for (term, uses) in terms.iter().zip(&all_uses) {
            if let Some(label) = left.into_iter().flatten().find(|label| !uses.contains_key(&label.id)) {
                return Err(self.missing_from_sum(label, term, uses, left.map_or(0, <[Label]>::len)));
            }
        }
        for (term, uses) in terms.iter_mut().zip(&all_uses) {
            for (id, spans) in uses.iter().filter(|(id, _)| !shared.contains(id)) {
                if spans.len() > 2 || (spans.len() == 1 && left.is_some()) {
                    return Err(self.miscounted(*id, spans));
                }
            }
            narrow(term, &|id| shared.contains(&id) || uses[&id].len() == 1);
        }
        for term in &terms[1..] {
            for (has, lacks) in [(&terms[0], term), (term, &terms[0])] {
                if let Some(label) = has.open.iter().find(|l| lacks.open.iter().all(|other| other.id != l.id))
                {
                    return Err(self.missing_from_sum(label, lacks, &uses(lacks), has.open.len()));
                }
            }
        }
        let open = terms[0].open.clone();
        expr.open = open;
        Ok(())
    }

    /// Resolves the scopes inside one term.
    fn factors(&mut self, expr: &mut Expr) -> Result<()> {
        match &mut expr.kind {
            ExprKind::Literal(_) | ExprKind::Scalar(_) | ExprKind::Tensor(..) => {}
            ExprKind::Conj(inner) | ExprKind::Negate(inner) => self.factors(inner)?,
            ExprKind::Product(factors) => factors.iter_mut().try_for_each(|factor| self.factors(factor))?,
            ExprKind::Sum(_) => self.scope(expr, None)?,
            ExprKind::Call(_, inner) => {
                self.scope(inner, None)?;
                expr.open = inner.open.clone();
            }
            ExprKind::Power(parts) => {
                self.scope(&mut parts[0], None)?;
                self.closed(&mut parts[1])?;
                expr.open = parts[0].open.clone();
            }
            ExprKind::Closed(inner) => self.closed(inner)?,
            ExprKind::OuterSum(terms) => {
                terms.iter_mut().try_for_each(|term| self.scope(term, None))?;
                expr.open = terms.iter().flat_map(|term| term.open.clone()).collect();
                expr.open.sort_by_key(|label| label.id);
                expr.open.dedup_by_key(|label| label.id);
            }
            ExprKind::Antisym(pairs, body) => {
                self.scope_keeping(pairs.as_flattened(), body)?;
                expr.open = body.open.clone();
            }
            ExprKind::SumOver(bound, body) => {
                self.scope_keeping(bound, body)?;
                let free = body.open.iter().map(|label| label.id);
                let free: Vec<LabelId> =
                    free.filter(|id| bound.iter().all(|label| label.id != *id)).collect();
                narrow(body, &|id| free.contains(&id));
                expr.open = body.open.clone();
            }
        }
        Ok(())
    }

    /// Resolves `body`, which must leave all of `labels` open.
    fn scope_keeping(&mut self, labels: &[Label], body: &mut Expr) -> Result<()> {
        let outer = self.kept.len();
        self.kept.extend(labels.iter().map(|label| label.id));
        self.scope(body, None)?;
        self.kept.truncate(outer);
        let absent = labels.iter().find(|label| body.open.iter().all(|open| open.id != label.id));
        absent.map_or(Ok(()), |label| Err(self.missing(label, body)))
    }

    /// Resolves a scalar that sees no label from outside.
    fn closed(&mut self, expr: &mut Expr) -> Result<()> {
        Rules { names: self.names, kept: Vec::new() }.scope(expr, Some(&[]))
    }

    fn missing(&self, label: &Label, term: &Expr) -> Diagnostic {
        let name = &self.names[label.id];
        Diagnostic::new(format!("label `{name}` is missing from a term"))
            .at(&label.span)
            .note(&term.span, format!("no open `{name}` here"))
            .help("every term needs the same open labels; only `outersum(…)` broadcasts")
    }

    /// As [`Rules::missing`], for a sum with `rank` open labels. A scalar beside a matrix has two likely meanings.
    fn missing_from_sum(&self, label: &Label, term: &Expr, uses: &Uses, rank: usize) -> Diagnostic {
        let fault = self.missing(label, term);
        if rank != 2 || !uses.is_empty() {
            return fault;
        }
        fault.help(
            "to add a scalar `c` to every element of a dense matrix, write `outersum(A[k,l] + c)`;\n\
             to add it only to the diagonal of a diagonal tensor, write `S[k,l] + c*S[k,l]^0`",
        )
    }

    fn miscounted(&self, id: LabelId, spans: &[Span]) -> Diagnostic {
        let name = &self.names[id];
        let times = if spans.len() == 1 { "once".into() } else { format!("{} times", spans.len()) };
        let message = format!("label `{name}` occurs {times} in its term, but a summed label occurs twice");
        let help = format!("to sum over it, write `sum({name}; …)`; to keep it, put it on the left");
        spans.iter().rev().fold(Diagnostic::new(message), Diagnostic::at).help(help)
    }
}

/// The label occurrences that the term around `expr` sees.
fn uses(expr: &Expr) -> Uses {
    fn gather(expr: &Expr, uses: &mut Uses) {
        let labels = match &expr.kind {
            ExprKind::Conj(_) | ExprKind::Negate(_) | ExprKind::Product(_) => {
                return expr.children().iter().for_each(|child| gather(child, uses));
            }
            ExprKind::Tensor(_, indices) => &indices.labels,
            _ => &expr.open,
        };
        labels.iter().for_each(|label| uses.entry(label.id).or_default().push(label.span.clone()));
    }
    let mut uses = Uses::new();
    gather(expr, &mut uses);
    uses
}

/// Leaves open the labels that are `needed` outside `expr`, and sums each other one as early as possible.
pub(crate) fn narrow(expr: &mut Expr, needed: &dyn Fn(LabelId) -> bool) {
    let inside = uses(expr);
    match &mut expr.kind {
        ExprKind::Conj(inner) | ExprKind::Negate(inner) | ExprKind::SumOver(_, inner) => {
            let open = |id| inside.contains_key(&id) && needed(id);
            narrow(inner, &open);
        }
        ExprKind::Product(factors) => {
            for factor in factors {
                let own = uses(factor);
                narrow(factor, &|id| needed(id) || own[&id].len() < inside[&id].len());
            }
        }
        _ => {}
    }
    let open = inside.into_iter().filter(|(id, _)| needed(*id));
    expr.open = open.map(|(id, mut spans)| Label { id, span: spans.swap_remove(0) }).collect();
}
