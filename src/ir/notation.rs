//! The IR as index notation, which parses back to a program with the same values.

use super::print::label;
use super::{Factor, Function, Node, Op, Program, Term, Value};
use crate::types::{Kind, Number, join};
use crate::{Error, Result};

impl Program {
    /// The program as index notation, one statement for each step.
    ///
    /// Conversions between precisions are left out, and so is the check of a derivative at a kink. Loops, slices,
    /// reshapes and factorizations are an error.
    pub fn notation(&self) -> Result<String> {
        if let Some(unchecked) = self.without_kink_guards(|builder, x| builder.filled_like(Number::ZERO, x)) {
            return unchecked.simplify().notation();
        }
        if self.origin.operands.iter().any(|role| role.structure().is_some()) {
            return Err(Error::Argument(
                "index notation cannot write the steps of a program on symmetric tensors".into(),
            ));
        }
        let taken = |prefix: &String| {
            self.inputs
                .iter()
                .chain(self.outputs.iter().map(|(name, _)| name))
                .any(|name| name.starts_with(prefix))
        };
        let prefix =
            (0..).map(|n| format!("t{}", "_".repeat(n))).find(|prefix| !taken(prefix)).unwrap_or_default();
        let mut names: Vec<String> = self.inputs.iter().map(|name| quoted(name)).collect();
        let mut text = String::new();
        for (value, node) in self.values().skip(names.len()) {
            // A result that has an operand's name may take it only at the end.
            let own =
                self.outputs.iter().find(|(name, output)| *output == value && !self.inputs.contains(name));
            names.push(own.map_or(format!("{prefix}{}", value.0), |(name, _)| quoted(name)));
            let writer = Writer { program: self, names: &names };
            let mut node = node.clone();
            // A scale of 0 discards only the statement's own target.
            if let Op::Add(terms) = &mut node.op
                && let Some(term) =
                    terms.iter_mut().find(|term| term.scale.is_some_and(|scale| scale.strong_zero))
            {
                text += &format!("{} := {}\n", writer.whole(value), writer.factor(&term.factor));
                term.factor = Factor::plain(value, node.ty.rank());
            }
            text += &format!("{} := {}\n", writer.whole(value), writer.node(&node)?);
        }
        let writer = Writer { program: self, names: &names };
        let mut renamed: Vec<_> =
            self.outputs.iter().filter(|(name, value)| names[value.0] != quoted(name)).collect();
        renamed.sort_by_key(|(name, _)| self.inputs.contains(name));
        for (name, value) in renamed {
            text += &format!(
                "{}{} := {}\n",
                quoted(name),
                brackets(0..self.ty(*value).rank()),
                writer.whole(*value)
            );
        }
        Ok(text + &format!("return {}\n", join(self.outputs.iter().map(|(name, _)| quoted(name)), ", ")))
    }
}

struct Writer<'a> {
    program: &'a Program,
    names: &'a [String],
}

