//! opt_einsum's paths: each step names positions in the list of remaining tensors, removes those tensors
//! and appends their product.

use super::{Network, Order, Partial, search};

/// How many tensors a complete path joins.
pub(crate) fn tensors_in(path: &[Vec<usize>]) -> usize {
    1 + path.iter().map(|step| step.len().saturating_sub(1)).sum::<usize>()
}

/// The order that `path` describes. Within a step of more than two tensors, the order is searched.
pub(crate) fn follow(network: &Network, path: &[Vec<usize>]) -> Result<Order, String> {
    let mut partial = Partial::new(network);
    let mut remaining: Vec<usize> = (0..network.tensors.len()).collect();
    for (number, step) in path.iter().enumerate() {
        let valid =
            |(i, position): (usize, &usize)| *position < remaining.len() && !step[..i].contains(position);
        if step.is_empty() || !step.iter().enumerate().all(valid) {
            let (number, count) = (number + 1, remaining.len());
            return Err(format!(
                "step {number} of the path is {step:?}, but needs distinct positions below {count}"
            ));
        }
        let mut group: Vec<usize> = step.iter().map(|position| remaining[*position]).collect();
        remaining.retain(|tensor| !group.contains(tensor));
        let inner = match group.len() {
            2 => vec![[0, 1]],
            _ => {
                let tensors = group.iter().map(|tensor| partial.labels[*tensor].clone()).collect();
                let output = partial.kept(&group);
                search(&Network { tensors, output, extents: network.extents.clone() }, None)
            }
        };
        for pair in inner {
            group.push(partial.contract(pair.map(|i| group[i])));
        }
        remaining.extend(group.last());
    }
    Ok(partial.order)
}

pub(crate) fn to_path(order: &Order) -> Vec<Vec<usize>> {
    let n = order.len() + 1;
    let mut remaining: Vec<usize> = (0..n).collect();
    let mut path = Vec::new();
    for (k, pair) in order.iter().enumerate() {
        let mut step: Vec<usize> =
            pair.iter().map(|tensor| remaining.partition_point(|t| t < tensor)).collect();
        step.sort_unstable();
        remaining.retain(|tensor| !pair.contains(tensor));
        remaining.push(n + k);
        path.push(step);
    }
    path
}
