//! The exponential, by scaling and squaring a Padé approximant (Higham, 2005).

use faer::prelude::*;

use crate::Result;
use crate::array::{Input, Output};
use crate::field::Field;
use crate::matrix::{norm, product, with_directions};
use crate::solve::Lu;

/// Degrees, and the 1-norm up to which each is exact in double precision.
const DEGREES: [(usize, f64); 5] = [(3, 0.0149), (5, 0.253), (7, 0.95), (9, 2.09), (13, 5.37)];

pub(crate) fn run<T: Field>(operands: &[Input], result: &mut Output) -> Result {
    let (a, n) = (operands[0].matrix::<T>(0)?, operands[0].size().0);
    for number in 0..result.count() {
        let mut directions =
            operands[1..].iter().map(|e| e.matrix::<T>(number)).collect::<Result<Vec<_>>>()?;
        // Their sizes must not decide the scaling.
        let sizes = Vec::from_iter(directions.iter().map(|e| norm(e.as_ref()).max(1e-30)));
        directions.iter_mut().zip(&sizes).for_each(|(e, size)| *e *= Scale(T::of(size.recip())));
        let whole = exp(with_directions(a.as_ref(), &directions))?;
        let corner = whole.get(..n, whole.ncols() - n..) * Scale(T::of(sizes.iter().product()));
        result.store(number, corner.as_ref())?;
    }
    Ok(())
}

fn exp<T: Field>(mut a: Mat<T>) -> Result<Mat<T>> {
    let (n, mut size) = (a.nrows(), one_norm(&a));
    let (degree, reach) = DEGREES.into_iter().find(|(_, reach)| size <= *reach).unwrap_or(DEGREES[4]);
    if size > 16.0 * reach && size.is_finite() {
        size = size.min(growth(&a, size));
    }
    let squarings = (size / reach).log2().ceil().clamp(0.0, 1024.0);
    a *= Scale(T::of((-squarings).exp2()));
    let mut coefficients = vec![1.0];
    for j in 1..=degree {
        coefficients.push(coefficients[j - 1] * (degree + 1 - j) as f64 / (j * (2 * degree + 1 - j)) as f64);
    }
    let square = product(a.as_ref(), a.as_ref());
    let [mut even, mut odd] = [0, 1].map(|j| Mat::<T>::identity(n, n) * Scale(T::of(coefficients[j])));
    let powers = std::iter::successors(Some((2, square.clone())), |(j, power)| {
        (j + 2 < degree).then(|| (j + 2, product(power.as_ref(), square.as_ref())))
    });
    for (j, power) in powers {
        let [c, d] = [j, j + 1].map(|j| T::of(coefficients[j]));
        faer::zip!(&mut even, &mut odd, &power)
            .for_each(|faer::unzip!(even, odd, x)| (*even, *odd) = (*even + c * *x, *odd + d * *x));
    }
    let odd = product(a.as_ref(), odd.as_ref());
    let mut result = &even + &odd;
    Lu::new(even - odd)?.solve(result.as_mut());
    Ok((0..squarings as usize).fold(result, |half, _| product(half.as_ref(), half.as_ref())))
}

fn one_norm<T: Field>(a: &Mat<T>) -> f64 {
    a.col_iter().map(|column| column.iter().map(|x| x.size()).sum()).fold(0.0, f64::max)
}

/// How fast the powers of `a` grow, which can be far less than its `size` says. Each needless squaring would cost a
/// bit (Al-Mohy and Higham, 2009). Absolute values keep a cancellation from passing for slow growth.
fn growth<T: Field>(a: &Mat<T>, size: f64) -> f64 {
    let (sizes, mut sums, mut log) = (a.map(|x| x.size() / size), Row::<f64>::ones(a.nrows()), 0.0);
    // The approximant's error starts at the power 27.
    for _ in 0..27 {
        sums = &sums * &sizes;
        let largest = sums.norm_max().max(f64::MIN_POSITIVE);
        (sums, log) = (sums / largest, log + largest.ln());
    }
    size * (log / 27.0).exp()
}
