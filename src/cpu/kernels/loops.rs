//! Any sum of products, as plain loops: traces, elementwise and batched products, and integers.

use super::scalar::Scalar;
use super::tiles::Tiles;
use super::{Operands, progress, threads};
use crate::cpu::call::{Axis, LHS, OUT, RHS};
use crate::types::Number;

/// The innermost loop is cut into pieces of this length. Threads can share those, and summing them apart
/// keeps rounding errors small.
const PIECE: usize = 1024;
/// Independent partial sums, so that additions overlap.
const LANES: usize = 8;

pub(super) struct Loops {
    /// Over the result. The shape of a box is the innermost loop, if that is not summed.
    open: Tiles<Axis>,
    /// Over the summed axes, likewise.
    summed: Tiles<Axis>,
    inner_is_summed: bool,
    arity: usize,
    nanoseconds: f64,
}

impl Loops {
    pub fn new(axes: &[Axis], arity: usize) -> Self {
        let mut axes = axes.to_vec();
        // Innermost goes the axis with the shortest steps, unless it is too short to be worth a loop.
        let slowness =
            |axis: &Axis| axis.strides.iter().map(|s| (*s).min(16)).sum::<usize>() + 64 / axis.extent;
        axes.sort_by_key(|axis| axis.strides.into_iter().max());
        let inner =
            (0..axes.len()).min_by_key(|i| slowness(&axes[*i])).map_or(Axis::SINGLE, |i| axes.remove(i));
        let inner_is_summed = inner.strides[OUT] == 0;
        let nest = |summed: bool| {
            let first = if summed == inner_is_summed { inner } else { Axis::SINGLE };
            let own = Vec::from_iter(
                [first].into_iter().chain(axes.iter().copied().filter(|a| (a.strides[OUT] == 0) == summed)),
            );
            let blocks = Vec::from_iter((0..own.len()).map(|i| if i == 0 { PIECE } else { 1 }));
            Tiles::new(&own, &blocks, |tile| tile[0])
        };
        let nanoseconds = axes.iter().chain([&inner]).map(|axis| axis.extent as f64).product();
        Self { open: nest(false), summed: nest(true), inner_is_summed, arity, nanoseconds }
    }

    /// # Safety
    /// The loops stay inside the buffers.
    pub unsafe fn run<T: Scalar>(&self, operands: Operands<T>) {
        let [conj_lhs, conj_rhs] = operands.conj;
        // SAFETY: `nest` passes addresses of elements that the loops name.
        unsafe {
            match self.arity {
                1 => self.nest(operands, |lhs, _| (*lhs).conj_if(conj_lhs)),
                _ => self.nest(operands, |lhs, rhs| (*lhs).conj_if(conj_lhs).times((*rhs).conj_if(conj_rhs))),
            }
        }
    }

    unsafe fn nest<T: Scalar>(
        &self,
        operands: Operands<T>,
        product: impl Fn(*const T, *const T) -> T + Sync,
    ) {
        let (operands, pieces) = (&operands, self.summed.len());
        let term = |at: &Operands<T>, axis: &Axis, i: usize| {
            product(at.lhs.wrapping_add(i * axis.strides[LHS]), at.rhs.wrapping_add(i * axis.strides[RHS]))
        };
        let store = |out: *mut T, value: T, accumulate: bool| {
            let value = if operands.alpha == T::ONE { value } else { operands.alpha.times(value) };
            // SAFETY: `out` is an element of the result, and in this thread's range.
            unsafe { *out = if accumulate { (*out).plus(value) } else { value } };
        };
        threads::split(self.open.len(), self.nanoseconds, &|range| {
            progress::add((self.nanoseconds * range.len() as f64 / self.open.len() as f64) as usize);
            self.open.visit(range, |at, row| {
                let (here, mut accumulate) = (operands.offset(at), operands.accumulate);
                if self.inner_is_summed {
                    let mut total = Number::ZERO;
                    self.summed.visit(0..pieces, |at, piece| {
                        let (at, mut lanes) = (here.offset(at), [T::ZERO; LANES]);
                        let whole = piece.extent / LANES * LANES;
                        for i in (0..whole).step_by(LANES) {
                            (0..LANES)
                                .for_each(|lane| lanes[lane] = lanes[lane].plus(term(&at, piece, i + lane)));
                        }
                        let rest = (whole..piece.extent).map(|i| term(&at, piece, i));
                        total = total + rest.chain(lanes).fold(T::ZERO, T::plus).to_number();
                    });
                    return store(here.out, T::from_number(total), accumulate);
                }
                self.summed.visit(0..pieces, |at, _| {
                    let at = here.offset(at);
                    (0..row.extent).for_each(|i| {
                        store(at.out.wrapping_add(i * row.strides[OUT]), term(&at, row, i), accumulate)
                    });
                    accumulate = true;
                });
            });
        });
    }
}
