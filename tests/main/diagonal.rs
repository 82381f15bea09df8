//! A diagonal tensor acts as its dense matrix does, and costs what a vector does.

use tensorhlo::ndarray::{array, s};
use tensorhlo::symmetry::{Space, Structure, U1};
use tensorhlo::{
    AsOperand, DType, Engine, Result, Tensor, checkpoint, einsum, gradient, jit, ncon, pushforward,
    stop_gradient, store, tensor, with_pullback,
};

use crate::support::*;

#[test]
fn any_product_equals_that_of_the_dense_matrix() {
    property(150, |rng| {
        let dtype = rng.choice([DType::I64, DType::F64, DType::C128]).unwrap();
        let count = rng.usize(1..5);
        let operands = Vec::from_iter((0..count).map(|k| match k == 0 || rng.bool() {
            true => Tensor::from_diagonal(whole(rng, dtype, &[3])).unwrap(),
            false => whole(&mut rng.fork(), DType::F64, &vec![3; rng.usize(..4)]),
        }));
        let labels = Vec::from_iter(
            operands.iter().map(|x| String::from_iter(x.shape().iter().map(|_| rng.char('a'..='e')))),
        );
        let mut open =
            Vec::from_iter(('a'..='e').filter(|label| labels.concat().contains(*label) && rng.bool()));
        rng.shuffle(&mut open);
        let subscripts = format!("{}->{}", labels.join(","), String::from_iter(open));
        let expected =
            einsum(&subscripts, &Vec::from_iter(operands.iter().map(|x| x.to_dense().unwrap()))).unwrap();
        let found = Engine::ALL[rng.usize(..4)].scope(|| einsum(&subscripts, &operands)).unwrap();
        assert_eq!((found.ty(), values(&found)), (expected.ty(), values(&expected)), "{subscripts}");
    });
}

#[test]
fn contracting_with_it_is_a_scaling() {
    let (u, s) = (Tensor::zeros(DType::F64, &[7, 100]).unwrap(), diag(&[1.0; 100]));
    let work = |source| program(source, &[("U", &u), ("S", &s)]).unwrap().cost().multiply_adds();
    assert_eq!(work("X[a,l] := U[a,k] * S[k,l]"), 700.0);
    assert_eq!(work("X[a,b] := U[a,k] * S[k,l] * U[b,l]"), 700.0 + 4900.0);
    assert_eq!(work("X[k,m] := S[k,l] * S[l,m]"), 100.0);
    let module = program("X[a,l] := U[a,k] / sqrt(S[k,l])", &[("U", &u), ("S", &s)]).unwrap();
    let text = module.stablehlo(tensorhlo::Target::Portable).unwrap().to_string();
    assert!(!text.contains("dot_general") && !text.contains("100x100"), "{text}");
}

#[test]
pub fn functions_and_sums_stay_diagonal() {
    on_every_engine(|| {
        let (mut s, t) = (diag(&[4.0, 16.0]), diag(&[1.0, 2.0]));
        let results = [
            (tensor!([k, l] := inv(sqrt(s[k, l])))?, [0.5, 0.25]),
            (tensor!([k, l] := (s[k, l] - 2 * t[l, k])^2 / 4)?, [1.0, 36.0]),
            (tensor!([k, l] := exp(0 * s[k, l]))?, [1.0, 1.0]),
            ((&s / &t)?, [4.0, 8.0]),
            (jit(|s: &Tensor| s * s).call(&s)?, [16.0, 256.0]),
            (s.cast(DType::F32)?, [4.0, 16.0]),
            (tensorhlo::linalg::inverse(&t)?, [1.0, 0.5]),
        ];
        for (result, expected) in results {
            assert!(result.is_diagonal() && values(&result) == values(&diag(&expected)), "{result}");
        }
        let mut dense = array![[9.0, 9.0], [9.0, 9.0]];
        tensor!(dense[k, l] = s[k, l])?;
        assert_eq!(dense, array![[4.0, 0.0], [0.0, 16.0]]);
        tensor!(s[k, l] += t[k, l])?;
        assert_eq!(s.to_string(), "diag([5.0, 18.0])");
        store(s.clone(), &mut dense)?;
        tensor!(s[k, l] += dense[k, l])?;
        assert_eq!(
            ((s + 1)?.as_slice::<f64>()?, t.norm()?.item::<f64>()?),
            (&[11.0, 1.0, 1.0, 37.0][..], 5f64.sqrt())
        );
        assert_eq!(t.slice(s![1, ..])?.as_slice::<f64>()?, &t.reshape(&[4])?.as_slice::<f64>()?[2..]);
        Ok(())
    });
}

