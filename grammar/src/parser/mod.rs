//! Text to syntax tree: programs and statements.

mod comments;
mod errors;
mod expression;
mod factorization;
mod numbers;

use indexmap::IndexSet;
use pest::Parser as _;
use pest::iterators::Pairs;
use unicode_normalization::UnicodeNormalization;

use self::expression::Reader;
use crate::ast::*;
use crate::{Diagnostic, crossings, labels, limits};

#[derive(pest_derive::Parser)]
#[grammar = "notation.pest"]
struct Notation;

type Pair<'a> = pest::iterators::Pair<'a, Rule>;
type Result<T> = std::result::Result<T, Diagnostic>;

/// The Julia macros whose statements mean the same here.
const MACROS: [&str; 9] = [
    "tensor",
    "tensoropt",
    "tensoropt_verbose",
    "autoopt",
    "planar",
    "plansor",
    "mtensor",
    "cutensor",
    "butensor",
];

/// What the macros and options before a statement, or before its block, say.
#[derive(Clone, Default)]
struct Settings<'a> {
    mode: Mode,
    in_block: bool,
    order: Option<Pair<'a>>,
}

/// Parses a program and checks its labels.
pub fn parse(text: &str) -> Result<Program> {
    limits::check_source(text)?;
    let text = &*comments::blank(text)?;
    errors::check_text(text)?;
    let pairs = Notation::parse(Rule::program, text).map_err(|error| errors::syntax_error(text, error))?;
    errors::check_tree(pairs.clone())?;
    let mut program = Program { items: Vec::new(), returns: Vec::new(), constants: constants(&pairs) };
    let mut blocks: Vec<(Span, Settings)> = Vec::new();
    let mut has_returned = false;
    for pair in pairs.flat_map(Pair::into_inner) {
        match pair.as_rule() {
            Rule::EOI => {}
            Rule::kw_end => drop(
                blocks.pop().ok_or_else(|| Diagnostic::new("this `end` has no `begin`").at(&span(&pair)))?,
            ),
            _ if has_returned && !program.returns.is_empty() => {
                return Err(Diagnostic::new("nothing may follow `return`").at(&span(&pair)));
            }
            Rule::kw_return => has_returned = true,
            Rule::returns => {
                (has_returned, program.returns) = (true, only(pair, Rule::name).map(name).collect())
            }
            _ => {
                let item = line(pair, &mut blocks)?;
                program.returns.extend(item.targets().into_iter().filter(|_| has_returned).cloned());
                program.items.push(item);
            }
        }
    }
    if let Some((begin, _)) = blocks.pop() {
        return Err(Diagnostic::new("this `begin` has no `end`").at(&begin));
    }
    let mut returned = IndexSet::new();
    if let Some(again) = program.returns.iter().find(|name| !returned.insert(&name.text)) {
        return Err(Diagnostic::new(format!("`{}` is returned twice", again.text)).at(&again.span));
    }
    Ok(program)
}

/// The form in which names are compared. An accent may be typed as one character or as two, and spaces
/// inside brackets do not count.
pub fn normalize(name: &str) -> String {
    let mut depth = 0i32;
    let counts = |character: &char| {
        depth += i32::from("([".contains(*character)) - i32::from(")]".contains(*character));
        depth <= 0 || !character.is_whitespace()
    };
    name.nfc().filter(counts).collect()
}

/// True for a name that stands for a number, such as `im`.
pub fn is_constant(name: &str) -> bool {
    numbers::constant(name).is_some()
}

/// The names that are read as numbers.
fn constants(pairs: &Pairs<Rule>) -> Vec<Name> {
    let constant = |pair: Pair| match pair.as_rule() {
        Rule::operand if only(pair.clone(), Rule::indices).next().is_none() => {
            only(pair, Rule::name).find(|word| is_constant(word.as_str())).map(name)
        }
        Rule::keyword => only(pair, Rule::sum)
            .flat_map(|value| value.into_inner().flatten())
            .find(|word| word.as_rule() == Rule::name && numbers::setting_constant(word.as_str()).is_some())
            .map(name),
        _ => None,
    };
    pairs.clone().flatten().filter_map(constant).collect()
}

