//! Block operations in plain StableHLO. The boxes of the result are sorted into a few classes by size. Each class is one
//! batched product of gathered, padded matrices, and a last gather puts the results in place.

use std::collections::BTreeMap;

use super::module::{Block, Ssa};
use super::ops::accumulator;
use crate::ir::{Axis, LHS, OUT, Patch, RHS, Table, offsets};
use crate::types::{DType, Number, Type, c128};

/// About what making the tables takes, for each element of the operands and the result.
pub(super) const BYTES_PER_ELEMENT: f64 = 20.0;
/// About what an entry of the finished tables takes: an index, and its share of the weights and the padding.
pub(super) const KEPT_BYTES_PER_ENTRY: f64 = 12.0;
const MOST_CLASSES: usize = 4;
/// A class of its own must save gathering about this many elements.
const PER_CLASS: f64 = 16384.0;

/// Boxes of the result, which are padded to one size.
#[derive(Default)]
struct Class<'a> {
    /// Rows, depth and columns.
    sizes: [usize; 3],
    /// How many matrices the boxes make.
    count: usize,
    groups: Vec<&'a [Patch<'a>]>,
}

/// The rows, the depth, the columns and the batch of a patch. Each element of a transform is a matrix of its own.
fn roles(patch: &Patch, arity: usize) -> [Vec<Axis>; 4] {
    let mut roles = [const { Vec::new() }; 4];
    for axis in patch.axes {
        let role = match axis.strides {
            [0, ..] => 1,
            [_, _, 0] if arity == 2 => 0,
            [_, 0, _] if arity == 2 => 2,
            _ => 3,
        };
        roles[role].push(*axis);
    }
    roles
}

fn cost(count: usize, sizes: [usize; 3]) -> f64 {
    let [m, k, n] = sizes.map(|size| size as f64);
    count as f64 * (m * k + k * n + m * n + m * k * n / 16.0)
}

impl<'a> Class<'a> {
    fn widest(&self, other: &Self) -> [usize; 3] {
        [0, 1, 2].map(|i| self.sizes[i].max(other.sizes[i]))
    }

    fn absorb(&mut self, other: Self) {
        (self.sizes, self.count) = (self.widest(&other), self.count + other.count);
        self.groups.extend(other.groups);
    }

    fn all(patches: &'a [Patch], arity: usize) -> Vec<Self> {
        let mut alike = BTreeMap::<[usize; 3], Self>::new();
        for group in patches.chunk_by(Patch::add_up) {
            let sizes = |patch| {
                roles(patch, arity).map(|axes| axes.iter().map(|axis| axis.extent).product::<usize>())
            };
            let ([m, _, n, count], k) = (sizes(&group[0]), group.iter().map(|patch| sizes(patch)[1]).sum());
            let own = Self { sizes: [m, k, n], count, groups: vec![group] };
            alike.entry(own.sizes.map(usize::next_power_of_two)).or_default().absorb(own);
        }
        let mut classes = Vec::from_iter(alike.into_values());
        loop {
            let waste = |(a, b): (&Self, &Self)| {
                cost(a.count + b.count, a.widest(b)) - cost(a.count, a.sizes) - cost(b.count, b.sizes)
            };
            let pairs = (0..classes.len()).flat_map(|j| (0..j).map(move |i| (i, j)));
            match pairs
                .map(|(i, j)| (waste((&classes[i], &classes[j])), i, j))
                .min_by(|a, b| a.0.total_cmp(&b.0))
            {
                Some((waste, i, j)) if waste < PER_CLASS || classes.len() > MOST_CLASSES => {
                    let other = classes.swap_remove(j);
                    classes[i].absorb(other);
                }
                _ => return classes,
            }
        }
    }
}

