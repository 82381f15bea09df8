//! Which axis order suits the kernels. Strides here are by label, and 0 where a tensor lacks the label.

use std::cmp::Reverse;

use super::call::Axis;
use super::kernels;
use crate::ir::{Node, Program};
use crate::types::{DType, Dims, volume};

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

/// For each value, its axes from the one that is summed last to the one that is summed first. All tensors
/// then agree on the order of the labels that they share, which suits long chains of steps.
pub(super) fn by_lifetime(program: &Program) -> Vec<Layout> {
    // The node that sums each axis, and its label there.
    let open = |(_, node): (_, &Node)| {
        Vec::from_iter((0..node.ty.rank()).map(|axis| (usize::MAX, usize::MAX - axis)))
    };
    let mut ends = Vec::from_iter(program.values().map(open));
    for (user, node) in program.nodes.iter().enumerate().rev() {
        for factor in node.op.factors() {
            let end = |label: &usize| ends[user].get(*label).copied().unwrap_or((user, *label));
            ends[factor.value.0] = factor.labels.iter().map(end).collect();
        }
    }
    let layout = |ends: Vec<(usize, usize)>| {
        let mut layout = Layout::row_major(ends.len());
        layout.0.sort_by_key(|axis| Reverse(ends[*axis]));
        layout
    };
    ends.into_iter().map(layout).collect()
}

fn size(strides: &[usize], extents: &[usize]) -> f64 {
    volume(extents.iter().zip(strides).filter(|(_, stride)| **stride != 0).map(|(extent, _)| *extent))
}

/// Below this many multiply-adds, comparing layouts would take longer than it saves.
const WORTH_COMPARING: f64 = 1e5;

/// A step that makes a tensor with the labels below `rank`.
pub(super) struct Step<'a> {
    /// One or two.
    pub operands: Vec<&'a [usize]>,
    pub extents: &'a [usize],
    pub rank: usize,
}

/// The contraction that reads a tensor next.
pub(super) struct Reader {
    /// Its label for each label of the tensor.
    pub labels: Dims,
    /// The strides of its other operand, if that is laid out already, and else the labels that it has.
    pub partner: Result<Dims, Dims>,
    pub extents: Dims,
    pub rank: usize,
    /// Its result is row-major.
    pub is_last: bool,
}

impl Step<'_> {
    /// The layout of the result that is quickest to write and then to read.
    pub fn best_layout(&self, reader: Option<&Reader>, dtype: DType) -> Layout {
        let natural = self.natural_layout();
        let Some(reader) = reader.filter(|r| {
            volume(r.extents.clone()).max(volume(self.extents.iter().copied())) >= WORTH_COMPARING
        }) else {
            return natural;
        };
        let partner = |label: usize| match &reader.partner {
            Ok(strides) => strides[reader.labels[label]],
            Err(labels) => labels.contains(&reader.labels[label]).into(),
        };
        // For the reader, a label is a batch label, its own, or summed.
        let role = |label: usize| {
            if reader.labels[label] >= reader.rank { 2 } else { usize::from(partner(label) == 0) }
        };
        let sorted = |key: &dyn Fn(usize) -> (usize, Reverse<usize>)| {
            let mut layout = natural.clone();
            layout.0.sort_by_key(|label| key(*label));
            layout
        };
        let has = |operand: usize, label: usize| {
            usize::from(self.operands[operand.min(self.operands.len() - 1)][label] != 0)
        };
        let mut candidates = vec![
            natural.clone(),
            sorted(&|label| (role(label), Reverse(0))),
            sorted(&|label| (role(label), Reverse(partner(label)))),
            sorted(&|label| ([0, 2, 1][role(label)], Reverse(0))),
            sorted(&|label| {
                (2 - has(0, label) * (1 + has(1, label)), Reverse(usize::from(role(label) != 2)))
            }),
            sorted(&|label| {
                (2 - has(1, label) * (1 + has(0, label)), Reverse(usize::from(role(label) != 2)))
            }),
            sorted(&|label| (0, Reverse(partner(label).wrapping_sub(1)))),
        ];
        let mut best = (f64::MAX, 0);
        for (i, layout) in candidates.iter().enumerate() {
            if !candidates[..i].iter().any(|earlier| earlier.0 == layout.0) {
                let writing = self.cycles(layout, dtype);
                // No reader is quicker than this.
                if writing + reader.least_cycles(dtype) < best.0 {
                    best = std::cmp::min_by(best, (writing + reader.cycles(layout, dtype), i), |a, b| {
                        a.0.total_cmp(&b.0)
                    });
                }
            }
        }
        candidates.swap_remove(best.1)
    }

    /// That of the larger operand, with the other's labels in place of the summed ones, so that the large
    /// operand and the result are streamed side by side.
    fn natural_layout(&self) -> Layout {
        let Self { operands, extents, rank } = self;
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        let (large, small) =
            if size(first, extents) >= size(last, extents) { (first, last) } else { (last, first) };
        let mut layout = Layout::of(large, (0..extents.len()).filter(|label| large[*label] != 0)).0;
        let new = Layout::of(small, (0..*rank).filter(|label| large[*label] == 0)).0;
        layout.insert_many(layout.iter().rposition(|label| label >= rank).unwrap_or(0), new);
        layout.retain(|label| *label < *rank);
        Layout(layout)
    }

    fn cycles(&self, result: &Layout, dtype: DType) -> f64 {
        let [a, b] = self.operands[..] else { return 0.0 };
        let out = result.strides(self.extents);
        kernels::cycles(
            &Vec::from_iter(
                (0..out.len()).map(|l| Axis { extent: self.extents[l], strides: [out[l], a[l], b[l]] }),
            ),
            2,
            dtype,
            kernels::Context::FREE.alone(),
        )
    }
}

impl Reader {
    fn least_cycles(&self, dtype: DType) -> f64 {
        kernels::least_cycles(volume(self.extents.iter().copied()), dtype)
    }

    fn cycles(&self, layout: &Layout, dtype: DType) -> f64 {
        let own = Layout(layout.0.iter().map(|label| self.labels[*label]).collect()).strides(&self.extents);
        // A partner that comes later will follow this operand's order.
        let partner = self.partner.clone().unwrap_or_else(|labels| {
            let mut layout = Layout::of(&own, labels);
            layout.0.sort_by_key(|label| own[*label] == 0);
            layout.strides(&self.extents)
        });
        let step = Step { operands: vec![&own, &partner], extents: &self.extents, rank: self.rank };
        step.cycles(&if self.is_last { Layout::row_major(self.rank) } else { step.natural_layout() }, dtype)
    }
}
