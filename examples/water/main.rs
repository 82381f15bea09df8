//! The MP2 correlation energy of water in the 6-31G basis, in hartree.
//!
//! `water.npz` holds restricted Hartree-Fock integrals and orbitals, computed with PySCF 2.15.1.
//! `mp2.tensor` is the same program for `code_hlo run`.

use tensorhlo::{Engine, NumpyFile, Result, Target, tensor};

fn main() -> Result<()> {
    let mut water = NumpyFile::open_npz(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/water/water.npz"))?;
    let (co, cv, eri, d) = (water.read("Co")?, water.read("Cv")?, water.read("eri")?, water.read("d")?);

    // This takes the long way on purpose: StableHLO, XLA, and back into the kernels. Without `scope`, the same
    // kernels are called directly.
    let energy = Engine::Pjrt(Target::Cpu).scope(|| {
        tensor! {
            g[i, a, j, b] := co[p, i] * cv[q, a] * eri[p, q, r, s] * co[r, j] * cv[s, b];
            t[i, a, j, b] := g[i, a, j, b] * d[i, a, j, b];
            e = t[i, a, j, b] * (2 * g[i, a, j, b] - g[i, b, j, a])
        }
    })?;
    println!("{energy:.12}");
    Ok(())
}
