//! Each factorization satisfies its defining equations, on spectra that are hard for it.

use tensorhlo::linalg::{self, Truncation};
use tensorhlo::ndarray::{array, s};
use tensorhlo::{DType, Engine, Result, Tensor, c128, tensor};

use crate::support::*;

/// A matrix whose spectrum is known.
struct Case {
    a: Tensor,
    /// In descending order of magnitude.
    spectrum: Vec<f64>,
    /// What rounding may leave of 0, beside 1 and beside the matrix.
    rounding: [f64; 2],
}

/// Most are small, and some are large enough for the blocked and the two-stage methods.
fn case(rng: &mut fastrand::Rng, is_square: bool, is_hermitian: bool) -> Case {
    let dtype = [DType::F64, DType::C128, DType::F32, DType::C64][rng.usize(..4)];
    let (is_double, most) =
        (matches!(dtype, DType::F64 | DType::C128), rng.choice([3, 9, 9, 30, 80]).unwrap());
    let rows = rng.usize(if most > 9 { most * 2 / 3 } else { 0 }..=most);
    let least = rows * rng.usize(..2);
    let columns = if is_square { rows } else { rng.usize(least..=most) };
    let (count, style) = (rows.min(columns), rng.usize(..7));
    let scale = if is_double { [1.0, 1.0, 1e-200, 1e200] } else { [1.0, 1.0, 1e-20, 1e20] }[rng.usize(..4)];
    let value = |k: usize| match style {
        0 => 1.0 - k as f64 / count as f64,
        1 => 10f64.powf(-20.0 * k as f64 / count as f64),
        2 => f64::from(3 * k < count),
        3 => [3.0, 2.0, 1.0][3 * k / count],
        4 => 1.0 - 1e-15 * k as f64,
        5 => 0.5f64.powi(k as i32 / 2),
        _ => 0.0,
    };
    let sign = |k: usize| if is_hermitian && k % 3 == 1 { -1.0 } else { 1.0 };
    let spectrum = Vec::from_iter((0..count).map(|k| scale * sign(k) * value(k)));
    let a = with_spectrum(rng.u64(..), dtype, [rows, columns], &spectrum, is_hermitian);
    let unit =
        8.0 * (rows.max(columns) + 1) as f64 * if is_double { f64::EPSILON } else { f32::EPSILON.into() };
    Case { rounding: [unit, unit * spectrum.first().unwrap_or(&0.0)], a, spectrum }
}

impl Case {
    #[track_caller]
    fn vanishes(&self, x: Result<Tensor>) {
        let size = size(x);
        assert!(size <= self.rounding[1], "{size:e} on {} with {:?}", self.a.ty(), self.spectrum);
    }

    #[track_caller]
    fn equals(&self, x: Result<Tensor>, y: &Tensor) {
        self.vanishes(x.unwrap() - y);
    }

    #[track_caller]
    fn has_orthonormal_columns(&self, u: &Tensor) {
        let one = Tensor::identity(u.dtype(), u.shape()[1]).unwrap();
        let size = size(tensor!([k, l] := conj(u[i, k]) * u[i, l] - one[k, l]));
        assert!(size <= self.rounding[0], "{size:e} on {} with {:?}", self.a.ty(), self.spectrum);
    }

    #[track_caller]
    fn has_values(&self, found: Tensor, expected: &[f64]) {
        self.equals(Ok(found), &real(&[expected.len()], expected));
    }
}

fn adjoint(x: &Tensor) -> Tensor {
    tensor!([i, j] := conj(x[j, i])).unwrap()
}

/// In each column, an entry of the largest magnitude is real and positive.
#[track_caller]
fn assert_gauge(u: &Tensor) {
    for column in values(&adjoint(u)).chunks(u.shape()[0].max(1)) {
        let largest = column.iter().map(|z| z.norm()).fold(0.0, f64::max);
        assert!(column.iter().any(|z| z.im == 0.0 && z.re >= largest * 0.999));
    }
}

#[test]
pub fn svd() {
    property(60, |rng| {
        let case = case(rng, false, false);
        for (is_full, (u, s, v)) in
            [linalg::svd, linalg::svd_full].map(|svd| svd(&case.a).unwrap()).into_iter().enumerate()
        {
            case.equals(tensor!([i, j] := u[i, k] * s[k, l] * v[l, j]), &case.a);
            [&u, &adjoint(&v)].into_iter().for_each(|side| case.has_orthonormal_columns(side));
            assert_eq!(
                s.shape(),
                if is_full == 1 { case.a.shape().to_vec() } else { vec![case.spectrum.len(); 2] }
            );
            assert_gauge(&u);
        }
        case.has_values(linalg::svd_vals(&case.a).unwrap(), &case.spectrum);
    });
}

