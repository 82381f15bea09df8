//! Chooses the order of a product by what it costs in slices.

use crate::ir::{Builder, Factor, Program};
use crate::order::{self, Network, Order, Partial};
use crate::types::{DType, Dims, Type};

/// The part of the limit that one intermediate may take. A step holds two large ones, and some that are not.
const SHARE: f64 = 0.4;

/// `cheapest`, unless it needs more than `limit` bytes and another order does better within them.
pub(crate) fn reorder(
    network: &Network,
    cheapest: Order,
    dtype: DType,
    limit: f64,
    seconds: Option<f64>,
) -> Order {
    if cheapest.len() < 2 || alone(network, &cheapest, dtype).peak_bytes() <= limit {
        return cheapest;
    }
    let mut orders = order::fit(network, &cheapest, SHARE * limit / dtype.size() as f64, seconds);
    orders.insert(0, cheapest);
    orders.dedup();
    if orders.len() == 1 {
        return orders.swap_remove(0);
    }
    let cost = |order: &Order| {
        alone(network, order, dtype).fit(limit).map_or(f64::INFINITY, |sliced| sliced.total_multiply_adds())
    };
    let scored = tensorhlo_machine::map(orders, tensorhlo_machine::threads(), |order| (cost(&order), order));
    // The first of equals wins. If none fits, the size that the refusal names is then true of `cheapest`, which
    // is a candidate under that limit too.
    scored.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are several").1
}

/// The product as a program of its own.
fn alone(network: &Network, order: &Order, dtype: DType) -> Program {
    let (mut builder, mut partial) = (Builder::default(), Partial::new(network));
    let mut tensors = Vec::new();
    for (i, labels) in network.tensors.iter().enumerate() {
        let shape = Dims::from_iter(labels.iter().map(|label| network.extents[*label]));
        let value = builder.input(&i.to_string(), Type::new(dtype, &shape));
        tensors.push(Factor { value, labels: labels[..].into(), conj: false });
    }
    for pair in order {
        let made = partial.contract(*pair);
        let value = builder.contract(pair.map(|i| tensors[i].clone()), &partial.labels[made]);
        tensors.push(Factor { value, labels: partial.labels[made][..].into(), conj: false });
    }
    let product = builder.add(vec![tensors.swap_remove(tensors.len() - 1).into()], &network.output);
    builder.finish(vec![("product".into(), product)]).simplify()
}
