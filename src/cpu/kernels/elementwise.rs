//! Conversions and functions, element by element.

use super::threads::{Shared, Team};
use super::tiles::{self, Tiles};
use crate::cpu::call::{Axis, Call, LHS, OUT, Operation, RHS};
use crate::ir::Function;
use crate::types::{DType, Element, Number, c128, with_element};

/// The innermost loop is cut into pieces of this length, for threads to share.
const PIECE: usize = 4096;

pub(super) struct Elementwise {
    rows: Tiles<Axis>,
    from: DType,
    team: Team,
}

/// The result and the operands, by [`OUT`], [`LHS`] and [`RHS`].
type Buffers = [*const u8; 3];

impl Elementwise {
    pub fn new(axes: &[Axis], from: DType, threads: usize) -> Self {
        let blocks = Vec::from_iter((0..axes.len()).map(|i| if i == 0 { PIECE } else { 1 }));
        let rows = Tiles::new(axes, &blocks, |tile| tile.first().copied().unwrap_or(Axis::SINGLE));
        Self { rows, from, team: Team::for_work(2.0 * tiles::size(axes) as f64).limited_to(threads) }
    }

    /// # Safety
    /// The call stays inside the buffers, and the result holds `to`.
    pub unsafe fn run(&self, call: &Call, to: DType, reads: [*const u8; 3], write: *mut u8) {
        let buffers = [write.cast_const(), reads[0], reads[1]];
        // SAFETY: passed on from the caller.
        unsafe {
            match call.operation {
                Operation::Largest | Operation::Smallest => {
                    let size = Number::Real(with_element!(self.from, F => self.extreme::<F>(call, buffers)));
                    with_element!(to, T => *write.cast::<T>().add(call.offsets[OUT]) = T::from_number(size));
                }
                // Division is the one function that is cheap enough to notice a `match` on each element.
                Operation::Map(Function::Divide) if self.from == to => {
                    with_element!(to, T => self.map::<T, T>(call, buffers, |x, y| x / y))
                }
                Operation::Map(function) => {
                    let apply: &(dyn Fn(Number, Number) -> Number + Sync) = &|x, y| function.apply(x, y);
                    with_element!(self.from, F => with_element!(to, T => self.map::<F, T>(call, buffers, apply)))
                }
                _ => {
                    with_element!(self.from, F => with_element!(to, T => self.map::<F, T>(call, buffers, |x, _| x)))
                }
            }
        }
    }

    unsafe fn map<F: Element, T: Element>(
        &self,
        call: &Call,
        buffers: Buffers,
        function: impl Fn(Number, Number) -> Number + Sync,
    ) {
        // A function of one operand is given it twice.
        let (second, buffers) = (if call.operation.arity() == 2 { RHS } else { LHS }, Shared(buffers));
        self.team.split(self.rows.len(), &|range| {
            self.rows.iter(range).for_each(|(at, row)| {
                let start = |b: usize| buffers.get()[b].cast::<F>().wrapping_add(call.offsets[b] + at[b]);
                let out = buffers.get()[OUT].cast::<T>().cast_mut().wrapping_add(call.offsets[OUT] + at[OUT]);
                let (x, y) = (start(LHS), start(second));
                let each = |[to, from_x, from_y]: [usize; 3]| {
                    for i in 0..row.extent {
                        // SAFETY: `i` is an index of the loops, and no other thread has it.
                        unsafe {
                            *out.add(i * to) = T::from_number(function(
                                (*x.add(i * from_x)).to_number(),
                                (*y.add(i * from_y)).to_number(),
                            ))
                        };
                    }
                };
                // Strides that are known here let the compiler use vectors.
                match [OUT, LHS, second].map(|b| row.strides[b]) {
                    [1, 1, 1] => each([1, 1, 1]),
                    [1, 1, 0] => each([1, 1, 0]),
                    strides => each(strides),
                }
            });
        });
    }

    /// The result of [`Operation::Largest`] or [`Operation::Smallest`]. Most elements are ruled out without a square root.
    unsafe fn extreme<F: Element>(&self, call: &Call, buffers: Buffers) -> f64 {
        let larger = |largest: f64, z: c128| {
            if z.l1_norm() > largest { largest.max(F::DTYPE.limits().finite_size(z)) } else { largest }
        };
        let smaller = |smallest: f64, z: c128| {
            let is_candidate = z.l1_norm() < 2.0 * smallest && z != c128::ZERO;
            if is_candidate {
                smallest.min(if z.im == 0.0 { z.re.abs() } else { z.norm() })
            } else {
                smallest
            }
        };
        // SAFETY: passed on from the caller.
        unsafe {
            match call.operation {
                Operation::Largest => self.fold::<F>(call, buffers, 0.0, larger),
                _ => self.fold::<F>(call, buffers, f64::INFINITY, smaller),
            }
        }
    }

    unsafe fn fold<F: Element>(
        &self,
        call: &Call,
        buffers: Buffers,
        mut state: f64,
        step: impl Fn(f64, c128) -> f64,
    ) -> f64 {
        self.rows.all().for_each(|(at, row)| {
            for i in 0..row.extent {
                // SAFETY: `i` is an index of the loops.
                let x = unsafe {
                    *buffers[LHS].cast::<F>().add(call.offsets[LHS] + at[LHS] + i * row.strides[LHS])
                };
                state = step(state, x.to_number().complex());
            }
        });
        state
    }
}