#[test]
pub fn truncated_svd() {
    property(80, |rng| {
        let case = case(rng, false, false);
        let rank = rng.usize(..=case.spectrum.len() / rng.clone().usize(1..5));
        let (a, (u, s, v, error)) = (&case.a, linalg::svd_trunc(&case.a, &Truncation::rank(rank)).unwrap());
        case.vanishes(tensor!([i, l] := a[i, j] * conj(v[l, j]) - u[i, k] * s[k, l]));
        case.vanishes(tensor!([k, j] := conj(u[i, k]) * a[i, j] - s[k, l] * v[l, j]));
        [&u, &adjoint(&v)].into_iter().for_each(|side| case.has_orthonormal_columns(side));
        case.has_values(s.diagonal().unwrap(), &case.spectrum[..rank]);
        case.equals(real(&[case.spectrum.len() - rank], &case.spectrum[rank..]).norm(), &error);
    });
}

#[test]
pub fn eigh() {
    property(60, |rng| {
        let (case, rank) = (case(rng, true, true), rng.usize(..5));
        let (a, mut ascending) = (&case.a, case.spectrum.clone());
        ascending.sort_by(f64::total_cmp);
        let (lowest, most, _) = linalg::eigh_trunc(a, &Truncation::lowest(rank)).unwrap();
        for (d, v) in [linalg::eigh(a).unwrap(), (lowest, most)] {
            case.vanishes(tensor!([i, l] := a[i, j] * v[j, l] - v[i, k] * d[k, l]));
            case.has_values(d.diagonal().unwrap(), &ascending[..d.shape()[0]]);
            case.has_orthonormal_columns(&v);
            assert_gauge(&v);
        }
        case.has_values(linalg::eigh_vals(a).unwrap(), &ascending);
        let sizes = Vec::from_iter(case.spectrum.iter().take(rank).map(|x| x.abs()));
        case.has_values(
            linalg::eigh_trunc(a, &Truncation::rank(rank)).unwrap().0.diagonal().unwrap().abs().unwrap(),
            &sizes,
        );
    });
}

#[test]
pub fn eig() {
    property(40, |rng| {
        let is_hermitian = rng.bool();
        let case = case(rng, true, is_hermitian);
        let (a, (d, v)) = (&case.a, linalg::eig(&case.a).unwrap());
        case.vanishes(tensor!([i, l] := a[i, j] * v[j, l] - v[i, k] * d[k, l]));
        assert!(
            size(tensor!([k] := conj(v[i, k]) * v[i, k]).and_then(|lengths| lengths - 1)) <= case.rounding[0]
        );
        case.vanishes(tensor!(a[i, i] - d[k, k]));
        case.equals(linalg::eig_vals(a).unwrap().sum(), &d.sum().unwrap());
        assert_gauge(&v);
        if is_hermitian {
            case.has_values(
                d.diagonal().unwrap().abs().unwrap(),
                &Vec::from_iter(case.spectrum.iter().map(|x| x.abs())),
            );
            // The vectors of equal values are independent.
            assert!(values(&linalg::svd_vals(&v).unwrap()).iter().all(|s| s.re > 1e-6));
        }
    });
    let (d, _) = linalg::eig(array![[0.0, -2.0], [2.0, 0.0]]).unwrap();
    assert_close(&values(&d.diagonal().unwrap()), &[c128::new(0.0, 2.0), c128::new(0.0, -2.0)], 1e-15);
}

#[test]
pub fn qr_and_lq() {
    property(50, |rng| {
        let case = case(rng, false, false);
        let lq = [linalg::lq, linalg::lq_full]
            .map(|lq| lq(adjoint(&case.a)).map(|(l, q)| (adjoint(&q), adjoint(&l))));
        for (k, factors) in [linalg::qr(&case.a), linalg::qr_full(&case.a)].into_iter().chain(lq).enumerate()
        {
            let (q, r) = factors.unwrap();
            case.equals(tensor!([i, j] := q[i, k] * r[k, j]), &case.a);
            case.has_orthonormal_columns(&q);
            assert_eq!(q.shape()[1], [case.spectrum.len(), case.a.shape()[0]][k % 2]);
            for (at, z) in values(&r).into_iter().enumerate() {
                let (i, j) = (at / r.shape()[1], at % r.shape()[1]);
                assert!(i < j || z.im == 0.0 && if i == j { z.re >= 0.0 } else { z.re == 0.0 });
            }
        }
    });
}

