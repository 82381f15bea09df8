//! The matrix routines on triangular, badly scaled, graded, singular, stiff and decoupled matrices, against exact results.

use tensorhlo::linalg::{self, Truncation};
use tensorhlo::ndarray::{array, s};
use tensorhlo::{DType, Result, Tensor, c128, gradient, pushforward, tensor};

use crate::support::*;

const FLOATS: [DType; 4] = [DType::F64, DType::C128, DType::F32, DType::C64];

fn is_double(dtype: DType) -> bool {
    matches!(dtype, DType::F64 | DType::C128)
}

fn epsilon(dtype: DType) -> f64 {
    if is_double(dtype) { f64::EPSILON } else { f32::EPSILON.into() }
}

fn matrix(dtype: DType, n: usize, entry: impl Fn(usize, usize) -> f64) -> Tensor {
    Tensor::from_fn(&[n, n], |index| entry(index[0], index[1])).unwrap().cast(dtype).unwrap()
}

fn from_rows<const N: usize>(dtype: DType, rows: [[f64; N]; N]) -> Tensor {
    matrix(dtype, N, |i, j| rows[i][j])
}

fn dense_diagonal(dtype: DType, entries: &[f64]) -> Tensor {
    matrix(dtype, entries.len(), |i, j| if i == j { entries[i] } else { 0.0 })
}

fn times(a: &Tensor, b: &Tensor) -> Tensor {
    tensor!([i, j] := a[i, k] * b[k, j]).unwrap()
}

/// `D·a·D⁻¹` for `D = diag(1, 2^step, 2^(2·step), …)`, which rounds nothing.
fn rescaled(a: &Tensor, step: f64) -> Tensor {
    (a * matrix(a.dtype(), a.shape()[0], |i, j| ((i as f64 - j as f64) * step).exp2())).unwrap()
}

/// Each element is right to within `tolerance` of its own size, so zeros are exact.
#[track_caller]
fn assert_digits(found: &Tensor, expected: &[f64], tolerance: f64) {
    let found = values(found);
    let is_right = |(found, expected): (&c128, &f64)| (found - expected).norm() <= tolerance * expected.abs();
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_right),
        "{found:?} is not {expected:?}"
    );
}

#[track_caller]
fn assert_near(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_close(&values(found), &values(expected), tolerance);
}

/// `A·V = V·D` to rounding, with columns of length 1.
#[track_caller]
fn assert_eigenpairs(a: &Tensor, d: &Tensor, v: &Tensor) {
    let tolerance = 100.0 * epsilon(a.dtype());
    let residual = size(tensor!([i, l] := a[i, j] * v[j, l] - v[i, k] * d[k, l]));
    assert!(residual <= tolerance * size(Ok(a.clone())), "{residual:e}");
    assert_digits(&tensor!([k] := conj(v[i, k]) * v[i, k]).unwrap(), &vec![1.0; v.shape()[1]], tolerance);
}

#[test]
fn the_eigenvalues_of_a_permuted_triangular_matrix_are_exact() {
    let decay = |i: usize, j: usize| i as f64 * (f64::from(i == j + 1) - f64::from(i == j));
    let expected = Vec::from_iter((0..40).rev().map(|k| -f64::from(k)));
    on_every_engine(|| {
        for (dtype, stride) in FLOATS.into_iter().zip([1, 7, 11, 1]) {
            let a = matrix(dtype, 40, |i, j| decay(i * stride % 40, j * stride % 40));
            let (d, v) = linalg::eig(&a)?;
            assert_digits(&d.diagonal()?, &expected, 0.0);
            assert_digits(&linalg::eig_vals(&a)?, &expected, 0.0);
            assert_eigenpairs(&a, &d, &v);
        }
        Ok(())
    });
    // Back substitution on a long Jordan block would overflow.
    let jordan = matrix(DType::F64, 60, |i, j| 2.0 * f64::from(i == j) + f64::from(i == j + 1));
    let (d, v) = linalg::eig(&jordan).unwrap();
    assert_digits(&d.diagonal().unwrap(), &[2.0; 60], 0.0);
    assert_eigenpairs(&jordan, &d, &v);
}

