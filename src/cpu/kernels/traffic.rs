//! Estimates the cycles that a nest of boxes spends on memory.
//!
//! The weights here and in the kernels' own estimates are fitted to timings of random contractions. They only
//! rank one way of doing the work against another, so they need not be exact for any processor.

use super::Context;
use super::machine::{LAST_CACHE, LINE, SECOND_CACHE};
use super::threads::Team;
use super::tiles::{self, Axes};
use crate::cpu::call::{Axis, LHS, OUT, RHS};

/// Stalls for a line from the last cache, and on top for one from main memory.
const LINE_STALL: [f64; 2] = [0.7, 2.2];
/// More stalls for a line that is read alone. In a longer run, the processor sees more of them coming.
const SURPRISE: [f64; 2] = [0.9, 12.5];
/// Stalls for each run of lines in a box that was fetched ahead.
const FETCHED_RUN_STALL: [f64; 2] = [1.1, 5.6];
/// Fetching a line, and what that costs on top when boxes crowd the second-level cache.
const FETCH: f64 = 2.4;
const CROWDING: f64 = 1.6;
/// A line from main memory, at one core's bandwidth.
const TRANSFER: f64 = 9.5;
/// A line of the result at the border between two threads' parts.
const CONTEST: f64 = 30.0;
const PER_BOX: f64 = 60.0;

/// The most places that the processor can be reading at, and see what comes next in each.
pub(super) const STREAMS: usize = 32;

pub(super) struct Traffic {
    /// Cycles in which nothing is computed.
    stalls: f64,
    /// Cycles in which main memory is busy.
    transfers: f64,
    /// For each buffer, whether it pays to fetch its next box ahead.
    pub fetches: [bool; 3],
}

/// The cache lines that a box has in one buffer.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    pub lines: f64,
    runs: f64,
    /// The elements in a run.
    span: usize,
}

impl Footprint {
    pub fn of(tile: &[Axis], buffer: usize, element_size: usize) -> Self {
        let span = tiles::span(tile, buffer);
        let (runs, bytes) = (tiles::elements(tile, buffer) as f64 / span as f64, span * element_size);
        let overhang = if bytes.is_multiple_of(LINE) { 0 } else { LINE - element_size };
        Self {
            lines: if bytes <= LINE { runs } else { runs * (bytes + overhang) as f64 / LINE as f64 },
            runs,
            span,
        }
    }

    /// The share of these lines that is lost from the first-level cache, and from the second, before their next use.
    /// Strides with a large power of two in them crowd the lines into a few of a cache's sets.
    pub fn losses(self, tile: &[Axis], buffer: usize, element_size: usize) -> [f64; 2] {
        [4 << 10, 64 << 10].map(|way: usize| {
            if self.lines <= 4.0 {
                return 0.0;
            }
            let (mut sets, mut most) = (1, 1);
            for axis in tile.iter().filter(|axis| axis.extent > 1 && axis.strides[buffer] >= self.span) {
                let period = (way >> (axis.strides[buffer] * element_size).trailing_zeros()).max(1);
                (sets, most) = ((sets * axis.extent.min(period)).min(way), most.max(period));
            }
            let ways = (self.runs / sets.min(most) as f64).max(self.bytes() / way as f64);
            ((ways - 4.0) / 6.0).clamp(0.0, 1.0)
        })
    }

    pub fn bytes(self) -> f64 {
        self.lines * LINE as f64
    }
}

/// How many boxes there are, counting a short one as a fraction.
pub(super) fn boxes(axes: &[Axis], blocks: &[usize]) -> f64 {
    tiles::size(axes) as f64 / blocks.iter().product::<usize>() as f64
}

/// How many of the boxes differ in `buffer` from the one before.
pub(super) fn moves(axes: &[Axis], blocks: &[usize], buffer: usize) -> f64 {
    let first =
        axes.iter().zip(blocks).position(|(axis, block)| axis.extent > *block && axis.strides[buffer] != 0);
    first.map_or(1.0, |first| boxes(&axes[first..], &blocks[first..]))
}

