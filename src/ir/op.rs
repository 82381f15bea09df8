//! The operations, and how they name their operands.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Blocks, Function, Linalg, Piece, Program, decomposed};
use crate::types::{Dims, Number, Type};

/// The result of a node: its index in [`Program::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Value(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub ty: Type,
}

/// Operands have the result's element type, unless an operation says otherwise.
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
    /// The transpose of `Trace`. Each axis of the result has a label: one below the operand's rank is that axis
    /// of the operand, and along any other the operand is repeated. Off the diagonal of axes that share a
    /// label, the result is 0.
    Embed(Value, Dims),
    /// The same elements, in row-major order.
    Reshape(Value),
    Slice(Value, Window),
    /// The first operand, with the second in place of a slice of it.
    Insert([Value; 2], Window),
    /// Along this axis.
    Concatenate(Vec<Value>, usize),
    /// The largest absolute value, of the real type; 0 if there are no elements. It serves as a unit, so an
    /// infinite one counts as 1, and NaN not at all.
    Largest(Value),
    /// The smallest absolute value that is not 0, of the real type; infinite if there is none.
    Smallest(Value),
    /// A loop. It has no value of its own; `Result` reads what it carries.
    Repeat(Repeat),
    /// A matrix routine. Its operands and results have any floating-point type of 32 bits or more.
    Linalg(Linalg),
    Result(Value, usize),
    /// A block transform or a block matmul.
    Blocks(Blocks),
    /// Its first operand, with a note for differentiation. Any other operands may have any type.
    Marked(Mark, Vec<Value>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mark {
    /// Its derivative is zero.
    Stop,
    /// An argument of the checkpoint with this number.
    Enter(u64),
    /// A result of it.
    Leave(u64),
    /// A result of a function with the user's own pullback. The other operands are that function's `inputs`
    /// arguments, and then all its results.
    Custom { rule: Shared<dyn Any + Send + Sync>, inputs: usize },
    /// A piece of a truncated decomposition; see [`Decomposed`].
    Piece { piece: Piece, kept: usize, setting: tensorhlo_linalg::Setting },
    /// The diagonal matrix of the second operand. If that is a function of a spectrum, its tangent has blocks.
    Operator,
    /// [`Mark::Piece`] for each block of a block-diagonal matrix.
    Pieces { piece: Piece, setting: tensorhlo_linalg::Setting, portions: Arc<[decomposed::Portion]> },
    /// [`Mark::Operator`] for each of the blocks, which have these sizes.
    Operators(Arc<[usize]>),
    /// Its derivative is that of the second operand, which is the same value by another way.
    Instead,
    /// A derivative that does not depend on the basis of the decompositions that the other operands are pieces of.
    Invariant,
    /// The norm of the second operand.
    Norm,
    /// In a derivative: the second operand over its magnitude, which is the third. It is 0 where that is 0.
    Direction,
    /// A value of the check of a derivative at a kink. No derivative looks behind it.
    Check,
    /// Where a recomputation starts, once the second operand is there. Only this mark outlasts differentiation.
    After,
    /// What several workers make of their values. It comes with [sharing](Program::shared_by), long after derivatives.
    Across(Exchange),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Exchange {
    Sum,
    Maximum,
    /// The first worker's.
    First,
}

/// Where a slice lies. Its extents are those of the slice's own type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub start: Dims,
    pub step: Dims,
    /// They add up, also where several are along one axis.
    pub shifts: Vec<Shift>,
}

/// Moves a window along `axis` by `index` times `stride` elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shift {
    pub axis: usize,
    pub stride: usize,
    /// An `i64` scalar.
    pub index: Value,
}

/// Runs `body` `count` times. It takes the round as an `i64` and then `operands`; its results take the place
/// of the last operands in the next round. Those start from 0 in an outermost loop, and each round adds to them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Repeat {
    pub count: usize,
    pub body: Shared<Program>,
    pub operands: Vec<Value>,
    /// It carries each value as a mantissa, an exponent and their bounds.
    pub splits_exponents: bool,
}

/// A part of a node that is compared by identity.
#[derive(Debug)]
pub(crate) struct Shared<T: ?Sized>(pub Arc<T>);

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

