//! Derivatives of Rust functions, taken once. The function may read its tensors' numbers and branch on them.

use super::problem::{Arguments, Operator, Problem, Side};
use crate::Result;
use crate::tensor::Tensor;
use crate::trace::{AsTree, Flat, Function, Parts, Tree};

/// The arguments after the first, which are not differentiated: one, or a tuple.
pub struct Constant<T>(pub T);

/// What a function takes after its first argument: `()` or a [`Constant`].
#[diagnostic::on_unimplemented(
    note = "pass `()` if the function has one parameter, and else `Constant(…)` with the others"
)]
pub trait Context<Rest> {
    #[doc(hidden)]
    fn append<'a>(&'a self, flat: &mut Flat<'a>) -> Result<()>;
}

impl Context<()> for () {
    fn append(&self, _: &mut Flat) -> Result<()> {
        Ok(())
    }
}

impl<Rest, T: AsTree<Rest>> Context<Rest> for Constant<T> {
    fn append<'a>(&'a self, flat: &mut Flat<'a>) -> Result<()> {
        self.0.flatten(flat)
    }
}

impl<'a> Arguments<'a> {
    pub fn new<X, Rest>(x: &'a impl AsTree<X>, context: &'a impl Context<Rest>) -> Result<Self> {
        let mut all = Flat::of(x)?;
        let (x_leaves, x_vectors) = (all.leaves.len(), all.lengths.len());
        context.append(&mut all)?;
        Ok(Self { all, x_leaves, x_vectors })
    }
}

/// The results of an operator, to be taken one tree after another.
pub(super) struct Outcome<'a> {
    pub tensors: std::vec::IntoIter<Tensor>,
    pub x: &'a Side,
    pub y: &'a Side,
}

impl Outcome<'_> {
    pub fn like_x<T: Tree>(&mut self) -> T {
        self.like(self.x)
    }

    pub fn like_y<T: Tree>(&mut self) -> T {
        self.like(self.y)
    }

    /// A dense tensor for each of `x`.
    pub fn jacobians<T: Tree>(&mut self) -> T {
        Parts::build(&mut self.tensors, &self.x.lengths)
    }

    fn like<T: Tree>(&mut self, side: &Side) -> T {
        Parts::build(
            side.roles.iter().zip(&mut self.tensors).map(|(role, stored)| stored.in_role(role)),
            &side.lengths,
        )
    }
}

impl Problem {
    fn once(&mut self, operator: Operator, seeds: Vec<Tensor>) -> Result<Outcome<'_>> {
        Ok(Outcome { tensors: self.evaluate(operator, seeds)?.into_iter(), x: &self.x, y: &self.y })
    }
}

/// The value of a scalar function, and its gradient with respect to the first argument.
///
/// The gradient points uphill, so `x - η·gradient` descends: that of |z|² at 1+2i is 2+4i. Of a complex value,
/// it is the gradient of the real part.
///
/// ```
/// use tensorhlo::{Constant, Tensor, ndarray::array, tensor, value_and_gradient};
///
/// let energy = |x: &Tensor, h: &Tensor| tensor!(x[i] * h[i, j] * x[j]);
/// let (e, dx) = value_and_gradient(energy, array![1.0, 2.0], Constant(array![[1.0, 0.0], [0.0, 3.0]]))?;
/// assert_eq!((e.item::<f64>()?, dx.as_slice::<f64>()?), (13.0, &[2.0, 12.0][..]));
/// # Ok::<(), tensorhlo::Error>(())
/// ```
pub fn value_and_gradient<F: Function<S, Output = Tensor>, S>(
    function: F,
    x: impl AsTree<F::First>,
    context: impl Context<F::Rest>,
) -> Result<(Tensor, F::First)> {
    let mut problem = Problem::new(&function, &Arguments::new(&x, &context)?, true)?;
    problem.once(Operator::Gradient, Vec::new()).map(|mut results| (results.like_y(), results.like_x()))
}

/// The gradient alone; see [`value_and_gradient`].
pub fn gradient<F: Function<S, Output = Tensor>, S>(
    function: F,
    x: impl AsTree<F::First>,
    context: impl Context<F::Rest>,
) -> Result<F::First> {
    let mut problem = Problem::new(&function, &Arguments::new(&x, &context)?, true)?;
    Ok(problem.once(Operator::GradientAlone, Vec::new())?.like_x())
}

/// The value, and the cotangent of `x` for this `cotangent` of the value: reverse mode, or `J†·ȳ`.
pub fn pullback<F: Function<S>, S>(
    function: F,
    x: impl AsTree<F::First>,
    cotangent: impl AsTree<F::Output>,
    context: impl Context<F::Rest>,
) -> Result<(F::Output, F::First)> {
    let mut problem = Problem::new(&function, &Arguments::new(&x, &context)?, true)?;
    let seeds = problem.y.seed("cotangent", &Flat::of(&cotangent)?)?;
    problem.once(Operator::Pullback(1), seeds).map(|mut results| (results.like_y(), results.like_x()))
}

/// The value, and its tangent for this `tangent` of `x`: forward mode, or `J·ẋ`.
pub fn pushforward<F: Function<S>, S>(
    function: F,
    x: impl AsTree<F::First>,
    tangent: impl AsTree<F::First>,
    context: impl Context<F::Rest>,
) -> Result<(F::Output, F::Output)> {
    let mut problem = Problem::new(&function, &Arguments::new(&x, &context)?, true)?;
    let seeds = problem.x.seed("tangent", &Flat::of(&tangent)?)?;
    problem.once(Operator::Pushforward(1), seeds).map(|mut results| (results.like_y(), results.like_y()))
}

/// The value, and for each tensor in `x` the Jacobian: it has the axes of the value, then those of that tensor.
///
/// For a complex tensor, a last axis of size 2 holds the derivatives by its real and by its imaginary part. The
/// first of those is the complex derivative if the function is holomorphic. A diagonal or symmetric tensor has one
/// axis here, that of its [parameters](Tensor::parameters).
pub fn jacobian<F: Function<S, Output = Tensor>, S>(
    function: F,
    x: impl AsTree<F::First>,
    context: impl Context<F::Rest>,
) -> Result<(Tensor, F::First)> {
    let mut problem = Problem::new(&function, &Arguments::new(&x, &context)?, true)?;
    problem.once(Operator::Jacobian, Vec::new()).map(|mut results| (results.like_y(), results.jacobians()))
}

/// The value of a scalar function, its gradient, and the product of its Hessian with `tangent`.
pub fn hvp<F: Function<S, Output = Tensor>, S>(
    function: F,
    x: impl AsTree<F::First>,
    tangent: impl AsTree<F::First>,
    context: impl Context<F::Rest>,
) -> Result<(Tensor, F::First, F::First)> {
    let mut problem = Problem::new(&function, &Arguments::new(&x, &context)?, true)?;
    let seeds = problem.x.seed("tangent", &Flat::of(&tangent)?)?;
    problem
        .once(Operator::Hvp, seeds)
        .map(|mut results| (results.like_y(), results.like_x(), results.like_x()))
}

/// The value of a scalar function of one tensor, its gradient, and the [`jacobian`] of that gradient.
pub fn hessian<F: Function<S, First = Tensor, Output = Tensor>, S>(
    function: F,
    x: impl AsTree<Tensor>,
    context: impl Context<F::Rest>,
) -> Result<(Tensor, Tensor, Tensor)> {
    let mut problem = Problem::new(&function, &Arguments::new(&x, &context)?, true)?;
    problem
        .once(Operator::Hessian, Vec::new())
        .map(|mut results| (results.like_y(), results.like_x(), results.jacobians()))
}
