//! The principal square root, from the Schur form (Björck and Hammarling, 1983).

use faer::prelude::*;

use crate::Result;
use crate::array::{Input, Output};
use crate::field::Field;
use crate::matrix::{noise, norm, product, with_directions};
use crate::schur::schur;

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
