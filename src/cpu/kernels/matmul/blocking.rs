//! Chooses how a contraction is done: which operand is the columns, the size of the boxes, and what is packed.

use super::micro::ROWS;
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::cpu::kernels::machine::{self, CACHE_BUDGET, LINE};
use crate::cpu::kernels::threads;
use crate::cpu::kernels::tiles::{self, Axes};
use crate::types::{DType, Dims};

/// The bytes of one row in a box of depth. A panel of rows then stays in the first-level cache.
const DEPTH_BYTES: usize = 2 << 10;
/// The most rows in a box. Columns are packed again for each such box.
const MOST_ROWS: usize = 1024;
/// The fewest results that repay setting up a box.
const SMALLEST_BOX: usize = 4096;

pub(in crate::cpu::kernels) struct Shape {
    pub(super) swapped: bool,
    /// Batch, rows, columns and depth.
    pub(super) groups: [Group; 4],
    /// The elements in a vector, and the vectors in a panel.
    pub(super) lanes: usize,
    pub(super) width: usize,
    pub(super) element_size: usize,
    pub(super) packs_rows: bool,
    pub(super) packs_columns: bool,
    pub(super) column_parts: usize,
    pub cycles: f64,
}

/// Axes, the fastest first, and how much of each a box takes.
pub(super) struct Group {
    pub axes: Axes,
    pub blocks: Dims,
}

impl Group {
    fn size(&self) -> usize {
        tiles::size(&self.axes)
    }

    pub fn block_size(&self) -> usize {
        self.blocks.iter().product()
    }

    /// True if `others` times the boxes make tasks that `threads` can share evenly.
    fn shares_evenly(&self, others: usize, threads: usize) -> bool {
        let tasks = others * self.boxes();
        let is_level =
            others.is_multiple_of(threads) || 16 * self.size() >= 15 * self.boxes() * self.block_size();
        threads == 1 || tasks >= 8 * threads || tasks.is_multiple_of(threads) && is_level
    }

    /// Shrinks the boxes until they can be shared evenly, but not below `least` indices.
    fn share(&mut self, others: usize, threads: usize, least: usize) {
        for count in self.boxes() + 1..=(self.size() / least).min(16 * threads) {
            if self.shares_evenly(others, threads) {
                break;
            }
            let size = self.size().div_ceil(count);
            self.shrink(size / 2);
            self.fill(size);
        }
    }

    fn boxes(&self) -> usize {
        self.axes.iter().zip(&self.blocks).map(|(axis, block)| axis.extent.div_ceil(*block)).product()
    }

    /// How many indices at the start of a box lie side by side in `buffer`.
    fn run(&self, buffer: usize) -> usize {
        tiles::run(&tiles::boxed(&self.axes, &self.blocks), buffer)
    }

    fn fill(&mut self, size: usize) {
        tiles::fill(&self.axes, &mut self.blocks, size);
    }

    /// Halves the box, outer axes first, until it has at most about `size` indices.
    fn shrink(&mut self, size: usize) {
        while self.block_size() > size + size / 2
            && let Some(block) = self.blocks.iter_mut().rfind(|block| **block > 1)
        {
            *block = if *block > 32 { block.div_ceil(2).next_multiple_of(16) } else { block.div_ceil(2) };
        }
    }
}

impl Shape {
    /// The cheapest way; `None` if this processor has no vectors for `dtype`, or an axis is on one operand alone.
    pub fn best(axes: &[Axis], dtype: DType) -> Option<Self> {
        let vectors = machine::vectors();
        if vectors.0 < 16
            || axes.iter().any(|axis| axis.strides.iter().filter(|stride| **stride != 0).count() < 2)
        {
            return None;
        }
        let ways = [(false, OUT), (true, OUT), (false, RHS), (true, RHS)].into_iter();
        ways.map(|(swapped, lead)| Self::new(axes, dtype, vectors, swapped, lead))
            .min_by(|a, b| a.cycles.total_cmp(&b.cycles))
    }

