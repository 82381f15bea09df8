//! Exponentials over full periods, over very long and very short times, and of stiff and badly scaled maps.

use std::f64::consts::PI;

use tensorhlo::{DType, Krylov, Result, Tensor, c128};

use super::{diagonal, times};
use crate::support::*;

/// Compares with the exact result for a diagonal map.
#[track_caller]
fn check_diagonal(dtype: DType, spectrum: &[f64], start: &[f64], t: c128, tolerance: f64) {
    let (h, x) = (diagonal(dtype, spectrum), real(&[start.len()], start).cast(dtype).unwrap());
    let exact = Vec::from_iter(values(&x).iter().zip(spectrum).map(|(x, value)| (x.ln() + t * value).exp()));
    assert_close(&values(&Krylov::default().exponentiate(times(&h), t, &x).unwrap()), &exact, tolerance);
}

fn levels(count: u32, least: f64, most: f64) -> Vec<f64> {
    Vec::from_iter((0..count).map(|i| least + (most - least) * f64::from(i) / f64::from(count - 1)))
}

#[test]
fn a_full_period_does_not_hide_the_error() -> Result<()> {
    let (h, up) = (real(&[2, 2], &[1.0, 0.5, 0.5, -1.0]), real(&[2], &[1.0, 0.0]));
    let frequency = 1.25f64.sqrt();
    for time in [2.0 * PI, 4.0 * PI, 32.0 * PI] {
        let (sin, cos) = (frequency * time).sin_cos();
        let exact = [c128::new(cos, -sin / frequency), c128::new(0.0, -0.5 * sin / frequency)];
        assert_close(
            &values(&Krylov::default().exponentiate(times(&h), c128::new(0.0, -time), &up)?),
            &exact,
            1e-12,
        );
    }
    // From the end of a chain, the first two vectors alone would return after every multiple of 2π.
    let chain = Tensor::from_fn(&[6, 6], |i| f64::from(i[0].abs_diff(i[1]) == 1))?;
    let end = Tensor::from_fn(&[6], |i| f64::from(i[0] == 0))?;
    for time in [2.0 * PI, 16.0 * PI] {
        let wave = |k: f64, site: f64| (k * PI / 7.0).sin() * (k * site * PI / 7.0).sin() * 2.0 / 7.0;
        let term = |k: f64, site| wave(k, site) * c128::cis(-2.0 * time * (k * PI / 7.0).cos());
        let exact =
            Vec::from_iter((1..=6).map(|site| (1..=6).map(|k| term(k.into(), f64::from(site))).sum()));
        assert_close(
            &values(&Krylov::default().exponentiate(times(&chain), c128::new(0.0, -time), &end)?),
            &exact,
            1e-12,
        );
    }
    Ok(())
}

#[test]
fn a_long_time_takes_as_many_products_as_it_needs() -> Result<()> {
    let spectrum = levels(12, -16.0, 16.0);
    let (h, start, t) = (diag(&spectrum), filled(DType::F64, &[12], 1.0), c128::new(0.0, -300.0));
    let mut products = 0;
    let counted = |x: &Tensor| {
        products += 1;
        times(&h)(x)
    };
    let found = Krylov::default().dimension(10).tolerance(1e-3).exponentiate(counted, t, &start)?;
    assert!(products > 10_000, "{products}");
    assert_close(&values(&found), &Vec::from_iter(spectrum.iter().map(|value| (t * value).exp())), 1e-3);
    Ok(())
}

#[test]
fn a_time_without_end_is_refused() {
    let (h, start) = (diag(&levels(6, -16.0, 16.0)), filled(DType::F64, &[6], 1.0));
    let solver = Krylov::default().dimension(4);
    assert!(fault(solver.exponentiate(times(&h), c128::new(0.0, -1e9), &start)).contains("`budget`"));
}

