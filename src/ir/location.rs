//! Where in the source an operation comes from. Each pass gives what it makes the location of what it has read.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use tensorhlo_grammar::Span;

/// The text of a program.
#[derive(Debug)]
pub(crate) struct Source {
    pub text: String,
    pub file: Option<String>,
    line_starts: OnceLock<Vec<usize>>,
}

/// Some words of a source: the labels that a step sums or else keeps, or the name of a target or a factorization.
#[derive(Clone, Debug, Default)]
pub(crate) struct Location(Option<Arc<Words>>);

type Words = (Arc<Source>, SmallVec<[Span; 2]>);

impl Source {
    pub fn new(text: &str, file: Option<String>) -> Arc<Self> {
        Arc::new(Self { text: text.into(), file, line_starts: OnceLock::new() })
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
    /// Each word, with its file, line and column.
    pub fn words(&self) -> impl Iterator<Item = (&str, Option<&str>, [usize; 2])> {
        self.0.iter().map(Arc::as_ref).flat_map(|(source, spans)| {
            spans.iter().map(|span| {
                (&source.text[span.clone()], source.file.as_deref(), source.line_and_column(span.start))
            })
        })
    }
}
