//! Chooses the line and the size of the boxes, and estimates the cycles.

use fastrand::Rng;

use super::lines::{Factors, VECTORS};
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::cpu::kernels::copy;
use crate::cpu::kernels::machine::{self, FIRST_CACHE, LINE, SECOND_CACHE};
use crate::cpu::kernels::tiles::{self, Axes};
use crate::cpu::kernels::traffic::{self, STREAMS, Traffic};
use crate::cpu::kernels::{Context, Team};
use crate::types::{DType, Dims};

/// A line, and the terms in a box, at first.
const LINE_BYTES: usize = 4 << 10;
const BOX: usize = 4096;
/// This keeps the scratch small, and the sums of `f32` short.
const LARGEST_BOX: usize = 1 << 16;

/// Cycles for each line of terms in the vectors' width, for each operand that it loads; and for a narrower rest.
const PER_CHUNK: f64 = 4.2;
const PER_REST: f64 = 2.1;
const PER_LINE: f64 = 8.6;
const PER_STORE: f64 = 6.4;
/// The same, where each result is a single term.
const PER_PLAIN_STORE: f64 = 1.5;
/// Starting a copy, and a vector of one that is as large as the second-level cache.
const PER_COPY: f64 = 64.0;
const CROWDING: f64 = 0.8;

pub(in crate::cpu::kernels) struct Shape {
    /// In the order of the loops: the summed ones, then the open ones.
    pub(super) axes: Axes,
    pub(super) blocks: Dims,
    /// Which of `axes` make the line, the fastest first.
    pub(super) line: Dims,
    pub(super) line_is_summed: bool,
    pub(super) factors: Factors,
    pub(super) swapped: bool,
    pub(super) dtype: DType,
    pub(super) team: Team,
    pub(super) context: Context,
    pub(super) fetches: [bool; 3],
    pub cycles: f64,
}

impl Shape {
    /// A first guess for each line that is worth trying: the first few axes of one buffer.
    pub fn guesses(
        axes: &[Axis],
        arity: usize,
        dtype: DType,
        team: Team,
        context: Context,
    ) -> impl Iterator<Item = Self> {
        let mut lines = smallvec::SmallVec::<[(Dims, bool); 8]>::new();
        let ways = [(OUT, false), (LHS, false), (LHS, true), (RHS, false), (RHS, true)];
        for (along, is_summed) in ways.into_iter().take(1 + 2 * arity) {
            let is_own =
                |i: &usize| (axes[*i].strides[OUT] == 0) == is_summed && axes[*i].strides[along] != 0;
            let mut order = Dims::from_iter((0..axes.len()).filter(is_own));
            order.sort_by_key(|i| axes[*i].strides[along]);
            let mut len = 1;
            for count in usize::from(along != OUT || !order.is_empty())..=order.len() {
                len *= count.checked_sub(1).map_or(1, |last| axes[order[last]].extent);
                let line = (Dims::from_slice(&order[..count]), is_summed);
                if (len >= 8 || count == order.len()) && !lines.contains(&line) {
                    lines.push(line);
                }
                if len * dtype.size() >= LINE_BYTES {
                    break;
                }
            }
        }
        lines
            .into_iter()
            .map(move |(line, is_summed)| Self::guess(axes, &line, is_summed, arity, dtype, team, context))
    }

    /// Hardly any shape for these loops takes fewer cycles.
    pub fn least_cycles(axes: &[Axis], dtype: DType, team: Team) -> f64 {
        1.3 * tiles::size(axes) as f64 * PER_CHUNK * dtype.parts() as f64
            / (VECTORS * lanes(dtype) * team.threads) as f64
    }

    /// The boxes that add to each result. Those of a summed line are gathered in double precision first.
    pub fn boxes_added_in_place(&self) -> usize {
        let summed = self.axes.iter().take_while(|axis| axis.strides[OUT] == 0).count();
        if self.line_is_summed { 1 } else { tiles::boxes(&self.axes[..summed], &self.blocks) }
    }

    /// Resizes the boxes at random, and keeps that if it is quicker.
    pub fn improve(&mut self, rng: &mut Rng) {
        let old = self.blocks.clone();
        (0..rng.usize(1..=2)).for_each(|_| tiles::vary(&self.axes, &mut self.blocks, rng));
        let fits = self.blocks.iter().product::<usize>() <= LARGEST_BOX;
        match (fits && self.blocks != old).then(|| self.estimate()).filter(|new| new.0 < self.cycles) {
            Some(new) => (self.cycles, self.fetches) = new,
            None => self.blocks = old,
        }
    }

