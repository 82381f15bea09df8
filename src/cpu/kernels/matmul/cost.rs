//! Given the boxes of a matrix product, decides what is packed and estimates the cycles.

use super::Shape;
use super::micro::ROWS;
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::cpu::kernels::copy;
use crate::cpu::kernels::machine::SECOND_CACHE;
use crate::cpu::kernels::tiles::{self, Axes};
use crate::cpu::kernels::traffic::{Footprint, STREAMS, Traffic};
use crate::types::Dims;

const PER_TILE: f64 = 13.5;
const PER_PANEL: f64 = 37.0;
/// A step takes this long however few sums it has, since each waits for the one before.
const LATENCY: f64 = 4.0;
/// A step with few sums for its loads.
const THIN_STEP: f64 = 0.6;
const STORE_VECTOR: f64 = 1.5;
/// Storing an element by itself, and finding a lane's place.
const SCATTER: f64 = 1.2;
const SCATTER_LANE: f64 = 3.4;
/// What a scattered element costs on top if a tile's lines evict each other.
const SCATTER_MISS: f64 = 1.7;
/// Packing a vector, starting on up to 16 steps of one, and an element that lies alone.
const PACK_VECTOR: f64 = 2.0;
const PACK_START: f64 = 8.7;
const GATHER: f64 = 0.9;
/// The first load of a line of a box.
const LOAD_LINE: f64 = 0.7;
/// Loading a vector of columns, or a line of rows, that the first-level cache has lost, or the second as well.
const RELOAD_VECTOR: [f64; 2] = [0.45, 0.4];
const RELOAD_LINE: [f64; 2] = [0.9, 1.3];
/// A vector of packed columns that are too many for the second-level cache.
const OVERFLOW: f64 = 0.2;

/// The numbers that the estimates share.
struct Counts {
    /// The axes of a box: batch, rows, columns and depth.
    tile: [Axes; 4],
    /// The axes of a panel of rows.
    panel: Axes,
    /// The indices in each group, and the boxes.
    sizes: [f64; 4],
    boxes: [f64; 4],
    /// Real rows in a panel, and panels in all.
    height: f64,
    panels: f64,
}

impl Shape {
    /// Brings everything that follows from the boxes up to date.
    pub(super) fn settle(&mut self) {
        let [batch, rows, columns, depth] = &self.groups;
        let tile = self.groups.each_ref().map(|group| tiles::boxed(&group.axes, &group.blocks));
        let sizes = self.groups.each_ref().map(|group| tiles::size(&group.axes) as f64);
        let boxes = self.groups.each_ref().map(|group| group.boxes() as f64);
        let real_rows = rows.block_size() * self.parts;
        let per_box = real_rows.div_ceil(ROWS) as f64;
        let panels = sizes[0] * rows.full_boxes() * per_box * boxes[2] * boxes[3];
        let panel = tiles::leading(&tile[1], rows.block_size().div_ceil(per_box as usize)).collect();
        let counts = Counts { tile, panel, sizes, boxes, height: real_rows as f64 / per_box, panels };

        let runs = [OUT, RHS].map(|b| tiles::run(&counts.tile[2], b));
        let ends_a_run = |count: &usize| {
            let run = tiles::size(&counts.tile[2][..*count]);
            *count == columns.axes.len()
                || run > self.lanes && !run.is_multiple_of(self.lanes) && runs.contains(&run)
        };
        let cuts = (0..=columns.axes.len()).rev().filter(ends_a_run);
        let ((computing, tiles, packs_columns), run_axes) = (cuts
            .map(|count| (self.multiplying(&counts, runs, count), count)))
        .min_by(|a, b| a.0.0.total_cmp(&b.0.0))
        .expect("all axes together are a run");

        let threads = self.team.threads;
        let is_even = batch.shares_evenly(1, threads) || rows.shares_evenly(batch.boxes(), threads);
        let parts = |most: usize| if is_even { 1 } else { columns.boxes().min(most) };
        // Each part packs the rows again.
        let (packing, reloading) =
            (self.packing_rows(&counts) * parts(threads) as f64, self.reloading_rows(&counts, tiles));
        let column_parts = parts(if packing < reloading { threads } else { 8 * threads });

        let nest = [columns, depth, rows, batch];
        let axes = Axes::from_iter(nest.iter().flat_map(|group| group.axes.iter().copied()));
        let blocks = Dims::from_iter(nest.iter().flat_map(|group| group.blocks.iter().copied()));
        let traffic = Traffic::of(&axes, &blocks, self.element_size, self.context, |b| {
            let Counts { tile: [batch, rows, columns, depth], panel, .. } = &counts;
            let axes = match b {
                OUT => join(panel, columns),
                LHS if packing < reloading => join(&join(batch, rows), depth),
                LHS => join(panel, depth),
                _ if packs_columns || tiles::size(depth) <= STREAMS => join(columns, depth),
                _ => tiles::leading(columns, self.width * self.lanes).chain(depth.iter().copied()).collect(),
            };
            tiles::span(&axes, b)
        });
        let full_parts = if column_parts == 1 {
            1.0
        } else {
            columns.full_boxes() / columns.boxes().div_ceil(column_parts) as f64
        };
        self.cycles = traffic.elapsed(
            computing + packing.min(reloading),
            self.team,
            batch.boxes() * rows.boxes() * column_parts,
            batch.full_boxes() * rows.full_boxes() * full_parts,
        );
        (self.packs_rows, self.packs_columns) = (packing < reloading, packs_columns);
        (self.run_axes, self.column_parts, self.fetches) = (run_axes, column_parts, traffic.fetches);
    }

