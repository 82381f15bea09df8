//! Symmetric tensors as block operations on flat arrays.
//!
//! Moving legs is a block transform, and a contraction is a block matmul between such moves. A move that only
//! renames and scales the parts of a tensor is folded into a product, where that is cheaper than a copy. So a product
//! is not written down until its reader says how it wants it.

mod dense;
mod fusion;
mod linked;
mod order;
mod product;

use smallvec::SmallVec;

pub(crate) use self::linked::{Linked, Manner};
pub(crate) use self::order::search;
use self::product::Product;
use crate::Result;
use crate::ir::{Axis, Builder, Factor, LHS, Matrix, OUT, Table, Value};
use crate::role::Role;
use crate::symmetry::{Move, Pair, Space, Structure, Transformer};
use crate::types::{DType, Dims, Kind, Number, Type, c128};

/// Rows of a leg that is thinner than this are not worth keeping side by side.
const THICK: usize = 4;

type Axes = SmallVec<[Axis; 8]>;

pub(crate) enum Sparse {
    Stored(Stored),
    Product(Box<Product>),
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub value: Value,
    /// The tensor is the conjugate of `value`.
    pub conj: bool,
    pub layout: Layout,
}

#[derive(Clone)]
pub(crate) struct Layout {
    pub structure: Structure,
    /// Its blocks are column-major.
    is_transposed: bool,
}

/// A strided box in a flat array.
struct Tile {
    offset: usize,
    strides: Dims,
}

impl Layout {
    fn new(structure: Structure, is_transposed: bool) -> Self {
        let has_two_sides = (1..structure.rank()).contains(&structure.split()) && !structure.is_diagonal();
        Self { is_transposed: is_transposed && has_two_sides, structure }
    }

    /// That of the flat array. A tensor without legs is a plain scalar.
    fn shape(&self) -> Dims {
        Dims::from_elem(self.structure.parameters(), self.structure.rank().min(1))
    }

    /// A block, as a matrix. A diagonal moves along its rows alone, and its readers take both axes for one.
    fn block(&self, number: usize) -> Tile {
        let block = self.structure.block(number);
        let strides = match (self.structure.is_diagonal(), self.is_transposed) {
            (true, _) => [1, 0],
            (_, true) => [1, block.shape()[0]],
            _ => [block.shape()[1], 1],
        };
        Tile { offset: block.offset, strides: strides[..].into() }
    }

    /// The part of `pair`, which has these `extents`.
    fn tile(&self, pair: Pair, extents: &[usize]) -> Tile {
        let (block, split) = (self.block(pair.block as usize), self.structure.split());
        let starts = &self.structure.block(pair.block as usize).starts;
        let mut tile = Tile { offset: block.offset, strides: Dims::from_elem(0, extents.len()) };
        for (side, axes) in [0..split, split..extents.len()].into_iter().enumerate() {
            let mut stride = block.strides[side];
            tile.offset += stride * starts[side][pair.trees[side] as usize];
            axes.rev().for_each(|axis| (tile.strides[axis], stride) = (stride, stride * extents[axis]));
        }
        tile
    }

    /// The axes, from the outermost in memory on.
    fn order(&self) -> Dims {
        let mut order = Dims::from_iter(0..self.structure.rank());
        order.rotate_left(if self.is_transposed { self.structure.split() } else { 0 });
        order
    }
}

impl Stored {
    pub fn new(value: Value, structure: &Structure) -> Self {
        Self { value, conj: false, layout: Layout::new(structure.clone(), false) }
    }

    /// The identity on `spaces`.
    pub fn identity(builder: &mut Builder, dtype: DType, spaces: &[Space]) -> Result<Self> {
        let structure = Structure::new(spaces, spaces)?;
        let like = Self::new(builder.constant(Number::ZERO, Type::new(dtype, &[])), &structure);
        Ok(Self::new(like.matrix().identity(builder).value, &structure))
    }

    pub fn structure(&self) -> &Structure {
        &self.layout.structure
    }

    /// The blocks of `value`, which must be row-major. Those of a diagonal are vectors.
    pub fn matrix(&self) -> Matrix {
        let shapes = self
            .structure()
            .blocks()
            .map(|(_, shape)| shape[usize::from(self.structure().is_diagonal())..].into());
        Matrix { value: self.value, shapes: shapes.collect(), is_ragged: true }
    }

    /// The flat array, with the label 0.
    pub fn factor(&self, builder: &Builder) -> Factor {
        Factor { conj: self.conj, ..builder.plain(self.value) }
    }

    /// The flat array, with nothing left to conjugate.
    pub fn flat(&self, builder: &mut Builder) -> Value {
        builder.sum(vec![self.factor(builder).into()])
    }

    /// Nothing is computed.
    pub fn adjoint(&self) -> Result<Self> {
        let layout = Layout::new(self.structure().adjoint()?, !self.layout.is_transposed);
        Ok(Self { value: self.value, conj: !self.conj, layout })
    }

