//! Contractions whose labels are known only at run time.

use super::{apply, program};
use crate::tensor::{AsOperand, Destination, Labelled, Operand, Tensor};
use crate::trace::{Callable, Key};
use crate::types::join;
use crate::{Error, Notation, Result};

impl Labelled<'_> {
    fn text(&self, name: &str) -> String {
        let indexed = format!("{name}[{}]", join(&self.labels, ","));
        if self.conj { format!("conj({indexed})") } else { indexed }
    }

    fn add_to(&self, key: Key) -> Key {
        key.with(self.labels.iter().map(|label| *label as usize).chain([self.conj.into()]))
    }
}

/// NumPy's `einsum`, in the best order. Any character is a label, so there is no limit of 52.
///
/// ```
/// use tensorhlo::{einsum, ndarray::array};
///
/// let a = array![[1.0, 2.0], [3.0, 4.0]];
/// assert_eq!(einsum("...j,jk", &[&a, &a])?.as_slice::<f64>()?, [7.0, 10.0, 15.0, 22.0]);
/// # Ok::<(), tensorhlo::Error>(())
/// ```
///
/// Operands of different Rust types can be passed as `&[&dyn AsOperand]`.
pub fn einsum(subscripts: &str, operands: &[impl AsOperand]) -> Result<Tensor> {
    let operands = Operand::all(operands.iter().map(AsOperand::as_operand))?;
    apply(Key::new("einsum", &operands).with_text(subscripts), &operands, |types| {
        program(
            &Notation::einsum(subscripts)?,
            &Vec::from_iter((0..types.len()).map(|i| i.to_string())),
            types,
        )
    })
}

/// Contracts a network in the best order. A positive label joins two axes; the negative ones, from -1 down, are
/// the axes of the result.
///
/// ```
/// use tensorhlo::{AsOperand, ncon, ndarray::array};
///
/// let (m, v) = (array![[1.0, 2.0], [3.0, 4.0]], array![1.0, 2.0]);
/// assert_eq!(ncon(&[m.at(&[1, -1]).conj(), v.at(&[1])])?.as_slice::<f64>()?, [7.0, 10.0]);
/// # Ok::<(), tensorhlo::Error>(())
/// ```
pub fn ncon(tensors: &[Labelled]) -> Result<Tensor> {
    let operands = Operand::all(tensors.iter().map(|tensor| tensor.operand.as_operand()))?;
    apply(
        tensors.iter().fold(Key::new("ncon", &operands), |key, tensor| tensor.add_to(key)),
        &operands,
        |types| {
            let mut labels: Vec<i32> = tensors.iter().flat_map(|tensor| tensor.labels.clone()).collect();
            labels.sort_unstable();
            let is_wrong = |same: &&[i32]| same[0] == 0 || same.len() != if same[0] < 0 { 1 } else { 2 };
            if let Some(same) = labels.chunk_by(|a, b| a == b).find(is_wrong) {
                let rule = "a positive label occurs twice, a negative one once, and 0 never";
                return Err(Error::Argument(format!(
                    "label {} is on {} of the axes, but in `ncon` {rule}",
                    same[0],
                    same.len()
                )));
            }
            let names = Vec::from_iter((0..tensors.len()).map(|i| format!("t{i}")));
            let factors = tensors.iter().zip(&names).map(|(tensor, name)| tensor.text(name));
            let product = if tensors.is_empty() { "1".into() } else { join(factors, " * ") };
            program(&Notation::parse(&format!("[:] := {product}"))?, &names, types)
        },
    )
}

/// `C = β·C + α·A`, where the labels say how `A` is permuted. A β of 0 discards the old `C`, even if it holds NaN.
pub fn tensoradd(
    c: &mut impl Destination,
    labels: &[i32],
    a: Labelled,
    alpha: impl AsOperand,
    beta: impl AsOperand,
) -> Result<()> {
    if a.labels.len() != labels.len() {
        return Err(Error::Argument(format!(
            "`tensoradd` permutes, so {:?} must be {labels:?} in some order",
            a.labels
        )));
    }
    update(c, labels, &[a], &alpha, &beta)
}

/// `C = β·C + α·A`, summed over each label that `A` has twice and `C` lacks; otherwise as [`tensoradd`].
pub fn tensortrace(
    c: &mut impl Destination,
    labels: &[i32],
    a: Labelled,
    alpha: impl AsOperand,
    beta: impl AsOperand,
) -> Result<()> {
    update(c, labels, &[a], &alpha, &beta)
}

/// `C = β·C + α·A·B`, summed over the labels that `C` lacks; otherwise as [`tensoradd`].
///
/// ```
/// use tensorhlo::{AsOperand, ndarray::array, tensorcontract};
///
/// let (a, x, mut y) = (array![[1.0, 2.0], [3.0, 4.0]], array![1.0, 2.0], array![1.0, 1.0]);
/// tensorcontract(&mut y, &[0], a.at(&[0, 1]), x.at(&[1]), 2.0, -1.0)?;
/// assert_eq!(y, array![9.0, 21.0]);
/// # Ok::<(), tensorhlo::Error>(())
/// ```
pub fn tensorcontract(
    c: &mut impl Destination,
    labels: &[i32],
    a: Labelled,
    b: Labelled,
    alpha: impl AsOperand,
    beta: impl AsOperand,
) -> Result<()> {
    update(c, labels, &[a, b], &alpha, &beta)
}

fn update(
    c: &mut dyn Destination,
    labels: &[i32],
    factors: &[Labelled],
    alpha: &dyn AsOperand,
    beta: &dyn AsOperand,
) -> Result<()> {
    const NAMES: [&str; 5] = ["C", "α", "β", "A", "B"];
    let scalars = [c.lend(), alpha.as_operand(), beta.as_operand()];
    let mut operands =
        Operand::all(scalars.into_iter().chain(factors.iter().map(|x| x.operand.as_operand())))?;
    let key = Key::new("update", &operands).with(labels.iter().map(|label| *label as usize));
    let callable =
        Callable::cached(&factors.iter().fold(key, |key, factor| factor.add_to(key)), &operands, |types| {
            let (c, product) = (
                join(labels, ","),
                join(factors.iter().zip(&NAMES[3..]).map(|(x, name)| x.text(name)), " * "),
            );
            program(&Notation::parse(&format!("C[{c}] = β * C[{c}] + α * {product}"))?, &NAMES, types)
        })?;
    let result = callable.update(&mut operands, 1)?.pop();
    drop(operands);
    result.map_or(Ok(()), |result| c.set_value(result))
}
