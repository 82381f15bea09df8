//! Krylov solvers, against the factorizations of the whole matrix.

mod exponentials;
mod scales;
mod sectors;
mod spectra;

use tensorhlo::symmetry::{SU2, Space, Structure};
use tensorhlo::{DType, Krylov, Result, Tensor, c128, gradient, linalg, tensor};

use crate::support::*;

fn times(a: &Tensor) -> impl FnMut(&Tensor) -> Result<Tensor> + Copy {
    move |x| tensor!([i] := a[i, j] * x[j])
}

/// The diagonal matrix with these `values`.
fn diagonal(dtype: DType, values: &[f64]) -> Tensor {
    diag(values).cast(dtype).unwrap()
}

#[track_caller]
fn assert_values(found: &[f64], exact: &[f64], tolerance: f64) {
    let is_close =
        found.len() == exact.len() && found.iter().zip(exact).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_close, "{found:?} is not {exact:?}");
}

#[track_caller]
fn assert_eigenvector(
    mut map: impl FnMut(&Tensor) -> Result<Tensor>,
    value: c128,
    vector: &Tensor,
    tolerance: f64,
) {
    assert!(
        size(map(vector).unwrap() - (value * vector).unwrap()) < tolerance
            && (size(Ok(vector.clone())) - 1.0).abs() < tolerance
    );
}

#[test]
fn the_lowest_pairs_with_their_multiplets() -> Result<()> {
    let spectrum =
        Vec::from_iter([-2.0, -2.0, -1.9].into_iter().chain((0..47).map(|i| f64::from(i) / 10.0 - 1.0)));
    for (dtype, tolerance) in [(DType::F64, 1e-10), (DType::C128, 1e-10), (DType::F32, 1e-4)] {
        let h = with_spectrum(0, dtype, [50, 50], &spectrum, true);
        let found =
            Krylov::default().dimension(10).lowest(times(&h), &Tensor::random(dtype, &[50], 1)?, 3)?;
        for ((value, vector), exact) in found.values.iter().zip(&found.vectors).zip(&spectrum) {
            assert!((value - exact).abs() < tolerance && vector.dtype() == dtype);
            assert_eigenvector(times(&h), (*value).into(), vector, tolerance);
        }
    }
    Ok(())
}

#[test]
fn the_dominant_pairs_of_a_real_matrix_may_be_complex() {
    property(6, |rng| {
        let size = rng.usize(3..40);
        let a = Tensor::random(DType::F64, &[size, size], rng.u64(..)).unwrap();
        let found = Krylov::default()
            .dimension(16)
            .dominant(times(&a), &filled(DType::F64, &[size], 1.0), 3)
            .unwrap();
        for ((value, vector), exact) in
            found.values.iter().zip(&found.vectors).zip(values(&linalg::eig_vals(&a).unwrap()))
        {
            assert!((value.norm() - exact.norm()).abs() < 1e-9, "{value} is not {exact}");
            assert_eigenvector(times(&a), *value, vector, 1e-9);
        }
    });
}

#[test]
fn exponentials_in_real_and_imaginary_time() -> Result<()> {
    let (a, x) = (Tensor::random(DType::F64, &[40, 40], 0)?, Tensor::random(DType::F64, &[40], 1)?);
    let h = (&a + a.adjoint()?)?;
    for (matrix, t) in
        [(&a, c128::from(2.0)), (&h, c128::new(0.0, -9.0)), (&h, c128::from(-1.5)), (&h, c128::ZERO)]
    {
        let found = Krylov::default().dimension(12).exponentiate(times(matrix), t, &x)?;
        assert_eq!(found.dtype() == DType::F64, t.im == 0.0);
        assert_close(&values(&found), &values(&times(&linalg::expm((matrix * t)?)?)(&x)?), 1e-11);
    }
    assert_eq!(size(Krylov::default().exponentiate(times(&a), 1.0, &(&x * 0)?)), 0.0);
    Ok(())
}

#[test]
pub fn symmetric_tensors_have_their_own_inner_product() -> Result<()> {
    let v = Space::new(SU2, [(0, 2), (1, 2), (2, 1)])?;
    let (m, x) = (
        Structure::new([&v, &v], [&v, &v])?.random(DType::F64, 0)?,
        Structure::new([&v], [&v])?.random(DType::F64, 1)?,
    );
    let apply = |x: &Tensor| tensor!([a; b] := m[a d; c b] * x[c; d] + conj(m[c b; a d]) * x[c; d]);
    let found = Krylov::default().lowest(apply, &x, 2)?;
    found
        .values
        .iter()
        .zip(&found.vectors)
        .for_each(|(value, vector)| assert_eigenvector(apply, (*value).into(), vector, 1e-10));
    let later = Krylov::default().exponentiate(apply, c128::I, &x)?;
    assert!((size(Ok(later)) - size(Ok(x))).abs() < 1e-11);
    Ok(())
}

#[test]
fn what_cannot_be_solved_is_an_error() -> Result<()> {
    let (a, x, solver) =
        (Tensor::random(DType::F64, &[9, 9], 0)?, Tensor::random(DType::F64, &[9], 1)?, Krylov::default());
    assert!(fault(solver.lowest(times(&a), &x, 1)).contains("not Hermitian"));
    assert!(fault(solver.dominant(times(&a), &(&x * 0)?, 1)).contains("from 0"));
    assert!(fault(solver.dominant(times(&a), &x, 10)).contains("no 10 eigenpairs"));
    assert!(fault(solver.dominant(|x| x * f64::NAN, &x, 1)).contains("NaN"));
    assert!(fault(solver.dominant(|_| Ok(a.clone()), &x, 1)).contains("must return f64[9]"));
    assert!(
        fault(gradient(|a: &Tensor| solver.exponentiate(times(a), 1.0, &x)?.norm(), &a, ()))
            .contains("differentiated")
    );
    // All values of a cyclic shift have the same magnitude.
    let shift = Tensor::from_fn(&[40, 40], |i| f64::from(i[0] == (i[1] + 1) % 40))?;
    let first = Tensor::from_fn(&[40], |i| f64::from(i[0] == 0))?;
    assert_eq!(solver.dimension(4).budget(7).dominant(times(&shift), &first, 1)?.products, 7);
    Ok(())
}
