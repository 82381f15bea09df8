//! The user's map, on the flat vectors of a Krylov solver.

use super::vector;
use crate::role::Role;
use crate::tensor::AsOperand;
use crate::{DType, Error, Result, Tensor};

/// The user's map, and what is known of it so far.
pub(super) struct Operator<'a> {
    map: &'a mut dyn FnMut(&Tensor) -> Result<Tensor>,
    /// Has the shape and the structure of the map's arguments.
    like: Tensor,
    /// How often the map was applied.
    pub products: usize,
    /// The most that the map has stretched a vector: a lower bound on its norm.
    pub norm: f64,
    /// The machine epsilon of the coarsest type among its arguments and results.
    pub epsilon: f64,
}

impl<'a> Operator<'a> {
    /// Also returns `start` as a flat vector. Integers become `f64`, and half precision `f32`.
    pub fn new(map: &'a mut dyn FnMut(&Tensor) -> Result<Tensor>, start: &Tensor) -> Result<(Self, Tensor)> {
        let like = if start.structure().is_some() { start.clone() } else { start.to_dense()? };
        let mut operator = Self { map, like, products: 0, norm: 0.0, epsilon: 0.0 };
        let mut flat = operator.flat(start)?;
        let dtype = flat.dtype().promote(DType::F32);
        if dtype != flat.dtype() {
            flat = flat.cast(dtype)?;
        }
        operator.epsilon = vector::epsilon(&flat);
        Ok((operator, flat))
    }

    pub fn apply(&mut self, vector: &Tensor) -> Result<Tensor> {
        self.products += 1;
        let argument = self.tensor(vector)?;
        let image = (self.map)(&argument)?;
        self.epsilon = self.epsilon.max(vector::epsilon(&image));
        self.flat(&image)
    }

    /// Measures the rounding error in the image of `unit`, as the distance between `A·v` and `A·(α·v)/α`. That is
    /// about `ε‖A‖` for a dense matrix, and far less where the large entries of `A` never meet `v`.
    pub fn rounding_error(&mut self, unit: &Tensor) -> Result<f64> {
        // Any factor will do whose products are rounded.
        const FACTOR: f64 = std::f64::consts::FRAC_PI_4;
        let mut difference = self.apply(unit)?;
        let image = self.apply(&vector::scaled(FACTOR.into(), unit)?)?;
        vector::add(&mut difference, (-FACTOR.recip()).into(), &image)?;
        vector::norm(&difference)
    }

    /// A flat vector like `like`, with random elements that depend on nothing but the count of products.
    pub fn random(&self, like: &Tensor) -> Result<Tensor> {
        // Users count their seeds up from 0.
        Tensor::random(like.dtype(), like.shape(), u64::MAX - self.products as u64)?.to(like.device())
    }

    /// The tensor that a flat vector stands for.
    pub fn tensor(&self, vector: &Tensor) -> Result<Tensor> {
        match self.like.structure() {
            Some(structure) => vector.clone().in_role(&Role::Symmetric(structure.clone())).weighted(-0.5),
            None => vector.reshape(self.like.shape()),
        }
    }

    fn flat(&self, tensor: &Tensor) -> Result<Tensor> {
        if tensor.traced().is_some() {
            let advice = "solve outside the traced function; the gradient of an eigenvalue is that of `⟨v, A·v⟩` with a constant `v`";
            return Err(Error::Argument(format!(
                "a Krylov solver cannot be compiled or differentiated; {advice}"
            )));
        }
        if (tensor.structure(), tensor.shape()) != (self.like.structure(), self.like.shape()) {
            return Err(Error::Argument(format!(
                "the map must return {:?} like its argument, but returns {:?}",
                self.like.as_operand()?,
                tensor.as_operand()?
            )));
        }
        if tensor.structure().is_some() {
            Ok(tensor.weighted(0.5)?.stored().clone())
        } else {
            tensor.to_dense()?.parameters()
        }
    }
}
