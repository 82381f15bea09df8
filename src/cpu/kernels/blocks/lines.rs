//! A patch as plain loops: a copy, a scaling, a trace or an inner product.

use crate::cpu::kernels::scalar::Scalar;
use crate::cpu::kernels::{Operands, store, store_apart, tiles};
use crate::ir::{Axis, OUT};

/// So many sums of an inner product run side by side.
const SUMS: usize = 16;

/// Appends `axes` to `list`: the best for a vector loop, then the summed ones, then the rest.
pub(super) fn order(axes: &[Axis], list: &mut Vec<Axis>) {
    let first = list.len();
    list.extend(axes);
    let appeal = |axis: &Axis| {
        axis.extent.min(32) * if axis.strides.iter().all(|stride| *stride <= 1) { 8 } else { 1 }
    };
    match (0..axes.len()).rev().max_by_key(|i| appeal(&axes[*i])) {
        Some(best) => list[first..=first + best].rotate_right(1),
        None => list.push(Axis { extent: 1, strides: [1; 3] }),
    }
}

/// # Safety
/// The loops, which are in [`order`], stay inside the buffers.
#[inline(always)]
pub(super) unsafe fn run<T: Scalar>(axes: &[Axis], arity: usize, operands: Operands<T>) {
    let (Axis { extent, strides: [to, a, b] }, outer) = (axes[0], &axes[1..]);
    let summed: usize =
        outer.iter().take_while(|axis| axis.strides[OUT] == 0).map(|axis| axis.extent).product();
    let (mut left, [conj_lhs, conj_rhs]) = (0, operands.conj);
    tiles::each(
        outer,
        0..tiles::size(outer),
        #[inline(always)]
        |at| {
            let here = Operands { accumulate: operands.accumulate || left > 0, ..operands.offset(at) };
            left = if left > 0 { left - 1 } else { summed - 1 };
            // SAFETY: passed on from the caller.
            unsafe {
                // By value: a pointer that is read through a reference could be changed by each store.
                let Operands { lhs, rhs, .. } = here;
                let (x, y) = (
                    move |i: usize| (*lhs.add(i)).conj_if(conj_lhs),
                    move |i: usize| (*rhs.add(i)).conj_if(conj_rhs),
                );
                let any = move |i: usize| if arity == 1 { x(i * a) } else { x(i * a).times(y(i * b)) };
                match (to, a, if arity == 1 { usize::MAX } else { b }) {
                    (1, 1, usize::MAX) => store(here, extent, x),
                    (1, 1, 1) => store(here, extent, move |i| x(i).times(y(i))),
                    (1, 1, 0) | (1, 0, 1) => {
                        let (line, conj, factor) =
                            if a == 1 { (here.lhs, conj_lhs, y(0)) } else { (here.rhs, conj_rhs, x(0)) };
                        store(here, extent, move |i| (*line.add(i)).conj_if(conj).times(factor))
                    }
                    (0, 1, 1) => {
                        let (mut sums, whole) = ([T::ZERO; SUMS], extent / SUMS * SUMS);
                        for first in (0..whole).step_by(SUMS) {
                            (0..SUMS).for_each(|i| sums[i] = sums[i].plus(x(first + i).times(y(first + i))));
                        }
                        let sum = (whole..extent).map(any).chain(sums).fold(T::ZERO, T::plus);
                        store(here, 1, |_| sum)
                    }
                    (0, ..) => {
                        let sum = (0..extent).map(any).fold(T::ZERO, T::plus);
                        store(here, 1, |_| sum)
                    }
                    (.., usize::MAX) => store_apart(here, extent, to, move |i| x(i * a)),
                    _ => store_apart(here, extent, to, move |i| x(i * a).times(y(i * b))),
                }
            }
        },
    );
}
