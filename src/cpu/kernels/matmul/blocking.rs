//! Which operand of a matrix product is the columns, and how large the boxes are.

use std::ops::Range;

use fastrand::Rng;

use super::cost::Choices;
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::cpu::kernels::machine::{self, LAST_CACHE, LINE, SECOND_CACHE};
use crate::cpu::kernels::tiles::{self, Axes};
use crate::cpu::kernels::{Context, Team, traffic};
use crate::types::{DType, Dims};

/// The groups of axes, from the innermost loop over boxes outwards.
pub(super) const COLUMNS: usize = 0;
pub(super) const DEPTH: usize = 1;
pub(super) const ROWS: usize = 2;
pub(super) const BATCH: usize = 3;

/// The bytes of one row in a box of depth. A panel of rows then stays in the first-level cache.
const DEPTH_BYTES: usize = 2 << 10;
/// The rows in a box, at first. Columns are packed again for each such box.
const MOST_ROWS: usize = 1024;
/// The fewest results that repay setting up a box.
const SMALLEST_BOX: usize = 4096;
/// Bounds on each group of a box, and on its bytes in an operand, which keep scratch small.
const LARGEST_BOX: ([usize; 4], usize) = ([16384, 1024, 8192, 4096], 4 << 20);

pub(in crate::cpu::kernels) struct Shape {
    pub(super) swapped: bool,
    /// Group by group, and how much of each a box takes.
    pub(super) axes: Axes,
    pub(super) blocks: Dims,
    starts: [usize; 5],
    /// The elements in a vector, and the vectors in a panel.
    pub(super) lanes: usize,
    pub(super) width: usize,
    /// The bytes in an element, and the real numbers.
    pub(super) element_size: usize,
    pub(super) parts: usize,
    pub(super) team: Team,
    pub(super) context: Context,
    pub choices: Choices,
}

/// Axes, the fastest first, and how much of each a box takes.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub axes: &'a [Axis],
    pub blocks: &'a [usize],
}

impl Group<'_> {
    pub fn size(self) -> usize {
        tiles::size(self.axes)
    }

    pub fn block_size(self) -> usize {
        self.blocks.iter().product()
    }

    pub fn boxes(self) -> usize {
        tiles::boxes(self.axes, self.blocks)
    }

    pub fn full_boxes(self) -> f64 {
        traffic::boxes(self.axes, self.blocks)
    }

    /// True if `others` times the boxes make tasks that `threads` can share evenly.
    pub fn shares_evenly(self, others: usize, threads: usize) -> bool {
        let is_level =
            || others.is_multiple_of(threads) || 16 * self.size() >= 15 * self.boxes() * self.block_size();
        threads == 1 || {
            let tasks = others * self.boxes();
            tasks >= 8 * threads || tasks.is_multiple_of(threads) && is_level()
        }
    }
}

impl Shape {
    pub fn depth_boxes(&self) -> usize {
        self.groups()[DEPTH].boxes()
    }

    /// A first guess at each way of doing it, or only at the likely ones. There is none if this processor has no
    /// vectors, or if an axis is on one operand alone.
    pub fn guesses(
        axes: &[Axis],
        dtype: DType,
        team: Team,
        context: Context,
        only_likely: bool,
    ) -> impl Iterator<Item = Self> {
        let is_shared = |axis: &Axis| axis.strides.iter().filter(|stride| **stride != 0).count() >= 2;
        let is_possible = machine::vectors().0 >= 16 && axes.iter().all(is_shared);
        // Each is the operand that gives the columns, and the buffer in whose order they are.
        let ways = [(RHS, OUT), (LHS, OUT), (RHS, RHS), (LHS, LHS)];
        let columns = |own: usize| axes.iter().filter(move |axis| axis.strides[LHS + RHS - own] == 0);
        let is_likely = move |(own, lead): (usize, usize)| columns(own).any(|axis| axis.strides[lead] == 1);
        let only_likely = only_likely && ways.into_iter().any(is_likely);
        // The axes are in the order of the result already.
        let is_new =
            move |(own, lead)| lead == OUT || !columns(own).is_sorted_by_key(|axis| axis.strides[own]);
        let is_wanted = move |&(own, lead): &(usize, usize)| {
            is_new((own, lead))
                && (!only_likely || is_likely((own, lead)) || !is_new((own, own)) && is_likely((own, own)))
        };
        (ways.into_iter().filter(move |way| is_possible && is_wanted(way))).map(move |(own, lead)| {
            Self::guess(axes, dtype, team, context, own == LHS, if lead == OUT { OUT } else { RHS })
        })
    }

    /// Resizes the boxes at random, and keeps that if it is quicker.
    pub fn improve(&mut self, rng: &mut Rng) {
        let old = self.blocks.clone();
        for _ in 0..rng.usize(1..=2) {
            let groups = Dims::from_iter((COLUMNS..=BATCH).filter(|group| !self.range(*group).is_empty()));
            let range = self.range(rng.choice(groups).unwrap_or(COLUMNS));
            tiles::vary(&self.axes[range.clone()], &mut self.blocks[range], rng);
        }
        let ([n, k, m, b], (most, bytes)) = (self.groups().map(Group::block_size), LARGEST_BOX);
        let fits = [n, k, m, b].iter().zip(most).all(|(size, most)| *size <= most)
            && b * (m * (k + 2 * LINE / self.element_size)).max(n * k) * self.element_size <= bytes;
        match (fits && self.blocks != old)
            .then(|| self.choose())
            .filter(|new| new.cycles < self.choices.cycles)
        {
            Some(new) => self.choices = new,
            None => self.blocks = old,
        }
    }

    pub(super) fn range(&self, group: usize) -> Range<usize> {
        self.starts[group]..self.starts[group + 1]
    }

