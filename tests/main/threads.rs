//! The pool of threads as users meet it, and users' own threads.

use tensorhlo::{DType, Engine, Options, Result, Target, Tensor, c128, jit, linalg, prepare, tensor};

use crate::support::*;

#[test]
fn eight_threads_that_share_tensors_and_programs_get_what_one_alone_gets() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    // The larger ones make the kernels use threads of their own.
    let matrices = [3, 17, 70].map(|size| whole(&mut rng, DType::F64, &[size, size]));
    let cube = |x: &Tensor| tensor!(x[i, j] * x[j, k] * x[k, i]);
    let (compiled, prepared) = (jit(cube), prepare(cube, &matrices[2], ())?);
    let square = program("y[i,j] := x[i,k]*x[k,j]", &[("x", &matrices[2])])?;
    let engines = [&Engine::ALL[1..], &[Engine::Device("xla".parse()?)]].concat();
    let loaded = engines.iter().map(|engine| square.load(*engine)).collect::<Result<Vec<_>>>()?;
    let work = |step: usize| -> Result<_> {
        let (x, mut copy) = (&matrices[step % 3], matrices[step % 3].clone());
        tensor!(copy[i, j] += x[j, i])?;
        let (slope, product) =
            (prepared.value_and_gradient(&matrices[2], ())?.1, loaded[step % 4].run(&matrices[2..])?);
        let spectrum = linalg::svd_vals(&matrices[1])?;
        Ok([&compiled.call(x)?, &cube(x)?, &copy, &slope, &product[0], &spectrum].map(values))
    };
    let found = std::thread::scope(|scope| {
        let all = |first: usize| {
            (first..first + 24).map(|step| Ok((step, work(step)?))).collect::<Result<Vec<_>>>()
        };
        Vec::from_iter((0..8).map(|first| scope.spawn(move || all(first))))
            .into_iter()
            .map(|own| own.join().unwrap())
            .collect::<Result<Vec<_>>>()
    })?;
    let expected = (0..12).map(work).collect::<Result<Vec<_>>>()?;
    assert!(found.iter().flatten().all(|(step, own)| *own == expected[step % 12]));
    Ok(())
}

/// Runs the calling test again, alone in a process with `threads` in `OMP_NUM_THREADS`. Returns true in that process.
fn is_alone_with(threads: usize) -> bool {
    const MARK: &str = "TENSORHLO_TEST_IS_ALONE";
    if let Ok(marked) = std::env::var(MARK) {
        return marked == threads.to_string();
    }
    let mut command = assert_cmd::Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env_remove("RAYON_NUM_THREADS");
    command.envs([MARK, "OMP_NUM_THREADS"].map(|name| (name, threads.to_string())));
    let report = command.timeout(std::time::Duration::from_secs(600)).assert().success();
    assert!(String::from_utf8_lossy(&report.get_output().stdout).contains(" 1 passed"));
    false
}

/// A product, factorizations and a search for an order, each large enough to use four threads.
fn threaded_work() -> Vec<Vec<c128>> {
    let a = Tensor::random(DType::F64, &[160, 160], 0).unwrap();
    let square = tensor!([i, j] := a[i, k] * a[k, j]).unwrap();
    let large = Tensor::random(DType::F64, &[600, 600], 1).unwrap();
    let (_, triangle) = linalg::qr(&large).unwrap();
    let (_, spectrum, _) = linalg::svd(&large).unwrap();
    let cost = typed(&grid(5), "A=f64[3,3,3,3]", &Options::default()).unwrap().cost().multiply_adds();
    vec![values(&square), values(&triangle), values(&spectrum), vec![cost.into()]]
}

/// A closed network of `side` by `side` tensors `A` on a torus.
fn grid(side: usize) -> String {
    let site = |n: usize| {
        let (x, y) = (n % side, n / side);
        format!("A[h{x}_{y},h{}_{y},v{x}_{y},v{x}_{}]", (x + 1) % side, (y + 1) % side)
    };
    Vec::from_iter((0..side * side).map(site)).join("*")
}

fn threads_of_this_process() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

#[test]
fn all_work_shares_as_many_threads_as_omp_num_threads_says() {
    for threads in [1, 4] {
        if is_alone_with(threads) {
            let before = threads_of_this_process();
            threaded_work();
            assert_eq!(threads_of_this_process() - before, threads - 1);
        }
    }
}

/// Whether `check` holds in the child of a `fork`, within five minutes. Only for a test that is alone in its process.
#[allow(unsafe_code)]
fn holds_after_fork(check: impl FnOnce() -> bool) -> bool {
    // SAFETY: no other test runs in this process, and the child leaves by `_exit` without returning to the harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(300);
            let holds = std::panic::catch_unwind(std::panic::AssertUnwindSafe(check)).unwrap_or(false);
            libc::_exit(i32::from(!holds));
        }
        let mut status = -1;
        libc::waitpid(child, &raw mut status, 0) == child && status == 0
    }
}

#[test]
fn the_child_of_a_fork_gets_threads_of_its_own_and_the_same_results() {
    if is_alone_with(4) {
        let expected = threaded_work();
        assert!(holds_after_fork(|| threaded_work() == expected && threads_of_this_process() == 4));
        assert!(threaded_work() == expected);
    }
}

#[test]
fn the_child_of_a_fork_is_refused_the_plugin_of_its_parent() {
    if is_alone_with(2) {
        let x = filled(DType::F64, &[300, 300], 1.0);
        let square = || tensor!([i, j] := x[i, k] * x[k, j]);
        let engines = [Engine::Pjrt(Target::Portable), Engine::Device("xla".parse().unwrap())];
        for engine in engines {
            engine.scope(square).unwrap().wait().unwrap();
            assert!(holds_after_fork(|| fault(engine.scope(square)).contains("`fork`") && square().is_ok()));
        }
    }
}

#[test]
fn the_number_of_threads_does_not_change_the_order() {
    let plan = |threads: &str| {
        let mut command = code_hlo(&["plan", "--json", "--search-seconds=0.02", &grid(8), "A=f64[3,3,3,3]"]);
        command.env("RAYON_NUM_THREADS", threads).assert().success().get_output().stdout.clone()
    };
    let alone = plan("1");
    assert!(String::from_utf8_lossy(&alone).contains("path"));
    assert!(plan("2") == alone && plan("5") == alone);
}
