//! NumPy's einsum strings.

use indexmap::{IndexMap, IndexSet};

use crate::ast::*;
use crate::limits::{self, MAX_RANK, MAX_TENSORS};
use crate::{Diagnostic, labels};

type Result<T> = std::result::Result<T, Diagnostic>;

const ELLIPSIS: &str = "...";

/// A string such as `ik,kj->ij`. Any character but `,`, `-`, `>`, `.` and the space is a label.
#[derive(Clone, Debug)]
pub struct Einsum {
    inputs: Vec<Subscripts>,
    output: Option<Subscripts>,
    span: Span,
}

/// The labels of one operand, where one of them may be the [`ELLIPSIS`].
#[derive(Clone, Debug)]
struct Subscripts {
    labels: Vec<(String, Span)>,
    span: Span,
}

impl Einsum {
    /// Parses the string. Its meaning also depends on the shapes; see [`Einsum::program`].
    pub fn parse(text: &str) -> Result<Self> {
        limits::check_source(text)?;
        let arrow = text.find("->");
        let (mut inputs, mut start) = (Vec::new(), 0);
        for part in text[..arrow.unwrap_or(text.len())].split(',') {
            if inputs.len() == MAX_TENSORS {
                return Err(limits::too_many_tensors(start..start));
            }
            inputs.push(Subscripts::parse(text, start..start + part.len())?);
            start += part.len() + 1;
        }
        let output = arrow.map(|at| Subscripts::parse(text, at + 2..text.len())).transpose()?;
        if let Some(long) = inputs.iter().chain(&output).find(|own| own.labels.len() > MAX_RANK) {
            return Err(limits::too_many_labels(long.span.start..long.span.start));
        }
        let given: IndexSet<&str> = inputs.iter().flat_map(|s| &s.labels).map(|(name, _)| &**name).collect();
        let mut seen = IndexSet::new();
        for (name, span) in output.iter().flat_map(|s| &s.labels).filter(|(name, _)| name != ELLIPSIS) {
            if !seen.insert(name) {
                return Err(Diagnostic::new(format!("label `{name}` stands twice in the output")).at(span));
            }
            if !given.contains(&**name) {
                return Err(Diagnostic::new(format!("output label `{name}` is on no operand")).at(span));
            }
        }
        Ok(Self { inputs, output, span: 0..text.len() })
    }

    /// The program for operands of these names and shapes.
    pub fn program(&self, operands: &[(&str, &[usize])]) -> Result<Program> {
        if operands.len() != self.inputs.len() {
            let message =
                format!("the string has {} operands, but got {}", self.inputs.len(), operands.len());
            return Err(Diagnostic::new(message).at(&self.span));
        }
        let hidden = |(s, (_, shape)): (&Subscripts, &(&str, &[usize]))| s.hidden_axes(shape.len());
        let hidden: Vec<usize> = self.inputs.iter().zip(operands).map(hidden).collect();
        let widest = hidden.iter().copied().max().unwrap_or(0);
        let inputs: Vec<_> = self.inputs.iter().zip(&hidden).map(|(s, n)| s.expand(*n)).collect();
        let output = self.output.clone().unwrap_or_else(|| self.implicit_output());
        if widest > 0 && !output.has_ellipsis() {
            return Err(
                Diagnostic::new("`...` stands for some axes, so the output needs it too").at(&output.span)
            );
        }

        let mut wide = IndexSet::new();
        for (labels, (_, shape)) in inputs.iter().zip(operands) {
            wide.extend(labels.iter().zip(*shape).filter(|(_, n)| **n != 1).map(|((name, _), _)| name));
        }
        let mut label_names = IndexSet::new();
        let mut label =
            |name: String, span: &Span| Label { id: label_names.insert_full(name).0, span: span.clone() };
        let left: Vec<Label> = output.expand(widest).into_iter().map(|(name, at)| label(name, &at)).collect();
        let mut factors = Vec::new();
        for (i, (subscripts, (operand, shape))) in inputs.iter().zip(operands).enumerate() {
            // An axis of size 1 broadcasts: it gets a label of its own, and is summed away.
            let extents = |name| subscripts.iter().zip(*shape).filter(move |((other, _), _)| other == name);
            let broadcasts = |name| wide.contains(name) && extents(name).all(|(_, n)| *n == 1);
            let own = |name| if broadcasts(name) { format!("{name} of {i}") } else { String::clone(name) };
            let labels = subscripts.iter().map(|(name, at)| label(own(name), at)).collect();
            let span = self.inputs[i].span.clone();
            let name = Name { text: operand.to_string(), span: span.clone() };
            factors.push(Expr::new(
                ExprKind::Tensor(
                    name,
                    Indices { labels, split: None, is_adjoint: false, span: span.clone() },
                ),
                span,
            ));
        }
        let mut value = Expr::new(ExprKind::Product(factors), self.span.clone());
        labels::narrow(&mut value, &|id| id < left.len());
        let target = Name { text: UNNAMED.into(), span: output.span.clone() };
        let indices = Some(Indices { labels: left, split: None, is_adjoint: false, span: output.span });
        let statement = Statement {
            target,
            indices,
            assign: Assign::Define,
            value,
            crossed: None,
            mode: Mode::Tensor,
            order: None,
            label_names,
        };
        Ok(Program { items: vec![Item::Statement(statement)], returns: Vec::new(), constants: Vec::new() })
    }