#[test]
fn real_and_imaginary_times_of_every_size() {
    let (spectrum, start) = (levels(40, 0.0, 4.0), [1.0; 40]);
    for t in
        [c128::new(0.0, -30.0), (-1e-300).into(), c128::new(0.0, 1e-9), (-1e4).into(), c128::new(100.0, 3.0)]
    {
        check_diagonal(DType::F64, &spectrum, &start, t, 1e-11);
    }
    check_diagonal(DType::F32, &spectrum, &start, c128::new(0.0, -30.0), 1e-4);
    // A common shift changes only the phase.
    check_diagonal(DType::F64, &levels(40, 1e6, 1e6 + 4.0), &start, c128::new(0.0, -1.0), 1e-8);
}

#[test]
fn only_the_result_must_be_in_range() -> Result<()> {
    check_diagonal(DType::F64, &[1000.0, 999.0, 0.0], &[1e-300; 3], c128::ONE, 1e-11);
    check_diagonal(DType::F64, &[1000.0, 999.0], &[1e300; 2], -c128::ONE, 1e-11);
    check_diagonal(DType::F32, &[150.0, 149.0], &[1e-35; 2], c128::ONE, 1e-4);
    check_diagonal(DType::F64, &[1e300, -2e300, 0.0], &[1.0; 3], c128::new(0.0, 1e-300), 1e-12);
    check_diagonal(DType::F64, &[1e-300, -2e-300, 0.0], &[1.0; 3], 1e300.into(), 1e-12);
    let (h, start) = (diag(&[1.0, 2.0]), real(&[2], &[1.0, 1.0]));
    assert_eq!(Krylov::default().exponentiate(times(&h), -1e300, &start)?.as_slice::<f64>()?, [0.0, 0.0]);
    assert!(fault(Krylov::default().exponentiate(times(&h), 1e3, &start)).contains("too large for f64"));
    assert!(
        fault(Krylov::default().exponentiate(times(&h), c128::new(0.0, 1e16), &start)).contains("rounding")
    );
    Ok(())
}

#[test]
fn stiff_maps_keep_their_slow_part() {
    for stiffness in [1e6, 1e12, 1e17] {
        check_diagonal(DType::F64, &[-stiffness, -1.0], &[1.0, 1.0], c128::ONE, 1e-11);
    }
    let spectrum = [levels(20, -1.0, 0.0), vec![-1e9]].concat();
    check_diagonal(DType::F64, &spectrum, &[1.0; 21], c128::ONE, 1e9 * f64::EPSILON);
}

#[test]
fn a_weak_coupling_may_decide_the_result() -> Result<()> {
    for overlap in [1e-15, 1e-25] {
        check_diagonal(DType::F64, &[0.0, 100.0], &[overlap, 1.0], -c128::ONE, 1e-11);
    }
    // The similarity diag(1e10, 1e-10) takes this to [[1, 1], [1, 1]].
    let badly_scaled = real(&[2, 2], &[1.0, 1e20, 1e-20, 1.0]);
    let found = Krylov::default().exponentiate(times(&badly_scaled), 1.0, &real(&[2], &[1.0, 0.0]))?;
    assert_close(&values(&found)[..1], &[(1f64.exp() * 1f64.cosh()).into()], 1e-12);
    Ok(())
}

#[test]
fn zero_and_nilpotent_maps() -> Result<()> {
    let last = Tensor::from_fn(&[40], |i| f64::from(i[0] == 39))?;
    assert_eq!(values(&Krylov::default().exponentiate(|x| x * 0, 1e300, &last)?), values(&last));
    let shift = Tensor::from_fn(&[40, 40], |i| f64::from(i[0] + 1 == i[1]))?;
    let taylor_term = |power: u32| c128::from((1..=power).map(|k| 20.0 / f64::from(k)).product::<f64>());
    let found = Krylov::default().dimension(12).exponentiate(times(&shift), 20.0, &last)?;
    assert_close(&values(&found), &Vec::from_iter((0..40).rev().map(taylor_term)), 1e-11);
    Ok(())
}

#[test]
fn a_few_stiff_values_cost_many_slow_ones_no_digits() {
    let stiff: [&[f64]; 4] = [&[-1e9], &[-1e13], &[-1e17], &[-1e17, -3e16, -1e9]];
    for stiff in stiff {
        let spectrum = [&levels(50, -1.0, 0.0), stiff].concat();
        check_diagonal(DType::F64, &spectrum, &vec![1.0; spectrum.len()], c128::ONE, 1e-11);
    }
}
