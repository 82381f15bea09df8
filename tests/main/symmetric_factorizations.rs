//! Factorizations of symmetric tensors.

use tensorhlo::linalg::{self, Truncation};
use tensorhlo::symmetry::{Braiding, SU2, Space, Structure, U1};
use tensorhlo::{DType, Engine, Result, Tensor, jit, tensor};

use crate::support::*;
use crate::symmetries::*;

fn product(factors: &[&Tensor]) -> Tensor {
    factors[1..].iter().fold(factors[0].clone(), |all, next| all.compose(next).unwrap())
}

#[track_caller]
fn assert_isometry(q: &Tensor) {
    let domain = q.structure().unwrap().domain();
    assert_same(
        &product(&[&q.adjoint().unwrap(), q]),
        &Structure::new(domain, domain).unwrap().identity(q.dtype()).unwrap(),
    );
}

fn bond(tensor: &Tensor) -> Space {
    tensor.structure().unwrap().domain()[0].clone()
}

#[test]
fn every_factorization_rebuilds_its_tensor_on_the_right_spaces() {
    for (number, sample) in samples(&ALL).iter().enumerate() {
        let count = std::cell::Cell::new(0);
        property(3, |rng| {
            let engine =
                if count.replace(1) == 0 && number < 4 { Engine::ALL[3 - number] } else { Engine::Direct };
            let ([p, q, r], dtype) =
                (sample.spaces(rng, 2), if rng.bool() { DType::F64 } else { DType::C128 });
            let (wide, x) = (sample.space(rng, 6), map(rng, dtype, [&p, &q], [&p, &q]));
            let (t, rank) = (map(rng, dtype, [&p, &q], [&wide]), rng.usize(..9));
            let [rows, columns] = [p.fuse(&q), wide.fuse(&Space::unit(sample.0))].map(Result::unwrap);
            let all = || -> Result<()> {
                let (u, s, v) = linalg::svd(&t)?;
                assert!(s.is_diagonal() && s.dtype() == DType::F64 && bond(&s) == rows.infimum(&columns)?);
                assert_same(&product(&[&u, &s, &v]), &t);
                assert_same(&linalg::svd_vals(&t)?, &s);
                let (u, s, v) = linalg::svd_full(&t)?;
                assert_eq!((bond(&u), bond(&s)), (rows.clone(), columns.clone()));
                assert_same(&product(&[&u, &s, &v]), &t);
                [u, v].iter().for_each(assert_isometry);
                let (u, s, v, error) = linalg::svd_trunc(&t, &Truncation::rank(rank))?;
                assert!(bond(&s).dim() <= rank as f64);
                assert_same(&(&t - product(&[&u, &s, &v]))?.norm()?, &error);
                for (a, b) in [
                    linalg::qr(&t)?,
                    linalg::qr_full(&t)?,
                    linalg::lq(&t)?,
                    linalg::lq_full(&t)?,
                    linalg::polar(&t)?,
                    linalg::right_polar(&t)?,
                ] {
                    assert_same(&product(&[&a, &b]), &t);
                }
                assert_eq!(linalg::polar(&t)?.0.structure(), t.structure());
                let null = linalg::left_null(&t, None)?;
                assert_eq!(bond(&null), rows.without(&rows.infimum(&columns)?)?);
                if bond(&null).dim() > 0.0 {
                    assert_isometry(&null);
                }
                assert_isometry(&linalg::qr_full(&t)?.0);
                assert!(
                    size(null.adjoint()?.compose(&t))
                        + size(t.compose(&linalg::right_null(&t, Some(1e-12))?.adjoint()?))
                        < 1e-12
                );
                let h = x.adjoint()?.compose(&x)?;
                for (a, (d, v)) in [(&h, linalg::eigh(&h)?), (&x, linalg::eig(&x)?)] {
                    assert_eq!(bond(&d), rows);
                    assert_same(&product(&[a, &v]), &product(&[&v, &d]));
                }
                let root = linalg::sqrtm(&h)?;
                assert_same(&product(&[&root, &root]), &h);
                let (growth, right) = (linalg::expm((&x / 4)?)?, map(&mut rng.fork(), dtype, [&p, &q], [&r]));
                assert_same(&linalg::inverse(&growth)?, &linalg::expm((&x / -4)?)?);
                assert_same(&product(&[&growth, &linalg::solve(&growth, &right)?]), &right);
                Ok(())
            };
            engine.scope(all).unwrap();
        });
    }
}

