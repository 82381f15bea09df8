//! A traced function, and the program of each operator on it.

use super::batch;
use crate::ir::{Builder, Factor, Op, Value, Window};
use crate::role::Role;
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::trace::{Activity, Closure, Flat, Function, Recording};
use crate::types::{Dims, Kind, Number, Type, c128, join};
use crate::{Engine, Error, Result};

/// What to compute. The results of each are the function's own, and then those named here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operator {
    Value,
    Gradient,
    /// Without the value, which may then never be computed.
    GradientAlone,
    /// The cotangents of `x`, for this many cotangents of `y`.
    Pullback(usize),
    /// The same, worked out from the pushforward of each basis vector.
    PullbackByPushforwards(usize),
    Pushforward(usize),
    Jacobian,
    /// The gradient and its tangent.
    Hvp,
    /// The gradient and its Jacobian.
    Hessian,
}

#[derive(Clone)]
pub(super) struct Problem {
    pub recording: Recording,
    /// `x`, then the context.
    pub parameters: Vec<Value>,
    pub x: Side,
    pub y: Side,
}

/// The leaves of a tree, and the lengths of its vectors.
#[derive(Clone)]
pub(super) struct Side {
    pub values: Vec<Value>,
    /// Of what is stored.
    pub types: Vec<Type>,
    pub roles: Vec<Role>,
    pub lengths: Vec<usize>,
}

/// The point at which a function is differentiated.
pub(super) struct Arguments<'a> {
    /// `x`, then the context.
    pub all: Flat<'a>,
    pub x_leaves: usize,
    pub x_vectors: usize,
}

impl Side {
    fn new(builder: &Builder, values: &[Value], roles: &[Role], lengths: &[usize]) -> Self {
        Self {
            values: values.into(),
            types: values.iter().map(|value| builder.ty(*value).clone()).collect(),
            roles: roles.into(),
            lengths: lengths.into(),
        }
    }

    /// The leaves of a tangent or cotangent for this side, as it would store them.
    pub fn seed(&self, what: &str, seed: &Flat) -> Result<Vec<Tensor>> {
        let whole = Vec::from_iter(self.types.iter().zip(&self.roles).map(|(ty, role)| role.whole(ty)));
        let fits = |((leaf, ty), role): ((&Operand, &Type), &Role)| {
            let (dtype, shape, own) = leaf.signature();
            dtype.kind() <= ty.dtype.kind() && shape == ty.shape() && own.structure() == role.structure()
        };
        if *seed.lengths != *self.lengths || !seed.leaves.iter().zip(&whole).zip(&self.roles).all(fits) {
            let given = join(seed.leaves.iter().map(|leaf| format!("{leaf:?}")), ", ");
            return Err(Error::Argument(format!(
                "the {what} must be {}, but is {given}",
                join(
                    whole.iter().zip(&self.roles).map(|(ty, role)| role.operand_type(ty.dtype, &ty.shape)),
                    ", "
                )
            )));
        }
        let cast = |((leaf, ty), role): ((&Operand, &Type), &Role)| {
            leaf.to_tensor()?
                .stored_as(role)
                .and_then(|x| if x.ty() == ty { Ok(x) } else { x.cast(ty.dtype) })
        };
        seed.leaves.iter().zip(&self.types).zip(&self.roles).map(cast).collect()
    }
}

impl Problem {
    /// With `at_point`, the function may read the numbers of its arguments, so the trace holds only there.
    pub fn new<F: Function<S>, S>(function: &F, arguments: &Arguments, at_point: bool) -> Result<Self> {
        let mut recording = Recording::default();
        recording.builder.differentiates = true;
        let parameters = recording.parameters(&arguments.all.leaves)?;
        for (parameter, leaf) in parameters.iter().zip(&arguments.all.leaves).filter(|_| at_point) {
            recording.give(*parameter, leaf.to_tensor()?.stored().clone());
        }
        let x = Side::new(
            &recording.builder,
            &parameters[..arguments.x_leaves],
            &arguments.all.roles()[..arguments.x_leaves],
            &arguments.all.lengths[..arguments.x_vectors],
        );
        if let Some(ty) = x.types.iter().find(|ty| ty.dtype.kind() == Kind::Integer) {
            return Err(Error::Argument(format!(
                "there is no derivative with respect to integers, such as {ty}"
            )));
        }
        recording.activity = Activity::of(&x.values);
        let (y, roles, lengths) = recording.apply(function, &parameters, &arguments.all)?;
        recording.analyze_invariance(&y);
        let y = Side::new(&recording.builder, &y, &roles, &lengths);
        Ok(Self { recording, parameters, x, y })
    }

