//! The operation that calls a matrix routine. On the host, every engine runs it by the same code.

use std::sync::Arc;

use tensorhlo_linalg::{Array, Kind, Routine, Scalar, Step};

use super::{Builder, Node, Op, Program, Value};
use crate::types::{DType, Type, volume};

/// The node's own value is the routine's first result. [`Op::Result`] reads the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Linalg {
    pub routine: Routine,
    pub operands: Vec<Value>,
    /// The types of the results after the first.
    pub more: Vec<Type>,
    /// If it works on block-diagonal matrices, each a flat array: the rows and columns of the blocks of each operand and result.
    pub blocks: Option<Shapes>,
}

pub(crate) type Shapes = Arc<[Vec<[usize; 2]>]>;

impl Linalg {
    /// The position of the first of the operands in each of which it is linear.
    pub fn first_linear(&self) -> usize {
        match self.routine {
            Routine::Solve { .. } | Routine::Exp | Routine::Sqrt | Routine::AnyBasis { .. } => 1,
            Routine::Divided { order } => 3 + usize::from(order),
            Routine::Slope { .. } => 7,
            _ => self.operands.len(),
        }
    }

    /// About as many as a matrix product that takes as long. `result` is the type of the first result.
    pub fn multiply_adds(&self, program: &Program, result: &Type) -> f64 {
        let products = match self.routine {
            Routine::Decompose { kind: Kind::Eig, .. } | Routine::Duals | Routine::Sqrt => 30.0,
            Routine::Decompose { .. } | Routine::Exp => 8.0,
            Routine::Qr
            | Routine::Complement
            | Routine::Solve { .. }
            | Routine::Slope { step: Step::Outside, .. } => 2.0,
            _ => return volume(result.shape.clone()),
        };
        let work = |matrix: &[usize]| products * volume([matrix[0], matrix[1], matrix[0].min(matrix[1])]);
        match &self.blocks {
            Some(blocks) => blocks[0].iter().map(|block| work(block)).sum(),
            None => work(&program.ty(self.operands[0]).shape),
        }
    }

    /// About the least that it allocates for itself, in bytes.
    pub fn workspace(&self, program: &Program) -> f64 {
        let Some(matrix) = self.operands.first().map(|first| program.ty(*first)) else { return 0.0 };
        // Some work on `c128`, whatever they are given.
        let (copies, size) = match self.routine {
            _ if self.blocks.is_some() => (1, matrix.dtype.size()),
            Routine::Decompose { kind: Kind::Eig, .. } | Routine::Duals | Routine::Sqrt => {
                (5, DType::C128.size())
            }
            Routine::Exp => (8, matrix.dtype.size()),
            Routine::Decompose { .. } if !self.more.is_empty() => (4, matrix.dtype.size()),
            _ => (2, matrix.dtype.size()),
        };
        volume(matrix.shape.clone()) * (copies * size) as f64
    }

    /// True for SVD, `eigh` and QR, which a GPU has a solver for.
    pub fn has_device_routine(&self) -> bool {
        matches!(self.routine, Routine::Decompose { kind: Kind::Svd | Kind::Eigh, .. } | Routine::Qr)
    }

    /// True if rounding can decide which basis it returns. Its results must then never be computed twice.
    pub fn chooses_basis(&self) -> bool {
        matches!(self.routine, Routine::Decompose { .. } | Routine::Complement)
    }
}

impl Op {
    /// True for the routine that refuses a derivative at a kink.
    pub fn is_kink_guard(&self) -> bool {
        matches!(self, Self::Linalg(Linalg { routine: Routine::Kink, .. }))
    }
}

impl Program {
    /// With what `replacement` makes of its operand in place of each guard of a kink. `None` if there is no such guard.
    pub(crate) fn without_kink_guards(&self, replacement: fn(&mut Builder, Value) -> Value) -> Option<Self> {
        let replace = |builder: &mut Builder, op: Op, node: &Node| {
            if op.is_kink_guard() {
                replacement(builder, op.operands()[0])
            } else {
                builder.push(op, node.ty.clone())
            }
        };
        self.nodes.iter().any(|node| node.op.is_kink_guard()).then(|| self.rebuilt(replace))
    }
}

/// The types that routines take.
pub(crate) fn scalar(dtype: DType) -> Option<Scalar> {
    match dtype {
        DType::F32 => Some(Scalar::F32),
        DType::F64 => Some(Scalar::F64),
        DType::C64 => Some(Scalar::C64),
        DType::C128 => Some(Scalar::C128),
        _ => None,
    }
}

/// Runs `routine` on row-major data. `types` has those of the operands, and then those of the results.
pub(crate) fn run<'a>(
    (routine, blocks): (Routine, Option<&[Vec<[usize; 2]>]>),
    types: &[Type],
    operands: impl IntoIterator<Item = &'a [u8]>,
    results: impl IntoIterator<Item = &'a mut [u8]>,
) -> Result<(), String> {
    fn array<Bytes>((bytes, ty): (Bytes, &Type)) -> Array<'_, Bytes> {
        Array { scalar: scalar(ty.dtype).expect("routines take floats"), shape: &ty.shape, bytes }
    }
    let operands = Vec::from_iter(operands.into_iter().zip(types).map(array));
    let mut results = Vec::from_iter(results.into_iter().zip(&types[operands.len()..]).map(array));
    match blocks {
        Some(shapes) => tensorhlo_linalg::run_blocks(routine, shapes, &operands, &mut results),
        None => tensorhlo_linalg::run(routine, &operands, &mut results),
    }
}
