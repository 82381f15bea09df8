//! The principal square root, from the Schur form (Björck and Hammarling, 1983).

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::ComputeEigenvectors;
use faer::linalg::gevd::{gen_hessenberg, qz_cplx};
use faer::prelude::*;
use faer::{Auto, Par};

use crate::array::{Input, Output};
use crate::decompose::{Wanted, hermitian, is_hermitian};
use crate::field::Field;
use crate::matrix::{noise, norm, product, scale_columns, with_directions};
use crate::{Order, Result, Scalar};

pub(crate) fn run(operands: &[Input], result: &mut Output) -> Result {
    let ((a, scale), n) = (operands[0].scaled::<c64>()?, operands[0].size().0);
    if n == 0 {
        return Ok(());
    }
    let epsilon = result.scalar.epsilon();
    let (q, mut t) = schur(a.as_ref(), result.scalar)?;
    // Rounding must not decide on which side of the branch cut a value lies.
    let rounding = 8.0 * epsilon * norm(a.as_ref());
    for value in t.diagonal_mut().column_vector_mut().iter_mut() {
        if value.re <= 0.0 && value.im.abs() <= rounding {
            *value = c64::new(if value.re < -rounding { value.re } else { 0.0 }, 0.0);
        }
    }
    let diagonal = || t.diagonal().column_vector().iter();
    if result.scalar.is_real() && diagonal().any(|value| value.im == 0.0 && value.re < 0.0) {
        return Err("was given a real matrix with a negative eigenvalue; make it complex first".into());
    }
    if operands.len() > 1 && diagonal().any(|value| value.norm() <= rounding) {
        return Err("has no derivative at a singular matrix".into());
    }
    for number in 0..result.count() {
        let turned = |e: &Input| {
            Ok(product(q.adjoint(), product(e.matrix::<c64>(number)?.as_ref(), q.as_ref()).as_ref()))
        };
        let directions = operands[1..].iter().map(turned).collect::<Result<Vec<_>>>()?;
        let whole = triangular_root(with_directions(t.as_ref(), &directions));
        let mut root =
            product(product(q.as_ref(), whole.get(..n, whole.ncols() - n..)).as_ref(), q.adjoint());
        if result.scalar.is_real() {
            faer::zip!(&mut root).for_each(|faer::unzip!(z)| z.im = 0.0);
        }
        let x = noise::<c64>(n, 1, 0);
        let fits = || {
            norm((&root * (&root * &x) - &a * &x).as_ref())
                <= epsilon.sqrt() * norm(a.as_ref()) * norm(x.as_ref())
        };
        if directions.is_empty() && !fits() {
            return Err("was given a matrix that has no principal square root".into());
        }
        root *= Scale(c64::of(scale.powf(0.5 - directions.len() as f64)));
        result.store(number, root.as_ref())?;
    }
    Ok(())
}

/// A unitary `Q` and an upper triangular `T` with `a = Q·T·Q†`.
fn schur(a: MatRef<c64>, scalar: Scalar) -> Result<(Mat<c64>, Mat<c64>)> {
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

fn triangular_root(mut t: Mat<c64>) -> Mat<c64> {
    for j in 0..t.ncols() {
        let (done, rest) = t.split_at_col_mut(j);
        let mut column = rest.col_mut(0);
        column.rb_mut().get_mut(j + 1..).fill(c64::ZERO);
        column[j] = column[j].sqrt();
        for i in (0..j).rev() {
            let sum = done[(i, i)] + column[j];
            // If this entry was not 0, there is no root, which the caller finds from the residual.
            column[i] = if sum == c64::ZERO { sum } else { column[i].fdiv(sum) };
            let entry = column[i];
            if entry != c64::ZERO {
                faer::zip!(column.rb_mut().get_mut(..i), done.rb().get(..i, i))
                    .for_each(|faer::unzip!(x, r)| *x -= *r * entry);
            }
        }
    }
    t
}
