//! An orthonormal basis of a Krylov space.

use super::operator::Operator;
use super::small::Small;
use super::vector::{self, Projection};
use crate::types::c128;
use crate::{Result, Tensor, tensor};

/// The Arnoldi relation `A·basis[..m] = basis·matrix`, for a space of dimension `m`.
pub(super) struct Arnoldi {
    /// It has `m` vectors if their span is invariant, and else one more.
    pub basis: Vec<Tensor>,
    pub matrix: Small,
    /// The largest norm that a column of the matrix has had.
    pub norm: f64,
}

impl Arnoldi {
    /// The space of dimension 0 that will grow from the vector `unit`.
    pub fn new(unit: Tensor) -> Self {
        Self { basis: vec![unit], matrix: Small::default(), norm: 0.0 }
    }

    pub fn len(&self) -> usize {
        self.matrix.columns.len()
    }

    pub fn is_invariant(&self) -> bool {
        self.basis.len() == self.len()
    }

    /// One more product, of which the part along the orthonormal vectors `locked` is dropped.
    pub fn extend(&mut self, operator: &mut Operator, locked: &[Tensor]) -> Result<()> {
        let mut image = operator.apply(&self.basis[self.len()])?;
        let known = Vec::from_iter(locked.iter().chain(&self.basis));
        let Projection { mut overlaps, remainder } = vector::orthogonalize(&mut image, &known)?;
        let stretch = vector::norm_of(&overlaps).hypot(remainder);
        operator.norm = operator.norm.max(stretch);

        let mut next = None;
        if known.len() < image.shape()[0] {
            next = vector::normalized(&image, remainder)?.map(|next| next.unit);
        }
        if let Some(unit) = &next
            && remainder <= operator.epsilon * stretch
            && remainder <= operator.epsilon * cancelled_along(unit, &known, &overlaps)?
        {
            next = None;
        }
        let mut column = overlaps.split_off(locked.len());
        if let Some(unit) = next {
            self.basis.push(unit);
            column.push(remainder.into());
        }
        self.norm = self.norm.max(vector::norm_of(&column));
        self.matrix.columns.push(column);
        Ok(())
    }

    /// `‖(A - value)·w‖` beside `locked`, for the vector `w` that the space leaves out. It takes one product.
    pub fn spread_beyond(&self, operator: &mut Operator, locked: &[Tensor], value: c128) -> Result<f64> {
        let next = &self.basis[self.len()];
        let mut image = operator.apply(next)?;
        vector::add(&mut image, -value, next)?;
        Ok(vector::orthogonalize(&mut image, &Vec::from_iter(locked))?.remainder)
    }

    /// Keeps the invariant subspace of the matrix that the orthonormal columns `span` give.
    pub fn restart(&mut self, span: &Small) -> Result<()> {
        let kept = span.columns.iter().map(|weights| vector::combination(&self.basis, weights));
        self.basis = kept.chain([Ok(self.basis[self.len()].clone())]).collect::<Result<_>>()?;
        self.matrix = self.matrix.within(span);
        Ok(())
    }
}

/// `Σₖ |overlaps[k]|·⟨|unit|, |basis[k]|⟩`: how much Gram-Schmidt has cancelled in the elements where `unit` is large.
///
/// A remainder below ε times this is a rounding error. A tiny remainder in other elements is a weak coupling of a badly
/// scaled map, and may still decide the result.
fn cancelled_along(unit: &Tensor, basis: &[&Tensor], overlaps: &[c128]) -> Result<f64> {
    let mut cancelled = 0.0;
    for (other, overlap) in basis.iter().zip(overlaps) {
        cancelled += overlap.norm() * tensor!(abs(unit[i]) * abs(other[i]))?.item::<f64>()?;
    }
    Ok(2.0 * cancelled)
}
