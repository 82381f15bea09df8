//! The composition of two moved tensors, as a block matmul.

use std::sync::Arc;

use super::{Axes, Layout, Sparse, Stored, Tile};
use crate::Result;
use crate::ir::{Axis, Builder, Table};
use crate::symmetry::{Move, Pair, Structure, Transformer};
use crate::types::{Dims, c128};

/// In cycles: what one more patch costs a product, and one more pass over an element in the cache.
const PER_PATCH: f64 = 200.0;
const PER_PASS: f64 = 0.3;
/// Likewise for a copy: each of its patches, and each element.
const PER_COPY: [f64; 2] = [60.0, 1.0];

pub(crate) struct Product {
    pub(super) structure: Structure,
    /// See [`Sparse::order`].
    pub(super) order: Dims,
    factors: [Factor; 2],
}

struct Factor {
    tensor: Sparse,
    way: Move,
    /// The structure after the move.
    moved: Structure,
}

/// A stored tensor, seen as one of the structure `shown`.
struct View<'a> {
    layout: &'a Layout,
    shown: &'a Structure,
    /// Unless both are the same: the stored axis of each shown one, and for each shown pair the stored one and its factor.
    renamed: Option<(Dims, Vec<(Pair, c128)>)>,
}

/// The tiles of a block, row by row, each with its factor and extents.
struct Grid {
    columns: usize,
    tiles: Vec<(c128, Dims, Tile)>,
}

impl Sparse {
    /// After their moves, the domain of the first must be the codomain of the second.
    pub fn compose(builder: &mut Builder, [a, b]: [(Self, Move); 2]) -> Result<Self> {
        let factor =
            |(tensor, way): (Self, Move)| Ok::<_, crate::Error>(Factor { moved: way.target()?, tensor, way });
        let [a, b] = [factor(a)?, factor(b)?];
        if a.moved.is_diagonal() && b.moved.is_diagonal() {
            let [x, y] = [a.tensor.moved(builder, &a.way)?, b.tensor.moved(builder, &b.way)?];
            let dtype = builder.ty(x.value).dtype.promote(builder.ty(y.value).dtype);
            let factors =
                [x, y].map(|own| Stored { value: builder.convert(own.value, dtype), ..own }.factor(builder));
            return Ok(Self::Stored(Stored::new(builder.contract(factors, &[0]), &a.moved)));
        }
        let (split, depth) = (a.moved.split(), b.moved.split());
        let legs = a.moved.legs().take(split).chain(b.moved.legs().skip(depth));
        let structure = Structure::of_legs(a.moved.symmetry(), legs, split)?;
        // Vectors run along an open leg along which they already lie, and else along the longer side.
        let appeal = |own: &Factor, side: usize| {
            let is_open = own
                .tensor
                .innermost()
                .is_some_and(|axis| (own.way.place(axis) < own.way.split) == (side == 0));
            let size: usize = structure.blocks().map(|(_, shape)| shape[side]).sum();
            size * if is_open { 16 } else { 1 }
        };
        let mut order = Dims::from_iter(0..structure.rank());
        let along_rows = match [&a, &b].map(|own| own.moved.is_diagonal()) {
            [true, _] => appeal(&b, 1) < 16 * structure.blocks().map(|(_, shape)| shape[1]).sum::<usize>(),
            _ => appeal(&a, 0) > appeal(&b, 1),
        };
        order.rotate_left(if along_rows { split } else { 0 });
        Ok(Self::Product(Box::new(Product { structure, order, factors: [a, b] })))
    }
}

/// That of a move which does something, if it only renames and scales.
fn renaming(way: &Move, target: &Structure) -> Result<Option<Arc<Transformer>>> {
    let keeps_storage = way.source.is_diagonal() == target.is_diagonal();
    if way.is_nothing() || !keeps_storage {
        return Ok(None);
    }
    let transformer = Transformer::of(way, target)?;
    Ok(transformer.is_one_to_one.then_some(transformer))
}

fn copy_cycles(structure: &Structure) -> f64 {
    PER_COPY[0] * structure.tree_pairs() as f64 + PER_COPY[1] * structure.parameters() as f64
}

