//! Cuts a nest of loops into boxes, and walks over them.

use std::ops::Range;

use smallvec::SmallVec;

use crate::cpu::call::Axis;

/// The boxes of a loop nest. `S` is whatever a kernel prepares for a box of a given shape.
pub(super) struct Tiles<S> {
    /// Innermost first.
    loops: Vec<Loop>,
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
        Self { loops, shapes: (0..1 << uneven.len()).map(shape).collect() }
    }

    pub fn len(&self) -> usize {
        self.loops.iter().map(|l| l.count).product()
    }

    /// Calls `visit` with the offsets and shape of each box in `range`.
    #[inline(always)]
    pub fn visit(&self, range: Range<usize>, mut visit: impl FnMut([usize; 3], &S)) {
        let (mut index, mut offsets, mut short) = (SmallVec::<[usize; 8]>::new(), [0; 3], 0);
        let mut rest = range.start;
        for l in &self.loops {
            let i;
            (i, rest) = if rest == 0 { (0, 0) } else { (rest % l.count, rest / l.count) };
            index.push(i);
            (0..3).for_each(|b| offsets[b] += i * l.strides[b]);
            short |= if i == l.count - 1 { l.short_end } else { 0 };
        }
        for _ in range {
            visit(offsets, &self.shapes[short]);
            for (i, l) in index.iter_mut().zip(&self.loops) {
                *i += 1;
                if *i < l.count {
                    (0..3).for_each(|b| offsets[b] += l.strides[b]);
                    short |= if *i == l.count - 1 { l.short_end } else { 0 };
                    break;
                }
                *i = 0;
                (0..3).for_each(|b| offsets[b] -= (l.count - 1) * l.strides[b]);
                short &= !l.short_end;
            }
        }
    }
}

impl Tiles<()> {
    /// Every index of the loops, one at a time.
    pub fn points(axes: &[Axis]) -> Self {
        Self::new(axes, &vec![1; axes.len()], |_| ())
    }
}

/// The offsets of every index of `axes`, with the first axis moving fastest.
pub(super) fn offsets(axes: &[Axis]) -> Vec<[usize; 3]> {
    let mut offsets = vec![[0; 3]];
    for axis in axes {
        let inner = offsets.len();
        for i in 1..axis.extent {
            offsets.extend_from_within(..inner);
            offsets[i * inner..].iter_mut().for_each(|at| (0..3).for_each(|b| at[b] += i * axis.strides[b]));
        }
    }
    offsets
}

/// Enlarges `blocks` until a box holds about `run` elements that lie side by side in `buffer`.
pub(super) fn grow(axes: &[Axis], blocks: &mut [usize], buffer: usize, mut run: usize) {
    let mut inner_first: Vec<usize> = (0..axes.len()).filter(|i| axes[*i].strides[buffer] != 0).collect();
    inner_first.sort_by_key(|i| axes[*i].strides[buffer]);
    for i in inner_first {
        // A short leftover is better taken along than made a box of its own.
        blocks[i] = if 2 * axes[i].extent <= 3 * run { axes[i].extent } else { blocks[i].max(run) };
        if blocks[i] < axes[i].extent {
            break;
        }
        run = run.div_ceil(blocks[i]);
    }
}
