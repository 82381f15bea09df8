//! Arithmetic element by element, written in the notation so that it promotes types by the same rules.

use std::ops::{Add, Div, Mul, Neg, Range, Sub};

use super::{apply, program};
use crate::symmetry::Braiding;
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::trace::Key;
use crate::types::{c128, join};
use crate::{Error, Notation, Result};

/// Evaluates `template`, in which `X` and `Y` stand for the operands and `#` for all their labels.
fn formula(template: &'static str, operands: &[Operand]) -> Result<Tensor> {
    apply(Key::new(template, operands), operands, |types| {
        let (first, last) = (types[0].shape(), types[types.len() - 1].shape());
        let structure = operands.iter().find_map(|operand| operand.signature().2.structure());
        if first != last && !first.is_empty() && !last.is_empty() && structure.is_none() {
            return Err(Error::Argument(format!(
                "the shapes {first:?} and {last:?} differ; only scalars broadcast"
            )));
        }
        let labels = |axes: Range<usize>| join(axes.map(|axis| format!("i{axis}")), ",");
        let labels = match structure {
            Some(own) => format!("{};{}", labels(0..own.split()), labels(own.split()..own.rank())),
            None => labels(0..first.len().max(last.len())),
        };
        let operand =
            |name: &str, shape: &[usize]| if shape.is_empty() { name.into() } else { format!("{name}[#]") };
        // Element by element, diagonal tensors multiply and divide as matrices do.
        let is_diagonal =
            |operand: &Operand| operand.signature().2.structure().is_some_and(|own| own.is_diagonal());
        let mut text = match template {
            PRODUCT if operands.iter().all(is_diagonal) => "[i;j] := x[i;k] * y[k;j]",
            QUOTIENT if operands.iter().all(is_diagonal) => "[i;j] := x[i;k] / y[k;j]",
            _ => template,
        }
        .replace('X', &operand("x", first))
        .replace('Y', &operand("y", last))
        .replace('#', &labels);
        // In a plane, fermions get no twists. The conjugate alone has to move legs.
        if structure.is_some() && template != CONJUGATE {
            text = format!("@planar begin\n{text}\nend");
        }
        program(&*Notation::cached(&text)?, &["x", "y"], types)
    })
}

const CONJUGATE: &str = "[#] := conj(X)";
const PRODUCT: &str = "[#] := X * Y";
const QUOTIENT: &str = "[#] := X / Y";

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $template:literal)*) => {
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self) -> Result<Self> {
                formula($template, &[self.as_operand()?])
            }
        )*}
    };
}

functions! {
    /// The exponential of each element.
    exp "[#] := exp(X)"
    /// The natural logarithm of each element.
    log "[#] := log(X)"
    /// The square root of each element. That of a negative real number is NaN.
    sqrt "[#] := sqrt(X)"
    /// The absolute value of each element, which is real.
    abs "[#] := abs(X)"
    /// The real parts.
    real "[#] := real(X)"
    /// The imaginary parts, as real numbers.
    imag "[#] := imag(X)"
}

impl Tensor {
    /// The complex conjugate. The legs of a symmetric tensor get the dual spaces.
    pub fn conj(&self) -> Result<Self> {
        if self.structure().is_some_and(|own| own.symmetry().braiding() == Braiding::Anyonic) {
            return Err(Error::Argument(
                "`conj` would permute the legs of anyons; `adjoint` does not".into(),
            ));
        }
        formula(CONJUGATE, &[self.as_operand()?])
    }

    /// The sum of all elements.
    pub fn sum(&self) -> Result<Self> {
        if let Some(structure) = self.structure() {
            return Err(Error::Argument(format!(
                "the elements of {structure} have no sum that respects the symmetry; see `tr`"
            )));
        }
        formula("sum(#; X)", &[self.as_operand()?])
    }

    /// `Σ conj(self)·other`. Here and in [`Tensor::norm`] and [`Tensor::tr`], a block counts with its sector's dimension.
    pub fn inner(&self, other: impl AsOperand) -> Result<Self> {
        formula("conj(X) * Y", &[self.as_operand()?, other.as_operand()?])
    }

    /// The trace of a map whose codomain is its domain: for a dense tensor, the two halves of its axes. Fermions get no sign.
    pub fn tr(&self) -> Result<Self> {
        let operands = [self.as_operand()?];
        apply(Key::new("tr", &operands), &operands, |types| {
            let labels = join((0..self.shape().len() / 2).map(|axis| format!("i{axis}")), ",");
            program(&*Notation::cached(&format!("@planar x[{labels};{labels}]"))?, &["x"], types)
        })
    }

    /// The one number of a tensor whose axes all have the size 1, as a tensor of rank 0. Without a block, it is 0.
    pub fn scalar(&self) -> Result<Self> {
        let is_one = self.structure().is_none_or(|own| own.legs().all(|leg| leg.dim() == 1.0));
        if !is_one || self.shape().iter().any(|extent| *extent != 1) {
            return Err(Error::Argument(format!("{:?} is not a scalar", self.as_operand()?)));
        }
        self.stored().sum()
    }

    /// The Frobenius norm, a real scalar. It neither overflows nor underflows on the way, and its slope at 0 is 0.
    pub fn norm(&self) -> Result<Self> {
        // The result does not depend on the scale, so neither do its derivatives.
        let scale = crate::stop_gradient(self.largest()?)?;
        let template = "zero = 1 - sign(Y); u[#] := X / (Y + zero); Y * sqrt(real(conj(u[#]) * u[#]) + zero)";
        crate::diff::mark_norm(formula(template, &[self.as_operand()?, scale.as_operand()?])?, self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $template:tt)*) => {$(
        operators!(@impl $trait $method $template [R: AsOperand] &Tensor, R);
        operators!(@impl $trait $method $template [R: AsOperand] Tensor, R);
        operators!(@impl $trait $method $template [] f64, &Tensor);
        operators!(@impl $trait $method $template [] f64, Tensor);
        operators!(@impl $trait $method $template [] i64, &Tensor);
        operators!(@impl $trait $method $template [] i64, Tensor);
        operators!(@impl $trait $method $template [] c128, &Tensor);
        operators!(@impl $trait $method $template [] c128, Tensor);
    )*};
    (@impl $trait:ident $method:ident $template:tt [$($generics:tt)*] $left:ty, $right:ty) => {
        /// Element by element. The shapes must be equal, unless one side is a scalar.
        impl<$($generics)*> $trait<$right> for $left {
            type Output = Result<Tensor>;

            fn $method(self, other: $right) -> Result<Tensor> {
                formula($template, &[self.as_operand()?, other.as_operand()?])
            }
        }
    };
}

operators! {
    Add add "[#] := outersum(X + Y)"
    Sub sub "[#] := outersum(X - Y)"
    Mul mul PRODUCT
    Div div QUOTIENT
}

impl Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        formula("[#] := -X", &[self.as_operand()?])
    }
}

impl Neg for Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        -&self
    }
}
