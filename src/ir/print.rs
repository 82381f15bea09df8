//! The IR as text.

use std::fmt;

use super::{Factor, Mark, Op, Program, Term, Value, Window};
use crate::types::join;

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (value, node) in self.values() {
            writeln!(f, "{value}: {} = {}", node.ty, self.describe(value))?;
            if let Op::Repeat(repeat) = &node.op {
                repeat.body.0.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
            }
        }
        writeln!(
            f,
            "return {}",
            join(self.outputs.iter().map(|(name, value)| format!("{name} = {value}")), ", ")
        )
    }
}

impl Program {
    /// The operation of a node.
    pub(super) fn describe(&self, value: Value) -> String {
        let node = self.node(value);
        let open = join((0..node.ty.rank()).map(label), ",");
        match &node.op {
            Op::Input(index) => format!("input {}", self.inputs[*index]),
            Op::Constant(number) => format!("constant {number}"),
            Op::Convert(operand) => format!("convert {operand}"),
            Op::Add(terms) => format!("add [{open}] := {}", join(terms, " + ")),
            Op::Contract(factors) => format!("contract [{open}] := {}", join(factors, " * ")),
            Op::Trace(factor) => format!("trace [{open}] := {factor}"),
            Op::Map(function, operands) => format!("{} {}", function.name(), join(operands, ", ")),
            Op::Embed(operand, labels) => {
                format!(
                    "embed [{}] := {}",
                    join(labels.iter().copied().map(label), ","),
                    Factor::plain(*operand, self.ty(*operand).rank())
                )
            }
            Op::Marked(mark, operands) => {
                let name = match mark {
                    Mark::Stop => "stop_gradient",
                    Mark::Enter(_) => "enter_checkpoint",
                    Mark::Leave(_) => "leave_checkpoint",
                    Mark::Custom { .. } => "with_pullback",
                    Mark::Piece { .. } | Mark::Pieces { .. } => "piece",
                    Mark::Operator | Mark::Operators(_) => "operator",
                    Mark::Instead => "differentiated_as",
                    Mark::Invariant => "invariant",
                    Mark::Norm => "norm",
                    Mark::Direction => "direction",
                    Mark::Check => "check",
                    Mark::After => "recompute_from",
                    Mark::Across(_) => "exchange",
                };
                format!("{name} {}", join(operands, ", "))
            }
            Op::Reshape(operand) => format!("reshape {operand}"),
            Op::Slice(whole, window) => format!("slice {whole} {window}"),
            Op::Insert([whole, part], window) => format!("insert {part} into {whole} {window}"),
            Op::Concatenate(parts, axis) => format!("concatenate {} along {axis}", join(parts, ", ")),
            Op::Largest(operand) => format!("largest {operand}"),
            Op::Smallest(operand) => format!("smallest {operand}"),
            Op::Repeat(repeat) => {
                format!("repeat {} times with {}", repeat.count, join(&repeat.operands, ", "))
            }
            Op::Linalg(linalg) => {
                let blocks = linalg.blocks.as_ref().map(|blocks| format!(" in {} blocks", blocks[0].len()));
                format!(
                    "{} {}{}",
                    linalg.routine.name(),
                    join(&linalg.operands, ", "),
                    blocks.unwrap_or_default()
                )
            }
            Op::Blocks(blocks) => {
                let operand = |(value, conj): &(Value, bool)| {
                    if *conj { format!("conj({value})") } else { value.to_string() }
                };
                format!(
                    "{} {} in {} patches",
                    blocks.name(),
                    join(blocks.operands.iter().map(operand), ", "),
                    blocks.table.len()
                )
            }
            Op::Result(source, k) => format!("result {k} of {source}"),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let start = self.start.iter().enumerate().map(|(axis, start)| {
            let shifts = self.shifts.iter().filter(|shift| shift.axis == axis);
            let mut terms = Vec::from_iter(shifts.map(|shift| format!("{} * {}", shift.stride, shift.index)));
            if *start > 0 || terms.is_empty() {
                terms.push(start.to_string());
            }
            terms.join(" + ")
        });
        write!(f, "at [{}]", join(start, ", "))?;
        if self.step.iter().all(|step| *step == 1) { Ok(()) } else { write!(f, " by {:?}", self.step) }
    }
}

/// `a` to `z`, then `a1` and so on.
pub(super) fn label(number: usize) -> String {
    let letter = char::from(b'a' + (number % 26) as u8);
    if number < 26 { letter.into() } else { format!("{letter}{}", number / 26) }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let indexed = format!("{}[{}]", self.value, join(self.labels.iter().copied().map(label), ","));
        if self.conj { write!(f, "conj({indexed})") } else { f.write_str(&indexed) }
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.coefficient {
            one if one.is(1) => {}
            complex if complex.dtype().is_complex() => write!(f, "({complex}) * ")?,
            real => write!(f, "{real} * ")?,
        }
        match self.scale {
            Some(scale) if scale.strong_zero => write!(f, "strong({}) * ", scale.value)?,
            Some(scale) => write!(f, "{} * ", scale.value)?,
            None => {}
        }
        self.factor.fmt(f)
    }
}
