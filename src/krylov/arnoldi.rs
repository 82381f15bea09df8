//! An orthonormal basis of a Krylov space.
//!
//! Its vectors are flat, and scaled so that the plain inner product is that of the tensors. Their programs then
//! depend on nothing but their length.

use super::small::Small;
use crate::role::Role;
use crate::tensor::AsOperand;
use crate::types::{Kind, Number, c128};
use crate::{Error, Result, Tensor, tensor};

/// The user's map, on flat vectors.
pub(super) struct Operator<'a> {
    map: &'a mut dyn FnMut(&Tensor) -> Result<Tensor>,
    like: Tensor,
    pub products: usize,
    /// The most that it has stretched a vector.
    pub size: f64,
}

/// `A·basis[..m] = basis·matrix`
pub(super) struct Arnoldi {
    /// It has `m` vectors if their span is invariant, and else one more.
    pub basis: Vec<Tensor>,
    pub matrix: Small,
}

pub(super) fn epsilon(like: &Tensor) -> f64 {
    crate::ir::scalar(like.dtype()).map_or(f64::EPSILON, |scalar| scalar.epsilon())
}

impl<'a> Operator<'a> {
    /// With `start` as a flat vector.
    pub fn new(map: &'a mut dyn FnMut(&Tensor) -> Result<Tensor>, start: &Tensor) -> Result<(Self, Tensor)> {
        let like = if start.structure().is_some() { start.clone() } else { start.to_dense()? };
        let operator = Self { map, like, products: 0, size: 0.0 };
        let vector = operator.flat(start)?;
        Ok((
            operator,
            if vector.dtype().kind() == Kind::Integer { vector.cast(crate::DType::F64)? } else { vector },
        ))
    }

    pub fn apply(&mut self, vector: &Tensor) -> Result<Tensor> {
        self.products += 1;
        let argument = self.tensor(vector)?;
        let image = (self.map)(&argument)?;
        self.flat(&image)
    }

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

pub(super) fn inner(a: &Tensor, b: &Tensor) -> Result<c128> {
    tensor!(conj(a[i]) * b[i])?.item()
}

fn norm(vector: &Tensor) -> Result<f64> {
    let (square, least) = (inner(vector, vector)?.re, epsilon(vector).powi(4));
    // Near the ends of the range, squares are lost.
    let size =
        if (least..least.recip()).contains(&square) { square.sqrt() } else { vector.norm()?.item()? };
    if size.is_finite() {
        Ok(size)
    } else {
        Err(Error::Argument("a Krylov solver has met NaN or an infinite number".into()))
    }
}

/// A real weight leaves a real vector real.
fn number(weight: c128) -> Number {
    if weight.im == 0.0 { Number::Real(weight.re) } else { Number::Complex(weight) }
}

fn add(sum: &mut Tensor, weight: c128, vector: &Tensor) -> Result<()> {
    let weight = number(weight);
    let dtype = sum.dtype().promote(vector.dtype()).raise(weight.dtype().kind());
    if dtype != sum.dtype() {
        *sum = sum.cast(dtype)?;
    }
    tensor!(sum[i] += weight * vector[i])
}

fn scaled(weight: c128, vector: &Tensor) -> Result<Tensor> {
    let weight = number(weight);
    tensor!([i] := weight * vector[i])
}

/// Of the first of `vectors`, at least one.
pub(super) fn combination(vectors: &[Tensor], weights: impl IntoIterator<Item = c128>) -> Result<Tensor> {
    let mut terms = vectors.iter().zip(weights);
    let mut sum = terms.next().map(|(vector, weight)| scaled(weight, vector)).expect("there is one")?;
    terms.try_for_each(|(vector, weight)| add(&mut sum, weight, vector)).map(|()| sum)
}

/// Takes the `basis` out of `vector`. Returns the overlaps, and the norm of what is left.
fn orthogonalize(vector: &mut Tensor, basis: &[&Tensor]) -> Result<(Vec<c128>, f64)> {
    let (mut overlaps, mut left) = (vec![c128::ZERO; basis.len()], 0.0);
    // The last two hold most of it. A pass over all that takes away much leaves errors, and is repeated.
    for pass in 0..3 {
        let mut taken = 0f64;
        for (overlap, own) in
            overlaps.iter_mut().zip(basis).rev().take(if pass == 0 { 2 } else { usize::MAX })
        {
            let more = inner(own, vector)?;
            add(vector, -more, own)?;
            (*overlap, taken) = (*overlap + more, taken.hypot(more.norm()));
        }
        left = if pass > 0 { norm(vector)? } else { 0.0 };
        if pass > 0 && left > taken {
            break;
        }
    }
    Ok((overlaps, left))
}

impl Arnoldi {
    /// The space of what `start` has beside `locked`, unless that is 0; and the length of that.
    pub fn new(mut start: Tensor, locked: &[Tensor]) -> Result<(Option<Self>, f64)> {
        let (_, length) = orthogonalize(&mut start, &Vec::from_iter(locked))?;
        let first = (length > 0.0).then(|| scaled(length.recip().into(), &start)).transpose()?;
        Ok((first.map(|first| Self { basis: vec![first], matrix: Small::default() }), length))
    }

    pub fn len(&self) -> usize {
        self.matrix.columns.len()
    }

    pub fn is_invariant(&self) -> bool {
        self.basis.len() == self.len()
    }

    /// One more product, of which the part along `locked` is dropped.
    pub fn extend(&mut self, operator: &mut Operator, locked: &[Tensor]) -> Result<()> {
        let mut image = operator.apply(&self.basis[self.len()])?;
        let (mut column, left) =
            orthogonalize(&mut image, &Vec::from_iter(locked.iter().chain(&self.basis)))?;
        let size = column.iter().fold(left, |size, overlap| size.hypot(overlap.norm()));
        operator.size = operator.size.max(size);
        if left > epsilon(&image) * size && locked.len() + self.basis.len() < image.shape()[0] {
            self.basis.push(scaled(left.recip().into(), &image)?);
            column.push(left.into());
        }
        self.matrix.columns.push(column.split_off(locked.len()));
        Ok(())
    }

    /// Keeps the invariant subspace of the matrix that the orthonormal columns `span` give.
    pub fn restart(&mut self, span: &Small) -> Result<()> {
        let kept = span.columns.iter().map(|weights| combination(&self.basis, weights.iter().copied()));
        self.basis = kept.chain([Ok(self.basis[self.len()].clone())]).collect::<Result<_>>()?;
        self.matrix = self.matrix.within(span);
        Ok(())
    }
}
