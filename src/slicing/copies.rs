//! The copies that XLA makes around a product, written out so that slicing counts and cuts them.
//!
//! The CPU kernels read and write any axis order where it lies. XLA turns a product into a batched matrix product, and
//! transposes each operand, and the result, whose axes do not already form such matrices.

use crate::ir::{Builder, Factor, Op, Program, Value};
use crate::types::Dims;

impl Program {
    /// The same program, with each such copy as an intermediate.
    pub(crate) fn with_transposed_copies(&self) -> Self {
        self.rebuilt(|builder, op, node| match op {
            Op::Contract(factors) if is_matrix_product(&factors, node.ty.rank()) => {
                product_with_copies(builder, factors, node.ty.rank())
            }
            other => builder.push(other, node.ty.clone()),
        })
    }
}

/// Labels from `rank` on are summed. Without any, XLA fuses the product into a loop.
fn is_matrix_product(factors: &[Factor; 2], rank: usize) -> bool {
    factors[0].labels.iter().any(|label| *label >= rank)
}

fn product_with_copies(builder: &mut Builder, [left, right]: [Factor; 2], rank: usize) -> Value {
    let select = |factor: &Factor, keep: &dyn Fn(usize) -> bool| {
        Dims::from_iter(factor.labels.iter().copied().filter(|label| keep(*label)))
    };
    let batch = select(&left, &|label| label < rank && right.labels.contains(&label));
    let summed = select(&left, &|label| label >= rank);
    let rows = select(&left, &|label| label < rank && !batch.contains(&label));
    let columns = select(&right, &|label| label < rank && !batch.contains(&label));
    // A matrix product takes either factor transposed, and can give its result so.
    let as_matrices = |first: &[usize], second: &[usize]| {
        [[&batch[..], first, second].concat(), [&batch[..], second, first].concat()]
    };
    let mut operand = |factor: &Factor, free: &[usize]| {
        let orders = as_matrices(free, &summed);
        let is_ready = !factor.conj && orders.iter().any(|order| order[..] == factor.labels[..]);
        if is_ready {
            return factor.clone();
        }
        let value = builder.add(vec![factor.clone().into()], &orders[0]);
        Factor { value, labels: orders[0][..].into(), conj: false }
    };
    let factors = [operand(&left, &rows), operand(&right, &columns)];
    let open = Vec::from_iter(0..rank);
    let orders = as_matrices(&rows, &columns);
    if orders.contains(&open) {
        return builder.contract(factors, &open);
    }
    let product = builder.contract(factors, &orders[0]);
    // A product that goes straight into a sum is taken to need no memory. A conversion to its own type parts the two.
    let value = builder.push(Op::Convert(product), builder.ty(product).clone());
    builder.add(vec![Factor { value, labels: orders[0][..].into(), conj: false }.into()], &open)
}

#[cfg(test)]
mod tests {
    use crate::{DType, Device, Engine, Notation, Tensor};

    #[test]
    fn a_device_slices_a_lone_product_whose_copies_do_not_fit() {
        let device: Device = "xla".parse().unwrap();
        let operands = [0, 1].map(|seed| Tensor::random(DType::I64, &[8; 4], seed).unwrap());
        let tensor_bytes = operands[0].ty().bytes();
        let types = ["0", "1"].map(|name| (name, operands[0].ty().clone().into()));
        for (equation, needs_copies) in
            [("aebf,dfce->abcd", true), ("abef,efcd->acbd", true), ("efab,cdef->cdab", false)]
        {
            let program = Notation::einsum(equation).unwrap().program(&types, &Default::default()).unwrap();
            let slices =
                |device, tensors: f64| program.fitted(device, tensors * tensor_bytes).unwrap().cost().slices;
            assert_eq!([slices(Device::CPU, 3.5), slices(device, 8.0)], [1.0; 2]);
            assert_eq!(slices(device, 3.5) > 1.0, needs_copies, "{equation}");
            let sliced = program.fitted(device, 3.5 * tensor_bytes).unwrap();
            let [found, expected] = [(&*sliced, Engine::Device(device)), (&program, Engine::Interpreter)]
                .map(|(program, engine)| program.load(engine).unwrap().run(&operands).unwrap().remove(0));
            assert_eq!(found.as_slice::<i64>().unwrap(), expected.as_slice::<i64>().unwrap());
        }
    }
}
