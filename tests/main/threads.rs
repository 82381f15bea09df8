//! Eight threads share tensors and compiled programs.

use tensorhlo::{DType, Engine, Result, Tensor, jit, linalg, prepare, tensor};

use crate::support::*;

#[test]
fn all_get_what_one_alone_gets() -> Result<()> {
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
