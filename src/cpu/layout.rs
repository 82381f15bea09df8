//! Which axis order suits the kernels. Strides here are by label, and 0 where a tensor lacks the label.

use std::cmp::Reverse;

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
