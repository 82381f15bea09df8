//! The rest of a basis.

use crate::Result;
use crate::array::{Input, Output};
use crate::decompose::fix_gauge;
use crate::field::Field;
use crate::householder::complement;

pub(crate) fn run<T: Field>(q: &Input, result: &mut Output) -> Result {
    let (rows, known) = q.size();
    let mut rest = complement(q.matrix::<T>(0)?, rows - known);
    fix_gauge(rest.as_mut(), None);
    result.store(0, rest.as_ref())
}
