//! Given the boxes of a matrix product, decides what is packed and estimates the cycles.

use super::blocking::{BATCH, COLUMNS, DEPTH, ROWS, Shape};
use super::micro::PANEL_ROWS;
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::cpu::kernels::copy;
use crate::cpu::kernels::machine::{LAST_CACHE, SECOND_CACHE};
use crate::cpu::kernels::tiles;
use crate::cpu::kernels::traffic::{Footprint, STREAMS, Traffic};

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

/// What follows from the boxes.
#[derive(Clone, Copy, Default)]
pub(in crate::cpu::kernels) struct Choices {
    pub packs_rows: bool,
    pub packs_columns: bool,
    /// No vector reaches from one run of this many axes of the columns into the next.
    pub run_axes: usize,
    /// How many tasks share the column boxes of one row box.
    pub column_parts: usize,
    /// For each buffer, whether its next box is fetched ahead.
    pub fetches: [bool; 3],
    /// Rows that are read in place and come from far are fetched one panel ahead.
    pub fetches_panels: bool,
    pub cycles: f64,
}

/// The numbers that the estimates share.
struct Counts<'a> {
    /// The axes of a box. Then, without the batch: with one panel of rows, and with one tile of columns as well.
    whole: &'a [Axis],
    panel: &'a [Axis],
    tile: &'a [Axis],
    /// The indices in each group, and the boxes.
    sizes: [f64; 4],
    boxes: [f64; 4],
    /// Real rows in a panel, and panels in all.
    height: f64,
    panels: f64,
}

/// The estimate for one way of cutting the columns into vectors.
struct Multiplying {
    run_axes: usize,
    packs_columns: bool,
    tiles: f64,
    cycles: f64,
}

impl Shape {
    pub(super) fn choose(&self) -> Choices {
        let ([columns, depth, rows, batch], threads) = (self.groups(), self.team.threads);
        let per_box = (rows.block_size() * self.parts).div_ceil(PANEL_ROWS);
        let whole = tiles::boxed(&self.axes, &self.blocks);
        let mut panel = tiles::Axes::from_slice(&whole[..self.range(BATCH).start]);
        tiles::limit(&mut panel[self.range(ROWS)], rows.block_size().div_ceil(per_box));
        let mut tile = tiles::Axes::from_slice(&panel);
        tiles::limit(&mut tile[self.range(COLUMNS)], self.width * self.lanes);
        let (sizes, boxes) =
            (self.groups().map(|group| group.size() as f64), self.groups().map(|group| group.boxes()));
        let counts = Counts {
            whole: &whole,
            panel: &panel,
            tile: &tile,
            sizes,
            boxes: boxes.map(|boxes| boxes as f64),
            height: (rows.block_size() * self.parts) as f64 / per_box as f64,
            panels: sizes[BATCH] * rows.full_boxes() * (per_box * boxes[COLUMNS] * boxes[DEPTH]) as f64,
        };
        let Multiplying { run_axes, packs_columns, tiles, cycles } = self.best_multiplying(&counts);

        let is_even = batch.shares_evenly(1, threads) || rows.shares_evenly(boxes[BATCH], threads);
        let parts = |most: usize| if is_even { 1 } else { boxes[COLUMNS].min(most) };
        let copying =
            copy::cycles_each(tiles::run(&whole[self.range(DEPTH)], LHS), depth.block_size(), self.lanes);
        // Each part packs the rows again.
        let packing = sizes[BATCH] * sizes[ROWS] * sizes[DEPTH] * copying * parts(threads) as f64;
        let (lines, per_line) = self.reloading(&panel, LHS, RELOAD_LINE);
        let in_place = lines * (LOAD_LINE * counts.panels + per_line * tiles);
        let packs_rows = packing < in_place;
        let column_parts = parts(if packs_rows { threads } else { 8 * threads });

        let traffic = Traffic::of(&self.axes, &self.blocks, self.element_size, self.context, |b| match b {
            LHS if packs_rows => tiles::span(&whole, b),
            RHS if !packs_columns && depth.block_size() > STREAMS => tiles::span(&tile, b),
            _ => tiles::span(&panel, b),
        });
        let full_parts = if column_parts == 1 {
            1.0
        } else {
            columns.full_boxes() / boxes[COLUMNS].div_ceil(column_parts) as f64
        };
        let cycles = traffic.elapsed(
            cycles + packing.min(in_place),
            self.team,
            boxes[BATCH] * boxes[ROWS] * column_parts,
            batch.full_boxes() * rows.full_boxes() * full_parts,
        );
        let bytes = (sizes[BATCH] * sizes[ROWS] * sizes[DEPTH]) as usize * self.element_size;
        let is_far = bytes.max(self.context.distances[LHS]) > LAST_CACHE / 4;
        let fetches_panels = is_far && !packs_rows && !traffic.fetches[LHS] && tiles >= 2.0 * counts.panels;
        Choices {
            packs_rows,
            packs_columns,
            run_axes,
            column_parts,
            fetches: traffic.fetches,
            fetches_panels,
            cycles,
        }
    }

