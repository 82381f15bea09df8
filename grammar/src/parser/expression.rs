//! Text to syntax tree: expressions and labels.

use indexmap::IndexSet;

use super::numbers::{DASHES, constant, foreign_exponent, number};
use super::{Pair, Result, Rule, name, normalize, span};
use crate::ast::*;
use crate::{Diagnostic, Method};

/// Reads the parts of one statement, and numbers its labels.
#[derive(Default)]
pub(super) struct Reader {
    pub label_names: IndexSet<String>,
}

/// The parts of `pair`, without its punctuation.
fn parts_of(pair: Pair<'_>) -> impl Iterator<Item = Pair<'_>> {
    pair.into_inner().filter(|part| !matches!(part.as_rule(), Rule::close_paren | Rule::semicolon))
}

fn wrap(kind: impl FnOnce(Box<Expr>) -> ExprKind, expr: Expr) -> Expr {
    let span = expr.span.clone();
    Expr::new(kind(Box::new(expr)), span)
}

fn reciprocal(expr: Expr) -> Expr {
    wrap(|x| ExprKind::Call(Function::Inv, x), expr)
}

impl Reader {
    pub fn expr(&mut self, pair: Pair) -> Result<Expr> {
        let whole = span(&pair);
        match pair.as_rule() {
            Rule::sum => self.chain(parts_of(pair), ExprKind::Sum, whole),
            Rule::product | Rule::factor | Rule::scaled | Rule::attached | Rule::power => {
                self.chain(parts_of(pair), ExprKind::Product, whole)
            }
            _ => self.primary(pair),
        }
    }

    /// An expression without operators of its own. This is apart from [`Reader::expr`], which recurses three times
    /// for each bracket and must take little stack.
    fn primary(&mut self, pair: Pair) -> Result<Expr> {
        let (rule, whole, text) = (pair.as_rule(), span(&pair), pair.as_str());
        let mut parts = parts_of(pair);
        let mut next = || parts.next().expect("the grammar requires this part");
        let kind = match rule {
            Rule::operand => return Ok(self.operand(parts.collect(), whole)),
            Rule::number | Rule::superscript => ExprKind::Literal(number(text, &whole)?),
            Rule::foreign => return Err(foreign_exponent(text, &whole)),
            Rule::raised => ExprKind::Power(Box::new([self.expr(next())?, self.expr(next())?])),
            Rule::rational => ExprKind::Product(vec![self.expr(next())?, reciprocal(self.expr(next())?)]),
            Rule::call => call(&next(), self.expr(next())?)?,
            Rule::bound => match (next().as_str(), self.labels(next()), Box::new(self.expr(next())?)) {
                ("sum", labels, body) => ExprKind::SumOver(labels, body),
                (_, labels, body) => ExprKind::Antisym(pairs(&labels, &whole)?, body),
            },
            _ => unreachable!("{rule:?} is not an expression"),
        };
        Ok(Expr::new(kind, whole))
    }

    /// Operands with operators between them. A chain of one operand is that operand.
    fn chain<'a>(
        &mut self,
        parts: impl Iterator<Item = Pair<'a>>,
        join: fn(Vec<Expr>) -> ExprKind,
        whole: Span,
    ) -> Result<Expr> {
        let joined = |mut operands: Vec<Expr>| match operands.len() {
            1 => operands.remove(0),
            _ => Expr::new(join(operands), whole.clone()),
        };
        let (mut operands, mut negate, mut divide) = (Vec::new(), false, false);
        let mut parts = parts.peekable();
        while let Some(part) = parts.next() {
            match part.as_rule() {
                Rule::plus | Rule::times => {}
                Rule::minus => negate = !negate,
                Rule::divide => divide = true,
                Rule::under if operands.len() == 1 => {
                    operands = vec![reciprocal(joined(operands))];
                }
                Rule::under => {
                    return Err(
                        Diagnostic::new("put all that stands before `\\` in brackets").at(&span(&part))
                    );
                }
                _ => {
                    let mut operand = self.expr(part)?;
                    if let Some(power) = parts.next_if(|part| part.as_rule() == Rule::power) {
                        let both = operand.span.start..span(&power).end;
                        operand = Expr::new(ExprKind::Power(Box::new([operand, self.expr(power)?])), both);
                    }
                    if std::mem::take(&mut negate) {
                        operand = wrap(ExprKind::Negate, operand);
                    }
                    operands.push(if std::mem::take(&mut divide) { reciprocal(operand) } else { operand });
                }
            }
        }
        Ok(joined(operands))
    }

    fn operand(&mut self, parts: Vec<Pair>, whole: Span) -> Expr {
        let (mut object, mut indices, mut conj, mut adjoint) = (None, None, false, false);
        let unwrapped = |part: Pair<'_>| part.as_rule() == Rule::wrapped;
        for part in parts
            .into_iter()
            .flat_map(|p| if unwrapped(p.clone()) { p.into_inner().collect() } else { vec![p] })
        {
            match part.as_rule() {
                Rule::name => object = Some(part),
                Rule::indices => indices = Some(self.indices(part)),
                _ => (conj, adjoint) = (!conj, adjoint ^ (part.as_str() != "conj")),
            }
        }
        let object = object.expect("an operand has a name");
        if let Some(indices) = indices.as_mut().filter(|_| adjoint) {
            swap_sides(indices);
        }
        let kind = match (indices, constant(object.as_str())) {
            (Some(indices), _) => ExprKind::Tensor(name(object), indices),
            (None, Some(literal)) => ExprKind::Literal(literal),
            (None, None) => ExprKind::Scalar(name(object)),
        };
        let operand = Expr::new(kind, whole);
        if conj { wrap(ExprKind::Conj, operand) } else { operand }
    }

    pub fn indices(&mut self, pair: Pair) -> Indices {
        let mut indices = Indices { labels: Vec::new(), split: None, is_adjoint: false, span: span(&pair) };
        for part in pair.into_inner() {
            match part.as_rule() {
                Rule::semicolon => indices.split = Some(indices.labels.len()),
                _ => indices.labels.extend(self.labels(part)),
            }
        }
        indices
    }

    /// What `[:]` stands for: the negative labels of `value`, from -1 down.
    pub fn negative_labels(&mut self, value: &Pair, span: Span) -> Indices {
        let mut numbers: Vec<i64> =
            all_labels(value.clone()).filter_map(|(text, _)| text.parse().ok()).filter(|n| *n < 0).collect();
        numbers.sort_unstable_by_key(|n| std::cmp::Reverse(*n));
        numbers.dedup();
        Indices {
            labels: numbers.iter().map(|n| self.label(n.to_string(), span.clone())).collect(),
            split: None,
            is_adjoint: false,
            span,
        }
    }

    pub fn labels(&mut self, pair: Pair) -> Vec<Label> {
        all_labels(pair).map(|(text, span)| self.label(text, span)).collect()
    }

    fn label(&mut self, text: String, span: Span) -> Label {
        Label { id: self.label_names.insert_full(text).0, span }
    }
}

