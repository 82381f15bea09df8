//! A dense axis has the sectors as its space lists them, and nothing else depends on that order.

use tensorhlo::symmetry::{SU2, Space, Structure, U1};
use tensorhlo::{DType, NumpyFile, Result, Tensor, gradient, jit, linalg, tensor, write_npz};

use crate::support::*;
use crate::symmetries::assert_same;

/// The three charges of a spin 1, in every order.
fn listings() -> [[i32; 3]; 6] {
    [[1, 0, -1], [0, 1, -1], [-1, 0, 1], [0, -1, 1], [1, -1, 0], [-1, 1, 0]]
}

fn spin(charges: [i32; 3]) -> Space {
    Space::new(U1, charges.map(|charge| (charge, 1))).unwrap()
}

#[test]
fn a_projection_takes_the_charges_in_their_listed_order() {
    on_every_engine(|| {
        for charges in listings() {
            let text = format!("U1({} => 1, {} => 1, {} => 1)", charges[0], charges[1], charges[2]);
            assert_eq!(spin(charges).to_string(), text);
            for space in [spin(charges), text.parse()?, spin(charges).dual()] {
                let carried = Vec::from_iter(space.sectors().map(|(sector, _)| f64::from(sector.label(0))));
                let sz = diag(&carried).project_symmetric(&Structure::new([&space], [&space])?, 0.0)?;
                for charge in [1, 0, -1] {
                    assert_eq!(sz.block(charge)?.as_slice::<f64>()?, [f64::from(charge)], "{space}");
                }
                assert_eq!(values(&sz.to_dense()?), values(&diag(&carried)));
            }
        }
        Ok(())
    });
}

#[test]
fn multiplets_and_copies_follow_the_listing() -> Result<()> {
    let v = Space::new(SU2, [(2, 1), (0, 2), (4, 0), (1, 1)])?;
    let blocks = [(0, real(&[2], &[1.0, 2.0])), (1, real(&[1], &[3.0])), (2, real(&[1], &[4.0]))];
    let d = Structure::diagonal(&v)?.from_blocks(blocks)?;
    assert_eq!(values(&d.to_dense()?), values(&diag(&[4.0, 4.0, 4.0, 1.0, 2.0, 3.0, 3.0])));
    assert_eq!(d.diagonal()?.as_slice::<f64>()?, [4.0, 1.0, 2.0, 3.0]);
    let on_dual = Structure::diagonal(&spin([0, 1, -1]).dual())?.random(DType::F64, 0)?;
    assert_eq!(values(&on_dual.diagonal()?), values(&on_dual.to_dense()?.diagonal()?));
    assert_eq!(
        v.direct_sum(&"SU2(0 => 1, 2 => 1)".parse()?)?.to_string(),
        "SU2(1 => 1, 0 => 3, 1/2 => 1, 2 => 1)"
    );
    Ok(())
}

/// One call site sees equal spaces in turn, so a program that was cached for another listing would show.
#[test]
fn results_keep_the_listing_of_their_legs() -> Result<()> {
    let product = |t: &Tensor| tensor!([c b; e] := t[a b; c] * conj(t[a d; f]) * t[e d; f]);
    let compiled = jit(product);
    for charges in listings() {
        let v = spin(charges);
        let t = Structure::new([&v, &v], [&v])?.random(DType::F64, 0)?;
        let dense = t.to_dense()?;
        for result in [product(&t)?, compiled.call(&t)?] {
            assert_same(&result.to_dense()?, &product(&dense)?);
        }
        let (q, r) = linalg::qr(&t)?;
        assert_same(&q.compose(&r)?.to_dense()?, &dense);
        assert_same(&t.flip(&[0], false)?.flip(&[0], true)?.to_dense()?, &dense);
        assert_same(&gradient(|x: &Tensor| x.inner(x), &t, ())?.to_dense()?, &(2 * &dense)?);

        let file = tempfile::NamedTempFile::new().unwrap();
        write_npz(&file, [("t", &t)])?;
        assert_same(&NumpyFile::open_npz(&file)?.read("t")?.to_dense()?, &dense);
    }
    Ok(())
}

#[test]
fn spaces_that_differ_only_in_their_listing_are_equal() -> Result<()> {
    let [v, w] = [[1, 0, -1], [0, 1, -1]].map(spin);
    let [a, b] =
        [&v, &w].map(|space| Structure::new([space, space], [space]).unwrap().random(DType::F64, 0).unwrap());
    assert!(v == w && a.structure() == b.structure());
    assert_eq!(std::collections::HashSet::from([a.structure(), b.structure()]).len(), 1);
    assert_eq!(size(&a - &b), 0.0);
    assert_same(&a.inner(&b)?, &b.inner(&b)?);
    // A target keeps its own listing, whether it is written in place or shares its data.
    let zeros = || a.structure().unwrap().zeros(DType::F64);
    let shared = zeros()?;
    for mut target in [zeros()?, shared.clone()] {
        tensor!(target[i j; k] = b[i j; k])?;
        assert_same(&target.to_dense()?, &a.to_dense()?);
    }
    Ok(())
}

#[test]
fn half_a_charge_is_refused_with_the_advice_to_double() {
    for text in ["U1(1/2 => 1)", "U1(-0.5 => 1)", "SU2×U1((1/2, -1//2) => 1)"] {
        assert!(fault(text.parse::<Space>()).contains("double all charges"), "{text}");
    }
    assert!(!fault("SU2×U1((1/3, 1) => 1)".parse::<Space>()).contains("double"));
    assert!(refused(&mut code_hlo(&["s = x[i; i]", "x=f64[U1(1/2=>1); U1(1/2=>1)]"]), 2).contains("double"));
}
