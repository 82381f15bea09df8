//! Which operand of a matrix product is the columns, and how large the boxes are.

use fastrand::Rng;

use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::cpu::kernels::machine::{self, LAST_CACHE, LINE, SECOND_CACHE};
use crate::cpu::kernels::tiles::{self, Axes};
use crate::cpu::kernels::traffic;
use crate::cpu::kernels::{Context, Team};
use crate::types::{DType, Dims};

/// The bytes of one row in a box of depth. A panel of rows then stays in the first-level cache.
const DEPTH_BYTES: usize = 2 << 10;
/// The rows in a box, at first. Columns are packed again for each such box.
const MOST_ROWS: usize = 1024;
/// The fewest results that repay setting up a box.
const SMALLEST_BOX: usize = 4096;
/// Bounds on a box's batch, rows, columns and depth, and on its bytes in an operand, which keep scratch small.
const LARGEST_BOX: ([usize; 4], usize) = ([4096, 8192, 16384, 1024], 4 << 20);

#[derive(Clone)]
pub(in crate::cpu::kernels) struct Shape {
    pub(super) swapped: bool,
    /// Batch, rows, columns and depth.
    pub(super) groups: [Group; 4],
    /// The elements in a vector, and the vectors in a panel.
    pub(super) lanes: usize,
    pub(super) width: usize,
    /// The bytes in an element, and the real numbers.
    pub(super) element_size: usize,
    pub(super) parts: usize,
    pub(super) team: Team,
    pub(super) context: Context,

    pub(super) packs_rows: bool,
    pub(super) packs_columns: bool,
    /// No vector reaches from one run of this many axes of the columns into the next.
    pub(super) run_axes: usize,
    /// How many tasks share the column boxes of one row box.
    pub(super) column_parts: usize,
    /// For each buffer, whether its next box is fetched ahead.
    pub(super) fetches: [bool; 3],
    pub cycles: f64,
}

