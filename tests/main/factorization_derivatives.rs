//! Derivatives through factorizations, against finite differences.

use tensorhlo::linalg::{self, Truncation};
use tensorhlo::ndarray::{array, s};
use tensorhlo::{
    DType, Engine, Result, Tensor, checkpoint, gradient, hessian, hvp, jit, prepare, pushforward, tensor,
};

use crate::support::*;

type Function = fn(&Tensor) -> Result<Vec<Tensor>>;

/// A smooth number that depends on every element of `parts`.
fn loss(parts: Vec<Tensor>) -> Result<Tensor> {
    parts.iter().enumerate().try_fold(Tensor::new(0.0)?, |sum, (k, part)| {
        let weighted = (part * Tensor::random(DType::C128, part.shape(), k as u64)?)?.real()?;
        (sum + weighted.sum()?)? + (&weighted * &weighted)?.sum()?
    })
}

/// Both modes at first order, and with `twice` at second.
#[track_caller]
fn check_derivatives(name: &str, function: Function, a: &Tensor, twice: bool) {
    let (f, direction) = (|a: &Tensor| loss(function(a)?), Tensor::random(a.dtype(), a.shape(), 99).unwrap());
    let close = |what: &str, found: Result<Tensor>, expected: &Tensor| {
        let found = found.unwrap_or_else(|fault| panic!("{what} of {name} on {}: {fault}", a.ty()));
        let [error, size] = [&found - expected, Ok(expected.clone())].map(size);
        assert!(error <= 2e-8 * (size + 1.0), "{what} of {name} on {}: {found} is not {expected}", a.ty());
    };
    let expected = slope(f, a, &direction);
    close("gradient", gradient(f, a, ()).and_then(|g| (g.conj()? * &direction)?.sum()?.real()), &expected);
    close("pushforward", pushforward(f, a, &direction, ()).map(|results| results.1), &expected);
    if twice {
        close(
            "hvp",
            hvp(f, a, &direction, ()).map(|results| results.2),
            &slope(|a| gradient(f, a, ()), a, &direction),
        );
    }
}

fn hermitian(a: &Tensor) -> Result<Tensor> {
    tensor!([i, j] := a[i, j] / 2 + conj(a[j, i]) / 2)
}

fn rebuilt((u, s, v, error): (Tensor, Tensor, Tensor, Tensor)) -> Result<Vec<Tensor>> {
    Ok(vec![tensor!([i, j] := u[i, k] * s[k, l] * v[l, j])?, error])
}

fn projector(n: Tensor) -> Result<Vec<Tensor>> {
    Ok(vec![tensor!([i, j] := n[i, k] * conj(n[j, k]))?])
}

