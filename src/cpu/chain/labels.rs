//! Finds which axes of different calls are the same label.

use foldhash::HashMap;

use crate::cpu::plan::{Plan, Source, Step};
use crate::types::Dims;

/// For each step, a number for each of its axes. Axes that move alike through an intermediate share their number.
pub(super) fn of(plan: &Plan) -> Vec<Dims> {
    let (mut parents, mut first) = (Vec::<usize>::new(), HashMap::default());
    let mut labels = vec![Dims::new(); plan.steps.len()];
    for (step, labels) in plan.steps.iter().zip(&mut labels) {
        let Step::Call { call, reads, write } = step else { continue };
        for axis in &call.axes {
            let own = parents.len();
            parents.push(own);
            labels.push(own);
            for (slot, stride) in [write].into_iter().chain(reads).zip(axis.strides) {
                if stride != 0 && axis.extent > 1 && plan.slots[*slot].source == Source::Computed {
                    let other = *first.entry((*slot, stride, axis.extent)).or_insert(own);
                    let roots = [own, other].map(|label| root(&mut parents, label));
                    parents[roots[0]] = roots[1];
                }
            }
        }
    }
    labels.iter_mut().flatten().for_each(|label| *label = root(&mut parents, *label));
    labels
}

fn root(parents: &mut [usize], mut label: usize) -> usize {
    while parents[label] != label {
        parents[label] = parents[parents[label]];
        label = parents[label];
    }
    label
}
