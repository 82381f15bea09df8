//! Eigenpairs and exponentials of a linear map that is given as a function on tensors.

mod arnoldi;
mod small;

use self::arnoldi::{Arnoldi, Operator, combination};
use self::small::Small;
use crate::types::c128;
use crate::{Error, Result, Tensor};

/// Without a budget, this many products are taken for a failure.
const PATIENCE: usize = 10_000;

/// Krylov solvers, for dense and symmetric tensors. They read numbers, so they cannot be traced or differentiated.
///
/// ```
/// use tensorhlo::{Krylov, Tensor, ndarray::array, tensor};
///
/// let h = array![[2.0, 1.0], [1.0, 2.0]];
/// let found = Krylov::default().lowest(|x| tensor!([i] := h[i, j] * x[j]), &Tensor::new(array![1.0, 0.0])?, 1)?;
/// assert!((found.values[0] - 1.0).abs() < 1e-14);
/// # Ok::<(), tensorhlo::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Krylov {
    tolerance: f64,
    dimension: usize,
    budget: Option<usize>,
}

/// What an eigensolver has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Eigenpairs<T> {
    /// In the order that was asked for.
    pub values: Vec<T>,
    /// Of norm 1.
    pub vectors: Vec<Tensor>,
    /// The largest estimate of `‖A·v - λ·v‖`.
    pub residual: f64,
    /// How often the map was applied.
    pub products: usize,
}

impl Default for Krylov {
    fn default() -> Self {
        Self { tolerance: 1e-12, dimension: 30, budget: None }
    }
}

impl Krylov {
    /// The residual to reach, relative to the norm of the map; for an exponential, the relative error. The default is
    /// 1e-12, and none is taken below what rounding allows.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// How many vectors are kept at most; 30 by default.
    pub fn dimension(self, dimension: usize) -> Self {
        Self { dimension, ..self }
    }

    /// Takes what this many products give for each eigenpair, converged or not, as DMRG does. Without a budget, a
    /// failure to converge is an error.
    pub fn budget(self, products: usize) -> Self {
        Self { budget: Some(products), ..self }
    }

    /// The `count` lowest eigenpairs of a Hermitian map. The first is the lowest that `start` overlaps with.
    pub fn lowest(
        self,
        map: impl FnMut(&Tensor) -> Result<Tensor>,
        start: &Tensor,
        count: usize,
    ) -> Result<Eigenpairs<f64>> {
        let Eigenpairs { values, vectors, residual, products } = self.eigenpairs(map, start, count, true)?;
        Ok(Eigenpairs { values: values.iter().map(|value| value.re).collect(), vectors, residual, products })
    }

    /// The `count` eigenpairs of the largest magnitude, of any map. Where they are complex, `map` is given complex tensors.
    pub fn dominant(
        self,
        map: impl FnMut(&Tensor) -> Result<Tensor>,
        start: &Tensor,
        count: usize,
    ) -> Result<Eigenpairs<c128>> {
        self.eigenpairs(map, start, count, false)
    }

    /// `exp(t·A)·start`, for any map `A`.
    pub fn exponentiate(
        self,
        mut map: impl FnMut(&Tensor) -> Result<Tensor>,
        t: impl Into<c128>,
        start: &Tensor,
    ) -> Result<Tensor> {
        let (mut operator, mut vector) = Operator::new(&mut map, start)?;
        let (t, tolerance, mut left, mut share) = (t.into(), self.checked_tolerance(start)?, 1.0, 1f64);
        if !t.is_finite() {
            return Err(Error::Argument(format!("the time of an exponential must be finite, but is {t}")));
        }
        while left > 0.0 {
            let (Some(mut space), length) = Arnoldi::new(vector.clone(), &[])? else { break };
            let weights = loop {
                let is_full = space.len() >= self.dimension;
                if is_full {
                    share /= 2.0
                } else {
                    space.extend(&mut operator, &[])?
                }
                let step = if space.is_invariant() { left } else { share.min(left) };
                // The last entry is the first that the space leaves out.
                let column = space.matrix.exponential(t * step).map(|matrix| matrix.column(0));
                let size =
                    |weights: &[c128]| weights.iter().fold(0.0, |sum, weight| weight.norm().hypot(sum));
                match column {
                    Ok(mut weights) if size(&weights[space.len()..]) <= tolerance * step * size(&weights) => {
                        (left, share) = (left - step, 2.0 * step);
                        weights.truncate(space.len());
                        break weights;
                    }
                    Err(fault) if space.is_invariant() || share < f64::EPSILON => return Err(fault),
                    _ if operator.products > PATIENCE || share < f64::EPSILON => {
                        return Err(diverges("the exponential", &operator));
                    }
                    _ => {}
                }
            };
            vector = combination(&space.basis, weights.iter().map(|weight| weight * length))?;
        }
        operator.tensor(&vector)
    }