#[test]
pub fn polar_and_null_spaces() {
    property(40, |rng| {
        let case = case(rng, false, false);
        let (a, [rows, columns]) = (&case.a, [0, 1].map(|axis| case.a.shape()[axis]));
        let ((w, p), (right_p, right_w)) = (linalg::polar(a).unwrap(), linalg::right_polar(a).unwrap());
        case.equals(tensor!([i, j] := w[i, k] * p[k, j]), a);
        case.equals(tensor!([i, j] := right_p[i, k] * right_w[k, j]), a);
        case.has_orthonormal_columns(&if rows >= columns { w } else { adjoint(&w) });
        case.equals(Ok(adjoint(&p)), &p);
        case.equals(tensor!(p[k, k] - right_p[k, k]), &Tensor::new(0.0).unwrap());

        let whole = size(Ok(real(&[case.spectrum.len()], &case.spectrum)));
        for rtol in [None, Some(3e-3)] {
            let rank = case.spectrum.iter().filter(|s| rtol.is_none_or(|rtol| **s > rtol * whole)).count();
            let (left, right) = (linalg::left_null(a, rtol).unwrap(), linalg::right_null(a, rtol).unwrap());
            assert_eq!((left.shape()[1], right.shape()[0]), (rows - rank, columns - rank));
            let rest = real(&[case.spectrum.len() - rank], &case.spectrum[rank..]).norm().unwrap();
            case.equals(tensor!([k, j] := conj(left[i, k]) * a[i, j]).unwrap().norm(), &rest);
            case.equals(tensor!([i, k] := a[i, j] * conj(right[k, j])).unwrap().norm(), &rest);
            [&left, &adjoint(&right)].into_iter().for_each(|side| case.has_orthonormal_columns(side));
        }
    });
}

#[test]
pub fn solve_inverse_and_functions() {
    property(30, |rng| {
        let (dtype, n) =
            (rng.choice([DType::F64, DType::C128, DType::F32, DType::C64]).unwrap(), rng.usize(..20));
        let tolerance = (n + 1) as f64 * if matches!(dtype, DType::F64 | DType::C128) { 1e-14 } else { 5e-6 };
        let close =
            |x: Result<Tensor>, y: &Tensor| assert!(size(x.unwrap() - y) <= tolerance * size(Ok(y.clone())));
        // A matrix that is not normal, and its functions from their definition.
        let x = with_spectrum(
            rng.u64(..),
            dtype,
            [n, n],
            &Vec::from_iter((0..n).map(|_| 1.0 + rng.f64())),
            false,
        );
        let (y, scale) = (linalg::inverse(&x).unwrap(), rng.choice([0.01, 0.3, 1.0, 8.0]).unwrap());
        let d = Tensor::from_fn(&[n], |_| scale * (0.5 + rng.f64())).unwrap().cast(dtype).unwrap();
        let of = |d: Result<Tensor>| {
            tensor!([i, j] := sum(k; x[i, k] * d.as_ref().unwrap()[k] * y[k, j])).unwrap()
        };
        let (a, b) = (of(Ok(d.clone())), Tensor::random(dtype, &[n, 3], 0).unwrap());
        close(tensor!([i, j] := x[i, k] * y[k, j]), &Tensor::identity(dtype, n).unwrap());
        close(tensor!([i, j] := a[i, k] * linalg::solve(&a, &b).unwrap()[k, j]), &b);
        close(linalg::expm(&a), &of(d.exp()));
        close(linalg::sqrtm(&a), &of(d.sqrt()));
    });
}

#[test]
fn functions_of_singular_and_defective_matrices() {
    on_every_engine(|| {
        let close = |x: Tensor, expected: &[f64]| {
            assert_close(&values(&x), &values(&real(&[expected.len()], expected)), 1e-14)
        };
        close(linalg::expm(array![[0, 3], [0, 0]])?, &[1.0, 3.0, 0.0, 1.0]);
        close(
            linalg::expm(array![[0.0, -30.0], [30.0, 0.0]])?,
            &[30f64.cos(), -30f64.sin(), 30f64.sin(), 30f64.cos()],
        );
        close(linalg::sqrtm(array![[4.0, 1.0], [0.0, 4.0]])?, &[2.0, 0.25, 0.0, 2.0]);
        close(linalg::sqrtm(array![[0.0, -2.0], [2.0, 0.0]])?, &[1.0, -1.0, 1.0, 1.0]);
        close(linalg::sqrtm(array![[1.0, 3.0], [0.0, 0.0]])?, &[1.0, 3.0, 0.0, 0.0]);
        close(linalg::solve(array![[1.0, 0.0], [0.0, 1e-30]], array![1.0, 1e-30])?, &[1.0, 1.0]);
        let root = linalg::sqrtm(filled(DType::F64, &[4, 4], 1.0))?;
        close(tensor!([i, j] := root[i, k] * root[k, j])?, &[1.0; 16]);
        assert_close(
            &values(&linalg::sqrtm(filled(DType::C128, &[1, 1], -4.0))?),
            &[c128::new(0.0, 2.0)],
            1e-15,
        );
        Ok(())
    });
}