    /// Vectors may run through all the columns of a box, or start anew where the result or the operand has a gap.
    fn best_multiplying(&self, counts: &Counts) -> Multiplying {
        let columns = &counts.whole[self.range(COLUMNS)];
        let runs = [tiles::run(columns, OUT), tiles::run(columns, RHS)];
        let mut best = self.multiplying(counts, runs, columns.len());
        for count in 1..columns.len() {
            let run = tiles::size(&columns[..count]);
            if run > self.lanes && !run.is_multiple_of(self.lanes) && runs.contains(&run) {
                best = std::cmp::min_by(best, self.multiplying(counts, runs, count), |a, b| {
                    a.cycles.total_cmp(&b.cycles)
                });
            }
        }
        best
    }

    /// `runs` are the columns that lie side by side in the result and in the operand.
    fn multiplying(&self, counts: &Counts, runs: [usize; 2], run_axes: usize) -> Multiplying {
        let (&Counts { sizes: [n, k, m, b], boxes, height, panels, .. }, lanes) = (counts, self.lanes as f64);
        let (run, per_box) = (tiles::size(&counts.whole[..run_axes]), self.group(COLUMNS).block_size());
        let vectors = per_box / run * run.div_ceil(self.lanes);
        let padding = vectors as f64 * lanes / per_box as f64;
        let [scatters, gathers] = runs.map(|own| {
            let is_whole = own.is_multiple_of(self.lanes) || own >= run && run >= self.lanes;
            if is_whole { 0.0 } else { (lanes / own as f64).min(1.0) }
        });
        let width = vectors as f64 / vectors.div_ceil(self.width) as f64;
        let tiles = panels * n * padding / lanes / boxes[COLUMNS] / width;
        let (steps, sums, results) = (tiles * k / boxes[DEPTH], height * width, b * m * n * boxes[DEPTH]);
        let thinness = if sums < 5.0 * self.width as f64 { THIN_STEP } else { 0.0 };
        let mut cycles = steps * ((sums / 2.0).max(LATENCY) + thinness)
            + PER_TILE * tiles
            + PER_PANEL * panels
            + STORE_VECTOR * results / lanes;
        if scatters > 0.0 {
            let each = SCATTER + self.reloading(counts.tile, OUT, [SCATTER_MISS, 0.0]).1;
            cycles += (2.0 * scatters).min(1.0) * (each * results + SCATTER_LANE * tiles * width * lanes);
        }

        let (loads, (lines, per_load)) = (steps * width, self.reloading(counts.panel, RHS, RELOAD_VECTOR));
        let is_packed_once = boxes[COLUMNS] * boxes[DEPTH] == 1.0 && self.group(BATCH).block_size() == 1;
        let repeats = b * if is_packed_once {
            boxes[ROWS].min((self.team.ranges() as f64 / b).max(1.0))
        } else {
            boxes[ROWS]
        };
        let packed_bytes = vectors * self.lanes * self.element_size * self.group(DEPTH).block_size();
        let per_element =
            (PACK_VECTOR + PACK_START / (k / boxes[DEPTH]).min(16.0)) / lanes + GATHER * gathers;
        let packing = repeats
            * (k * n * padding * per_element + LOAD_LINE * lines * boxes[COLUMNS] * boxes[DEPTH])
            + OVERFLOW * loads * (packed_bytes as f64 / SECOND_CACHE as f64 - 0.5).clamp(0.0, 1.0);
        let packs_columns = gathers > 0.0 || packing < loads * per_load;
        Multiplying {
            run_axes,
            packs_columns,
            tiles,
            cycles: cycles + if packs_columns { packing } else { loads * per_load },
        }
    }

    /// The lines that `tile` has in `buffer`, and `weights` times the shares of them that the caches lose.
    fn reloading(&self, tile: &[Axis], buffer: usize, weights: [f64; 2]) -> (f64, f64) {
        let footprint = Footprint::of(tile, buffer, self.element_size);
        let losses = footprint.losses(tile, buffer, self.element_size);
        (footprint.lines, losses[0] * weights[0] + losses[1] * weights[1])
    }
}