    pub(super) fn group(&self, group: usize) -> Group<'_> {
        Group { axes: &self.axes[self.range(group)], blocks: &self.blocks[self.range(group)] }
    }

    pub(super) fn groups(&self) -> [Group<'_>; 4] {
        [self.group(COLUMNS), self.group(DEPTH), self.group(ROWS), self.group(BATCH)]
    }

    /// The columns are in the order that they have in the buffer `lead`.
    fn guess(axes: &[Axis], dtype: DType, team: Team, context: Context, swapped: bool, lead: usize) -> Self {
        let (size, (vector, width), mut axes) = (dtype.size(), machine::vectors(), Axes::from_slice(axes));
        axes.iter_mut().filter(|_| swapped).for_each(|axis| axis.strides.swap(LHS, RHS));
        let bytes = [OUT, LHS, RHS].map(|b| size * tiles::elements(&axes, b));
        let larger = |a: usize, b: usize| if bytes[a] >= bytes[b] { a } else { b };
        let orders = [
            lead,
            if bytes[RHS] > 4 * bytes[LHS] { RHS } else { LHS },
            larger(OUT, LHS),
            larger(OUT, larger(LHS, RHS)),
        ];
        let group = |axis: &Axis| match axis.strides {
            [_, 0, _] => COLUMNS,
            [0, _, _] => DEPTH,
            [_, _, 0] => ROWS,
            _ => BATCH,
        };
        axes.sort_unstable_by_key(|axis| (group(axis), axis.strides[orders[group(axis)]]));
        let mut shape = Self {
            swapped,
            starts: std::array::from_fn(|own| axes.partition_point(|axis| group(axis) < own)),
            blocks: Dims::from_elem(1, axes.len()),
            axes,
            lanes: vector / size,
            width,
            element_size: size,
            parts: dtype.parts(),
            team,
            context: context.swapped(swapped),
            choices: Choices::default(),
        };
        shape.fit_caches(bytes);
        shape.fit_threads();
        shape.choices = shape.choose();
        shape
    }

    /// Sizes the boxes for buffers of `bytes`.
    fn fit_caches(&mut self, bytes: [usize; 3]) {
        let (size, largest) = (self.element_size, bytes.into_iter().max().unwrap_or_default());
        // A box must use the lines that it touches, and of a tensor that dominates the traffic, long runs.
        for b in
            [OUT, LHS, RHS].into_iter().filter(|b| 2 * bytes[*b] > SECOND_CACHE && 32 * bytes[*b] > largest)
        {
            tiles::grow(
                &self.axes,
                &mut self.blocks,
                b,
                if 4 * bytes[b] > largest { 4 * LINE } else { LINE } / size,
            );
        }
        let points = self.shrink(BATCH, 8);
        let budget = SECOND_CACHE / 2 / size / points;
        let depth = self.resize(DEPTH, (DEPTH_BYTES / size.min(8)).min(budget / 32));
        // An operand that is used little and comes from far shares the cache with its next box.
        let [streams_rows, streams_columns] = [(LHS, COLUMNS), (RHS, ROWS)].map(|(b, users)| {
            4 * bytes[b].max(self.context.distances[b]) > LAST_CACHE
                && bytes[b] > SECOND_CACHE / 2
                && self.group(users).size() <= 128
        });
        let widest = budget / depth / if streams_columns { 2 } else { 1 };
        let columns = self.resize(COLUMNS, widest.clamp(self.lanes * self.width, 2048));
        let rows =
            self.resize(ROWS, if streams_rows { (budget / 2 / depth).max(48) } else { MOST_ROWS / points });
        self.fill(BATCH, SMALLEST_BOX / (rows * columns).max(depth * (rows + columns)));
    }

    fn fit_threads(&mut self) {
        if self.share(BATCH, 1, 1)
            || self.group(ROWS).shares_evenly(self.group(BATCH).boxes(), self.team.threads)
        {
            return;
        }
        // Sharing the rows repeats the packing of the columns, and the other way round.
        match self.group(ROWS).size() >= self.group(COLUMNS).size() {
            true => self.share(ROWS, self.group(BATCH).boxes(), 2),
            false => self.share(COLUMNS, 1, self.lanes),
        };
    }

    /// Shrinks a group's boxes, but not below `least` indices, until the threads can share `others` times as many
    /// evenly. True if they can.
    fn share(&mut self, group: usize, others: usize, least: usize) -> bool {
        let (threads, size) = (self.team.threads, self.group(group).size());
        for count in self.group(group).boxes() + 1..=(size / least).min(16 * threads) {
            if self.group(group).shares_evenly(others, threads) {
                return true;
            }
            self.shrink(group, size.div_ceil(count) / 2);
            self.fill(group, size.div_ceil(count));
        }
        self.group(group).shares_evenly(others, threads)
    }

    /// Gives a group's box about `size` indices, and returns how many it has.
    fn resize(&mut self, group: usize, size: usize) -> usize {
        self.fill(group, size);
        self.shrink(group, size)
    }

    fn fill(&mut self, group: usize, size: usize) {
        let range = self.range(group);
        tiles::fill(&self.axes[range.clone()], &mut self.blocks[range], size);
    }

    /// Halves a group's box, outer axes first, until it has at most about `size` indices. Returns how many it has.
    fn shrink(&mut self, group: usize, size: usize) -> usize {
        let range = self.range(group);
        while self.group(group).block_size() > size + size / 2
            && let Some(block) = self.blocks[range.clone()].iter_mut().rfind(|block| **block > 1)
        {
            *block = if *block > 32 { block.div_ceil(2).next_multiple_of(16) } else { block.div_ceil(2) };
        }
        self.group(group).block_size()
    }
}
