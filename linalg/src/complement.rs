//! The rest of a basis.

use faer::prelude::*;

use crate::Result;
use crate::array::{Input, Output};
use crate::decompose::fix_gauge;
use crate::field::Field;
use crate::householder::Unitary;

pub(crate) fn run<T: Field>(q: &Input, result: &mut Output) -> Result {
    let (rows, known) = q.size();
    let units = Mat::from_fn(rows, rows - known, |i, j| T::of(f64::from(i == known + j)));
    let mut rest = Unitary::of(&mut q.matrix::<T>(0)?).times(rows, units.as_ref());
    fix_gauge(rest.as_mut(), None);
    result.store(0, rest.as_ref())
}