/// A scalar cannot be named as a constant is, since every later use would read the constant.
fn check_scalar_name(word: &Pair) -> Result<()> {
    if is_constant(word.as_str()) {
        let message = format!("`{}` is a constant and cannot be assigned", word.as_str());
        return Err(Diagnostic::new(message).at(&span(word)));
    }
    Ok(())
}

fn line<'a>(pair: Pair<'a>, blocks: &mut Vec<(Span, Settings<'a>)>) -> Result<Item> {
    let mut settings = blocks.last().map(|(_, settings)| settings.clone()).unwrap_or_default();
    let (mut captured, mut body) = (None, None);
    for part in pair.into_inner() {
        let (at, first) = (span(&part), part.clone().into_inner().next());
        match (part.as_rule(), first) {
            (Rule::macro_name, Some(word)) if MACROS.contains(&word.as_str()) => {
                settings.mode = match word.as_str() {
                    "planar" => Mode::Planar,
                    "plansor" => Mode::Plansor,
                    _ => settings.mode,
                }
            }
            (Rule::macro_name, _) => {
                return Err(Diagnostic::new(format!("unknown macro `{}`", part.as_str())).at(&at));
            }
            (Rule::known_option, Some(option)) if option.as_str() == "order" => {
                let malformed =
                    || Diagnostic::new("`order` takes a list of labels, such as `order=(k, l)`").at(&at);
                settings.order = Some(only(part, Rule::tuple).next().ok_or_else(malformed)?);
            }
            (Rule::other_option, Some(option)) => {
                let help = "the options are order, opt, backend, allocator, contractcheck and costcheck";
                return Err(Diagnostic::new(format!("unknown option `{}`", option.as_str()))
                    .at(&span(&option))
                    .help(help));
            }
            (Rule::kw_begin, _) => {
                settings.in_block = true;
                blocks.push((at, settings.clone()));
            }
            (Rule::capture, Some(target)) => captured = Some(target),
            (Rule::statement, _) => body = Some(part),
            (Rule::factorization, _) => return factorization::read(part, &settings).map(Item::Factorization),
            // The real sizes are known here, so a table of costs has nothing to add.
            _ => {}
        }
    }
    statement(body.expect("a line has a statement"), captured, &settings).map(Item::Statement)
}

/// `captured` is the `e` of `e = @tensor …`.
fn statement(pair: Pair, captured: Option<Pair>, settings: &Settings) -> Result<Statement> {
    let mut reader = Reader::default();
    let (mut at, mut target, mut indices, mut assign) = (span(&pair), None, None, Assign::Define);
    let mut parts = pair.into_inner();
    let value = parts.next_back().expect("a statement ends in its value");
    if let (Some(left), Some(operator)) = (parts.next(), parts.next()) {
        at = span(&left);
        for part in left.into_inner() {
            match part.as_rule() {
                Rule::name => target = Some(part),
                Rule::inferred => indices = Some(reader.negative_labels(&value, span(&part))),
                _ => indices = Some(reader.indices(part)),
            }
        }
        assign = match operator.as_str().chars().next() {
            Some(':' | '≔') => Assign::Define,
            Some('=') if indices.is_none() || target.is_none() => Assign::Define,
            Some('=') => Assign::Overwrite,
            Some('+') => Assign::Add,
            _ => Assign::Subtract,
        };
        if target.is_none() && assign != Assign::Define {
            return Err(Diagnostic::new("there is no tensor to add to").note(&at, "name it here"));
        }
    }
    let target = target.or(captured);
    if indices.as_ref().is_none_or(|indices| indices.labels.is_empty()) {
        target.iter().try_for_each(check_scalar_name)?;
    }
    let target = target.map_or(Name { text: UNNAMED.into(), span: at }, name);
    let value = reader.expr(value)?;
    let known = reader.label_names.len();
    let order = settings.order.clone().map(|order| reader.labels(order));
    // A block's order also names the labels of its other statements.
    if let Some(stray) = order.iter().flatten().find(|label| label.id >= known && !settings.in_block) {
        return Err(Diagnostic::new("`order` names a label that the statement does not have").at(&stray.span));
    }
    let mut statement = Statement {
        target,
        indices,
        assign,
        value,
        crossed: None,
        mode: settings.mode,
        order,
        label_names: reader.label_names,
    };
    labels::resolve(&mut statement)?;
    crossings::set_aside(&mut statement)?;
    Ok(statement)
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
