//! Factorizations and functions of matrices. For tensors of any rank, write them in [`tensor!`](crate::tensor).
//!
//! `A` has `m` rows and `n` columns, and `r` is the smaller of the two. All of these can be compiled with
//! [`jit`](crate::jit) and differentiated. A [symmetric](crate::symmetry) tensor of any rank is the matrix from its domain
//! to its codomain, and its vectors of values are diagonal tensors.
//!
//! ```
//! use tensorhlo::{DType, Tensor, linalg, tensor};
//!
//! let a = Tensor::random(DType::C128, &[5, 3], 0)?;
//! let (u, s, v) = linalg::svd(&a)?;
//! let residual = tensor!([i, j] := u[i, k] * s[k, l] * v[l, j] - a[i, j])?;
//! assert!(residual.norm()?.item::<f64>()? < 1e-14);
//! # Ok::<(), tensorhlo::Error>(())
//! ```

use std::sync::{Arc, LazyLock};

use crate::front::{Outputs, Staged};
use crate::role::Role;
use crate::symmetry::{Sector, Space, Structure};
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::trace::{Key, Parts, Tree};
pub use crate::truncation::{Truncation, Weighted};
use crate::types::join;
use crate::{Error, Notation, Options, Result};

/// A line of the notation, whose operands are `A` and `B`. For symmetric tensors, `a` stands for all legs of the
/// codomain, and `b` and `c` for those of the domains.
struct Formula(&'static str, LazyLock<Notation>);

macro_rules! formula {
    ($text:literal) => {{
        static FORMULA: Formula =
            Formula($text, LazyLock::new(|| Notation::internal($text).expect("it is well formed")));
        &FORMULA
    }};
}

impl Formula {
    fn apply<T: Tree>(&self, operands: &[Operand], truncation: &Truncation) -> Result<T> {
        truncation.check()?;
        let spelled = operands[0]
            .signature()
            .2
            .structure()
            .map(|own| self.for_symmetric(own, &operands[operands.len() - 1]))
            .transpose()?;
        let staged = Staged {
            notation: spelled.as_deref().unwrap_or_else(|| &self.1),
            names: &["A", "B"],
            options: &Options::default(),
            outputs: Outputs::Results,
            truncations: std::slice::from_ref(truncation),
        };
        Ok(Parts::build(staged.run(Key::new(self.0, operands), operands)?.1, &[]))
    }

    fn for_symmetric(&self, structure: &Structure, last: &Operand) -> Result<Arc<Notation>> {
        let others = last.signature().1.len().saturating_sub(structure.split());
        let sides = [("a", structure.split()), ("b", structure.domain().len()), ("c", others)];
        let text = sides.iter().fold(self.0.replace("[k]", "[k;l]"), |text, (name, count)| {
            let labels = join((0..*count).map(|axis| format!("{name}{axis}")), " ");
            text.replace(&format!("[{name};"), &format!("[{labels};"))
                .replace(&format!(";{name}]"), &format!(";{labels}]"))
        });
        Notation::cached(&format!("@planar {text}"))
    }
}

/// The polar factors of a symmetric tensor have its own spaces between them, and not one fused leg.
fn unfused(a: &Operand, (left, right): (Tensor, Tensor), is_left: bool) -> Result<(Tensor, Tensor)> {
    let Some(own) = a.signature().2.structure() else { return Ok((left, right)) };
    let middle = if is_left { own.domain() } else { own.codomain() };
    let [left, right] =
        [(own.codomain(), middle, left), (middle, own.domain(), right)].map(|(codomain, domain, factor)| {
            let role = Role::of(Structure::of_legs(
                own.symmetry(),
                codomain.iter().cloned().chain(domain.iter().map(Space::dual)),
                codomain.len(),
            )?);
            Ok::<_, Error>(if codomain.len() + domain.len() == 0 {
                factor.parameters()?.reshape(&[])?
            } else {
                factor.parameters()?.in_role(&role)
            })
        });
    Ok((left?, right?))
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($($truncation:ident)?) -> $result:ty = $text:literal;)*) => {$(
        $(#[$doc])*
        pub fn $name(a: impl AsOperand $(, $truncation: &Truncation)?) -> Result<$result> {
            formula!($text).apply(&[a.as_operand()?], [$($truncation,)? &Truncation::default()][0])
        }
    )*};
}

