//! Contractions as matrix products, straight from and into any strided layout.
//!
//! One operand is the *columns*, and is read in vectors. The other is the *rows*, and is read one number at a
//! time. Every index goes through a table of offsets, so an operand is copied only where that pays, and then one
//! cache-sized box at a time. In here `LHS` is the rows and `RHS` the columns, whichever operands those are.

mod blocking;
mod columns;
mod cost;
mod micro;
mod small;

use std::ops::Range;

use pulp::Simd;

use self::blocking::ROWS;
pub(super) use self::blocking::Shape;
use self::columns::Columns;
use self::cost::Choices;
use self::micro::{Panels, Real, STEPS_PER_FETCH};
pub(super) use self::small::{SCRATCH as SMALL_SCRATCH, Small, Tables};
use super::ahead::{self, Ahead};
use super::copy::Copy;
use super::machine::LINE;
use super::scalar::Scalar;
use super::tasks::Tasks;
use super::threads::Team;
use super::tiles::{self, Tiles};
use super::{Operands, progress};
use crate::cpu::call::{Axis, LHS, OUT, RHS, simplify};
use crate::types::DType;

pub(super) struct Matmul {
    swapped: bool,
    batch: Tiles<Points>,
    rows: Tiles<Points>,
    columns: Tiles<Columns>,
    depth: Tiles<Depth>,
    /// For each shape of batch, row and depth box, the copy that packs the rows; none if they are read in place.
    row_packers: Vec<Vec<Vec<Copy>>>,
    /// How many tasks share the column boxes of one row box.
    column_parts: usize,
    /// The elements of scratch for the packed columns, and for the packed rows.
    scratch: [usize; 2],
    /// For each buffer that is fetched ahead, an element in each line of a box.
    lines: [Vec<usize>; 3],
    /// The same for a panel of rows.
    panel_lines: Vec<usize>,
    team: Team,
}

struct Points {
    /// Those of packed rows are offsets in their copy.
    offsets: Vec<[usize; 3]>,
    shape: usize,
}

struct Depth {
    /// For each step, the offset in the rows and in the columns: for columns in place, and for packed ones.
    steps: [Vec<[usize; 2]>; 2],
    fours: Vec<u16>,
    shape: usize,
}

/// The number of a box: tasks are outermost, then the depth.
#[derive(Clone, Copy)]
struct Position {
    task: usize,
    depth: usize,
    /// Counted from the task's first.
    column: usize,
}

/// Where a box starts, and its shapes.
struct Located<'a> {
    at: [usize; 3],
    batch: &'a Points,
    rows: &'a Points,
    columns: &'a Columns,
    depth: &'a Depth,
    next: Position,
}

impl Matmul {
    pub fn new(shape: Shape) -> Self {
        let Shape { swapped, lanes, width, element_size, team, choices, .. } = shape;
        let ([columns, depth, rows, batch], Choices { packs_rows, column_parts, fetches, .. }) =
            (shape.groups(), choices);
        // An odd number of lines between packed rows spreads them over the cache.
        let pitch = ((depth.block_size() * element_size).next_multiple_of(2 * LINE) + LINE) / element_size;
        let pitches = [pitch * rows.block_size(), pitch, 1];
        let [mut batch_shapes, mut row_shapes, mut depth_shapes] = [(); 3].map(|()| Vec::new());
        let points = |tile: &[Axis], pitch: usize, shapes: &mut Vec<Vec<Axis>>| {
            let mut offsets = tiles::offsets(tile);
            offsets.iter_mut().enumerate().filter(|_| packs_rows).for_each(|(i, at)| at[LHS] = i * pitch);
            let packed = |(i, axis): (usize, &Axis)| Axis {
                strides: [pitch * tiles::size(&tile[..i]), axis.strides[LHS], 0],
                ..*axis
            };
            shapes.push(tile.iter().enumerate().filter(|_| packs_rows).map(packed).collect());
            Points { offsets, shape: shapes.len() - 1 }
        };
        let lines = ahead::lines(&shape.axes, &shape.blocks, element_size, fetches);
        let mut panel_lines = Vec::new();
        if choices.fetches_panels {
            let mut panel = tiles::boxed(&shape.axes, &shape.blocks);
            tiles::limit(&mut panel[shape.range(ROWS)], micro::PANEL_ROWS / shape.parts);
            panel_lines = tiles::lines(&panel[..shape.range(ROWS).end], LHS, LINE / element_size);
        }
        let batch = Tiles::new(batch.axes, batch.blocks, |tile| points(tile, pitches[0], &mut batch_shapes));
        let rows = Tiles::new(rows.axes, rows.blocks, |tile| points(tile, pitches[1], &mut row_shapes));
        let depth = Tiles::new(depth.axes, depth.blocks, |tile| {
            let Points { offsets, shape } = points(tile, pitches[2], &mut depth_shapes);
            let in_place = Vec::from_iter(offsets.iter().map(|at| [at[LHS], at[RHS]]));
            let packed = offsets.iter().enumerate().map(|(k, at)| [at[LHS], k * lanes * width]).collect();
            Depth { fours: columns::fours(&in_place), steps: [in_place, packed], shape }
        });
        let columns = Tiles::new(columns.axes, columns.blocks, |tile| Columns::new(tile, &shape));
        let packers = |batch: &[Axis], rows: &[Axis]| {
            let packer =
                |depth: &Vec<Axis>| Copy::new(&simplify(&[depth, rows, batch].concat()), element_size);
            depth_shapes.iter().map(packer).collect()
        };
        let row_packers = (batch_shapes.iter().filter(|_| packs_rows))
            .map(|batch| row_shapes.iter().map(|rows| packers(batch, rows)).collect())
            .collect();
        let scratch = [
            columns.full().vectors.len().next_multiple_of(width) * lanes * depth.full().steps[0].len(),
            if packs_rows { batch.full().offsets.len() * pitches[0] } else { 0 },
        ];
        Self {
            swapped,
            batch,
            rows,
            columns,
            depth,
            row_packers,
            column_parts,
            scratch,
            lines,
            panel_lines,
            team,
        }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    pub unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        let operands = &if self.swapped { operands.swapped() } else { operands };
        let count = self.batch.len() * self.rows.len() * self.column_parts;
        // SAFETY: passed on from the caller.
        unsafe { self.share(self.team, count, self.scratch.iter().sum(), operands) }
    }

