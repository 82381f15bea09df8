//! The derivative operators on Rust functions.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array1, array, s};
use tensorhlo::*;

use crate::support::{assert_close, on_every_engine, operations, real, values};

fn quadratic(x: &Tensor, h: &Tensor) -> Result<Tensor> {
    tensor!(conj(x[i]) * h[i, j] * x[j])
}

fn list(tensor: &Tensor) -> &[f64] {
    tensor.as_slice().unwrap()
}

#[test]
pub fn each_operator_on_a_known_function() {
    on_every_engine(|| {
        let (x, h, v) = (array![1.0, 2.0], array![[1.0, 2.0], [3.0, 4.0]], array![1.0, -1.0]);
        let (value, slope) = value_and_gradient(quadratic, &x, Constant(&h))?;
        assert_eq!((list(&value), list(&slope)), (&[27.0][..], &[12.0, 21.0][..]));
        assert_eq!(list(&pullback(quadratic, &x, 2, Constant(&h))?.1), [24.0, 42.0]);
        assert_eq!(list(&pushforward(quadratic, &x, &v, Constant(&h))?.1), [-9.0]);
        assert_eq!(list(&hvp(quadratic, &x, &v, Constant(&h))?.2), [-3.0, -3.0]);
        assert_eq!(list(&hessian(quadratic, &x, Constant(&h))?.2), [2.0, 5.0, 5.0, 8.0]);

        let (value, (by_h, by_x)) =
            jacobian(|(h, x): &(Tensor, Tensor)| tensor!([i] := h[i, j] * x[j]), (&h, &x), ())?;
        assert_eq!((list(&value), list(&by_x)), (&[5.0, 11.0][..], h.as_slice().unwrap()));
        assert_eq!(
            by_h.to_array::<f64>()?,
            array![[[1.0, 2.0], [0.0, 0.0]], [[0.0, 0.0], [1.0, 2.0]]].into_dyn()
        );
        Ok(())
    });
}

#[test]
pub fn complex_conventions() -> Result<()> {
    let z = c128::new(1.0, 2.0);
    assert_eq!(values(&gradient(|z: &Tensor| z * z.conj()?, z, ())?), [c128::new(2.0, 4.0)]);
    assert_eq!(values(&jacobian(|z: &Tensor| z * z, z, ())?.1), [2.0 * z, 2.0 * z * c128::I]);
    assert_eq!(values(&jacobian(Tensor::conj, z, ())?.1), [c128::ONE, -c128::I]);
    assert_eq!(list(&pullback(|x: &Tensor| x * z, 3.0, c128::I, ())?.1), [2.0]);
    Ok(())
}

#[test]
fn the_norm_at_its_edges() {
    on_every_engine(|| {
        for scale in [1e200, 1.0, 1e-200] {
            let (norm, slope) = value_and_gradient(Tensor::norm, array![3.0 * scale, -4.0 * scale], ())?;
            assert_close(&values(&norm), &[(5.0 * scale).into()], 1e-15);
            assert_close(&values(&slope), &[0.6.into(), (-0.8).into()], 1e-15);
        }
        assert_eq!(list(&gradient(Tensor::norm, array![0.0, 0.0], ())?), [0.0, 0.0]);
        Ok(())
    });
}

#[test]
pub fn derivatives_nest_to_any_order() -> Result<()> {
    fn derivative(order: usize, x: &Tensor) -> Result<Tensor> {
        if order == 0 { tensor!(x ^ 5) } else { gradient(|x: &Tensor| derivative(order - 1, x), x, ()) }
    }
    let all =
        (0..7).map(|order| derivative(order, &Tensor::new(2.0)?)?.item()).collect::<Result<Vec<f64>>>()?;
    assert_eq!(all, [32.0, 80.0, 160.0, 240.0, 240.0, 120.0, 0.0]);
    // The inner derivative must not mistake the outer variable for its own.
    assert_eq!(list(&gradient(|x: &Tensor| x * gradient(|y: &Tensor| x + y, x, ())?, 3.0, ())?), [1.0]);
    Ok(())
}

#[test]
pub fn a_derivative_taken_once_may_branch_on_values() -> Result<()> {
    let newton = |x: &Tensor| {
        let mut root = x.clone();
        while ((&root * &root)? - x)?.abs()?.item::<f64>()? > 1e-14 {
            root = (((x / &root)? + root)? / 2)?;
        }
        Ok(root)
    };
    let (root, slope, curvature) = hessian(newton, 4.0, ())?;
    assert_close(
        &[root, slope, curvature].map(|x| values(&x)[0]),
        &[2.0, 0.25, -1.0 / 32.0].map(Into::into),
        1e-13,
    );
    assert!(
        prepare(newton, 4.0, ()).err().unwrap().to_string().starts_with("a traced tensor has no numbers")
    );
    Ok(())
}