impl Product {
    /// After the move, in `layout`.
    pub(super) fn written(self, builder: &mut Builder, way: &Move, layout: Layout) -> Result<Stored> {
        let [first, second] = &self.factors;
        let mut of_factors = [renaming(&first.way, &first.moved)?, renaming(&second.way, &second.moved)?];
        let mut of_result = renaming(way, &layout.structure)?;
        // A product that is still to be written can often take on the move itself.
        let share = |factor: &Factor| if let Sparse::Stored(_) = factor.tensor { 1.0 } else { 0.25 };
        let saved = self
            .factors
            .iter()
            .zip(&of_factors)
            .filter(|(_, own)| own.is_some())
            .map(|(factor, _)| share(factor) * copy_cycles(&factor.moved));
        let saved: f64 = saved.chain(of_result.as_ref().map(|_| copy_cycles(&self.structure))).sum();
        let by_trees = saved > 0.0 && self.cycles_by_trees() < saved;
        if !by_trees {
            (of_factors, of_result) = Default::default();
        }
        let Self { structure, order, factors: [a, b] } = self;
        let mut store = |Factor { tensor, way, moved }: Factor, is_renamed: bool| {
            let stored =
                if is_renamed { tensor.stored(builder) } else { tensor.written(builder, &way, None) };
            stored.map(|stored| (stored, way, moved))
        };
        let factors = [store(a, of_factors[0].is_some())?, store(b, of_factors[1].is_some())?];
        let [a, b] = [0, 1].map(|k| {
            let (stored, way, shown) = &factors[k];
            let pairs = |own: &Transformer| {
                own.entries.iter().map(|entry| (entry.source, entry.coefficient)).collect()
            };
            View {
                layout: &stored.layout,
                shown,
                renamed: of_factors[k].as_ref().map(|own| (way.axes(), pairs(own))),
            }
        });
        let is_final = way.is_nothing() || of_result.is_some();
        let own =
            if is_final { layout.clone() } else { Layout::new(structure.clone(), order.first() != Some(&0)) };
        let renamed = of_result.map(|own| {
            let (mut axes, mut entries) =
                (Dims::from_iter(0..structure.rank()), Vec::from_iter(&own.entries));
            way.axes().into_iter().enumerate().for_each(|(stored, shown)| axes[shown] = stored);
            entries.sort_unstable_by_key(|entry| entry.source);
            (axes, entries.iter().map(|entry| (entry.target, entry.coefficient)).collect())
        });
        let table = table([View { layout: &own, shown: &structure, renamed }, a, b], by_trees);
        let mut value = builder.blocks(
            table,
            &factors.each_ref().map(|(stored, ..)| (stored.value, stored.conj)),
            &own.shape(),
        );
        if factors.iter().any(|(_, way, _)| way.braids_anyons) {
            value = builder.convert(value, builder.ty(value).dtype.raise(crate::types::Kind::Complex));
        }
        let result = Stored { value, conj: false, layout: own };
        if is_final { Ok(result) } else { result.transformed(builder, way, layout) }
    }

    /// What it adds to multiply tree by tree instead of block by block.
    fn cycles_by_trees(&self) -> f64 {
        let a = &self.factors[0].moved;
        let passes =
            if self.factors.iter().any(|factor| factor.moved.is_diagonal()) { 0.0 } else { PER_PASS };
        let block = |(number, (sector, _)): (usize, _)| {
            let (own, depth) = (self.structure.block(number), a.block(a.trees().block(sector)?));
            let [(r, m), (c, n), (d, k)] = [&own.starts[0], &own.starts[1], &depth.starts[1]]
                .map(|starts| ((starts.len() - 1) as f64, starts[starts.len() - 1] as f64));
            Some(
                PER_PATCH * (r * c * d - 1.0)
                    + passes * (m * n * (d - 1.0) + m * k * (c - 1.0) + k * n * (r - 1.0)),
            )
        };
        self.structure.blocks().enumerate().filter_map(block).sum()
    }
}

/// `views` are those of the result and of the two factors.
fn table(views: [View; 3], by_trees: bool) -> Table {
    let [_, a, b] = views.each_ref().map(|view| view.shown);
    let [m, k, n] = if by_trees { [a.split(), b.split(), b.rank() - b.split()] } else { [1; 3] };
    // For each view, the loop of each axis. The two legs of a diagonal share one.
    let mut loops =
        [(0..m).chain(m + k..m + k + n).collect(), (0..m + k).collect(), Dims::from_iter(m..m + k + n)];
    for (gone, kept) in
        [(a, (m, 0)), (b, (m + k, m))].into_iter().filter(|(own, _)| own.is_diagonal()).map(|(_, pair)| pair)
    {
        loops.iter_mut().flatten().filter(|own| **own == gone).for_each(|own| *own = kept);
    }
    let (mut table, mut nest) = (Table::default(), Axes::from_elem(Axis::SINGLE, m + k + n));
    for (sector, _) in views[0].shown.blocks() {
        let [Some(out), Some(a), Some(b)] =
            views.each_ref().map(|view| Some(view.grid(view.shown.trees().block(sector)?, by_trees)))
        else {
            continue;
        };
        for (number, target) in out.tiles.iter().enumerate() {
            let (row, column) = (number / out.columns, number % out.columns);
            for depth in 0..a.columns {
                let tiles = [target, &a.tiles[row * a.columns + depth], &b.tiles[depth * b.columns + column]];
                nest.fill(Axis::SINGLE);
                for (buffer, (_, extents, tile)) in tiles.iter().enumerate() {
                    for ((own, extent), stride) in loops[buffer].iter().zip(extents).zip(&tile.strides) {
                        nest[*own].extent = *extent;
                        nest[*own].strides[buffer] += stride;
                    }
                }
                table.push(tiles.iter().map(|tile| tile.0).product(), tiles.map(|tile| tile.2.offset), &nest);
            }
        }
    }
    table
}

impl View<'_> {
    fn grid(&self, block: usize, by_trees: bool) -> Grid {
        if !by_trees {
            let extents = self.shown.block(block).shape()[..].into();
            return Grid { columns: 1, tiles: vec![(c128::ONE, extents, self.layout.block(block))] };
        }
        let [rows, columns] = self.shown.trees().blocks[block].trees.each_ref().map(Vec::len);
        let tile = |number: usize| {
            let pair = Pair {
                block: block as u32,
                trees: [number / columns, number % columns].map(|tree| tree as u32),
            };
            let Some((axes, pairs)) = &self.renamed else {
                let extents = self.shown.extents(pair);
                let tile = self.layout.tile(pair, &extents);
                return (c128::ONE, extents, tile);
            };
            let (stored, coefficient) = pairs[self.shown.trees().number(pair)];
            let extents = self.layout.structure.extents(stored);
            let Tile { offset, strides } = self.layout.tile(stored, &extents);
            let [extents, strides] =
                [extents, strides].map(|own| axes.iter().map(|axis| own[*axis]).collect());
            (coefficient, extents, Tile { offset, strides })
        };
        Grid { columns, tiles: (0..rows * columns).map(tile).collect() }
    }
}
