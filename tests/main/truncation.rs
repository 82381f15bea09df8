//! The rules that choose values, and cuts that depend on them.

use tensorhlo::linalg::{self, Truncation, Weighted};
use tensorhlo::symmetry::{SU2, Space};
use tensorhlo::{Constant, DType, Result, Tensor, code_hlo, gradient, jit, prepare, tensor};

use crate::support::*;

/// The values that are kept of some in sector 0.
fn kept(truncation: Truncation, all: &[f64]) -> Vec<f64> {
    kept_in_sectors(truncation, &Vec::from_iter(all.iter().map(|value| (*value, 0))))
}

/// Sector `j` is a spin, and weighs `2j + 1`.
fn kept_in_sectors(truncation: Truncation, all: &[(f64, usize)]) -> Vec<f64> {
    let weighted = |&(value, sector): &(f64, usize)| Weighted {
        value: value.into(),
        sector: (2 * sector as i32).into(),
        weight: (2 * sector + 1) as f64,
    };
    let keeps = truncation.keeps(&Vec::from_iter(all.iter().map(weighted))).unwrap();
    all.iter().zip(keeps).filter(|(_, keep)| *keep).map(|((value, _), _)| *value).collect()
}

#[test]
fn weights_count_in_ranks_and_norms_but_not_in_comparisons() {
    let spins = |truncation| kept_in_sectors(truncation, &[(0.8, 0), (0.1, 0), (0.3, 1)]);
    assert_eq!(spins(Truncation::rank(3)), [0.8]);
    assert_eq!(spins(Truncation::rank(4)), [0.8, 0.3]);
    // The norm is √0.92 = 0.959.
    assert_eq!(spins(Truncation::tolerance(0.0, 0.31)), [0.8, 0.3]);
    assert_eq!(spins(Truncation::tolerance(0.0, 0.32)), [0.8]);
    assert_eq!(spins(Truncation::error(0.27f64.sqrt(), 0.0)), [0.8, 0.3]);
    assert_eq!(spins(Truncation::error(0.29f64.sqrt(), 0.0)), [0.8]);
    assert_eq!(spins(Truncation::space(&Space::new(SU2, [(0, 1), (2, 1)]).unwrap())), [0.8, 0.3]);
    assert_eq!(spins(Truncation::space(&Space::new(SU2, [(0, 5)]).unwrap())), [0.8, 0.1]);
}

#[test]
fn bounds_are_inclusive() {
    assert_eq!(kept(Truncation::tolerance(2.0, 0.0), &[3.0, -2.0, 1.0]), [3.0, -2.0]);
    assert_eq!(kept(Truncation::tolerance(2.0, 0.0).reversed(), &[3.0, -2.0, 1.0]), [-2.0, 1.0]);
    assert_eq!(kept(Truncation::tolerance(0.0, 0.5).norm(f64::INFINITY), &[4.0, 2.0, 1.9]), [4.0, 2.0]);
    assert_eq!(kept(Truncation::error(5.0, 0.0), &[9.0, 4.0, 3.0]), [9.0]);
    assert_eq!(kept(Truncation::error(7.0, 0.0).norm(1.0), &[9.0, 4.0, 3.0]), [9.0]);
    assert_eq!(kept(Truncation::error(0.0, 0.0), &[1.0, 1e-200, 0.0]), [1.0, 1e-200]);
    assert!(kept(Truncation::tolerance(9.0, 0.0), &[1.0]).is_empty());
}

#[test]
fn a_relative_error_is_relative_to_the_norm_at_any_scale() {
    for scale in [1.0, 1e-200, 1e200] {
        assert_eq!(kept(Truncation::error(0.0, 0.2), &[10.0 * scale, scale]), [10.0 * scale]);
        assert_eq!(kept(Truncation::error(0.0, 0.09), &[10.0 * scale, scale]).len(), 2);
    }
}

#[test]
fn each_side_of_a_combination_sees_all_values() {
    let (all, negative) = ([4.0, -3.0, 2.0, -1.0], || Truncation::filter(|value| value.re < 0.0));
    assert_eq!(kept(negative() & Truncation::rank(2), &all), [-3.0]);
    assert_eq!(kept(negative() | Truncation::rank(1), &all), [4.0, -3.0, -1.0]);
    assert_eq!(kept(!negative(), &all), [4.0, 2.0]);
    assert_eq!(kept(Truncation::lowest(1) | Truncation::highest(2), &all), [4.0, -3.0, 2.0]);
    assert_eq!(kept(Truncation::rank(1).by(|value| (value.re - 1.9).abs()).reversed(), &all), [2.0]);
    assert!(fault(Truncation::error(1.0, 0.0).norm(f64::INFINITY).keeps(&[])).contains("`p`"));
    assert!(fault(linalg::svd_trunc(diag(&[1.0]), &Truncation::tolerance(f64::NAN, 0.0))).contains("`atol`"));
}

