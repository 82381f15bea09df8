//! Sums of products that reuse too little for a matrix product: elementwise and batched ones, dots and traces.
//!
//! The innermost loop runs along a *line* of several axes, which is either contiguous in the result or summed. An
//! operand that is not contiguous along it is gathered first, and kept for as long as it stays the same.

use std::ops::Range;

use super::scalar::Scalar;
use super::tiles::{self, Tiles};
use super::{Operands, machine, progress, store, threads};
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::types::Number;

const LINE_BYTES: usize = 4 << 10;
/// The gathered lines of this many terms of the sum are kept.
const KEPT: usize = 16;
/// Independent partial sums in a dot, so that additions overlap.
const LANES: usize = 16;

pub(super) struct Loops {
    open: Tiles<Line>,
    summed: Tiles<Line>,
    line_is_summed: bool,
    arity: usize,
    pub cycles: f64,
}

struct Line {
    len: usize,
    /// For each operand, the offset of each element; empty if they are contiguous.
    gathers: [Vec<usize>; 2],
}

/// The line's axes, then the others of its kind, and a block for each.
pub(super) struct Shape {
    axes: Vec<Axis>,
    blocks: Vec<usize>,
    line_is_summed: bool,
    pub cycles: f64,
}

impl Shape {
    /// The cheapest way to lay the line.
    pub fn best(axes: &[Axis], arity: usize, element_size: usize) -> Self {
        let shapes = [OUT, LHS, RHS]
            .into_iter()
            .take(1 + arity)
            .map(|along| Self::new(axes, along, arity, element_size));
        shapes.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("there is a result")
    }

    fn new(all: &[Axis], along: usize, arity: usize, element_size: usize) -> Self {
        let line_is_summed = along != OUT;
        let mut axes = tiles::sorted(all, along);
        axes.retain(|axis| (axis.strides[OUT] == 0) == line_is_summed);
        let run = if line_is_summed { usize::MAX } else { tiles::run(&axes, OUT) };
        let in_line = axes.iter().take_while(|axis| line_is_summed || axis.strides[OUT] < run).count();
        let mut blocks = vec![1; axes.len()];
        let (mut best, total) = ((f64::MAX, blocks.clone()), tiles::size(all) as f64);
        // A longer line has less overhead, but may end an operand's contiguity.
        for count in 0..=in_line {
            tiles::fill(&axes[..count], &mut blocks[..count], LINE_BYTES / element_size);
            let line = tiles::boxed(&axes, &blocks);
            let len = tiles::size(&line);
            let gathering = |buffer: usize| {
                let repeats = |axes: &[Axis]| {
                    axes.iter()
                        .filter(|a| a.strides[OUT] != 0 && a.strides[buffer] == 0)
                        .map(|a| a.extent)
                        .product::<usize>()
                };
                let [bytes, run] = [tiles::elements(all, buffer), tiles::span(line.iter().copied(), buffer)]
                    .map(|n| n * element_size);
                let copying = if tiles::run(&line, buffer) == len { 0.0 } else { 1.2 };
                (copying + tiles::scattering(bytes, run)) / ((repeats(all) / repeats(&line)) as f64).sqrt()
            };
            let each =
                element_size as f64 * 0.05 + [LHS, RHS].into_iter().take(arity).map(gathering).sum::<f64>();
            let cycles = total * (each + if line_is_summed { 45.0 } else { 25.0 } / len as f64);
            if cycles < best.0 {
                best = (cycles, blocks.clone());
            }
            if count > 0 && blocks[count - 1] < axes[count - 1].extent {
                break;
            }
        }
        Self { axes, blocks: best.1, line_is_summed, cycles: best.0 }
    }
}

