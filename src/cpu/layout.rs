//! Which axis order suits the kernels. Strides here are by label, and 0 where a tensor lacks the label.

use std::cmp::Reverse;

use super::call::{Axis, simplify};
use super::kernels::Matmul;
use crate::types::{Dims, volume};

/// Labels in the order in which they lie in memory, outermost first.
#[derive(Clone, Debug)]
pub(super) struct Layout(pub Dims);

impl Layout {
    pub fn row_major(rank: usize) -> Self {
        Self((0..rank).collect())
    }

    /// The order that `labels` have under `strides`.
    pub fn of(strides: &[usize], labels: impl IntoIterator<Item = usize>) -> Self {
        let mut labels = Dims::from_iter(labels);
        labels.sort_by_key(|label| Reverse(strides[*label]));
        Self(labels)
    }

    /// `extents`, with 1 for the labels that are not in this layout.
    pub fn only(&self, extents: &[usize]) -> Dims {
        extents
            .iter()
            .enumerate()
            .map(|(label, extent)| if self.0.contains(&label) { *extent } else { 1 })
            .collect()
    }

    pub fn strides(&self, extents: &[usize]) -> Dims {
        let (mut strides, mut size) = (Dims::from_elem(0, extents.len()), 1);
        for &label in self.0.iter().rev() {
            strides[label] = size;
            size *= extents[label];
        }
        strides
    }
}

fn size(strides: &[usize], extents: &[usize]) -> f64 {
    volume(extents.iter().zip(strides).filter(|(_, stride)| **stride != 0).map(|(extent, _)| *extent))
}

/// The layout for a result with the labels below `rank`.
///
/// It is that of the larger operand, with the other's labels in place of the summed ones, so that the large
/// operand and the result are streamed side by side. Labels that the next step sums go innermost among them.
pub(super) fn for_result(
    operands: &[&[usize]],
    extents: &[usize],
    rank: usize,
    summed_next: &dyn Fn(usize) -> bool,
) -> Layout {
    let (first, last) = (operands[0], operands[operands.len() - 1]);
    let (large, small) =
        if size(first, extents) >= size(last, extents) { (first, last) } else { (last, first) };
    let mut layout = Layout::of(large, (0..extents.len()).filter(|label| large[*label] != 0)).0;
    let mut new = Layout::of(small, (0..rank).filter(|label| large[*label] == 0)).0;
    if size(small, extents) * 16.0 < size(large, extents) {
        new.sort_by_key(|label| summed_next(*label));
    }
    layout.insert_many(layout.iter().rposition(|label| *label >= rank).unwrap_or(0), new);
    layout.retain(|label| *label < rank);
    Layout(layout)
}

/// For the result and the two operands: the layout to copy it through, unless it can be used as it lies.
pub(super) fn for_matmul(strides: [&[usize]; 3], extents: &[usize]) -> [Option<Layout>; 3] {
    let sizes = strides.map(|strides| size(strides, extents));
    let mut choices: Vec<[bool; 3]> = (0..8).map(|bits| [0, 1, 2].map(|i| bits >> i & 1 == 1)).collect();
    let copied = |choice: &[bool; 3]| (0..3).filter(|i| choice[*i]).map(|i| sizes[i]).sum::<f64>();
    choices.sort_by(|a, b| copied(a).total_cmp(&copied(b)));
    let layouts = |choice: [bool; 3]| {
        // Two tensors must agree on the order of the labels they share; one that stays in place decides.
        let group = |holders: [bool; 3]| {
            let leader =
                (0..3).filter(|i| holders[*i]).max_by_key(|i| (!choice[*i], sizes[*i] as u64)).unwrap_or(0);
            Layout::of(strides[leader], (0..extents.len()).filter(|l| strides.map(|s| s[*l] != 0) == holders))
                .0
        };
        [0, 1, 2].map(|tensor| {
            let holders =
                (0..8).rev().map(|bits| [0, 1, 2].map(|i| bits >> i & 1 == 1)).filter(|h| h[tensor]);
            choice[tensor].then(|| Layout(holders.flat_map(group).collect()))
        })
    };
    let suits = |layouts: &[Option<Layout>; 3]| {
        let strides = [0, 1, 2]
            .map(|i| layouts[i].as_ref().map_or(strides[i].into(), |layout| layout.strides(extents)));
        let axis =
            |label: usize| Axis { extent: extents[label], strides: strides.each_ref().map(|s| s[label]) };
        Matmul::suits(&simplify(&Vec::from_iter((0..extents.len()).map(axis))))
    };
    choices.into_iter().map(layouts).find(suits).unwrap_or_default()
}
