//! The ways to a decomposition. Each result is checked, and if it is wrong the next way is tried.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::prelude::*;
use faer::{Auto, Par};

use super::{Found, band, mirrored};
use crate::Result;
use crate::array::by_columns;
use crate::field::Field;
use crate::householder::Unitary;
use crate::matrix::{largest, noise, norm, product, scale_columns, threads, zeros};

/// From this size on, faer divides and conquers instead of running the QR iteration.
const DIVIDE_FROM: usize = 48;
/// From this size on, an SVD that wants at most a third of the vectors goes through a band.
const BAND_FROM: usize = 24;
/// The bytes of a matrix from which its reduction to two diagonals, or to three, repays threads.
const THREADED_FROM: [usize; 2] = [8 << 20, 2 << 20];

type Driver<'a, T> = &'a dyn Fn() -> Option<Found<T>>;

fn first_good<T: Field>(a: MatRef<T>, is_unitary: bool, drivers: &[Driver<T>]) -> Result<Found<T>> {
    let good = drivers.iter().filter_map(|driver| driver()).find(|found| found.fits(a, is_unitary));
    good.ok_or_else(|| "did not converge".into())
}

/// The values in descending order, and at least `wanted` vectors.
pub(super) fn singular<T: Field>(mut a: Mat<T>, wanted: usize) -> Result<Found<T>> {
    let (rows, columns) = a.shape();
    if rows < columns {
        let mut adjoint = by_columns(a.transpose());
        faer::zip!(&mut adjoint).for_each(|faer::unzip!(z)| *z = z.star());
        let Found { values, u, v } = singular(adjoint, wanted)?;
        return Ok(Found { values, u: v.expect("an SVD has both sides"), v: Some(u) });
    }
    if 2 * rows > 3 * columns {
        let q = Unitary::of(&mut a);
        let found = singular(a, wanted)?;
        return Ok(Found { u: q.times(rows, found.u.get(.., ..wanted)), ..found });
    }
    let a = a.as_ref();
    let by_band = || (columns >= BAND_FROM && 3 * wanted <= columns).then(|| band::leading(a, wanted))?;
    first_good(
        a,
        true,
        &[&by_band, &|| faer_svd(a, wanted, DIVIDE_FROM), &|| faer_svd(a, wanted, usize::MAX)],
    )
}

fn faer_svd<T: Field>(a: MatRef<T>, wanted: usize, recursion_threshold: usize) -> Option<Found<T>> {
    let (rows, columns) = a.shape();
    let (count, vectors) =
        if wanted > 0 { (columns, ComputeSvdVectors::Thin) } else { (0, ComputeSvdVectors::No) };
    let mut params = SvdParams { recursion_threshold, ..Auto::<T>::auto() };
    params.bidiag.par_threshold = THREADED_FROM[0] / size_of::<T>();
    let (par, mut s) = (threads::<T>(rows * columns * columns / 2), Col::<T>::zeros(columns));
    let mut memory =
        MemBuffer::try_new(svd::svd_scratch::<T>(rows, columns, vectors, vectors, par, params.into()))
            .ok()?;
    let (mut u, mut v) = (zeros(rows, count), zeros(columns, count));
    let [left, right] = [&mut u, &mut v].map(|side| (wanted > 0).then(|| side.as_mut()));
    svd::svd(a, s.as_diagonal_mut(), left, right, par, MemStack::new(&mut memory), params.into()).ok()?;
    Some(Found { values: s.iter().map(|x| x.wide()).collect(), u, v: Some(v) })
}

/// Of the Hermitian part of `a`: all vectors, unless `wanted` is 0.
pub(crate) fn hermitian<T: Field>(mut a: Mat<T>, wanted: usize) -> Result<Found<T>> {
    let n = a.nrows();
    mirrored(n).for_each(|(i, j)| {
        let mean = (a[(i, j)] + a[(j, i)].star()) * T::of(0.5);
        (a[(i, j)], a[(j, i)]) = (mean, mean.star());
    });
    let driver = |recursion_threshold| {
        let mut params = SelfAdjointEvdParams { recursion_threshold, ..Auto::<T>::auto() };
        params.tridiag.par_threshold = THREADED_FROM[1] / size_of::<T>();
        let (par, mut s) = (threads::<T>(n.pow(3) / 2), Col::<T>::zeros(n));
        let mut u = zeros(n, if wanted > 0 { n } else { 0 });
        let room = evd::self_adjoint_evd_scratch::<T>(n, eigenvectors(wanted), par, params.into());
        let (mut memory, vectors) = (MemBuffer::try_new(room).ok()?, (wanted > 0).then(|| u.as_mut()));
        evd::self_adjoint_evd(
            a.as_ref(),
            s.as_diagonal_mut(),
            vectors,
            par,
            MemStack::new(&mut memory),
            params.into(),
        )
        .ok()?;
        Some(Found { values: s.iter().map(|x| x.wide()).collect(), u, v: None })
    };
    first_good(a.as_ref(), true, &[&|| driver(DIVIDE_FROM), &|| driver(usize::MAX)])
}

