//! Between a symmetric tensor and its dense form. Either way is a block transform.
//!
//! Along a dense axis the sectors come as its space lists them, within a sector its copies, and within a copy its states.

use super::{Axes, Layout, Stored};
use crate::Result;
use crate::ir::{Axis, Builder, LHS, Table, Value};
use crate::symmetry::{Sector, Space, Structure, Tree};
use crate::types::{Dims, Type, c128, row_major};

/// The entries of a tree's Clebsch-Gordan tensor that are not 0: the state of each leg, that of the coupled sector, and
/// the value.
type Entries = Vec<(Dims, usize, c128)>;

impl Stored {
    pub fn to_dense(&self, builder: &mut Builder) -> Result<Value> {
        let shape = self.structure().shape();
        Type::new(builder.ty(self.value).dtype, shape).check_size()?;
        Ok(builder.blocks(embedding(&self.layout)?, &[(self.value, self.conj)], shape))
    }

    /// The part of `dense` that has the symmetry.
    pub fn projection(builder: &mut Builder, dense: Value, structure: &Structure) -> Result<Self> {
        let table = embedding(&Layout::new(structure.clone(), false))?.transposed(LHS, true);
        let overlaps = builder.blocks(table, &[(dense, false)], &[structure.parameters()]);
        Ok(Self::new(
            builder.weighted(overlaps, &crate::role::Role::Symmetric(structure.clone()), -1.0),
            structure,
        ))
    }
}

/// Where the copies of one sector lie on a dense axis.
#[derive(Clone, Copy, Default)]
struct Stretch {
    start: usize,
    /// Of each copy.
    states: usize,
}

/// For each sector of `space`, by its place.
fn stretches(space: &Space) -> Vec<Stretch> {
    let mut stretches = vec![Stretch::default(); space.sectors().len()];
    let mut start = 0;
    for (place, (sector, count)) in space.listed_places().zip(space.sectors()) {
        let states = space.symmetry().states(sector);
        stretches[place] = Stretch { start, states };
        start += states * count;
    }
    stretches
}

fn embedding(layout: &Layout) -> Result<Table> {
    let (structure, mut table) = (&layout.structure, Table::default());
    let (symmetry, strides) = (structure.symmetry(), row_major(structure.shape()));
    // Even a tensor without blocks has no dense form if its symmetry has none.
    symmetry.clebsch_gordan([Sector::UNIT; 3])?;
    let ranges = Vec::from_iter(structure.spaces().iter().map(stretches));
    let sides = [structure.codomain(), structure.domain()];
    let of_block = |trees: &[Vec<Tree>; 2]| {
        let [rows, columns] = [0, 1].map(|side| {
            trees[side].iter().map(|tree| entries(structure, sides[side], tree)).collect::<Result<Vec<_>>>()
        });
        Ok([rows?, columns?])
    };
    let tensors =
        structure.trees().blocks.iter().map(|block| of_block(&block.trees)).collect::<Result<Vec<_>>>()?;
    for pair in structure.trees().pairs() {
        let (extents, places) =
            (structure.extents(pair), structure.trees().get(pair).into_iter().flat_map(|tree| &tree.places));
        let (tile, own) = (
            layout.tile(pair, &extents),
            Vec::from_iter(ranges.iter().zip(places).map(|(leg, place)| leg[*place as usize])),
        );
        let axis =
            |i: usize| Axis { extent: extents[i], strides: [own[i].states * strides[i], tile.strides[i], 0] };
        let mut axes = Axes::from_iter((0..extents.len()).map(axis));
        if structure.is_diagonal() {
            axes[0].strides[0] += axes.remove(1).strides[0];
        }
        let [rows, columns] =
            [0, 1].map(|side| &tensors[pair.block as usize][side][pair.trees[side] as usize]);
        for (row, state, x) in rows {
            for (column, _, y) in columns.iter().filter(|column| column.1 == *state) {
                let offset = row
                    .iter()
                    .chain(column)
                    .enumerate()
                    .map(|(i, state)| (own[i].start + state) * strides[i])
                    .sum();
                table.push(x * y.conj(), [offset, tile.offset, 0], &axes);
            }
        }
    }
    Ok(table)
}

fn entries(structure: &Structure, spaces: &[Space], tree: &Tree) -> Result<Entries> {
    let (symmetry, mut all) = (structure.symmetry(), vec![(Dims::new(), 0, c128::ONE)]);
    for (k, (space, place)) in spaces.iter().zip(&tree.places).enumerate() {
        let (sector, _) = space.at(*place as usize);
        let mut vertex = symmetry.clebsch_gordan([tree.lines[k], sector, tree.lines[k + 1]])?;
        if space.is_dual() {
            // From the states of the sector to the duals of those of its dual.
            let (cup, size) = (
                symmetry.clebsch_gordan([symmetry.dual(sector), sector, Sector::UNIT])?,
                symmetry.dim(sector).sqrt(),
            );
            let turned = |&([a, b, c], x): &([usize; 3], c128)| {
                cup.iter()
                    .filter(move |(own, _)| own[1] == b)
                    .map(move |(own, y)| ([a, own[0], c], x * y.conj() * size))
            };
            vertex = vertex.iter().flat_map(turned).collect();
        }
        let mut next = Entries::new();
        for (states, line, x) in &all {
            let fitting = vertex.iter().filter(|([a, ..], _)| a == line);
            next.extend(
                fitting.map(|&([_, b, c], y)| (states.iter().copied().chain([b]).collect(), c, x * y)),
            );
        }
        all = next;
    }
    Ok(all)
}