#[test]
fn constants_cost_nothing() -> Result<()> {
    let (x, h) = (real(&[2], &[1.0, 2.0]), real(&[2, 2], &[1.0, 2.0, 3.0, 4.0]));
    let linear = |x: &Tensor, h: &Tensor| tensor!(sum(i; h.exp()?[i, j] * x[j]));
    let program = jit(|x: &Tensor, h: &Tensor| gradient(linear, x, Constant(h))).program((&x, &h))?;
    assert_eq!(operations(&program), "exp trace");
    let frozen = |x: &Tensor| (x * stop_gradient(x)?)?.sum();
    assert_eq!(list(&gradient(frozen, &x, ())?), [1.0, 2.0]);
    assert_eq!(list(&gradient(|x: &Tensor| jit(frozen).call(x), &x, ())?), [1.0, 2.0]);
    Ok(())
}

#[test]
fn a_prepared_function_is_traced_once_and_keeps_its_signature() -> Result<()> {
    let traces = Cell::new(0);
    let function = |x: &Tensor, shift: &Tensor, scale: &Tensor| {
        traces.set(traces.get() + 1);
        tensor!(scale * x[i] * x[i] + shift)
    };
    let mut prepared = prepare(function, array![0.0, 0.0], Constant((0.0, 0.0)))?;
    for scale in [1.0, 3.0] {
        let (value, slope) = prepared.value_and_gradient(array![1.0, 2.0], Constant((1.0, scale)))?;
        assert_eq!((list(&value), list(&slope)), (&[5.0 * scale + 1.0][..], &[2.0 * scale, 4.0 * scale][..]));
    }
    assert_eq!(list(&prepared.hessian(array![1.0, 2.0], Constant((0.0, 1.0)))?.2), [2.0, 0.0, 0.0, 2.0]);
    assert_eq!(list(&prepared.hvp(array![1.0, 2.0], array![1.0, 0.0], Constant((0.0, 1.0)))?.2), [2.0, 0.0]);
    assert_eq!(list(&prepared.jacobian(array![1.0, 2.0], Constant((0.0, 1.0)))?.1), [2.0, 4.0]);
    assert_eq!(traces.get(), 1);

    let error = prepared.value_and_gradient(array![1.0], Constant((0.0, 1.0))).unwrap_err().to_string();
    assert_eq!(
        error,
        "the function was prepared for (f64[2], f64, f64), but is given (f64[1], f64, f64); call `reprepare` first"
    );
    prepared.reprepare(array![1.0], Constant((0.0, 1.0)))?;
    let (_, tangents) =
        prepared.pushforward(array![3.0], &[array![1.0], array![2.0]], Constant((0.0, 1.0)))?;
    assert_eq!([list(&tangents[0]), list(&tangents[1])], [[6.0], [12.0]]);
    Ok(())
}

#[test]
fn several_cotangents_share_each_product_and_one_point_shares_the_forward_pass() -> Result<()> {
    let [m, x] = [&[5, 5][..], &[5]].map(|shape| Tensor::random(DType::F64, shape, 1).unwrap());
    let layers = |x: &Tensor| (0..3).try_fold(x.clone(), |x, _| tensor!([i] := tanh(m[i, j] * x[j])));
    let cotangents = (0..4).map(|seed| Tensor::random(DType::F64, &[5], seed)).collect::<Result<Vec<_>>>()?;
    let (prepared, here) = (prepare(layers, &x, ())?, prepare_same_point(layers, &x, ())?);

    let batched =
        jit(|x: &Tensor, seeds: &[Tensor]| prepared.pullback(x, seeds, ())).program((&x, &cotangents))?;
    assert_eq!(
        batched.to_string().lines().filter(|line| line.contains("contract") && line.contains("%5[")).count(),
        6
    );
    let backward = jit(|seed: &Tensor| here.pullback(&[seed])).program(&cotangents[0])?;
    assert_eq!(operations(&backward), ["contract"; 6].join(" "));

    assert_eq!(values(here.value()), values(&layers(&x)?));
    for (pulled, cotangent) in here.pullback(&cotangents)?.iter().zip(&cotangents) {
        assert_close(&values(pulled), &values(&pullback(layers, &x, cotangent, ())?.1), 1e-14);
    }
    assert_close(&values(&here.pushforward(&[&x])?[0]), &values(&pushforward(layers, &x, &x, ())?.1), 1e-14);
    Ok(())
}

#[test]
fn functions_that_write_and_results_that_are_written() -> Result<()> {
    let write =
        |y: &mut Tensor, x: &Tensor, scale: &Tensor| tensor!(y.slice_mut(s![1..])?[i] += scale * x[i] * x[i]);
    let (mut y, mut dx) = (Tensor::new(array![7.0, 1.0, 1.0])?, Array1::<f64>::zeros(4));
    let results = pullback(in_place(write, &y), array![1.0, 2.0], array![5.0, 1.0, 10.0], Constant(3))?;
    assert!(
        store(results.clone(), (&mut y, &mut dx))
            .unwrap_err()
            .to_string()
            .contains("cannot be stored in (f64[3], f64[4])")
    );
    assert_eq!(list(&y), [7.0, 1.0, 1.0]);
    store(results, (&mut y, &mut dx.slice_mut(s![..;2])))?;
    assert_eq!((list(&y), dx), (&[7.0, 4.0, 13.0][..], array![6.0, 0.0, 120.0, 0.0]));
    Ok(())
}

