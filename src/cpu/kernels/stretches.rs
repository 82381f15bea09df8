//! Long sums in single precision. Added one after another, their terms would end up below the last digit of the sum.

use super::method::Method;
use super::scalar::Scalar;
use super::tiles;
use super::{Context, Operands};
use crate::cpu::call::{Axis, LHS, OUT, RHS, simplify};
use crate::types::{DType, Number, c128};

/// A kernel may add this many boxes to one result in single precision.
pub(super) const MOST_BOXES: usize = 1024;
/// About the boxes of one stretch.
const BOXES: usize = 256;

/// A sum that is cut along one axis. Each stretch is computed into scratch, and those are added in double precision.
pub(super) struct Stretches {
    /// The number of stretches of the full length, and the distance between them.
    full: Axis,
    method: Method,
    /// For a shorter stretch at the end.
    rest: Option<Method>,
    /// The elements of the result.
    len: usize,
    /// From scratch to the result.
    store: Method,
}

impl Stretches {
    /// For loops whose kernel would add up this many `boxes`.
    pub fn new(axes: &[Axis], arity: usize, dtype: DType, context: Context, boxes: usize) -> Self {
        let summed = (0..axes.len()).filter(|i| axes[*i].strides[OUT] == 0);
        let outermost = summed.max_by_key(|i| axes[*i].strides[LHS] + axes[*i].strides[RHS]);
        let at = outermost.expect("a long sum has a summed axis");
        let Axis { extent, strides } = axes[at];
        let length = extent.div_ceil(boxes / BOXES);
        let (stretch, store) = into_scratch(axes);
        let of_length = |length: usize| {
            let mut stretch = stretch.clone();
            stretch[at].extent = length;
            Method::whole(&simplify(&stretch), arity, dtype, context)
        };
        Self {
            full: Axis { extent: extent / length, strides: strides.map(|stride| stride * length) },
            method: of_length(length),
            rest: (extent % length > 0).then(|| of_length(extent % length)),
            len: tiles::elements(axes, OUT),
            store: Method::whole(&simplify(&store), 1, dtype, context),
        }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    pub unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        let mut scratch = vec![T::ZERO; self.len];
        let mut totals = vec![c128::ZERO; self.len];
        let methods = std::iter::repeat_n(&self.method, self.full.extent).chain(&self.rest);
        for (number, method) in methods.enumerate() {
            let apart = Operands { out: scratch.as_mut_ptr(), alpha: T::ONE, accumulate: false, ..operands };
            // SAFETY: a stretch is part of the loops, and the scratch has room for its result.
            unsafe { method.run(apart.offset(self.full.strides.map(|stride| number * stride))) };
            totals.iter_mut().zip(&scratch).for_each(|(total, sum)| *total += sum.to_number().complex());
        }
        scratch.iter_mut().zip(totals).for_each(|(sum, total)| *sum = T::from_number(Number::Complex(total)));
        // SAFETY: these loops span the scratch and the result.
        unsafe { self.store.run(Operands { lhs: scratch.as_ptr(), conj: [false; 2], ..operands }) }
    }
}

/// The same loops with a dense result in scratch, and the loops that copy from there to the result.
pub(super) fn into_scratch(axes: &[Axis]) -> (Vec<Axis>, Vec<Axis>) {
    let (mut loops, mut copy, mut stride) = (axes.to_vec(), Vec::new(), 1);
    for axis in loops.iter_mut().filter(|axis| axis.strides[OUT] != 0) {
        copy.push(Axis { strides: [axis.strides[OUT], stride, 0], ..*axis });
        axis.strides[OUT] = stride;
        stride *= axis.extent;
    }
    (loops, copy)
}