impl Block {
    pub(super) fn blocks(&mut self, table: &Table, operands: &[Ssa], ty: &Type) -> Ssa {
        let (patches, arity) = (table.by_result(), operands.len());
        let mut classes = Class::all(&patches, arity);
        // Single elements can be computed in the order of the result.
        let is_in_order =
            matches!(&classes[..], [Class { sizes: [1, _, 1], count, .. }] if 2 * count > ty.len());
        classes.iter_mut().filter(|_| is_in_order).for_each(|class| class.count = ty.len());
        let total = classes.iter().map(|Class { sizes: [m, _, n], count, .. }| count * m * n).sum();
        let (mut places, mut results, mut done) = (vec![total; ty.len()], Vec::new(), 0);
        for Class { sizes: [m, k, n], count, groups } in classes {
            let mut indices = Vec::from_iter(
                operands.iter().zip([m, n]).map(|(x, size)| vec![x.ty.len(); count * size * k]),
            );
            let (mut weights, mut first) = (vec![c128::ONE; count * k], 0);
            for group in groups {
                let (mut depth, mut points) = (0, 0);
                for patch in group {
                    let [rows, steps, columns, batch] = roles(patch, arity).map(|axes| offsets(&axes));
                    for (number, point) in batch.iter().enumerate() {
                        let at = |b: usize, x: &[usize; 3], y: &[usize; 3]| {
                            patch.offsets[b] + point[b] + x[b] + y[b]
                        };
                        let entry = if is_in_order { at(OUT, &rows[0], &columns[0]) } else { first + number };
                        for (d, step) in (depth..).zip(&steps) {
                            weights[entry * k + d] = patch.coefficient;
                            rows.iter().enumerate().for_each(|(i, row)| {
                                indices[0][(entry * m + i) * k + d] = at(LHS, row, step)
                            });
                            for (j, column) in columns.iter().enumerate().filter(|_| arity == 2) {
                                indices[1][(entry * k + d) * n + j] = at(RHS, column, step);
                            }
                        }
                        for (i, row) in rows.iter().enumerate().filter(|_| depth == 0) {
                            columns.iter().enumerate().for_each(|(j, column)| {
                                places[at(OUT, row, column)] = done + (entry * m + i) * n + j
                            });
                        }
                    }
                    (depth, points) = (depth + steps.len(), batch.len());
                }
                first += points;
            }
            let shapes = [[count, m, k], [count, k, n]];
            let mut factors = Vec::from_iter(
                operands
                    .iter()
                    .zip(indices)
                    .zip(shapes)
                    .map(|((x, indices), shape)| self.take(x, &indices, &shape)),
            );
            if weights.iter().any(|weight| *weight != c128::ONE) || arity == 1 && k > 1 {
                let weights =
                    self.table(Type::new(ty.dtype, &[count, k]), weights.into_iter().map(Number::Complex));
                if arity == 1 {
                    factors.push(self.reshape(&weights, &shapes[1]));
                } else {
                    let spread = self.broadcast(&weights, &[0, 2], &shapes[0]);
                    factors[0] = self.elementwise("multiply", &[&factors[0], &spread]);
                }
            }
            let product = match &factors[..] {
                [a, b] if [m, k, n] == [1; 3] => self.elementwise("multiply", &[a, b]),
                [a, b] => {
                    let dtype = accumulator(ty.dtype, k as f64, m.min(n) as f64);
                    let [a, b] = [a, b].map(|factor| self.cast(factor, dtype));
                    let (batch, summed) = ([vec![0], vec![0]], [vec![2], vec![1]]);
                    let product =
                        self.dot_general([&a, &b], &batch, &summed, Type::new(dtype, &[count, m, n]));
                    self.cast(&product, ty.dtype)
                }
                _ => factors.remove(0),
            };
            results.push(self.reshape(&product, &[count * m * n]));
            done += count * m * n;
        }
        let all = self.joined(&results);
        if is_in_order { self.reshape(&all, &ty.shape) } else { self.take(&all, &places, &ty.shape) }
    }

    /// The elements of `x` at `indices`. The index after the last gives 0.
    pub(super) fn take(&mut self, x: &Ssa, indices: &[usize], shape: &[usize]) -> Ssa {
        let len = x.ty.len();
        let mut flat = self.flat(x);
        if indices.contains(&len) {
            flat = self.pad(&flat, &[0], &[1], &[len + 1]);
        }
        let dtype = if i32::try_from(len).is_ok() { DType::I32 } else { DType::I64 };
        let table = self.table(
            Type::new(dtype, &[shape, &[1]].concat()),
            indices.iter().map(|index| Number::Integer(*index as i64)),
        );
        self.gather(&flat, &table, &[0], &[], Type::new(x.ty.dtype, shape))
    }
}
