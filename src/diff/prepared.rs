//! Derivatives that are taken many times: the function is traced once, and each operator is compiled once.

use std::marker::PhantomData;
use std::sync::Arc;

use super::operators::{Context, Outcome};
use super::problem::{Arguments, Operator, Problem, Side};
use crate::cache::Cache;
use crate::runtime::Engine;
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::trace::{AsTree, Closure, Flat, Function, Tree};
use crate::types::join;
use crate::{Device, Error, Result};

/// A problem, and the programs that have been asked of it.
struct Programs {
    problem: Problem,
    closures: Cache<Closure, (Operator, Option<Engine>)>,
}

/// A function that is ready to be differentiated at any point of one signature; see [`prepare`].
///
/// Its methods return what the functions of the same names do.
pub struct Prepared<F, Signature> {
    function: F,
    programs: Programs,
    arguments: Types,
    pullback: fn(usize) -> Operator,
    signature: PhantomData<Signature>,
}

/// The types of the arguments, the lengths of their vectors, and their device unless that is the host.
type Types = (Vec<crate::OperandType>, Vec<usize>, Option<Device>);

/// A function at one point, with its residuals; see [`prepare_same_point`].
pub struct SamePoint<X, Y> {
    programs: Programs,
    value: Y,
    first: PhantomData<X>,
}

/// Traces `function` for arguments of these types and shapes. As under [`jit`](crate::jit), it cannot read their numbers.
///
/// ```
/// use tensorhlo::{Tensor, ndarray::array, prepare, tensor};
///
/// let mut x = Tensor::new(array![3.0, 4.0])?;
/// let square = prepare(|x: &Tensor| tensor!(x[i] * x[i]), &x, ())?;
/// for _ in 0..2 {
///     let (_, slope) = square.value_and_gradient(&x, ())?;
///     tensor!(x[i] -= 0.25 * slope[i])?;
/// }
/// assert_eq!(x.as_slice::<f64>()?, [0.75, 1.0]);
/// # Ok::<(), tensorhlo::Error>(())
/// ```
pub fn prepare<F: Function<S>, S>(
    function: F,
    x: impl AsTree<F::First>,
    context: impl Context<F::Rest>,
) -> Result<Prepared<F, S>> {
    let arguments = Arguments::new(&x, &context)?;
    let programs = Programs::new(Problem::new(&function, &arguments, false)?);
    Ok(Prepared {
        function,
        programs,
        arguments: arguments.types(),
        pullback: Operator::Pullback,
        signature: PhantomData,
    })
}

/// Runs `function` at this point and keeps its residuals, so that each pullback costs the backward pass only.
pub fn prepare_same_point<F: Function<S>, S>(
    function: F,
    x: impl AsTree<F::First>,
    context: impl Context<F::Rest>,
) -> Result<SamePoint<F::First, F::Output>> {
    let mut problem = Problem::new(&function, &Arguments::new(&x, &context)?, true)?;
    // These residuals, and the bases among them, stay with the problem for every later operator.
    let pullback = problem.for_this_point(Operator::Pullback(1))?;
    let value = problem.evaluate(Operator::Value, Vec::new())?;
    let programs = Programs::new(problem);
    programs.closures.put((Operator::Pullback(1), Engine::chosen()), pullback, 0);
    Ok(SamePoint { value: programs.outcome(value).like_y(), programs, first: PhantomData })
}

impl Arguments<'_> {
    fn types(&self) -> Types {
        (
            self.all.leaves.iter().map(Operand::ty).collect(),
            self.all.lengths.to_vec(),
            Device::of_first(&self.all.leaves),
        )
    }
}

type Build = fn(&mut Problem, Operator) -> Result<Closure>;

impl Programs {
    fn new(problem: Problem) -> Self {
        Self { problem, closures: Cache::new() }
    }

    /// Building calls the user's pullbacks and runs programs. So it works on a copy of the problem, without a lock.
    fn closure(&self, operator: Operator, build: Build) -> Result<Arc<Closure>> {
        let key = (operator, Engine::chosen());
        match self.closures.get(&key) {
            Some(found) => Ok(found),
            None => Ok(self.closures.put(key, build(&mut self.problem.clone(), operator)?, 0)),
        }
    }

    fn run(
        &self,
        operator: Operator,
        build: Build,
        parameters: &[Operand],
        seeds: &[Tensor],
    ) -> Result<Outcome<'_>> {
        let operands =
            parameters.iter().map(AsOperand::as_operand).chain(seeds.iter().map(AsOperand::as_operand));
        Ok(self
            .outcome(self.closure(operator, build)?.call(&operands.collect::<Result<Vec<_>>>()?)?.into_vec()))
    }

    fn outcome(&self, tensors: Vec<Tensor>) -> Outcome<'_> {
        Outcome { tensors: tensors.into_iter(), x: &self.problem.x, y: &self.problem.y }
    }
}

impl Side {
    fn seeds<T>(&self, what: &str, seeds: &[impl AsTree<T>]) -> Result<Vec<Tensor>> {
        Ok(seeds.iter().map(|seed| self.seed(what, &Flat::of(seed)?)).collect::<Result<Vec<_>>>()?.concat())
    }
}

