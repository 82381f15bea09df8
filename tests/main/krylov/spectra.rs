//! Eigensolvers on maps that are singular, degenerate, stiff, badly scaled or far from normal.

use std::f64::consts::PI;

use tensorhlo::symmetry::{SU2, Space, Structure};
use tensorhlo::{DType, Krylov, Result, Tensor, tensor};

use super::{assert_eigenvector, assert_values, diagonal, times};
use crate::support::*;

fn ramp(count: u32) -> impl Iterator<Item = f64> {
    (0..count).map(move |i| f64::from(i) / f64::from(count - 1))
}

#[test]
fn several_values_may_be_zero() -> Result<()> {
    let projector = Vec::from_iter((0..20).map(|i| f64::from(i >= 10)));
    let gapped = Vec::from_iter([0.0; 3].into_iter().chain(ramp(17).map(|x| 1.0 + x)));
    let spectra: [&[f64]; 5] =
        [&[0.0; 4], &[0.0, 0.0, 1.0], &[0.0, 0.0, 0.0, 0.0, 0.0, 7.0], &projector, &gapped];
    for (dtype, tolerance) in [(DType::F64, 1e-13), (DType::C128, 1e-13), (DType::C64, 1e-5)] {
        for spectrum in spectra {
            let size = spectrum.len();
            for h in [diagonal(dtype, spectrum), with_spectrum(2, dtype, [size; 2], spectrum, true)] {
                let found = Krylov::default().lowest(times(&h), &Tensor::random(dtype, &[size], 1)?, 2)?;
                assert_values(&found.values, &[0.0, 0.0], tolerance);
                assert_eigenvector(times(&h), 0.0.into(), &found.vectors[1], 10.0 * tolerance);
                assert!(values(&found.vectors[0].inner(&found.vectors[1])?)[0].norm() < tolerance);
                // A null vector as the start shows nothing of the map but its rounding errors.
                assert_values(
                    &Krylov::default().lowest(times(&h), &found.vectors[1], 1)?.values,
                    &[0.0],
                    tolerance,
                );
            }
        }
    }
    Ok(())
}

#[test]
fn a_symmetric_map_may_have_a_null_space() -> Result<()> {
    let spin = Space::new(SU2, [(1, 1)])?;
    let start = Structure::new([&spin; 6], [])?.random(DType::F64, 0)?;
    // Of the five singlets of six spins, two have the first pair in a singlet, and so are odd under its exchange.
    let even_part = |x: &Tensor| tensor!([a b c d e f] := x[a b c d e f] + x[b a c d e f]);
    assert_values(&Krylov::default().lowest(even_part, &start, 3)?.values, &[0.0, 0.0, 2.0], 1e-13);
    Ok(())
}

#[test]
fn huge_values_do_not_drown_the_lowest() -> Result<()> {
    let outliers: [&[f64]; 8] =
        [&[1e12], &[1e7], &[1e16], &[1e20], &[1e30], &[1e100], &[1e12, 1e12, 3e12], &[1e15, 1e8]];
    for outliers in outliers {
        let spectrum =
            Vec::from_iter(ramp(if outliers == [1e12] { 199 } else { 21 }).chain(outliers.iter().copied()));
        let (h, start) = (diag(&spectrum), filled(DType::F64, &[spectrum.len()], 1.0));
        assert_values(&Krylov::default().lowest(times(&h), &start, 2)?.values, &spectrum[..2], 1e-10);
    }
    let spectrum = Vec::from_iter(ramp(21).map(|x| 1.0 + x).chain([1e7]));
    let (h, start) = (diagonal(DType::F32, &spectrum), filled(DType::F32, &[22], 1.0));
    assert_values(&Krylov::default().lowest(times(&h), &start, 1)?.values, &[1.0], 1e-5);
    Ok(())
}

#[test]
fn values_below_the_rounding_of_the_norm_are_found_or_refused() -> Result<()> {
    let lowest = |count: u32| {
        let h = diag(&Vec::from_iter(ramp(21).chain(ramp(count).map(|x| (1.0 + x) * 1e16))));
        Krylov::default().lowest(times(&h), &filled(DType::F64, &[h.shape()[0]], 1.0), 1)
    };
    assert_values(&lowest(6)?.values, &[0.0], 1e-10);
    assert!(fault(lowest(100)).contains("rounding hides the lowest values"));
    Ok(())
}

