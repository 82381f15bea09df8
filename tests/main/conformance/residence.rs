//! Data stays on its device.

use tensorhlo::linalg::{self, Truncation};
use tensorhlo::ndarray::{array, s};
use tensorhlo::symmetry::{Space, Structure, U1};
use tensorhlo::*;

use super::{MEMORY, SHARE, device, name};
use crate::support::*;

fn random(shape: &[usize], seed: u64) -> Tensor {
    Tensor::random(DType::F64, shape, seed).unwrap()
}

#[test]
fn every_kind_of_tensor_goes_there_and_back() -> Result<()> {
    let space = Space::new(U1, [(0, 2), (1, 3)])?;
    let mut all = vec![diag(&[1.0, 2.0]), random(&[], 0), random(&[2, 0], 0)];
    all.extend(
        [DType::I32, DType::F16, DType::BF16, DType::C64]
            .map(|dtype| Tensor::random(dtype, &[3, 2], 1).unwrap()),
    );
    all.extend(
        [Structure::new([&space], [&space])?, Structure::diagonal(&space)?]
            .map(|own| own.random(DType::C128, 2).unwrap()),
    );
    for x in all {
        let there = x.to(device())?;
        let back = there.to(Device::CPU)?;
        assert_eq!((x.device(), there.device(), back.device()), (Device::CPU, device(), Device::CPU));
        assert_eq!([&there, &back].map(|y| format!("{y:?}")), [(); 2].map(|()| format!("{x:?}")));
        assert_eq!(values(&there.to_dense()?), values(&x.to_dense()?));
    }
    Ok(())
}

#[test]
fn results_are_where_the_operands_are() -> Result<()> {
    type Work = fn(&Tensor) -> Result<Tensor>;
    let dense: [Work; 16] = [
        |x| tensor!([i, j] := 2.5 * x[i, k] * x[k, j]),
        |x| x.reshape(&[2, 8])?.slice(s![1, ..;3]),
        |x| Tensor::from_diagonal(x.diagonal()?)?.reshape(&[16]),
        |x| x * Tensor::new(3.0)?,
        |x| linalg::svd_trunc(x, &Truncation::tolerance(0.0, 0.5))?.1.to_dense(),
        |x| linalg::expm(x),
        |x| linalg::left_null(x.slice(s![.., ..3])?, Some(1e-9))?.abs(),
        |x| jit(|x: &Tensor| x + Tensor::identity(x.dtype(), 4)?.to(x.device())?).call(x),
        |x| gradient(|x: &Tensor| x.sum(), x, ()),
        |x| gradient(|x: &Tensor| linalg::svd_vals(x)?.sum(), x, ()),
        |x| gradient(|scale: &Tensor| (x * scale)?.norm(), 2.0, ()),
        |x| Ok(prepare(|x: &Tensor| x.norm(), x, ())?.value_and_gradient(x, ())?.1),
        |x| Ok(prepare_same_point(|x: &Tensor| x.sum(), x, ())?.pullback(&[2.0])?.remove(0)),
        |x| {
            let mut y = x.clone();
            tensor!(y.slice_mut(s![0, ..])?[i] += x[i, i])?;
            Ok(y)
        },
        |x| {
            let apply = |v: &Tensor| tensor!([i] := x[k, i] * x[k, j] * v[j]);
            Krylov::default().lowest(apply, &x.slice(s![0, ..])?, 2)?.vectors[1].abs()
        },
        |x| {
            let space = Space::new(U1, [(0, 4), (1, 2)])?;
            let t = Structure::new([&space], [&space])?.from_blocks([(0, x)])?;
            t.compose(&t.adjoint()?)?.to_dense()?.project_symmetric(t.structure().unwrap(), 1e-12)?.block(0)
        },
    ];
    let x = random(&[4, 4], 0);
    for (number, work) in dense.iter().enumerate() {
        let (found, expected) = (work(&x.to(device())?)?, work(&x)?);
        assert_eq!((number, found.device(), expected.device()), (number, device(), Device::CPU));
        assert_close(&values(&found), &values(&expected), 1e-9);
    }
    Ok(())
}