/// Axes, the fastest first, and how much of each a box takes.
#[derive(Clone)]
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
    pub fn shares_evenly(&self, others: usize, threads: usize) -> bool {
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

    pub fn boxes(&self) -> usize {
        tiles::boxes(&self.axes, &self.blocks)
    }

    pub fn full_boxes(&self) -> f64 {
        traffic::boxes(&self.axes, &self.blocks)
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
    /// A first guess at each way of doing it. There is none if this processor has no vectors, or if an axis is on
    /// one operand alone.
    pub fn guesses(axes: &[Axis], dtype: DType, team: Team, context: Context) -> impl Iterator<Item = Self> {
        let is_shared = |axis: &Axis| axis.strides.iter().filter(|stride| **stride != 0).count() >= 2;
        let is_possible = machine::vectors().0 >= 16 && axes.iter().all(is_shared);
        let is_new = move |&(swapped, lead): &(bool, usize)| {
            let own = if swapped { LHS } else { RHS };
            let columns = axes.iter().filter(|axis| axis.strides[LHS + RHS - own] == 0);
            // The axes are in the order of the result.
            lead == OUT || !columns.is_sorted_by_key(|axis| axis.strides[own])
        };
        ([(false, OUT), (true, OUT), (false, RHS), (true, RHS)].into_iter())
            .filter(move |way| is_possible && is_new(way))
            .map(move |(swapped, lead)| Self::guess(axes, dtype, team, context, swapped, lead))
    }

    /// Resizes the boxes at random. False if they have become too large.
    pub fn vary(&mut self, rng: &mut Rng) -> bool {
        for _ in 0..rng.usize(1..=2) {
            let groups = self.groups.iter_mut().filter(|group| !group.axes.is_empty());
            if let Some(group) = rng.choice(smallvec::SmallVec::<[_; 4]>::from_iter(groups)) {
                tiles::vary(&group.axes, &mut group.blocks, rng);
            }
        }
        let ([b, m, n, k], (most, bytes)) = (self.groups.each_ref().map(Group::block_size), LARGEST_BOX);
        let fits = [b, m, n, k].iter().zip(most).all(|(size, most)| *size <= most)
            && b * (m * (k + 2 * LINE / self.element_size)).max(n * k) * self.element_size <= bytes;
        if fits {
            self.settle();
        }
        fits
    }

    /// The axes of a box that is not short.
    pub(super) fn full_box(&self) -> Axes {
        self.groups.iter().flat_map(|group| tiles::boxed(&group.axes, &group.blocks)).collect()
    }

    /// The columns are in the order that they have in the buffer `lead`.
    fn guess(axes: &[Axis], dtype: DType, team: Team, context: Context, swapped: bool, lead: usize) -> Self {
        let (size, (vector, width)) = (dtype.size(), machine::vectors());
        let lanes = vector / size;
        let mut axes = Axes::from_slice(axes);
        axes.iter_mut().filter(|_| swapped).for_each(|axis| axis.strides.swap(LHS, RHS));
        let bytes = [OUT, LHS, RHS].map(|b| size * tiles::elements(&axes, b));
        let largest = bytes.into_iter().max().unwrap_or_default();

        // A box must use the lines that it touches, and of a tensor that dominates the traffic, long runs.
        let mut blocks = Dims::from_elem(1, axes.len());
        for b in
            [OUT, LHS, RHS].into_iter().filter(|b| 2 * bytes[*b] > SECOND_CACHE && 32 * bytes[*b] > largest)
        {
            tiles::grow(&axes, &mut blocks, b, if 4 * bytes[b] > largest { 4 * LINE } else { LINE } / size);
        }
        let group = |absent: Option<usize>, order: usize| {
            let mut own = smallvec::SmallVec::<[_; 6]>::from_iter(
                (axes.iter().copied().zip(blocks.iter().copied()))
                    .filter(|(axis, _)| axis.strides.iter().position(|s| *s == 0) == absent),
            );
            own.sort_by_key(|(axis, _)| axis.strides[order]);
            let (axes, blocks) = own.into_iter().unzip();
            Group { axes, blocks }
        };
        let larger = |a: usize, b: usize| if bytes[a] >= bytes[b] { a } else { b };
        let mut batch = group(None, larger(OUT, larger(LHS, RHS)));
        let mut rows = group(Some(RHS), larger(OUT, LHS));
        let mut columns = group(Some(LHS), lead);
        let mut depth = group(Some(OUT), if bytes[RHS] > 4 * bytes[LHS] { RHS } else { LHS });
        let (m, n) = (rows.size(), columns.size());

        batch.shrink(8);
        let budget = SECOND_CACHE / 2 / size / batch.block_size();
        let deepest = (DEPTH_BYTES / size.min(8)).min(budget / 32);
        depth.fill(deepest);
        depth.shrink(deepest);
        let kc = depth.block_size();
        // An operand that is used little and comes from far shares the cache with its next box.
        let is_streamed = |b: usize, uses: usize| 4 * bytes[b] > LAST_CACHE && uses <= 128;
        let widest = (budget / kc / if is_streamed(RHS, m) { 2 } else { 1 }).clamp(lanes * width, 2048);
        columns.fill(widest);
        columns.shrink(widest);
        let tallest =
            if is_streamed(LHS, n) { (budget / 2 / kc).max(48) } else { MOST_ROWS / batch.block_size() };
        rows.fill(tallest);
        rows.shrink(tallest);
        let (mc, nc) = (rows.block_size(), columns.block_size());
        batch.fill(SMALLEST_BOX / (mc * nc).max(kc * (mc + nc)));

        batch.share(1, team.threads, 1);
        if !batch.shares_evenly(1, team.threads) && !rows.shares_evenly(batch.boxes(), team.threads) {
            // Sharing the rows repeats the packing of the columns, and the other way round.
            if m >= n {
                rows.share(batch.boxes(), team.threads, 2);
            } else {
                columns.share(1, team.threads, lanes);
            }
        }
        let mut shape = Self {
            swapped,
            groups: [batch, rows, columns, depth],
            lanes,
            width,
            element_size: size,
            parts: size / dtype.real().size(),
            team,
            context: context.swapped(swapped),
            packs_rows: false,
            packs_columns: false,
            run_axes: 0,
            column_parts: 1,
            fetches: [false; 3],
            cycles: 0.0,
        };
        shape.settle();
        shape
    }
}