    /// Runs `operator` once, at the point of the trace.
    pub fn evaluate(&mut self, operator: Operator, seeds: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let operands = Operand::all(seeds.iter().map(AsOperand::as_operand))?;
        Engine::check_devices(self.recording.device, &operands, |_| "a tangent or cotangent".into())?;
        drop(operands);
        let inputs = self.seed_inputs(operator);
        inputs.iter().zip(seeds).for_each(|(input, seed)| self.recording.give(*input, seed));
        let results = self.results(operator, &inputs)?;
        Ok(self.recording.closure(&[], &results)?.call(&[])?.into_vec())
    }

    /// The program from the parameters and seeds to the results.
    pub fn for_any_point(&mut self, operator: Operator) -> Result<Closure> {
        let seeds = self.seed_inputs(operator);
        let results = self.results(operator, &seeds)?;
        self.recording.closure(&[&self.parameters[..], &seeds].concat(), &results)
    }

    /// The program from the seeds to the derivatives. What does not depend on the seeds is computed now, and kept.
    pub fn for_this_point(&mut self, operator: Operator) -> Result<Closure> {
        let seeds = self.seed_inputs(operator);
        let results = self.results(operator, &seeds)?;
        self.recording.keep_all_but(&seeds, &results)?;
        self.recording.closure(&seeds, &results[self.y.values.len()..])
    }

    fn seed_inputs(&mut self, operator: Operator) -> Vec<Value> {
        self.recording.unknowns_like(&match operator {
            Operator::Pullback(count) | Operator::PullbackByPushforwards(count) => {
                self.y.values.repeat(count)
            }
            Operator::Pushforward(count) => self.x.values.repeat(count),
            Operator::Hvp => self.x.values.clone(),
            Operator::Value
            | Operator::Gradient
            | Operator::GradientAlone
            | Operator::Jacobian
            | Operator::Hessian => Vec::new(),
        })
    }

    fn results(&mut self, operator: Operator, seeds: &[Value]) -> Result<Vec<Value>> {
        let (r, x, y) = (&mut self.recording, &self.x.values[..], &self.y.values[..]);
        // A user's pullback runs in here. Only a second derivative differentiates what it does.
        r.activity =
            Activity::of(if matches!(operator, Operator::Hvp | Operator::Hessian) { x } else { &[] });
        let roles = [&self.x.roles[..], &self.y.roles[..]];
        let gradient = |r: &mut Recording| r.in_roles(roles, &[], |r, _| r.gradient(x, &self.y));
        let derivatives = match operator {
            Operator::Value => Vec::new(),
            Operator::Gradient | Operator::GradientAlone => gradient(r)?,
            Operator::Pullback(count) => r.each(y, seeds, count, |r, seeds| {
                r.in_roles(roles, seeds, |r, seeds| r.pull_back(x, y, seeds))
            })?,
            Operator::PullbackByPushforwards(count) => r.each(y, seeds, count, |r, seeds| {
                r.in_roles(roles, seeds, |r, seeds| r.pull_back_by_pushforwards(x, y, seeds))
            })?,
            Operator::Pushforward(count) => {
                r.each(x, seeds, count, |r, seeds| r.push_forward(x, seeds, y))?
            }
            Operator::Jacobian => x.iter().map(|x| r.jacobian(*x, y[0])).collect::<Result<_>>()?,
            Operator::Hvp => {
                let gradient = gradient(r)?;
                [&gradient[..], &r.push_forward(x, seeds, &gradient)?].concat()
            }
            Operator::Hessian => {
                let gradient = gradient(r)?[0];
                vec![gradient, r.jacobian(x[0], gradient)?]
            }
        };
        let derivatives = r.marked_invariant(derivatives);
        Ok(if operator == Operator::GradientAlone { derivatives } else { [y, &derivatives].concat() })
    }
}

impl Recording {
    fn gradient(&mut self, x: &[Value], side: &Side) -> Result<Vec<Value>> {
        let (y, ty) = (side.values[0], side.roles[0].whole(&side.types[0]));
        if ty.rank() > 0 {
            return Err(Error::Argument(format!(
                "a gradient needs a scalar function, but this one returns {ty}; use `pullback` or `jacobian`"
            )));
        }
        let one = self.builder.filled_like(Number::ONE, y);
        self.pull_back(x, &[y], &[one])
    }

    /// Applies `linear` to `count` lists of values like `like`, as one batch.
    fn each(
        &mut self,
        like: &[Value],
        seeds: &[Value],
        count: usize,
        linear: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        if count <= 1 {
            return if count == 1 { linear(self, seeds) } else { Ok(Vec::new()) };
        }
        let unknowns = self.unknowns_like(like);
        let (results, builder) = (linear(self, &unknowns)?, &mut self.builder);
        let stack =
            |leaf: usize| stack(builder, &Vec::from_iter(seeds[leaf..].iter().step_by(like.len()).copied()));
        let stacks: Vec<Value> = (0..like.len()).map(stack).collect();
        let stacks = batch::run(builder, &unknowns, &stacks, count, &results);
        Ok((0..count)
            .flat_map(|i| stacks.iter().map(move |stack| (i, *stack)))
            .map(|(i, stack)| row(builder, stack, i))
            .collect())
    }

