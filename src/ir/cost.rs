//! What a program costs in arithmetic and memory.

use std::fmt;

use super::{Apart, Node, Op, Program, Value};
use crate::error::bytes;
use crate::order;
use crate::types::{DType, Type, join, volume};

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
    /// How often the most repeated step runs; 1 unless the program is sliced.
    pub slices: f64,
    /// How often a GPU waits for the host to do [such steps](Step::needs_host).
    pub host_trips: usize,
}

/// One operation of a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The operation, with the IR's labels. It is indented if it stands in a loop.
    pub operation: String,
    /// The type of its result, unless it is a loop.
    pub result: Option<Type>,
    /// The product of the sizes of its labels, or an estimate for a factorization, times how often it runs.
    pub multiply_adds: f64,
    /// It has no routine on a GPU.
    pub needs_host: bool,
}

impl Cost {
    /// The sum over all steps.
    pub fn multiply_adds(&self) -> f64 {
        self.steps.iter().fold(0.0, |sum, step| sum + step.multiply_adds)
    }
}

impl Program {
    /// Counts the work, without doing any of it.
    pub fn cost(&self) -> Cost {
        let paths = self.origin.products.iter().map(|product| order::to_path(&product.order)).collect();
        let host_trips = self.host_trips();
        let mut cost =
            Cost { paths, steps: Vec::new(), peak_bytes: self.peak_bytes(), slices: 1.0, host_trips };
        self.add_steps(&mut cost, 1.0, "");
        cost
    }

    fn host_trips(&self) -> usize {
        // Cutting into segments builds the whole program again.
        if !self.nodes.iter().any(|node| node.op.needs_host()) {
            return 0;
        }
        let segments = self.segments(|op| op.needs_host().then_some(Apart::Host));
        segments.works().filter(|(side, _)| side.is_some()).count()
    }

    fn add_steps(&self, cost: &mut Cost, runs: f64, indent: &str) {
        cost.slices = cost.slices.max(runs);
        for (value, node) in self.values().skip(self.inputs.len()) {
            let operation = format!("{indent}{value} = {}", self.name_inputs(&self.describe(value)));
            let result = (!matches!(node.op, Op::Repeat(_))).then(|| node.ty.clone());
            let (multiply_adds, needs_host) = (runs * self.multiply_adds(node), node.op.needs_host());
            cost.steps.push(Step { operation, result, multiply_adds, needs_host });
            if let Op::Repeat(repeat) = &node.op {
                repeat.body.0.add_steps(cost, runs * repeat.count as f64, &format!("{indent}  "));
            }
        }
    }

