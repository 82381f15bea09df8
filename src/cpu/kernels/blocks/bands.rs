//! How the boxes of a result lie among each other. Those in the same rows of a block interleave, and form a *band*.

use std::ops::Range;

use crate::cpu::kernels::tiles;
use crate::ir::{Axis, LHS, OUT, Patch, Table};

/// So many elements of a result stay in the first cache.
const STRETCH: usize = 2048;
/// Shorter runs share their cache lines with other boxes.
const LINE: usize = 8;

fn end(patch: &Patch) -> usize {
    patch.axes.iter().fold(patch.offsets[OUT] + 1, |end, axis| end + (axis.extent - 1) * axis.strides[OUT])
}

/// The stretches of a result of `len` elements that hold all which no patch writes. `patches` are by result.
pub(super) fn gaps(patches: &[Patch], len: usize) -> Vec<Range<usize>> {
    let (mut gaps, mut band, mut written) = (Vec::new(), 0..0, 0);
    let boxes = patches
        .chunk_by(Patch::add_up)
        .map(|group| (group[0].offsets[OUT]..end(&group[0]), tiles::elements(group[0].axes, OUT)));
    for (span, count) in boxes.chain([(len..len, 0)]) {
        if span.start >= band.end {
            let first = if written < band.len() { band.start } else { band.end };
            gaps.extend(Some(first..span.start).filter(|gap| !gap.is_empty()));
            (band, written) = (span.start..span.start, 0);
        }
        (band.end, written) = (band.end.max(span.end), written + count);
    }
    gaps
}

/// A transform with its long, thin boxes cut across, if it has any. In the order of the result, the pieces of a band
/// then fill one stretch after the other, and threads do not write the same cache lines.
pub(super) fn cut_across(patches: &[Patch]) -> Option<Table> {
    let outermost = |patch: &Patch| patch.axes.last().map(|axis| (axis.extent, axis.strides[OUT]));
    let is_cut = |group: &[Patch]| {
        end(&group[0]) - group[0].offsets[OUT] > 4 * STRETCH
            && group
                .iter()
                .all(|patch| tiles::run(patch.axes, OUT) < LINE && outermost(patch) == outermost(&group[0]))
    };
    patches.chunk_by(Patch::add_up).find(|group| is_cut(group))?;
    let mut table = Table::default();
    for group in patches.chunk_by(Patch::add_up) {
        let Some((extent, stride)) = outermost(&group[0]).filter(|_| is_cut(group)) else {
            group.iter().for_each(|patch| table.push(patch.coefficient, patch.offsets, patch.axes));
            continue;
        };
        let reads_across = group.iter().any(|patch| patch.axes[patch.axes.len() - 1].strides[LHS] < LINE);
        let rows = (STRETCH / stride).max(if reads_across { 2 * LINE } else { 1 });
        for patch in group {
            let (mut axes, last) = (patch.axes.to_vec(), patch.axes.len() - 1);
            for first in (0..extent).step_by(rows) {
                axes[last] = Axis { extent: rows.min(extent - first), ..axes[last] };
                let offsets = std::array::from_fn(|i| patch.offsets[i] + first * axes[last].strides[i]);
                table.push(patch.coefficient, offsets, &axes);
            }
        }
    }
    Some(table)
}
