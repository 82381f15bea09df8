//! Operations on `Tensor`, and networks known at run time, against `ndarray`.

use ndarray::{Array1, ArrayD, Axis, NewAxis, array, concatenate, s};
use tensorhlo::{
    AsOperand, DType, Engine, Result, Tensor, c128, einsum, jit, ncon, tensor, tensoradd, tensorcontract,
    tensortrace,
};

use crate::support::{on_every_engine, property, values, whole};

fn counting(shape: &[usize]) -> ArrayD<f64> {
    Array1::range(1.0, 1.0 + shape.iter().product::<usize>() as f64, 1.0)
        .into_shape_with_order(shape)
        .unwrap()
}

fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn constructors_and_display() -> Result<()> {
    assert_eq!(Tensor::identity(DType::I32, 2)?.to_string(), "[[1, 0],\n [0, 1]]");
    assert_eq!(
        Tensor::from_fn(&[2, 1, 3], |i| (3 * i[0] + i[2] + 1) as f64)?.to_array::<f64>()?,
        counting(&[2, 1, 3])
    );
    assert_eq!(format!("{:?}", Tensor::zeros(DType::C64, &[])?), "c64[] 0.0+0.0im");
    assert_eq!(
        format!("{:.1}", Tensor::new(counting(&[2000]))?),
        "[1.0, 2.0, 3.0, ..., 1998.0, 1999.0, 2000.0]"
    );
    let random = |seed| Tensor::random(DType::C128, &[100], seed).map(|tensor| values(&tensor));
    assert!(random(1)? == random(1)? && random(1)? != random(2)?);
    assert_eq!(
        message(Tensor::from_slice(&[2, 2], &[1.0])),
        "1 elements do not make a tensor of type f64[2,2]"
    );
    Ok(())
}

#[test]
pub fn arithmetic() {
    on_every_engine(|| {
        let a = counting(&[2, 3]);
        let (x, z) = (Tensor::new(&a)?, Tensor::new(array![c128::new(3.0, -4.0)])?);
        assert_eq!((((2.0 * &x)? - &a)? * (&x + 1)?)?.to_array::<f64>()?, &a * (&a + 1.0));
        assert_eq!(((1 - &x)? / (-&x)?)?.to_array::<f64>()?, (1.0 - &a) / -&a);
        assert_eq!((12.0 / &x)?.to_array::<f64>()?, 12.0 / &a);
        assert_eq!((&x * &x)?.sqrt()?.sum()?.item::<f64>()?, 21.0);
        assert!((x.log()?.exp()? - &x)?.norm()?.item::<f64>()? < 1e-14);
        let parts = [z.abs()?, z.real()?, z.conj()?.imag()?, z.norm()?];
        assert_eq!(parts.map(|part| part.as_slice::<f64>().unwrap()[0]), [5.0, 3.0, 4.0, 5.0]);
        assert_eq!((x.cast(DType::F32)? * 0.5)?.dtype(), DType::F32);
        assert_eq!((-x.cast(DType::I32)?)?.abs()?.as_slice::<i32>()?, [1, 2, 3, 4, 5, 6]);
        assert_eq!(message(&x + &z), "the shapes [2, 3] and [1] differ; only scalars broadcast");
        Ok(())
    });
}

#[test]
pub fn slices_and_concatenation() {
    on_every_engine(|| {
        let mut a = counting(&[4, 5, 3]).into_dimensionality::<ndarray::Ix3>().unwrap();
        let mut x = Tensor::new(&a)?;
        assert_eq!(
            x.slice(s![1..;2, -2, NewAxis, ..-1])?.view::<f64>()?,
            a.slice(s![1..;2, -2, NewAxis, ..-1]).into_dyn()
        );
        assert_eq!(x.slice(s![2..2, .., 0])?.shape(), [0, 5]);
        let (before, block) = (x.clone(), counting(&[3, 2]));
        tensor!(x.slice_mut(s![..;2, 1..4, 2])?[i, j] += 2 * block[j, i])?;
        tensor!(a.slice_mut(s![..;2, 1..4, 2])[i, j] += 2 * block[j, i])?;
        tensor!(x.slice_mut(s![1..3, 0, ..])?[i, j] = block[j, i])?;
        a.slice_mut(s![1..3, 0, ..]).assign(&block.t());
        assert_eq!(
            (x.view::<f64>()?, before.to_array::<f64>()?),
            (a.view().into_dyn(), counting(&[4, 5, 3]))
        );

        let joined = Tensor::concatenate(
            &[x.slice(s![.., 3.., ..])?.cast(DType::F32)?, x.slice(s![.., ..0, ..])?, x.clone()],
            1,
        )?;
        assert_eq!(joined.to_array::<f64>()?, concatenate![Axis(1), a.slice(s![.., 3.., ..]), a].into_dyn());
        let [empty, pair] = [Tensor::zeros(DType::F64, &[0])?, Tensor::new(array![1.0, 2.0])?];
        assert_eq!(Tensor::concatenate(&[&empty, &pair, &empty], 0)?.as_slice::<f64>()?, [1.0, 2.0]);
        assert_eq!(x.reshape(&[10, 6])?.as_slice::<f64>()?.as_ptr(), x.as_slice::<f64>()?.as_ptr());
        Ok(())
    });
}

