//! Eigenpairs and exponentials of a linear map that is given as a function on tensors.

mod arnoldi;
mod balance;
mod dominant;
mod eigen;
mod exponential;
mod operator;
mod outliers;
mod ritz;
mod small;
mod vector;

use self::operator::Operator;
use self::ritz::Wanted;
use crate::types::c128;
use crate::{Error, Result, Tensor};

/// No solver gives up before this many products.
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
    /// 1e-12. For an eigenvalue far below that norm, the residual must also fall below `√tolerance` times the value.
    /// An offset `c·I` does not count towards the norm once it is far above the rest of the map.
    /// No solver aims below what rounding allows.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// How many vectors are kept at most; 30 by default.
    pub fn dimension(self, dimension: usize) -> Self {
        Self { dimension, ..self }
    }

    /// An eigensolver takes what this many products give for each eigenpair, converged or not, as DMRG does. Without a
    /// budget, a residual that stops falling is an error.
    ///
    /// An exponential is never returned unconverged. It fails once it has used both its budget and 10,000 products.
    /// Without a budget, it fails only if it would need over ten million.
    pub fn budget(self, products: usize) -> Self {
        Self { budget: Some(products), ..self }
    }

    /// The `count` lowest eigenpairs of a Hermitian map, with their multiplets.
    ///
    /// `start` chooses a sector: the values are those that it overlaps with. Only if its invariant subspace has fewer
    /// than `count` are they the lowest of the whole space. A random start overlaps with all.
    pub fn lowest(
        self,
        mut map: impl FnMut(&Tensor) -> Result<Tensor>,
        start: &Tensor,
        count: usize,
    ) -> Result<Eigenpairs<f64>> {
        let (mut operator, start) = Operator::new(&mut map, start)?;
        self.check()?;
        let Eigenpairs { values, vectors, residual, products } =
            eigen::eigenpairs(&self, &mut operator, Wanted::Lowest, start, count)?.pairs;
        Ok(Eigenpairs { values: values.iter().map(|value| value.re).collect(), vectors, residual, products })
    }

    /// The `count` eigenpairs of the largest magnitude, of any map. Where they are complex, `map` is given complex tensors.
    ///
    /// `start` chooses a sector, as in [`Krylov::lowest`]. A badly scaled map is balanced. It is an error if the map is
    /// so far from normal that rounding still decides the values.
    pub fn dominant(
        self,
        mut map: impl FnMut(&Tensor) -> Result<Tensor>,
        start: &Tensor,
        count: usize,
    ) -> Result<Eigenpairs<c128>> {
        let (mut operator, start) = Operator::new(&mut map, start)?;
        self.check()?;
        dominant::dominant(&self, &mut operator, start, count)
    }

    /// `exp(t·A)·start`, for any map `A`. A badly scaled map is balanced.
    pub fn exponentiate(
        self,
        mut map: impl FnMut(&Tensor) -> Result<Tensor>,
        t: impl Into<c128>,
        start: &Tensor,
    ) -> Result<Tensor> {
        let (mut operator, start) = Operator::new(&mut map, start)?;
        self.check()?;
        let t = t.into();
        if !t.is_finite() {
            return Err(Error::Argument(format!("the time of an exponential must be finite, but is {t}")));
        }
        exponential::exponentiate(&self, &mut operator, t, start)
    }

    fn check(&self) -> Result<()> {
        if self.tolerance.is_nan() || self.tolerance < 0.0 || self.dimension < 4 || self.budget == Some(0) {
            return Err(Error::Argument(format!(
                "a solver needs a tolerance from 0, a dimension from 4 and a budget from 1 on, unlike {self:?}"
            )));
        }
        Ok(())
    }

    /// The tolerance, as far as the precision of `operator` allows it.
    fn tolerance_for(&self, operator: &Operator) -> f64 {
        self.tolerance.max(4.0 * operator.epsilon)
    }
}