#[test]
fn every_result_of_a_generic_matrix() {
    let any_shape: [(&str, Function); 12] = [
        ("svd", |a| linalg::svd(a).map(|(u, s, v)| vec![u, s, v])),
        ("svd_vals", |a| Ok(vec![linalg::svd_vals(a)?])),
        ("rank", |a| linalg::svd_trunc(a, &Truncation::rank(2)).map(|(u, s, v, e)| vec![u, s, v, e])),
        ("tolerance", |a| {
            linalg::svd_trunc(a, &Truncation::tolerance(2.5, 0.0)).map(|(u, s, v, e)| vec![u, s, v, e])
        }),
        ("filter", |a| rebuilt(linalg::svd_trunc(a, &Truncation::filter(|s| (s.re - 2.0).abs() > 0.5))?)),
        ("svd_full", |a| linalg::svd_full(a).and_then(|(u, s, v)| rebuilt((u, s, v, Tensor::new(0.0)?)))),
        ("qr", |a| linalg::qr(a).map(|(q, r)| vec![q, r])),
        ("lq", |a| linalg::lq(a).map(|(l, q)| vec![l, q])),
        ("polar", |a| linalg::polar(a).map(|(w, p)| vec![w, p])),
        ("right_polar", |a| linalg::right_polar(a).map(|(p, w)| vec![p, w])),
        ("left_null", |a| projector(linalg::left_null(a, None)?)),
        ("numerical null", |a| projector(linalg::left_null(a, Some(0.4))?)),
    ];
    let square: [(&str, Function); 8] = [
        ("eigh", |a| linalg::eigh(hermitian(a)?).map(|(d, v)| vec![d, v])),
        ("lowest", |a| {
            linalg::eigh_trunc(hermitian(a)?, &Truncation::lowest(2)).map(|(d, v, e)| vec![d, v, e])
        }),
        ("eig", |a| linalg::eig((a + diag(&[9.0, 18.0, 27.0]))?).map(|(d, v)| vec![d, v])),
        ("dominant", |a| {
            let shifted = (a + diag(&[9.0, 18.0, 27.0]))?;
            tensor!(v[a, k], d[k, l], w[l, b], e := eig(shifted[a, b]; rank = 2))
                .map(|(v, d, w, e)| vec![v, d, w, e])
        }),
        ("inverse", |a| Ok(vec![linalg::inverse(a)?])),
        ("solve", |a| Ok(vec![linalg::solve(a, a.slice(s![0, ..])?.exp()?)?])),
        ("expm", |a| Ok(vec![linalg::expm((a / 2)?)?])),
        ("sqrtm", |a| Ok(vec![linalg::sqrtm((a + diag(&[4.0; 3]))?)?])),
    ];
    for (dtype, shape) in [DType::F64, DType::C128]
        .into_iter()
        .flat_map(|dtype| [[3, 3], [5, 3], [3, 4]].map(|shape| (dtype, shape)))
    {
        let a = with_spectrum(5, dtype, shape, &[3.0, 2.0, 1.0], false);
        for (name, function) in any_shape.iter().chain(square.iter().filter(|_| shape == [3, 3])) {
            check_derivatives(name, *function, &a, true);
        }
    }
    // One vector has no basis to choose, but it has a phase.
    let a = Tensor::random(DType::C128, &[4, 3], 0).unwrap();
    check_derivatives("qr_full", |a| linalg::qr_full(a).map(|(q, r)| vec![q, r]), &a, true);
}