    fn guess(
        all: &[Axis],
        line: &[usize],
        line_is_summed: bool,
        arity: usize,
        dtype: DType,
        team: Team,
        context: Context,
    ) -> Self {
        let lacks = |b: usize| line.iter().all(|i| all[*i].strides[b] == 0);
        let swapped = arity == 2 && lacks(RHS) && !lacks(LHS);
        let factors = match arity {
            1 => Factors::Single,
            _ if !line_is_summed && (lacks(LHS) || lacks(RHS)) => Factors::Scaled,
            _ => Factors::Pair,
        };
        let bytes = [OUT, LHS, RHS].map(|b| dtype.size() * tiles::elements(all, b));
        let largest = [OUT, LHS, RHS].into_iter().max_by_key(|b| bytes[*b]).unwrap_or(OUT);
        let mut order = Dims::from_iter(0..all.len());
        order.sort_by_key(|i| (all[*i].strides[OUT] != 0, all[*i].strides[largest]));
        let mut axes = Axes::from_iter(order.iter().map(|i| all[*i]));
        let line = Dims::from_iter(line.iter().filter_map(|i| order.iter().position(|j| i == j)));

        let (mut own, mut blocks) = (Dims::from_elem(1, line.len()), Dims::from_elem(1, axes.len()));
        tiles::fill(&Axes::from_iter(line.iter().map(|i| axes[*i])), &mut own, LINE_BYTES / dtype.size());
        line.iter().zip(own).for_each(|(i, block)| blocks[*i] = block);
        for b in [OUT, LHS, RHS].into_iter().filter(|b| bytes[*b] > FIRST_CACHE) {
            tiles::grow(&axes, &mut blocks, b, LINE / dtype.size());
        }
        tiles::fill(&axes, &mut blocks, BOX);
        axes.iter_mut().filter(|_| swapped).for_each(|axis| axis.strides.swap(LHS, RHS));
        let (fetches, cycles) = ([false; 3], 0.0);
        let mut shape = Self {
            axes,
            blocks,
            line,
            line_is_summed,
            factors,
            swapped,
            dtype,
            team,
            context: context.swapped(swapped),
            fetches,
            cycles,
        };
        (shape.cycles, shape.fetches) = shape.estimate();
        shape
    }

    /// The cycles, and which buffers to fetch ahead.
    fn estimate(&self) -> (f64, [bool; 3]) {
        let (Self { axes, blocks, .. }, lanes) = (self, lanes(self.dtype));
        let tile = tiles::boxed(axes, blocks);
        let line = self.line_of(&tile);
        // The indices of a box, beside the line, on the axes that are `wanted`.
        let beside = |wanted: &dyn Fn(&Axis) -> bool| -> usize {
            let others = tile.iter().enumerate().filter(|(i, axis)| !self.line.contains(i) && wanted(axis));
            others.map(|(_, axis)| axis.extent).product()
        };
        let len = tiles::size(&line);
        let lines = tiles::size(axes) as f64 / len as f64;
        let points = lines / beside(&|axis| axis.strides[OUT] == 0) as f64;
        let (chunks, rest) = (len / (VECTORS * lanes), len % (VECTORS * lanes));
        let rests = if self.line_is_summed || len < lanes {
            rest / lanes + rest % lanes
        } else {
            rest.div_ceil(lanes)
        };
        let loads = self.dtype.parts() as f64 + f64::from(self.factors == Factors::Pair);
        let mut computing =
            lines * (PER_CHUNK * loads * chunks as f64 + PER_REST * self.dtype.parts() as f64 * rests as f64);
        computing += match self.line_is_summed {
            true => PER_LINE * lines + PER_STORE * points,
            false if lines == points && chunks >= 4 => {
                (PER_LINE + PER_STORE * (1 + rests) as f64 + PER_PLAIN_STORE * chunks as f64) * points
            }
            false => (PER_LINE + PER_STORE * (chunks + rests) as f64) * points,
        };
        for b in [OUT, LHS, RHS].into_iter().filter(|b| self.is_copied(&line, *b)) {
            let copied = (len * beside(&|axis| axis.strides[b] != 0)) as f64;
            let width = if b == OUT { tiles::span(&tile, OUT) } else { copied as usize };
            let crowding =
                CROWDING * (copied * self.dtype.size() as f64 / SECOND_CACHE as f64).min(1.0) / lanes as f64;
            let each = copy::cycles_each(tiles::run(&line, b), width, lanes) + crowding;
            let ranges = (self.team.ranges() as f64).min(traffic::boxes(axes, blocks));
            computing += traffic::moves(axes, blocks, b).max(ranges) * (PER_COPY + copied * each);
        }
        let open = axes.iter().take_while(|axis| axis.strides[OUT] == 0).count()..;
        let (open, open_blocks) = (&axes[open.clone()], &blocks[open]);
        let traffic = Traffic::of(axes, blocks, self.dtype.size(), self.context, |b| {
            let has_many_streams = b != OUT && !self.line_is_summed && lines > STREAMS as f64 * points;
            let (mut order, others) = (line.clone(), (0..tile.len()).filter(|i| !self.line.contains(i)));
            order.extend(others.map(|i| tile[i]).filter(|axis| axis.strides[b] != 0));
            match self.is_copied(&line, b) {
                true => tiles::span(&tile, b),
                false if has_many_streams && tiles::span(&tile, b) < tiles::elements(&tile, b) => {
                    len.min(VECTORS * lanes)
                }
                false => tiles::span(tiles::limit(&mut order, 8 * len), b),
            }
        });
        let cycles = traffic.elapsed(
            computing,
            self.team,
            tiles::boxes(open, open_blocks),
            traffic::boxes(open, open_blocks),
        );
        (cycles, traffic.fetches)
    }

    /// The line's axes in the box `tile`.
    pub(super) fn line_of(&self, tile: &[Axis]) -> Axes {
        self.line.iter().map(|i| tile[*i]).collect()
    }

    /// True if `buffer` is read or written in vectors, but is not contiguous along `line`.
    pub(super) fn is_copied(&self, line: &[Axis], buffer: usize) -> bool {
        let has_vectors = match buffer {
            OUT => !self.line_is_summed,
            LHS => self.factors != Factors::Scaled,
            _ => self.factors != Factors::Single,
        };
        has_vectors && tiles::run(line, buffer) < tiles::size(line)
    }
}

fn lanes(dtype: DType) -> usize {
    (machine::vectors().0 / dtype.size()).max(1)
}
