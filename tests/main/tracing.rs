//! What a traced function may do with its tensors: read them, write them out, and hand them to other threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, OnceLock};

use ndarray::{Array1, array, s};
use rayon::prelude::*;
use tensorhlo::linalg::{self, Truncation};
use tensorhlo::symmetry::{SU2, Space, Structure};
use tensorhlo::{
    AsOperand, Constant, DType, Result, Tensor, gradient, hvp, jacobian, jit, prepare, prepare_same_point,
    pushforward, stop_gradient, store, tensor, tensoradd, with_pullback, write_npz,
};

use crate::support::*;

type Read = fn(&Tensor) -> Result<()>;

/// Every way from a vector of two numbers to plain data.
const READS: [(&str, Read); 14] = [
    ("number target", |x| {
        let mut e = 0.0;
        tensor!(e += x[i] * x[i])
    }),
    ("array target", |x| {
        let mut y = Array1::<f64>::zeros(2);
        tensor!(y[i] = x[i])
    }),
    ("strided target", |x| {
        let mut y = Array1::<f64>::zeros(4);
        tensor!(y.slice_mut(s![..;2])[i] += x[i])
    }),
    ("tensoradd", |x| tensoradd(&mut Array1::<f64>::zeros(2), &[0], x.at(&[0]), 1.0, 0.0)),
    ("store in a number", |x| store(x.sum()?, &mut 0.0)),
    ("store in an array", |x| store(x.clone(), &mut Array1::<f64>::zeros(2))),
    ("view", |x| x.view::<f64>().map(drop)),
    ("as_slice", |x| x.as_slice::<f64>().map(drop)),
    ("to_array", |x| x.exp()?.to_array::<f64>().map(drop)),
    ("numbers", |x| x.sum()?.numbers().map(drop)),
    ("diagonal", |x| Tensor::from_diagonal(x)?.as_slice::<f64>().map(drop)),
    ("truncation_error", |x| linalg::truncation_error(x, &Truncation::rank(1)).map(drop)),
    ("write_npy", |x| x.write_npy(tempfile::tempdir().unwrap().path().join("x.npy"))),
    ("write_npz", |x| write_npz(tempfile::tempdir().unwrap().path().join("x.npz"), [("x", x)])),
];

#[track_caller]
fn assert_refused<T>(name: &str, outcome: Result<T>) {
    let message = outcome.err().unwrap_or_else(|| panic!("{name} has lost a derivative")).to_string();
    assert!(message.contains("`Tensor` targets") && message.contains("`stop_gradient`"), "{name}: {message}");
}

#[test]
fn a_derivative_cannot_leak_into_plain_data() {
    let x = array![1.0, 2.0];
    on_every_engine(|| {
        for (name, read) in READS {
            let f = |x: &Tensor| read(x).and_then(|()| tensor!(x[i] * x[i]));
            assert_refused(name, gradient(f, &x, ()));
            assert_refused(name, pushforward(f, &x, &x, ()));
            assert_refused(name, jacobian(f, &x, ()));
            assert_refused(name, prepare_same_point(f, &x, ()));
            // To the inner derivative it is a constant, but not to the outer one.
            let inner = |y: &Tensor, x: &Tensor| y * f(x)?;
            assert_refused(name, gradient(|x: &Tensor| gradient(inner, 1.0, Constant(x)), &x, ()));
        }
        Ok(())
    });
}

#[test]
fn the_blocks_of_a_symmetric_tensor_do_not_leak() -> Result<()> {
    let v = Space::new(SU2, [(0, 2), (1, 1)])?;
    let x = Structure::new([&v], [&v])?.random(DType::F64, 0)?;
    let reads: [(&str, Read); 4] = [
        ("block", |x| x.block(0)?.view::<f64>().map(drop)),
        ("parameters", |x| x.parameters()?.as_slice::<f64>().map(drop)),
        ("values", |x| linalg::truncation_error(&linalg::svd_vals(x)?, &Truncation::rank(1)).map(drop)),
        ("write_npz", |x| write_npz(tempfile::tempdir().unwrap().path().join("x.npz"), [("x", x)])),
    ];
    for (name, read) in reads {
        assert_refused(name, gradient(|x: &Tensor| read(x).and_then(|()| x.norm()), &x, ()));
        let frozen = |x: &Tensor| read(&stop_gradient(x)?).and_then(|()| x.norm());
        assert!(gradient(frozen, &x, ()).is_ok(), "{name}");
    }
    Ok(())
}

#[test]
fn what_carries_no_derivative_can_be_read() -> Result<()> {
    let x = array![1.0, 2.0];
    for (name, read) in READS {
        let f = |x: &Tensor, c: &Tensor| {
            read(&(stop_gradient(x)? * c)?)?;
            read(&tensor!([i] := sign(x[i]))?)?;
            assert_eq!(x.cast(DType::I64)?.as_slice::<i64>()?, [1, 2]);
            assert_eq!((x.sum()?.item::<f64>()?, x.to_string()), (3.0, "[1.0, 2.0]".into()));
            let mut e = Tensor::new(0.0)?;
            tensor!(e += x[i] * x[i])?;
            tensor!(e + x[i] * x[i])
        };
        assert_eq!(gradient(f, &x, Constant(&x))?.as_slice::<f64>()?, [4.0, 8.0], "{name}");
    }
    Ok(())
}