#[test]
fn a_diagonal_similarity_costs_no_digits() -> Result<()> {
    for dtype in FLOATS {
        let spectrum = Vec::from_iter((1..=9).rev().map(|k| f64::from(k) / 2.0));
        let m = with_spectrum(1, dtype, [9, 9], &spectrum, true);
        let tolerance = 200.0 * epsilon(dtype);
        for step in [5.0, -5.0] {
            let a = rescaled(&m, step);
            let (d, v) = linalg::eig(&a)?;
            assert_digits(&d.diagonal()?, &spectrum, tolerance);
            assert_digits(&linalg::eig_vals(&a)?, &spectrum, tolerance);
            assert_eigenpairs(&a, &d, &v);
            for function in [linalg::expm, linalg::sqrtm, linalg::inverse] {
                assert_near(&rescaled(&function(a.clone())?, -step), &function(m.clone())?, tolerance);
            }
        }
    }
    let extreme = from_rows(DType::F64, [[2.0, 1e300], [1e-300, 2.0]]);
    assert_digits(&linalg::eig_vals(extreme)?, &[3.0, 1.0], 1e-15);
    Ok(())
}

#[test]
fn balancing_spoils_no_eigenvector() -> Result<()> {
    // Its rows rise by 10⁶ each. Undoing the scales that even them out can magnify errors by 10¹⁵.
    let entry = |i: usize, j: usize| ((7 * i + j + i * j) as f64).cos() + 2.0 * f64::from(i == j);
    let a = matrix(DType::F64, 7, |i, j| entry(i, j) * 1e6f64.powi(i as i32 - 6));
    let (d, v) = linalg::eig(&a)?;
    assert_eigenpairs(&a, &d, &v);
    // Forsythe's matrix, a Jordan block with a tiny corner, is balanced by scales that span 10⁶⁰.
    let a = matrix(DType::F64, 80, |i, j| f64::from(j == i + 1) + 1e-60 * f64::from(i == j + 79));
    let (d, v) = linalg::eig(&a)?;
    assert!(size(tensor!([i, l] := a[i, j] * v[j, l] - v[i, k] * d[k, l])) < 1e-11);
    Ok(())
}

#[test]
fn badly_scaled_matrices_have_left_eigenvectors_and_derivatives() -> Result<()> {
    let m = with_spectrum(2, DType::F64, [5, 5], &[5.0, 4.0, 3.0, 2.0, 1.0], true);
    let projector = |a: &Tensor| tensor!(v[a, k], d[k, l], w[l, b] := eig(a[a, b]; rank = 2); [i, j] := v[i, k] * d[k, l] * w[l, j]);
    let direction = Tensor::random(DType::F64, &[5, 5], 0)?;
    let (value, tangent) = pushforward(projector, &m, &direction, ())?;
    let (scaled_value, scaled_tangent) =
        pushforward(projector, rescaled(&m, 10.0), rescaled(&direction, 10.0), ())?;
    assert_near(&rescaled(&scaled_value, -10.0), &value, 1e-13);
    assert_near(&rescaled(&scaled_tangent, -10.0), &tangent, 1e-12);

    let a = array![[2.0, 1e12], [0.0, 1.0]];
    let (_, _, w) = tensor!(v[a, k], d[k, l], w[l, b] := eig(a[a, b]))?;
    assert_digits(&w, &[1.0, 1e12, 0.0, -1e12], 1e-15);
    Ok(())
}

#[test]
fn a_large_block_leaves_the_values_of_a_small_one() {
    on_every_engine(|| {
        for dtype in FLOATS {
            let tolerance = 8.0 * epsilon(dtype);
            for a in [
                from_rows(dtype, [[1e20, 0.0, 0.0], [0.0, 0.0, 1.0], [0.0, 1.0, 0.0]]),
                from_rows(dtype, [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1e20]]),
            ] {
                let (d, v) = linalg::eigh(&a)?;
                assert_digits(&d.diagonal()?, &[-1.0, 1.0, 1e20], tolerance);
                assert_digits(
                    &tensor!([k] := conj(v[i, k]) * a[i, j] * v[j, k])?,
                    &[-1.0, 1.0, 1e20],
                    tolerance,
                );
                assert_digits(&linalg::eigh_vals(&a)?, &[-1.0, 1.0, 1e20], tolerance);
                assert_digits(&linalg::svd_vals(&a)?, &[1e20, 1.0, 1.0], tolerance);
            }
        }
        let powers = Vec::from_iter((0..40).map(|k| 10f64.powi(-k)));
        assert_digits(&linalg::svd_vals(dense_diagonal(DType::F64, &powers))?, &powers, 1e-15);
        let extremes = dense_diagonal(DType::F64, &[1e200, 1e-200]);
        assert_digits(&linalg::svd_vals(&extremes)?, &[1e200, 1e-200], 1e-15);
        assert_digits(&linalg::eigh_vals(&extremes)?, &[1e-200, 1e200], 1e-15);
        Ok(())
    });
}

