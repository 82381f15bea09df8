//! What is said about text that does not parse, or is past the limits.

use indexmap::IndexSet;
use pest::Token;
use pest::error::{ErrorVariant, InputLocation};

use pest::iterators::Pairs;

use super::{Result, Rule, expression};
use crate::limits::{self, MAX_NESTING, MAX_RANK, MAX_TENSORS};
use crate::{Diagnostic, Span};

/// Before parsing, which would otherwise be the first to run out of stack.
pub(super) fn check_text(text: &str) -> Result<()> {
    let (mut depth, mut comment, mut quoted) = (0usize, false, false);
    for (at, character) in text.char_indices() {
        match character {
            '\n' | '\r' => (comment, quoted) = (false, false),
            _ if comment => {}
            '`' => quoted = !quoted,
            _ if quoted => {}
            '#' => comment = true,
            '(' | '[' | '{' if depth == MAX_NESTING => return Err(limits::too_deep(at..at + 1)),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Before anything recurses over the tree.
pub(super) fn check_tree(pairs: Pairs<Rule>) -> Result<()> {
    let (mut depth, mut tensors, mut labels) = (0, 0, None);
    for token in pairs.tokens() {
        let (Token::Start { pos, .. } | Token::End { pos, .. }) = &token;
        let at = pos.pos()..pos.pos();
        match token {
            Token::Start { rule: Rule::sum | Rule::power, .. } if depth > MAX_NESTING => {
                return Err(limits::too_deep(at));
            }
            Token::Start { rule: Rule::sum | Rule::power, .. } => depth += 1,
            Token::End { rule: Rule::sum | Rule::power, .. } => depth -= 1,
            Token::Start { rule: Rule::operand, .. } if tensors == MAX_TENSORS => {
                return Err(limits::too_many_tensors(at));
            }
            Token::Start { rule: Rule::operand, .. } => tensors += 1,
            Token::Start { rule: Rule::indices, .. } => labels = Some(0),
            Token::End { rule: Rule::indices, .. } => labels = None,
            Token::Start { rule: Rule::label, .. } if labels == Some(MAX_RANK) => {
                return Err(limits::too_many_labels(at));
            }
            Token::Start { rule: Rule::label, .. } => labels = labels.map(|count| count + 1),
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn syntax_error(text: &str, error: pest::error::Error<Rule>) -> Diagnostic {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    let rules = match &error.variant {
        ErrorVariant::ParsingError { positives, .. } => positives.as_slice(),
        ErrorVariant::CustomError { message } => return Diagnostic::new(message).at(&(at..at)),
    };
    let expected: IndexSet<&str> = rules.iter().filter_map(describe).collect();
    let expected = Vec::from_iter(expected).join(" or ");
    let line = text[..at].rfind('\n').map_or(0, |end| end + 1);
    if let Some(start) = text[line..].lines().next().and_then(|rest| Some(line + rest.find("@notensor")?)) {
        let help = "compute the value beforehand, and pass it as an operand";
        return Diagnostic::new("`@notensor` holds Julia code, which cannot run here")
            .at(&(start..start + "@notensor".len()))
            .help(help);
    }
    if let Some(called) =
        enclosing_call(text, at).filter(|called| !expression::is_known(&text[called.clone()]))
    {
        return expression::unknown_function(&text[called.clone()], &called);
    }
    let (found, span) = match text[at..].chars().next() {
        None => ("the end of the program".into(), text.trim_end().len()..text.trim_end().len()),
        Some('\n' | '\r') => ("the end of the line".into(), at..at),
        Some(other) => (
            format!(
                "`{}`",
                if other.is_ascii_graphic() { other.into() } else { other.escape_debug().to_string() }
            ),
            at..at + other.len_utf8(),
        ),
    };
    let expected = if expected.is_empty() { "a statement" } else { &expected };
    Diagnostic::new(format!("expected {expected}, found {found}")).at(&span)
}

/// The word before the innermost bracket that is open at `at`, if that is a round one and follows a plain word.
fn enclosing_call(text: &str, at: usize) -> Option<Span> {
    let line_start = text[..at].rfind(['\n', '\r']).map_or(0, |end| end + 1);
    let mut depth = 0;
    let is_unclosed = |(_, character): &(usize, char)| {
        depth += i32::from(")]".contains(*character)) - i32::from("([".contains(*character));
        depth < 0
    };
    let (offset, bracket) = text[line_start..at].char_indices().rev().find(is_unclosed)?;
    let end = line_start + offset;
    let before = text[..end].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
    let word = text[before.len()..end].trim_start_matches(char::is_numeric);
    let is_call = bracket == '(' && !["", "return"].contains(&word) && !before.ends_with(['@', '.']);
    is_call.then(|| end - word.len()..end)
}

/// `None` for what may follow almost anything, and would only lengthen the message.
fn describe(rule: &Rule) -> Option<&'static str> {
    Some(match rule {
        Rule::program
        | Rule::line
        | Rule::factorization
        | Rule::statement
        | Rule::target
        | Rule::returns
        | Rule::kw_return => "a statement",
        Rule::assign => "an assignment",
        Rule::plus | Rule::minus | Rule::times | Rule::divide | Rule::under | Rule::power => "an operator",
        Rule::indices => "`[`",
        Rule::label | Rule::labels => "a label",
        Rule::semicolon => "`;`",
        Rule::close_paren => "`)`",
        Rule::close_bracket => "`]`",
        Rule::keyword => "a setting, such as `rank=8`",
        Rule::EOI => "the end of the statement",
        Rule::known_option | Rule::option_name => "an option",
        Rule::factor | Rule::product | Rule::sum | Rule::operand | Rule::number | Rule::name => {
            "a tensor or a number"
        }
        _ => return None,
    })
}
