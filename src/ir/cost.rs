//! What a program costs in arithmetic and memory.

use std::fmt;

use super::{Node, Op, Program, Value};
use crate::error::bytes;
use crate::types::{Type, join, volume};

/// The order and cost of a program. `Display` prints it as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cost {
    /// The order of each product of tensors in the source, in opt_einsum's format.
    pub paths: Vec<Vec<Vec<usize>>>,
    /// The operations, in the order in which they run.
    pub steps: Vec<Step>,
    /// The most memory that intermediates take at once. Operands and results come on top.
    pub peak_bytes: f64,
}

/// One operation of a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The operation, with the IR's names.
    pub operation: String,
    /// The type of its result.
    pub result: Type,
    /// The product of the sizes of its labels; 0 for an operation without labels.
    pub multiply_adds: f64,
}

impl Cost {
    /// The sum over all steps.
    pub fn multiply_adds(&self) -> f64 {
        self.steps.iter().map(|step| step.multiply_adds).sum()
    }
}

impl Program {
    /// Counts the work, without doing any of it.
    pub fn cost(&self) -> Cost {
        let step = |(value, node): (Value, &Node)| {
            let passes = match &node.op {
                Op::Add(terms) => terms.len(),
                Op::Contract(_) | Op::Trace(_) => 1,
                Op::Input(_) | Op::Constant(_) | Op::Convert(_) | Op::Map(..) => 0,
            };
            Step {
                operation: format!("{value} = {}", self.describe(value)),
                result: node.ty.clone(),
                multiply_adds: passes as f64 * volume(self.extents(node)),
            }
        };
        let steps = self.values().skip(self.inputs.len()).map(step).collect();
        Cost { paths: self.paths.clone(), steps, peak_bytes: self.peak_bytes() }
    }

    pub(crate) fn peak_bytes(&self) -> f64 {
        let users = self.users();
        let mut released = vec![0.0; self.nodes.len()];
        let (mut live, mut peak) = (0.0, 0f64);
        for (value, node) in self.values().skip(self.inputs.len()) {
            if let Some(last) = users[value.0].last().filter(|_| !self.is_output(value)) {
                live += node.ty.bytes();
                released[last.0] += node.ty.bytes();
            }
            peak = peak.max(live);
            live -= released[value.0];
        }
        peak
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let count = |n: f64| if n < 1e9 { format!("{n}") } else { format!("{n:.3e}") };
        writeln!(f, "{:>13}  {:>10}  step", "multiply-adds", "size")?;
        for Step { operation, result, multiply_adds } in &self.steps {
            writeln!(
                f,
                "{:>13}  {:>10}  {operation} : {result}",
                count(*multiply_adds),
                bytes(result.bytes())
            )?;
        }
        writeln!(f)?;
        for path in &self.paths {
            writeln!(f, "path   [{}]", join(path.iter().map(|step| format!("[{}]", join(step, ","))), ","))?;
        }
        writeln!(f, "cost   {} multiply-adds", count(self.multiply_adds()))?;
        writeln!(f, "peak   {} of intermediates", bytes(self.peak_bytes))
    }
}
