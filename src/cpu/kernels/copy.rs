//! `out = α · lhs` between any two layouts, box by box. A box covers whole cache lines on both sides.

use std::ops::Range;

use super::machine::{self, LAST_CACHE, LINE};
use super::scalar::Scalar;
use super::threads::Team;
use super::tiles::{self, Tiles};
use super::{Operands, store};
use crate::cpu::call::{Axis, LHS, OUT};

/// Rows are transposed this many at a time, so that each line of the source is read once.
const STRIP: usize = 8;
/// Shorter runs are not worth a loop of their own.
const SHORTEST_RUN: usize = 8;
const CYCLES_PER_BYTE: f64 = 0.12;

pub(super) struct Copy {
    tiles: Tiles<Tile>,
    /// Both sides are in main memory: the next box is prefetched, and the result bypasses the caches.
    is_large: bool,
    team: Team,
}

/// A box as rows that are contiguous in the result.
pub(super) struct Tile {
    /// Where each row starts, in the order of the source's memory.
    rows: Vec<[usize; 3]>,
    width: usize,
    /// The source offset of each column; empty if they are contiguous there too.
    columns: Vec<usize>,
    /// For a large copy, an element in each line of the source.
    lines: Vec<usize>,
}

/// About the cycles for each element of a copy within the caches. `run` elements lie side by side on both sides,
/// and `width` in the result.
pub(super) fn cycles_each(run: usize, width: usize, lanes: usize) -> f64 {
    let (per_vector, per_row, gathering) = (3.1, 10.0, 0.5);
    per_vector / lanes as f64
        + if run >= SHORTEST_RUN { per_row / run as f64 } else { gathering + per_row / width.min(64) as f64 }
}

impl Copy {
    /// `axes` are innermost first.
    pub fn new(axes: &[Axis], element_size: usize) -> Self {
        let (mut blocks, bytes) = (vec![1; axes.len()], tiles::size(axes) * element_size);
        let is_large = 5 * bytes >= 4 * LAST_CACHE && element_size >= 4;
        // Main memory wants long runs; the caches want small boxes.
        let (source_run, result_run, least) =
            if is_large { (512, 1024, 32 << 10) } else { (256, 256, 8 << 10) };
        tiles::grow(axes, &mut blocks, LHS, source_run / element_size);
        tiles::grow(axes, &mut blocks, OUT, result_run / element_size);
        tiles::fill(axes, &mut blocks, least / element_size);
        // Boxes follow each other as they lie in the source, which the processor can then see coming.
        let mut order: Vec<usize> = (0..axes.len()).collect();
        order.sort_by_key(|i| axes[*i].strides[LHS]);
        let (axes, blocks): (Vec<Axis>, Vec<usize>) = order.into_iter().map(|i| (axes[i], blocks[i])).unzip();
        let tiles =
            Tiles::new(&axes, &blocks, |tile| Tile::new(tile, is_large.then_some(LINE / element_size)));
        Self { tiles, is_large, team: Team::for_work(bytes as f64 * CYCLES_PER_BYTE) }
    }

    /// The same, for at most `threads` threads.
    pub fn limited_to(self, threads: usize) -> Self {
        Self { team: self.team.limited_to(threads), ..self }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    pub unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        let operands = &operands;
        // SAFETY: passed on from the caller.
        self.team.split(self.tiles.len(), &|range| unsafe { self.run_boxes(range, operands) });
    }

    /// As [`Copy::run`], on this thread alone.
    pub unsafe fn run_here<T: Scalar>(&self, operands: Operands<T>) {
        // SAFETY: passed on from the caller.
        unsafe { self.run_boxes(0..self.tiles.len(), &operands) }
    }

    unsafe fn run_boxes<T: Scalar>(&self, range: Range<usize>, operands: &Operands<T>) {
        let is_plain = operands.is_plain();
        // Scaling in place by 1 changes nothing, and `machine::stream` may not copy a range onto itself.
        if is_plain && std::ptr::eq(operands.lhs, operands.out) {
            return;
        }
        let (stream, full) = (self.is_large && is_plain, self.tiles.full());
        let staging = if is_plain && !stream || full.columns.is_empty() {
            0
        } else {
            Tile::scratch_bytes(full.width, size_of::<T>())
        };
        machine::with_scratch(staging, |scratch| {
            machine::vectorized(
                #[inline(always)]
                || {
                    let mut boxes = self.tiles.iter(range).peekable();
                    while let Some((at, tile)) = boxes.next() {
                        let next = boxes.peek().map_or((operands.lhs, &[][..]), |(at, tile)| {
                            (operands.offset(*at).lhs, &tile.lines[..])
                        });
                        let staging = (staging > 0).then_some(scratch.cast::<T>());
                        // SAFETY: a box is part of the loops, and none is wider than the full one.
                        unsafe { tile.run(operands.offset(at), staging, stream, next) };
                    }
                },
            );
        });
        if stream {
            machine::fence();
        }
    }
}

