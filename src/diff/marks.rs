//! Ways to steer differentiation. Each marks values in the trace, and changes no value.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::ir::{Mark, Op, Shared, Value};
use crate::role::Role;
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::trace::{AsTree, Flat, Function, Parts, Recording, Trace, Tree};
use crate::{Error, Result};

/// `x`, with a derivative of zero.
pub fn stop_gradient(x: impl AsOperand) -> Result<Tensor> {
    mark(&Mark::Stop, &x.as_operand()?, &[])
}

/// `norm`, marked as that of `x`, so that a second derivative can find its kink at 0.
pub(crate) fn mark_norm(norm: Tensor, x: &Tensor) -> Result<Tensor> {
    if x.traced().is_none() {
        return Ok(norm);
    }
    let weighted = x.with_full_blocks()?.weighted(0.5)?;
    mark(&Mark::Norm, &norm.as_operand()?, &[weighted.stored().as_operand()?])
}

/// Calls `function`. A pullback keeps only its arguments and results, and calls it again for what lies between.
///
/// Wrapping each step of a long computation trades one more forward pass for most of the memory.
pub fn checkpoint<F: Function<S>, S>(function: F, arguments: impl AsTree<F::Inputs>) -> Result<F::Output> {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    let number = STARTED.fetch_add(1, Ordering::Relaxed);
    let output = function.apply(&mark_all(&Mark::Enter(number), &Flat::of(&arguments)?, &[])?)?;
    mark_all(&Mark::Leave(number), &Flat::of::<F::Output>(&output)?, &[])
}

/// Calls `function`, whose derivatives are then taken from `pullback` instead of from its steps.
///
/// `pullback` is given the arguments, the results and the results' cotangents, and returns the arguments'
/// cotangents. It must be linear in the cotangents. Pushforwards and higher derivatives follow from it.
///
/// ```
/// use tensorhlo::{Tensor, gradient, with_pullback};
///
/// // Newton's iteration for a square root, differentiated at its fixed point.
/// let newton = |x: &Tensor| (0..30).try_fold(x.clone(), |y, _| ((x / &y)? + y)? / 2);
/// let root = |x: &Tensor| with_pullback(newton, |_, y, dy| dy / (2 * y)?, x);
/// assert_eq!(gradient(root, 4.0, ())?.item::<f64>()?, 0.25);
/// # Ok::<(), tensorhlo::Error>(())
/// ```
pub fn with_pullback<F: Function<S, Inputs: 'static, Output: 'static>, S>(
    function: F,
    pullback: impl Fn(&F::Inputs, &F::Output, &F::Output) -> Result<F::Inputs> + Send + Sync + 'static,
    arguments: impl AsTree<F::Inputs>,
) -> Result<F::Output> {
    let inputs = Flat::of(&arguments)?;
    let output = function.apply(&mark_all(&Mark::Stop, &inputs, &[])?)?;
    let outputs = Flat::of::<F::Output>(&output)?;
    let (x_roles, x_lengths) = (inputs.roles(), inputs.lengths.clone());
    let (y_roles, y_lengths) = (outputs.roles(), outputs.lengths.clone());
    let in_roles = |stored: Vec<Tensor>, roles: &[Role]| {
        Vec::from_iter(stored.into_iter().zip(roles).map(|(x, role)| x.in_role(role)))
    };
    let rule = Rule(Box::new(move |[x, y, cotangents]| {
        let pulled = pullback(
            &Parts::build(in_roles(x, &x_roles), &x_lengths),
            &Parts::build(in_roles(y, &y_roles), &y_lengths),
            &Parts::build(
                in_roles(cotangents, &y_roles)
                    .iter()
                    .map(|y| y.weighted(-1.0))
                    .collect::<Result<Vec<_>>>()?,
                &y_lengths,
            ),
        )?;
        let roles = x_roles.iter().chain(std::iter::repeat(&Role::Dense));
        Flat::of::<F::Inputs>(&pulled)?
            .leaves
            .iter()
            .zip(roles)
            .map(|(leaf, role)| leaf.to_tensor()?.weighted(1.0)?.stored_as(role))
            .collect()
    }));
    let all =
        inputs.leaves.iter().chain(&outputs.leaves).map(AsOperand::as_operand).collect::<Result<Vec<_>>>()?;
    mark_all(&Mark::Custom { rule: Shared(Arc::new(rule)), inputs: inputs.leaves.len() }, &outputs, &all)
}