#[test]
fn adding_a_scalar_is_an_error_that_names_both_meanings() -> Result<()> {
    let space = Space::new(U1, [(0, 1), (1, 1)])?;
    let symmetric = Structure::diagonal(&space)?.with_parameters(real(&[2], &[4.0, 0.0]))?;
    for s in [diag(&[4.0, 0.0]), symmetric] {
        let messages = [
            fault(&s + 1e-12),
            fault(1.0 - &s),
            fault(&s - real(&[], &[1.0])),
            fault(jit(|s: &Tensor| s + 1e-12).call(&s)),
            fault(tensor!([k; l] := outersum(2 * sqrt(s[k; l]) + 1e-12)^(-1 / 2))),
            fault(notation("[k; l] := (S[k; l] + 1e-12)^(-1/2)")),
        ];
        for message in messages {
            assert!(message.contains("every element") && message.contains("the diagonal"), "{message}");
        }
        let root = tensor!([k; l] := (s[k; l] + 1e-12 * s[k; l]^0)^(-1 / 2))?;
        assert!(root.is_diagonal());
        assert_close(&values(&root.to_dense()?), &values(&diag(&[(4.0f64 + 1e-12).powf(-0.5), 1e6])), 1e-15);
    }
    let s = diag(&[3.0, 0.0]);
    check("[k,l] := (S[k,l] + I(2)[k,l])^-1", &[("S", &s)], &[0.25, 0.0, 0.0, 1.0]);
    check("[k,l] := S[k,l] + ones(2,2)[k,l]", &[("S", &s)], &[4.0, 1.0, 1.0, 1.0]);
    assert_eq!((s.to_dense()? + 1)?.as_slice::<f64>()?, [4.0, 1.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn a_shifted_diagonal_has_a_gradient_at_zero() -> Result<()> {
    let shifted = |s: &Tensor| tensor!(t[k, l] := inv(s[k, l] + s[k, l]^0); t[k, k]);
    assert_eq!(gradient(shifted, diag(&[1.0, 0.0]), ())?.to_string(), "diag([-0.25, -1.0])");
    Ok(())
}

#[test]
pub fn its_tangents_and_gradients_are_diagonal() -> Result<()> {
    let (s, w) = (diag(&[1.0, 2.0]), array![[1.0, 5.0], [7.0, 3.0]]);
    let square = |s: &Tensor| tensor!([k, m] := s[k, l] * s[l, m]);
    let by_rule = |s: &Tensor| with_pullback(square, |s, _, ds| tensor!([k, m] := 2 * s[k, l] * ds[l, m]), s);
    assert_eq!(
        gradient(|s: &Tensor| tensor!(square(s)?[k, l] * w[k, l]), &s, ())?.to_string(),
        "diag([2.0, 12.0])"
    );
    assert_eq!(
        gradient(|s: &Tensor| tensor!(by_rule(s)?[k, l] * w[k, l]), &s, ())?.to_string(),
        "diag([2.0, 12.0])"
    );
    assert_eq!(pushforward(square, &s, diag(&[1.0, 1.0]), ())?.1.to_string(), "diag([2.0, 4.0])");
    // A program for a dense matrix takes a diagonal one too.
    let program = typed("t = A[i,j] * A[i,j]", "A=f64[2,2]", &Default::default())?;
    assert_eq!(program.load(Engine::Direct)?.run(&[&s])?[0].item::<f64>()?, 5.0);
    Ok(())
}

type Rearrangement = fn(&Tensor) -> Result<Tensor>;

#[test]
fn rearranging_keeps_it_diagonal() -> Result<()> {
    let cases: [(Rearrangement, &[usize]); 17] = [
        (|x| x.permute(&[1], &[0]), &[0, 1, 2]),
        (|x| x.permute(&[0, 1], &[]), &[0, 1, 2]),
        (|x| x.transpose(&[1], &[0]), &[0, 1, 2]),
        (|x| x.braid(&[1], &[0], &[0, 1]), &[0, 1, 2]),
        (|x| x.twist(&[0], false)?.flip(&[1], false), &[0, 1, 2]),
        (|x| x.reshape(&[3, 3]), &[0, 1, 2]),
        (|x| x.slice(s![..2, ..2]), &[0, 1]),
        (|x| x.slice(s![..;2, 0..3;2]), &[0, 2]),
        (|x| x.slice(s![-1.., 2..]), &[2]),
        (|x| x.slice(s![..0, ..0]), &[]),
        (|x| x.cast(DType::C128)?.real(), &[0, 1, 2]),
        (|x| Tensor::concatenate(&[x], 0), &[0, 1, 2]),
        (|x| einsum("ij->ji", &[x]), &[0, 1, 2]),
        (|x| einsum("...", &[x]), &[0, 1, 2]),
        (|x| ncon(&[x.at(&[-2, -1])]), &[0, 1, 2]),
        (|x| checkpoint(Tensor::adjoint, x), &[0, 1, 2]),
        (|x| (stop_gradient(x)? - stop_gradient(x)?)? + x, &[0, 1, 2]),
    ];
    let spectrum = [1.0, 4.0, 2.0];
    for (rearrange, kept) in cases {
        let inverse = |x: &Tensor| 1.0 / rearrange(x)?;
        let expected = diag(&Vec::from_iter(kept.iter().map(|k| 1.0 / spectrum[*k])));
        for found in [inverse(&diag(&spectrum))?, jit(inverse).call(&diag(&spectrum))?] {
            assert!(found.is_diagonal());
            assert_eq!(values(&found), values(&expected));
        }
        let slopes = [0, 1, 2].map(|k| if kept.contains(&k) { -spectrum[k].powi(-2) } else { 0.0 });
        let found = gradient(|x: &Tensor| inverse(x)?.sum(), diag(&spectrum), ())?;
        assert_eq!(values(&found), values(&diag(&slopes)));
    }
    let shifted = diag(&spectrum).slice(s![..2, 1..])?;
    assert!(!shifted.is_diagonal());
    assert_eq!(shifted.as_slice::<f64>()?, [0.0, 0.0, 4.0, 0.0]);
    Ok(())
}

#[test]
fn rearranging_keeps_a_symmetric_one_diagonal() -> Result<()> {
    let space = Space::new(U1, [(0, 2), (1, 2)])?;
    let x = Structure::diagonal(&space)?.random(DType::F64, 0)?;
    let cases: [Rearrangement; 10] = [
        |x| x.permute(&[1], &[0]),
        |x| x.transpose(&[1], &[0]),
        |x| x.braid(&[1], &[0], &[0, 1]),
        |x| x.repartition(1),
        |x| x.twist(&[0], false),
        |x| x.flip(&[0, 1], false),
        Tensor::adjoint,
        Tensor::conj,
        |x| x.cast(DType::C128),
        |x| stop_gradient(x),
    ];
    for (k, rearrange) in cases.into_iter().enumerate() {
        for found in [rearrange(&x)?, jit(rearrange).call(&x)?] {
            assert!(found.is_diagonal(), "{k}: {found}");
            assert!(size(found.exp()?.norm()? - x.exp()?.norm()?) < 1e-14);
        }
    }
    // With both legs on one side it is no map of a space to itself, and has no functions.
    assert!(ncon(&[x.at(&[-2, -1])])?.exp().is_err());
    Ok(())
}
