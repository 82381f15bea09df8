//! The exponential, by scaling and squaring a Padé approximant (Higham, 2005).
//!
//! The fastest mode of a stiff matrix sets the scaling, and leaves the slow ones so close to the identity that adding
//! it would round them away. So the identity is kept apart for as long as that matters.

use faer::prelude::*;

use crate::Result;
use crate::array::{Input, Output};
use crate::balance::{Balanced, Scaling};
use crate::field::Field;
use crate::lu::Lu;
use crate::matrix::{product, with_directions};
use crate::scaling::{largest_part, normalize, rescale};

/// A diagonal Padé approximant.
#[derive(Clone, Copy)]
struct Pade {
    degree: usize,
    /// The 1-norm up to which it is exact in double precision.
    reach: f64,
}

const HIGHEST: Pade = Pade { degree: 13, reach: 5.37 };
const LOWER: [Pade; 4] = [
    Pade { degree: 3, reach: 0.0149 },
    Pade { degree: 5, reach: 0.253 },
    Pade { degree: 7, reach: 0.95 },
    Pade { degree: 9, reach: 2.09 },
];

/// From this 1-norm on, it pays to look for a way to fewer squarings.
const LARGE: f64 = 16.0 * HIGHEST.reach;

/// From entries of this size on, single precision has too few digits and too little range for the squarings.
const DOUBLE_FROM: f64 = 1e4;

pub(crate) fn run<T: Field>(operands: &[Input], result: &mut Output) -> Result {
    let a = operands[0].matrix::<T>(0)?;
    if T::IS_SINGLE && largest_part(a.as_ref()) >= DOUBLE_FROM {
        return run::<T::Double>(operands, result);
    }
    let n = a.nrows();
    for number in 0..result.count() {
        let mut directions =
            operands[1..].iter().map(|e| e.matrix::<T>(number)).collect::<Result<Vec<_>>>()?;
        // The sizes of the directions must not decide the scaling.
        let size = directions.iter_mut().map(|e| normalize(e.as_mut())).product();
        let mut whole = exp(with_directions(a.as_ref(), &directions))?;
        let first_column = whole.ncols() - n;
        let mut corner = whole.get_mut(..n, first_column..);
        rescale(corner.rb_mut(), size);
        result.store(number, corner.rb())?;
    }
    Ok(())
}

fn exp<T: Field>(a: Mat<T>) -> Result<Mat<T>> {
    let scaling = if one_norm(&a) > LARGE { Scaling::WhereItPays } else { Scaling::Never };
    let Balanced { matrix: mut a, blocks, similarity } = Balanced::new(a.as_ref(), scaling);
    let isolated = blocks.iter().filter(|block| block.len() == 1).map(|block| block.start);
    let exact_eigenvalues = Vec::from_iter(isolated.map(|i| (i, a[(i, i)].wide())));

    let mut size = one_norm(&a);
    let pade = LOWER.into_iter().find(|pade| size <= pade.reach).unwrap_or(HIGHEST);
    if size > LARGE && size.is_finite() {
        size = size.min(growth(&a, size));
    }
    // The bound serves any matrix whose norm has overflowed.
    let squarings = (size / pade.reach).log2().ceil().clamp(0.0, 1050.0) as i32;
    rescale(a.as_mut(), f64::from(-squarings).exp2());

    let mut power = Power::above_identity(pade.minus_identity(&a)?);
    for left in (0..=squarings).rev() {
        // No squaring may add to the error of what is known exactly (Al-Mohy and Higham, 2009).
        for (i, eigenvalue) in &exact_eigenvalues {
            power.diagonal[*i] = NearOne::from_value((eigenvalue * f64::from(-left).exp2()).exp());
        }
        if left > 0 {
            power.square();
        }
    }
    Ok(similarity.undo(power.into_matrix().as_ref()))
}