functions! {
    /// `A = U·S·V`, where `U` has `r` orthonormal columns, `V` as many such rows, and the diagonal `S` descends.
    svd() -> (Tensor, Tensor, Tensor) = "U[a;k], S[k;l], V[l;b] := svd(A[a;b])";
    /// As [`svd`], with unitary `U` and `V`, and an `S` of the shape of `A`.
    svd_full() -> (Tensor, Tensor, Tensor) = "U[a;k], S[k;l], V[l;b] := svd_full(A[a;b])";
    /// The singular values, as a vector.
    svd_vals() -> Tensor = "s[k] := svd_vals(A[a;b])";
    /// What `truncation` keeps of [`svd`], and the norm of the values that it drops.
    svd_trunc(truncation) -> (Tensor, Tensor, Tensor, Tensor) = "U[a;k], S[k;l], V[l;b], error := svd(A[a;b])";
    /// `D` and `V` with `A·V = V·D`, for a Hermitian `A`. The diagonal `D` is real and ascends, and `V` is unitary.
    eigh() -> (Tensor, Tensor) = "D[k;l], V[a;k] := eigh(A[a;b])";
    /// The eigenvalues of a Hermitian `A`, as a vector.
    eigh_vals() -> Tensor = "d[k] := eigh_vals(A[a;b])";
    /// What `truncation` keeps of [`eigh`], in the order that it prefers, and the norm of the values that it drops.
    eigh_trunc(truncation) -> (Tensor, Tensor, Tensor) = "D[k;l], V[a;k], error := eigh(A[a;b])";
    /// Complex `D` and `V` with `A·V = V·D`. The diagonal `D` descends in magnitude; the columns of `V` have length 1.
    eig() -> (Tensor, Tensor) = "D[k;l], V[a;k] := eig(A[a;b])";
    /// The eigenvalues, as a complex vector.
    eig_vals() -> Tensor = "d[k] := eig_vals(A[a;b])";
    /// What `truncation` keeps of [`eig`], and the norm of the values that it drops.
    eig_trunc(truncation) -> (Tensor, Tensor, Tensor) = "D[k;l], V[a;k], error := eig(A[a;b])";
    /// `A = Q·R`, where `Q` has `r` orthonormal columns, and `R` is upper triangular with no negative diagonal entry.
    qr() -> (Tensor, Tensor) = "Q[a;k], R[k;b] := qr(A[a;b])";
    /// As [`qr`], with a unitary `Q`.
    qr_full() -> (Tensor, Tensor) = "Q[a;k], R[k;b] := qr_full(A[a;b])";
    /// `A = L·Q`: the adjoints of the [`qr`] of `A†`.
    lq() -> (Tensor, Tensor) = "L[a;k], Q[k;b] := lq(A[a;b])";
    /// As [`lq`], with a unitary `Q`.
    lq_full() -> (Tensor, Tensor) = "L[a;k], Q[k;b] := lq_full(A[a;b])";
    /// `A⁻¹`. A matrix that is singular to within rounding, however its rows and columns are scaled, is an error.
    inverse() -> Tensor = "X[a;b] := inverse(A[a;b])";
    /// The exponential of a matrix.
    expm() -> Tensor = "X[a;b] := expm(A[a;b])";
    /// The principal square root of a matrix. That of a real matrix must be real.
    sqrtm() -> Tensor = "X[a;b] := sqrtm(A[a;b])";
}

/// `A = W·P`, where `W` is the isometry nearest to `A`, and `P` is positive semidefinite.
pub fn polar(a: impl AsOperand) -> Result<(Tensor, Tensor)> {
    let operands = [a.as_operand()?];
    unfused(
        &operands[0],
        formula!("W[a;k], P[k;b] := polar(A[a;b])").apply(&operands, &Truncation::default())?,
        true,
    )
}

/// `A = P·W`; otherwise as [`polar`].
pub fn right_polar(a: impl AsOperand) -> Result<(Tensor, Tensor)> {
    let operands = [a.as_operand()?];
    unfused(
        &operands[0],
        formula!("P[a;k], W[k;b] := right_polar(A[a;b])").apply(&operands, &Truncation::default())?,
        false,
    )
}

/// The norm of what `truncation` drops of `values`, a diagonal tensor or a vector. Each counts with its sector's dimension.
pub fn truncation_error(values: &Tensor, truncation: &Truncation) -> Result<f64> {
    let vector = if values.is_diagonal() { values.stored() } else { values };
    let blocks = match (values.structure(), vector.shape()) {
        (Some(own), _) if own.is_diagonal() => {
            own.blocks().map(|(sector, [len, _])| (sector, own.symmetry().dim(sector), len)).collect()
        }
        (None, [len]) => vec![(Sector::UNIT, 1.0, *len)],
        _ => {
            return Err(Error::Argument(format!(
                "values are a diagonal tensor or a vector, not {:?}",
                values.as_operand()?
            )));
        }
    };
    let all = Weighted::all(vector.numbers()?, &blocks);
    let dropped = all.iter().zip(truncation.keeps(&all)?).filter(|(_, is_kept)| !is_kept);
    Ok(dropped.fold(0.0, |norm, (own, _)| (own.weight.sqrt() * own.value.norm()).hypot(norm)))
}

/// `X` with `A·X = B`, for a square `A`. `B` is a matrix or a vector.
pub fn solve(a: impl AsOperand, b: impl AsOperand) -> Result<Tensor> {
    let operands = [a.as_operand()?, b.as_operand()?];
    let formula = match operands[1].ty().shape() {
        [_] if operands[1].signature().2.structure().is_none() => formula!("X[b] := solve(A[a;b], B[a])"),
        _ => formula!("X[b;c] := solve(A[a;b], B[a;c])"),
    };
    formula.apply(&operands, &Truncation::default())
}

/// Orthonormal columns `N` with `N†·A = 0`: `m - r` of them, and with `rtol` one more for each singular value that
/// is at most `rtol` times the norm of `A`.
pub fn left_null(a: impl AsOperand, rtol: Option<f64>) -> Result<Tensor> {
    formula!("N[a;k] := left_null(A[a;b])").apply(&[a.as_operand()?], &above(rtol))
}

/// Orthonormal rows `N` with `A·N† = 0`; otherwise as [`left_null`].
pub fn right_null(a: impl AsOperand, rtol: Option<f64>) -> Result<Tensor> {
    formula!("N[k;b] := right_null(A[a;b])").apply(&[a.as_operand()?], &above(rtol))
}

/// What a null space leaves out.
fn above(rtol: Option<f64>) -> Truncation {
    rtol.map_or_else(Truncation::default, |rtol| !Truncation::tolerance(0.0, rtol).reversed())
}