#[test]
fn the_labels_say_how_to_split() {
    for sample in samples(&ALL) {
        property(3, |rng| {
            let [p, q, r] = sample.spaces(rng, 2);
            let t = map(rng, DType::C128, [&p, &q], [&r, &p]);
            let rebuilt = tensor! {
                @planar u[a; c k], s[k; l], v[l b; d] := svd(t[a b; c d]);
                @planar [a b; c d] := u[a; c k] * sqrt(s[k; l]) * s[l; m]^0.5 * v[m b; d]
            };
            assert_same(&rebuilt.unwrap(), &t);
            if sample.0.braiding() != Braiding::Anyonic {
                let rebuilt = tensor!(q[k, d, a], r[b, c, k] := qr(t[a, b, c, d]); [a b; c d] := r[b, c, k] * q[k, d, a]);
                assert_same(&rebuilt.unwrap(), &t);
            }
        });
    }
}

#[test]
fn only_a_space_fixes_the_sizes() -> Result<()> {
    let [v, kept] = [Space::new(SU2, [(0, 3), (2, 2)])?, Space::new(SU2, [(0, 1), (2, 5)])?];
    let t = Structure::new([&v], [&v])?.random(DType::F64, 0)?;
    let (_, s, ..) = jit(|t: &Tensor| linalg::svd_trunc(t, &Truncation::space(&kept))).call(&t)?;
    assert_eq!(bond(&s), v.infimum(&kept)?);
    assert!(
        fault(jit(|t: &Tensor| linalg::svd_trunc(t, &Truncation::rank(4))).call(&t))
            .contains("needs a fixed space")
    );
    assert!(fault(linalg::svd_trunc(&t, &Truncation::space(&Space::unit(U1)))).contains("symmetry U1"));
    assert!(fault(tensor!(s[k] := svd_vals(t[a; b]))).contains("two labels"));
    assert!(fault(linalg::eigh(&t)).contains("not Hermitian"));
    assert!(fault(linalg::expm(t.repartition(2)?)).contains("a codomain that is its domain"));
    assert!(fault(linalg::qr((&t * f64::NAN)?)).contains("NaN"));
    // A block of rounding errors is Hermitian enough.
    let noisy = t
        .structure()
        .unwrap()
        .from_blocks([(0, Tensor::identity(DType::F64, 3)?), (2, (t.block(2)? * 1e-17)?)])?;
    assert_same(&linalg::eigh_vals(&noisy)?.tr()?, &Tensor::new(3.0)?);
    Ok(())
}

#[test]
fn the_notation_truncates_by_the_space_of_an_operand() -> Result<()> {
    let (v, kept) = (Space::new(SU2, [(0, 3), (1, 2)])?, Space::new(SU2, [(0, 1), (1, 1)])?);
    let (a, like) =
        (Structure::new([&v], [&v])?.random(DType::F64, 0)?, Structure::diagonal(&kept)?.zeros(DType::F64)?);
    let values = jit(|a: &Tensor| tensor!(s[k; l] := svd_vals(a[i; j]; space = like))).call(&a)?;
    assert!(size(values - linalg::svd_trunc(&a, &Truncation::space(&kept))?.1) < 1e-14);
    let source = "U[a;k], S[k;l], V[l;b] := svd(A[a;b]; space=W)";
    assert!(
        printed(&[source, &format!("A=f64[{v}; {v}]"), &format!("W=f64[{kept}]")]).contains("tensorhlo.svd")
    );
    assert!(fault(tensor!(s[k; l] := svd_vals(a[i; j]; space = 2))).contains("a symmetric operand"));
    Ok(())
}