impl Pade {
    /// With `even` and `odd` the parts of the numerator, the approximant is `(even - odd)⁻¹·(even + odd)`. This
    /// returns `(even - odd)⁻¹·2·odd`, which is less by the identity.
    fn minus_identity<T: Field>(self, a: &Mat<T>) -> Result<Mat<T>> {
        let (n, degree) = (a.nrows(), self.degree);
        let mut coefficients = vec![1.0];
        for j in 1..=degree {
            let ratio = (degree + 1 - j) as f64 / (j * (2 * degree + 1 - j)) as f64;
            coefficients.push(coefficients[j - 1] * ratio);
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
        let mut odd = product(a.as_ref(), odd.as_ref());
        let denominator = Lu::new(even - &odd)?;
        rescale(odd.as_mut(), 2.0);
        denominator.solve(odd.as_mut());
        Ok(odd)
    }
}

/// A number that keeps its digits both near 1 and near 0.
#[derive(Clone, Copy)]
struct NearOne {
    value: c64,
    /// `value - 1`
    excess: c64,
}

impl NearOne {
    fn from_value(value: c64) -> Self {
        Self { value, excess: value - 1.0 }
    }

    fn from_excess(excess: c64) -> Self {
        Self { value: excess + 1.0, excess }
    }

    /// `self² + addend`
    fn squared_plus(self, addend: c64) -> Self {
        if self.excess.l1_norm() < 0.5 {
            Self::from_excess(self.excess * (self.excess + 2.0) + addend)
        } else {
            Self::from_value(self.value * self.value + addend)
        }
    }
}

/// A matrix `D + N` that is being squared, with its diagonal `D` apart.
struct Power<T> {
    diagonal: Vec<NearOne>,
    off_diagonal: Mat<T>,
}

impl<T: Field> Power<T> {
    /// The identity plus `excess`.
    fn above_identity(mut excess: Mat<T>) -> Self {
        let take = |x: &mut T| NearOne::from_excess(std::mem::replace(x, T::of(0.0)).wide());
        let diagonal = excess.diagonal_mut().column_vector_mut().iter_mut().map(take).collect();
        Self { diagonal, off_diagonal: excess }
    }

    /// `(D + N)² = D² + D·N + N·D + N²`
    fn square(&mut self) {
        let mut next = product(self.off_diagonal.as_ref(), self.off_diagonal.as_ref());
        let values = Vec::from_iter(self.diagonal.iter().map(|entry| T::narrow(entry.value)));
        for (j, entry) in self.diagonal.iter_mut().enumerate() {
            let (column, column_value) = (next.col_as_slice_mut(j), values[j]);
            *entry = entry.squared_plus(column[j].wide());
            for ((x, old), row_value) in column.iter_mut().zip(self.off_diagonal.col_as_slice(j)).zip(&values)
            {
                *x += (*row_value + column_value) * *old;
            }
            column[j] = T::of(0.0);
        }
        self.off_diagonal = next;
    }

    fn into_matrix(self) -> Mat<T> {
        let mut matrix = self.off_diagonal;
        self.diagonal.iter().enumerate().for_each(|(i, entry)| matrix[(i, i)] = T::narrow(entry.value));
        matrix
    }
}

fn one_norm<T: Field>(a: &Mat<T>) -> f64 {
    // The squares serve unless they overflow, and take less time.
    let size = |x: &T| if T::IS_REAL || x.square() == f64::INFINITY { x.size() } else { x.square().sqrt() };
    a.col_iter().map(|column| column.iter().map(size).sum()).fold(0.0, f64::max)
}

/// How fast the powers of `a` grow, which can be far less than its `size` says. Each needless squaring would cost a
/// bit (Al-Mohy and Higham, 2009). Absolute values keep a cancellation from passing for slow growth.
fn growth<T: Field>(a: &Mat<T>, size: f64) -> f64 {
    let sizes = a.map(|x| x.size() / size);
    let mut sums = Row::<f64>::ones(a.nrows());
    let mut log = 0.0;
    // The approximant's error starts at the power 27.
    for _ in 0..27 {
        sums = &sums * &sizes;
        let largest = sums.norm_max().max(f64::MIN_POSITIVE);
        sums /= largest;
        log += largest.ln();
    }
    size * (log / 27.0).exp()
}