impl Tile {
    /// What [`Tile::run_alone`] needs for a tile of at most `len` elements of this `size`.
    pub const fn scratch_bytes(len: usize, size: usize) -> usize {
        STRIP * (len + STRIP) * size
    }

    /// For a copy that is this one tile.
    ///
    /// # Safety
    /// The tile lies inside the buffers, and `scratch` has [`Tile::scratch_bytes`].
    #[inline(always)]
    pub unsafe fn run_alone<T: Scalar>(&self, operands: Operands<T>, scratch: *mut T) {
        let staging = (!operands.is_plain()).then_some(scratch);
        // SAFETY: passed on from the caller.
        unsafe { self.run(operands, staging, false, (operands.lhs, &[])) }
    }

    pub fn new(axes: &[Axis], per_line: Option<usize>) -> Self {
        let axes: Vec<Axis> = tiles::sorted(axes, OUT).into_iter().filter(|axis| axis.extent > 1).collect();
        let shared = tiles::run(&axes, OUT).min(tiles::run(&axes, LHS));
        // The source's innermost axis is better among the rows, unless the columns would be few without it.
        let is_wide = |width: usize, next: &Axis| {
            width >= 256 || width >= SHORTEST_RUN && (width == shared || next.strides[LHS] == 1)
        };
        let (mut width, mut taken) = (1, 0);
        while let Some(next) =
            axes.get(taken).filter(|next| next.strides[OUT] == width && !is_wide(width, next))
        {
            (width, taken) = (width * next.extent, taken + 1);
        }
        let columns = if width <= shared {
            Vec::new()
        } else {
            tiles::offsets(&axes[..taken]).iter().map(|at| at[LHS]).collect()
        };
        let rows = tiles::offsets(&tiles::sorted(&axes[taken..], if columns.is_empty() { OUT } else { LHS }));
        Self {
            rows,
            width,
            columns,
            lines: per_line.map_or_else(Vec::new, |per_line| tiles::lines(&axes, LHS, per_line)),
        }
    }

    /// Without `staging`, gathered columns go straight to the result. `next` is the source of the next box.
    #[inline(always)]
    unsafe fn run<T: Scalar>(
        &self,
        operands: Operands<T>,
        staging: Option<*mut T>,
        stream: bool,
        next: (*const T, &[usize]),
    ) {
        let mut lines = next.1.chunks(next.1.len().div_ceil(self.rows.len()).max(1));
        // SAFETY: rows and columns together are the box, and `staging` has room for a strip.
        unsafe {
            for strip in self.rows.chunks(STRIP) {
                let staged = |i: usize| staging.map(|start| start.add(i * (self.width + STRIP)));
                let target = |i: usize| staged(i).unwrap_or(operands.out.add(strip[i][OUT]));
                let mut done = if self.columns.is_empty() { strip.len() } else { 0 };
                while done < strip.len() {
                    let from = operands.lhs.add(strip[done][LHS]);
                    if strip
                        .get(done..done + 4)
                        .is_some_and(|rows| (1..4).all(|i| rows[i][LHS] == rows[0][LHS] + i))
                    {
                        transpose(from, &self.columns, [0, 1, 2, 3].map(|i| target(done + i)));
                        done += 4;
                    } else {
                        let to = target(done);
                        self.columns.iter().enumerate().for_each(|(i, at)| *to.add(i) = *from.add(*at));
                        done += 1;
                    }
                }
                for (i, row) in
                    strip.iter().enumerate().filter(|_| self.columns.is_empty() || staging.is_some())
                {
                    lines
                        .next()
                        .into_iter()
                        .flatten()
                        .for_each(|line| machine::prefetch(next.0.wrapping_add(*line)));
                    let Operands { out, lhs, .. } = operands.offset(*row);
                    let lhs =
                        staged(i).filter(|_| !self.columns.is_empty()).map_or(lhs, <*mut T>::cast_const);
                    if stream {
                        machine::stream(lhs.cast(), out.cast(), self.width * size_of::<T>())
                    } else {
                        store(Operands { out, ..operands }, self.width, |i| {
                            (*lhs.add(i)).conj_if(operands.conj[0])
                        })
                    }
                }
            }
        }
    }
}

/// `to[r][c] = from[columns[c] + r]`, in squares that the compiler turns into shuffles.
#[inline(always)]
pub(super) unsafe fn transpose<T: Scalar>(from: *const T, columns: &[usize], to: [*mut T; 4]) {
    let (squares, rest) = columns.as_chunks::<4>();
    // SAFETY: the caller vouches for four elements at each column, and for the four rows.
    unsafe {
        for (i, square) in squares.iter().enumerate() {
            let [a, b, c, d] = square.map(|at| from.add(at).cast::<[T; 4]>().read());
            (0..4).for_each(|r| to[r].add(4 * i).cast::<[T; 4]>().write([a[r], b[r], c[r], d[r]]));
        }
        for (i, at) in rest.iter().enumerate() {
            (0..4).for_each(|r| *to[r].add(4 * squares.len() + i) = *from.add(at + r));
        }
    }
}