#[test]
fn a_pullback_may_read_elements_unless_it_is_differentiated() -> Result<()> {
    let cube = |x: &Tensor| Tensor::new(x.view::<f64>()?.powi(3));
    let f = |x: &Tensor| {
        with_pullback(cube, |x, _, dy| Tensor::new(3.0 * x.view::<f64>()?.powi(2) * dy.view::<f64>()?), x)?
            .sum()
    };
    let x = array![1.0, 2.0];
    assert_eq!(gradient(f, &x, ())?.as_slice::<f64>()?, [3.0, 12.0]);
    assert_refused("hvp", hvp(f, &x, &x, ()));
    assert_refused("nested", gradient(|x: &Tensor| gradient(f, x, ())?.sum(), &x, ()));
    Ok(())
}

#[test]
fn a_failing_block_leaves_every_target_as_it_was() {
    on_every_engine(|| {
        for dtype in [DType::F32, DType::F64, DType::C128] {
            let (b, singular) = (filled(dtype, &[2], 1.0), filled(dtype, &[2, 2], 1.0));
            let mut y = filled(dtype, &[2], 3.0);
            let outcome = tensor! { y[i] += b[i]; w[j] := solve(singular[i, j], y[i]); return w };
            assert!(fault(outcome).contains("singular"));
            assert_eq!(values(&y), [3.0.into(); 2]);
        }
        let (mut array, mut number) = (array![[1.0, 2.0], [3.0, 4.0]].reversed_axes(), 5.0);
        let not_finite = filled(DType::F64, &[2, 2], f64::NAN);
        let outcome = tensor! {
            array[i, j] += array[j, i];
            number += array[i, i];
            m[i, j] := array[i, j] + not_finite[i, j];
            s[k] := svd_vals(m[i, j]);
            return s
        };
        assert!(fault(outcome).contains("NaN"));
        assert_eq!((array, number), (array![[1.0, 3.0], [2.0, 4.0]], 5.0));

        let v = Space::new(SU2, [(0, 2), (1, 1)])?;
        let mut x = Structure::new([&v], [&v])?.random(DType::F64, 0)?;
        let before = values(&x.parameters()?);
        assert!(
            fault(tensor! { x[i; j] -= x[i; j]; w[i; j] := inverse(x[i; j]); return w }).contains("singular")
        );
        assert_eq!(values(&x.parameters()?), before);
        Ok(())
    });
}

#[test]
fn a_target_that_cannot_be_written_keeps_the_others_as_they_were() -> Result<()> {
    let f = |x: &Tensor| {
        let (mut first, mut number, mut last) = (x.clone(), 0.0, x.clone());
        assert_refused("block", tensor! { first[i] += x[i]; number += x[i] * x[i]; last[i] += x[i] });
        assert_refused("store", store(((2 * x)?, x.sum()?), (&mut first, &mut number)));
        (first + last)?.sum()
    };
    assert_eq!(gradient(f, array![1.0, 2.0], ())?.as_slice::<f64>()?, [2.0, 2.0]);

    let device = "xla".parse()?;
    let (mut y, nan) =
        (real(&[2], &[1.0, 2.0]).to(device)?, filled(DType::F64, &[2, 2], f64::NAN).to(device)?);
    assert!(fault(tensor! { s[k] := svd_vals(nan[i, j]); y[k] += s[k] }).contains("NaN"));
    let mut on_host = real(&[2], &[0.0, 0.0]);
    let (mut element, x) = (on_host.slice_mut(s![0])?, y.clone());
    assert!(fault(tensor! { y[i] += x[i]; element += x[i] * x[i] }).contains("`to` moves"));
    assert_eq!(y.as_slice::<f64>()?, [1.0, 2.0]);
    Ok(())
}

#[test]
fn an_integer_that_does_not_fit_is_refused_as_in_a_plain_call() {
    const LARGE: i64 = 5_000_000_000;
    on_every_engine(|| {
        let x = Tensor::new(array![10i32, 20])?;
        let expected = fault(tensor!([i] := x[i] / LARGE)).replace("LARGE", "n");
        let divide = |x: &Tensor, n: &Tensor| tensor!([i] := x[i] / n);
        let compiled = jit(divide);
        assert_eq!(values(&compiled.call((&x, 5))?), values(&tensor!([i] := x[i] / 5)?));
        assert_eq!(fault(compiled.call((&x, LARGE))), expected);

        let n = LARGE;
        assert_eq!(fault(jit(|x: &Tensor| tensor!([i] := x[i] / n)).call(&x)), expected);
        let computed = jit(|x: &Tensor, n: &Tensor| compiled.call((x, (n * 1000)?)));
        assert_eq!(fault(computed.call((&x, LARGE / 1000))), expected);

        let scaled = |y: &Tensor, x: &Tensor, n: &Tensor| (y * divide(x, n)?)?.sum();
        assert_eq!(fault(gradient(scaled, 1.0, Constant((&x, LARGE)))), expected);
        let prepared = prepare(scaled, 1.0, Constant((&x, 5)))?;
        assert_eq!(prepared.value_and_gradient(1.0, Constant((&x, 5)))?.1.item::<f64>()?, 6.0);
        assert_eq!(fault(prepared.value_and_gradient(1.0, Constant((&x, LARGE)))), expected);
        Ok(())
    });
}

