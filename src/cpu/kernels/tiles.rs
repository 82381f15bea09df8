//! Cuts a nest of loops into boxes, and walks over them.

use std::ops::Range;

use smallvec::SmallVec;

use crate::cpu::call::Axis;
pub(super) use crate::ir::offsets;
use crate::types::Dims;
use fastrand::Rng;

pub(super) type Axes = SmallVec<[Axis; 8]>;

/// The boxes of a loop nest. `S` is whatever a kernel prepares for a box of a given shape.
pub(super) struct Tiles<S> {
    /// Innermost first.
    loops: Vec<Loop>,
    len: usize,
    /// Indexed by the set of axes along which a box is the short one at the end.
    shapes: Vec<S>,
}

struct Loop {
    count: usize,
    strides: [usize; 3],
    /// This axis's bit in the index of `shapes`; 0 if the blocks divide it evenly.
    short_end: usize,
}

impl<S> Tiles<S> {
    /// Boxes of `blocks[i]` along `axes[i]`. The first axis moves fastest.
    pub fn new(axes: &[Axis], blocks: &[usize], mut prepare: impl FnMut(&[Axis]) -> S) -> Self {
        let (mut loops, mut uneven) = (Vec::new(), Vec::new());
        for (i, (axis, &block)) in
            axes.iter().zip(blocks).enumerate().filter(|(_, (axis, block))| axis.extent > **block)
        {
            let short_end = if axis.extent % block == 0 { 0 } else { 1 << uneven.len() };
            uneven.extend((short_end != 0).then_some(i));
            loops.push(Loop {
                count: axis.extent.div_ceil(block),
                strides: axis.strides.map(|s| s * block),
                short_end,
            });
        }
        let shape = |short: usize| {
            let mut tile: Vec<Axis> = axes
                .iter()
                .zip(blocks)
                .map(|(a, &block)| Axis { extent: block.min(a.extent), ..*a })
                .collect();
            for (_, &i) in uneven.iter().enumerate().filter(|(bit, _)| short >> bit & 1 == 1) {
                tile[i].extent = axes[i].extent % blocks[i];
            }
            prepare(&tile)
        };
        Self {
            len: loops.iter().map(|l| l.count).product(),
            loops,
            shapes: (0..1 << uneven.len()).map(shape).collect(),
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The shape of the boxes that are not short.
    pub fn full(&self) -> &S {
        &self.shapes[0]
    }

    /// The offsets and shape of one box.
    #[inline(always)]
    pub fn get(&self, mut index: usize) -> ([usize; 3], &S) {
        let (mut offsets, mut short) = ([0; 3], 0);
        for l in &self.loops {
            let i;
            (index, i) = divide(index, l.count);
            (0..3).for_each(|b| offsets[b] += i * l.strides[b]);
            short |= if i == l.count - 1 { l.short_end } else { 0 };
        }
        (offsets, &self.shapes[short])
    }

    /// The offsets and shape of each box in `range`.
    #[inline(always)]
    pub fn iter(&self, range: Range<usize>) -> Iter<'_, S> {
        let mut iter =
            Iter { tiles: self, left: range.len(), index: SmallVec::new(), offsets: [0; 3], short: 0 };
        let mut rest = range.start;
        for l in &self.loops {
            let i;
            (rest, i) = divide(rest, l.count);
            iter.index.push(i);
            (0..3).for_each(|b| iter.offsets[b] += i * l.strides[b]);
            iter.short |= if i == l.count - 1 { l.short_end } else { 0 };
        }
        iter
    }

    #[inline(always)]
    pub fn all(&self) -> Iter<'_, S> {
        self.iter(0..self.len())
    }
}

pub(super) struct Iter<'a, S> {
    tiles: &'a Tiles<S>,
    left: usize,
    index: SmallVec<[usize; 8]>,
    offsets: [usize; 3],
    short: usize,
}

impl<S> Iter<'_, S> {
    /// The offsets of the next box, even if that is past the end of the range.
    #[inline(always)]
    pub fn upcoming(&self) -> [usize; 3] {
        self.offsets
    }
}

