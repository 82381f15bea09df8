//! Tracing.

use std::cell::{Cell, RefCell};

use ndarray::array;
use tensorhlo::{DType, Result, Tensor, code_hlo, jit, tensor};

use crate::snapshot;
use crate::support::{on_every_engine, operations, real, values};

fn energy(a: &Tensor, h: &Tensor) -> Result<Tensor> {
    tensor!(conj(a[l, s]) * h[s, t] * a[l, t])
}

#[test]
fn a_function_is_traced_once_for_each_signature() -> Result<()> {
    let traces = Cell::new(0);
    let scaled = jit(|x: &Tensor, alpha: &Tensor| {
        traces.set(traces.get() + 1);
        x * (alpha * 2)?
    });
    for (alpha, expected) in [(1.0, [2f32, 4.0]), (1.5, [3.0, 6.0])] {
        assert_eq!(scaled.call((array![1f32, 2.0], alpha))?.as_slice::<f32>()?, expected);
    }
    assert_eq!(traces.get(), 1);
    assert_eq!(scaled.call((array![1.0], 3))?.as_slice::<f64>()?, [6.0]);
    assert_eq!(traces.get(), 2);
    Ok(())
}

#[test]
pub fn tuples_vectors_and_scalars_go_in_and_out() {
    on_every_engine(|| {
        let sweep = jit(|sites: &[Tensor], (start, shift): &(Tensor, Tensor)| {
            let mut partial = vec![start.clone()];
            for site in sites {
                partial.push(tensor!([j] := partial.last().unwrap()[i] * site[i, j])?);
            }
            Ok(((partial[sites.len()].sum()? + shift)?, partial, Tensor::new(7)?))
        });
        let m = real(&[2, 2], &[1.0, 1.0, 0.0, 1.0]);
        for count in [0, 3] {
            let (total, partial, seven) = sweep.call((vec![&m; count], (array![1.0, 0.0], 0.5)))?;
            assert_eq!(
                (total.item::<f64>()?, partial.len(), seven.item::<i64>()?),
                (count as f64 + 1.5, count + 1, 7)
            );
            assert_eq!(partial[count].as_slice::<f64>()?, [1.0, count as f64]);
        }
        Ok(())
    });
}

#[test]
fn calls_are_simplified_together() -> Result<()> {
    let a = Tensor::random(DType::F64, &[3, 3], 1)?;
    let function = jit(|a: &Tensor| {
        let (transposed, _unused) = (tensor!([i, j] := a[j, i])?, a.exp()?);
        let square = || tensor!([i, j] := transposed[k, i] * a[k, j]);
        (square()? * 3.0)? - square()?
    });
    assert_eq!(operations(&function.program(&a)?), "contract add");
    snapshot!("traced", code_hlo(energy, (&a, &a)).unwrap().to_string());
    Ok(())
}

#[test]
pub fn captured_tensors_and_nested_traces() {
    on_every_engine(|| {
        let (h, a) = (real(&[2, 2], &[1.0, 2.0, 2.0, -1.0]), real(&[1, 2], &[3.0, 1.0]));
        let with_h = jit(|a: &Tensor| energy(a, &h));
        let outer = jit(|a: &Tensor| {
            let inner = jit(|scale: &Tensor| with_h.call((a * scale)?));
            inner.call(2.0)? + inner.call(a.sum()?)?
        });
        assert_eq!(values(&outer.call(&a)?), [400.0.into()]);
        assert_eq!(values(&with_h.call(&a)?), [20.0.into()]);
        Ok(())
    });
}

#[test]
fn a_traced_tensor_has_no_numbers() {
    let (x, kept) = (real(&[], &[1.0]), RefCell::new(None));
    let peek = jit(|x: &Tensor| {
        assert_eq!(format!("{x:?}"), "f64[] (traced)");
        kept.replace(Some(x.clone()));
        if x.item::<f64>()? > 0.0 { x.exp() } else { x.log() }
    });
    assert!(peek.call(&x).unwrap_err().to_string().starts_with("a traced tensor has no numbers"));
    assert!(
        (&x + kept.take().unwrap())
            .unwrap_err()
            .to_string()
            .contains("after the function that it belongs to had returned")
    );
}