#[test]
fn a_zero_below_a_small_gap_is_not_refused() -> Result<()> {
    for penalty in [1e5, 1e8, 1e10] {
        let h = diag(&Vec::from_iter(ramp(21).chain([penalty; 40])));
        let found = Krylov::default().lowest(times(&h), &Tensor::random(DType::F64, &[61], 0)?, 1)?;
        assert_values(&found.values, &[0.0], penalty * f64::EPSILON);
    }
    let h = diag(&Vec::from_iter([0.0, 1e-7].into_iter().chain(ramp(40).map(|x| 1.0 + x))));
    assert_values(
        &Krylov::default().lowest(times(&h), &filled(DType::F64, &[42], 1.0), 1)?.values,
        &[0.0],
        1e-15,
    );
    Ok(())
}

#[test]
fn a_huge_first_value_does_not_drown_the_next() -> Result<()> {
    let spectrum = Vec::from_iter([-1e12].into_iter().chain(ramp(21).map(|x| x - 2.0)));
    let (h, start) = (diag(&spectrum), filled(DType::F64, &[22], 1.0));
    assert_values(&Krylov::default().lowest(times(&h), &start, 2)?.values[1..], &[-2.0], 1e-10);
    assert!((Krylov::default().dominant(times(&h), &start, 2)?.values[1] + 2.0).norm() < 1e-10);
    Ok(())
}

#[test]
fn a_dense_stiff_map_is_solved_as_far_as_its_entries_allow() -> Result<()> {
    let spectrum = Vec::from_iter(ramp(21).chain([1e10]));
    let h = with_spectrum(0, DType::F64, [22, 22], &spectrum, true);
    let found = Krylov::default().lowest(times(&h), &Tensor::random(DType::F64, &[22], 1)?, 2)?;
    assert_values(&found.values, &spectrum[..2], 1e10 * 4.0 * f64::EPSILON);
    Ok(())
}

#[test]
fn the_scale_of_the_map_and_of_the_start_does_not_matter() -> Result<()> {
    let scales = [
        (DType::F64, 1e300, 1e-11),
        (DType::C128, 1e-300, 1e-11),
        (DType::F32, 1e35, 1e-5),
        (DType::F32, 1e-30, 1e-5),
    ];
    for (dtype, scale, tolerance) in scales {
        let spectrum = Vec::from_iter(ramp(9).map(|x| (3.0 * x - 1.0) * scale));
        let h = with_spectrum(0, dtype, [9, 9], &spectrum, true);
        let subnormal = if dtype == DType::F32 { 1e-42 } else { 1e-318 };
        for start in [filled(dtype, &[9], scale), filled(dtype, &[9], subnormal)] {
            assert_values(
                &Krylov::default().lowest(times(&h), &start, 2)?.values,
                &spectrum[..2],
                tolerance * scale,
            );
            assert!(
                (Krylov::default().dominant(times(&h), &start, 1)?.values[0] / scale - 2.0).norm()
                    < tolerance
            );
        }
    }
    Ok(())
}

#[test]
fn tiny_spaces_and_every_type_of_start() -> Result<()> {
    let solver = Krylov::default();
    assert_eq!(solver.lowest(|x| x * -3, &real(&[], &[2.0]), 1)?.values, [-3.0]);
    assert!(solver.lowest(|x| x * 2, &real(&[0], &[]), 0)?.values.is_empty());
    for dtype in [DType::I32, DType::F16, DType::BF16, DType::C64] {
        let h = real(&[2, 2], &[2.0, 1.0, 1.0, 2.0]).cast(dtype)?;
        assert_values(
            &solver.lowest(times(&h), &real(&[2], &[1.0, 0.0]).cast(dtype)?, 2)?.values,
            &[1.0, 3.0],
            1e-6,
        );
    }
    Ok(())
}

