//! The Schur form.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::ComputeEigenvectors;
use faer::linalg::gevd::{gen_hessenberg, qz_cplx};
use faer::prelude::*;
use faer::{Auto, Par};

use crate::decompose::{Wanted, hermitian, is_hermitian};
use crate::matrix::scale_columns;
use crate::{Order, Result, Scalar};

/// A unitary `Q` and an upper triangular `T` with `a = Q·T·Q†`.
pub(crate) fn schur(a: MatRef<c64>, scalar: Scalar) -> Result<(Mat<c64>, Mat<c64>)> {
    let n = a.nrows();
    if is_hermitian(a, 8.0 * scalar.epsilon()) {
        let found = hermitian(a.to_owned(), Wanted { order: Order::Lowest, vectors: n })?;
        return Ok((found.u, Mat::from_fn(n, n, |i, j| if i == j { found.values[i] } else { c64::ZERO })));
    }
    // faer offers the Schur form only for a pair of matrices, here `a = Q·T·Z†` and `1 = Q·D·Z†`.
    let (mut t, [mut d, mut q, mut z]) = (a.to_owned(), [(); 3].map(|()| Mat::<c64>::identity(n, n)));
    let (reduction, iteration) = (Auto::<c64>::auto(), Auto::<c64>::auto());
    let room = gen_hessenberg::generalized_hessenberg_scratch::<c64>(n, reduction)
        .or(qz_cplx::hessenberg_to_qz_scratch::<c64>(n, Par::Seq, iteration));
    let (mut memory, [mut alpha, mut beta]) = (MemBuffer::new(room), [(); 2].map(|()| Col::zeros(n)));
    let (stack, vectors) = (MemStack::new(&mut memory), ComputeEigenvectors::Yes);
    gen_hessenberg::generalized_hessenberg(
        t.as_mut(),
        d.as_mut(),
        Some(q.as_mut()),
        Some(z.as_mut()),
        Par::Seq,
        stack,
        reduction,
    );
    let (alpha, beta) = (alpha.as_mut(), beta.as_mut());
    qz_cplx::hessenberg_to_qz(
        t.as_mut(),
        d.as_mut(),
        Some(q.as_mut()),
        Some(z.as_mut()),
        alpha,
        beta,
        vectors,
        Par::Seq,
        iteration,
        stack,
    );
    scale_columns(t.as_mut(), |j| d[(j, j)].conj());
    Ok((q, t))
}