    /// The columns are in the order that they have in the buffer `lead`.
    fn new(axes: &[Axis], dtype: DType, (vector, width): (usize, usize), swapped: bool, lead: usize) -> Self {
        let (size, lanes) = (dtype.size(), vector / dtype.size());
        let mut axes = Axes::from_slice(axes);
        axes.iter_mut().filter(|_| swapped).for_each(|axis| axis.strides.swap(LHS, RHS));
        let bytes = [OUT, LHS, RHS].map(|b| size * tiles::elements(&axes, b));
        let largest = bytes.into_iter().max().unwrap_or_default();

        // A box must use the lines that it touches, and of a tensor that dominates the traffic, long runs.
        let mut blocks = Dims::from_elem(1, axes.len());
        for buffer in [OUT, LHS, RHS].into_iter().filter(|b| bytes[*b] > CACHE_BUDGET) {
            let run = if bytes[buffer] * 4 > largest {
                8 * LINE
            } else if bytes[buffer] * 32 > largest {
                LINE
            } else {
                0
            };
            tiles::grow(&axes, &mut blocks, buffer, (run / size).max(1));
        }
        let group = |absent: Option<usize>, order: usize| {
            let mut own = smallvec::SmallVec::<[_; 6]>::from_iter(
                axes.iter()
                    .copied()
                    .zip(blocks.iter().copied())
                    .filter(|(axis, _)| axis.strides.iter().position(|s| *s == 0) == absent),
            );
            own.sort_by_key(|(axis, _)| axis.strides[order]);
            let (axes, blocks) = own.into_iter().unzip();
            Group { axes, blocks }
        };
        let larger = |a: usize, b: usize| if bytes[a] >= bytes[b] { a } else { b };
        let batch = group(None, larger(OUT, larger(LHS, RHS)));
        let mut rows = group(Some(RHS), larger(OUT, LHS));
        let mut columns = group(Some(LHS), lead);
        let mut depth = group(Some(OUT), if bytes[RHS] > 4 * bytes[LHS] { RHS } else { LHS });
        let (m, n) = (rows.size(), columns.size());

        let deepest = DEPTH_BYTES / size.min(8);
        depth.fill(deepest);
        depth.shrink(deepest);
        let kc = depth.block_size();
        let widest = (CACHE_BUDGET / size / kc).min(2048);
        // With little depth the result is most of the traffic, and narrow boxes write it in the order in which it lies.
        columns.fill(if n <= widest && bytes[LHS] >= bytes[OUT] || bytes[OUT] <= CACHE_BUDGET {
            widest
        } else {
            widest.min(4 * kc).max(4 * lanes * width).max(SMALLEST_BOX / m)
        });
        columns.shrink(widest);
        let is_compact = bytes[LHS] <= 24 << 10 || kc <= 16;
        let packs_rows =
            !is_compact && depth.run(LHS) * size < 2 * LINE.min(kc * size / 2) && n > 2 * lanes * width;
        let streams_rows = packs_rows && columns.boxes() == 1;
        let tallest = if streams_rows {
            (CACHE_BUDGET / 2 / size / kc).max(if depth.boxes() > 1 { 192 } else { 48 })
        } else {
            MOST_ROWS
        };
        rows.fill(tallest);
        rows.shrink(MOST_ROWS.max(tallest));

        let work = (batch.size() * m * n) as f64 * depth.size() as f64;
        let fused = work * (size / dtype.real().size()) as f64 / lanes as f64;
        let (threads, mut column_parts) =
            (threads::count(fused / 2.0 + (bytes.iter().sum::<usize>() / 8) as f64), 1);
        if !rows.shares_evenly(batch.size(), threads) {
            // Sharing the rows repeats the packing of the columns, and the other way round.
            if m >= n || packs_rows && 2 * m >= n {
                rows.share(batch.size(), threads, 2);
            } else {
                columns.share(1, threads, lanes);
                column_parts = columns.boxes().min(if packs_rows { threads } else { 8 * threads });
            }
        }
        let packs_columns = rows.block_size() > 4 * ROWS && bytes[RHS] > 16 << 10 && kc > 8;

        let broken =
            |run: usize| if run.is_multiple_of(lanes) { 0.0 } else { (lanes as f64 / run as f64).min(1.0) };
        let (nc, tall) = (columns.block_size(), m.min(ROWS * dtype.real().size() / size));
        let (vectors, panels) = (nc.div_ceil(lanes) as f64, m.div_ceil(tall) as f64);
        let tiles = (batch.size() * columns.boxes() * depth.boxes()) as f64
            * panels
            * (vectors / width as f64).ceil();
        // A step takes four cycles however few sums it has, since each waits for the one before.
        let multiplying =
            (fused / 2.0 * vectors * lanes as f64 / nc as f64).max(4.0 * tiles * kc as f64) + 25.0 * tiles;
        let [stores, left, right] = bytes.map(|bytes| (bytes / size) as f64);
        let gathers = broken(columns.run(RHS));
        let per_column = if gathers > 0.0 || packs_columns {
            1.5 / lanes as f64 + gathers * lanes as f64 / nc.min(lanes) as f64
        } else {
            0.0
        };
        let repacks = if columns.boxes() * depth.boxes() == 1 { 1.0 } else { rows.boxes() as f64 };
        let tile = [&rows, &columns, &depth].map(|group| tiles::boxed(&group.axes, &group.blocks));
        let missing = |b: usize| {
            (bytes[b] / size) as f64
                * tiles::scattering(bytes[b], size * tiles::span(tile.iter().flatten().copied(), b))
        };
        let cycles = multiplying
            + [OUT, LHS, RHS].map(missing).iter().sum::<f64>()
            + stores
                * depth.boxes() as f64
                * (1.0 / lanes as f64
                    + broken(columns.run(OUT)) * if bytes[OUT] > CACHE_BUDGET { 2.5 } else { 1.5 })
            + right * per_column * repacks
            + left * if packs_rows { column_parts as f64 * 0.8 } else { 0.0 }
            + 60.0 * (batch.size() * rows.boxes() * columns.boxes() * depth.boxes()) as f64;
        let groups = [batch, rows, columns, depth];
        Self {
            swapped,
            groups,
            lanes,
            width,
            element_size: size,
            packs_rows,
            packs_columns,
            column_parts,
            cycles,
        }
    }
}