#[test]
fn the_laplacian_of_a_ring_has_a_zero_and_pairs() -> Result<()> {
    let h = Tensor::from_fn(&[24, 24], |i| match i[0].abs_diff(i[1]) {
        0 => 2.0,
        1 | 23 => -1.0,
        _ => 0.0,
    })?;
    let first = 2.0 - 2.0 * (PI / 12.0).cos();
    let found = Krylov::default().lowest(times(&h), &Tensor::from_fn(&[24], |i| f64::from(i[0] == 0))?, 3)?;
    assert_values(&found.values, &[0.0, first, first], 1e-13);
    Ok(())
}

#[test]
fn dominant_values_of_maps_that_are_far_from_normal() -> Result<()> {
    let solver = Krylov::default().dimension(10);
    let triangular = Tensor::from_fn(&[30, 30], |i| match i[1].wrapping_sub(i[0]) {
        0 => 0.8f64.powi(i[0] as i32),
        1 => 0.5,
        _ => 0.0,
    })?;
    let start = Tensor::random(DType::F64, &[30], 0)?;
    assert_close(
        &solver.dominant(times(&triangular), &start, 3)?.values,
        &[1.0, 0.8, 0.64].map(Into::into),
        1e-8,
    );

    let rank_one = tensor!([i, j] := start[i] * start[j] / (start[k] * start[k]))?;
    let ones = filled(DType::F64, &[30], 1.0);
    assert_close(
        &solver.dominant(times(&rank_one), &ones, 3)?.values,
        &[1.0, 0.0, 0.0].map(Into::into),
        1e-13,
    );

    // The similarity diag(1e10, 1e-10) takes this to [[2, 1], [1, 2]].
    let badly_scaled = real(&[2, 2], &[2.0, 1e20, 1e-20, 2.0]);
    assert_close(
        &solver.dominant(times(&badly_scaled), &real(&[2], &[0.0, 1.0]), 1)?.values,
        &[3.0.into()],
        1e-12,
    );
    Ok(())
}

#[test]
fn a_diagonal_similarity_costs_the_dominant_values_no_digits() -> Result<()> {
    let n = 24;
    let mut spectrum = Vec::from_iter((0..n).map(|k| 0.5 * f64::from(k) / f64::from(n)));
    spectrum.extend([1.0, -2.0]);
    for (dtype, decades, tolerance) in
        [(DType::F64, 12.0, 1e-10), (DType::C128, 40.0, 1e-10), (DType::F32, 8.0, 1e-3)]
    {
        let m = with_spectrum(0, dtype, [26, 26], &spectrum, true);
        let d = Tensor::from_fn(&[26], |i| 10f64.powf(decades * i[0] as f64 / 25.0))?.cast(dtype)?;
        let a = tensor!([i, j] := d[i] * (m[i, j] / d[j]))?;
        let found = Krylov::default().dominant(times(&a), &Tensor::random(dtype, &[26], 1)?, 2)?;
        assert_close(&found.values, &[-2.0, 1.0].map(Into::into), tolerance);
        assert_eigenvector(times(&a), found.values[0], &found.vectors[0], 10.0 * tolerance);
    }
    Ok(())
}

#[test]
fn dominant_values_that_rounding_decides_are_right_or_refused() -> Result<()> {
    let shift = Tensor::from_fn(&[33, 33], |i| f64::from(i[1] == i[0] + 1))?;
    let decay = Tensor::from_fn(&[40, 40], |i| match i[0].wrapping_sub(i[1]) {
        0 => -(i[0] as f64),
        1 => i[0] as f64,
        _ => 0.0,
    })?;
    let start = Tensor::random(DType::F64, &[40], 0)?;
    match Krylov::default().dominant(times(&shift), &Tensor::random(DType::F64, &[33], 0)?, 1) {
        Ok(found) => assert!(found.values[0].norm() < 1e-8, "{found:?}"),
        Err(error) => assert!(error.to_string().contains("far from normal"), "{error}"),
    }
    // SciPy's `eigs` is off by 3e-6 of the value here.
    assert_close(&Krylov::default().dominant(times(&decay), &start, 1)?.values, &[(-39.0).into()], 1e-5);
    Ok(())
}