#[test]
fn operands_on_different_devices_are_named() -> Result<()> {
    let (here, there) = (random(&[2], 0), random(&[2], 1).to(device())?);
    let both = |first: &str, second: &str| {
        format!("{first} is on {}, but {second} is on cpu; `to` moves a tensor", device())
    };
    assert_eq!(fault(tensor!(here[i] * there[i])), both("`there`", "`here`"));
    assert_eq!(fault(Tensor::concatenate(&[&there, &here], 0)), both("operand 1", "operand 2"));
    assert_eq!(fault(gradient(|x: &Tensor| tensor!(x[i] * here[i]), &there, ())), both("`x`", "`here`"));
    assert!(fault(jit(|x: &Tensor, y: &Tensor| x + y).call((&there, &here))).contains("is on cpu"));
    assert!(fault(jit(|x: &Tensor| x.to(Device::CPU)).call(&there)).contains("runs on one device"));
    let prepared = prepare(|x: &Tensor| x.sum(), &there, ())?;
    assert!(fault(prepared.value_and_gradient(&here, ())).contains(&format!("(f64[2]) on {}", device())));
    let mut target = array![1.0, 2.0];
    assert!(fault(tensor!(target[i] += there[i])).contains("`target` is on cpu"));
    assert_eq!(target, array![1.0, 2.0]);
    // An engine that is chosen fetches them.
    for engine in [Engine::Direct, Engine::Device(device())] {
        let sum = engine.scope(|| &here + &there)?;
        assert_eq!(values(&sum), values(&(&here + there.to(Device::CPU)?)?));
        assert_eq!(sum.device() == Device::CPU, engine == Engine::Direct);
    }
    Ok(())
}

#[test]
fn queued_calls_outlive_their_operands_and_their_threads() -> Result<()> {
    let turn = Tensor::from_fn(&[200, 200], |i| f64::from((i[0] + 1) % 200 == i[1]))?.to(device())?;
    let chain = |seed: u64| -> Result<_> {
        let mut x = random(&[200, 200], seed).to(turn.device())?;
        for _ in 0..200 {
            x = tensor!([i, j] := turn[i, k] * x[k, j])?;
        }
        Ok((seed, x))
    };
    for outcome in std::thread::scope(|scope| {
        [0, 1, 2].map(|seed| scope.spawn(move || chain(seed))).map(|own| own.join())
    }) {
        let (seed, x) = outcome.unwrap()?;
        assert_eq!(values(&x), values(&random(&[200, 200], seed)));
    }
    Ok(())
}

#[test]
fn single_precision_keeps_all_its_bits() -> Result<()> {
    // TF32 has ten of them, and is taken only for matrices of some size.
    for dtype in [DType::F32, DType::C64] {
        let (x, one) = (Tensor::random(dtype, &[512, 512], 0)?, Tensor::identity(dtype, 512)?.to(device())?);
        let there = x.to(device())?;
        assert!(values(&tensor!([i, j] := there[i, k] * one[k, j])?) == values(&x));
    }
    Ok(())
}

#[test]
fn the_process_recovers_when_memory_runs_out() -> Result<()> {
    // The host would promise memory that it does not have, so there the test runs in a process with a limit.
    if name().starts_with("xla") && std::env::var_os("IS_LIMITED").is_none() {
        let mut limited = assert_cmd::Command::new("sh");
        limited
            .args(["-c", "ulimit -d 2000000; exec \"$0\" the_process_recovers"])
            .arg(std::env::current_exe().unwrap());
        assert!(
            String::from_utf8_lossy(&limited.env("IS_LIMITED", "").assert().success().get_output().stdout)
                .contains("1 passed")
        );
        return Ok(());
    }
    let x = filled(DType::F64, &[1 << 13], 2.0).to(device())?;
    SHARE.take();
    let _alone = MEMORY.write();
    let large = || tensor!([i, j] := x[i] * x[j]).and_then(|y| y.wait().map(|()| y));
    let mut held = Vec::new();
    let error = (0..1000).find_map(|_| large().map(|y| held.push(y)).err()).expect("500 GiB");
    assert!(matches!(error, Error::Memory(_)), "{error}");
    drop(held);
    assert_eq!(large()?.sum()?.item::<f64>()?, f64::from(1 << 28));
    Ok(())
}
