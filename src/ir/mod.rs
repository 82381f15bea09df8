//! The intermediate representation: typed operations in SSA form.
//!
//! `add`, `contract` and `trace` read their operands as [`Factor`]s, which give each axis a label. Labels are
//! canonical: label `k` below the result's rank is the result's axis `k`, and the labels from there on are
//! summed, numbered in order of first use. Equal computations therefore have equal nodes.

mod builder;
mod cost;
mod interpret;
mod print;
mod verify;

pub(crate) use builder::Builder;
pub use cost::{Cost, Step};

use crate::types::{Dims, Number, Type};

/// A program whose operand types are known.
///
/// `Display` prints the IR. [`Program::stablehlo`] lowers it, and [`Program::load`] makes it ready to run.
#[derive(Clone, Debug)]
pub struct Program {
    /// Operands come before their users, and input `k` is node `k`.
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<(String, Value)>,
    /// The order chosen for each product of the source, in opt_einsum's format.
    pub(crate) paths: Vec<Vec<Vec<usize>>>,
}

/// The result of a node: its index in [`Program::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Value(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub ty: Type,
}

/// All operands have the result's element type, except that of `Convert`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Input(usize),
    /// Every element is this number.
    Constant(Number),
    /// To the result's element type. A real type takes the real part.
    Convert(Value),
    /// The sum of one or more terms. Their labels are permutations.
    Add(Vec<Term>),
    /// The product of two tensors. A label occurs at most once on each, and a summed one on both.
    Contract([Factor; 2]),
    /// Axes that share a label give their diagonal, which is kept or summed. A lone axis may be summed too.
    Trace(Factor),
    /// A function of operands of the result's shape, element by element.
    Map(Function, Vec<Value>),
}

/// A value with a label on each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Factor {
    pub value: Value,
    pub labels: Dims,
    /// Never set on a real value.
    pub conj: bool,
}

/// `coefficient * scale * factor`
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub coefficient: Number,
    pub scale: Option<Scale>,
    pub factor: Factor,
}

/// A multiplier that is known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scale {
    /// Of rank 0.
    pub value: Value,
    /// If the scale is 0 the term is 0, even where the factor holds NaN. This is the β of `C = βC + …`.
    pub strong_zero: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Divide,
}

impl Function {
    pub const ALL: [Self; 1] = [Self::Divide];

    pub fn name(self) -> &'static str {
        match self {
            Self::Divide => "divide",
        }
    }

    pub fn arity(self) -> usize {
        match self {
            Self::Divide => 2,
        }
    }

    #[inline(always)]
    pub fn apply(self, x: Number, y: Number) -> Number {
        match self {
            Self::Divide => x / y,
        }
    }
}

impl Factor {
    /// `value` as it is.
    pub fn plain(value: Value, rank: usize) -> Self {
        Self { value, labels: (0..rank).collect(), conj: false }
    }

    pub fn is_plain(&self) -> bool {
        !self.conj && self.labels.iter().copied().eq(0..self.labels.len())
    }
}

impl From<Factor> for Term {
    fn from(factor: Factor) -> Self {
        Self { coefficient: Number::ONE, scale: None, factor }
    }
}

impl Term {
    pub fn is_unscaled(&self) -> bool {
        self.coefficient.is(1) && self.scale.is_none()
    }
}

impl Op {
    /// The labelled operands.
    pub fn factors(&self) -> Vec<&Factor> {
        match self {
            Self::Add(terms) => terms.iter().map(|term| &term.factor).collect(),
            Self::Contract(factors) => factors.iter().collect(),
            Self::Trace(factor) => vec![factor],
            Self::Input(_) | Self::Constant(_) | Self::Convert(_) | Self::Map(..) => Vec::new(),
        }
    }

    pub fn operands_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Input(_) | Self::Constant(_) => Vec::new(),
            Self::Convert(value) | Self::Trace(Factor { value, .. }) => vec![value],
            Self::Add(terms) => terms
                .iter_mut()
                .flat_map(|term| term.scale.iter_mut().map(|s| &mut s.value).chain([&mut term.factor.value]))
                .collect(),
            Self::Contract(factors) => factors.iter_mut().map(|factor| &mut factor.value).collect(),
            Self::Map(_, values) => values.iter_mut().collect(),
        }
    }

    pub fn operands(&self) -> Vec<Value> {
        self.clone().operands_mut().into_iter().map(|value| *value).collect()
    }
}

impl Program {
    /// The name and type of each operand, in the order in which they are passed.
    pub fn operands(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        self.inputs.iter().zip(&self.nodes).map(|(name, node)| (name.as_str(), &node.ty))
    }

    /// The name and type of each result.
    pub fn results(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        self.outputs.iter().map(|(name, value)| (name.as_str(), self.ty(*value)))
    }

    pub(crate) fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    pub(crate) fn ty(&self, value: Value) -> &Type {
        &self.node(value).ty
    }

    pub(crate) fn values(&self) -> impl DoubleEndedIterator<Item = (Value, &Node)> {
        self.nodes.iter().enumerate().map(|(i, node)| (Value(i), node))
    }

    pub(crate) fn is_output(&self, value: Value) -> bool {
        self.outputs.iter().any(|(_, output)| *output == value)
    }

    /// For each value, the nodes that read it, once for each time they do.
    pub(crate) fn users(&self) -> Vec<Vec<Value>> {
        let mut users = vec![Vec::new(); self.nodes.len()];
        for (user, node) in self.values() {
            node.op.operands().into_iter().for_each(|operand| users[operand.0].push(user));
        }
        users
    }

    /// The extent of each label of a node, the summed ones included.
    pub(crate) fn extents(&self, node: &Node) -> Dims {
        let mut extents = node.ty.shape.clone();
        for factor in node.op.factors() {
            for (&label, &extent) in factor.labels.iter().zip(&self.ty(factor.value).shape) {
                if label == extents.len() {
                    extents.push(extent);
                }
            }
        }
        extents
    }
}