#[test]
fn each_setting_keeps_the_values_that_it_should() {
    on_every_engine(|| {
        let check = |(_, s, _, error): (Tensor, Tensor, Tensor, Tensor), count: usize, expected: f64| {
            assert_eq!(s.shape(), [count; 2]);
            assert!((error.item::<f64>().unwrap() - expected).abs() < 1e-14);
        };
        let a = with_spectrum(0, DType::F64, [4, 4], &[3.0, 2.0, 2.0, 1.0], false);
        check(tensor!(u[a, k], s[k, l], v[l, b], e := svd(a[a, b]; rank = 2))?, 2, 5f64.sqrt());
        check(tensor!(u[a, k], s[k, l], v[l, b], e := svd(a[a, b]; rank = 2, multiplets = true))?, 3, 1.0);
        check(tensor!(u[a, k], s[k, l], v[l, b], e := svd(a[a, b]; rank = 1, multiplets = 0.4))?, 4, 0.0);
        check(tensor!(u[a, k], s[k, l], v[l, b], e := svd(a[a, b]; maxerror = 1.5))?, 3, 1.0);
        check(tensor!(u[a, k], s[k, l], v[l, b], e := svd(a[a, b]; atol = 9, minrank = 1))?, 1, 3.0);
        check(tensor!(u[a, k], s[k, l], v[l, b], e := svd(a[a, b]; atol = 9))?, 0, 18f64.sqrt());
        let graded = diag(&[1.0, 0.1, 1e-3]);
        check(tensor!(u[a, k], s[k, l], v[l, b], e := svd(graded[a, b]; rank = 3, rtol = 0.01))?, 2, 1e-3);
        Ok(())
    });
}

#[test]
pub fn a_filter_keeps_the_vectors_of_its_values() -> Result<()> {
    let a = with_spectrum(1, DType::C128, [6, 5], &[5.0, 4.0, 3.0, 2.0, 1.0], false);
    let (u, s, v, error) = linalg::svd_trunc(&a, &Truncation::filter(|s| s.re.round() % 2.0 == 0.0))?;
    assert_eq!(format!("{s:.9} {:.9}", (&error * &error)?), "diag([4.000000000, 2.000000000]) 35.000000000");
    assert!(size(tensor!([i, l] := a[i, j] * conj(v[l, j]) - u[i, k] * s[k, l])) < 1e-13);
    Ok(())
}

/// Two cuts, with values, an update and a diagonal tensor that live across them.
fn compress(a: &Tensor, tolerance: f64, total: &mut f64) -> Result<Tensor> {
    let mut sum = Tensor::new(*total)?;
    let result = tensor! {
        twice[a, b] := 2 * a[a, b];
        sum += twice[a, b] * a[a, b];
        u[a, k], s[k, l], v[l, b] := svd(twice[a, b]; atol = tolerance);
        d[k, l], w[b, k] := eigh(conj(v[m, b]) * s[m, n] * v[n, c]; rtol = 0.5, p = f64::INFINITY);
        s[k, k] + d[k, k] + w[b, k] * w[b, k] + twice[a, b] * twice[a, b]
    };
    *total = sum.item().unwrap_or(0.0);
    result
}

#[test]
pub fn the_kept_sizes_select_the_next_stage() {
    on_every_engine(|| {
        for (spectrum, tolerance, expected) in [
            ([3.0, 2.0, 1.0], 1.0, 12.0 + 10.0 + 2.0),
            ([3.0, 2.0, 1.0], 5.0, 13.0),
            ([9.0, 2.0, 1.0], 3.0, 22.0 + 18.0 + 1.0),
        ] {
            let (a, mut total) = (with_spectrum(2, DType::F64, [4, 3], &spectrum, false), 1.0);
            let square: f64 = spectrum.iter().map(|s| s * s).sum();
            assert!(
                (compress(&a, tolerance, &mut total)?.item::<f64>()? - expected - 4.0 * square).abs() < 1e-12
            );
            assert!((total - 1.0 - 2.0 * square).abs() < 1e-12);
        }
        let slope =
            gradient(|a: &Tensor| compress(a, 3.0, &mut 0.0), diag(&[9.0, 2.0, 1.0]).to_dense()?, ())?;
        assert_close(&values(&slope), &values(&diag(&[76.0, 18.0, 8.0])), 1e-14);
        Ok(())
    });
}

#[test]
fn a_program_that_is_replayed_needs_a_fixed_rank() -> Result<()> {
    let a = Tensor::random(DType::F64, &[4, 4], 0)?;
    let by_value = |a: &Tensor| tensor!(s[k] := svd_vals(a[a, b]; rtol = 0.1))?.sum();
    let source = "s[k] := svd_vals(A[a,b]; rank=2, multiplets=true)";
    let messages = [
        fault(jit(by_value).call(&a)),
        fault(code_hlo(by_value, &a)),
        fault(prepare(by_value, &a, ())),
        fault(program(source, &[("A", &a)])),
    ];
    assert!(messages.iter().all(|message| message.contains("`svd_vals` needs a fixed rank")), "{messages:?}");
    for rank in [1usize, 3] {
        assert_eq!(
            jit(|a: &Tensor| tensor!(s[k] := svd_vals(a[a, b]; rank = rank))).call(&a)?.shape(),
            [rank]
        );
    }
    let by_argument = |a: &Tensor, rank: &Tensor| tensor!(s[k] := svd_vals(a[a, b]; rank = rank))?.sum();
    assert!(fault(jit(by_argument).call((&a, 2))).contains("`rank` must be a plain number"));
    assert!(size(gradient(by_argument, &a, Constant(2))) > 1.0);
    Ok(())
}
