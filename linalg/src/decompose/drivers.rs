//! The ways to a decomposition. Each result is checked, and if it is wrong the next way is tried.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::prelude::*;
use faer::{Auto, Par};

use super::{Found, Wanted, band, mirrored, reduction};
use crate::Result;
use crate::array::by_columns;
use crate::field::Field;
use crate::householder::Unitary;
use crate::matrix::{largest, noise, norm, product, zeros};
use crate::structure::{LargeFirst, Pattern, is_upper_triangular};

/// From this many bytes on, an SVD with up to an eighth of the vectors goes through a band.
const BAND_FROM: usize = 2 << 20;

type Driver<'a, T> = &'a dyn Fn() -> Option<Found<T>>;

pub(super) fn first_good<T: Field>(
    a: MatRef<T>,
    is_unitary: bool,
    drivers: &[Driver<T>],
) -> Result<Found<T>> {
    let good = drivers.iter().filter_map(|driver| driver()).find(|found| found.fits(a, is_unitary));
    good.ok_or_else(|| crate::Fault::NoConvergence.into())
}

pub(crate) fn singular<T: Field>(a: Mat<T>, wanted: Wanted) -> Result<Found<T>> {
    let source = Pattern::of(a.as_ref());
    singular_from(source, a, wanted)
}

/// `source` is the pattern of the operand, of which `a` may be the adjoint or the triangular factor.
fn singular_from<T: Field>(source: Pattern, mut a: Mat<T>, wanted: Wanted) -> Result<Found<T>> {
    let (rows, columns) = a.shape();
    // The adjoint of a lower bidiagonal matrix needs no reduction, which could round its small values away.
    let is_lower = || is_upper_triangular(a.transpose()) && !is_upper_triangular(a.as_ref());
    if rows < columns || rows == columns && source == Pattern::Tridiagonal && is_lower() {
        let mut adjoint = by_columns(a.transpose());
        faer::zip!(&mut adjoint).for_each(|faer::unzip!(z)| *z = z.star());
        let Found { values, u, v } = singular_from(source, adjoint, wanted)?;
        return Ok(Found { values, u: v.expect("an SVD has both sides"), v: Some(u) });
    }
    if 2 * rows > 3 * columns {
        let q = Unitary::of(&mut a);
        let found = singular_from(source, a, wanted)?;
        return Ok(Found { u: q.times(rows, found.u.as_ref()), ..found });
    }
    let (a, is_banded) =
        (a.as_ref(), rows * columns * size_of::<T>() >= BAND_FROM && 8 * wanted.vectors <= columns);
    let quick = || {
        Some(if is_banded {
            band::singular(source, a, wanted)
        } else {
            reduction::singular(source, a, wanted)
        })
    };
    first_good(a, true, &[&quick, &|| svd_by_iteration(a, wanted)])
}

fn svd_by_iteration<T: Field>(a: MatRef<T>, wanted: Wanted) -> Option<Found<T>> {
    let ((rows, columns), thin, par) = (a.shape(), ComputeSvdVectors::Thin, Par::Seq);
    let params = SvdParams { recursion_threshold: usize::MAX, ..Auto::<T>::auto() };
    let mut memory =
        MemBuffer::try_new(svd::svd_scratch::<T>(rows, columns, thin, thin, par, params.into())).ok()?;
    let (mut s, mut u, mut v) = (Col::<T>::zeros(columns), zeros(rows, columns), zeros(columns, columns));
    svd::svd(
        a,
        s.as_diagonal_mut(),
        Some(u.as_mut()),
        Some(v.as_mut()),
        par,
        MemStack::new(&mut memory),
        params.into(),
    )
    .ok()?;
    Some(wanted.of(Found { values: s.iter().map(|x| x.wide()).collect(), u, v: Some(v) }))
}

/// Of the Hermitian part of `a`.
pub(crate) fn hermitian<T: Field>(mut a: Mat<T>, wanted: Wanted) -> Result<Found<T>> {
    let n = a.nrows();
    mirrored(n).for_each(|(i, j)| {
        let mean = (a[(i, j)] + a[(j, i)].star()) * T::of(0.5);
        (a[(i, j)], a[(j, i)]) = (mean, mean.star());
    });
    let order = LargeFirst::sort(&mut a);
    let by_iteration = || {
        let params = SelfAdjointEvdParams { recursion_threshold: usize::MAX, ..Auto::<T>::auto() };
        let (mut s, mut u) = (Col::<T>::zeros(n), zeros(n, if wanted.vectors > 0 { n } else { 0 }));
        let room =
            evd::self_adjoint_evd_scratch::<T>(n, eigenvectors(wanted.vectors), Par::Seq, params.into());
        let (mut memory, vectors) =
            (MemBuffer::try_new(room).ok()?, (wanted.vectors > 0).then(|| u.as_mut()));
        evd::self_adjoint_evd(
            a.as_ref(),
            s.as_diagonal_mut(),
            vectors,
            Par::Seq,
            MemStack::new(&mut memory),
            params.into(),
        )
        .ok()?;
        Some(wanted.of(Found { values: s.iter().map(|x| x.wide()).collect(), u, v: None }))
    };
    let quick = || Some(reduction::hermitian(a.as_ref(), wanted));
    let mut found = first_good(a.as_ref(), true, &[&quick, &by_iteration])?;
    if let Some(order) = order {
        order.undo(found.u.as_mut());
    }
    Ok(found)
}

