//! Higher derivatives of functions of a spectrum whose values lie close together.

use tensorhlo::linalg::Truncation;
use tensorhlo::symmetry::{Space, Structure, U1};
use tensorhlo::{
    DType, Result, Tensor, c128, checkpoint, gradient, hessian, hvp, linalg, pushforward, tensor,
};

use crate::support::*;

type Function = fn(&Tensor) -> Result<Tensor>;

/// Chains of values that are each equal to the next, and spectra that decay to a floor.
fn spectra() -> Vec<Vec<f64>> {
    let chain = |step: f64| Vec::from_iter((0..6).map(|k| 1.0 - f64::from(k) * step));
    let decay = |ratio: f64, floor: f64| Vec::from_iter((0..18).map(|k| floor + ratio.powi(k)));
    let mut all = Vec::from([0.0, 1e-12, 1e-8, 3e-8, 1e-6, 1e-4, 1e-3].map(chain));
    all.extend([decay(0.1, 1.0), decay(0.1, 1e-3), decay(0.1, 1e-10), decay(0.1, 1e-14), decay(0.2, 1e-12)]);
    all
}

fn by_eigh(a: &Tensor, f: Function) -> Result<Tensor> {
    let (d, v) = linalg::eigh(a)?;
    tensor!([i, j] := v[i, k] * f(&d)?[k, l] * conj(v[j, l]))
}

fn random_hermitian(dtype: DType, size: usize, seed: u64) -> Tensor {
    let a = Tensor::random(dtype, &[size, size], seed).unwrap();
    tensor!([i, j] := a[i, j] + conj(a[j, i])).unwrap()
}

/// The second derivative of the square root at `diag(spectrum)` along `b` and `c`. Its divided difference has a
/// closed form that does not cancel.
fn curvature_of_sqrt(spectrum: &[f64], b: &Tensor, c: &Tensor) -> Vec<c128> {
    let (n, b, c) = (spectrum.len(), values(b), values(c));
    let sum = |i: usize, j: usize| spectrum[i].sqrt() + spectrum[j].sqrt();
    let term = |i: usize, k: usize, j: usize| {
        -(b[i * n + k] * c[k * n + j] + c[i * n + k] * b[k * n + j]) / (sum(i, k) * sum(k, j) * sum(i, j))
    };
    (0..n * n).map(|at| (0..n).map(|k| term(at / n, k, at % n)).sum()).collect()
}

#[test]
fn a_chain_of_equal_values_is_one_multiplet() {
    let source = "D[k,l], V[a,k] := eigh(A[a,b]); f = W[a,b]*V[a,k]*log(D[k,l])*V[b,l]";
    let (a, w) = (diag(&[1.0, 1.0 - 1e-8, 1.0 - 2e-8]).to_dense().unwrap(), filled(DType::F64, &[3, 3], 1.0));
    let second = options(|o| (o.grad, o.jvp) = (Some(vec!["A".into()]), Some(vec!["A".into()])));
    let operands: &Operands = &[("A", &a), ("W", &w)];
    for engine in engines() {
        let results = execute(&program_with(source, operands, &second).unwrap(), operands, engine);
        assert_close(&values(&results[3]), &[(-3.0).into(); 9], 1e-7);
    }
}

/// The reference is the central difference of `log(A + t·ones)`, by mpmath in 120 digits.
#[test]
fn the_logarithm_of_a_spectrum_that_decays_to_a_floor() -> Result<()> {
    let a = diag(&[1.0, 1e-4, 1e-8, 1e-11, 3e-12, 1.5e-12, 1.1e-12, 1e-12]).to_dense()?;
    let expected = [
        -310.771793439,
        -18382723816.7,
        -7.53467270219e17,
        -1.27468271641e23,
        -7.49902034672e23,
        -1.94234047834e24,
        -2.92501329442e24,
        -3.310505155e24,
    ];
    let ones = filled(DType::F64, &[8, 8], 1.0);
    let found = hvp(|a: &Tensor| by_eigh(a, Tensor::log)?.sum(), &a, &ones, ())?.2.diagonal()?;
    for (found, expected) in values(&found).into_iter().zip(expected) {
        assert_close(&[found], &[c128::from(expected)], 1e-7);
    }
    Ok(())
}