    /// The cycles, the tiles, and whether to pack the columns, if those are cut into runs of `run_axes` axes.
    /// `runs` are the columns that lie side by side in the result and in the operand.
    fn multiplying(&self, counts: &Counts, runs: [usize; 2], run_axes: usize) -> (f64, f64, bool) {
        let (
            Counts { tile: [batch, _, columns, depth], sizes: [b, m, n, k], panel, boxes, height, panels },
            lanes,
        ) = (counts, self.lanes as f64);
        let (run, per_box) = (tiles::size(&columns[..run_axes]), tiles::size(columns));
        let vectors = per_box / run * run.div_ceil(self.lanes);
        let padding = vectors as f64 * lanes / per_box as f64;
        let [scatters, gathers] = runs.map(|own| {
            let is_whole = own.is_multiple_of(self.lanes) || own >= run && run >= self.lanes;
            if is_whole { 0.0 } else { (lanes / own as f64).min(1.0) }
        });
        let width = vectors as f64 / vectors.div_ceil(self.width) as f64;
        let tiles = panels * n * padding / lanes / boxes[2] / width;
        let (steps, sums) = (tiles * k / boxes[3], height * width);
        let thinness = if sums < 5.0 * self.width as f64 { THIN_STEP } else { 0.0 };
        let results = b * m * n * boxes[3];
        let scattering = if scatters == 0.0 {
            0.0
        } else {
            let tile = Axes::from_iter(tiles::leading(columns, self.width * self.lanes));
            let each = SCATTER + self.reloading(&join(panel, &tile), OUT, [SCATTER_MISS, 0.0]).1;
            (2.0 * scatters).min(1.0) * (each * results + SCATTER_LANE * tiles * width * lanes)
        };
        let arithmetic = steps * ((sums / 2.0).max(LATENCY) + thinness)
            + PER_TILE * tiles
            + PER_PANEL * panels
            + STORE_VECTOR * results / lanes
            + scattering;

        let (loads, (lines, per_load)) =
            (steps * width, self.reloading(&join(columns, depth), RHS, RELOAD_VECTOR));
        let repeats = if boxes[2] * boxes[3] == 1.0 && tiles::size(batch) == 1 { 1.0 } else { boxes[1] };
        let packed_bytes = vectors * self.lanes * self.element_size * tiles::size(depth);
        let per_element = (PACK_VECTOR + PACK_START / (k / boxes[3]).min(16.0)) / lanes + GATHER * gathers;
        let packing = b * repeats * (k * n * padding * per_element + LOAD_LINE * lines * boxes[2] * boxes[3])
            + OVERFLOW * loads * (packed_bytes as f64 / SECOND_CACHE as f64 - 0.5).clamp(0.0, 1.0);
        let in_place = loads * per_load;
        let packs = gathers > 0.0 || packing < in_place;
        (arithmetic + if packs { packing } else { in_place }, tiles, packs)
    }

    fn packing_rows(&self, Counts { tile: [.., depth], sizes: [b, m, _, k], .. }: &Counts) -> f64 {
        b * m * k * copy::cycles_each(tiles::run(depth, LHS), tiles::size(depth), self.lanes)
    }

    /// What it costs to read the rows in place.
    fn reloading_rows(&self, Counts { tile: [.., depth], panel, panels, .. }: &Counts, tiles: f64) -> f64 {
        let (lines, per_line) = self.reloading(&join(panel, depth), LHS, RELOAD_LINE);
        lines * (LOAD_LINE * panels + per_line * tiles)
    }

    /// The lines that `tile` has in `buffer`, and `weights` times the shares of them that the caches lose.
    fn reloading(&self, tile: &[Axis], buffer: usize, weights: [f64; 2]) -> (f64, f64) {
        let footprint = Footprint::of(tile, buffer, self.element_size);
        let losses = footprint.losses(tile, buffer, self.element_size);
        (footprint.lines, losses[0] * weights[0] + losses[1] * weights[1])
    }
}

fn join(first: &[Axis], second: &[Axis]) -> Axes {
    first.iter().chain(second).copied().collect()
}