impl Writer<'_> {
    fn node(&self, Node { op, ty }: &Node) -> Result<String> {
        let ones = |axis: usize| format!("ones({}){}", ty.shape[axis], brackets([axis]));
        Ok(match op {
            Op::Constant(value) if ty.rank() == 0 => number(*value),
            Op::Constant(value) => {
                format!("{} * ones({}){}", number(*value), join(&ty.shape, ","), brackets(0..ty.rank()))
            }
            Op::Convert(x) => match (self.program.ty(*x).dtype.kind(), ty.dtype.kind()) {
                (Kind::Complex, Kind::Real) => format!("real({})", self.whole(*x)),
                (from, Kind::Complex) if from != Kind::Complex => format!("(1 + 0im) * {}", self.whole(*x)),
                (Kind::Integer, Kind::Real) => format!("1.0 * {}", self.whole(*x)),
                _ => self.whole(*x),
            },
            Op::Add(terms) => terms.iter().enumerate().map(|(i, term)| self.term(term, i == 0)).collect(),
            Op::Contract(factors) => join(factors.iter().map(|factor| self.factor(factor)), " * "),
            Op::Trace(factor) => {
                let unpaired = (ty.rank()..factor.labels.len())
                    .filter(|l| ![0, 2].contains(&factor.labels.iter().filter(|own| *own == l).count()));
                match join(unpaired.map(label), " ") {
                    none if none.is_empty() => self.factor(factor),
                    labels => format!("sum({labels}; {})", self.factor(factor)),
                }
            }
            Op::Map(Function::Divide, operands) => {
                format!("{} / {}", self.whole(operands[0]), self.whole(operands[1]))
            }
            Op::Map(Function::Power, operands) => {
                // The notation's exponents are scalars, so this one is a constant or a broadcast.
                let scalar = match &self.program.node(operands[1]).op {
                    Op::Constant(value) => Some(number(*value)),
                    Op::Embed(scalar, _) if self.program.ty(*scalar).rank() == 0 => Some(self.whole(*scalar)),
                    _ => (ty.rank() == 0).then(|| self.whole(operands[1])),
                };
                let (x, y) = (self.whole(operands[0]), self.whole(operands[1]));
                scalar.map_or_else(|| format!("exp({y} * log({x}))"), |exponent| format!("{x}^{exponent}"))
            }
            Op::Map(Function::Sech, operands) => format!("inv(cosh({}))", self.whole(operands[0])),
            Op::Map(function, operands) if function.arity() == 1 => {
                format!("{}({})", function.name(), self.whole(operands[0]))
            }
            Op::Embed(x, labels) => {
                let first =
                    |label: usize| labels.iter().position(|other| *other == label).unwrap_or_default();
                let rank = self.program.ty(*x).rank();
                let rest = (0..ty.rank()).filter_map(|axis| match first(labels[axis]) {
                    other if other != axis => {
                        Some(format!("I({}){}", ty.shape[axis], brackets([other, axis])))
                    }
                    _ => (labels[axis] >= rank && !labels[axis + 1..].contains(&labels[axis]))
                        .then(|| ones(axis)),
                });
                join(
                    [self.factor(&Factor { value: *x, labels: (0..rank).map(first).collect(), conj: false })]
                        .into_iter()
                        .chain(rest),
                    " * ",
                )
            }
            Op::Marked(_, operands) => self.whole(operands[0]),
            _ => {
                return Err(Error::Argument(
                    "index notation cannot write slices, reshapes, loops, split exponents or the steps of a factorization".into(),
                ));
            }
        })
    }

    fn whole(&self, value: Value) -> String {
        self.factor(&Factor::plain(value, self.program.ty(value).rank()))
    }

    fn factor(&self, factor: &Factor) -> String {
        let indexed = format!("{}{}", self.names[factor.value.0], brackets(factor.labels.clone()));
        if factor.conj { format!("conj({indexed})") } else { indexed }
    }

    fn term(&self, term: &Term, is_first: bool) -> String {
        let is_negative = term.coefficient.complex().im == 0.0 && term.coefficient.complex().re < 0.0;
        let size = if is_negative { -term.coefficient } else { term.coefficient };
        let scalars = (!size.is(1))
            .then(|| number(size))
            .into_iter()
            .chain(term.scale.map(|scale| self.whole(scale.value)));
        let sign = [["", "-"], [" + ", " - "]][usize::from(!is_first)][usize::from(is_negative)];
        format!("{sign}{}", join(scalars.chain([self.factor(&term.factor)]), " * "))
    }
}

fn brackets(labels: impl IntoIterator<Item = usize>) -> String {
    let labels = join(labels.into_iter().map(label), ",");
    if labels.is_empty() { labels } else { format!("[{labels}]") }
}

fn number(value: Number) -> String {
    let text = value.to_string().replace("inf", "(1e308*10)").replace("NaN", "(0*(1e308*10))");
    if text.contains(['-', 'i']) { format!("({text})") } else { text }
}

fn quoted(name: &str) -> String {
    let is_word =
        name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let is_reserved = tensorhlo_grammar::is_constant(name) || ["begin", "end", "return"].contains(&name);
    if is_word && !is_reserved { name.into() } else { format!("`{name}`") }
}
