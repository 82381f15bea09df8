//! The steps of derivatives that are more than contractions. They run in double precision.

mod checks;
mod divided;
mod multiplets;
mod steps;

use faer::prelude::*;

use self::steps::Decomposition;
use crate::array::{Input, Output};
use crate::decompose::pivot;
use crate::field::Field;
use crate::matrix::noise;
use crate::{Result, Routine, Step};

/// Why [`Routine::Kink`] fails.
const KINK: &str = "cannot be taken: an `abs` or a `norm` is 0 here, and meets another one or a `sign`, or its argument \
    has the slope 0 too; write a smooth function with `abs2` or `inner`, or round the kink off as `sqrt(abs2(x) + ε)`";

/// How far apart two values of one matrix must be to count as different.
#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    /// What rounding leaves of 0.
    zero: f64,
}

impl Resolution {
    /// For values of which `largest` has the greatest magnitude, computed with the rounding error `epsilon`.
    pub fn new(largest: f64, epsilon: f64) -> Self {
        Self { zero: epsilon.powf(0.75) * largest }
    }

    /// True if values of magnitude `size` that are `gap` apart belong to one multiplet. Dividing by a smaller gap
    /// would cost more than half the digits of a double.
    pub fn joins(self, gap: f64, size: f64) -> bool {
        gap <= self.zero.max(f64::EPSILON.sqrt() * size)
    }
}

pub(crate) fn run<T: Field>(routine: Routine, operands: &[Input], result: &mut Output) -> Result {
    let ((rows, columns), epsilon) = (result.size(), result.scalar.epsilon());
    let mut each = |map: &dyn Fn(Mat<T>) -> Result<Mat<T>>| {
        let linear = &operands[operands.len() - 1];
        (0..linear.count()).try_for_each(|number| result.store(number, map(linear.matrix(number)?)?.as_ref()))
    };
    let constant: Mat<T> = match routine {
        Routine::Slope { step: Step::Remainder, setting, .. } => {
            Decomposition::new(setting, operands)?.remainder()?
        }
        Routine::Slope { step: Step::Smooth, setting, .. } => Decomposition::<T>::new(setting, operands)?
            .check_remainder()
            .map(|()| Mat::ones(rows, columns))?,
        Routine::Slope { step, setting, adjoint, order, is_invariant } => {
            let decomposition = Decomposition { is_invariant, ..Decomposition::new(setting, operands)? };
            decomposition.check_order(order)?;
            return each(&|b| decomposition.step(step, adjoint, b));
        }
        Routine::Divided { order } => return divided::run::<T>(order.into(), operands, result),
        Routine::AnyBasis { adjoint: true } => {
            return each(&|b| {
                checks::any_basis(operands[0].matrix(0)?.as_ref(), b.as_ref(), epsilon).map(|()| b)
            });
        }
        Routine::AnyBasis { .. } => return each(&Ok),
        Routine::Finite => {
            operands[0].vector::<T>().and(operands[1].matrix(0).map_err(|_| "has no finite value".into()))?
        }
        Routine::Kink => operands[0].matrix(0).map_err(|_| KINK)?,
        Routine::Pivots => {
            let pivots = Vec::from_iter(
                operands[0].matrix::<T>(0)?.col_iter().map(|column| pivot(column, result.scalar)),
            );
            Mat::from_fn(rows, columns, |i, j| T::of(f64::from(i == pivots[j])))
        }
        Routine::Upper => {
            Mat::from_fn(rows, columns, |i, j| T::of((f64::from(i <= j) + f64::from(i < j)) / 2.0))
        }
        Routine::Noise => noise(rows, columns, 0),
        _ => unreachable!("not a step of a derivative"),
    };
    result.store(0, constant.as_ref())
}

/// `b[i,j]` times `weight(i, j)`, or times its conjugate.
fn weighted<T: Field>(mut b: Mat<T>, conj: bool, weight: impl Fn(usize, usize) -> T) -> Mat<T> {
    for (j, column) in b.col_iter_mut().enumerate() {
        for (i, x) in column.iter_mut().enumerate().filter(|(_, x)| **x != T::of(0.0)) {
            *x *= if conj { weight(i, j).star() } else { weight(i, j) };
        }
    }
    b
}