    /// The hidden axes, then the labels that occur once, in sorted order.
    fn implicit_output(&self) -> Subscripts {
        let mut counts = IndexMap::<&str, usize>::new();
        for (name, _) in self.inputs.iter().flat_map(|s| &s.labels).filter(|(name, _)| name != ELLIPSIS) {
            *counts.entry(name).or_default() += 1;
        }
        counts.sort_keys();
        let once = counts.into_iter().filter(|(_, count)| *count == 1).map(|(name, _)| name);
        let labels =
            [ELLIPSIS].into_iter().chain(once).map(|name| (name.into(), self.span.clone())).collect();
        Subscripts { labels, span: self.span.clone() }
    }
}

impl Subscripts {
    fn parse(text: &str, span: Span) -> Result<Self> {
        let mut subscripts = Self { labels: Vec::new(), span: span.clone() };
        let mut at = span.start;
        while let Some(character) = text[at..span.end].chars().next() {
            let ellipsis = text[at..span.end].starts_with(ELLIPSIS) && !subscripts.has_ellipsis();
            let here = at..at + if ellipsis { ELLIPSIS.len() } else { character.len_utf8() };
            at = here.end;
            if !ellipsis && ",->.".contains(character) {
                let help = "an einsum string looks like `ik,kj->ij`, with at most one `...` for each operand";
                return Err(Diagnostic::new(format!("unexpected `{character}`")).at(&here).help(help));
            }
            if character != ' ' {
                subscripts.labels.push((text[here.clone()].into(), here));
            }
        }
        Ok(subscripts)
    }

    fn has_ellipsis(&self) -> bool {
        self.labels.iter().any(|(name, _)| name == ELLIPSIS)
    }

    /// How many axes the ellipsis stands for.
    fn hidden_axes(&self, rank: usize) -> usize {
        if self.has_ellipsis() { rank.saturating_sub(self.labels.len() - 1) } else { 0 }
    }

    /// Spells out the ellipsis. Its axes are numbered from the right, which is how NumPy aligns them.
    fn expand(&self, hidden: usize) -> Vec<(String, Span)> {
        let mut labels = self.labels.clone();
        if let Some(at) = labels.iter().position(|(name, _)| name == ELLIPSIS) {
            let axes = (1..=hidden).rev().map(|n| (format!("...[-{n}]"), self.labels[at].1.clone()));
            labels.splice(at..=at, axes);
        }
        labels
    }
}
