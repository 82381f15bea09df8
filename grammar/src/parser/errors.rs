//! What is said about text that does not parse.

use indexmap::IndexSet;
use pest::error::{ErrorVariant, InputLocation};

use super::{Result, Rule};
use crate::Diagnostic;

/// Every pass recurses over brackets, so their depth is bounded to protect the stack.
const MAX_NESTING: usize = 64;

pub(super) fn check_nesting(text: &str) -> Result<()> {
    let (mut depth, mut comment, mut quoted) = (0usize, false, false);
    for (at, character) in text.char_indices() {
        match character {
            '\n' | '\r' => (comment, quoted) = (false, false),
            _ if comment => {}
            '`' => quoted = !quoted,
            _ if quoted => {}
            '#' => comment = true,
            '(' | '[' | '{' if depth == MAX_NESTING => {
                let message = format!("brackets are nested more than {MAX_NESTING} deep");
                return Err(Diagnostic::new(message).at(&(at..at + 1)));
            }
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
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
