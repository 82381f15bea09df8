//! Text to syntax tree.

use indexmap::IndexSet;
use pest::Parser as _;
use pest::error::{ErrorVariant, InputLocation};
use unicode_normalization::UnicodeNormalization;

use crate::ast::*;
use crate::{Diagnostic, labels};

#[derive(pest_derive::Parser)]
#[grammar = "notation.pest"]
struct Notation;

type Pair<'a> = pest::iterators::Pair<'a, Rule>;
type Result<T> = std::result::Result<T, Diagnostic>;

/// Every pass recurses over brackets, so their depth is bounded to protect the stack.
const MAX_NESTING: usize = 64;

/// Parses a program and checks its labels.
pub fn parse(text: &str) -> Result<Program> {
    check_nesting(text)?;
    let pairs = Notation::parse(Rule::program, text).map_err(|error| syntax_error(text, error))?;
    let mut program = Program { statements: Vec::new(), returns: Vec::new() };
    for pair in pairs.flat_map(Pair::into_inner) {
        match pair.as_rule() {
            Rule::statement => program.statements.push(statement(pair)?),
            Rule::returns => program.returns = only(pair, Rule::name).map(name).collect(),
            _ => {}
        }
    }
    let mut returned = IndexSet::new();
    if let Some(again) = program.returns.iter().find(|name| !returned.insert(&name.text)) {
        return Err(Diagnostic::new(format!("`{}` is returned twice", again.text)).at(&again.span));
    }
    Ok(program)
}

/// The form in which names are compared: an accent may be typed as one character or as two.
pub fn normalize(name: &str) -> String {
    name.nfc().collect()
}

fn statement(pair: Pair) -> Result<Statement> {
    let mut reader = Reader::default();
    let mut target = Name { text: UNNAMED.into(), span: span(&pair) };
    let (mut named, mut indices, mut assign) = (false, None, Assign::Define);
    let mut parts = pair.into_inner();
    let value = parts.next_back().expect("a statement ends in its value");
    if let (Some(left), Some(operator)) = (parts.next(), parts.next()) {
        target.span = span(&left);
        for part in left.into_inner() {
            match part.as_rule() {
                Rule::name => (named, target) = (true, name(part)),
                _ => indices = Some(reader.indices(part)),
            }
        }
        assign = match operator.as_str().chars().next() {
            Some(':') => Assign::Define,
            Some('=') if indices.is_none() || !named => Assign::Define,
            Some('=') => Assign::Overwrite,
            Some('+') => Assign::Add,
            _ => Assign::Subtract,
        };
        if !named && assign != Assign::Define {
            return Err(Diagnostic::new("there is no tensor to add to").note(&target.span, "name it here"));
        }
        if target.text == "im" && indices.is_none() {
            return Err(Diagnostic::new("`im` is the imaginary unit and cannot be assigned").at(&target.span));
        }
    }
    let value = reader.expr(value)?;
    let mut statement = Statement { target, indices, assign, value, label_names: reader.label_names };
    labels::resolve(&mut statement)?;
    Ok(statement)
}

/// Reads the parts of one statement, and numbers its labels.
#[derive(Default)]
struct Reader {
    label_names: IndexSet<String>,
}

