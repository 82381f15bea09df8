//! What a kernel is asked to do: a nest of loops over strided arrays.

use std::sync::Arc;

pub(crate) use crate::ir::{Axis, LHS, OUT, RHS, simplify};
use crate::ir::{Function, Table};
use crate::types::{Number, c128};

/// By the number of operands.
const BLOCK_TARGETS: [&str; 2] = ["tensorhlo.block_transform", "tensorhlo.block_matmul"];

/// `out[…] = α · operation(lhs[…], rhs[…])`, summed over the axes along which `out` does not move.
///
/// The buffers that it reads are `lhs`, then `rhs` if there is one, then the scale or the index of the shift.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    pub operation: Operation,
    pub axes: Vec<Axis>,
    /// Where the loops start in each buffer, in elements.
    pub offsets: [usize; 3],
    pub conj: [bool; 2],
    /// α is this, times the scale.
    pub coefficient: Number,
    pub scaling: Scaling,
    /// Add to `out`, instead of replacing it.
    pub accumulate: bool,
    pub shift: Option<Shift>,
    /// The patches of a block operation. They stand for the loops, and `axes` then only span the result.
    pub table: Option<Arc<Table>>,
}

/// An offset that is known only at run time: `stride` times an `i64` below `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shift {
    pub buffer: usize,
    pub stride: usize,
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    /// `lhs` itself: a permutation, a diagonal or a trace.
    Permute,
    /// `lhs · rhs`
    Contract,
    /// `lhs`, from another element type. This and those below ignore α, `conj` and `accumulate`.
    Convert,
    Map(Function),
    /// The largest absolute value in `lhs`.
    Largest,
    /// The smallest that is not 0.
    Smallest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scaling {
    None,
    Plain,
    /// A scale of 0 gives 0 whatever the operands hold.
    StrongZero,
}

impl Operation {
    fn all() -> impl Iterator<Item = Self> {
        [Self::Permute, Self::Contract, Self::Convert, Self::Largest, Self::Smallest]
            .into_iter()
            .chain(Function::ALL.map(Self::Map))
    }

    fn target(self) -> String {
        match self {
            Self::Map(function) => format!("tensorhlo.{}", function.name()),
            other => format!("tensorhlo.{other:?}").to_lowercase(),
        }
    }

    pub fn arity(self) -> usize {
        match self {
            Self::Permute | Self::Convert | Self::Largest | Self::Smallest => 1,
            Self::Contract => 2,
            Self::Map(function) => function.arity(),
        }
    }
}

impl Call {
    /// A call with α = 1 that replaces its result.
    pub fn new(operation: Operation, axes: &[Axis]) -> Self {
        let (coefficient, scaling) = (Number::ONE, Scaling::None);
        Self {
            operation,
            axes: axes.iter().copied().filter(|axis| axis.extent != 1).collect(),
            offsets: [0; 3],
            conj: [false; 2],
            coefficient,
            scaling,
            accumulate: false,
            shift: None,
            table: None,
        }
    }

    /// How often the innermost loop's body runs.
    pub fn terms(&self) -> usize {
        self.axes.iter().fold(1, |terms, axis| axis.extent.saturating_mul(terms))
    }

    /// How many buffers it reads.
    pub fn reads(&self) -> usize {
        self.operation.arity()
            + usize::from(self.scaling != Scaling::None)
            + usize::from(self.shift.is_some())
    }

    /// The name of every custom call.
    pub fn targets() -> impl Iterator<Item = String> {
        Operation::all().map(Operation::target).chain(BLOCK_TARGETS.map(String::from))
    }

    pub fn target(&self) -> String {
        if self.table.is_some() {
            BLOCK_TARGETS[self.operation.arity() - 1].into()
        } else {
            self.operation.target()
        }
    }

    /// The attributes of the custom call. Those that are all zero are left out.
    pub fn encode(&self) -> Vec<(&'static str, Vec<i64>)> {
        let axes = simplify(&self.axes);
        let column = |get: &dyn Fn(&Axis) -> usize| axes.iter().rev().map(|axis| get(axis) as i64).collect();
        let mut attributes = vec![
            ("extents", column(&|axis| axis.extent)),
            ("out", column(&|axis| axis.strides[OUT])),
            ("lhs", column(&|axis| axis.strides[LHS])),
            ("rhs", column(&|axis| axis.strides[RHS])),
            ("offsets", self.offsets.map(|offset| offset as i64).into()),
            ("conj", self.conj.map(i64::from).into()),
            (
                "coefficient",
                if self.coefficient.is(1) { Vec::new() } else { self.coefficient.to_bits().into() },
            ),
            ("scaling", vec![self.scaling as i64]),
            ("patches", self.table.as_ref().map(|table| table.encode()).unwrap_or_default()),
            ("accumulate", vec![self.accumulate.into()]),
            (
                "shift",
                self.shift.iter().flat_map(|s| [s.buffer, s.stride, s.count].map(|n| n as i64)).collect(),
            ),
        ];
        attributes.retain(|(name, values)| {
            values.iter().any(|value| *value != 0)
                || (matches!(*name, "extents" | "coefficient") && !values.is_empty())
        });
        attributes.push((
            "operation",
            Vec::from_iter(Operation::all().position(|o| o == self.operation).map(|n| n as i64)),
        ));
        attributes
    }

    /// The inverse of [`Call::encode`].
    pub fn decode(attributes: &[(&str, &[i64])]) -> Option<Self> {
        let list = |name: &str| {
            attributes.iter().find(|(key, _)| *key == name).map_or(&[][..], |(_, values)| values)
        };
        let get = |name: &str, index: usize| list(name).get(index).map_or(0, |value| *value as usize);
        let axis =
            |i| Axis { extent: get("extents", i), strides: ["out", "lhs", "rhs"].map(|name| get(name, i)) };
        let real = |bits: i64| f64::from_bits(bits as u64);
        Some(Self {
            operation: Operation::all().nth(get("operation", 0))?,
            axes: (0..list("extents").len()).rev().map(axis).collect(),
            offsets: [OUT, LHS, RHS].map(|buffer| get("offsets", buffer)),
            conj: [0, 1].map(|operand| get("conj", operand) != 0),
            coefficient: match *list("coefficient") {
                [0, n, _] => Number::Integer(n),
                [1, x, _] => Number::Real(real(x)),
                [2, re, im] => Number::Complex(c128::new(real(re), real(im))),
                _ => Number::ONE,
            },
            scaling: *[Scaling::None, Scaling::Plain, Scaling::StrongZero].get(get("scaling", 0))?,
            accumulate: get("accumulate", 0) != 0,
            table: if list("patches").is_empty() {
                None
            } else {
                Some(Arc::new(Table::decode(list("patches"))?))
            },
            shift: (get("shift", 2) != 0).then(|| Shift {
                buffer: get("shift", 0).min(RHS),
                stride: get("shift", 1),
                count: get("shift", 2),
            }),
        })
    }
}
