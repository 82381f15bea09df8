//! Times what a DMRG step is made of, for U(1) and SU(2): `cargo bench --bench symmetric -- [u1] [su2] [BOND…]`.
//!
//! The bonds 64, 256 and 1024 have the spaces of the comparison in docs/performance.md; others are scaled from those.

mod timing;

use std::time::Instant;

use tensorhlo::linalg::{Truncation, svd_trunc};
use tensorhlo::symmetry::{SU2, Space, Structure, U1};
use tensorhlo::{DType, Result, Tensor, tensor};

/// The bond, a site, and the bond of the operator.
fn spaces(symmetry: &str, bond: usize) -> Result<[Space; 3]> {
    let (base, multiplets): (usize, &[usize]) = match bond {
        ..128 => (64, &[5, 9, 5, 1]),
        128..512 => (256, &[13, 26, 20, 8, 1]),
        _ => (1024, &[35, 78, 70, 38, 13, 2]),
    };
    let (counts, top) = (
        Vec::from_iter(multiplets.iter().map(|count| (count * bond).div_ceil(base))),
        multiplets.len() as i32 - 1,
    );
    Ok(match symmetry {
        "su2" => [
            Space::new(SU2, (0..).step_by(2).zip(counts))?,
            Space::new(SU2, [(1, 1)])?,
            Space::new(SU2, [(0, 2), (2, 1)])?,
        ],
        _ => [
            Space::new(U1, (-top..=top).map(|m| (2 * m, counts[m.unsigned_abs() as usize..].iter().sum())))?,
            Space::new(U1, [(1, 1), (-1, 1)])?,
            Space::new(U1, [(0, 3), (2, 1), (-2, 1)])?,
        ],
    })
}

fn main() -> Result<()> {
    let words = Vec::from_iter(std::env::args());
    let or_all = |chosen: Vec<usize>| if chosen.is_empty() { vec![64, 256, 1024] } else { chosen };
    let is_named = |name: &str| words.iter().any(|word| word == name);
    for symmetry in
        ["u1", "su2"].into_iter().filter(|name| is_named(name) || is_named("u1") == is_named("su2"))
    {
        for bond in or_all(words.iter().filter_map(|word| word.parse().ok()).collect()) {
            let [v, p, m] = &spaces(symmetry, bond)?;
            let random = |codomain: [&Space; 2], domain: &[&Space], seed| {
                Structure::new(codomain, domain.iter().copied())?.random(DType::F64, seed)
            };
            let (x, left, right) = (
                random([v, p], &[v, &p.dual()], 0)?,
                random([v, &m.dual()], &[v], 1)?,
                random([v, m], &[v], 2)?,
            );
            let (w1, w2) = (random([m, p], &[p, m], 3)?, random([m, p], &[p, m], 4)?);
            let time = |name: &str, call: &mut dyn FnMut() -> Result<()>| {
                let start = Instant::now();
                call()?;
                let first = start.elapsed().as_secs_f64();
                println!(
                    "{symmetry:3} {bond:4} {name:22} median_us={:.1} first_s={first:.4}",
                    timing::median(call)?
                );
                Ok::<_, tensorhlo::Error>(())
            };
            let mut y: Tensor = x.permute(&[0, 2], &[1, 3])?;
            time("permute_13_24", &mut || tensor!([a c; b d] := x[a b; c d]).map(drop))?;
            time("permute_13_24_inplace", &mut || tensor!(y[a c; b d] = x[a b; c d]))?;
            time("permute_32_14", &mut || x.permute(&[2, 1], &[0, 3]).map(drop))?;
            let mut y = x.permute(&[2, 1], &[0, 3])?;
            time("permute_32_14_inplace", &mut || tensor!(y[c b; a d] = x[a b; c d]))?;
            time("heff", &mut || {
                tensor!([-1 -2; -3 -4] := left[-1 7; 6] * x[6 5; 1 3] * w1[7 -2; 5 4] * w2[4 -4; 3 2] * right[1 2; -3]).map(drop)
            })?;
            time("svd_trunc", &mut || svd_trunc(&x, &Truncation::rank(bond)).map(drop))?;
        }
    }
    Ok(())
}