    /// `text`, with each input called by its name where that cannot be mistaken for a number or a value.
    fn name_inputs(&self, text: &str) -> String {
        let mut parts = text.split('%');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |text, part| {
            let (number, rest) =
                part.split_at(part.find(|c: char| !c.is_ascii_digit()).unwrap_or(part.len()));
            match number.parse().ok().and_then(|input: usize| self.inputs.get(input)) {
                Some(name) if !name.starts_with(|c: char| c.is_ascii_digit()) => text + name + rest,
                _ => text + "%" + part,
            }
        })
    }

    pub(crate) fn total_multiply_adds(&self) -> f64 {
        let work = |node: &Node| match &node.op {
            Op::Repeat(repeat) => repeat.count as f64 * repeat.body.0.total_multiply_adds(),
            _ => self.multiply_adds(node),
        };
        self.nodes.iter().map(work).sum()
    }

    pub(crate) fn multiply_adds(&self, node: &Node) -> f64 {
        let passes = match &node.op {
            Op::Linalg(linalg) => return linalg.multiply_adds(self, &node.ty),
            Op::Blocks(blocks) => return blocks.table.terms,
            Op::Add(terms) => terms.len(),
            Op::Contract(_) | Op::Trace(_) => 1,
            _ => 0,
        };
        passes as f64 * volume(self.extents(node))
    }

    /// The memory that a value needs of its own. A constant or a broadcast is never written out.
    pub(crate) fn stored_bytes(&self, value: Value) -> f64 {
        let Node { op, ty } = self.node(value);
        match op {
            Op::Input(_) | Op::Constant(_) => 0.0,
            Op::Embed(_, labels) if (0..labels.len()).all(|axis| !labels[..axis].contains(&labels[axis])) => {
                0.0
            }
            _ if self.is_beyond_limit(value) => 0.0,
            _ => ty.bytes(),
        }
    }

    /// True for an output, and for the `f32` form of a tensor in half precision that slicing cannot cut: an output,
    /// which is summed in it, or an operand that is read in several ways.
    pub(crate) fn is_beyond_limit(&self, value: Value) -> bool {
        let is_half_form = |other: Value| {
            matches!(self.ty(other).dtype, DType::F16 | DType::BF16) && self.ty(value).dtype == DType::F32
        };
        let is_result = |output: Value| {
            output == value || self.node(output).op == Op::Convert(value) && is_half_form(output)
        };
        let is_shared = || {
            let reads = |node: &Node| node.op.operands().iter().filter(|operand| **operand == value).count();
            let is_read_in_loop = |node: &Node| matches!(node.op, Op::Repeat(_)) && reads(node) > 0;
            self.nodes.iter().map(reads).sum::<usize>() > 1 || self.nodes.iter().any(is_read_in_loop)
        };
        let is_operand = match self.node(value).op {
            Op::Convert(source) => source.0 < self.inputs.len() && is_half_form(source) && is_shared(),
            _ => false,
        };
        is_operand || self.outputs.iter().any(|(_, output)| is_result(*output))
    }

    pub(crate) fn peak_bytes(&self) -> f64 {
        let users = self.users();
        let (mut born, mut dies): (Vec<usize>, Vec<usize>) = (0..self.nodes.len()).map(|i| (i, i)).unzip();
        let (mut taken, mut released) = (vec![0.0; self.nodes.len()], vec![0.0; self.nodes.len()]);
        for (value, node) in self.values() {
            let i = value.0;
            dies[i] = users[i].last().map_or(i, |user| user.0);
            match (&node.op, &users[i][..]) {
                // A product is computed into the sum that it feeds, which must then be there already.
                (Op::Contract(_) | Op::Trace(_) | Op::Blocks(_), [sum])
                    if self.node(*sum).op.is_term(value) =>
                {
                    born[sum.0] = born[sum.0].min(i)
                }
                (Op::Repeat(repeat), results) => {
                    results.iter().for_each(|result| born[result.0] = i);
                    let inside = repeat.body.0.peak_bytes();
                    taken[i] += inside;
                    released[i] += inside;
                }
                _ => {
                    taken[born[i]] += self.stored_bytes(value);
                    released[dies[i]] += self.stored_bytes(value);
                }
            }
        }
        let step = |(live, peak): (f64, f64), (taken, released): (f64, f64)| {
            (live + taken - released, peak.max(live + taken))
        };
        taken.into_iter().zip(released).fold((0.0, 0.0), step).1
    }
}

impl Op {
    pub(crate) fn needs_host(&self) -> bool {
        matches!(self, Self::Linalg(linalg) if !linalg.has_device_routine())
    }

    fn is_term(&self, value: Value) -> bool {
        matches!(self, Self::Add(terms) if terms.iter().any(|term| term.factor.value == value))
    }
}

/// A count of operations, in full while that is short.
pub(crate) fn count(n: f64) -> String {
    if n < 1e9 { format!("{n}") } else { format!("{n:.3e}") }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{:>13}  {:>10}  step", "multiply-adds", "size")?;
        for Step { operation, result, multiply_adds, needs_host } in &self.steps {
            match result {
                Some(ty) => writeln!(
                    f,
                    "{:>13}  {:>10}  {operation} : {ty}{}",
                    count(*multiply_adds),
                    bytes(ty.bytes()),
                    if *needs_host { "  [host]" } else { "" }
                )?,
                None => writeln!(f, "{:27}{operation}", "")?,
            }
        }
        writeln!(f)?;
        for path in &self.paths {
            writeln!(f, "path    [{}]", join(path.iter().map(|step| format!("[{}]", join(step, ","))), ","))?;
        }
        writeln!(f, "cost    {} multiply-adds", count(self.multiply_adds()))?;
        writeln!(f, "peak    {} of intermediates", bytes(self.peak_bytes))?;
        if self.host_trips > 0 {
            writeln!(f, "trips   {} from a GPU to the host, for the steps marked [host]", self.host_trips)?;
        }
        writeln!(f, "slices  {}", count(self.slices))
    }
}