#[test]
fn a_pullback_of_ones_own_serves_every_operator() {
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    // The fixed point of y = x + y/2, found by iterating until nothing changes, in both directions.
    fn settle(x: &Tensor) -> Result<Tensor> {
        let mut y = x.clone();
        while (&y - (x + (&y / 2)?)?)?.norm()?.item::<f64>()? > 1e-13 {
            STEPS.fetch_add(1, Ordering::Relaxed);
            y = (x + (y / 2)?)?;
        }
        Ok(y)
    }
    let x = array![1.0, 2.0];
    let loss =
        |x: &Tensor| with_pullback(settle, |_, _, dy| settle(dy), x).and_then(|y| tensor!(y[i] * y[i]));
    assert_close(&values(&gradient(loss, &x, ()).unwrap()), &[8.0.into(), 16.0.into()], 1e-12);
    assert!(STEPS.load(Ordering::Relaxed) > 80);

    on_every_engine(|| {
        // The rule is deliberately not that of `exp`, but that of a function with y' = 2y.
        let function = |x: &Tensor| with_pullback(Tensor::exp, |_, y, dy| (dy * y)? * 2, x)?.sum();
        let (_, slope, curvature) = hessian(function, array![0.0, 0.0], ())?;
        assert_eq!((list(&slope), list(&curvature)), (&[2.0, 2.0][..], &[4.0, 0.0, 0.0, 4.0][..]));
        assert_eq!(
            list(&pushforward(|x: &Tensor| jit(function).call(x), array![0.0], array![3.0], ())?.1),
            [6.0]
        );
        let captures = |x: &Tensor| with_pullback(|y: &Tensor| y * x, |_, _, dy| dy * 10, x);
        assert_eq!(list(&gradient(captures, 3.0, ())?), [13.0]);
        Ok(())
    });
}

#[test]
fn a_checkpoint_trades_work_for_memory() -> Result<()> {
    let x = Tensor::random(DType::F64, &[1000], 1)?;
    let stage = |x: &Tensor| (0..8).try_fold(x.clone(), |x, _| tensor!([i] := sin(x[i])));
    let plain = |x: &Tensor| (0..8).try_fold(x.clone(), |x, _| stage(&x))?.sum();
    let saving = |x: &Tensor| (0..8).try_fold(x.clone(), |x, _| checkpoint(stage, x))?.sum();
    let (kept, recomputed) =
        (jit(|x: &Tensor| gradient(plain, x, ())), jit(|x: &Tensor| gradient(saving, x, ())));
    let vectors = |program: Program| program.cost().peak_bytes / 8000.0;
    assert!(vectors(kept.program(&x)?) >= 63.0);
    assert!(vectors(recomputed.program(&x)?) <= 20.0, "{}", recomputed.program(&x)?.cost());
    assert!(code_hlo(|x: &Tensor| recomputed.call(x), &x)?.to_string().contains("optimization_barrier"));
    on_every_engine(|| {
        assert_close(&values(&recomputed.call(&x)?), &values(&kept.call(&x)?), 1e-13);
        Ok(())
    });
    let (small, nested) = (x.slice(s![..3])?, |x: &Tensor| checkpoint(saving, x));
    assert_close(&values(&hessian(nested, &small, ())?.2), &values(&hessian(plain, &small, ())?.2), 1e-13);
    assert_close(&values(&jacobian(nested, &small, ())?.1), &values(&gradient(plain, &small, ())?), 1e-13);
    Ok(())
}

#[test]
fn mistakes() {
    let (x, message) = (array![1.0, 2.0], |error: Error| error.to_string());
    assert!(
        message(gradient(Tensor::exp, &x, ()).unwrap_err())
            .starts_with("a gradient needs a scalar function, but this one returns f64[2]")
    );
    assert_eq!(
        message(gradient(Tensor::sum, array![1i32], ()).unwrap_err()),
        "there is no derivative with respect to integers, such as i32[1]"
    );
    assert_eq!(
        message(pullback(Tensor::exp, &x, 1.0, ()).unwrap_err()),
        "the cotangent must be f64[2], but is the number 1.0"
    );
    let wrong = |x: &Tensor| with_pullback(Tensor::sum, |_, _, dy| Ok(dy.clone()), x);
    assert_eq!(
        message(gradient(wrong, &x, ()).unwrap_err()),
        "a pullback returned the shapes [[]] for arguments of the shapes [[2]]"
    );
    let square = |x: &Tensor| with_pullback(Tensor::exp, |_, _, dy| dy * dy, x);
    assert!(message(pushforward(square, &x, &x, ()).unwrap_err()).contains("must be linear"));
}
