//! Errors that point into the source.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::Span;

/// What is wrong, where, and what to do about it.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    /// One line that names the cause.
    pub message: String,
    /// The places involved, each with a note that may be empty. The first is the culprit.
    pub marks: Vec<(Span, String)>,
    /// A way to mend it.
    pub help: Option<String>,
}

impl Diagnostic {
    /// A diagnostic with no marks yet.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), marks: Vec::new(), help: None }
    }

    /// Underlines `span`.
    pub fn at(self, span: &Span) -> Self {
        self.note(span, "")
    }

    /// Underlines `span` and writes `note` beside it.
    pub fn note(mut self, span: &Span, note: impl Into<String>) -> Self {
        self.marks.push((span.clone(), note.into()));
        self
    }

    /// Adds advice.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// The message, then the lines of `source` with the marks under them. `path` names the source's file.
    pub fn render(&self, source: &str, path: Option<&str>) -> String {
        let marks = self.marks.iter().enumerate().map(|(i, (span, note))| {
            let kind = if i == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
            kind.span(span.clone()).label((!note.is_empty()).then_some(note))
        });
        let snippet = (!self.marks.is_empty()).then(|| Snippet::source(source).path(path).annotations(marks));
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        let report = Level::ERROR.no_name().primary_title(&self.message).elements(snippet).elements(help);
        Renderer::plain().render(&[report])
    }
}