impl Window {
    /// Neighbouring elements, from `start` on.
    pub fn at(start: Dims) -> Self {
        Self { step: Dims::from_elem(1, start.len()), start, shifts: Vec::new() }
    }
}

impl Repeat {
    pub fn new(count: usize, body: Program, operands: Vec<Value>) -> Self {
        Self { count, body: Shared(Arc::new(body)), operands, splits_exponents: false }
    }

    pub fn with_body(&self, count: usize, body: Program) -> Self {
        Self { count, body: Shared(Arc::new(body)), ..self.clone() }
    }

    /// The operands that stay as they are, and the first values of those that are carried.
    pub fn split(&self) -> (&[Value], &[Value]) {
        self.operands.split_at(self.operands.len() - self.body.0.outputs.len())
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: ?Sized> Eq for Shared<T> {}

impl<T: ?Sized> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}

impl Factor {
    /// `value` as it is.
    pub fn plain(value: Value, rank: usize) -> Self {
        Self { value, labels: (0..rank).collect(), conj: false }
    }

    /// This factor of a node's, as seen by a user that reads the node as `outer`. Summed labels stay.
    pub fn through(&self, outer: &Factor) -> Self {
        let labels = self.labels.iter().map(|label| *outer.labels.get(*label).unwrap_or(label)).collect();
        Self { value: self.value, labels, conj: self.conj ^ outer.conj }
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

    /// True if it multiplies by ±1 or ±i, which neither rounds nor leaves the range.
    pub fn keeps_size(&self) -> bool {
        let z = self.coefficient.complex();
        self.scale.is_none() && z.re * z.im == 0.0 && z.l1_norm() == 1.0
    }
}

impl Op {
    /// The labelled operands.
    pub fn factors(&self) -> Vec<&Factor> {
        match self {
            Self::Add(terms) => terms.iter().map(|term| &term.factor).collect(),
            Self::Contract(factors) => factors.iter().collect(),
            Self::Trace(factor) => vec![factor],
            _ => Vec::new(),
        }
    }

    pub fn factors_mut(&mut self) -> Vec<&mut Factor> {
        match self {
            Self::Add(terms) => terms.iter_mut().map(|term| &mut term.factor).collect(),
            Self::Contract(factors) => factors.iter_mut().collect(),
            Self::Trace(factor) => vec![factor],
            _ => Vec::new(),
        }
    }

    pub fn operands_mut(&mut self) -> Vec<&mut Value> {
        fn indices(window: &mut Window) -> impl Iterator<Item = &mut Value> {
            window.shifts.iter_mut().map(|shift| &mut shift.index)
        }
        match self {
            Self::Input(_) | Self::Constant(_) => Vec::new(),
            Self::Convert(value)
            | Self::Trace(Factor { value, .. })
            | Self::Embed(value, _)
            | Self::Reshape(value)
            | Self::Largest(value)
            | Self::Smallest(value)
            | Self::Result(value, _) => vec![value],
            Self::Add(terms) => terms
                .iter_mut()
                .flat_map(|term| term.scale.iter_mut().map(|s| &mut s.value).chain([&mut term.factor.value]))
                .collect(),
            Self::Contract(factors) => factors.iter_mut().map(|factor| &mut factor.value).collect(),
            Self::Map(_, values)
            | Self::Marked(_, values)
            | Self::Concatenate(values, _)
            | Self::Linalg(Linalg { operands: values, .. })
            | Self::Repeat(Repeat { operands: values, .. }) => values.iter_mut().collect(),
            Self::Blocks(blocks) => blocks.operands.iter_mut().map(|(value, _)| value).collect(),
            Self::Slice(value, window) => [value].into_iter().chain(indices(window)).collect(),
            Self::Insert(values, window) => values.iter_mut().chain(indices(window)).collect(),
        }
    }

    /// The same operation on other operands.
    pub fn map_operands(&self, mut replace: impl FnMut(Value) -> Value) -> Self {
        let mut op = self.clone();
        op.operands_mut().into_iter().for_each(|operand| *operand = replace(*operand));
        op
    }

    pub fn operands(&self) -> Vec<Value> {
        self.clone().operands_mut().into_iter().map(|value| *value).collect()
    }
}