/// The relative residual that a sound decomposition of a matrix with these `rows` stays below.
pub(super) fn tolerance<T: Field>(rows: usize) -> f64 {
    T::SCALAR.epsilon() * (200 + 2 * rows) as f64
}

pub(super) fn eigenvectors(count: usize) -> ComputeEigenvectors {
    if count > 0 { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No }
}

impl<T: Field> Found<T> {
    /// Tries the defining equations on one random vector, which costs next to nothing and shows any real fault.
    fn fits(&self, a: MatRef<T>, is_unitary: bool) -> bool {
        let (u, v) = (self.u.as_ref(), self.v.as_ref().unwrap_or(&self.u).as_ref());
        let x = noise::<T>(u.ncols(), 1, 0);
        let tolerance = tolerance::<T>(a.nrows());
        let size = if is_unitary { largest(&self.values) } else { norm(a) };
        let agree =
            |y: Mat<T>, z: &Mat<T>, size: f64| norm((y - z).as_ref()) <= tolerance * size * norm(x.as_ref());
        let scaled = Mat::from_fn(x.nrows(), 1, |k, _| x[(k, 0)] * T::narrow(self.values[k]));
        let side = |u: MatRef<T>, v: MatRef<T>, times: &dyn Fn(MatRef<T>) -> Mat<T>| {
            let vx = product(v, x.as_ref());
            agree(times(vx.as_ref()), &product(u, scaled.as_ref()), size)
                && (!is_unitary || agree(product(v.adjoint(), vx.as_ref()), &x, 1.0))
        };
        self.values.iter().all(|value| value.is_finite())
            && side(u, v, &|y| product(a, y))
            && (self.v.is_none() || side(v, u, &|y| product(a.adjoint(), y)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::scale_columns;

    /// The public tests cannot tell whether the first way was right, or has given way to the second.
    fn quick_ways_fit<T: Field>(seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let n = rng.usize(1..=[6, 40, 150][seed as usize % 3]);
        let rows = n + rng.usize(..=n / 2);
        let value = |k: usize| match seed % 7 {
            0 => 1.0 - k as f64 / n as f64,
            1 => 10f64.powf(-30.0 * k as f64 / n as f64),
            2 => f64::from(3 * k < n),
            3 => (1 + 3 * k / n) as f64,
            4 => 1.0 + 1e-15 * k as f64,
            5 => 0.5f64.powi(k as i32 / 2),
            _ => (k % 2) as f64 + 1e-9 * k as f64,
        };
        // Every fifth matrix is sparse, and has exact zeros.
        let basis = |size: usize, seed: u64| match seed % 5 {
            0 => Mat::from_fn(size, n, |i, j| T::of(f64::from(i == (j + seed as usize) % n))),
            _ => Unitary::of(&mut noise::<T>(size, n, seed)).first_columns(size, n),
        };
        let spread = |mut u: Mat<T>, v: Mat<T>| {
            scale_columns(u.as_mut(), |k| T::of(value(k)));
            product(u.as_ref(), v.adjoint())
        };
        let (a, h) = (spread(basis(rows, seed), basis(n, seed + 5)), spread(basis(n, seed), basis(n, seed)));
        let mut expected = Vec::from_iter((0..n).map(value));
        expected.sort_by(|a, b| b.total_cmp(a));
        for vectors in [0, rng.usize(..=n), n] {
            let wanted = Wanted { order: crate::Order::Highest, vectors };
            let found = [
                reduction::singular(Pattern::Dense, a.as_ref(), wanted),
                band::singular(Pattern::Dense, a.as_ref(), wanted),
                reduction::hermitian(h.as_ref(), wanted),
            ];
            for (way, (found, matrix)) in found.iter().zip([&a, &a, &h]).enumerate() {
                let errors =
                    found.values.iter().zip(&expected).map(|(found, expected)| (found - expected).norm());
                let error = errors.fold(0.0, f64::max) / T::SCALAR.epsilon();
                let is_right = error <= 40.0 * expected[0] && found.fits(matrix.as_ref(), true);
                assert!(is_right, "way {way}, {:?}, seed {seed}, {vectors} of {n}: {error} ε", T::SCALAR);
            }
        }
    }

    #[test]
    fn the_quick_ways_need_no_fallback() {
        let cases = std::env::var("PROPTEST_CASES").map_or(105, |count| count.parse().unwrap());
        let types =
            [quick_ways_fit::<f64>, quick_ways_fit::<c64>, quick_ways_fit::<f32>, quick_ways_fit::<c32>];
        (0..cases).for_each(|seed| types.iter().for_each(|test| test(seed)));
    }

    #[test]
    fn a_driver_that_fails_or_is_wrong_gives_way_to_the_next() {
        let a = faer::mat![[1.0, 2.0], [3.0, 4.0]];
        let last = || svd_by_iteration(a.as_ref(), Wanted { order: crate::Order::Largest, vectors: 2 });
        let spoiled = |by: f64| last().map(|found| Found { u: &found.u * by, ..found });
        let failing: [Driver<f64>; 3] = [&|| None, &|| spoiled(f64::NAN), &|| spoiled(1.0 + 1e-9)];
        let found = first_good(a.as_ref(), true, &[&failing[..], &[&last]].concat()).unwrap();
        assert_eq!(format!("{:.6} {:.6}", found.values[0].re, found.values[1].re), "5.464986 0.365966");
        assert_eq!(first_good(a.as_ref(), true, &failing).err().unwrap(), "did not converge");
    }
}