impl Reader {
    fn expr(&mut self, pair: Pair) -> Result<Expr> {
        let (rule, whole, text) = (pair.as_rule(), span(&pair), pair.as_str());
        let mut parts =
            pair.into_inner().filter(|p| !matches!(p.as_rule(), Rule::close_paren | Rule::semicolon));
        let mut next = || parts.next().expect("the grammar requires this part");
        let kind = match rule {
            Rule::sum => return self.chain(parts, ExprKind::Sum, whole),
            Rule::product | Rule::factor | Rule::scaled | Rule::attached => {
                return self.chain(parts, ExprKind::Product, whole);
            }
            Rule::number => ExprKind::Literal(number(text, &whole)?),
            Rule::conj => ExprKind::Conj(Box::new(self.expr(next())?)),
            Rule::sum_over => ExprKind::SumOver(self.labels(next()), Box::new(self.expr(next())?)),
            Rule::operand => match (name(next()), parts.next()) {
                (name, Some(indices)) => ExprKind::Tensor(name, self.indices(indices)),
                (name, None) if name.text == "im" => ExprKind::Literal(Literal::ImaginaryUnit),
                (name, None) => ExprKind::Scalar(name),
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
        let wrap = |kind: fn(Box<Expr>) -> ExprKind, expr: Expr| {
            let span = expr.span.clone();
            Expr::new(kind(Box::new(expr)), span)
        };
        let (mut operands, mut negate, mut divide) = (Vec::new(), false, false);
        for part in parts {
            match part.as_rule() {
                Rule::plus | Rule::times => {}
                Rule::minus => negate = !negate,
                Rule::divide => divide = true,
                _ => {
                    let mut operand = self.expr(part)?;
                    if std::mem::take(&mut negate) {
                        operand = wrap(ExprKind::Negate, operand);
                    }
                    if std::mem::take(&mut divide) {
                        operand = wrap(ExprKind::Reciprocal, operand);
                    }
                    operands.push(operand);
                }
            }
        }
        Ok(if operands.len() == 1 { operands.remove(0) } else { Expr::new(join(operands), whole) })
    }

    fn indices(&mut self, pair: Pair) -> Indices {
        let mut indices = Indices { labels: Vec::new(), split: None, span: span(&pair) };
        for part in pair.into_inner() {
            match part.as_rule() {
                Rule::labels => indices.labels.extend(self.labels(part)),
                Rule::semicolon => indices.split = Some(indices.labels.len()),
                _ => {}
            }
        }
        indices
    }

    fn labels(&mut self, pair: Pair) -> Vec<Label> {
        let label = |pair: Pair| {
            let text = normalize(pair.as_str()).replace('−', "-");
            Label { id: self.label_names.insert_full(text).0, span: span(&pair) }
        };
        only(pair, Rule::label).map(label).collect()
    }
}

fn only(pair: Pair<'_>, rule: Rule) -> impl Iterator<Item = Pair<'_>> {
    pair.into_inner().filter(move |part| part.as_rule() == rule)
}

/// A rule that ends in an optional part also takes the spaces before it; they are not marked.
fn span(pair: &Pair) -> Span {
    let start = pair.as_span().start();
    start..start + pair.as_str().trim_end().len()
}

fn name(pair: Pair) -> Name {
    Name { text: normalize(pair.as_str().trim_matches('`')), span: span(&pair) }
}

fn number(text: &str, span: &Span) -> Result<Literal> {
    let digits = text.replace('_', "");
    match (digits.parse(), digits.parse::<f64>()) {
        (Ok(integer), _) => Ok(Literal::Integer(integer)),
        (_, Ok(real)) if real.is_finite() => Ok(Literal::Real(real)),
        _ => Err(Diagnostic::new(format!("`{text}` is too large for an f64")).at(span)),
    }
}

fn check_nesting(text: &str) -> Result<()> {
    let (mut depth, mut comment, mut quoted) = (0usize, false, false);
    for (at, character) in text.char_indices() {
        match character {
            '\n' | '\r' => (comment, quoted) = (false, false),
            _ if comment => {}
            '`' => quoted = !quoted,
            _ if quoted => {}
            '#' => comment = true,
            '(' | '[' if depth == MAX_NESTING => {
                let message = format!("brackets are nested more than {MAX_NESTING} deep");
                return Err(Diagnostic::new(message).at(&(at..at + 1)));
            }
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

fn syntax_error(text: &str, error: pest::error::Error<Rule>) -> Diagnostic {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    let rules = match &error.variant {
        ErrorVariant::ParsingError { positives, .. } => positives.as_slice(),
        ErrorVariant::CustomError { message } => return Diagnostic::new(message).at(&(at..at)),
    };
    let expected: IndexSet<&str> = rules.iter().map(describe).collect();
    let expected = Vec::from_iter(expected).join(" or ");
    let (found, span) = match text[at..].chars().next() {
        None => ("the end of the program".into(), text.trim_end().len()..text.trim_end().len()),
        Some('\n' | '\r') => ("the end of the line".into(), at..at),
        Some(other) => (format!("`{}`", other.escape_debug()), at..at + other.len_utf8()),
    };
    let expected = if expected.is_empty() { "a statement" } else { &expected };
    Diagnostic::new(format!("expected {expected}, found {found}")).at(&span)
}

fn describe(rule: &Rule) -> &'static str {
    match rule {
        Rule::program | Rule::statement | Rule::target | Rule::returns | Rule::kw_return => "a statement",
        Rule::assign => "an assignment",
        Rule::plus | Rule::minus | Rule::times | Rule::divide => "an operator",
        Rule::indices => "`[`",
        Rule::label | Rule::labels => "a label",
        Rule::semicolon => "`;`",
        Rule::close_paren => "`)`",
        Rule::close_bracket => "`]`",
        Rule::EOI => "the end of the statement",
        _ => "a tensor or a number",
    }
}
