//! The kernel of the block transform and of the block matmul.
//!
//! Most patches take less time than a dense kernel takes to prepare. So they go straight to that kernel's inner
//! loops, and threads share whole boxes of the result. Only a very large patch gets a dense kernel of its own.

mod bands;
mod disjoint;
mod lines;

use std::ops::Range;

use foldhash::HashMap;
use pulp::Simd;

use super::copy::{Copy, Tile};
use super::matmul::{self, Small};
use super::method::Method;
use super::scalar::Scalar;
use super::tasks::Tasks;
use super::{Context, Operands, Team, search, tiles};
use crate::ir::{Axis, LHS, OUT, Patch, Table};
use crate::types::{DType, Number, c128};

/// The cycles of a patch that does next to nothing.
const PER_PATCH: f64 = 60.0;
/// From these cycles on, a patch repays a dense kernel; and from those, if it would keep the other threads waiting.
const LARGE: [f64; 2] = [4e6, 1e5];
/// How many tasks each thread is given, so that all end at about the same time.
const TASKS_PER_THREAD: f64 = 8.0;
/// A sum in single precision of more terms than this goes to the dense kernels, which gather it in double precision.
const LONG_SUM: usize = 1 << 15;
/// The most elements that are transposed as one tile.
const LARGEST_TILE: usize = 4096;

pub(super) struct Blocks {
    /// Those that write one box stand together.
    steps: Vec<Step>,
    axes: Vec<Axis>,
    copies: Vec<Copier>,
    tasks: Vec<Task>,
    /// They run one after the other, each on all threads.
    large: Vec<(Head, Method)>,
    /// They have the elements of the result that are in no patch.
    gaps: Vec<Range<usize>>,
    team: Team,
}

#[derive(Clone, Copy)]
struct Head {
    coefficient: c128,
    offsets: [usize; 3],
    /// An earlier patch has written its box.
    adds: bool,
}

struct Step {
    head: Head,
    /// In [`Blocks::axes`], in the order that `how` needs.
    axes: Range<usize>,
    how: How,
}

enum How {
    Lines {
        arity: usize,
    },
    /// Its place in [`Blocks::copies`].
    Copy(usize),
    Product(Small),
}

enum Copier {
    Tile(Tile),
    Boxes(Copy),
}

/// Some steps, or the part `part[0]` of `part[1]` of the products into one box.
struct Task {
    steps: Range<usize>,
    part: [usize; 2],
}

fn cycles(patch: &Patch, dtype: DType) -> f64 {
    PER_PATCH + search::work(patch.axes, dtype)
}

impl Blocks {
    /// For a result of `len` elements.
    pub fn new(table: &Table, arity: usize, dtype: DType, len: usize, context: Context) -> Self {
        let patches = table.by_result();
        assert!(disjoint::are_disjoint(&patches), "the patches of a block operation overlap");
        let gaps = bands::gaps(&patches, len);
        let cut = (arity == 1).then(|| bands::cut_across(&patches)).flatten();
        let patches = cut.as_ref().map_or(patches, Table::by_result);
        let costs = Vec::from_iter(
            patches
                .chunk_by(Patch::add_up)
                .map(|group| group.iter().map(|patch| cycles(patch, dtype)).sum::<f64>()),
        );
        let total: f64 = costs.iter().sum();
        let (team, [steps, axes]) =
            (Team::for_work(total).limited_to(context.threads), [patches.len(), 3 * patches.len()]);
        let mut kernel = Self {
            steps: Vec::with_capacity(steps),
            axes: Vec::with_capacity(axes),
            copies: Vec::new(),
            tasks: Vec::new(),
            large: Vec::new(),
            gaps,
            team,
        };
        let (share, mut known) = (total / team.threads as f64, HashMap::default());
        let (wanted, mut filled) =
            (if team.threads > 1 { share / TASKS_PER_THREAD } else { f64::MAX }, f64::MAX);
        for (group, cost) in patches.chunk_by(Patch::add_up).zip(costs) {
            let heads = group.iter().enumerate().map(|(i, patch)| Head {
                coefficient: patch.coefficient,
                offsets: patch.offsets,
                adds: i > 0,
            });
            let swapped = (arity == 2).then(|| Small::orientation(group, dtype)).flatten();
            let each = cost / group.len() as f64;
            let is_long =
                |patch: &Patch| tiles::size(patch.axes) > LONG_SUM * tiles::elements(patch.axes, OUT);
            let is_lossy = dtype.real() == DType::F32 && group.iter().any(is_long);
            if is_lossy || each > LARGE[0] || each > LARGE[1] && cost > share && swapped.is_none() {
                kernel.large.extend(
                    heads
                        .zip(group)
                        .map(|(head, patch)| (head, Method::new(patch.axes, arity, dtype, context))),
                );
                continue;
            }
            let first = kernel.steps.len();
            for (head, patch) in heads.zip(group) {
                let start = kernel.axes.len();
                let how = match swapped {
                    Some(swapped) => How::Product(Small::new(patch.axes, swapped, &mut kernel.axes)),
                    None => kernel.plain(patch.axes, arity, dtype, &mut known),
                };
                kernel.steps.push(Step { head, axes: start..kernel.axes.len(), how });
            }
            let (steps, Step { how, axes, .. }) = (first..kernel.steps.len(), &kernel.steps[first]);
            let most = if let How::Product(small) = how {
                small.most_parts(&kernel.axes[axes.clone()], group.len() == 1)
            } else {
                1
            };
            match (((cost / wanted) as usize).clamp(1, most), kernel.tasks.last_mut()) {
                (1, Some(last)) if filled < wanted => (last.steps.end, filled) = (steps.end, filled + cost),
                (parts, _) => {
                    kernel
                        .tasks
                        .extend((0..parts).map(|part| Task { steps: steps.clone(), part: [part, parts] }));
                    filled = if parts > 1 { f64::MAX } else { cost };
                }
            }
        }
        kernel
    }