#[test]
fn the_square_root_in_every_mode() -> Result<()> {
    for (spectrum, dtype) in spectra().iter().zip([DType::F64, DType::C128].into_iter().cycle()) {
        let a = diag(spectrum).to_dense()?.cast(dtype)?;
        let [w, v] = [1, 2].map(|seed| random_hermitian(dtype, spectrum.len(), seed));
        let expected = curvature_of_sqrt(spectrum, &w, &v);
        let root = |a: &Tensor| by_eigh(a, Tensor::sqrt);
        let f = |a: &Tensor| w.inner(root(a)?)?.real();
        assert_close(&values(&hvp(f, &a, &v, ())?.2), &expected, 1e-6);
        let backward = gradient(|a: &Tensor| v.inner(gradient(f, a, ())?)?.real(), &a, ())?;
        assert_close(&values(&backward), &expected, 1e-6);
        let forward = pushforward(|a: &Tensor| Ok(pushforward(root, a, &w, ())?.1), &a, &v, ())?.1;
        assert_close(&values(&forward), &expected, 1e-6);
    }
    Ok(())
}

/// `expm` has derivatives that use no decomposition.
#[test]
fn the_exponential_keeps_its_digits_at_every_gap() -> Result<()> {
    let small = vec![1e-6, 2e-6, -1e-6];
    for (spectrum, dtype) in
        spectra().iter().chain([&small]).zip([DType::C128, DType::F64].into_iter().cycle())
    {
        let size = spectrum.len();
        let a = with_spectrum(3, dtype, [size, size], spectrum, true);
        let [w, v] = [1, 2].map(|seed| random_hermitian(dtype, size, seed));
        let (_, slope, curvature) = hvp(|a: &Tensor| w.inner(by_eigh(a, Tensor::exp)?)?.real(), &a, &v, ())?;
        let expected = hvp(|a: &Tensor| w.inner(linalg::expm(a)?)?.real(), &a, &v, ())?;
        assert_close(&values(&slope), &values(&expected.1), 1e-9);
        assert_close(&values(&curvature), &values(&expected.2), 1e-6);
    }
    Ok(())
}

#[test]
fn singular_values_single_precision_and_hessians() -> Result<()> {
    for (dtype, step, tolerance) in
        [(DType::F64, 1e-8, 1e-7), (DType::C128, 1e-6, 1e-7), (DType::F32, 5e-6, 1e-3)]
    {
        let spectrum = Vec::from_iter((0..4).map(|k| 1.0 - f64::from(k) * step));
        let a = with_spectrum(0, dtype, [5, 4], &spectrum, false);
        let [w, v] = [1, 2].map(|seed| Tensor::random(dtype, &[5, 4], seed).unwrap());
        let cube = |a: &Tensor| {
            let (u, s, v) = linalg::svd(a)?;
            w.inner(tensor!([i, j] := u[i, k] * exp(3 * log(s[k, l])) * v[l, j])?)?.real()
        };
        let direct = |a: &Tensor| w.inner(tensor!([i, j] := a[i, k] * conj(a[l, k]) * a[l, j])?)?.real();
        assert_close(&values(&hvp(cube, &a, &v, ())?.2), &values(&hvp(direct, &a, &v, ())?.2), tolerance);
        assert_close(&values(&hessian(cube, &a, ())?.2), &values(&hessian(direct, &a, ())?.2), tolerance);
    }
    Ok(())
}