#[test]
fn integers_wrap_under_jit_as_they_do_in_plain_calls() {
    on_every_engine(|| {
        let f = |x: &Tensor| ((x * 100_000)? * 100_000)? + (x * i32::MAX)?;
        let x = Tensor::new(array![1i32, -7])?;
        assert_eq!(values(&jit(f).call(&x)?), values(&f(&x)?));
        Ok(())
    });
}

#[test]
fn a_rank_of_a_symmetric_tensor_under_jit_is_told_to_use_a_space() -> Result<()> {
    let v = Space::new(SU2, [(0, 2), (1, 1)])?;
    let x = Structure::new([&v], [&v])?.random(DType::F64, 0)?;
    let by_rank = |x: &Tensor| tensor!(s[k; l] := svd_vals(x[a; b]; rank = 2));
    let message = fault(jit(by_rank).call(&x));
    assert!(message.contains("needs a fixed space") && message.contains("`space=t`"), "{message}");
    assert!(!message.contains("`rank`") && !message.contains("fixed rank"), "{message}");
    let kept = by_rank(&x)?;
    let by_space = jit(|x: &Tensor| tensor!(s[k; l] := svd_vals(x[a; b]; space = kept)));
    assert_close(&values(&by_space.call(&x)?.parameters()?), &values(&kept.parameters()?), 1e-14);
    Ok(())
}

#[test]
fn cuts_by_value_on_many_threads_give_the_gradient() -> Result<()> {
    let spectrum = [4.0, 3.0, 2.0, 1.0, 1e-3, 1e-4];
    let matrices =
        Vec::from_iter((0..24).map(|seed| with_spectrum(seed, DType::F64, [48, 40], &spectrum, false)));
    // Half the square of what is kept, whose gradient is the truncated matrix.
    let truncated = |a: &Tensor| {
        let (u, s, v, _) = linalg::svd_trunc(a, &Truncation::tolerance(0.1, 0.0))?;
        tensor!([i, j] := u[i, k] * s[k, l] * v[l, j])
    };
    let f = |all: &[Tensor]| {
        let parts = all.par_iter().map(|a| truncated(a).and_then(|t| tensor!(t[i, j] * t[i, j] / 2)));
        parts.reduce(|| Tensor::new(0.0), |a, b| a? + b?)
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap();
    for (found, a) in pool.install(|| gradient(f, &matrices, ()))?.iter().zip(&matrices) {
        assert_close(&values(found), &values(&truncated(a)?), 1e-12);
    }
    Ok(())
}

#[test]
fn threads_that_read_one_decomposition_share_its_basis() -> Result<()> {
    let a = with_spectrum(0, DType::F64, [12, 12], &[2.0; 12], false);
    let f = |a: &Tensor| {
        let ((u, s, v), start) = (linalg::svd(a)?, Barrier::new(3));
        let read = |factor: &Tensor| {
            start.wait();
            (factor * 1)?.sum()?.item::<f64>()
        };
        std::thread::scope(|scope| {
            let threads = [&u, &s, &v].map(|factor| scope.spawn(move || read(factor)));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap().map(drop))
        })?;
        tensor!(sum(i j; u[i, k] * s[k, l] * v[l, j]))
    };
    assert_close(&values(&gradient(f, &a, ())?), &[1.0.into(); 144], 1e-12);
    Ok(())
}

#[test]
fn a_pullback_may_use_the_prepared_function_that_it_belongs_to() -> Result<()> {
    type Callback = Box<dyn Fn() -> Result<Tensor> + Send + Sync>;
    static AGAIN: OnceLock<Callback> = OnceLock::new();
    static IS_FIRST_CALL: AtomicBool = AtomicBool::new(true);
    fn f(x: &Tensor) -> Result<Tensor> {
        let pullback = |_: &Tensor, y: &Tensor, dy: &Tensor| {
            if IS_FIRST_CALL.swap(false, Ordering::Relaxed) {
                assert_eq!(AGAIN.get().unwrap()()?.item::<f64>()?, 1.0);
            }
            y * dy
        };
        with_pullback(Tensor::exp, pullback, x)
    }
    let prepared = Arc::new(prepare(f, 0.0, ())?);
    let shared = prepared.clone();
    AGAIN.get_or_init(|| Box::new(move || Ok(shared.value_and_gradient(0.0, ())?.1)));
    assert_eq!(prepared.value_and_gradient(0.0, ())?.1.item::<f64>()?, 1.0);
    Ok(())
}