    /// For a patch that is no matrix product. `known` has the copies so far.
    fn plain<'a>(
        &mut self,
        axes: &'a [Axis],
        arity: usize,
        dtype: DType,
        known: &mut HashMap<&'a [Axis], usize>,
    ) -> How {
        let run = tiles::run(axes, OUT).min(tiles::run(axes, LHS));
        if arity == 2
            || axes.len() < 2
            || run >= 8
            || tiles::size(axes) < 16
            || axes.iter().any(|axis| axis.strides[OUT] == 0)
            || axes[0].strides[OUT] != 1
        {
            lines::order(axes, &mut self.axes);
            return How::Lines { arity };
        }
        How::Copy(*known.entry(axes).or_insert_with(|| {
            let is_tile = tiles::size(axes) <= LARGEST_TILE;
            self.copies.push(if is_tile {
                Copier::Tile(Tile::new(axes, None))
            } else {
                Copier::Boxes(Copy::new(axes, dtype.size()))
            });
            self.copies.len() - 1
        }))
    }

    /// # Safety
    /// The patches stay inside the buffers, and the result has the length that it was prepared for.
    #[inline(never)]
    pub unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        // SAFETY: passed on from the caller. Tasks write different boxes, or different parts of one.
        unsafe {
            for gap in self.gaps.iter().filter(|_| !operands.accumulate) {
                operands.out.add(gap.start).write_bytes(0, gap.len());
            }
            self.share(self.team, self.tasks.len(), matmul::SMALL_SCRATCH / size_of::<T>(), &operands);
            self.large.iter().for_each(|(head, method)| method.run(head.of(&operands)));
        }
    }
}

impl Head {
    #[inline(always)]
    fn of<T: Scalar>(&self, operands: &Operands<T>) -> Operands<T> {
        let own = T::from_number(Number::Complex(self.coefficient));
        let alpha = if own == T::ONE { operands.alpha } else { own.times(operands.alpha) };
        Operands { alpha, accumulate: operands.accumulate || self.adds, ..operands.offset(self.offsets) }
    }
}

impl Tasks for Blocks {
    #[inline(always)]
    unsafe fn run_tasks<S: Simd, T: Scalar>(
        &self,
        simd: S,
        tasks: Range<usize>,
        operands: &Operands<T>,
        scratch: *mut T,
    ) {
        if const { !matches!(T::DTYPE, DType::F32 | DType::F64 | DType::C64 | DType::C128) } {
            panic!("no block operations for {}", T::DTYPE);
        }
        const { assert!(Tile::scratch_bytes(LARGEST_TILE, size_of::<c128>()) <= matmul::SMALL_SCRATCH) };
        let mut tables = matmul::Tables::take();
        for Task { steps, part } in &self.tasks[tasks] {
            for Step { head, axes, how } in &self.steps[steps.clone()] {
                let (axes, operands) = (&self.axes[axes.clone()], head.of(operands));
                // SAFETY: passed on from the caller; the scratch has room for a tile or a box of columns.
                unsafe {
                    match how {
                        How::Lines { arity } => lines::run(axes, *arity, operands),
                        How::Copy(copy) => match &self.copies[*copy] {
                            Copier::Tile(tile) => tile.run_alone(operands, scratch),
                            Copier::Boxes(boxes) => boxes.run_here(operands),
                        },
                        How::Product(small) => {
                            small.run(simd, axes, (*part, steps.len() == 1), operands, &mut tables, scratch)
                        }
                    }
                }
            }
        }
        tables.give_back();
    }
}