    #[inline(always)]
    fn locate(&self, Position { task, depth: k, column }: Position) -> Located<'_> {
        let (rest, part) = tiles::divide(task, self.column_parts);
        let (batch, rows) = tiles::divide(rest, self.rows.len());
        let [first, end] =
            [part, part + 1].map(|part| tiles::divide(self.columns.len() * part, self.column_parts).0);
        let next = if first + column + 1 < end {
            Position { task, depth: k, column: column + 1 }
        } else if k + 1 < self.depth.len() {
            Position { task, depth: k + 1, column: 0 }
        } else {
            Position { task: task + 1, depth: 0, column: 0 }
        };
        let (batch, rows) = (self.batch.get(batch), self.rows.get(rows));
        let (columns, depth) = (self.columns.get(first + column), self.depth.get(k));
        let at = [OUT, LHS, RHS].map(|b| batch.0[b] + rows.0[b] + columns.0[b] + depth.0[b]);
        Located { at, batch: batch.1, rows: rows.1, columns: columns.1, depth: depth.1, next }
    }
}

impl Tasks for Matmul {
    #[inline(always)]
    unsafe fn run_tasks<S: Simd, T: Scalar>(
        &self,
        simd: S,
        tasks: Range<usize>,
        operands: &Operands<T>,
        scratch: *mut T,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            // Without `const`, each arm would be compiled for each type, and then dropped.
            if const { matches!(T::DTYPE, DType::F32 | DType::C64) } {
                self.multiply::<S, T, f32>(simd, tasks, operands, scratch)
            } else if const { matches!(T::DTYPE, DType::F64 | DType::C128) } {
                self.multiply::<S, T, f64>(simd, tasks, operands, scratch)
            } else {
                panic!("no matrix product for {}", T::DTYPE)
            }
        }
    }
}

impl Matmul {
    /// As [`Tasks::run_tasks`]. `T` is `R`, or a pair of them.
    #[inline(always)]
    unsafe fn multiply<S: Simd, T: Scalar, R: Real>(
        &self,
        simd: S,
        tasks: Range<usize>,
        operands: &Operands<T>,
        scratch: *mut T,
    ) {
        let (packed_rows, mut in_scratch) = (scratch.wrapping_add(self.scratch[0]), None);
        let mut position = Position { task: tasks.start, depth: 0, column: 0 };
        while position.task < tasks.end {
            let Located { at, batch, rows, columns, depth, next } = self.locate(position);
            let mut ahead = Ahead::new(&self.lines, operands, at, || {
                let panels = rows.offsets.len().div_ceil(micro::PANEL_ROWS * size_of::<R>() / size_of::<T>());
                let tiles =
                    batch.offsets.len() * panels * columns.vectors.len().div_ceil(micro::sizes::<S, T>().1);
                (self.locate(next).at, tiles * depth.steps[0].len().div_ceil(STEPS_PER_FETCH))
            });
            let mut here = operands.offset(at);
            here.accumulate |= position.depth > 0;
            // SAFETY: the boxes are parts of the loops, and the scratch has room for the largest.
            unsafe {
                if let Some(packers) = self.row_packers.get(batch.shape) {
                    if position.column == 0 {
                        packers[rows.shape][depth.shape].run_here(Operands::plain(packed_rows, here.lhs));
                    }
                    here.lhs = packed_rows;
                }
                for point in &batch.offsets {
                    let mut operands = here.offset(*point);
                    if columns.is_packed {
                        let wanted = Some((operands.rhs, std::ptr::from_ref(columns), depth.shape));
                        if std::mem::replace(&mut in_scratch, wanted) != wanted {
                            columns.pack::<S, T>(operands.rhs, &depth.steps[0], &depth.fours, scratch);
                        }
                        operands.rhs = scratch;
                    }
                    let steps = &depth.steps[usize::from(columns.is_packed)];
                    let fetches_result = self.lines[OUT].is_empty() && steps.len() >= 8;
                    Panels { operands, columns, steps, fetches_result, panel_lines: &self.panel_lines }
                        .run::<S, R>(simd, &rows.offsets, &mut ahead);
                }
            }
            progress::add(
                batch.offsets.len() * rows.offsets.len() * columns.targets.len() * depth.steps[0].len(),
            );
            position = next;
        }
    }
}
