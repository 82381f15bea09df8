//! What goes wrong only at the sizes of a real GPU. Add `--include-ignored` to run these, on one of NVIDIA's.

use std::sync::RwLockWriteGuard;

use tensorhlo::ndarray::s;
use tensorhlo::{DType, Device, Result, Tensor, einsum, jit, linalg, tensor};

use super::{MEMORY, SHARE, device};
use crate::support::*;

/// The device, which no other test uses while the guard lives, and its memory in elements of `f64`.
fn whole_device() -> (Device, f64, RwLockWriteGuard<'static, ()>) {
    let device = device();
    SHARE.take();
    let guard = MEMORY.write().unwrap_or_else(|poisoned| poisoned.into_inner());
    let mut query = assert_cmd::Command::new("nvidia-smi");
    let report = query.args(["--id=0", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]).unwrap();
    let mebibytes: f64 = String::from_utf8(report.stdout).unwrap().trim().parse().unwrap();
    (device, mebibytes * f64::from(1 << 20) / 8.0, guard)
}

/// A finished matrix of ones that was made on the device.
fn ones(device: Device, rows: usize, columns: usize) -> Result<Tensor> {
    let [x, y] = [rows, columns].map(|len| filled(DType::F64, &[len], 1.0).to(device));
    let matrix = tensor!([i, j] := x?[i] * y?[j])?;
    matrix.wait().map(|()| matrix)
}

#[test]
#[ignore = "needs a GPU"]
fn a_large_intermediate_fits_after_smaller_tensors_have_come_and_gone() -> Result<()> {
    let (device, elements, _alone) = whole_device();
    let side = |part: f64| (part * elements).sqrt() as usize;
    for part in [0.025, 0.05, 0.1, 0.2, 0.4] {
        drop(ones(device, side(part), side(part))?);
    }
    let operand = ones(device, side(0.21), side(0.21))?;
    let n = side(0.56);
    let thin = ones(device, n, 16)?;
    let total = jit(|a: &Tensor, u: &Tensor| {
        let large = tensor!([i, j] := u[i, k] * u[j, k])?.sqrt()?;
        tensor!(sum(i j k; large[i, j] * u[j, k] * u[i, k]))? + a.sum()?
    });
    let expected = 4 * 16 * n * n + side(0.21).pow(2);
    assert_eq!(total.call((&operand, &thin))?.item::<f64>()?, expected as f64);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_product_runs_when_its_transposed_operand_would_not_fit() -> Result<()> {
    let (device, elements, _alone) = whole_device();
    let n = ((0.55 * elements).sqrt() / 64.0) as usize / 16 * 16;
    let a = ones(device, 64 * n, 64 * n)?.reshape(&[n, 64, n, 64])?;
    let b = ones(device, 256, 256)?.reshape(&[4, 64, 4, 64])?;
    let product = einsum("aebf,dfce->abcd", &[&a, &b])?;
    assert_eq!(product.sum()?.item::<f64>()?, (n * n * 16 * 4096) as f64);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_large_upload_leaves_no_copy_on_the_host() -> Result<()> {
    let (device, _, _alone) = whole_device();
    let resident_bytes = || {
        let counts = std::fs::read_to_string("/proc/self/statm").unwrap();
        4096 * counts.split(' ').nth(1).unwrap().parse::<usize>().unwrap()
    };
    let host = ones(device, 1 << 14, 1 << 14)?.to(Device::CPU)?;
    let before = resident_bytes();
    let there = host.to(device)?;
    there.wait()?;
    assert!(resident_bytes() < before + (1 << 30), "{before} bytes became {}", resident_bytes());
    assert_eq!(there.sum()?.item::<f64>()?, f64::from(1 << 28));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn products_with_millions_of_columns_or_many_batches() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    let (gate, part) = (whole(&mut rng, DType::C64, &[4, 4]), whole(&mut rng, DType::C64, &[4, 1024]));
    let repeats = filled(DType::C64, &[1 << 13], 1.0).to(device())?;
    let state = einsum("jk,r->jrk", &[&part.to(device())?, &repeats])?.reshape(&[4, 1 << 23])?;
    let found = einsum("ij,jk->ik", &[&gate.to(device())?, &state])?;
    let expected = einsum("ij,jk->ik", &[&gate, &part])?;
    assert_eq!(values(&found.slice(s![.., (1 << 23) - 1024..])?), values(&expected));

    let block = whole(&mut rng, DType::F64, &[8, 8]);
    let repeats = filled(DType::F64, &[100_000], 1.0).to(device())?;
    let stack = einsum("b,ij->bij", &[&repeats, &block.to(device())?])?;
    let found = einsum("bik,bkj->bij", &[&stack, &stack])?;
    assert_eq!(values(&found.slice(s![99_999, .., ..])?), values(&einsum("ik,kj->ij", &[&block, &block])?));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_very_tall_matrix_is_factorized() -> Result<()> {
    let a = Tensor::random(DType::F64, &[65_536, 64], 0)?;
    let there = a.to(device())?;
    let (u, s, v) = linalg::svd(&there)?;
    assert!(
        size(tensor!([i, j] := u[i, k] * s[k, l] * v[l, j] - there[i, j])) < 1e-13 * size(Ok(there.clone()))
    );
    assert_close(&values(&s.diagonal()?), &values(&linalg::svd_vals(&a)?), 1e-13);
    let (q, r) = linalg::qr(&there)?;
    assert!(size(tensor!([i, j] := q[i, k] * r[k, j] - there[i, j])) < 1e-13 * size(Ok(there)));
    Ok(())
}
