//! Block comments, `#= … =#`, which nest as in Julia. They are taken out before the grammar sees the text.

use std::borrow::Cow;

use super::Result;
use crate::Diagnostic;

const OPEN: &[u8] = b"#=";
const CLOSE: &[u8] = b"=#";

/// `text` with a space for each byte of a block comment, so that everything else keeps its position.
pub(super) fn blank(text: &str) -> Result<Cow<'_, str>> {
    if !text.contains("#=") {
        return Ok(Cow::Borrowed(text));
    }
    let bytes = text.as_bytes();
    let ends = comment_ends(bytes);
    // The position of the next of `stops`, or else the end of the line.
    let next = |from: usize, stops: &[char]| {
        let is_stop = |character| matches!(character, '\n' | '\r') || stops.contains(&character);
        text[from..].find(is_stop).map_or(text.len(), |offset| from + offset)
    };
    let mut blanked = String::with_capacity(text.len());
    let mut at = 0;
    while at < bytes.len() {
        if bytes[at..].starts_with(OPEN) {
            let end = match ends[at + OPEN.len()] {
                Some(end) => end as usize,
                None if starts_line(text, at) && is_ruled(&text[at..next(at, &[])]) => next(at, &[]),
                None => return Err(never_closed(at)),
            };
            blanked.extend(std::iter::repeat_n(' ', end - at));
            at = end;
        } else {
            // Neither a line comment nor a name in backquotes can open a block comment.
            let end = match bytes[at] {
                b'#' => next(at, &[]),
                b'`' => text.len().min(next(at + 1, &['`']) + 1),
                _ => text[at..].find(['#', '`']).map_or(text.len(), |offset| at + offset),
            };
            blanked.push_str(&text[at..end]);
            at = end;
        }
    }
    Ok(Cow::Owned(blanked))
}

fn starts_line(text: &str, at: usize) -> bool {
    let before = text[..at].trim_end_matches([' ', '\t']);
    before.is_empty() || before.ends_with(['\n', '\r'])
}

/// True for a rule such as `#======` and a banner such as `#=== Title ===`, which need nothing to close them.
fn is_ruled(line: &str) -> bool {
    let Some(rest) = line.trim_end().strip_prefix("#==") else { return false };
    rest.ends_with("==") || rest.chars().all(|character| matches!(character, '#' | '='))
}

/// For each position, the end of a block comment whose body starts there, if it has an end.
///
/// Each entry follows from later ones, so the time is linear however many comments are nested or left open.
fn comment_ends(bytes: &[u8]) -> Vec<Option<u32>> {
    let mut ends = vec![None; bytes.len() + 1];
    for at in (0..bytes.len()).rev() {
        ends[at] = if bytes[at..].starts_with(CLOSE) {
            Some((at + CLOSE.len()) as u32)
        } else if bytes[at..].starts_with(OPEN) {
            ends[at + OPEN.len()].and_then(|after_inner| ends[after_inner as usize])
        } else {
            ends[at + 1]
        };
    }
    ends
}

fn never_closed(at: usize) -> Diagnostic {
    Diagnostic::new("this `#=` comment is never closed")
        .at(&(at..at + OPEN.len()))
        .help("end it with `=#`; each `#=` inside it needs a `=#` of its own")
}