/// These depend on no basis, so they are smooth where values are equal.
const INVARIANT: [(&str, Function); 13] = [
    ("product", |a| rebuilt(linalg::svd_trunc(a, &Truncation::default())?)),
    ("truncated", |a| rebuilt(linalg::svd_trunc(a, &Truncation::rank(3))?)),
    ("polar", |a| linalg::polar(a).map(|(w, p)| vec![w, p])),
    ("functions", |a| {
        let (u, s, v) = linalg::svd(a)?;
        Ok(vec![
            tensor!([i, j] := u[i, k] * sqrt(s[k, l]) * v[l, j])?,
            tensor!([i, j] := u[i, k] / s[k, l] * v[l, j])?,
            tensor!([i, j] := u[i, k] * (cis(s[k, l]) + s[m, k]^2 * log(s[m, l]) / s.norm()?) * conj(u[j, l]))?,
        ])
    }),
    ("conjugate without conj(s)", |a| {
        let (u, s, v) = linalg::svd(a)?;
        Ok(vec![
            tensor!([i, j] := conj(u[i, k]) * s[k, l] * conj(v[l, j]))?,
            tensor!([i, j] := u[i, k] * s[l, k] * v[l, j])?,
        ])
    }),
    ("vector", |a| {
        let (u, s, v) = tensor!(u[a, k], s[k], v[k, b] := svd(a[a, b]))?;
        Ok(vec![tensor!([i, j] := sum(k; u[i, k] * s[k]^1.5 * v[k, j]))?])
    }),
    ("vector, summed last", |a| {
        let (d, v) = tensor!(d[k], v[a, k] := eigh(conj(a[x, a]) * a[x, b]))?;
        let w = Tensor::random(a.dtype(), &[4, 4], 7)?;
        Ok(vec![tensor!(o[k] := conj(v[a, k]) * w[a, b] * v[b, k]; o[k] * exp(-d[k]))?])
    }),
    ("vector, in one product", |a| {
        let ((u, s, v), w) =
            (tensor!(u[a, k], s[k], v[k, b] := svd(a[a, b]))?, Tensor::random(a.dtype(), a.shape(), 7)?);
        Ok(vec![tensor!(sum(k; w[a, b] * u[a, k] * s[k] * v[k, b]))?])
    }),
    ("entropy", |a| {
        let s = linalg::svd_vals(a)?;
        Ok(vec![tensor!(p[k] := s[k]^2 / tensorscalar(s[l] * s[l]); -p[k] * log(p[k]))?])
    }),
    ("through another", |a| {
        let (u, s, v) = linalg::svd(a)?;
        let (q, r) = linalg::qr(tensor!([k, j] := sqrt(s[k, l]) * v[l, j])?.reshape(&[4, 4])?)?;
        Ok(vec![tensor!([i, j] := u[i, k] * (sqrt(s[k, l]) * q[l, m]) * r[m, j])?])
    }),
    ("eigh", |a| {
        let (d, v) = tensor!(d[k, l], v[a, k] := eigh(conj(a[x, a]) * a[x, b]))?;
        Ok(vec![tensor!([i, j] := v[i, k] * exp(-d[k, l]) * conj(v[j, l]))?])
    }),
    ("projector", |a| projector(tensor!(d[k, l], v[a, k] := eigh(conj(a[x, a]) * a[x, b]; highest = 3))?.1)),
    ("checkpoint", |a| {
        let (u, s, v) =
            checkpoint(|a: &Tensor| linalg::svd((2 * a)?).and_then(|(u, s, v)| Ok((u, s.sqrt()?, v))), a)?;
        rebuilt((u, s, v, Tensor::new(0.0)?))
    }),
];

#[test]
fn equal_and_nearly_equal_values() {
    for (dtype, rows) in [(DType::F64, 4), (DType::C128, 4), (DType::C128, 6)] {
        for gap in [0.0, 1e-13, 1e-9, 1e-6] {
            let a = with_spectrum(1, dtype, [rows, 4], &[2.0 + gap, 2.0, 2.0 - gap, 1.0], false);
            INVARIANT.iter().for_each(|(name, function)| {
                check_derivatives(name, *function, &a, gap < 1e-10 && !name.starts_with("vector, "))
            });
        }
    }
    let by_eig: Function = |a| {
        Ok(vec![
            tensor!(v[a, k], d[k, l], w[l, b] := eig(a[a, b]); [i, j] := v[i, k] * exp(d[k, l]) * w[l, j])?,
        ])
    };
    let x = with_spectrum(3, DType::C128, [3, 3], &[2.0, 1.5, 1.0], false);
    let similar =
        tensor!([i, j] := x[i, k] * diag(&[1.0, 1.0, 0.5])[k, l] * linalg::inverse(&x).unwrap()[l, j])
            .unwrap();
    [similar, Tensor::identity(DType::F64, 3).unwrap()]
        .iter()
        .for_each(|a| check_derivatives("eig", by_eig, a, false));
}

#[test]
fn third_derivatives_at_equal_values() -> Result<()> {
    for (dtype, rows, names) in
        [(DType::F64, 4, ["polar", "checkpoint"]), (DType::C128, 5, ["truncated", "eigh"])]
    {
        let a = with_spectrum(1, dtype, [rows, 4], &[2.0, 2.0, 2.0, 1.0], false);
        let direction = Tensor::random(dtype, a.shape(), 99)?;
        for (name, function) in INVARIANT.iter().filter(|(name, _)| names.contains(name)) {
            let curvature = |a: &Tensor| Ok(hvp(|a: &Tensor| loss(function(a)?), a, &direction, ())?.2);
            let found = pushforward(curvature, &a, &direction, ())?.1;
            let expected = slope(curvature, &a, &direction);
            assert!(
                size(&found - &expected) <= 1e-5 * (size(Ok(expected.clone())) + 1.0),
                "{name}: {found} is not {expected}"
            );
        }
    }
    Ok(())
}