impl<'a, S> Iterator for Iter<'a, S> {
    type Item = ([usize; 3], &'a S);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let item = (self.offsets, &self.tiles.shapes[self.short]);
        for (i, l) in self.index.iter_mut().zip(&self.tiles.loops) {
            *i += 1;
            if *i < l.count {
                (0..3).for_each(|b| self.offsets[b] += l.strides[b]);
                self.short |= if *i == l.count - 1 { l.short_end } else { 0 };
                break;
            }
            *i = 0;
            (0..3).for_each(|b| self.offsets[b] -= (l.count - 1) * l.strides[b]);
            self.short &= !l.short_end;
        }
        Some(item)
    }
}

/// The quotient and the remainder, without a slow division in the usual cases.
#[inline(always)]
pub(super) fn divide(index: usize, count: usize) -> (usize, usize) {
    match count {
        1 => (index, 0),
        _ if index < count => (0, index),
        _ => (index / count, index % count),
    }
}

/// The number of indices.
pub(super) fn size(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}

/// The number of elements that `buffer` has.
pub(super) fn elements(axes: &[Axis], buffer: usize) -> usize {
    axes.iter().filter(|axis| axis.strides[buffer] != 0).map(|axis| axis.extent).product()
}

pub(super) fn boxes(axes: &[Axis], blocks: &[usize]) -> usize {
    axes.iter().zip(blocks).map(|(axis, block)| divide(axis.extent - 1, *block).0 + 1).product()
}

/// The axes of one box.
pub(super) fn boxed(axes: &[Axis], blocks: &[usize]) -> Axes {
    let mut tile = Axes::from_slice(axes);
    tile.iter_mut().zip(blocks).for_each(|(axis, block)| axis.extent = *block);
    tile
}

/// Cuts `axes` down to about their first `count` indices.
pub(super) fn limit(axes: &mut [Axis], mut count: usize) -> &[Axis] {
    for axis in &mut *axes {
        axis.extent = axis.extent.min(count);
        count = divide(count - 1, axis.extent).0 + 1;
    }
    axes
}

/// How many elements of `buffer` lie side by side in a box, in whichever order.
pub(super) fn span(axes: &[Axis], buffer: usize) -> usize {
    let mut run = 1;
    while let Some(next) = axes.iter().find(|axis| axis.strides[buffer] == run && axis.extent > 1) {
        run *= next.extent;
    }
    run
}

/// True if the loops visit each of the first `len` elements of `buffer`, and no two indices of it meet.
pub(in crate::cpu) fn is_dense(axes: &[Axis], buffer: usize, len: usize) -> bool {
    elements(axes, buffer) == len && span(axes, buffer) == len
}

/// How many of the first indices of `axes` lie side by side in `buffer`.
pub(super) fn run(axes: &[Axis], buffer: usize) -> usize {
    let mut run = 1;
    for axis in axes.iter().filter(|axis| axis.extent > 1) {
        if axis.strides[buffer] != run {
            break;
        }
        run *= axis.extent;
    }
    run
}

/// `axes`, from the innermost in `buffer` outwards. Those that it lacks come last.
pub(super) fn sorted(axes: &[Axis], buffer: usize) -> Vec<Axis> {
    let mut axes = axes.to_vec();
    axes.sort_by_key(|axis| axis.strides[buffer].wrapping_sub(1));
    axes
}

/// Enlarges `blocks`, first axes first, until a box has about `size` indices.
pub(super) fn fill(axes: &[Axis], blocks: &mut [usize], size: usize) {
    for (i, axis) in axes.iter().enumerate() {
        let others = blocks[..i].iter().chain(&blocks[i + 1..]).product::<usize>();
        blocks[i] = blocks[i].max(even_block(axis, size / others));
        if blocks[i] < axis.extent {
            break;
        }
    }
}

