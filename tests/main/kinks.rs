//! Second derivatives of smooth functions that are written with a magnitude, at the point where that is 0.

use tensorhlo::ndarray::array;
use tensorhlo::symmetry::{SU2, Space, Structure};
use tensorhlo::{
    DType, Result, Target, Tensor, c128, checkpoint, gradient, hessian, hvp, jit, linalg, pushforward, tensor,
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
    let singular = diag(&[0.0, 2.0]).to_dense()?;
    let meeting = |a: &Tensor| tensor!(d[k] := eigh_vals(a[a, b]); abs(d[k]) * abs(2 * d[k]));
    assert_refused(hvp(meeting, &singular, &v, ()));
    let trace_norm = |a: &Tensor| linalg::eigh_vals(a)?.abs()?.sum();
    assert_eq!(size(hvp(trace_norm, &singular, diag(&[1.0, 1.0]), ()).map(|all| all.2)), 0.0);
    // The dropped eigenvalue is `t` for `diag(2, t)`.
    let lost = |a: &Tensor| tensor!(d[k], e := eig_vals(a[a, b]; rank = 1); e ^ 2);
    let found = hvp(lost, array![[2.0, 0.0], [0.0, 0.0]], array![[0.0, 0.0], [0.0, 1.0]], ())?.2;
    assert_close(&values(&found), &[0.0, 0.0, 0.0, 2.0].map(c128::from), 1e-14);
    Ok(())
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>) {
    let message = fault(outcome);
    assert!(message.contains("at a kink") && message.contains("`abs2`"), "{message}");
}

#[test]
fn magnitudes_that_meet_or_vanish_to_second_order_are_refused() -> Result<()> {
    let cases: [Function; 11] = [
        |x| x.norm()? * (2 * x)?.norm()?,
        |x| tensor!(abs(x[i]) * abs(10 * x[i])),
        |x| tensor!(sum(i; (abs(x[i]) + abs(2 * x[i])) ^ 2)),
        |x| square(((2 * x)?.norm()? - x.norm()?)?),
        |x| square(x.abs()?.sum()?),
        |x| x.abs()?.norm()? * (2 * x.abs()?)?.norm()?,
        |x| tensor!(abs(x[i] * x[i])),
        |x| tensor!(sum(i; abs(x[i] ^ 2))),
        |x| tensor!(sum(i; abs(x[i] ^ 2) + abs(-x[i] ^ 2))),
        |x| tensor!([i, j] := x[i] * x[j])?.norm(),
        |x| checkpoint(|x: &Tensor| (x * x)?.abs(), x)?.sum(),
    ];
    for dtype in [DType::F32, DType::C128] {
        let v = Tensor::random(dtype, &[2], 0)?;
        let zero = (0 * &v)?;
        for f in cases {
            assert_eq!(size(gradient(f, &zero, ())), 0.0);
            assert_refused(hvp(f, &zero, &v, ()));
            assert!(size(hvp(f, &v, &v, ()).map(|all| all.2)) > 0.0);
        }
    }
    let (zero, v) = (real(&[2], &[0.0; 2]), real(&[2], &[1.0, 0.0]));
    for f in [cases[0], cases[7]] {
        let along = |x: &Tensor| Ok(pushforward(f, x, &v, ())?.1);
        assert_refused(gradient(along, &zero, ()));
        assert_refused(pushforward(along, &zero, &v, ()));
        assert_refused(gradient(|x: &Tensor| v.inner(gradient(f, x, ())?), &zero, ()));
        assert_refused(gradient(|x: &Tensor| hessian(f, x, ())?.2.sum(), &zero, ()));
        on_every_engine(|| {
            assert_refused(hessian(f, &zero, ()));
            Ok(())
        });
    }
    Ok(())
}

#[test]
fn a_plain_kink_adds_no_curvature() -> Result<()> {
    let x = real(&[3], &[0.0, 2.0, 0.0]);
    let cases: [(Function, [f64; 3]); 7] = [
        (|x| x.abs()?.sum()? + x.inner(x)?, [2.0; 3]),
        (|x| tensor!(x[i] * abs(x[i])), [0.0, 2.0, 0.0]),
        (|x| tensor!(sum(i; abs(x[i] - x[i] ^ 2))), [0.0, 2.0, 0.0]),
        (|x| tensor!(sum(i; abs(x[i] ^ 3))), [0.0, 12.0, 0.0]),
        (|x| tensor!(sum(i; abs(x[i] ^ 2) ^ 2)), [0.0, 48.0, 0.0]),
        (|x| tensor!(sum(i; abs(abs(x[i]) - abs(3 * x[i])))), [0.0; 3]),
        (|x| (real(&[3], &[0.0, 1.0, 0.0]) * (x * x)?)?.abs()?.sum(), [0.0, 2.0, 0.0]),
    ];
    for (f, curvatures) in cases {
        assert_close(&values(&hessian(f, &x, ())?.2), &values(&diag(&curvatures)), 1e-14);
    }
    let weighted = |(x, w): &(Tensor, Tensor)| tensor!(w[i] * abs(x[i]));
    let ones = filled(DType::F64, &[3], 1.0);
    let (by_x, by_w) = hvp(weighted, (&x, &ones), (&ones, &ones), ())?.2;
    assert_eq!([by_x.as_slice::<f64>()?, by_w.as_slice()?], [[0.0, 1.0, 0.0]; 2]);
    Ok(())
}

#[test]
fn a_sign_undoes_an_absolute_value() -> Result<()> {
    let x = real(&[2], &[0.0, -1.0]);
    let cases: [(Function, [f64; 2]); 3] = [
        (|x| tensor!(sign(x[i]) * abs(x[i])), [1.0, 1.0]),
        (|x| tensor!(sign(x[i]) * log(outersum(1 + abs(x[i])))), [1.0, 0.5]),
        (
            |x| tensor!(sign(x[i]) * outersum(abs(x[i]) - 0.5 + abs(outersum(abs(x[i]) - 0.5))) / 2),
            [0.0, 1.0],
        ),
    ];
    for (f, slope) in cases {
        assert_eq!(gradient(f, &x, ())?.as_slice::<f64>()?, slope);
    }
    assert_refused(gradient(|x: &Tensor| tensor!(sign(2 * x[i]) * abs(x[i])), &x, ()));
    Ok(())
}

#[test]
fn a_checked_derivative_can_be_written_for_other_tools() -> Result<()> {
    let second = options(|options| (options.grad, options.jvp) = (Some(Vec::new()), Some(Vec::new())));
    let program = typed("f = abs(x[i]) * abs(10*x[i])", "x=f64[2]", &second)?;
    assert!(!program.stablehlo(Target::Portable)?.to_string().contains("custom_call"));
    assert!(program.notation()?.contains("jvp_grad_x"));
    Ok(())
}

#[test]
fn a_power_whose_exponent_is_zero() -> Result<()> {
    let power = |(x, p): &(Tensor, Tensor)| tensor!(x ^ p);
    let (by_x, by_p) = hvp(power, (4.0, 0.0), (1.0, 1.0), ())?.2;
    assert_close(&[by_x.item()?, by_p.item()?], &[0.25, 0.25 + 4f64.ln().powi(2)].map(c128::from), 1e-15);
    Ok(())
}