#[test]
fn interleaved_blocks_are_decomposed_at_their_own_scales() -> Result<()> {
    // Block `b` has the indices that leave `b` over 3, and is a chain with the values `3 + 2·cos(π·k/31)`.
    let scales = [1e-150, 1e150, 1.0];
    let a = matrix(DType::F64, 90, |i, j| {
        scales[i % 3] * (3.0 * f64::from(i == j) + f64::from(i.abs_diff(j) == 3))
    });
    let chain = |scale: f64| {
        (1..=30).map(move |k| scale * (3.0 + 2.0 * (std::f64::consts::PI * f64::from(k) / 31.0).cos()))
    };
    let expected = Vec::from_iter([1e150, 1.0, 1e-150].into_iter().flat_map(chain));
    assert_digits(&linalg::svd(&a)?.1.diagonal()?, &expected, 1e-14);
    assert_digits(&linalg::eig(&a)?.0.diagonal()?, &expected, 1e-14);
    assert_digits(&linalg::eigh_trunc(&a, &Truncation::rank(70))?.0.diagonal()?, &expected[..70], 1e-14);
    Ok(())
}

#[test]
fn sparse_matrices_satisfy_the_defining_equations() {
    property(60, |rng| {
        let dtype = rng.choice([DType::F64, DType::C128]).unwrap();
        let (rows, columns) = (rng.usize(1..9), rng.usize(1..9));
        let mask = Tensor::from_fn(&[rows, columns], |_| f64::from(rng.f64() < 0.25)).unwrap();
        let a = (whole(rng, dtype, &[rows, columns]) * mask).unwrap();
        let (u, s, v) = linalg::svd(&a).unwrap();
        let n = rows.min(columns);
        let one = Tensor::identity(dtype, n).unwrap();
        assert_near(&tensor!([i, j] := u[i, k] * s[k, l] * v[l, j]).unwrap(), &a, 1e-14);
        assert_near(&tensor!([k, l] := conj(u[i, k]) * u[i, l]).unwrap(), &one, 1e-14);
        assert_near(&tensor!([k, l] := v[k, j] * conj(v[l, j])).unwrap(), &one, 1e-14);

        let a = a.slice(s![..n, ..n]).unwrap();
        let (d, v) = linalg::eig(&a).unwrap();
        assert_eigenpairs(&a, &d, &v);
        let h = tensor!([i, j] := a[i, j] + conj(a[j, i])).unwrap();
        let (d, v, _) = linalg::eigh_trunc(&h, &Truncation::lowest(rng.usize(..=n))).unwrap();
        assert_eigenpairs(&h, &d, &v);
        let half = linalg::expm((&a / 2).unwrap()).unwrap();
        assert_near(&times(&half, &half), &linalg::expm(&a).unwrap(), 1e-13);
    });
}

