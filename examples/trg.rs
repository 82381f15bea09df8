//! The two-dimensional Ising model by Levin and Nave's tensor renormalization group.
//!
//! Prints the energy, which is a derivative through all the SVDs, and then ln Z per site.

use std::f64::consts::PI;

use clap::Parser;
use tensorhlo::ndarray::array;
use tensorhlo::{Result, Tensor, tensor, value_and_gradient};

#[derive(Parser)]
struct Arguments {
    /// The inverse temperature; by default the critical one
    #[arg(long, default_value_t = 0.44068679350977)]
    beta: f64,
    /// The most values that a bond keeps
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u32).range(1..))]
    bond: u32,
    /// Each step halves the number of sites
    #[arg(long, default_value_t = 28)]
    steps: u32,
}

/// The Boltzmann weights of one site, with half of each bond: `T[up, left, down, right]`.
fn site(beta: &Tensor) -> Result<Tensor> {
    let (even, odd) = (array![[1.0, 0.0], [1.0, 0.0]], array![[0.0, 1.0], [0.0, -1.0]]);
    tensor! {
        w[s, b] := sqrt(cosh(beta)) * even[s, b] + sqrt(sinh(beta)) * odd[s, b];
        [u, l, d, r] := sum(s; w[s, u] * w[s, l] * w[s, d] * w[s, r])
    }
}

/// Splits each site along one diagonal or the other, and joins the four halves around every second plaquette.
fn coarsen(t: &Tensor, bond: u32) -> Result<Tensor> {
    // Zeros would only carry noise, and a cut through equal values would have no derivative.
    tensor! {
        u1[u, l, k], s1[k, m], v1[m, d, r] := svd(t[u, l, d, r]; rank = bond, rtol = 1e-10, multiplets = true);
        u2[l, d, k], s2[k, m], v2[m, u, r] := svd(t[u, l, d, r]; rank = bond, rtol = 1e-10, multiplets = true);
        [a, b, c, d] := (sqrt(s1[a, k]) * v1[k, left, top]) * (sqrt(s2[b, m]) * v2[m, left, bottom])
            * (u1[right, bottom, n] * sqrt(s1[n, c])) * (u2[top, right, p] * sqrt(s2[p, d]))
    }
}

fn ln_z(beta: &Tensor, bond: u32, steps: u32) -> Result<Tensor> {
    let (mut t, mut sum, mut share) = (site(beta)?, Tensor::new(0.0)?, 1.0);
    for _ in 0..steps {
        let norm = t.norm()?;
        sum = tensor!(sum + share * log(norm))?;
        (t, share) = (coarsen(&(t / norm)?, bond)?, share / 2.0);
    }
    tensor!(sum + share * log(t[u, l, u, l]))
}

/// Onsager's energy per site, with the complete elliptic integral from the arithmetic-geometric mean.
fn exact_energy(beta: f64) -> f64 {
    let factor = 2.0 * (2.0 * beta).tanh().powi(2) - 1.0;
    let (mean, _) =
        (0..64).fold((1.0, factor.abs()), |(a, b): (f64, f64), _| ((a + b) / 2.0, (a * b).sqrt()));
    let integral = PI / (2.0 * mean);
    -(1.0 + 2.0 / PI * factor * integral) / (2.0 * beta).tanh()
}

/// ln Z and the energy, per site.
fn solve(Arguments { beta, bond, steps }: Arguments) -> Result<(f64, f64)> {
    let (value, slope) = value_and_gradient(|beta: &Tensor| ln_z(beta, bond, steps), beta, ())?;
    Ok((value.item()?, -slope.item::<f64>()?))
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let exact = exact_energy(arguments.beta);
    let (ln_z, energy) = solve(arguments)?;
    println!("energy per site {energy:.12}, exact {exact:.12}");
    println!("{ln_z:.12}");
    Ok(())
}

#[test]
fn a_small_bond_is_near_onsager_and_its_energy_is_the_slope() -> Result<()> {
    let at = |beta| solve(Arguments { beta, bond: 6, steps: 14 });
    assert!((at(0.44068679350977)?.0 - 0.92969539834161).abs() < 2e-3);
    let (energy, slope) = (at(0.3)?.1, (at(0.3 + 1e-6)?.0 - at(0.3 - 1e-6)?.0) / 2e-6);
    assert!((energy + slope).abs() < 1e-7, "{energy} {slope}");
    assert!((energy - exact_energy(0.3)).abs() < 2e-3, "{energy}");
    Ok(())
}
