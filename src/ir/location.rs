//! Where in the source an operation comes from. Each pass gives what it makes the location of what it has read.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use tensorhlo_grammar::Span;
use tensorhlo_linalg::Routine;

/// An error shows at most this many characters of a statement.
const MOST_SHOWN: usize = 200;

/// The text of a program.
#[derive(Debug)]
pub(crate) struct Source {
    pub text: String,
    pub file: Option<String>,
    /// The statements that an error names if one of their matrix routines fails, in order.
    statements: Vec<Span>,
    line_starts: OnceLock<Vec<usize>>,
}

/// Some words of a source: the labels that a step sums or else keeps, or the name of a target or a factorization.
#[derive(Clone, Debug, Default)]
pub(crate) struct Location(Option<Arc<Words>>);

/// A matrix routine and where it is called, for an error that comes only when a device has run it.
pub(crate) struct RoutineCall {
    pub routine: Routine,
    pub location: Location,
}

type Words = (Arc<Source>, SmallVec<[Span; 2]>);

impl Source {
    pub fn new(text: &str, file: Option<String>, statements: Vec<Span>) -> Arc<Self> {
        Arc::new(Self { text: text.into(), file, statements, line_starts: OnceLock::new() })
    }

    pub fn at(self: &Arc<Self>, spans: impl IntoIterator<Item = Span>) -> Location {
        Location(Some(Arc::new((self.clone(), spans.into_iter().collect()))))
    }

    /// Both count from 1, and the column is in bytes.
    fn line_and_column(&self, at: usize) -> [usize; 2] {
        let after_breaks = self.text.match_indices('\n').map(|(end, _)| end + 1);
        let starts = self.line_starts.get_or_init(|| [0].into_iter().chain(after_breaks).collect());
        let line = starts.partition_point(|start| *start <= at);
        [line, at - starts[line - 1] + 1]
    }
}

impl Location {
    /// The end of the message for a routine that fails here: the line and the text of its factorization. It is empty
    /// where the user has written none.
    pub fn statement(&self) -> String {
        let Some((source, spans)) = self.0.as_deref() else { return String::new() };
        let enclosing = spans.first().and_then(|word| {
            let next = source.statements.partition_point(|statement| statement.end <= word.start);
            source.statements.get(next).filter(|statement| statement.contains(&word.start))
        });
        let Some(statement) = enclosing else { return String::new() };
        let [line, _] = source.line_and_column(statement.start);
        let mut text = Vec::from_iter(source.text[statement.clone()].split_whitespace()).join(" ");
        if let Some((end, _)) = text.char_indices().nth(MOST_SHOWN) {
            text.replace_range(end.., "…");
        }
        format!("\n --> line {line}: {text}")
    }

    /// Each word, with its file, line and column.
    pub fn words(&self) -> impl Iterator<Item = (&str, Option<&str>, [usize; 2])> {
        self.0.iter().map(Arc::as_ref).flat_map(|(source, spans)| {
            spans.iter().map(|span| {
                (&source.text[span.clone()], source.file.as_deref(), source.line_and_column(span.start))
            })
        })
    }
}