fn mark_all<T: Tree>(kind: &Mark, tree: &Flat, others: &[Operand]) -> Result<T> {
    Ok(Parts::build(
        tree.leaves.iter().map(|leaf| mark(kind, leaf, others)).collect::<Result<Vec<_>>>()?,
        &tree.lengths,
    ))
}

fn mark(kind: &Mark, x: &Operand, others: &[Operand]) -> Result<Tensor> {
    let Some(trace) = Trace::innermost(if others.is_empty() { std::slice::from_ref(x) } else { others })
    else {
        return x.to_tensor();
    };
    let operands =
        [x].into_iter().chain(others).map(|operand| trace.value(operand)).collect::<Result<Vec<_>>>()?;
    let value = trace.edit(|Recording { builder, .. }| Ok(builder.marked(kind.clone(), operands)))?;
    trace.tensor(value, x.signature().2)
}

/// A user's pullback, on lists: from the arguments, results and cotangents to the arguments' cotangents.
struct Rule(Box<Pullback>);

type Pullback = dyn Fn([Vec<Tensor>; 3]) -> Result<Vec<Tensor>> + Send + Sync;

/// One call of [`with_pullback`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Custom {
    mark: Mark,
    pub inputs: Vec<Value>,
    /// Unmarked.
    pub outputs: Vec<Value>,
}

impl Custom {
    /// The call that `op` marks an output of.
    pub fn of(op: &Op) -> Self {
        let Op::Marked(mark @ Mark::Custom { inputs, .. }, operands) = op else {
            unreachable!("not a user's rule")
        };
        let (inputs, outputs) = operands[1..].split_at(*inputs);
        Self { mark: mark.clone(), inputs: inputs.into(), outputs: outputs.into() }
    }

    /// Records the user's pullback.
    pub fn pull_back(&self, recording: &mut Recording, cotangents: &[Value]) -> Result<Vec<Value>> {
        let Mark::Custom { rule, .. } = &self.mark else { unreachable!("not a user's rule") };
        let Rule(rule) = rule.0.downcast_ref().expect("`with_pullback` made it");
        // Marked, so that the next derivative of these outputs goes through the rule again.
        let marked = |output: &Value| {
            recording
                .builder
                .marked(self.mark.clone(), [&[*output], &self.inputs[..], &self.outputs].concat())
        };
        let outputs: Vec<Value> = self.outputs.iter().map(marked).collect();
        let pulled = Trace::with(recording, |trace| {
            let tensors = |values: &[Value]| {
                values.iter().map(|value| trace.tensor(*value, &Role::Dense)).collect::<Result<Vec<_>>>()
            };
            let pulled = rule([tensors(&self.inputs)?, tensors(&outputs)?, tensors(cotangents)?])?;
            pulled.iter().map(|tensor| trace.value(&tensor.as_operand()?)).collect::<Result<Vec<_>>>()
        })?;
        let builder = &mut recording.builder;
        let [given, needed] = [&pulled, &self.inputs]
            .map(|values| Vec::from_iter(values.iter().map(|value| builder.ty(*value).shape.clone())));
        if given != needed {
            return Err(Error::Argument(format!(
                "a pullback returned the shapes {given:?} for arguments of the shapes {needed:?}"
            )));
        }
        Ok(pulled
            .iter()
            .zip(&self.inputs)
            .map(|(value, input)| builder.convert(*value, builder.ty(*input).dtype))
            .collect())
    }
}
