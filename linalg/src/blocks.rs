//! A routine on each block of block-diagonal matrices.

use crate::array::{Input, Output};
use crate::{Array, Kind, Result, Routine, decompose};

/// The sum of the cubes of the blocks' sizes from which another thread is worth waking.
const SHARED_FROM: usize = 30_000;

/// As [`run`](crate::run). `shapes` has the rows and columns of each block, for each operand and then each result.
pub fn run_blocks(
    mut routine: Routine,
    shapes: &[Vec<[usize; 2]>],
    operands: &[Input],
    results: &mut [Output],
) -> Result {
    let mut jobs = Vec::from_iter(shapes[0].iter().map(|_| (Vec::new(), Vec::new())));
    for (&Array { scalar, mut bytes, .. }, shapes) in operands.iter().zip(shapes) {
        for ((inputs, _), shape) in jobs.iter_mut().zip(shapes) {
            let bytes =
                bytes.split_off(..shape[0] * shape[1] * scalar.size()).expect("the blocks fill the array");
            inputs.push(Array { scalar, shape, bytes });
        }
    }
    for (Array { scalar, bytes, .. }, shapes) in results.iter_mut().zip(&shapes[operands.len()..]) {
        let mut rest = &mut **bytes;
        for ((_, outputs), shape) in jobs.iter_mut().zip(shapes) {
            let bytes =
                rest.split_off_mut(..shape[0] * shape[1] * scalar.size()).expect("the blocks fill the array");
            outputs.push(Array { scalar: *scalar, shape, bytes });
        }
    }
    // A block of nothing but rounding errors is far from Hermitian by its own measure.
    if let Routine::Decompose { kind: Kind::Eigh, checks: checks @ true, .. } = &mut routine {
        decompose::check_hermitian(jobs.iter().map(|(inputs, _)| &inputs[0]))
            .map_err(|cause| format!("`eigh` {cause}"))?;
        *checks = false;
    }
    let cost = |inputs: &[Input]| {
        inputs[0].shape.iter().product::<usize>() * inputs[0].shape.iter().min().unwrap_or(&0)
    };
    jobs.sort_by_key(|(inputs, _)| std::cmp::Reverse(cost(inputs)));
    let beside_largest: usize = jobs.iter().skip(1).map(|(inputs, _)| cost(inputs)).sum();
    let threads = (1 + beside_largest / SHARED_FROM).min(tensorhlo_machine::threads());
    let outcomes = tensorhlo_machine::map(jobs, threads, |(inputs, mut outputs)| {
        crate::run(routine, &inputs, &mut outputs)
    });
    outcomes.into_iter().collect()
}
