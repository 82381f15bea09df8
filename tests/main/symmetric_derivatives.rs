//! Derivatives of symmetric tensors, against finite differences.

use fastrand::Rng;
use tensorhlo::linalg::{self, Truncation};
use tensorhlo::symmetry::{Braiding, SU2, Space, Structure};
use tensorhlo::{
    DType, Engine, Result, Tensor, checkpoint, gradient, hessian, hvp, jit, prepare, pullback, pushforward,
    tensor, with_pullback,
};

use crate::support::*;
use crate::symmetries::*;

type Function = fn(&Tensor) -> Result<Tensor>;

/// A smooth number that depends on all of `y`.
fn loss(y: Tensor) -> Result<Tensor> {
    let weights = y
        .structure()
        .map_or_else(|| Tensor::random(DType::C128, y.shape(), 1), |own| own.random(DType::C128, 1))?;
    let overlap = weights.inner(&y)?.real()?;
    (&overlap * &overlap)? + overlap
}

#[track_caller]
fn check(name: &str, function: Function, x: &Tensor, twice: bool) {
    let (f, direction) =
        (|x: &Tensor| loss(function(x)?), x.structure().unwrap().random(x.dtype(), 99).unwrap());
    let close = |what: &str, found: Result<Tensor>, expected: &Tensor| {
        let found = found.unwrap_or_else(|fault| panic!("{what} of {name} on {x:?}: {fault}"));
        assert!(
            size(&found - expected) <= 1e-6 * (size(Ok(expected.clone())) + 1.0),
            "{what} of {name} on {x:?}: {found} is not {expected}"
        );
    };
    let direction = (&direction / (8 * direction.norm().unwrap()).unwrap()).unwrap();
    let expected = slope(f, x, &direction);
    close("gradient", gradient(f, x, ()).and_then(|g| g.inner(&direction)?.real()), &expected);
    close("pushforward", pushforward(f, x, &direction, ()).map(|results| results.1), &expected);
    if twice {
        close(
            "hvp",
            hvp(f, x, &direction, ()).map(|results| results.2),
            &slope(|x| gradient(f, x, ()), x, &direction),
        );
    }
}

fn rebuilt(x: &Tensor, truncation: &Truncation) -> Result<Tensor> {
    let (u, s, v, error) = linalg::svd_trunc(x, truncation)?;
    tensor!(@planar [a b; c d] := (1 + error) * u[a b; k] * sqrt(s[k; l]) * v[l; c d] / s.norm()?)
}

const PLANAR: [(&str, Function); 5] = [
    (
        "network",
        |x| tensor!(@planar [a; f] := x[a b; c d] * x[c d; e g] * conj(x[f b; e g]) + 2 * x[a b; f b] / x.norm()?),
    ),
    ("crossing", |x| {
        tensor!(@planar [a b; c d] := τ[a b; i j] * x[i j; c d])?
            .twist(&[2], true)?
            .flip(&[0], false)?
            .transpose(&[1, 3], &[0, 2])
    }),
    ("truncated", |x| rebuilt(x, &Truncation::rank(5))),
    ("qr", |x| linalg::qr(x.repartition(3)?).and_then(|(q, r)| q * r.norm()?)),
    ("functions", |x| {
        linalg::expm((x / 4)?).and_then(|y| linalg::polar(linalg::inverse(y)?)).and_then(|(w, p)| w + p)
    }),
];

#[test]
fn every_kind_of_symmetry() {
    let rng = &mut Rng::with_seed(0);
    let wanted = ["U1", "SU2", "FermionParity", "FermionParity×SU2", "Fibonacci"];
    for (number, sample) in
        samples(&ALL).iter().filter(|sample| wanted.contains(&&*sample.0.to_string())).enumerate()
    {
        let [v, w] = [sample.space(rng, 1), sample.space(rng, 1)];
        let x = map(rng, [DType::F64, DType::C128][number % 2], [&v, &w], [&v, &w]);
        PLANAR.iter().for_each(|(name, function)| check(name, *function, &x, true));
        Engine::ALL[(number + 2) % 4]
            .scope(|| PLANAR[..3].iter().for_each(|(name, function)| check(name, *function, &x, false)));
        if sample.0.braiding() != Braiding::Anyonic {
            check(
                "permuted",
                |x| tensor!([e c; g a] := x[a b; i d] * x[i e; c b] * x[f h; f g] * x[j d; j h]),
                &x,
                false,
            );
        }
    }
}

