//! Steps that cannot hurt, which leave a smaller network to search.
//!
//! If the product of `a` and `b` is no larger than `a`, then moving `b` next to `a` makes no other step of
//! any order dearer. Only the step itself has to be paid for, so it is taken if it is cheap.

use super::greedy::{Greedy, Step};
use super::{Network, Order, Work};

pub(super) struct Simplified {
    pub core: Network,
    steps: Order,
    /// The tensors of `core`, as `steps` numbers them.
    remaining: Vec<usize>,
}

impl Simplified {
    /// No step costs more than `limit` bits.
    pub fn new(network: &Network, limit: f64, work: &mut Work) -> Self {
        let harmless = |step: &Step| step.result <= step.inputs[0].max(step.inputs[1]) && step.cost <= limit;
        let mut greedy = Greedy::new(network);
        greedy.join(|step| harmless(&step).then_some(step.cost), work);
        let remaining = greedy.remaining();
        let tensors = remaining.iter().map(|tensor| greedy.partial.labels[*tensor].clone()).collect();
        let core = Network { tensors, output: network.output.clone(), extents: network.extents.clone() };
        Self { core, steps: greedy.partial.order, remaining }
    }

    /// The order for the whole network that ends with `order` for the core.
    pub fn complete(&self, order: &Order) -> Order {
        let first = self.remaining.len() + 2 * self.steps.len();
        let numbers: Vec<usize> = self.remaining.iter().copied().chain(first..first + order.len()).collect();
        self.steps
            .iter()
            .copied()
            .chain(order.iter().map(|pair| pair.map(|tensor| numbers[tensor])))
            .collect()
    }
}