#[test]
fn values_of_zero() {
    let split: Function = |a| {
        let (u, s, v) = linalg::svd(a)?;
        Ok(vec![tensor!([i, j] := (u[i, k] * sqrt(s[k, l])) * (sqrt(s[l, m]) * v[m, j]))?])
    };
    for (dtype, shape) in [(DType::F64, [4, 4]), (DType::C128, [6, 4]), (DType::F64, [4, 5])] {
        let exact =
            Tensor::from_fn(&shape, |i| f64::from(i[0] == i[1] && i[0] < 2)).unwrap().cast(dtype).unwrap();
        for a in [
            with_spectrum(1, dtype, shape, &[2.0, 1.0, 0.0, 0.0], false),
            exact,
            Tensor::zeros(dtype, &shape).unwrap(),
        ] {
            check_derivatives("product", INVARIANT[0].1, &a, false);
            check_derivatives("split", split, &a, false);
        }
        // Zeros that are dropped do no harm at second order.
        let a = with_spectrum(1, dtype, shape, &[2.0, 2.0, 0.0, 0.0], false);
        check_derivatives(
            "dropped",
            |a| rebuilt(linalg::svd_trunc(a, &Truncation::rank(2))?).map(|all| all[..1].into()),
            &a,
            true,
        );
    }
}

#[test]
pub fn gradients_at_equal_and_zero_values_hold_at_any_scale() {
    on_every_engine(|| {
        for scale in [1.0, 1e-40, 1e40] {
            let a = (diag(&[2.0, 2.0, 1.0]).to_dense()? * scale)?;
            let slope = gradient(|a: &Tensor| INVARIANT[0].1(a)?[0].norm(), &a, ())?;
            assert_close(&values(&slope), &values(&(diag(&[2.0, 2.0, 1.0]) / 3)?), 1e-14);
            let sum = |a: &Tensor| rebuilt(linalg::svd_trunc(a, &Truncation::rank(1))?)?[0].sum();
            assert_close(
                &values(&gradient(sum, filled(DType::F64, &[3, 3], scale), ())?),
                &[1.0.into(); 9],
                1e-14,
            );
            let w = array![[0.0, 1.0], [1.0, 0.0]];
            let weighted = |a: &Tensor| tensor!(d[k, l], v[a, k] := eigh(a[a, b]); w[i, j] * v[i, k] * d[k, l] * v[j, l]);
            let slope = gradient(weighted, (Tensor::identity(DType::F64, 2)? * scale)?, ())?;
            assert_close(&values(&slope), &values(&Tensor::new(&w)?), 1e-14);
        }
        Ok(())
    });
}

