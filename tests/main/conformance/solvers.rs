//! The device's factorizations give the host's results, gauge and order included.

use tensorhlo::linalg::{self, Truncation};
use tensorhlo::symmetry::{SU2, Space, Structure, U1};
use tensorhlo::{DType, Device, Result, Tensor};

use super::device;
use crate::support::*;

#[track_caller]
fn agree(a: &Tensor, tolerance: f64, factorize: impl Fn(&Tensor) -> Result<Vec<Tensor>>) {
    for (found, expected) in factorize(&a.to(device()).unwrap()).unwrap().iter().zip(factorize(a).unwrap()) {
        assert_eq!(
            (found.device(), found.ty(), found.structure()),
            (device(), expected.ty(), expected.structure())
        );
        assert_close(
            &values(&found.parameters().unwrap()),
            &values(&expected.parameters().unwrap()),
            tolerance,
        );
    }
}

fn general(a: &Tensor) -> Result<Vec<Tensor>> {
    let all = tensorhlo::jit(|a: &Tensor| {
        let ((u, s, v), (q, r)) = (linalg::svd(a)?, linalg::qr(a)?);
        Ok(vec![u, s, v, q, r, linalg::svd_vals(a)?])
    });
    let (u, s, v, _) = linalg::svd_trunc(a, &Truncation::rank(3))?;
    Ok([all.call(a)?, vec![u, s, v]].concat())
}

fn hermitian(a: &Tensor) -> Result<Vec<Tensor>> {
    let mut all = vec![linalg::eigh_vals(a)?];
    for truncation in [Truncation::rank(3), Truncation::highest(2), Truncation::lowest(100)] {
        let (d, u, _) = linalg::eigh_trunc(a, &truncation)?;
        all.extend([d, u]);
    }
    Ok(all)
}

#[test]
fn dense_matrices_of_each_type_and_of_any_scale() -> Result<()> {
    let cases = [
        (DType::F64, [9, 5], 1e-200),
        (DType::C128, [5, 40], 1e200),
        (DType::F32, [1, 6], 1e20),
        (DType::C64, [6, 6], 1.0),
    ];
    for (dtype, shape, scale) in cases {
        let tolerance = if matches!(dtype, DType::F32 | DType::C64) { 1e-4 } else { 1e-11 };
        agree(&(Tensor::random(dtype, &shape, 0)? * scale)?, tolerance, general);
        agree(
            &with_spectrum(1, dtype, [5, 5], &[3.0, -4.0, 1.0, -0.5, 2.0].map(|x| x * scale), true),
            tolerance,
            hermitian,
        );
    }
    Ok(())
}

#[test]
fn blocks_of_many_sizes() -> Result<()> {
    let rows = Space::new(U1, [(0, 70), (1, 3), (2, 1), (3, 7), (4, 5), (5, 2)])?;
    let columns = Space::new(U1, [(0, 4), (1, 6), (2, 1), (3, 2), (4, 4), (6, 2)])?;
    for dtype in [DType::F64, DType::C128] {
        agree(&Structure::new([&rows], [&columns])?.random(dtype, 0)?, 1e-11, general);
        let square = Structure::new([&rows], [&rows])?.random(dtype, 1)?;
        agree(&(&square + square.adjoint()?)?, 1e-10, hermitian);
        assert!(fault(linalg::eigh(square.to(device())?)?.0.wait()).contains("not Hermitian"));
    }
    Ok(())
}

#[test]
fn the_gradient_through_a_symmetric_truncation() -> Result<()> {
    let space = Space::new(SU2, [(0, 2), (1, 2)])?;
    let loss = |t: &Tensor| {
        let (u, s, v, _) = linalg::svd_trunc(t.permute(&[0, 2], &[1])?, &Truncation::rank(3))?;
        u.compose(&s)?.compose(&v)?.permute(&[0, 2], &[1])?.inner(t)?.real()
    };
    let t = Structure::new([&space, &space], [&space])?.random(DType::C128, 0)?;
    agree(&t, 1e-10, |t| Ok(vec![tensorhlo::gradient(loss, t, ())?]));
    Ok(())
}

#[test]
fn a_failure_shows_when_any_later_result_is_read() -> Result<()> {
    let chain = |first: f64, steps: usize| {
        let start = real(&[2, 2], &[first, 1.0, 0.0, 1.0]).to(device())?;
        (0..steps).try_fold(linalg::svd(start)?.0, |x, _| linalg::qr((&x + &x)?).map(|(q, _)| q))
    };
    let (spoiled, cause) = (chain(f64::NAN, 3)?, "`svd` or `polar` was given NaN");
    assert!(fault(spoiled.reshape(&[4])?.sum()?.item::<f64>()).contains(cause));
    assert!(fault(spoiled.to(Device::CPU)).contains(cause) && spoiled.to_string().contains(cause));
    assert!(fault(chain(f64::NAN, 100).and_then(|x| x.wait())).contains(cause));
    assert!((size(chain(2.0, 100)) - 2f64.sqrt()).abs() < 1e-13);
    Ok(())
}

#[test]
fn the_plan_shows_the_trips_to_the_host() -> Result<()> {
    let cost = |source: &str| typed(source, "A=f64[4,4]", &Default::default()).map(|program| program.cost());
    assert_eq!(cost("U[i,k], S[k,l], V[l,j] := svd(A[i,j]); Q[i,k], R[k,j] := qr(U[i,j])")?.host_trips, 0);
    let cost = cost("B[i,j] := expm(A[i,j]); C[i,j] := B[i,k]*B[k,j]; D[i,j] := inverse(C[i,j])")?;
    assert_eq!((cost.host_trips, cost.to_string().matches("  [host]\n").count()), (2, 2), "{cost}");
    Ok(())
}