impl<F: Function<S>, S> Prepared<F, S> {
    /// Prepares the same function anew, for arguments of other types or shapes, or on another device.
    pub fn reprepare(&mut self, x: impl AsTree<F::First>, context: impl Context<F::Rest>) -> Result<()> {
        let arguments = Arguments::new(&x, &context)?;
        (self.programs, self.arguments) =
            (Programs::new(Problem::new(&self.function, &arguments, false)?), arguments.types());
        Ok(())
    }

    /// Works out pullbacks from one pushforward for each real number in `x`. That is slow, and an independent check.
    #[must_use]
    pub fn via_pushforwards(self) -> Self {
        Self { pullback: Operator::PullbackByPushforwards, ..self }
    }

    /// The value, and one cotangent of `x` for each of `cotangents`. They run as one batch.
    pub fn pullback(
        &self,
        x: impl AsTree<F::First>,
        cotangents: &[impl AsTree<F::Output>],
        context: impl Context<F::Rest>,
    ) -> Result<(F::Output, Vec<F::First>)> {
        let mut results = self.run(
            (self.pullback)(cotangents.len()),
            x,
            context,
            &self.programs.problem.y.seeds("cotangent", cotangents)?,
        )?;
        Ok((results.like_y(), cotangents.iter().map(|_| results.like_x()).collect()))
    }

    /// The value, and one tangent of it for each of `tangents`. They run as one batch.
    pub fn pushforward(
        &self,
        x: impl AsTree<F::First>,
        tangents: &[impl AsTree<F::First>],
        context: impl Context<F::Rest>,
    ) -> Result<(F::Output, Vec<F::Output>)> {
        let mut results = self.run(
            Operator::Pushforward(tangents.len()),
            x,
            context,
            &self.programs.problem.x.seeds("tangent", tangents)?,
        )?;
        Ok((results.like_y(), tangents.iter().map(|_| results.like_y()).collect()))
    }

    fn run(
        &self,
        operator: Operator,
        x: impl AsTree<F::First>,
        context: impl Context<F::Rest>,
        seeds: &[Tensor],
    ) -> Result<Outcome<'_>> {
        let arguments = Arguments::new(&x, &context)?;
        if arguments.types() != self.arguments {
            let [prepared, given] = [&self.arguments, &arguments.types()].map(|(types, _, device)| {
                format!(
                    "({}){}",
                    join(types, ", "),
                    device.map(|device| format!(" on {device}")).unwrap_or_default()
                )
            });
            return Err(Error::Argument(format!(
                "the function was prepared for {prepared}, but is given {given}; call `reprepare` first"
            )));
        }
        self.programs.run(operator, Problem::for_any_point, &arguments.all.leaves, seeds)
    }
}

impl<F: Function<S, Output = Tensor>, S> Prepared<F, S> {
    /// See [`value_and_gradient`](crate::value_and_gradient).
    pub fn value_and_gradient(
        &self,
        x: impl AsTree<F::First>,
        context: impl Context<F::Rest>,
    ) -> Result<(Tensor, F::First)> {
        self.run(Operator::Gradient, x, context, &[]).map(|mut results| (results.like_y(), results.like_x()))
    }

    /// See [`jacobian`](crate::jacobian).
    pub fn jacobian(
        &self,
        x: impl AsTree<F::First>,
        context: impl Context<F::Rest>,
    ) -> Result<(Tensor, F::First)> {
        self.run(Operator::Jacobian, x, context, &[])
            .map(|mut results| (results.like_y(), results.jacobians()))
    }

    /// See [`hvp`](crate::hvp).
    pub fn hvp(
        &self,
        x: impl AsTree<F::First>,
        tangent: impl AsTree<F::First>,
        context: impl Context<F::Rest>,
    ) -> Result<(Tensor, F::First, F::First)> {
        let mut results =
            self.run(Operator::Hvp, x, context, &self.programs.problem.x.seeds("tangent", &[tangent])?)?;
        Ok((results.like_y(), results.like_x(), results.like_x()))
    }
}

impl<F: Function<S, First = Tensor, Output = Tensor>, S> Prepared<F, S> {
    /// See [`hessian`](crate::hessian).
    pub fn hessian(
        &self,
        x: impl AsTree<Tensor>,
        context: impl Context<F::Rest>,
    ) -> Result<(Tensor, Tensor, Tensor)> {
        self.run(Operator::Hessian, x, context, &[])
            .map(|mut results| (results.like_y(), results.like_x(), results.jacobians()))
    }
}

impl<X: Tree, Y: Tree> SamePoint<X, Y> {
    /// The function's value.
    pub fn value(&self) -> &Y {
        &self.value
    }

    /// One cotangent of `x` for each of `cotangents`. They run as one batch.
    pub fn pullback(&self, cotangents: &[impl AsTree<Y>]) -> Result<Vec<X>> {
        let seeds = self.programs.problem.y.seeds("cotangent", cotangents)?;
        let mut results =
            self.programs.run(Operator::Pullback(cotangents.len()), Problem::for_this_point, &[], &seeds)?;
        Ok(cotangents.iter().map(|_| results.like_x()).collect())
    }

    /// One tangent of the value for each of `tangents`. They run as one batch.
    pub fn pushforward(&self, tangents: &[impl AsTree<X>]) -> Result<Vec<Y>> {
        let seeds = self.programs.problem.x.seeds("tangent", tangents)?;
        let mut results =
            self.programs.run(Operator::Pushforward(tangents.len()), Problem::for_this_point, &[], &seeds)?;
        Ok(tangents.iter().map(|_| results.like_y()).collect())
    }
}