/// About `wanted`, such that the last block is not much shorter. Contiguous blocks are whole cache lines.
fn even_block(&Axis { extent, strides }: &Axis, wanted: usize) -> usize {
    if wanted >= extent {
        return extent;
    }
    let block = extent.div_ceil((extent + wanted / 2).checked_div(wanted).unwrap_or(extent).max(1));
    if block >= 12 && strides.contains(&1) {
        block.next_multiple_of(if block >= 48 { 16 } else { 8 }).min(extent)
    } else {
        block
    }
}

/// Makes one block larger or smaller, mostly at the edge of what a box has of one buffer.
pub(super) fn vary(axes: &[Axis], blocks: &mut [usize], rng: &mut Rng) {
    let (buffer, grows, factor) = (rng.usize(..3), rng.bool(), [2, 2, 3, 4][rng.usize(..4)]);
    let can_change = |i: &usize| if grows { blocks[*i] < axes[*i].extent } else { blocks[*i] > 1 };
    let candidates = (0..axes.len()).filter(can_change);
    let stride = |i: &usize| axes[*i].strides[buffer].wrapping_sub(1);
    let chosen = match (rng.usize(..4), grows) {
        (0, _) => rng.choice(Dims::from_iter(candidates)),
        (_, true) => candidates.min_by_key(stride),
        (_, false) => candidates.max_by_key(stride),
    };
    if let Some(i) = chosen {
        blocks[i] = even_block(&axes[i], if grows { blocks[i] * factor } else { blocks[i] / factor });
    }
}

/// Calls `visit` with the [`offsets`] of the indices in `range`.
#[inline(always)]
pub(super) fn each(axes: &[Axis], range: Range<usize>, mut visit: impl FnMut([usize; 3])) {
    let (inner, outer) = axes.split_first().unwrap_or((&Axis::SINGLE, &[]));
    let (mut index, mut left) = (Dims::new(), range.len());
    let ((mut rest, mut first), mut start) = (divide(range.start, inner.extent), [0; 3]);
    for axis in outer {
        let i;
        (rest, i) = divide(rest, axis.extent);
        index.push(i);
        (0..3).for_each(|b| start[b] += i * axis.strides[b]);
    }
    while left > 0 {
        let count = left.min(inner.extent - first);
        for i in first..first + count {
            visit([0, 1, 2].map(|b| start[b] + i * inner.strides[b]));
        }
        (left, first) = (left - count, 0);
        for (i, axis) in index.iter_mut().zip(outer) {
            *i += 1;
            (0..3).for_each(|b| start[b] += axis.strides[b]);
            if *i < axis.extent {
                break;
            }
            *i = 0;
            (0..3).for_each(|b| start[b] -= axis.extent * axis.strides[b]);
        }
    }
}

/// Enlarges `blocks` until a box holds about `run` elements that lie side by side in `buffer`.
pub(super) fn grow(axes: &[Axis], blocks: &mut [usize], buffer: usize, mut run: usize) {
    let mut inner_first: SmallVec<[usize; 8]> =
        (0..axes.len()).filter(|i| axes[*i].strides[buffer] != 0).collect();
    inner_first.sort_by_key(|i| axes[*i].strides[buffer]);
    for i in inner_first {
        blocks[i] = blocks[i].max(even_block(&axes[i], run));
        if blocks[i] < axes[i].extent {
            break;
        }
        run = run.div_ceil(blocks[i]);
    }
}

/// The offset of an element in each cache line that a box has in `buffer`.
pub(super) fn lines(axes: &[Axis], buffer: usize, per_line: usize) -> Vec<usize> {
    let mut axes = sorted(axes, buffer);
    axes.retain(|axis| axis.strides[buffer] != 0 && axis.extent > 1);
    let run = run(&axes, buffer);
    axes.retain(|axis| axis.strides[buffer] >= run);
    let along = (0..run).step_by(per_line).chain((!run.is_multiple_of(per_line)).then_some(run - 1));
    offsets(&axes).into_iter().flat_map(|start| along.clone().map(move |at| start[buffer] + at)).collect()
}
