//! `tensor!`

use std::sync::Arc;

use ndarray::{Array1, Array2, array, s};
use tensorhlo::{DType, NumpyFile, Result, Tensor, c128, tensor};

use crate::support::{on_every_engine, real};

fn a() -> Array2<f64> {
    array![[1.0, 2.0], [3.0, 4.0]]
}

#[test]
fn water() {
    on_every_engine(|| {
        let mut water =
            NumpyFile::open_npz(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/water/water.npz"))?;
        let (co, cv, eri, d) = (water.read("Co")?, water.read("Cv")?, water.read("eri")?, water.read("d")?);
        let energy = tensor! {
            g[i, a, j, b] := co[p, i] * cv[q, a] * eri[p, q, r, s] * co[r, j] * cv[s, b];
            t[i, a, j, b] := g[i, a, j, b] * d[i, a, j, b];
            e = t[i, a, j, b] * (2 * g[i, a, j, b] - g[i, b, j, a])
        }?;
        assert_eq!(format!("{energy:.12}"), "-0.128868594677");
        Ok(())
    });
}

#[test]
pub fn expressions() {
    on_every_engine(|| {
        let (a, z) = (a(), array![c128::new(1.0, 2.0), c128::I]);
        assert_eq!(tensor!([i, j] := a[i, k] * a[k, j])?.to_array::<f64>()?, a.dot(&a).into_dyn());
        assert_eq!(tensor!(c[-1; -2] := a[-2 1] * a[1; -1])?.view::<f64>()?, a.dot(&a).t().into_dyn());
        assert_eq!(tensor!(conj(z[χ]) * z[χ])?.item::<c128>()?, c128::from(6.0));
        assert_eq!(
            tensor!(conj(z)[i] * z[i] * 2im - im * sum(i j; a[i, j]))?.item::<c128>()?,
            c128::new(0.0, 2.0)
        );
        assert_eq!(tensor!(s = -(1/6) * 3 * a[i, i] / 2.5)?.item::<f64>()?, -1.0);
        Ok(())
    });
}

#[test]
fn any_rust_expression_is_an_operand() {
    struct Environment {
        left: Vec<Arc<Tensor>>,
        step: f32,
    }
    fn twice<T: Copy, const N: usize>(x: T) -> [T; N] {
        [x; N]
    }
    on_every_engine(|| {
        let env = Environment {
            left: vec![Arc::new(real(&[2], &[1.0, 2.0])), Arc::new(real(&[2], &[3.0, -1.0]))],
            step: 0.5,
        };
        let (n, coef, alpha) = (0, [2usize, 7], 3.0);
        let r =
            tensor!([i] := {coef[n]} * env.step * alpha * f64::sqrt(4.0) * a()[i, k] * env.left[n + 1][k])?;
        assert_eq!(r.as_slice::<f64>()?, [6.0, 30.0]);
        let s = tensor!(
            Tensor::from_slice(&[2], &[1i32, 2])?[i] * Array1::from_iter(twice::<i32, 2>(0x10))[i] * 2i32
        )?;
        assert_eq!(s.item::<i32>()?, 96);
        let mut count = 0.0;
        let mut next = || {
            count += 1.0;
            array![count]
        };
        assert_eq!(tensor!(next()[i] * next()[i])?.item::<f64>()?, 2.0);
        Ok(())
    });
}

#[test]
pub fn views_of_any_stride() {
    on_every_engine(|| {
        let (a, x, wide) = (a(), array![1.0, 2.0], array![[1.0, 9.0, 2.0], [3.0, 9.0, 4.0]]);
        let (rows, reference) = (x.broadcast((2, 2)).unwrap(), &*a);
        for (view, expected) in [
            (a.t(), [7.0, 10.0]),
            (a.slice(s![..;-1, ..]), [11.0, 5.0]),
            (wide.slice(s![.., ..;2]), [5.0, 11.0]),
            (rows, [5.0, 5.0]),
        ] {
            assert_eq!(tensor!([i] := view[i, j] * x[j])?.as_slice::<f64>()?, expected);
        }
        assert_eq!(tensor!(reference[i, i])?.item::<f64>()?, 5.0);
        Ok(())
    });
}

#[test]
pub fn writing_in_place() {
    on_every_engine(|| {
        let (a, mut c) = (a(), Tensor::new(a())?);
        let before = c.clone();
        tensor!(c[i, j] += 2 * a[j, i])?;
        tensor!(c[i, j] -= c[j, i])?;
        assert_eq!(c.as_slice::<f64>()?, [0.0, 1.0, -1.0, 0.0]);
        assert_eq!(before.as_slice::<f64>()?, [1.0, 2.0, 3.0, 4.0]);

        let mut narrow = Array2::<f32>::from_elem((2, 4), f32::NAN);
        tensor!(narrow.slice_mut(s![.., ..;2])[i, j] = a[j, i])?;
        assert_eq!(narrow.slice(s![.., ..;2]), array![[1f32, 3.0], [2.0, 4.0]]);

        let (mut sites, mut energy) = (vec![a.clone(), a.clone()], 0.1);
        tensor!(sites[0][i, j] += sites[1][j, i])?;
        tensor!(energy += sites[0][i, i] * narrow.slice(s![0, ..1])[k] * narrow.slice(s![0, ..1])[k])?;
        assert_eq!(energy, 10.1);
        Ok(())
    });
}

#[test]
fn a_target_that_nothing_shares_is_updated_where_it_lies() -> Result<()> {
    let (a, mut c, mut d) = (a(), Tensor::new(a())?, a());
    let place = c.as_slice::<f64>()?.as_ptr();
    tensor!(c[i, j] = 2.0f64 * c[i, j] + a[i, k] * a[k, j])?;
    tensor!(c[i, j] -= c[j, i] * 2)?;
    tensor! { d[i, j] = c[j, i]; c[i, j] = a[i, k] * c[k, j] }?;
    assert_eq!(
        (c.as_slice::<f64>()?, c.as_slice::<f64>()?.as_ptr()),
        (&[-23.0, -88.0, -55.0, -204.0][..], place)
    );
    assert_eq!(d, array![[-9.0, -7.0], [-28.0, -30.0]]);
    Ok(())
}

#[test]
fn a_target_is_evaluated_once() -> Result<()> {
    let (mut sums, x, mut order) = ([array![1.0], array![10.0]], array![5.0], 0..2);
    tensor!(sums[order.next().unwrap()][i] += x[i])?;
    assert_eq!(sums, [array![6.0], array![10.0]]);
    Ok(())
}

#[test]
pub fn blocks() {
    on_every_engine(|| {
        let (f, mut total) = (a(), Tensor::zeros(DType::F64, &[2])?);
        let (t, e) = tensor! {
            t[i, a] := f[i, a] * f[a, i];
            t[i, a] += f[i, a];
            total[i] += t[i, i];
            e = 2 * t[i, a] * f[i, a];
            return t, e
        }?;
        assert_eq!(t.as_slice::<f64>()?, [2.0, 8.0, 9.0, 20.0]);
        assert_eq!((e.item::<f64>()?, total.as_slice::<f64>()?), (250.0, &[2.0, 20.0][..]));
        Ok(())
    });
}

#[test]
fn a_wrong_shape_names_the_rust_expression_and_leaves_the_target() {
    let (mut c, ts) = (a(), [a(), Array2::zeros((3, 2))]);
    let error = tensor!(c[i, j] += ts[0][i, k] * ts[1][k, j]).unwrap_err().to_string();
    assert!(error.starts_with("label `k` has size 2 in `ts[0]` but size 3 in `ts[1]`"), "{error}");
    assert_eq!(c, a());
}

#[test]
fn two_spellings_of_one_target_are_refused() {
    let (x, mut v) = (array![1.0], [array![1.0], array![1.0]]);
    let mut add = |k: usize| tensor! { v[k][i] += x[i]; v[0][i] += x[i] };
    assert_eq!(
        add(0).unwrap_err().to_string(),
        "`v[0]` is `v[k]`, which this block writes; use one spelling for both"
    );
    add(1).unwrap();
    assert_eq!(v, [array![2.0], array![2.0]]);
}

#[test]
fn the_rest_of_the_notation_as_tokens() -> Result<()> {
    let (a, e, pi) = (a(), array![1.0, 3.0], 2.0);
    assert_eq!(tensor!([:] := a[-2, 1] * adjoint(a)[-1, 1])?.as_slice::<f64>()?, [7.0, 15.0, 10.0, 22.0]);
    assert_eq!(tensor!(order = (k, j) [i] := a[i, j] * a[j, k] * e[k])?.as_slice::<f64>()?, [37.0, 81.0]);
    let t = tensor!([i, j] := antisym(i j; a[i, j]) / outersum(e[i] + e[j]) * sqrt(pi^4))?;
    assert_eq!(t.as_slice::<f64>()?, [0.0, -1.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn the_string_form() {
    struct Environment {
        corners: [Array2<f64>; 1],
    }
    on_every_engine(|| {
        let (u, env, mut sum) = (
            array![[c128::I, c128::ONE], [c128::ZERO, c128::ONE]],
            Environment { corners: [a()] },
            array![1.0, 1.0],
        );
        let rotated = tensor!("@tensor o[s′; s] ≔ u'[s′; k] * env.corners[0][k; s]")?;
        assert_eq!(rotated.as_slice::<c128>()?, [-c128::I, -2.0 * c128::I, 4.0.into(), 6.0.into()]);
        tensor!("v!X[i] += 2A₁′[i, k] * x[k]", "A₁′" = a(), "v!X" = &mut sum, "x" = array![1.0, 2.0],)?;
        assert_eq!(sum, array![11.0, 23.0]);
        Ok(())
    });
}

#[test]
fn threads_share_a_site_with_changing_shapes() {
    let work = |offset: usize| {
        for n in (offset..200).step_by(3) {
            let x = Array1::<f64>::ones(n);
            assert_eq!(tensor!(x[i] * x[i]).unwrap().item::<f64>().unwrap(), n as f64);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|offset| drop(scope.spawn(move || work(offset)))));
}

#[test]
fn label_errors_are_compile_errors_at_the_label() {
    trybuild::TestCases::new().compile_fail("tests/compile_errors/*.rs");
}