#[test]
fn equal_values_within_a_sector() -> Result<()> {
    let v = Space::new(SU2, [(0, 1), (1, 1)])?;
    let functions: [(&str, Function); 4] = [
        ("rebuilt", |x| rebuilt(x, &Truncation::default())),
        ("polar", |x| linalg::polar(x).and_then(|(w, p)| w + p)),
        ("thermal", |x| {
            let (d, v) = linalg::eigh((x + x.adjoint()?)?)?;
            tensor!(w[k; l] := exp(-d[k; l]); [a b; c d] := v[a b; k] * w[k; l] * conj(v[c d; l]) / w[m; m])
        }),
        ("entropy", |x| {
            let (u, s, v) = linalg::svd(x)?;
            tensor!([a b; c d] := tensorscalar(s[k; l] * log(s[l; k])) * u[a b; m] * v[m; c d])
        }),
    ];
    for dtype in [DType::F64, DType::C128] {
        let unitary = linalg::polar(Structure::new([&v, &v], [&v, &v])?.random(dtype, 0)?)?.0;
        let one = unitary.structure().unwrap().identity(dtype)?;
        functions.iter().for_each(|(name, function)| {
            check(name, *function, &(2 * if *name == "thermal" { &one } else { &unitary }).unwrap(), true)
        });
    }
    Ok(())
}

#[test]
fn every_operator_weights_blocks_by_their_dimensions() -> Result<()> {
    let v = Space::new(SU2, [(0, 1), (1, 2), (2, 1)])?;
    let structure = Structure::new([&v], [&v])?;
    let [x, y] = [structure.random(DType::F64, 0)?, structure.random(DType::F64, 1)?];
    let (square, twice) = (|x: &Tensor| x.inner(x), (2 * &x)?);
    assert_same(&gradient(square, &x, ())?, &twice);
    assert_same(&gradient(|x: &Tensor| checkpoint(square, x), &x, ())?, &twice);
    assert_same(&gradient(|x: &Tensor| jit(square).call(x), &x, ())?, &twice);
    assert_same(&gradient(|x: &Tensor| x.to_dense().and_then(|dense| dense.inner(&dense)), &x, ())?, &twice);
    assert_same(&gradient(|x: &Tensor| with_pullback(square, |x, _, dy| (2 * x)? * dy, x), &x, ())?, &twice);
    assert_same(&hessian(square, &x, ())?.2, &(2 * Tensor::identity(DType::F64, structure.parameters())?)?);
    // A move is unitary, so its pullback is its inverse.
    let (bend, bent) = (|x: &Tensor| x.repartition(2), [x.repartition(2)?, y.repartition(2)?]);
    assert_same(&pullback(bend, &x, &bent[1], ())?.1, &y);
    for prepared in [prepare(bend, &x, ())?, prepare(bend, &x, ())?.via_pushforwards()] {
        prepared
            .pullback(&x, &bent, ())?
            .1
            .iter()
            .zip([&x, &y])
            .for_each(|(found, expected)| assert_same(found, expected));
    }
    assert!(fault(pullback(bend, &x, &y, ())).contains("the cotangent must be"));
    let values = Structure::diagonal(&v)?.random(DType::F64, 0)?;
    assert_same(&gradient(square, &values, ())?, &(2 * &values)?);
    let results = notation("s = conj(A[i; j]) * A[i; j]")?
        .run(&[("A", &x)], &options(|o| o.grad = Some(Vec::new())))?;
    assert_same(&results[1].1, &twice);
    Ok(())
}

#[test]
fn a_spectrum_keeps_its_derivative_through_the_methods() -> Result<()> {
    let v = Space::new(SU2, [(0, 2), (1, 3)])?;
    let structure = Structure::new([&v], [&v])?;
    let (x, weights) = (structure.identity(DType::F64)?, structure.random(DType::F64, 0)?);
    let rebuilt = |x: &Tensor| {
        let (u, s, v) = linalg::svd(x)?;
        u.compose(&s.sqrt()?)?.compose(&((&s * &s)? / (&s * s.sqrt()?)?)?.compose(&v)?)?.inner(&weights)
    };
    assert!(size(gradient(rebuilt, &x, ())? - &weights) < 1e-12);
    Ok(())
}
