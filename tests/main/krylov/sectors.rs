//! The start of an eigensolver chooses a sector.

use tensorhlo::{DType, Krylov, Result, Tensor, linalg, tensor};

use super::{assert_values, diagonal, times};
use crate::support::*;

const SPECTRUM: [f64; 5] = [0.0, 1.0, 2.0, 10.0, 11.0];
const UPPER_TWO: [f64; 5] = [0.0, 0.0, 0.0, 1.0, 1.0];
const EXPECTED: [&[f64]; 5] = [&[10.0], &[10.0, 11.0], &[0.0, 1.0, 2.0], &[0.0, 1.0, 2.0, 10.0], &SPECTRUM];

#[test]
fn the_start_is_left_only_when_its_subspace_has_too_few_values() -> Result<()> {
    for (dtype, tolerance) in [(DType::F64, 1e-12), (DType::C128, 1e-12), (DType::F32, 1e-4)] {
        let (h, start) = (diagonal(dtype, &SPECTRUM), real(&[5], &UPPER_TWO).cast(dtype)?);
        for expected in EXPECTED {
            assert_values(
                &Krylov::default().lowest(times(&h), &start, expected.len())?.values,
                expected,
                tolerance,
            );
        }
    }
    let (a, start) = (diag(&[11.0, -10.0, 3.0, 2.0, 1.0]), real(&[5], &UPPER_TWO));
    for expected in [&[2.0, 1.0][..], &[11.0, -10.0, 3.0]] {
        let found = Krylov::default().dominant(times(&a), &start, expected.len())?;
        assert_values(&Vec::from_iter(found.values.iter().map(|value| value.re)), expected, 1e-12);
    }
    Ok(())
}

#[test]
fn a_sector_need_not_lie_along_the_axes() -> Result<()> {
    for seed in 0..8 {
        let (q, _) = linalg::qr(Tensor::random(DType::F64, &[5, 5], seed)?)?;
        let (d, weights) = (diag(&SPECTRUM), real(&[5], &UPPER_TWO));
        let (h, start) = (tensor!([i, j] := q[i, k] * d[k, l] * q[j, l])?, times(&q)(&weights)?);
        for expected in EXPECTED {
            assert_values(
                &Krylov::default().lowest(times(&h), &start, expected.len())?.values,
                expected,
                1e-11,
            );
        }
    }
    Ok(())
}

#[test]
fn a_sector_larger_than_the_krylov_space_is_kept_with_its_multiplets() -> Result<()> {
    let upper = Vec::from_iter([5.0, 5.0].into_iter().chain((0..28).map(|i| 6.0 + f64::from(i) / 10.0)));
    let block = with_spectrum(0, DType::F64, [30, 30], &upper, true);
    // The other sector has the same vectors, and values that are lower by 1.
    let (both, shift) = (real(&[2], &[1.0, 1.0]), real(&[2], &[1.0, 0.0]));
    let map = |x: &Tensor| tensor!([s, i] := both[s] * block[i, j] * x[s, j] - shift[s] * x[s, i]);
    let start = Tensor::from_fn(&[2, 30], |i| i[0] as f64)?;
    assert_values(&Krylov::default().dimension(12).lowest(map, &start, 3)?.values, &[5.0, 5.0, 6.0], 1e-11);
    Ok(())
}

#[test]
fn an_eigenvector_as_the_start() -> Result<()> {
    let (h, start) = (diag(&SPECTRUM), real(&[5], &[0.0, 0.0, 0.0, 0.0, 3.0]));
    let found = Krylov::default().lowest(times(&h), &start, 1)?;
    assert_eq!((found.values, found.products), (vec![11.0], 1));
    assert_values(&Krylov::default().lowest(times(&h), &start, 2)?.values, &[0.0, 1.0], 1e-12);
    Ok(())
}