impl Traffic {
    /// The loops over the boxes are in the order of `axes`, the fastest first. `runs` gives the elements of a
    /// buffer that the kernel reads or writes in one go.
    pub fn of(
        axes: &[Axis],
        blocks: &[usize],
        element_size: usize,
        Context { threads, distances }: Context,
        runs: impl Fn(usize) -> usize,
    ) -> Self {
        let (count, buffers) = (boxes(axes, blocks), [OUT, LHS, RHS]);
        let bytes = buffers.map(|b| (tiles::elements(axes, b) * element_size) as f64).iter().sum::<f64>();
        // For each buffer, the share of it that is not in each cache when the kernel starts.
        let cold = distances.map(|distance| {
            let distance = bytes.max(distance as f64);
            [SECOND_CACHE * threads, LAST_CACHE]
                .map(|cache| ((distance / cache as f64 - 0.5) / 1.5).clamp(0.0, 1.0))
        });
        let mut traffic = Self { stalls: PER_BOX * count, transfers: 0.0, fetches: [false; 3] };
        let tile = tiles::boxed(axes, blocks);
        // The threads divide the outermost loop between them.
        let divided =
            axes.iter().zip(blocks).rfind(|(axis, block)| axis.extent > **block && axis.strides[OUT] != 0);
        if let Some((axis, block)) = divided.filter(|_| threads > 1) {
            let part =
                axis.strides[OUT] * (axis.extent / threads).next_multiple_of(*block).max(1) * element_size;
            let lines = moves(axes, blocks, OUT) * Footprint::of(&tile, OUT, element_size).lines;
            traffic.stalls += CONTEST * lines * (LINE as f64 / part as f64).min(1.0);
        }
        if cold.iter().all(|cold| cold[0] == 0.0) {
            return traffic;
        }
        let own = buffers.map(|b| Footprint::of(&tile, b, element_size));
        let size = own.iter().map(|own| own.bytes()).sum::<f64>();
        let misses =
            misses(axes, tile, own, count, element_size, [SECOND_CACHE, LAST_CACHE / threads.min(8)]);
        for b in buffers {
            let lines = [0, 1].map(|level| misses[level][b] * cold[b][level]);
            let weigh = |weights: [f64; 2]| lines[0] * weights[0] + lines[1] * weights[1];
            let surprise = (LINE as f64 / (runs(b) * element_size) as f64).min(1.0).sqrt();
            let waiting = weigh(LINE_STALL) + surprise * weigh(SURPRISE);
            let per_line = FETCH + CROWDING * (size / SECOND_CACHE as f64).min(2.0);
            let fetching = moves(axes, blocks, b) * own[b].lines * per_line
                + own[b].runs / own[b].lines * weigh(FETCHED_RUN_STALL);
            // Nothing fetches a thread's first box.
            let fetching = fetching + waiting * (threads as f64 / moves(axes, blocks, b)).min(1.0);
            traffic.fetches[b] = fetching < waiting && own[b].bytes() <= SECOND_CACHE as f64;
            traffic.stalls += if traffic.fetches[b] { fetching } else { waiting };
            traffic.transfers += TRANSFER * lines[1];
        }
        traffic
    }

    /// The cycles until `team` is done, if it has `computing` to do beside this. There are `tasks` to share, which
    /// add up to `full_tasks` of those that are not short.
    pub fn elapsed(&self, computing: f64, team: Team, tasks: usize, full_tasks: f64) -> f64 {
        let (busy, threads) = (computing + self.stalls, team.threads as f64);
        let alone = (busy * busy + self.transfers * self.transfers).sqrt();
        if team.threads == 1 {
            return alone;
        }
        let mut share = tasks.div_ceil(team.threads) as f64 / full_tasks;
        if tasks >= 2 * team.threads {
            share = share.min(1.0 / threads + 0.5 / full_tasks);
        }
        alone * share.min(1.0) + team.overhead()
    }
}

/// For each of `caches`, the lines of each buffer that it has to load. The box grows loop by loop; once it has
/// outgrown a cache, each further round of it is loaded anew.
fn misses(
    axes: &[Axis],
    mut tile: Axes,
    mut footprints: [Footprint; 3],
    mut rounds: f64,
    element_size: usize,
    caches: [usize; 2],
) -> [[f64; 3]; 2] {
    let mut misses = [None; 2];
    for (i, axis) in axes.iter().enumerate() {
        if tile[i].extent == axis.extent {
            continue;
        }
        let size = footprints.iter().map(|own| own.bytes()).sum::<f64>();
        for (misses, _) in misses.iter_mut().zip(caches).filter(|(_, cache)| size > *cache as f64) {
            misses.get_or_insert(footprints.map(|own| own.lines * rounds));
        }
        if misses[1].is_some() {
            break;
        }
        rounds /= axis.extent as f64 / tile[i].extent as f64;
        tile[i].extent = axis.extent;
        for b in [OUT, LHS, RHS].into_iter().filter(|b| axis.strides[*b] != 0) {
            footprints[b] = Footprint::of(&tile, b, element_size);
        }
    }
    misses.map(|misses| misses.unwrap_or(footprints.map(|own| own.lines)))
}