impl Loops {
    pub fn new(all: &[Axis], shape: Shape, arity: usize) -> Self {
        let Shape { axes, blocks, line_is_summed, cycles } = shape;
        let line = |tile: &[Axis]| {
            let tile = if line_is_summed { tile.to_vec() } else { tiles::sorted(tile, OUT) };
            let len = tiles::size(&tile);
            let gather = |buffer| {
                if buffer > arity || tiles::run(&tile, buffer) == len {
                    Vec::new()
                } else {
                    tiles::offsets(&tile).iter().map(|at| at[buffer]).collect()
                }
            };
            Line { len, gathers: [LHS, RHS].map(gather) }
        };
        let full = line(&tiles::boxed(&axes, &blocks));
        let others =
            Vec::from_iter(all.iter().copied().filter(|axis| (axis.strides[OUT] == 0) != line_is_summed));
        let [mut open, mut summed] = [
            axes.into_iter().zip(blocks).collect::<Vec<_>>(),
            others.into_iter().map(|axis| (axis, 1)).collect(),
        ];
        if line_is_summed {
            std::mem::swap(&mut open, &mut summed);
        }
        // The loops that leave a gathered operand as it is go first, then those that move it least.
        let moves = |axis: &Axis| {
            [LHS, RHS]
                .into_iter()
                .zip(&full.gathers)
                .filter(|(_, gather)| !gather.is_empty())
                .map(|(b, _)| axis.strides[b])
                .sum::<usize>()
        };
        open.sort_by_key(|(axis, _)| moves(axis));
        let nest = |loops: Vec<(Axis, usize)>| {
            let (axes, blocks): (Vec<Axis>, Vec<usize>) = loops.into_iter().unzip();
            Tiles::new(&axes, &blocks, line)
        };
        Self { open: nest(open), summed: nest(summed), line_is_summed, arity, cycles }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    pub unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        let (operands, len) = (&operands, self.open.full().len.max(self.summed.full().len));
        threads::split(self.open.len(), self.cycles, &|range| {
            progress::add(range.len() * self.summed.len() * len);
            machine::with_scratch(2 * KEPT * len * size_of::<T>(), |scratch| {
                let lines = Lines { scratch: scratch.cast(), len, held: [(std::ptr::null(), 0); 2 * KEPT] };
                machine::vectorized(
                    #[inline(always)]
                    // SAFETY: passed on from the caller.
                    || unsafe { self.run_boxes(range, operands, lines) },
                );
            });
        });
    }

    #[inline(always)]
    unsafe fn run_boxes<T: Scalar>(&self, range: Range<usize>, operands: &Operands<T>, mut lines: Lines<T>) {
        for (at, open) in self.open.iter(range) {
            let (here, mut total) = (operands.offset(at), Number::ZERO);
            // SAFETY: a line is part of the loops.
            unsafe {
                for (k, (at, summed)) in self.summed.all().enumerate() {
                    let (term, line) = (here.offset(at), if self.line_is_summed { summed } else { open });
                    let x = lines.get(0, k, term.lhs, line, term.conj[0]);
                    let y = if self.arity == 2 {
                        Some(lines.get(1, k, term.rhs, line, term.conj[1]))
                    } else {
                        None
                    };
                    let term = Operands { accumulate: term.accumulate || k > 0, ..term };
                    match (self.line_is_summed, y) {
                        // Lines are added in double precision, so that a long sum of `f32` loses nothing.
                        (true, Some(y)) => {
                            total = total + dot(line.len, |i| (*x.add(i)).times(*y.add(i))).to_number()
                        }
                        (true, None) => total = total + dot(line.len, |i| *x.add(i)).to_number(),
                        (false, Some(y)) => store(term, line.len, |i| (*x.add(i)).times(*y.add(i))),
                        (false, None) => store(term, line.len, |i| *x.add(i)),
                    }
                }
                if self.line_is_summed {
                    store(here, 1, |_| T::from_number(total));
                }
            }
        }
    }
}

/// Room for gathered lines, and for each the place and length that it was gathered from.
struct Lines<T> {
    scratch: *mut T,
    len: usize,
    held: [(*const T, usize); 2 * KEPT],
}

impl<T: Scalar> Lines<T> {
    /// The line of `operand` that starts at `from`, for term `k`, as contiguous elements.
    #[inline(always)]
    unsafe fn get(&mut self, operand: usize, k: usize, from: *const T, line: &Line, conj: bool) -> *const T {
        let (gather, slot) = (&line.gathers[operand], 2 * (k % KEPT) + operand);
        if gather.is_empty() && !conj {
            return from;
        }
        // SAFETY: the slot has room for the longest line, and the offsets are those of the loops.
        unsafe {
            let to = self.scratch.add(slot * self.len);
            if std::mem::replace(&mut self.held[slot], (from, line.len)) != (from, line.len) {
                match gather.is_empty() {
                    true => (0..line.len).for_each(|i| *to.add(i) = (*from.add(i)).conj()),
                    false => gather
                        .iter()
                        .enumerate()
                        .for_each(|(i, at)| *to.add(i) = (*from.add(*at)).conj_if(conj)),
                }
            }
            to
        }
    }
}

#[inline(always)]
fn dot<T: Scalar>(len: usize, term: impl Fn(usize) -> T) -> T {
    let (whole, mut sum) = (len / LANES * LANES, T::ZERO);
    if whole > 0 {
        let mut lanes = [T::ZERO; LANES];
        for start in (0..whole).step_by(LANES) {
            (0..LANES).for_each(|lane| lanes[lane] = lanes[lane].plus(term(start + lane)));
        }
        for width in [8, 4, 2, 1] {
            (0..width).for_each(|lane| lanes[lane] = lanes[lane].plus(lanes[lane + width]));
        }
        sum = lanes[0];
    }
    (whole..len).fold(sum, |sum, i| sum.plus(term(i)))
}
