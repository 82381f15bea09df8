//! Sums of products that reuse too little for a matrix product: elementwise and batched ones, dots and traces.
//!
//! Vectors run along a *line* of several axes, which are either all open or all summed. The other open axes of a
//! box are its *points*, and the other summed ones its *steps*. A buffer that is not contiguous along the line goes
//! through a copy of its box.

mod blocking;
mod lines;

use std::ops::Range;

use pulp::Simd;

pub(super) use self::blocking::Shape;
use self::lines::{Factors, Lines};
use super::ahead::{self, Ahead};
use super::copy::Copy;
use super::machine::LINE;
use super::scalar::Scalar;
use super::tasks::Tasks;
use super::threads::Team;
use super::tiles::{self, Axes, Tiles};
use super::{Operands, progress, store};
use crate::cpu::call::{Axis, LHS, OUT, RHS, simplify};
use crate::types::Number;

pub(super) struct Loops {
    /// The summed axes move fastest.
    boxes: Tiles<Tile>,
    /// How many boxes add to the same results.
    terms: usize,
    line_is_summed: bool,
    factors: Factors,
    /// The operands change places, so that one that is constant along the line comes first.
    swapped: bool,
    /// The elements of scratch for each buffer's copy.
    scratch: [usize; 3],
    /// For each buffer that is fetched ahead, an element in each line of a box.
    lines: [Vec<usize>; 3],
    team: Team,
}

struct Tile {
    len: usize,
    /// For a buffer that is copied, these are offsets in its copy.
    points: Vec<[usize; 3]>,
    steps: Vec<[usize; 3]>,
    /// From scratch to the result, and from each operand to scratch.
    copies: [Option<Copy>; 3],
}

impl Loops {
    pub fn new(shape: Shape) -> Self {
        let mut scratch = [0; 3];
        let boxes = Tiles::new(&shape.axes, &shape.blocks, |tile| Tile::new(tile, &shape, &mut scratch));
        let summed = shape.axes.iter().take_while(|axis| axis.strides[OUT] == 0).count();
        let lines = ahead::lines(&shape.axes, &shape.blocks, shape.dtype.size(), shape.fetches);
        let terms = tiles::boxes(&shape.axes[..summed], &shape.blocks);
        let Shape { line_is_summed, factors, swapped, team, .. } = shape;
        Self { boxes, terms, line_is_summed, factors, swapped, scratch, lines, team }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    pub unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        let operands = &if self.swapped { operands.swapped() } else { operands };
        let count = tiles::divide(self.boxes.len(), self.terms).0;
        // SAFETY: passed on from the caller.
        unsafe { self.share(self.team, count, self.scratch.iter().sum(), operands) }
    }
}

impl Tile {
    /// Enlarges `scratch` to what this box needs.
    fn new(tile: &[Axis], shape: &Shape, scratch: &mut [usize; 3]) -> Self {
        let line = shape.line_of(tile);
        let others = (0..tile.len()).filter(|i| !shape.line.contains(i)).map(|i| tile[i]);
        let (mut others, len) = (Axes::from_iter(others), tiles::size(&line));
        let copies = [OUT, LHS, RHS].map(|b| {
            if !shape.is_copied(&line, b) {
                return None;
            }
            let (mut axes, mut size) = (Axes::new(), 1);
            // The line is copied whole, even along an axis that this buffer lacks.
            for axis in line.clone().iter_mut().chain(others.iter_mut().filter(|axis| axis.strides[b] != 0)) {
                let strides = if b == OUT { [axis.strides[b], size, 0] } else { [size, axis.strides[b], 0] };
                axes.push(Axis { strides, ..*axis });
                (axis.strides[b], size) = (size, size * axis.extent);
            }
            scratch[b] = scratch[b].max(size.next_multiple_of(LINE / 4));
            Some(Copy::new(&simplify(&axes), shape.dtype.size()))
        });
        let (points, steps): (Axes, Axes) = others.into_iter().partition(|axis| axis.strides[OUT] != 0);
        Self { len, points: tiles::offsets(&points), steps: tiles::offsets(&steps), copies }
    }
}

impl Tasks for Loops {
    #[inline(always)]
    unsafe fn run_tasks<S: Simd, T: Scalar>(
        &self,
        simd: S,
        tasks: Range<usize>,
        operands: &Operands<T>,
        scratch: *mut T,
    ) {
        let copies =
            [0, self.scratch[OUT], self.scratch[OUT] + self.scratch[LHS]].map(|at| scratch.wrapping_add(at));
        let (mut held, mut totals, mut term) = ([None; 3], Vec::new(), 0);
        let mut boxes = self.boxes.iter(tasks.start * self.terms..tasks.end * self.terms);
        let mut work = 0;
        while let Some((at, tile)) = boxes.next() {
            let (here, is_first, is_last) = (operands.offset(at), term == 0, term + 1 == self.terms);
            let mut ahead = Ahead::new(&self.lines, operands, at, || {
                let lines = tile.points.len() * if self.line_is_summed { tile.steps.len() } else { 1 };
                (boxes.upcoming(), lines * (tile.len / lines::chunk::<S, T>()).max(1))
            });
            let mut own = Operands { accumulate: here.accumulate || !is_first, ..here };
            // SAFETY: passed on from the caller. A box is part of the loops, and the scratch has room for the largest.
            unsafe {
                for (b, from) in [(LHS, &mut own.lhs), (RHS, &mut own.rhs)] {
                    let Some(copy) = &tile.copies[b] else { continue };
                    let wanted = Some((*from, std::ptr::from_ref(tile)));
                    if std::mem::replace(&mut held[b], wanted) != wanted {
                        copy.run_here(Operands::plain(copies[b], *from));
                    }
                    *from = copies[b];
                }
                if tile.copies[OUT].is_some() {
                    own = Operands { out: copies[OUT], alpha: T::ONE, accumulate: !is_first, ..own };
                }
                let lines = Lines { len: tile.len, steps: &tile.steps, factors: self.factors };
                if !self.line_is_summed {
                    lines.store(simd, own, &tile.points, &mut ahead);
                } else if self.terms == 1 {
                    lines.sum(simd, own, &tile.points, &mut ahead, |i, sum| {
                        store(here.offset(tile.points[i]), 1, |_| sum)
                    });
                } else {
                    // Boxes are added in double precision, so that a long sum of `f32` loses nothing.
                    totals.resize(tile.points.len(), Number::ZERO);
                    lines.sum(simd, own, &tile.points, &mut ahead, |i, sum| {
                        totals[i] = totals[i] + sum.to_number()
                    });
                    if is_last {
                        for (point, total) in tile.points.iter().zip(totals.drain(..)) {
                            store(here.offset(*point), 1, |_| T::from_number(total));
                        }
                    }
                }
                if let Some(copy) = tile.copies[OUT].as_ref().filter(|_| is_last) {
                    copy.run_here(Operands { lhs: copies[OUT], conj: [false; 2], ..here });
                }
            }
            term = if is_last { 0 } else { term + 1 };
            work += tile.len * tile.points.len() * tile.steps.len();
        }
        progress::add(work);
    }
}