#[test]
fn where_there_is_no_derivative_the_error_says_why() -> Result<()> {
    let cases: [(Function, [f64; 3], &str); 9] = [
        (
            |a| rebuilt(linalg::svd_trunc(a, &Truncation::rank(2))?).map(|all| all[..1].into()),
            [3.0, 2.0, 2.0],
            "cuts through a multiplet",
        ),
        (
            |a| rebuilt(linalg::svd_trunc(a, &Truncation::rank(2))?).map(|all| all[..1].into()),
            [3.0, 0.0, 0.0],
            "cuts through a multiplet",
        ),
        (
            |a| projector(linalg::svd_trunc(a, &Truncation::rank(1))?.0),
            [2.0, 2.0, 1.0],
            "cuts through a multiplet",
        ),
        (
            |a| Ok(vec![linalg::svd_trunc(a, &Truncation::rank(1))?.3]),
            [2.0, 2.0, 1.0],
            "cuts through a multiplet",
        ),
        (|a| Ok(vec![linalg::svd(a)?.0]), [2.0, 2.0, 1.0], "basis within a multiplet"),
        (|a| Ok(vec![linalg::svd_vals(a)?.slice(s![0])?]), [2.0, 2.0, 1.0], "tells equal values apart"),
        (|a| Ok(vec![linalg::polar(a)?.0]), [2.0, 1.0, 0.0], "singular value that is 0"),
        (|a| Ok(vec![linalg::qr(a)?.0]), [2.0, 1.0, 0.0], "does not have full rank"),
        (|a| Ok(vec![linalg::left_null(a, None)?]), [3.0, 2.0, 1.0], "which basis"),
    ];
    for (function, spectrum, cause) in cases {
        let (f, a) =
            (|a: &Tensor| loss(function(a)?), with_spectrum(0, DType::C128, [5, 3], &spectrum, false));
        for engine in [Engine::Direct, Engine::Pjrt(tensorhlo::Target::Portable)] {
            for message in engine.scope(|| [fault(gradient(f, &a, ())), fault(pushforward(f, &a, &a, ()))]) {
                assert!(message.contains(cause), "{message}");
            }
        }
    }
    let a = with_spectrum(0, DType::F64, [3, 3], &[3.0, 2.0, 2.0], false);
    // A multiplet that does not matter may be cut.
    let first: Function = |a| {
        let (u, s, ..) = linalg::svd_trunc(a, &Truncation::rank(2))?;
        Ok(vec![u.slice(s![.., 0])?, s.diagonal()?.slice(s![0])?])
    };
    check_derivatives("first", first, &a, false);
    assert!(fault(hvp(|a: &Tensor| loss(first(a)?), &a, &a, ())).contains("twice"));
    let broadened = |a: &Tensor| loss(rebuilt(linalg::svd_trunc(a, &Truncation::rank(2).broadening(1e-6))?)?);
    assert!(size(gradient(broadened, &a, ())) < 100.0);
    // The blocks cannot follow these, which must not give a finite, wrong answer.
    let by_hand = |a: &Tensor| {
        let (u, s, v) = linalg::svd(a)?;
        loss(vec![
            tensor!([i, j] := sum(k; u[i, k] * Tensor::concatenate(&[s.diagonal()?], 0)?[k] * v[k, j]))?,
        ])
    };
    assert!(fault(gradient(by_hand, &a, ())).contains("used one by one"));
    let product = |a: &Tensor| loss(INVARIANT[0].1(a)?);
    assert!(fault(hvp(product, filled(DType::F64, &[3, 3], 1.0), &a, ())).contains("twice"));
    Ok(())
}

#[test]
fn eig_beside_a_jordan_block() -> Result<()> {
    let dominant: Function = |a| {
        Ok(vec![
            tensor!(v[a, k], d[k, l], w[l, b] := eig(a[a, b]; rank = 1); [i, j] := v[i, k] * d[k, l] * w[l, j])?,
        ])
    };
    let a = Tensor::new(array![[2.0, 1.0, 1.0], [0.0, 1.0, 1.0], [0.0, 0.0, 1.0]])?;
    assert_close(&values(&dominant(&a)?[0].slice(s![0, ..])?), &[2.0, 2.0, 4.0].map(Into::into), 1e-14);
    let (q, _) = linalg::qr(Tensor::random(DType::C128, &[6, 6], 0)?)?;
    let nilpotent =
        Tensor::from_fn(&[6, 6], |i| if i == [0, 0] { 4.0 } else { f64::from(i[1] == i[0] + 1) })?;
    check_derivatives(
        "dominant",
        dominant,
        &tensor!([i, j] := q[i, k] * nilpotent[k, l] * conj(q[j, l]))?,
        true,
    );
    assert!(fault(tensor!(v[a, k], d[k, l], w[l, b] := eig(a[a, b]))).contains("Jordan block"));
    assert!(fault(gradient(|a: &Tensor| loss(vec![linalg::eig_vals(a)?]), &a, ())).contains("Jordan block"));
    Ok(())
}

