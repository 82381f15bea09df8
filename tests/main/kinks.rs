//! Second derivatives of smooth functions that are written with a magnitude, at the point where that is 0.

use tensorhlo::ndarray::array;
use tensorhlo::symmetry::{SU2, Space, Structure};
use tensorhlo::{
    DType, Result, Tensor, c128, checkpoint, gradient, hessian, hvp, jit, linalg, pushforward, tensor,
};

use crate::support::*;

type Function = fn(&Tensor) -> Result<Tensor>;

fn square(r: Tensor) -> Result<Tensor> {
    &r * &r
}

/// At 0, the Hessian of `f` must be `curvature` times the identity, in whichever way it is taken.
#[track_caller]
fn check_curvature(name: &str, f: Function, v: &Tensor, curvature: f64) -> Result<()> {
    let zero = (0 * v)?;
    let along = |x: &Tensor| Ok(pushforward(f, x, v, ())?.1);
    let products = [
        hvp(f, &zero, v, ())?.2,
        gradient(|x: &Tensor| v.inner(gradient(f, x, ())?)?.real(), &zero, ())?,
        gradient(along, &zero, ())?,
    ];
    for found in products {
        assert!(size(&found - (curvature * v)?) <= 1e-6 * size(Ok(v.clone())), "{name}: {found} for {v}");
    }
    let twice_forward = pushforward(along, &zero, v, ())?.1;
    assert!(size(twice_forward - (curvature * v.inner(v)?)?) <= 1e-5, "{name} for {v}");
    Ok(())
}

#[test]
fn the_square_of_a_norm() {
    on_every_engine(|| {
        let (_, slope, product) =
            hvp(|x: &Tensor| square(x.norm()?), array![0.0, 0.0], array![1.0, -3.0], ())?;
        assert_eq!((slope.as_slice::<f64>()?, product.as_slice::<f64>()?), (&[0.0; 2][..], &[2.0, -6.0][..]));
        let matrix = hessian(|x: &Tensor| square(x.norm()?), array![0.0, 0.0], ())?.2;
        assert_eq!(matrix.as_slice::<f64>()?, [2.0, 0.0, 0.0, 2.0]);
        Ok(())
    });
}

#[test]
fn smooth_functions_of_a_norm_in_every_layout() -> Result<()> {
    let space = Space::new(SU2, [(0, 1), (1, 2)])?;
    let directions = [
        Tensor::random(DType::F32, &[3], 0)?,
        Tensor::random(DType::C128, &[2, 2], 0)?,
        diag(&[1.0, -2.0]),
        Structure::new([&space], [&space])?.random(DType::C128, 0)?,
        Structure::diagonal(&space)?.random(DType::F64, 0)?,
    ];
    let cases: [(&str, Function, f64); 6] = [
        ("square", |x| square(x.norm()?), 2.0),
        ("cosine", |x| tensor!(cos(x.norm()?[])), -1.0),
        ("cube", |x| tensor!(x.norm()?[] ^ 3), 0.0),
        ("the norm itself", Tensor::norm, 0.0),
        ("checkpoint", |x| square(checkpoint(Tensor::norm, x)?), 2.0),
        ("jit", |x| jit(|x: &Tensor| (x.norm()? / 2)? * x.norm()?).call(x), 1.0),
    ];
    for (name, f, curvature) in cases {
        directions.iter().try_for_each(|v| check_curvature(name, f, v, curvature))?;
    }
    Ok(())
}

#[test]
fn smooth_functions_of_absolute_values() -> Result<()> {
    let cases: [(&str, Function, f64); 6] = [
        ("square", |x| tensor!(sum(i; abs(x[i]) ^ 2)), 2.0),
        ("power", |x| tensor!(sum(i; abs(x[i]) ^ { 2.0 })), 2.0),
        ("higher power", |x| tensor!(sum(i; abs(x[i]) ^ 2.5)), 0.0),
        ("cosine", |x| tensor!(sum(i; cos(abs(x[i])))), -1.0),
        ("the sum itself", |x| x.abs()?.sum(), 0.0),
        ("norm", |x| square(x.abs()?.norm()?), 2.0),
    ];
    for (name, f, curvature) in cases {
        for dtype in [DType::F64, DType::C128] {
            check_curvature(name, f, &Tensor::random(dtype, &[3], 0)?, curvature)?;
        }
    }
    // Only one element lies at the kink.
    let found = hessian(|x: &Tensor| tensor!(sum(i; cos(abs(x[i])))), array![0.0, -2.0], ())?.2;
    assert_close(&values(&found), &[-1.0, 0.0, 0.0, -2f64.cos()].map(c128::from), 1e-15);
    Ok(())
}

#[test]
fn magnitudes_of_a_spectrum() -> Result<()> {
    let v = Tensor::new(array![[1.0, 2.0], [2.0, -3.0]])?;
    check_curvature("norm", |a| square(linalg::eigh_vals(a)?.norm()?), &v, 2.0)?;
    check_curvature("abs", |a| tensor!(sum(k; abs(linalg::eigh_vals(a)?[k]) ^ 2)), &v, 2.0)?;
    let space = Space::new(SU2, [(0, 1), (1, 2)])?;
    for dtype in [DType::F64, DType::C128] {
        let x = Structure::new([&space], [&space])?.random(dtype, 0)?;
        check_curvature("symmetric", |a| square(linalg::eigh_vals(a)?.norm()?), &(&x + x.adjoint()?)?, 2.0)?;
    }
    // The dropped eigenvalue is `t` for `diag(2, t)`.
    let lost = |a: &Tensor| tensor!(d[k], e := eig_vals(a[a, b]; rank = 1); e ^ 2);
    let found = hvp(lost, array![[2.0, 0.0], [0.0, 0.0]], array![[0.0, 0.0], [0.0, 1.0]], ())?.2;
    assert_close(&values(&found), &[0.0, 0.0, 0.0, 2.0].map(c128::from), 1e-14);
    Ok(())
}

#[test]
fn a_power_whose_exponent_is_zero() -> Result<()> {
    let power = |(x, p): &(Tensor, Tensor)| tensor!(x ^ p);
    let (by_x, by_p) = hvp(power, (4.0, 0.0), (1.0, 1.0), ())?.2;
    assert_close(&[by_x.item()?, by_p.item()?], &[0.25, 0.25 + 4f64.ln().powi(2)].map(c128::from), 1e-15);
    Ok(())
}