#[test]
fn graded_matrices_keep_their_small_values() -> Result<()> {
    let product = |x: Tensor| values(&x).iter().map(|z| z.re).product::<f64>();
    for order in [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0], [3, 5, 0, 4, 1, 2]] {
        // The determinant is the product of the values, and any of them can spoil it.
        let d = order.map(|k| 1e-5f64.powi(k));
        let determinant: f64 = d.iter().product();
        let bidiagonal = matrix(DType::F64, 6, |i, j| if j == i || j == i + 1 { d[i] } else { 0.0 });
        for found in [linalg::svd_vals(&bidiagonal)?, linalg::svd(&bidiagonal)?.1.diagonal()?] {
            assert!((product(found) / determinant - 1.0).abs() < 1e-13, "{order:?}");
        }
        // Between their scales stand tridiag(1, 2, 1) and the identity plus ones, which both have the determinant 7.
        for width in [1, 5] {
            let inner = |i: usize, j: usize| f64::from(i == j) + f64::from(i.abs_diff(j) <= width);
            let a = matrix(DType::F64, 6, |i, j| d[i] * d[j] * inner(i, j));
            for found in [linalg::eigh_vals(&a)?, linalg::eigh(&a)?.0.diagonal()?, linalg::eig_vals(&a)?] {
                assert!(
                    (product(found) / (7.0 * determinant.powi(2)) - 1.0).abs() < 1e-12,
                    "{order:?}, {width}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn large_graded_bands_and_triangles_keep_their_small_singular_values() -> Result<()> {
    for (dtype, n) in [(DType::F64, 40), (DType::C128, 70), (DType::F32, 40)] {
        let decades = if is_double(dtype) { 40.0 } else { 20.0 };
        let d = Vec::from_iter((0..n).map(|k| 10f64.powf(-decades * k as f64 / n as f64)));
        let near = |i: usize, j: usize| f64::from(j == i || j == i + 1);
        let bidiagonal = matrix(dtype, n, |i, j| d[j] * near(i, j));
        let rising_lower = matrix(dtype, n, |i, j| d[n - 1 - i] * near(j, i));
        let triangle = matrix(dtype, n, |i, j| d[i] * f64::from(j >= i));
        // tridiag(1, 2, 1) with a 1 in its first corner has the determinant 1.
        let tridiagonal = matrix(dtype, n, |i, j| d[i] * (near(i, j) + near(j, i) - f64::from(i + j == 0)));
        for a in [&bidiagonal, &rising_lower, &triangle, &tensor!([i, j] := triangle[j, i])?, &tridiagonal] {
            let (u, s, v) = linalg::svd(a)?;
            let tolerance = 32.0 * n as f64 * epsilon(dtype);
            assert_near(&tensor!([i, j] := u[i, k] * s[k, l] * v[l, j])?, a, tolerance);
            // The product of the values is the determinant, and any of them can spoil it.
            let found = Vec::from_iter(values(&s.diagonal()?).iter().map(|z| z.re));
            let ratio: f64 = found.iter().zip(&d).map(|(value, d)| value / d).product();
            assert!((ratio - 1.0).abs() < tolerance, "{dtype:?}: {ratio}");
            assert_digits(&linalg::svd_vals(a)?, &found, tolerance);
            let kept = linalg::svd_trunc(a, &Truncation::rank(n - 2))?.1;
            assert_digits(&kept.diagonal()?, &found[..n - 2], tolerance);
        }
    }
    Ok(())
}

#[test]
fn a_penalty_on_one_site_cuts_a_chain() -> Result<()> {
    let level =
        |k: usize, sites: usize| 3.0 - 2.0 * (std::f64::consts::PI * k as f64 / (sites + 1) as f64).cos();
    for site in [0, 30, 79] {
        let onsite = |i: usize| if i == site { 1e20 } else { 3.0 };
        let a = matrix(DType::F64, 80, |i, j| if i == j { onsite(i) } else { f64::from(i.abs_diff(j) == 1) });
        let parts = [site, 79 - site].into_iter().flat_map(|sites| (1..=sites).map(move |k| level(k, sites)));
        let mut expected = Vec::from_iter(parts.chain([1e20]));
        expected.sort_by(f64::total_cmp);
        let (d, v) = linalg::eigh(&a)?;
        assert_digits(&d.diagonal()?, &expected, 1e-13);
        assert_digits(&tensor!([k] := sum(i, j; v[i, k] * a[i, j] * v[j, k]))?, &expected, 1e-13);
    }
    Ok(())
}

#[test]
pub fn qr_keeps_a_small_column() -> Result<()> {
    for (dtype, large) in [(DType::F64, 1e200), (DType::F32, 1e30)] {
        let (q, r) = linalg::qr(from_rows(dtype, [[3.0 * large, 1.0 / large], [4.0 * large, 3.0 / large]]))?;
        assert_digits(&q, &[0.6, -0.8, 0.8, 0.6], 16.0 * epsilon(dtype));
        assert_digits(&r, &[5.0 * large, 3.0 / large, 0.0, 1.0 / large], 16.0 * epsilon(dtype));
    }
    Ok(())
}

#[test]
fn the_derivative_of_qr_names_the_columns_that_are_dependent() {
    // The rank is full, but the second column of Q changes its sign with that of A[1,1].
    let a = array![[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
    let message = fault(gradient(|a: &Tensor| linalg::qr(a)?.0.sum(), &a, ()));
    assert!(message.contains("first min(m, n) columns"), "{message}");
}

#[test]
fn a_projector_is_its_own_root() {
    on_every_engine(|| {
        for dtype in FLOATS {
            let weights = [0.2, 0.3, 0.5];
            for projector in [
                matrix(dtype, 3, |_, j| weights[j]),
                matrix(dtype, 3, |i, j| f64::from(i == j) - weights[i]),
                // Its two zeros lie on either side of the 1.
                from_rows(dtype, [[0.0, 2.0, 6.0], [0.0, 1.0, 3.0], [0.0, 0.0, 0.0]]),
            ] {
                assert_near(&linalg::sqrtm(&projector)?, &projector, 16.0 * epsilon(dtype));
            }
        }
        Ok(())
    });
}

#[test]
fn the_root_of_a_product_of_density_matrices_gives_their_fidelity() -> Result<()> {
    for (seed, dtype) in (0..20).flat_map(|seed| [(seed, DType::C128), (seed, DType::F64)]) {
        let [g, h] = [0, 100].map(|offset| Tensor::random(dtype, &[32, 4], seed + offset).unwrap());
        let [rho, sigma] = [&g, &h].map(|x| tensor!([i, j] := x[i, k] * conj(x[j, k])).unwrap());
        let a = times(&rho, &sigma);
        let root = linalg::sqrtm(&a)?;
        assert_near(&times(&root, &root), &a, 1e-13);
        let fidelity = linalg::svd_vals(tensor!([k, l] := conj(g[i, k]) * h[i, l])?)?.sum()?;
        assert_near(&tensor!(root[i, i])?, &fidelity, 1e-11);
    }
    Ok(())
}

#[test]
fn the_root_of_a_cyclic_shift_halves_each_angle() -> Result<()> {
    for n in [3, 4, 128] {
        // The angles lie in (-π, π], and the root is the circulant that has half of each.
        let angle = |k: usize| std::f64::consts::TAU * (k as f64 / n as f64 - f64::from(2 * k > n));
        let entry = |shift: usize| {
            (0..n).map(|k| c128::cis(angle(k) / 2.0 - angle(k * shift % n))).sum::<c128>() / n as f64
        };
        let column = Vec::from_iter((0..n).map(entry));
        let expected = Vec::from_iter((0..n * n).map(|at| column[(at / n + n - at % n) % n]));
        let root = linalg::sqrtm(matrix(DType::C128, n, |i, j| f64::from(i == (j + 1) % n)))?;
        assert_close(&values(&root), &expected, 1e-13);
    }
    Ok(())
}

#[test]
fn small_eigenvalues_have_their_roots() -> Result<()> {
    assert_digits(
        &linalg::sqrtm(dense_diagonal(DType::F64, &[1e250, 1e-250]))?,
        &[1e125, 0.0, 0.0, 1e-125],
        1e-15,
    );
    for root in [[[1.0, 0.0], [3.0, 1e-15]], [[1.0, 1e-12], [1e-12, 1e-11]], [[1e-11, 2e-12], [1e-12, 1.0]]] {
        let x = from_rows(DType::F64, root);
        assert_digits(&linalg::sqrtm(times(&x, &x))?, root.as_flattened(), 1e-13);
    }
    // For a diagonal root `r`, the derivative along ones is `1 / (r[i] + r[j])`.
    let (a, ones) = (dense_diagonal(DType::F64, &[1.0, 1e-40]), filled(DType::F64, &[2, 2], 1.0));
    let (_, tangent) = pushforward(|a: &Tensor| linalg::sqrtm(a), &a, &ones, ())?;
    assert_digits(&tangent, &[0.5, 1.0, 1.0, 5e19], 1e-15);
    assert!(fault(pushforward(|a: &Tensor| linalg::sqrtm(a), &ones, &a, ())).contains("singular"));
    Ok(())
}

#[test]
fn a_large_block_does_not_hide_a_negative_eigenvalue() -> Result<()> {
    for (dtype, large) in [(DType::F64, 1e15), (DType::F64, 1e300), (DType::F32, 1e7), (DType::F32, 1e20)] {
        for a in [
            dense_diagonal(dtype, &[large, -1.0]),
            dense_diagonal(dtype, &[-0.3, 0.0, large]),
            from_rows(dtype, [[large, 5.0], [0.0, -1.0]]),
            from_rows(dtype, [[large.min(1e20), 1.0, 0.0], [1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]),
        ] {
            assert!(fault(linalg::sqrtm(a)).contains("negative eigenvalue"));
        }
    }
    let root = linalg::sqrtm(dense_diagonal(DType::C128, &[1e20, -1.0]))?;
    assert_close(&values(&root)[3..], &[c128::I], 1e-15);
    Ok(())
}

#[test]
fn zeros_that_are_negative_by_rounding_have_a_real_root() -> Result<()> {
    assert_digits(&linalg::sqrtm(dense_diagonal(DType::F64, &[1.0, -1e-17]))?, &[1.0, 0.0, 0.0, 0.0], 0.0);
    for (seed, dtype) in (0..6).flat_map(|seed| [(seed, DType::F64), (seed, DType::F32)]) {
        let g = Tensor::random(dtype, &[12, 3], seed)?;
        let gram = tensor!([i, j] := g[i, k] * g[j, k])?;
        let (d, v) = linalg::eigh(&gram)?;
        let turned = tensor!([k, l] := v[i, k] * gram[i, j] * v[j, l])?;
        let moderate = if is_double(dtype) { 1e9 } else { 1e2 };
        let mut cases = vec![(&gram * 1e15)?];
        for scale in [1e-15, 1.0, moderate] {
            cases.extend([(d.to_dense()? * scale)?, (&turned * scale)?]);
        }
        for a in cases {
            let root = linalg::sqrtm(&a)?;
            assert!(size(times(&root, &root) - &a) <= 100.0 * epsilon(dtype) * size(Ok(a)));
        }
    }
    Ok(())
}

#[test]
fn ill_conditioned_eigenvalues_are_not_taken_for_zero() -> Result<()> {
    // Single precision holds Frank's matrix exactly, though one rounding error would wipe out its least eigenvalues.
    let frank = |dtype| matrix(dtype, 12, |i, j| if j + 1 >= i { (12 - i.max(j)) as f64 } else { 0.0 });
    let root = linalg::sqrtm(frank(DType::F64))?;
    // The root has entries of 3·10⁴, and its square cannot be better than the rounding of their products.
    let residual = size(times(&root, &root) - frank(DType::F64));
    assert!(residual <= 12.0 * f64::EPSILON * size(Ok(root.clone())).powi(2), "{residual:e}");
    assert_near(&linalg::sqrtm(frank(DType::F32))?, &root, 1e-6);
    Ok(())
}

#[test]
fn roots_beside_the_branch_cut_and_at_a_jordan_block() -> Result<()> {
    let almost_half_turn = from_rows(DType::F64, [[-1.0, 2e-9], [-2e-9, -1.0]]);
    assert_digits(&linalg::sqrtm(almost_half_turn)?, &[1e-9, 1.0, -1.0, 1e-9], 1e-6);
    // Its eigenvalues are -1 and -4, with nearly parallel vectors.
    let negative = from_rows(DType::C128, [[-301.0, 300.0], [-297.0, 296.0]]);
    let expected = (from_rows(DType::C128, [[101.0, -100.0], [99.0, -98.0]]) * c128::I)?;
    assert_near(&linalg::sqrtm(negative)?, &expected, 1e-11);
    for seed in 0..8 {
        let (q, _) = linalg::qr(Tensor::random(DType::C128, &[3, 2], seed)?)?;
        let [x, y] = [0, 1].map(|k| q.slice(s![.., k]).unwrap());
        assert!(
            fault(linalg::sqrtm(tensor!([i, j] := x[i] * conj(y[j]))?)).contains("no principal square root")
        );
    }
    Ok(())
}

#[test]
fn a_fast_mode_leaves_the_exponential_of_a_slow_one() {
    let (e, (sin, cos)) = (1f64.exp(), 1f64.sin_cos());
    on_every_engine(|| {
        for dtype in FLOATS {
            let (fast, tolerance) = (if is_double(dtype) { 1e17 } else { 1e8 }, 64.0 * epsilon(dtype));
            let check =
                |a: Tensor, expected: &[f64]| assert_digits(&linalg::expm(a).unwrap(), expected, tolerance);
            check(dense_diagonal(dtype, &[-fast, -1.0]), &[0.0, 0.0, 0.0, 1.0 / e]);
            check(dense_diagonal(dtype, &[-fast, 1.0]), &[0.0, 0.0, 0.0, e]);
            // A chain of decays, and a rotation around a fast state.
            check(from_rows(dtype, [[-fast, 0.0], [fast, -1.0]]), &[0.0, 0.0, 1.0 / e, 1.0 / e]);
            check(
                from_rows(dtype, [[0.0, 0.0, -1.0], [0.0, -fast, 0.0], [1.0, 0.0, 0.0]]),
                &[cos, 0.0, -sin, 0.0, 0.0, 0.0, sin, 0.0, cos],
            );
            // The fast state follows the slow one, to first order in the ratio of their rates.
            check(from_rows(dtype, [[-fast, 1.0], [1.0, 1.0]]), &[e / fast / fast, e / fast, e / fast, e]);
        }
        Ok(())
    });
}

#[test]
fn exponentials_that_decay_or_turn_fast_keep_their_digits() -> Result<()> {
    let (sin, cos) = 1f64.sin_cos();
    let damped = linalg::expm(array![[-300.0, -1.0], [1.0, -300.0]])?;
    assert_digits(&damped, &[cos, -sin, sin, cos].map(|x| x * (-300f64).exp()), 1e-11);
    let turned = linalg::expm((dense_diagonal(DType::C128, &[1e17, 1.0]) * c128::I)?)?;
    assert_close(&values(&turned), &[c128::cis(1e17), c128::ZERO, c128::ZERO, c128::cis(1.0)], 1e-15);
    // Moler and Van Loan's example has the eigenvalues -1 and -17.
    let (slow, fast) = ((-1f64).exp(), (-17f64).exp());
    let expected =
        [3.0 * fast - 2.0 * slow, 1.5 * (slow - fast), 4.0 * (fast - slow), 3.0 * slow - 2.0 * fast];
    assert_digits(&linalg::expm(array![[-49.0, 24.0], [-64.0, 31.0]])?, &expected, 1e-13);
    Ok(())
}

#[test]
fn the_derivative_of_a_stiff_exponential() -> Result<()> {
    // Along ones, it holds the divided differences of the eigenvalues.
    let (a, ones) = (dense_diagonal(DType::F64, &[-1e17, -1.0]), filled(DType::F64, &[2, 2], 1.0));
    let expected = [0.0, 1e-17, 1e-17, 1.0].map(|x| x / 1f64.exp());
    assert_digits(&pushforward(|a: &Tensor| linalg::expm(a), &a, &ones, ())?.1, &expected, 1e-14);
    assert_digits(&gradient(|a: &Tensor| linalg::expm(a)?.sum(), &a, ())?, &expected, 1e-14);
    Ok(())
}

#[test]
fn a_singular_product_has_no_inverse_at_any_scale() {
    property(120, |rng| {
        let (dtype, n) = (rng.choice(FLOATS).unwrap(), rng.choice([5, 30, 30]).unwrap());
        let a = times(&whole(rng, dtype, &[n, n - 1]), &whole(rng, dtype, &[n - 1, n]));
        let a = rescaled(&a, rng.choice([0.0, 0.0, 1.0]).unwrap());
        assert!(fault(linalg::inverse(a)).contains("singular"));
    });
}

#[test]
fn scaled_and_triangular_matrices_have_inverses() -> Result<()> {
    for small in [1e-20, 1e-250] {
        let inverse = linalg::inverse(dense_diagonal(DType::F64, &[1.0 / small, small]))?;
        assert_digits(&inverse, &[small, 0.0, 0.0, 1.0 / small], 1e-15);
    }
    assert_digits(&linalg::inverse(dense_diagonal(DType::F32, &[1.0, 1e-20]))?, &[1.0, 0.0, 0.0, 1e20], 1e-6);
    // Its condition number is 2¹⁰⁰.
    let doubling = matrix(DType::F64, 100, |i, j| f64::from(i == j) - 2.0 * f64::from(j == i + 1));
    let powers = matrix(DType::F64, 100, |i, j| if j < i { 0.0 } else { ((j - i) as f64).exp2() });
    assert_eq!(values(&linalg::inverse(doubling)?), values(&powers));
    // Pivoting would mix the rows of a lower triangle. The inverse of this one holds powers of 3.
    let lower = matrix(DType::F64, 60, |i, j| if i == j { 0.3 } else { -0.6 * f64::from(i > j) });
    let entry = |i: usize, j: usize| match i.checked_sub(j) {
        None => 0.0,
        Some(0) => 1.0 / 0.3,
        Some(distance) => 2.0 * 3f64.powi(distance as i32 - 1) / 0.3,
    };
    assert_digits(
        &linalg::inverse(lower)?,
        &Vec::from_iter((0..3600).map(|at| entry(at / 60, at % 60))),
        1e-13,
    );
    // The elimination on Pascal's matrix is far better than its condition. The first entry of its inverse is its size.
    let binomial = |i: usize, j: usize| (1..=j).fold(1.0, |product, k| product * (i + k) as f64 / k as f64);
    assert_digits(&linalg::inverse(matrix(DType::F32, 9, binomial))?.slice(s![0, 0])?, &[9.0], 1e-2);
    Ok(())
}

#[test]
fn a_large_row_does_not_mislead_the_pivots() -> Result<()> {
    for dtype in FLOATS {
        let (a, tolerance) = (from_rows(dtype, [[2.0, 1e20], [1.0, 1.0]]), 8.0 * epsilon(dtype));
        assert_digits(&linalg::solve(&a, real(&[2], &[1e20, 2.0]).cast(dtype)?)?, &[1.0, 1.0], tolerance);
        assert_digits(&linalg::inverse(&a)?, &[-1e-20, 1.0, 1e-20, -2e-20], tolerance);
    }
    Ok(())
}

#[test]
fn inverse_iteration_solves_with_an_almost_singular_matrix() -> Result<()> {
    let spectrum = Vec::from_iter((0..30).map(f64::from));
    let h = with_spectrum(0, DType::F64, [30, 30], &spectrum, true);
    let shifted = (&h - dense_diagonal(DType::F64, &[3.0 + 1e-13; 30]))?;
    let x = linalg::solve(shifted, filled(DType::F64, &[30], 1.0))?;
    assert_near(&tensor!([i] := h[i, j] * x[j])?, &(3 * &x)?, 1e-11);
    Ok(())
}

/// These have no solution, and only the rounding of their entries keeps the matrices regular.
#[test]
fn a_rate_matrix_with_decimal_entries_is_singular() {
    on_every_engine(|| {
        let rates = from_rows(DType::F64, [[0.9 - 1.0, 0.2], [0.1, 0.8 - 1.0]]);
        assert!(fault(linalg::solve(rates, real(&[2], &[1.0, 0.0]))).contains("singular"));
        let tenths = from_rows(DType::F64, [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]);
        assert!(fault(linalg::solve(tenths, real(&[3], &[1.0, 0.0, 0.0]))).contains("singular"));
        Ok(())
    });
}

#[test]
fn an_exactly_singular_system_is_refused() {
    for dtype in FLOATS {
        for rows in [
            [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]],
            [[0.1, 0.7, 0.3], [0.9, 0.2, 0.6], [0.1, 0.7, 0.3]],
            [[0.1, 0.1, 0.3], [0.9, 0.9, 0.6], [0.7, 0.7, 0.2]],
            [[3.0, 1.0, 5.0], [0.0, 0.0, 1.0], [0.0, 0.0, 7.0]],
            [[0.0; 3]; 3],
        ] {
            let message = fault(linalg::solve(from_rows(dtype, rows), filled(dtype, &[3], 1.0)));
            assert!(message.contains("singular") && message.contains("move the shift"), "{message}");
        }
    }
    property(200, |rng| {
        let (dtype, n) = (rng.choice(FLOATS).unwrap(), rng.usize(4..12));
        let a = times(&whole(rng, dtype, &[n, n / 2]), &whole(rng, dtype, &[n / 2, n]));
        assert!(fault(linalg::solve(a, filled(dtype, &[n], 1.0))).contains("singular"));
    });
}

#[test]
fn a_system_large_enough_for_several_threads_is_solved() -> Result<()> {
    let a = Tensor::random(DType::F64, &[330, 330], 0)?;
    let x = Tensor::random(DType::F64, &[330, 40], 1)?;
    assert_near(&linalg::solve(&a, times(&a, &x))?, &x, 1e-10);
    Ok(())
}
