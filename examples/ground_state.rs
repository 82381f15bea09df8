//! The ground state of 8 Heisenberg spins on an open chain, by gradient descent on a matrix product state.
//!
//! The bonds are as wide as the chain allows, so the state can be exact. Its energy is -3.374932598688.

use std::cmp::Ordering;

use tensorhlo::{Constant, DType, Result, Tensor, prepare, tensor};

const SITES: usize = 8;

/// One site of `Σ S·S` as a matrix product operator `W[left, right, out, in]`. State 4 means that nothing has
/// been placed yet, and state 0 that a whole term has.
fn heisenberg() -> Result<Tensor> {
    let (one, z) = ([[1.0, 0.0], [0.0, 1.0]], [[0.5, 0.0], [0.0, -0.5]]);
    let (raise, lower) = ([[0.0, 1.0], [0.0, 0.0]], [[0.0, 0.0], [1.0, 0.0]]);
    Tensor::from_fn(&[5, 5, 2, 2], |i| match (i[0], i[1]) {
        (0, 0) | (4, 4) => one[i[2]][i[3]],
        (1, 0) => raise[i[2]][i[3]],
        (2, 0) => lower[i[2]][i[3]],
        (4, 1) => 0.5 * lower[i[2]][i[3]],
        (4, 2) => 0.5 * raise[i[2]][i[3]],
        (3, 0) | (4, 3) => z[i[2]][i[3]],
        _ => 0.0,
    })
}

/// ⟨ψ|H|ψ⟩ / ⟨ψ|ψ⟩. The operator's state 4 carries the norm along for free.
fn energy(sites: &[Tensor], w: &Tensor) -> Result<Tensor> {
    let mut left = Tensor::from_fn(&[1, 5, 1], |i| f64::from(i[1] == 4))?;
    for a in sites {
        left = tensor!([c, y, d] := left[a, x, b] * conj(a[a, s, c]) * w[x, y, s, t] * a[b, t, d])?;
    }
    left.slice(tensorhlo::ndarray::s![0, 0, 0])? / left.slice(tensorhlo::ndarray::s![0, 4, 0])?
}

/// A random state in mixed canonical form. Its centre is small and so has the steepest slope; the other sites then
/// stay near isometries, which keeps the descent well conditioned.
fn initial_site(n: usize) -> Result<Tensor> {
    let bond = |n: usize| 1 << n.min(SITES - n);
    let shape = [bond(n), 2, bond(n + 1)];
    match n.cmp(&(SITES / 2)) {
        Ordering::Less => Tensor::from_fn(&shape, |i| f64::from(2 * i[0] + i[1] == i[2])),
        Ordering::Greater => Tensor::from_fn(&shape, |i| f64::from(i[0] == i[1] + 2 * i[2])),
        Ordering::Equal => {
            let centre = Tensor::random(DType::F64, &shape, 0)?;
            (0.1 * &centre)? / centre.norm()?
        }
    }
}

fn descend() -> Result<f64> {
    let mut sites = (0..SITES).map(initial_site).collect::<Result<Vec<_>>>()?;
    let mut velocities = sites.iter().map(|a| a * 0.0).collect::<Result<Vec<_>>>()?;
    let (w, step, momentum) = (heisenberg()?, 0.001, 0.8);

    let prepared = prepare(energy, &sites, Constant(&w))?;
    for round in 0..400 {
        let (value, gradients) = prepared.value_and_gradient(&sites, Constant(&w))?;
        if round % 50 == 0 {
            println!("step {round:4}: {value:.9}");
        }
        for ((a, v), g) in sites.iter_mut().zip(&mut velocities).zip(gradients) {
            tensor! {
                v[l, s, r] = momentum * v[l, s, r] - step * g[l, s, r];
                a[l, s, r] += v[l, s, r]
            }?;
        }
    }
    energy(&sites, &w)?.item()
}

fn main() -> Result<()> {
    println!("{:.12}", descend()?);
    Ok(())
}

#[test]
fn reaches_the_exact_energy() -> Result<()> {
    assert!((descend()? + 3.374932598688).abs() < 1e-6);
    Ok(())
}
