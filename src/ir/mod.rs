//! The intermediate representation: typed operations in SSA form.
//!
//! `add`, `contract` and `trace` read their operands as [`Factor`]s, which give each axis a label. Labels are
//! canonical: label `k` below the result's rank is the result's axis `k`, and the labels from there on are
//! summed, numbered in order of first use. Equal computations therefore have equal nodes.

mod blocks;
mod builder;
mod cost;
mod decomposed;
mod exponent;
mod function;
mod interpret;
mod linalg;
mod location;
mod loops;
mod matrix;
mod notation;
mod op;
mod picture;
mod print;
mod ragged;
mod segments;
mod unravel;
mod verify;

pub(crate) use blocks::{Blocks, Patch, Table};
pub(crate) use builder::Builder;
pub use cost::{Cost, Step};
pub(crate) use decomposed::{Decomposed, Piece, Truncated};
pub(crate) use exponent::Exponents;
pub(crate) use function::Function;
pub(crate) use linalg::{Linalg, Shapes, run as run_routine, scalar};
pub(crate) use location::{Location, RoutineCall, Source};
pub(crate) use loops::{Axis, LHS, OUT, RHS, offsets, simplify};
pub(crate) use matrix::Side;
pub(crate) use op::{Exchange, Factor, Mark, Node, Op, Repeat, Scale, Shared, Shift, Term, Value, Window};
pub(crate) use ragged::Matrix;
pub(crate) use segments::{Apart, Segments};

use std::sync::Arc;

use crate::order::{Network, Order};
use crate::role::Role;
use crate::symmetry::Sector;
use crate::types::{Dims, Type};

/// A program whose operand types are known.
///
/// `Display` prints the IR. [`Program::stablehlo`] lowers it, and [`Program::load`] makes it ready to run.
#[derive(Clone, Debug)]
pub struct Program {
    /// Operands come before their users, and input `k` is node `k`.
    pub(crate) nodes: Vec<Node>,
    /// One for each node.
    pub(crate) locations: Vec<Location>,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<(String, Value)>,
    pub(crate) origin: Origin,
}

/// What the source said beyond the operations. Passes hand it on unchanged.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub products: Vec<Arc<Product>>,
    /// Of the results. Those after its end are dense.
    pub roles: Vec<Role>,
    /// Likewise of the operands, if a caller of the program could get them wrong.
    pub operands: Vec<Role>,
    /// If the program ends at a truncation, whose values are its last result.
    pub cut: Option<Arc<Cut>>,
    /// If it splits exponents.
    pub exponents: Option<Exponents>,
}

#[derive(Debug)]
pub(crate) struct Cut {
    /// Its place among the factorizations of the source.
    pub number: usize,
    /// For each block: its sector, that sector's dimension, and how many values it has.
    pub blocks: Vec<(Sector, f64, usize)>,
}

impl Origin {
    pub fn role(&self, result: usize) -> Role {
        self.roles.get(result).cloned().unwrap_or(Role::Dense)
    }
}

/// A product of the source, and the order that was chosen for it.
#[derive(Debug)]
pub(crate) struct Product {
    pub tensor_names: Vec<String>,
    pub label_names: Vec<String>,
    pub network: Network,
    pub order: Order,
}

impl Program {
    /// The name and type of each operand, in the order in which they are passed.
    pub fn operands(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        self.inputs.iter().zip(&self.nodes).map(|(name, node)| (name.as_str(), &node.ty))
    }

    /// The name and type of each result. Here as among the operands, a diagonal or symmetric tensor is its vector.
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

    /// The types of the operands of the routine at `value`, and then those of its results.
    pub(crate) fn signature(&self, value: Value, linalg: &Linalg) -> Vec<Type> {
        linalg
            .operands
            .iter()
            .chain([&value])
            .map(|value| self.ty(*value))
            .chain(&linalg.more)
            .cloned()
            .collect()
    }

    /// Those that its block operations hold.
    pub(crate) fn table_bytes(&self) -> usize {
        self.nodes
            .iter()
            .map(|node| if let Op::Blocks(blocks) = &node.op { blocks.table.bytes() } else { 0 })
            .sum()
    }

    /// `new` makes the value of each node but the inputs, and is given its operation on the new operands.
    pub(crate) fn rebuilt(&self, mut new: impl FnMut(&mut Builder, Op, &Node) -> Value) -> Self {
        let (mut builder, mut values) =
            (Builder::like(self), Vec::from_iter((0..self.inputs.len()).map(Value)));
        for (value, node) in self.values().skip(values.len()) {
            builder.follow(self, value);
            values.push(new(&mut builder, node.op.map_operands(|operand| values[operand.0]), node));
        }
        builder.finish_like(self, |value| values[value.0])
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

    /// How often each value is read or returned.
    pub(crate) fn use_counts(&self) -> Vec<usize> {
        let mut counts: Vec<usize> = self.users().iter().map(Vec::len).collect();
        self.outputs.iter().for_each(|(_, value)| counts[value.0] += 1);
        counts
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