    /// The tangents of `y` along each basis vector of `x`, stacked: for real steps, then for imaginary ones.
    fn columns(&mut self, x: Value, y: &[Value]) -> Result<Vec<(Number, Vec<Value>)>> {
        let (ty, unknown) = (self.builder.ty(x).clone(), self.unknowns_like(&[x]));
        let tangents = self.push_forward(&[x], &unknown, y)?;
        let units = [Number::ONE, Number::Complex(c128::I)].into_iter().filter(|unit| ty.dtype.holds(*unit));
        let columns = |unit| {
            let basis = basis(&mut self.builder, &ty, unit);
            (unit, batch::run(&mut self.builder, &unknown, &[basis], ty.len(), &tangents))
        };
        Ok(units.map(columns).collect())
    }

    /// `Re⟨J·e, ȳ⟩ + i·Re⟨J·ie, ȳ⟩` for each basis vector `e`.
    fn pull_back_by_pushforwards(
        &mut self,
        x: &[Value],
        y: &[Value],
        cotangents: &[Value],
    ) -> Result<Vec<Value>> {
        let mut results = Vec::new();
        for &x in x {
            let (columns, ty, builder) = (self.columns(x, y)?, self.builder.ty(x).clone(), &mut self.builder);
            let mut parts = vec![(Number::ONE, builder.constant(Number::ZERO, ty.flat()))];
            for (unit, stacks) in columns {
                for (stack, cotangent) in stacks.into_iter().zip(cotangents) {
                    let stack = Factor { conj: true, ..builder.plain(stack) };
                    let cotangent =
                        Factor { value: *cotangent, labels: stack.labels[1..].into(), conj: false };
                    let overlap = builder.contract([stack, cotangent], &[0]);
                    let real = builder.convert(overlap, ty.dtype.real());
                    parts.push((unit, builder.convert(real, ty.dtype)));
                }
            }
            let sum = builder.combine(&parts);
            results.push(builder.reshape(sum, &ty.shape));
        }
        Ok(results)
    }

    /// The axes of `y`, then those of `x`, then, if `x` is complex, one for real and imaginary steps.
    fn jacobian(&mut self, x: Value, y: Value) -> Result<Value> {
        let [from, to] = [x, y].map(|value| self.builder.ty(value).clone());
        from.check_size().and(to.check_size())?;
        let mut shape = [&to.shape[..], &from.shape].concat();
        shape.extend(from.dtype.is_complex().then_some(2));
        let matrix = if to.len() < from.len() && !from.dtype.is_complex() && to.dtype.kind() == Kind::Real {
            let unknown = self.unknowns_like(&[y]);
            let (row, basis) =
                (self.pull_back(&[x], &[y], &unknown)?, basis(&mut self.builder, &to, Number::ONE));
            let rows = batch::run(&mut self.builder, &unknown, &[basis], to.len(), &row)[0];
            self.builder.convert(rows, to.dtype)
        } else {
            let columns: Vec<Value> =
                self.columns(x, &[y])?.into_iter().map(|(_, stacks)| stacks[0]).collect();
            let value = stack(&mut self.builder, &columns);
            let labels = [to.rank() + 1, to.rank()].into_iter().chain(0..to.rank()).collect();
            self.builder.sum(vec![Factor { value, labels, conj: false }.into()])
        };
        Ok(self.builder.reshape(matrix, &shape))
    }
}

/// A stack of all basis vectors of the tensors of type `ty`, times `unit`.
fn basis(builder: &mut Builder, ty: &Type, unit: Number) -> Value {
    let unit = Factor::plain(builder.constant(unit, Type::new(ty.dtype, &[])), 0);
    let identity = builder.embed(unit, &[0, 0], &[ty.len(); 2]).value;
    builder.reshape(identity, &[&[ty.len()], &ty.shape[..]].concat())
}

fn stack(builder: &mut Builder, values: &[Value]) -> Value {
    let ty = builder.ty(values[0]).clone();
    let shape = |count: usize| [&[count], &ty.shape[..]].concat();
    match Vec::from_iter(values.iter().map(|value| builder.reshape(*value, &shape(1)))) {
        only if only.len() == 1 => only[0],
        rows => builder.push(Op::Concatenate(rows, 0), Type::new(ty.dtype, &shape(values.len()))),
    }
}

fn row(builder: &mut Builder, stack: Value, i: usize) -> Value {
    let mut ty = builder.ty(stack).clone();
    let mut start = Dims::from_elem(0, ty.rank());
    (ty.shape[0], start[0]) = (1, i);
    let row = builder.push(Op::Slice(stack, Window::at(start)), ty.clone());
    builder.reshape(row, &ty.shape[1..])
}
