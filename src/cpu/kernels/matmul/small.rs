//! A matrix product that is not prepared: its tables of offsets are written as it runs.

use std::cell::Cell;
use std::ops::Range;

use pulp::Simd;

use super::columns::{self, Columns};
use super::micro::{Panels, Real, sizes};
use crate::cpu::kernels::ahead::Ahead;
use crate::cpu::kernels::machine::{self, FIRST_CACHE, SECOND_CACHE};
use crate::cpu::kernels::scalar::Scalar;
use crate::cpu::kernels::{Operands, progress, tiles};
use crate::ir::{Axis, LHS, OUT, Patch, RHS};
use crate::types::DType;

/// The most steps, columns and rows in a box.
const BOX: [usize; 3] = [256, 256, 1024];
/// The bytes for a packed box of columns. Vectors that step back can make those twice as many.
pub(in crate::cpu::kernels) const SCRATCH: usize = 2 * SECOND_CACHE;
/// From this many rows on, columns that do not stay in the first cache are packed.
const PACKS_FROM: usize = 48;
/// The fewest rows, and columns, that are worth a task.
const LEAST_PART: [usize; 2] = [48, 256];

/// Its axes are the columns, the depth, the rows and the batch, each in the order of the result.
pub(in crate::cpu::kernels) struct Small {
    swapped: bool,
    /// Where the first three groups end.
    ends: [u8; 3],
}

/// Kept by each thread for their capacity.
#[derive(Default)]
pub(in crate::cpu::kernels) struct Tables {
    rows: Vec<[usize; 3]>,
    offsets: Vec<[usize; 3]>,
    /// For columns in place, and for packed ones.
    steps: [Vec<[usize; 2]>; 2],
    columns: Columns,
}

thread_local!(static TABLES: Cell<Option<Box<Tables>>> = const { Cell::new(None) });

impl Tables {
    pub fn take() -> Box<Self> {
        TABLES.take().unwrap_or_default()
    }

    pub fn give_back(self: Box<Self>) {
        TABLES.set(Some(self));
    }
}

/// 0 for the columns, if `own` gives those, then 1, 2 and 3 for the depth, the rows and the batch.
fn group(axis: &Axis, own: usize) -> usize {
    match (axis.strides[OUT], axis.strides[own], axis.strides[LHS + RHS - own]) {
        (0, ..) => 1,
        (_, _, 0) => 0,
        (_, 0, _) => 2,
        _ => 3,
    }
}

impl Small {
    /// Whether the left operand of `patches`, which write one box, best gives the columns; `None` if loops are better.
    pub fn orientation(patches: &[Patch], dtype: DType) -> Option<bool> {
        let (axes, lanes) = (
            patches.iter().max_by_key(|patch| tiles::size(patch.axes))?.axes,
            machine::vectors().0 / dtype.size(),
        );
        let mut sizes = [1; 4];
        axes.iter().for_each(|axis| sizes[group(axis, RHS)] *= axis.extent);
        let [n, k, m, _] = sizes;
        let cycles = |own: usize, [n, m]: [usize; 2]| {
            let first = axes.iter().find(|axis| group(axis, own) == 0).filter(|axis| axis.extent >= lanes);
            let is_whole =
                |buffer: usize| first.is_some_and(|axis| axis.strides[OUT] == 1 && axis.strides[buffer] == 1);
            let vectors = (m * k * n.div_ceil(lanes)).div_ceil(2) + 4 * m;
            vectors
                + if is_whole(OUT) { 0 } else { 2 * m * n + 8 * n }
                + if is_whole(own) { 0 } else { k * n }
        };
        let is_product = machine::vectors().0 >= 16
            && [m, k, n].iter().filter(|size| **size > 1).count() >= 2
            && m * k * n >= 32;
        is_product.then(|| cycles(LHS, [m, n]) < cycles(RHS, [n, m]))
    }

    /// Appends the `axes` to `list`, as [`Small::run`] takes them.
    pub fn new(axes: &[Axis], swapped: bool, list: &mut Vec<Axis>) -> Self {
        let first = list.len();
        list.extend(axes);
        let own = &mut list[first..];
        own.iter_mut().filter(|_| swapped).for_each(|axis| axis.strides.swap(LHS, RHS));
        own.sort_by_key(|axis| group(axis, RHS));
        Self {
            swapped,
            ends: [0, 1, 2].map(|last| own.partition_point(|axis| group(axis, RHS) <= last) as u8),
        }
    }