#[test]
fn results_repeat_on_every_engine_and_in_every_layout() {
    let a = Tensor::random(DType::C128, &[7, 5], 3).unwrap();
    let all = |a: &dyn tensorhlo::AsOperand| {
        let ((u, s, v), (q, r)) = (linalg::svd(a).unwrap(), linalg::qr_full(a).unwrap());
        [u, s, v, q, r].iter().flat_map(values).collect::<Vec<_>>()
    };
    let by_columns = adjoint(&a).conj().unwrap().to_array::<c128>().unwrap().reversed_axes();
    for engine in Engine::ALL {
        assert_eq!(engine.scope(|| all(&by_columns)), all(&a));
    }
    // The gauge does not follow the phase of the matrix.
    assert_close(
        &values(&linalg::svd((&a * c128::I).unwrap()).unwrap().0),
        &values(&linalg::svd(&a).unwrap().0),
        1e-13,
    );
}

#[test]
fn integer_input_and_a_spectrum_over_ten_decades() -> Result<()> {
    assert_eq!(format!("{:.6}", linalg::svd_vals(array![[1, 2], [3, 4]])?), "[5.464986, 0.365966]");
    let spectrum = Vec::from_iter((0..96).map(|k| 10f64.powf(-10.0 * f64::from(k) / 95.0)));
    let a = with_spectrum(0, DType::C128, [96, 96], &spectrum, false);
    let (leading, all) = (linalg::svd_trunc(&a, &Truncation::rank(9))?, linalg::svd(&a)?);
    for found in [linalg::svd_vals(&a)?, all.1.diagonal()?] {
        assert_close(&values(&found), &values(&real(&[96], &spectrum)), 4e-15);
    }
    assert_close(&values(&leading.0), &values(&all.0.slice(s![.., ..9])?), 1e-13);
    Ok(())
}

#[test]
pub fn bad_matrices_are_errors_that_name_the_operation() {
    type Call = fn(&Tensor) -> Result<()>;
    let calls: [(&str, Call); 10] = [
        ("svd", |a| linalg::svd(a)?.0.wait()),
        ("svd", |a| linalg::svd_trunc(a, &Truncation::tolerance(0.1, 0.0)).map(drop)),
        ("svd", |a| linalg::polar(a)?.0.wait()),
        ("eigh", |a| linalg::eigh_vals(a)?.wait()),
        ("eig", |a| linalg::eig(a).map(drop)),
        ("qr", |a| linalg::qr(a)?.0.wait()),
        ("lq", |a| linalg::lq(a)?.0.wait()),
        ("inverse", |a| linalg::inverse(a).map(drop)),
        ("expm", |a| linalg::expm(a).map(drop)),
        ("sqrtm", |a| linalg::sqrtm(a).map(drop)),
    ];
    on_every_engine(|| {
        for ((name, call), bad) in
            calls.iter().flat_map(|call| [f64::NAN, f64::NEG_INFINITY].map(|bad| (call, bad)))
        {
            let message = fault(call(&real(&[2, 2], &[1.0, 0.0, 0.0, bad])));
            assert!(
                message.contains(&format!("`{name}`")) && message.contains("NaN or an infinite"),
                "{message}"
            );
        }
        assert!(
            fault(linalg::eigh(array![[1.0, 2.0], [3.0, 4.0]]).and_then(|all| all.0.wait()))
                .contains("not Hermitian")
        );
        assert!(fault(linalg::inverse(array![[1, 2, 3], [4, 5, 6], [7, 8, 9]])).contains("singular"));
        assert!(fault(linalg::inverse(diag(&[1.0, 0.0]))).contains("no finite value"));
        assert!(fault(linalg::sqrtm(array![[0.0, 1.0], [1.0, 0.0]])).contains("negative eigenvalue"));
        assert!(fault(linalg::sqrtm(array![[0.0, 1.0], [0.0, 0.0]])).contains("no principal square root"));
        assert!(fault(linalg::expm(array![[1000.0]])).contains("too large"));
        assert!(
            fault(linalg::svd(filled(DType::F64, &[2, 2], f64::MAX)).and_then(|all| all.0.wait()))
                .contains("too large")
        );
        Ok(())
    });
}

#[test]
fn expm_far_from_normal() {
    let (e, found) = (1f64.exp(), linalg::expm(array![[1.0, 1e17], [0.0, 2.0]]).unwrap());
    let scaled = (found / array![[e, 1e17 * (e * e - e)], [1.0, e * e]]).unwrap();
    assert_close(&values(&scaled), &[1.0, 1.0, 0.0, 1.0].map(Into::into), 1e-14);
}