#[test]
fn chains_within_the_sectors_of_a_symmetric_tensor() -> Result<()> {
    let spectra = [vec![1.0, 1.0 - 1e-8, 1.0 - 2e-8, 1.0 - 3e-8], vec![1.0, 1e-11, 3e-12, 1.5e-12, 1e-12]];
    let space = Space::new(U1, [(0, 4), (1, 5)])?;
    let structure = Structure::new([&space], [&space])?;
    let a = structure.from_blocks((0..2).map(|k| (k, diag(&spectra[k as usize]).to_dense().unwrap())))?;
    let hermitian = |seed| structure.random(DType::F64, seed).and_then(|x| &x + x.adjoint()?);
    let (w, v) = (hermitian(1)?, hermitian(2)?);
    let f = |a: &Tensor| {
        let (d, u) = linalg::eigh(a)?;
        w.inner(u.compose(&d.sqrt()?)?.compose(&u.adjoint()?)?)
    };
    let found = hvp(f, &a, &v, ())?.2;
    for (sector, spectrum) in (0..).zip(&spectra) {
        let expected = curvature_of_sqrt(spectrum, &w.block(sector)?, &v.block(sector)?);
        assert_close(&values(&found.block(sector)?), &expected, 1e-6);
    }
    Ok(())
}

#[test]
fn third_derivatives_and_moving_exponents() -> Result<()> {
    for spectrum in [[2.0, 1.0, 0.5], [1.0, 1.0, 0.5], [1.0, 1.0 - 1e-8, 1.0 - 2e-8]] {
        let a = with_spectrum(0, DType::F64, [3, 3], &spectrum, true);
        let [w, v] = [1, 2].map(|seed| random_hermitian(DType::F64, 3, seed));
        let third = |f: Function| {
            gradient(|a: &Tensor| v.inner(hvp(|a: &Tensor| w.inner(f(a)?), a, &v, ())?.2), &a, ())
        };
        assert_close(
            &values(&third(|a| by_eigh(a, Tensor::exp))?),
            &values(&third(|a| linalg::expm(a))?),
            1e-9,
        );

        let power = |a: &Tensor| {
            let (d, u) = linalg::eigh(a)?;
            w.inner(tensor!([i, j] := u[i, k] * d[k, l]^(a.tr()?) * u[j, l])?)
        };
        let expected = slope(|a| gradient(power, a, ()), &a, &v);
        assert_close(&values(&hvp(power, &a, &v, ())?.2), &values(&expected), 1e-7);
    }
    Ok(())
}

#[test]
fn checkpoints_and_cuts_by_value_at_close_values() -> Result<()> {
    let a = with_spectrum(0, DType::F64, [4, 4], &[2.0, 2.0 - 1e-6, 2.0 - 1e-5, 1.0], true);
    let [w, v] = [1, 2].map(|seed| random_hermitian(DType::F64, 4, seed));
    let by_value: Function = |a| {
        let (d, u, _) = linalg::eigh_trunc((1 * a)?, &Truncation::tolerance(0.5, 0.0))?;
        tensor!([i, j] := u[i, k] * exp(d[k, l]) * u[j, l])
    };
    let expected = values(&hvp(|a: &Tensor| w.inner(linalg::expm(a)?), &a, &v, ())?.2);
    for exponential in [by_value, |a| by_eigh(&(a + 0)?, Tensor::exp)] {
        let f = |a: &Tensor| w.inner(checkpoint(exponential, a)?);
        assert_close(&values(&hvp(f, &a, &v, ())?.2), &expected, 1e-6);
        let nested = gradient(|a: &Tensor| v.inner(gradient(f, a, ())?), &a, ())?;
        assert_close(&values(&nested), &expected, 1e-6);
    }
    Ok(())
}

/// The lowest vector of `[[0, b], [b, gap]]` is `(1, -b / gap)` to first order in `b`.
#[test]
fn a_function_of_one_vector_still_tells_close_values_apart() -> Result<()> {
    let gap = 1e-6;
    let a = diag(&[1.0, 1.0 + gap]).to_dense()?;
    let select = diag(&[1.0, 0.0]);
    let f = |a: &Tensor| {
        let (_, v) = linalg::eigh(a)?;
        tensor!([i, j] := v[i, k] * select[k, l] * v[j, l])?.sum()
    };
    let expected = [0.0, -1.0 / gap, -1.0 / gap, 0.0].map(c128::from);
    assert_close(&values(&gradient(f, &a, ())?), &expected, 1e-9);
    Ok(())
}