/// The labels anywhere in `pair`, each in the one spelling by which it is compared.
fn all_labels(pair: Pair) -> impl Iterator<Item = (String, Span)> {
    let spelling =
        |text: &str| normalize(text).replace(DASHES, "-").replace(['′', '’'], "'").replace('″', "''");
    pair.into_inner()
        .flatten()
        .filter(|part| part.as_rule() == Rule::label)
        .map(move |part| (spelling(part.as_str()), span(&part)))
}

/// The adjoint exchanges the labels before and after the `;`. Without one, the operand decides when it is known.
fn swap_sides(indices: &mut Indices) {
    indices.is_adjoint = true;
    if let Some(written) = indices.split {
        indices.labels.rotate_left(written);
        indices.split = Some(indices.labels.len() - written);
    }
}

/// The names that take brackets, beside the [`Function`]s and the [`Method`]s.
const FORMS: [&str; 5] = ["conj", "tensorscalar", "sum", "outersum", "antisym"];

/// True for a name that the notation can call.
pub(super) fn is_known(name: &str) -> bool {
    FORMS.contains(&name) || Function::named(name).is_some() || Method::named(name).is_some()
}

pub(super) fn unknown_function(name: &str, span: &Span) -> Diagnostic {
    let help = format!(
        "the functions are {}, {};\nthe factorizations are {};\n\
         to pass the value of another as an operand, put the whole call in backquotes",
        FORMS.join(", "),
        Function::ALL.map(Function::name).join(", "),
        Method::NAMES.join(", ")
    );
    Diagnostic::new(format!("unknown function `{name}`")).at(span).help(help)
}

fn call(name: &Pair, argument: Expr) -> Result<ExprKind> {
    let function = Function::named(name.as_str());
    Ok(match (name.as_str(), function) {
        (_, Some(function)) => ExprKind::Call(function, Box::new(argument)),
        ("conj", _) => ExprKind::Conj(Box::new(argument)),
        ("tensorscalar", _) => ExprKind::Closed(Box::new(argument)),
        ("outersum", _) => ExprKind::OuterSum(match argument {
            Expr { kind: ExprKind::Sum(terms), .. } => terms,
            single => vec![single],
        }),
        (binder @ ("sum" | "antisym"), _) => {
            return Err(Diagnostic::new(format!("`{binder}` takes its labels first: `{binder}(i j; …)`"))
                .at(&span(name)));
        }
        (method, _) if Method::named(method).is_some() => {
            let help =
                "give its results names and labels, as in `Q[a,k], R[k,b] := qr(A[a,b])`, and then use those";
            return Err(Diagnostic::new(format!("`{method}` must be a whole right side"))
                .at(&span(name))
                .help(help));
        }
        (other, _) => return Err(unknown_function(other, &span(name))),
    })
}

fn pairs(labels: &[Label], whole: &Span) -> Result<Vec<[Label; 2]>> {
    match labels.as_chunks::<2>() {
        (pairs, []) if !pairs.is_empty() && pairs.iter().all(|[a, b]| a.id != b.id) => Ok(pairs.to_vec()),
        _ => {
            Err(Diagnostic::new("`antisym` takes pairs of different labels: `antisym(i j, a b; …)`")
                .at(whole))
        }
    }
}
