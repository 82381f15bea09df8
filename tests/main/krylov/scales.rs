//! Maps under a badly scaled diagonal similarity, and under a large offset.

use tensorhlo::{DType, Krylov, Result, Tensor, linalg, tensor};

use super::{assert_values, diagonal, times};
use crate::support::*;

/// `M = 1/(1 + i + j) + diag(0, 1, …)`, the diagonal `d` of `D`, and `D·M·D⁻¹`.
struct Similar {
    plain: Tensor,
    scales: Tensor,
    scaled: Tensor,
}

fn similar(size: usize, decades: f64) -> Result<Similar> {
    let entry = |i: &[usize]| 1.0 / (1 + i[0] + i[1]) as f64 + if i[0] == i[1] { i[0] as f64 } else { 0.0 };
    let plain = Tensor::from_fn(&[size, size], entry)?;
    let scales = Tensor::from_fn(&[size], |i| 10f64.powf(decades * i[0] as f64 / (size - 1) as f64))?;
    let scaled = tensor!([i, j] := scales[i] * (plain[i, j] / scales[j]))?;
    Ok(Similar { plain, scales, scaled })
}

#[test]
fn the_dominant_value_of_a_badly_scaled_map_from_ones() -> Result<()> {
    for step in [1e4, 1e6, 1e20] {
        let entry = |i: &[usize]| match i[0] == i[1] {
            true => 2.0 + i[0] as f64,
            false => f64::powi(step, i[0] as i32 - i[1] as i32),
        };
        let a = Tensor::from_fn(&[3, 3], entry)?;
        for solver in [Krylov::default(), Krylov::default().budget(100)] {
            for start in [real(&[3], &[1.0; 3]), real(&[3], &[0.0, 0.0, 1.0])] {
                // The largest root of x³ - 9x² + 23x - 17.
                assert_close(
                    &solver.dominant(times(&a), &start, 1)?.values,
                    &[5.214319743377535.into()],
                    1e-11,
                );
            }
        }
    }
    for size in [4, 6, 12] {
        for decades in [8.0, 10.0, 12.0] {
            let Similar { plain, scaled, .. } = similar(size, decades)?;
            let found = Krylov::default().dominant(times(&scaled), &filled(DType::F64, &[size], 1.0), 1)?;
            assert_close(&found.values, &values(&linalg::eig_vals(&plain)?)[..1], 1e-11);
        }
    }
    Ok(())
}

#[test]
fn the_exponential_of_a_badly_scaled_map() -> Result<()> {
    for (size, decades) in [(6, 12.0), (4, 60.0), (12, 8.0)] {
        let Similar { plain, scales, scaled } = similar(size, decades)?;
        let propagator = linalg::expm(&plain)?;
        for start in [scales.clone(), filled(DType::F64, &[size], 1.0)] {
            let plain_result = times(&propagator)(&tensor!([i] := start[i] / scales[i])?)?;
            let exact = tensor!([i] := scales[i] * plain_result[i])?;
            let found = Krylov::default().exponentiate(times(&scaled), 1.0, &start)?;
            assert_close(&values(&found), &values(&exact), 1e-11);
        }
    }
    // Along a chain the scales show only in the higher powers of the map.
    let Similar { plain, scales, scaled } = similar(6, 12.0)?;
    let band = Tensor::from_fn(&[6, 6], |i| f64::from(i[0].abs_diff(i[1]) <= 1))?;
    let propagator = linalg::expm(tensor!([i, j] := band[i, j] * plain[i, j])?)?;
    let chain = tensor!([i, j] := band[i, j] * scaled[i, j])?;
    let plain_result = times(&propagator)(&tensor!([j] := 1 / scales[j])?)?;
    let found = Krylov::default().exponentiate(times(&chain), 1.0, &filled(DType::F64, &[6], 1.0))?;
    assert_close(&values(&found), &values(&tensor!([i] := scales[i] * plain_result[i])?), 1e-11);
    Ok(())
}

#[test]
fn an_offset_costs_the_values_only_its_rounding() -> Result<()> {
    for (dtype, offset, width, epsilon) in [
        (DType::F64, 1e12, 1.0, f64::EPSILON),
        (DType::F64, 1e10, 1.0, f64::EPSILON),
        (DType::F32, 1e6, 10.0, f32::EPSILON.into()),
    ] {
        let h = diagonal(dtype, &Vec::from_iter((0..60).map(|i| offset + width * f64::from(i) / 59.0)));
        let start = filled(dtype, &[60], 1.0);
        assert_values(&Krylov::default().lowest(times(&h), &start, 1)?.values, &[offset], offset * epsilon);
        let found = Krylov::default().dominant(times(&h), &start, 1)?;
        assert_close(&found.values, &[(offset + width).into()], 8.0 * epsilon);
    }
    Ok(())
}

#[test]
fn an_offset_and_a_penalty_together() -> Result<()> {
    let h = diag(&Vec::from_iter((0..21).map(|i| 1e6 + f64::from(i) / 20.0).chain([1e12])));
    let found = Krylov::default().lowest(times(&h), &filled(DType::F64, &[22], 1.0), 1)?;
    assert_values(&found.values, &[1e6], 1e12 * f64::EPSILON);
    Ok(())
}

#[test]
fn a_start_that_is_an_eigenvector_to_the_tolerance_is_kept() -> Result<()> {
    let found =
        Krylov::default().lowest(times(&diag(&[0.0, 1.0, 2.0])), &real(&[3], &[1e-13, 1e-13, 1.0]), 1)?;
    assert_values(&found.values, &[2.0], 1e-12);
    Ok(())
}