    /// With all its elements, which for a diagonal are put in `dtype`; see [`Matrix::operator`].
    pub fn full(self, builder: &mut Builder, dtype: DType) -> Result<Self> {
        if !self.structure().is_diagonal() {
            return Ok(self);
        }
        let (vector, dtype) =
            (self.matrix().with(self.flat(builder)), dtype.promote(builder.ty(self.value).dtype));
        Ok(Self::new(vector.operator(builder, dtype).value, &self.structure().full()?))
    }

    fn transformed(&self, builder: &mut Builder, way: &Move, layout: Layout) -> Result<Self> {
        let (source, axes, mut table) = (self.structure(), way.axes(), Table::default());
        // The legs that run together share a loop.
        let mut loops = Dims::from_iter(0..source.rank());
        for [a, b] in way.closed.iter().copied().chain(source.is_diagonal().then_some([0, 1])) {
            loops[a.max(b)] = a.min(b);
        }
        for entry in &Transformer::of(way, &layout.structure)?.entries {
            let extents = source.extents(entry.source);
            let from = self.layout.tile(entry.source, &extents);
            let to = layout.tile(entry.target, &Dims::from_iter(axes.iter().map(|axis| extents[*axis])));
            let mut nest = Axes::from_elem(Axis::SINGLE, loops.len());
            for (axis, own) in loops.iter().enumerate() {
                nest[*own].extent = extents[axis];
                nest[*own].strides[LHS] += from.strides[axis];
            }
            axes.iter().zip(&to.strides).for_each(|(axis, stride)| nest[loops[*axis]].strides[OUT] += stride);
            table.push(entry.coefficient, [to.offset, from.offset, 0], &nest);
        }
        let value = builder.blocks(table, &[(self.value, self.conj)], &layout.shape());
        Ok(Self { value, conj: false, layout })
    }
}

impl Sparse {
    pub fn structure(&self) -> &Structure {
        match self {
            Self::Stored(stored) => stored.structure(),
            Self::Product(product) => &product.structure,
        }
    }

    /// The axes, from the outermost in memory on, as they lie or best would.
    fn order(&self) -> Dims {
        match self {
            Self::Stored(stored) => stored.layout.order(),
            Self::Product(product) => product.order.clone(),
        }
    }

    /// The axis along which vectors run.
    fn innermost(&self) -> Option<usize> {
        let order = self.order();
        order
            .iter()
            .rfind(|axis| self.structure().spaces()[**axis].thickness() >= THICK)
            .or(order.last())
            .copied()
    }

    /// After the move, in row-major blocks.
    pub fn moved(self, builder: &mut Builder, way: &Move) -> Result<Stored> {
        self.written(builder, way, Some(false))
    }

    /// In whichever layout is quickest.
    pub fn stored(self, builder: &mut Builder) -> Result<Stored> {
        let way = Move::new(self.structure());
        self.written(builder, &way, None)
    }

    fn written(self, builder: &mut Builder, way: &Move, is_transposed: Option<bool>) -> Result<Stored> {
        let keeps_vectors = || self.innermost().is_some_and(|axis| way.row[..way.split].contains(&axis));
        let layout = Layout::new(way.target()?, is_transposed.unwrap_or_else(keeps_vectors));
        let mut result = match self {
            Self::Stored(stored)
                if way.is_nothing()
                    && (is_transposed.is_none() || stored.layout.is_transposed == layout.is_transposed) =>
            {
                stored
            }
            Self::Stored(stored) => stored.transformed(builder, way, layout)?,
            Self::Product(product) => product.written(builder, way, layout)?,
        };
        if way.braids_anyons {
            result.value = builder.convert(result.value, builder.ty(result.value).dtype.raise(Kind::Complex));
        }
        Ok(result)
    }
}

impl Builder {
    /// What a tensor in `role` stores, with each block times this `power` of its sector's dimension.
    pub fn weighted(&mut self, value: Value, role: &Role, power: f64) -> Value {
        let Role::Symmetric(structure) = role else { return value };
        let factors = Vec::from_iter(structure.trees().blocks.iter().map(|block| block.weight.powf(power)));
        Stored::new(value, structure).matrix().weighted(self, &factors).value
    }
}

/// `tr(a·b)`, where both are diagonal or neither is.
fn trace_of_product(builder: &mut Builder, a: &Stored, b: &Stored) -> Result<Stored> {
    let (structure, mut table) = (a.structure(), Table::default());
    for (number, coupled) in structure.trees().blocks.iter().enumerate() {
        let ([m, n], x, y) =
            (structure.block(number).shape(), a.layout.block(number), b.layout.block(number));
        let axes = match structure.is_diagonal() {
            true => [Axis { extent: m, strides: [0, 1, 1] }, Axis::SINGLE],
            false => [(m, 0), (n, 1)]
                .map(|(extent, i)| Axis { extent, strides: [0, x.strides[i], y.strides[1 - i]] }),
        };
        table.push(c128::from(coupled.weight), [0, x.offset, y.offset], &axes);
    }
    let value = builder.blocks(table, &[(a.value, a.conj), (b.value, b.conj)], &[]);
    Ok(Stored::new(value, &Structure::of_legs(structure.symmetry(), [], 0)?))
}
