//! Several devices share the slices. On a machine with one GPU, add `--skip groups`.

use tensorhlo::{AsOperand, DType, Device, Engine, Result, Tensor, jit, tensor, value_and_gradient};

use super::{device, name};
use crate::support::*;

/// Of two devices, of three, which divide no power of two, and of some that do not start with the first.
fn groups() -> Vec<Device> {
    let plugin = name().split(':').next().unwrap().to_owned();
    let found =
        ["0,1", "0,1,2", "1,3"].iter().filter_map(|members| format!("{plugin}:{members}").parse().ok());
    let found = Vec::from_iter(found);
    let least = if plugin == "xla" { 3 } else { 1 };
    assert!(found.len() >= least, "{} has too few neighbours to form a group", device());
    found
}

#[test]
fn sliced_networks() {
    crate::slicing::sliced_networks(6, &Vec::from_iter(groups().into_iter().map(Engine::Device)));
}

#[test]
fn gradients_exponents_and_factorizations() {
    let m = Tensor::random(DType::C128, &[8, 8], 0).unwrap();
    let operands: [(_, &dyn AsOperand); 1] = [("M", &m)];
    let clique = "r[a,b] := sum(c d; M[a,b]*M[a,c]*M[a,d]*M[b,c]*M[b,d]*M[c,d])";
    let factorized = format!("U[a,k], S[k,l], M2[l,b] := svd(M[a,b]); {}", clique.replace("M[", "M2["));
    for (source, grad, split_exponent) in
        [(clique, true, false), (clique, false, true), (&factorized, false, false)]
    {
        let options = options(|o| {
            (o.grad, o.split_exponent, o.memory_limit) =
                (grad.then(Vec::new), split_exponent, Some(if grad { 12_000 } else { 7000 }));
        });
        let program = program_with(source, &operands, &options).unwrap();
        assert!(program.cost().slices > 1.0);
        for group in groups() {
            let [found, expected] =
                [Engine::Device(group), Engine::Direct].map(|own| execute(&program, &operands, own));
            found.iter().zip(&expected).for_each(|(x, y)| assert_close(&values(x), &values(y), 1e-11));
        }
    }
}

#[test]
fn a_tensor_on_a_group_is_used_like_any_other() -> Result<()> {
    let (group, x) = (groups()[0], Tensor::random(DType::F64, &[24, 24], 0)?);
    let clique =
        jit(|m: &Tensor| tensor!(sum(a b c d; m[a, b] * m[a, c] * m[a, d] * m[b, c] * m[b, d] * m[c, d])));
    let clique = clique.memory_limit(60_000);
    let slope = |x: &Tensor| value_and_gradient(|m: &Tensor| clique.call(m), x, ());
    let (found, expected) = (slope(&x.to(device())?.to(group)?)?, slope(&x)?);
    assert_eq!((found.0.device(), found.1.device()), (group, group));
    assert_close(&values(&found.1.to(device())?), &values(&expected.1), 1e-12);
    // A product that needs no slices is cut as well, if it is long enough to repay the sum.
    let long = Tensor::random(DType::F64, &[32, 6000], 1)?;
    let square = |x: &Tensor| tensor!([i, j] := x[i, k] * x[j, k]);
    assert_close(&values(&square(&long.to(group)?)?), &values(&square(&long)?), 1e-13);
    Ok(())
}

#[test]
fn many_calls_may_be_made_before_any_is_read() -> Result<()> {
    let clique =
        jit(|m: &Tensor| tensor!(sum(a b c d; m[a, b] * m[a, c] * m[a, d] * m[b, c] * m[b, d] * m[c, d])));
    let (clique, group) = (clique.memory_limit(12_000), groups()[1 % groups().len()]);
    let x = filled(DType::F64, &[16, 16], 1.0).to(group)?;
    for sum in (0..600).map(|_| clique.call(&x)).collect::<Result<Vec<_>>>()? {
        assert_eq!(sum.item::<f64>()?, 65536.0);
    }
    Ok(())
}

#[test]
fn members_add_their_slices_in_more_than_half_precision() {
    let x = filled(DType::F16, &[10_007], 1.0);
    let limited = options(|o| o.memory_limit = Some(10 << 10));
    let program = program_with("s = sum(i; sqrt(x[i]))", &[("x", &x)], &limited).unwrap();
    let sum = execute(&program, &[("x", &x)], Engine::Device(groups()[0])).remove(0);
    assert_eq!(values(&sum), [10008.0.into()]);
}

#[test]
fn a_loss_on_any_member_is_an_error() {
    // Only the last element counts, and it is too small beside the others.
    let a = Tensor::from_fn(&[64], |at| if at[0] == 63 { 1e-300 } else { 1e300 }).unwrap();
    let b = Tensor::from_fn(&[64], |at| f64::from(at[0] == 63)).unwrap();
    let limited = options(|o| (o.memory_limit, o.split_exponent) = (Some(200), true));
    let program = program_with("s = abs(a[i])*b[i]", &[("a", &a), ("b", &b)], &limited).unwrap();
    assert!(program.cost().slices > 1.0);
    let message = fault(program.load(Engine::Device(groups()[0])).unwrap().run(&[a, b]));
    assert!(message.contains("one exponent for each tensor cannot serve"), "{message}");
}