    #[inline(always)]
    fn groups<'a>(&self, axes: &'a [Axis]) -> [&'a [Axis]; 4] {
        let [a, b, c] = self.ends.map(usize::from);
        [&axes[..a], &axes[a..b], &axes[b..c], &axes[c..]]
    }

    /// Into how many parts it can be cut. Only a product that `is_alone` in its box can be cut between columns.
    pub fn most_parts(&self, axes: &[Axis], is_alone: bool) -> usize {
        let [columns, _, rows, _] = self.groups(axes);
        let longest = columns.first().filter(|_| is_alone).map_or(0, |axis| axis.extent);
        (tiles::size(rows) / LEAST_PART[0]).max(longest / LEAST_PART[1]).max(1)
    }

    /// Computes the part `part[0]` of `part[1]`.
    ///
    /// # Safety
    /// The loops stay inside the buffers, and `scratch` has [`SCRATCH`] bytes.
    #[inline(always)]
    pub unsafe fn run<S: Simd, T: Scalar>(
        &self,
        simd: S,
        axes: &[Axis],
        ([part, parts], is_alone): ([usize; 2], bool),
        operands: Operands<T>,
        tables: &mut Tables,
        scratch: *mut T,
    ) {
        let (mut operands, [columns, depth, rows, batch]) =
            (if self.swapped { operands.swapped() } else { operands }, self.groups(axes));
        let (mut line, mut range) = (columns.first().copied().unwrap_or(Axis::SINGLE), 0..tiles::size(rows));
        if parts > 1 && is_alone && line.extent / LEAST_PART[1] > range.end / LEAST_PART[0] {
            let own = piece(line.extent, part, parts);
            (operands, line.extent) =
                (operands.offset(line.strides.map(|stride| stride * own.start)), own.len());
        } else if parts > 1 {
            range = piece(range.end, part, parts);
        }
        let columns = (line, columns.get(1..).unwrap_or_default());
        for rows_box in pieces(range.len(), BOX[2]) {
            tables.rows.clear();
            tiles::each(rows, range.start + rows_box.start..range.start + rows_box.end, |at| {
                tables.rows.push(at)
            });
            // SAFETY: passed on from the caller.
            tiles::each(
                batch,
                0..tiles::size(batch),
                #[inline(always)]
                |at| unsafe {
                    if const { matches!(T::DTYPE, DType::F32 | DType::C64) } {
                        tables.multiply::<S, T, f32>(simd, columns, depth, operands.offset(at), scratch)
                    } else if const { matches!(T::DTYPE, DType::F64 | DType::C128) } {
                        tables.multiply::<S, T, f64>(simd, columns, depth, operands.offset(at), scratch)
                    } else {
                        panic!("no matrix product for {}", T::DTYPE)
                    }
                },
            );
        }
    }
}

fn piece(len: usize, part: usize, parts: usize) -> Range<usize> {
    len * part / parts..len * (part + 1) / parts
}

/// `0..len` in even pieces of at most `most`.
#[inline(always)]
fn pieces(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let parts = if len <= most { 1 } else { len.div_ceil(most) };
    (0..parts).map(move |part| if parts == 1 { 0..len } else { piece(len, part, parts) })
}

impl Tables {
    /// [`Tables::rows`] times the columns, which are `line` and the axes `outer` around it. `T` is `R`, or a pair of them.
    #[inline(always)]
    unsafe fn multiply<S: Simd, T: Scalar, R: Real>(
        &mut self,
        simd: S,
        (line, outer): (Axis, &[Axis]),
        depth: &[Axis],
        mut operands: Operands<T>,
        scratch: *mut T,
    ) {
        let ((lanes, width), lines) = (sizes::<S, T>(), tiles::size(outer));
        let is_whole = line.extent >= lanes && line.strides[OUT] == 1 && line.strides[RHS] == 1;
        for steps in pieces(tiles::size(depth), BOX[0] * size_of::<R>() / size_of::<T>()) {
            let [in_place, packed] = &mut self.steps;
            in_place.clear();
            tiles::each(depth, steps.clone(), |at| in_place.push([at[LHS], at[RHS]]));
            let (panel, bytes) = (lanes * width, steps.len() * size_of::<T>());
            let widest = if BOX[1] * bytes <= SECOND_CACHE / 2 {
                BOX[1]
            } else {
                (SECOND_CACHE / 2 / bytes / panel).max(2) * panel
            };
            let packs =
                self.rows.len() >= PACKS_FROM && (line.extent * lines).min(widest) * bytes > FIRST_CACHE;
            packed.clear();
            // A box is some whole lines, or whole panels of one.
            let parts = if line.extent <= widest { 1 } else { line.extent.div_ceil(widest) };
            let edge = |part: usize| {
                if part == parts { line.extent } else { line.extent * part / parts / panel * panel }
            };
            for (some, part) in pieces(lines, (widest / line.extent).max(1))
                .flat_map(|some| (0..parts).map(move |part| (some.clone(), part)))
            {
                let along = if parts == 1 { 0..line.extent } else { edge(part)..edge(part + 1) };
                self.columns.clear();
                self.offsets.clear();
                tiles::each(
                    outer,
                    some.clone(),
                    #[inline(always)]
                    |at| {
                        let column = |i: usize| [OUT, LHS, RHS].map(|b| at[b] + i * line.strides[b]);
                        if is_whole {
                            self.columns.push_line(column(along.start), along.len(), lanes)
                        } else {
                            self.offsets.extend(along.clone().map(column))
                        }
                    },
                );
                let run = if line.strides[OUT] == 1 && along.len() >= lanes {
                    along.len()
                } else {
                    self.offsets.len()
                };
                self.offsets.chunks(run.max(1)).for_each(|run| self.columns.push_run(run, lanes));
                self.columns.finish(packs, [lanes, width], steps.len());
                let mut here = operands;
                // SAFETY: the box is part of the loops, and fits the scratch.
                unsafe {
                    if self.columns.is_packed {
                        if packed.is_empty() {
                            packed.extend(in_place.iter().enumerate().map(|(k, at)| [at[0], k * panel]));
                        }
                        let fours = if is_whole {
                            [0; BOX[0] / columns::STEPS][..].into()
                        } else {
                            std::borrow::Cow::from(columns::fours(in_place))
                        };
                        self.columns.pack::<S, T>(here.rhs, in_place, &fours, scratch);
                        here.rhs = scratch;
                    }
                    let steps = if self.columns.is_packed { &*packed } else { &*in_place };
                    Panels {
                        operands: here,
                        columns: &self.columns,
                        steps,
                        fetches_result: steps.len() >= 8,
                        panel_lines: &[],
                    }
                    .run::<S, R>(
                        simd,
                        &self.rows,
                        &mut Ahead::of(std::ptr::null(), &[], 1),
                    );
                }
            }
            operands.accumulate = true;
            progress::add(self.rows.len() * line.extent * lines * steps.len());
        }
    }
}