#[test]
fn what_rounding_or_a_kink_would_spoil_is_refused() -> Result<()> {
    let (ones, graded) = (filled(DType::F64, &[3, 3], 1.0), diag(&[1.0, 1e-9, 2e-9]).to_dense()?);
    let total = |width: f64| {
        move |a: &Tensor| {
            let (d, v, _) = linalg::eigh_trunc(a, &Truncation::default().broadening(width))?;
            // Behind a slice, nothing shows that the basis does not matter.
            let v = v.slice(s![.., ..])?;
            tensor!([i, j] := v[i, k] * exp(d[k, l]) * v[j, l])?.sum()
        }
    };
    assert!(fault(hvp(total(0.0), &graded, &ones, ())).contains("`broadening=5e-6`"));
    let forward = |a: &Tensor| Ok(pushforward(total(0.0), a, &ones, ())?.1);
    assert!(fault(pushforward(forward, &graded, &ones, ())).contains("rounding"));
    let expected = hvp(|a: &Tensor| linalg::expm(a)?.sum(), &graded, &ones, ())?.2;
    assert_close(&values(&hvp(total(5e-6), &graded, &ones, ())?.2), &values(&expected), 1e-8);

    let lost = |a: &Tensor| tensor!(s[k], e := svd_vals(a[a, b]; rank = 1); e^2);
    assert!(fault(hvp(lost, &ones, &graded, ())).contains("kink"));
    let flip = array![[0.0, 1.0], [1.0, 0.0]];
    let largest = |a: &Tensor| tensor!(d[k] := eigh_vals(a[a, b]; rank = 1))?.sum();
    assert!(fault(gradient(largest, &flip, ())).contains("magnitudes"));
    assert_eq!(tensor!(d[k] := eigh_vals(flip[a, b]; rank = 1, multiplets = true))?.shape(), [2]);
    // Broadening does not hide a block that was lost.
    let by_hand = |a: &Tensor| {
        let (d, v) = tensor!(d[k], v[a, k] := eigh(a[a, b]; broadening = 1e-10))?;
        tensor!(sum(k; flip[i, j] * v[i, k] * Tensor::concatenate(&[&d], 0)?[k] * v[j, k]))
    };
    assert!(fault(gradient(by_hand, Tensor::identity(DType::F64, 2)?, ())).contains("one by one"));
    Ok(())
}

#[test]
fn batches_jit_and_single_precision() -> Result<()> {
    let a = with_spectrum(1, DType::C128, [5, 4], &[2.0, 2.0, 2.0, 1.0], false);
    let f = |a: &Tensor| {
        let (q, r) = linalg::qr(a)?;
        loss([INVARIANT[1].1(a)?, INVARIANT[3].1(a)?, vec![q, linalg::expm(linalg::inverse(r)?)?]].concat())
    };
    let direction = Tensor::random(DType::F64, a.shape(), 0)?;
    let ((_, slope, expected), (.., all)) = (hvp(f, &a, &direction, ())?, hessian(f, &a, ())?);
    assert_close(
        &values(&tensor!([i, j] := all.slice(s![.., .., .., .., 0])?[i, j, k, l] * direction[k, l])?),
        &values(&expected),
        1e-11,
    );
    let compiled = jit(f);
    let others =
        [gradient(|a: &Tensor| compiled.call(a), &a, ())?, prepare(f, &a, ())?.value_and_gradient(&a, ())?.1];
    others.iter().for_each(|other| assert_close(&values(other), &values(&slope), 1e-12));
    assert_close(&values(&gradient(f, a.cast(DType::C64)?, ())?), &values(&slope), 1e-4);
    Ok(())
}