    fn checked_tolerance(&self, start: &Tensor) -> Result<f64> {
        if self.tolerance.is_nan() || self.tolerance < 0.0 || self.dimension < 4 || self.budget == Some(0) {
            return Err(Error::Argument(format!(
                "a solver needs a tolerance from 0, a dimension from 4 and a budget from 1 on, unlike {self:?}"
            )));
        }
        Ok(self.tolerance.max(4.0 * arnoldi::epsilon(start)))
    }

    /// One Krylov space holds one vector of a multiplet. So each pair has its own, beside the vectors found before.
    fn eigenpairs(
        self,
        mut map: impl FnMut(&Tensor) -> Result<Tensor>,
        start: &Tensor,
        count: usize,
        is_hermitian: bool,
    ) -> Result<Eigenpairs<c128>> {
        let ((mut operator, first), tolerance) =
            (Operator::new(&mut map, start)?, self.checked_tolerance(start)?);
        if count > first.shape()[0] {
            return Err(Error::Argument(format!(
                "a space of dimension {} has no {count} eigenpairs",
                first.shape()[0]
            )));
        }
        let (mut vectors, mut values, mut residual) = (Vec::new(), Vec::new(), 0f64);
        for number in 0..count {
            let guess = if number == 0 {
                first.clone()
            } else {
                Tensor::random(first.dtype(), first.shape(), u64::MAX - number as u64)?.to(first.device())?
            };
            let mut space = Arnoldi::new(guess, &vectors)?
                .0
                .ok_or_else(|| Error::Argument("an eigensolver cannot start from 0".into()))?;
            for products in 1.. {
                space.extend(&mut operator, &vectors)?;
                let (ritz, turn) = space.matrix.eigenpairs(is_hermitian)?;
                let left_over = space.matrix.left_over(&turn.column(0));
                if left_over <= tolerance * operator.size
                    || space.is_invariant()
                    || Some(products) == self.budget
                {
                    vectors.push(combination(&space.basis, turn.column(0))?);
                    values.push(ritz[0]);
                    residual = residual.max(left_over);
                    break;
                } else if products >= PATIENCE && self.budget.is_none() {
                    return Err(diverges(
                        &format!("an eigenpair, at a residual of {left_over:.1e},"),
                        &operator,
                    ));
                } else if space.len() >= self.dimension {
                    space.restart(&space.matrix.span(&ritz, &turn, self.dimension / 2)?)?;
                }
            }
        }
        if count > 1 {
            let turn;
            (values, turn) = Small::projection(&mut operator, &vectors)?.eigenpairs(is_hermitian)?;
            vectors = (0..count).map(|k| combination(&vectors, turn.column(k))).collect::<Result<_>>()?;
        }
        let vectors = vectors.iter().map(|vector| operator.tensor(vector)).collect::<Result<_>>()?;
        Ok(Eigenpairs { values, vectors, residual, products: operator.products })
    }
}

fn diverges(what: &str, operator: &Operator) -> Error {
    Error::Execution(format!(
        "{what} has not converged after {} products; try a larger `dimension` or `tolerance`",
        operator.products
    ))
}