/// All vectors, unless `wanted` is 0. They have length 1.
pub(super) fn general(a: MatRef<c64>, is_real: bool, wanted: usize) -> Result<Found<c64>> {
    let (n, par) = (a.nrows(), threads::<c64>(a.nrows().pow(3) / 16));
    let count = if wanted > 0 { n } else { 0 };
    let real = || is_real.then(|| real_eig(Mat::from_fn(n, n, |i, j| a[(i, j)].re).as_ref(), count, par))?;
    // In another basis, the iteration takes another course.
    let turned = || {
        let q = Unitary::of(&mut noise::<c64>(n, n, 1)).first_columns(n, n);
        let found = complex_eig(product(q.adjoint(), product(a, q.as_ref()).as_ref()).as_ref(), count, par)?;
        Some(Found { u: product(q.as_ref(), found.u.as_ref()), ..found })
    };
    first_good(a, false, &[&real, &|| complex_eig(a, count, par), &turned])
}

fn real_eig(a: MatRef<f64>, count: usize, par: Par) -> Option<Found<c64>> {
    let (n, none) = (a.nrows(), ComputeEigenvectors::No);
    let (mut re, mut im, mut parts) = (Col::zeros(n), Col::zeros(n), Mat::zeros(n, count));
    let mut memory =
        MemBuffer::try_new(evd::evd_scratch::<f64>(n, none, eigenvectors(count), par, default())).ok()?;
    let (vectors, stack) = ((count > 0).then(|| parts.as_mut()), MemStack::new(&mut memory));
    evd::evd_real(a, re.as_diagonal_mut(), im.as_diagonal_mut(), None, vectors, par, stack, default())
        .ok()?;
    // A conjugate pair has the real part of its first vector in one column, and the imaginary part in the next.
    let (mut values, mut u) = (Vec::new(), zeros(n, count));
    while values.len() < n {
        let (j, pair) = (values.len(), usize::from(im[values.len()] != 0.0 && values.len() + 1 < n));
        for (k, sign) in (j..=j + pair).zip([1.0, -1.0]) {
            values.push(c64::new(re[j], sign * im[j]));
            for i in (0..n).filter(|_| count > 0) {
                u[(i, k)] = c64::new(parts[(i, j)], sign * pair as f64 * parts[(i, j + pair)]);
            }
        }
    }
    Some(normalized(values, u))
}

fn complex_eig(a: MatRef<c64>, count: usize, par: Par) -> Option<Found<c64>> {
    let (n, none) = (a.nrows(), ComputeEigenvectors::No);
    let (mut s, mut u) = (Col::zeros(n), zeros(n, count));
    let mut memory =
        MemBuffer::try_new(evd::evd_scratch::<c64>(n, none, eigenvectors(count), par, default())).ok()?;
    let vectors = (count > 0).then(|| u.as_mut());
    evd::evd_cplx(a, s.as_diagonal_mut(), None, vectors, par, MemStack::new(&mut memory), default()).ok()?;
    Some(normalized(s.iter().copied().collect(), u))
}

fn normalized(values: Vec<c64>, mut u: Mat<c64>) -> Found<c64> {
    let lengths = Vec::from_iter(u.col_iter().map(|column| column.norm_l2()));
    scale_columns(u.as_mut(), |j| lengths[j].recip().into());
    Found { values, u, v: None }
}

fn eigenvectors(count: usize) -> ComputeEigenvectors {
    if count > 0 { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No }
}

impl<T: Field> Found<T> {
    /// Tries the defining equations on one random vector, which costs next to nothing and shows any real fault.
    fn fits(&self, a: MatRef<T>, is_unitary: bool) -> bool {
        let (u, v) = (self.u.as_ref(), self.v.as_ref().unwrap_or(&self.u).as_ref());
        let (x, tolerance) =
            (noise::<T>(u.ncols(), 1, 0), T::SCALAR.epsilon() * (200 + 2 * a.nrows()) as f64);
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

    #[test]
    fn a_driver_that_fails_or_is_wrong_gives_way_to_the_next() {
        let a = faer::mat![[1.0, 2.0], [3.0, 4.0]];
        let last = || faer_svd(a.as_ref(), 2, usize::MAX);
        let spoiled = |by: f64| last().map(|found| Found { u: &found.u * by, ..found });
        let failing: [Driver<f64>; 3] = [&|| None, &|| spoiled(f64::NAN), &|| spoiled(1.0 + 1e-9)];
        let found = first_good(a.as_ref(), true, &[&failing[..], &[&last]].concat()).unwrap();
        assert_eq!(format!("{:.6} {:.6}", found.values[0].re, found.values[1].re), "5.464986 0.365966");
        assert_eq!(first_good(a.as_ref(), true, &failing).err().unwrap(), "did not converge");
    }
}