#[test]
fn wrong_shapes_are_errors() -> Result<()> {
    let x = Tensor::new(counting(&[2, 3]))?;
    assert_eq!(message(x.reshape(&[4])), "a tensor of type f64[2,3] cannot be reshaped to [4]");
    assert_eq!(message(x.slice(s![.., 3])), "`3` is out of range for axis 1, which has size 3");
    assert_eq!(message(x.slice(s![..])), "the slice has 1 axes, but the tensor has shape [2, 3]");
    assert_eq!(message(x.slice(s![.., ..;-1])), "the step of the slice `..;-1` must be positive");
    assert_eq!(message(Tensor::concatenate(&[&x, &x], 2)), "a tensor of type f64[2,3] has no axis 2");
    assert_eq!(
        message(Tensor::concatenate(&[x.reshape(&[3, 2])?, x], 0)),
        "f64[3,2] and f64[2,3] cannot be concatenated along axis 0"
    );
    Ok(())
}

/// One of the operations on a 4x4 matrix that give another.
pub fn random_step(seed: u64, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let mut x = x.clone();
    match seed % 11 {
        0 => tensor!([i, j] := conj(x[j, i])),
        1 => tensor!([i, j] := x[i, k] * y[j, k] / 4),
        2 => Tensor::concatenate(&[x.slice(s![.., 1..])?, y.slice(s![.., ..1])?], 1),
        3 => tensor!([a, c, b] := x.reshape(&[2, 2, 4])?[a, b, c])?.reshape(&[4, 4]),
        4 => tensor!(x.slice_mut(s![..;2, 1..;2])?[i, j] -= y.slice(s![2.., ..2])?[j, i]).map(|()| x),
        5 => tensor!(x.slice_mut(s![1, ..])?[i] = y[i, i]).map(|()| x),
        6 => tensor!(x[i, j] += 2 * y[i, j]).map(|()| x),
        7 => &x * y.slice(s![1, 2])?,
        8 => tensor!([i, j] := outersum(x[i, i] - sum(k; y[k, j]))),
        9 => x.real()? + y.imag()?.cast(x.dtype())?,
        _ => &x - y,
    }
}

#[test]
fn random_chains_give_the_same_at_once_as_step_by_step() {
    property(120, |rng| {
        let steps: Vec<(u64, [usize; 2])> =
            (1..8).map(|n| (rng.u64(..), [rng.usize(..=n).max(rng.usize(..=n)), rng.usize(..=n)])).collect();
        let chain = |x: &Tensor, y: &Tensor| {
            let mut all = vec![x.clone(), y.clone()];
            for (seed, [a, b]) in &steps {
                all.push(random_step(*seed, &all[*a], &all[*b])?);
            }
            Ok(all.split_off(6))
        };
        let dtype = [DType::F64, DType::C128][rng.usize(..2)];
        let (x, y) = (whole(rng, dtype, &[4, 4]), whole(rng, dtype, &[4, 4]));
        let expected: Vec<_> =
            Engine::Interpreter.scope(|| chain(&x, &y)).unwrap().iter().map(values).collect();
        for engine in Engine::ALL.into_iter().take(if rng.u8(..4) == 0 { 4 } else { 2 }) {
            let results = engine.scope(|| jit(chain).call((&x, &y))).unwrap();
            assert_eq!(Vec::from_iter(results.iter().map(values)), expected, "{engine:?}: {steps:?}");
        }
    });
}

#[test]
pub fn networks_known_at_run_time() {
    on_every_engine(|| {
        let (a, z) = (array![[1.0, 2.0], [3.0, 4.0]], array![c128::I, c128::ONE]);
        let mixed: [&dyn AsOperand; 3] = [&a.t(), &z, &2];
        assert_eq!(einsum("ij,j,", &mixed)?.as_slice::<c128>()?, [c128::new(6.0, 2.0), c128::new(8.0, 4.0)]);
        assert_eq!(ncon(&[a.at(&[-2, 1]), a.at(&[1, -1])])?.as_slice::<f64>()?, [7.0, 15.0, 10.0, 22.0]);
        assert_eq!(ncon(&[z.at(&[5]).conj(), z.at(&[5]), a.at(&[1, 1])])?.item::<c128>()?, 10.0.into());
        assert!(message(ncon(&[a.at(&[-1, -1])])).starts_with("label -1 is on 2 of the axes"));

        let mut c = ndarray::Array2::from_elem((2, 2), f64::NAN);
        tensoradd(&mut c, &[0, 1], a.at(&[1, 0]), 2, 0)?;
        tensorcontract(&mut c, &[1, 0], a.at(&[0, 2]), a.at(&[2, 1]), -1.0, 0.5)?;
        assert_eq!(c, array![[-6.0, -12.0], [-8.0, -18.0]]);
        let mut trace = 1.0;
        tensortrace(&mut trace, &[], a.at(&[7, 7]), 2, 3)?;
        assert_eq!(trace, 13.0);
        Ok(())
    });
}

#[test]
fn more_labels_than_letters() -> Result<()> {
    let (m, label) = (array![[1.0, 1.0], [0.0, 1.0]], |i: u32| char::from_u32(0x4e00 + i).unwrap());
    let terms: Vec<String> = (0..60).map(|i| [label(i), label(i + 1)].iter().collect()).collect();
    assert_eq!(einsum(&terms.join(","), &[&m; 60])?.as_slice::<f64>()?, [1.0, 60.0, 0.0, 1.0]);
    let chain: Vec<_> =
        (0..60).map(|i| m.at(&[if i == 0 { -1 } else { i }, if i == 59 { -2 } else { i + 1 }])).collect();
    assert_eq!(ncon(&chain)?.as_slice::<f64>()?, [1.0, 60.0, 0.0, 1.0]);
    Ok(())
}
