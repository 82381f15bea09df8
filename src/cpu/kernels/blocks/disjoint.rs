//! Proves that patches write either the same box of the result or none of the same elements.
//!
//! Threads share the result by boxes, and the first patch of a box overwrites it, so both rest on this. The tiles of a
//! block are settled from their extents and strides alone. Only boxes that interleave in other ways are marked element
//! by element.

use std::ops::Range;

use crate::ir::{OUT, Patch};

/// An axis of a box in the result.
#[derive(Clone, Copy, PartialEq)]
struct Edge {
    extent: usize,
    stride: usize,
}

/// The elements that a patch writes.
struct Footprint {
    /// From its first element to its last.
    span: Range<usize>,
    /// Its place in the list of all edges. They are as few as possible, and the innermost comes first.
    edges: Range<usize>,
}

/// `patches` are in the order of their results, and lie inside their buffers.
pub(super) fn are_disjoint(patches: &[Patch]) -> bool {
    let mut edges = Vec::with_capacity(2 * patches.len());
    let mut boxes = Vec::<Footprint>::with_capacity(patches.len());
    for patch in patches {
        let new = Footprint::of(patch, &mut edges);
        match boxes.last().filter(|last| last.span.start == new.span.start) {
            Some(last) if edges[last.edges.clone()] != edges[new.edges.clone()] => return false,
            Some(_) => edges.truncate(new.edges.start),
            None => boxes.push(new),
        }
    }
    lie_apart(&mut boxes, &edges)
}

impl Footprint {
    fn of(patch: &Patch, edges: &mut Vec<Edge>) -> Self {
        let first = edges.len();
        let mut span = patch.offsets[OUT]..patch.offsets[OUT] + 1;
        // The axes of a patch are sorted by their strides in the result.
        for axis in patch.axes.iter().filter(|axis| axis.strides[OUT] != 0) {
            let edge = Edge { extent: axis.extent, stride: axis.strides[OUT] };
            span.end += edge.length();
            match edges[first..].last_mut() {
                Some(inner) if inner.extent * inner.stride == edge.stride => inner.extent *= edge.extent,
                _ => edges.push(edge),
            }
        }
        Self { span, edges: first..edges.len() }
    }
}

impl Edge {
    /// From its first element to its last.
    fn length(self) -> usize {
        (self.extent - 1) * self.stride
    }
}

/// True if no element is in two of `boxes`, or twice in one. They are sorted by their first elements, which differ.
fn lie_apart(mut boxes: &mut [Footprint], edges: &[Edge]) -> bool {
    while !boxes.is_empty() {
        // A band is boxes whose spans overlap. It shares no element with another.
        let mut len = 1;
        let mut end = boxes[0].span.end;
        while let Some(next) = boxes.get(len).filter(|next| next.span.start < end) {
            end = end.max(next.span.end);
            len += 1;
        }
        let (band, rest) = boxes.split_at_mut(len);
        let is_line = len == 1 && band[0].edges.len() <= 1;
        let is_apart = is_line
            || if reduce_to_first_row(band, edges, end) {
                lie_apart(band, edges)
            } else {
                mark_elements(band, edges, end)
            };
        if !is_apart {
            return false;
        }
        boxes = rest;
    }
    true
}

/// If the band, which ends at `end`, is one row repeated without overlap, this cuts each box down to its part of the
/// first row.
fn reduce_to_first_row(band: &mut [Footprint], edges: &[Edge], end: usize) -> bool {
    let outermost = |own: &Footprint| edges[own.edges.clone()].last().copied();
    let Some(rows) = outermost(&band[0]) else { return false };
    let repeats = band.iter().all(|own| outermost(own) == Some(rows));
    if !repeats || end - rows.length() > band[0].span.start + rows.stride {
        return false;
    }
    for own in band {
        own.edges.end -= 1;
        own.span.end -= rows.length();
    }
    true
}

/// Sets a bit for each element of a band that ends at `end`. False if one is set twice.
fn mark_elements(band: &[Footprint], edges: &[Edge], end: usize) -> bool {
    let start = band[0].span.start;
    let mut marks = vec![0; (end - start).div_ceil(64)];
    band.iter().all(|own| mark_box(&mut marks, own.span.start - start, &edges[own.edges.clone()]))
}

fn mark_box(marks: &mut [u64], first: usize, edges: &[Edge]) -> bool {
    match *edges {
        [] => mark_run(marks, first..first + 1),
        [Edge { extent, stride: 1 }] => mark_run(marks, first..first + extent),
        [ref inner @ .., Edge { extent, stride }] => {
            (0..extent).all(|i| mark_box(marks, first + i * stride, inner))
        }
    }
}

fn mark_run(marks: &mut [u64], mut run: Range<usize>) -> bool {
    while !run.is_empty() {
        let shift = run.start % 64;
        let count = run.len().min(64 - shift);
        let bits = u64::MAX >> (64 - count) << shift;
        let word = &mut marks[run.start / 64];
        if *word & bits != 0 {
            return false;
        }
        *word |= bits;
        run.start += count;
    }
    true
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::ir::{Axis, Table};
    use crate::types::c128;

    /// The same question, answered by listing every element.
    fn by_listing(table: &Table) -> bool {
        let mut boxes = BTreeMap::new();
        for patch in table.patches() {
            let mut elements = vec![patch.offsets[OUT]];
            for axis in patch.axes.iter().filter(|axis| axis.strides[OUT] != 0) {
                let line = |first: usize| (0..axis.extent).map(move |i| first + i * axis.strides[OUT]);
                elements = elements.into_iter().flat_map(line).collect();
            }
            elements.sort_unstable();
            if *boxes.entry(patch.offsets[OUT]).or_insert(elements.clone()) != elements {
                return false;
            }
        }
        let mut all = Vec::from_iter(boxes.into_values().flatten());
        all.sort_unstable();
        all.windows(2).all(|pair| pair[0] != pair[1])
    }

    #[test]
    fn random_tables_get_the_verdict_of_a_listing() {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut verdicts = [0; 2];
        for _ in 0..4000 {
            let mut table = Table::default();
            let width = rng.usize(2..90);
            let rows = rng.usize(1..4);
            for _ in 0..rng.usize(1..5) {
                let edges = [
                    (rng.usize(1..=width / 2), *rng.choice(&[0, 1, 1, 1, 2]).unwrap()),
                    (rows + usize::from(rng.u8(..5) == 0), width + usize::from(rng.u8(..5) == 0)),
                    (rng.usize(1..3), 4 * width),
                ];
                let axes =
                    edges.map(|(extent, stride)| Axis { extent, strides: [stride, rng.usize(..3), 0] });
                table.push(c128::ONE, [rng.usize(..2 * width), 0, 0], &axes);
            }
            let expected = by_listing(&table);
            assert_eq!(are_disjoint(&table.by_result()), expected, "{table:?}");
            verdicts[usize::from(expected)] += 1;
        }
        assert!(verdicts.iter().all(|count| *count > 800), "{verdicts:?}");
    }
}
