//! Nests of loops over up to three strided arrays.

/// Positions in [`Axis::strides`], and in lists of offsets.
pub(crate) const OUT: usize = 0;
pub(crate) const LHS: usize = 1;
pub(crate) const RHS: usize = 2;

/// One loop. A stride of 0 means that the buffer does not have this axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub extent: usize,
    pub strides: [usize; 3],
}

impl Axis {
    pub const SINGLE: Self = Self { extent: 1, strides: [0; 3] };
}

/// The same loops with as few axes as possible, innermost first. None may be empty.
pub(crate) fn simplify(axes: &[Axis]) -> Vec<Axis> {
    let mut merged = Vec::with_capacity(axes.len());
    append_simplified(&mut merged, axes);
    merged
}

pub(super) fn append_simplified(list: &mut Vec<Axis>, axes: &[Axis]) {
    let first = list.len();
    list.extend(axes.iter().filter(|axis| axis.extent != 1));
    list[first..].sort_by_key(|axis| axis.strides);
    let mut end = first;
    for at in first..list.len() {
        let axis = list[at];
        match list[first..end]
            .iter_mut()
            .find(|inner| inner.strides.map(|stride| stride * inner.extent) == axis.strides)
        {
            Some(inner) => inner.extent *= axis.extent,
            None => (list[end], end) = (axis, end + 1),
        }
    }
    list.truncate(end);
}

/// The offsets of every index of `axes`, with the first axis moving fastest.
pub(crate) fn offsets(axes: &[Axis]) -> Vec<[usize; 3]> {
    let mut offsets = Vec::with_capacity(axes.iter().map(|axis| axis.extent).product());
    offsets.push([0; 3]);
    for axis in axes {
        let inner = offsets.len();
        for i in 1..axis.extent {
            offsets.extend_from_within(..inner);
            offsets[i * inner..].iter_mut().for_each(|at| (0..3).for_each(|b| at[b] += i * axis.strides[b]));
        }
    }
    offsets
}
