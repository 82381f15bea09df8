//! Closed-shell CCSD and its perturbative triples, from canonical Hartree-Fock orbitals. Energies are in hartree.
//!
//! The default is water in the 6-31G basis. An argument names another archive with the integrals `eri`, the
//! occupied and virtual orbitals `Co` and `Cv`, and their energies `eps`. The last line is the sum of both energies.

use std::time::Instant;

use tensorhlo::ndarray::s;
use tensorhlo::{DType, Error, NumpyFile, Result, Tensor, tensor};

const WATER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/water/water.npz");

/// The blocks of (pq|rs) by occupied and virtual orbitals, and the orbital energies.
struct Integrals {
    oooo: Tensor,
    ovoo: Tensor,
    oovv: Tensor,
    ovov: Tensor,
    ovvv: Tensor,
    vvvv: Tensor,
    eo: Tensor,
    ev: Tensor,
}

impl Integrals {
    fn read(path: &str) -> Result<Self> {
        let mut file = NumpyFile::open_npz(path)?;
        let (eri, o, v, eps) = (file.read("eri")?, file.read("Co")?, file.read("Cv")?, file.read("eps")?);
        let (oooo, ovoo, oovv, ovov, ovvv, vvvv) = tensor! {
            oo[i, j, r, s] := o[p, i] * o[q, j] * eri[p, q, r, s];
            ov[i, a, r, s] := o[p, i] * v[q, a] * eri[p, q, r, s];
            oooo[i, j, k, l] := oo[i, j, r, s] * o[r, k] * o[s, l];
            ovoo[i, a, j, k] := ov[i, a, r, s] * o[r, j] * o[s, k];
            oovv[i, j, a, b] := oo[i, j, r, s] * v[r, a] * v[s, b];
            ovov[i, a, j, b] := ov[i, a, r, s] * o[r, j] * v[s, b];
            ovvv[i, a, b, c] := ov[i, a, r, s] * v[r, b] * v[s, c];
            vvvv[a, b, c, d] := v[p, a] * v[q, b] * eri[p, q, r, s] * v[r, c] * v[s, d];
            return oooo, ovoo, oovv, ovov, ovvv, vvvv
        }?;
        let occupied = oooo.shape()[0];
        Ok(Self {
            oooo,
            ovoo,
            oovv,
            ovov,
            ovvv,
            vvvv,
            eo: eps.slice(s![..occupied])?,
            ev: eps.slice(s![occupied..])?,
        })
    }

    /// The energy of these amplitudes, and the next ones of the Jacobi iteration.
    fn step(&self, t1: &Tensor, t2: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
        let Self { oooo, ovoo, oovv, ovov, ovvv, vvvv, eo, ev } = self;
        tensor! {
            tau[i, j, a, b] := t2[i, j, a, b] + t1[i, a] * t1[j, b];
            rho[i, j, a, b] := t2[i, j, a, b] / 2 + t1[i, a] * t1[j, b];
            Lovov[k, c, l, d] := 2 * ovov[k, c, l, d] - ovov[k, d, l, c];
            Lovoo[l, c, k, i] := 2 * ovoo[l, c, k, i] - ovoo[k, c, l, i];
            Lovvv[k, d, a, c] := 2 * ovvv[k, d, a, c] - ovvv[k, c, a, d];
            energy = Lovov[i, a, j, b] * tau[i, j, a, b];

            Foo[k, i] := Lovov[k, c, l, d] * tau[i, l, c, d];
            Fvv[a, c] := -Lovov[k, c, l, d] * tau[k, l, a, d];
            Fov[k, c] := Lovov[k, c, l, d] * t1[l, d];
            r1[i, a] := Fvv[a, c] * t1[i, c] - Foo[k, i] * t1[k, a]
                + Fov[k, c] * (2 * t2[k, i, c, a] - t2[i, k, c, a] + t1[i, c] * t1[k, a])
                + (2 * ovov[k, c, i, a] - oovv[k, i, a, c]) * t1[k, c]
                + Lovvv[k, d, a, c] * tau[i, k, c, d] - Lovoo[l, c, k, i] * tau[k, l, a, c];

            Goo[k, i] := Foo[k, i] + Lovoo[l, c, k, i] * t1[l, c];
            Gvv[a, c] := Fvv[a, c] + Lovvv[k, d, a, c] * t1[k, d];
            Woooo[k, l, i, j] := oooo[k, i, l, j] + ovov[k, c, l, d] * tau[i, j, c, d]
                + ovoo[l, c, k, i] * t1[j, c] + ovoo[k, c, l, j] * t1[i, c];
            Wvoov[a, k, i, c] := ovov[k, c, i, a] + ovvv[k, c, a, d] * t1[i, d] - ovoo[k, c, l, i] * t1[l, a]
                - ovov[l, d, k, c] * rho[i, l, d, a] + Lovov[l, d, k, c] * t2[i, l, a, d] / 2;
            Wvovo[a, k, c, i] := oovv[k, i, a, c] + ovvv[k, d, a, c] * t1[i, d] - ovoo[l, c, k, i] * t1[l, a]
                - ovov[l, c, k, d] * rho[i, l, d, a];
            half[i, j, a, b] := ovvv[i, a, c, b] * t1[j, c] - oovv[k, i, b, c] * t1[k, a] * t1[j, c]
                - (ovoo[i, a, j, k] + ovov[k, c, i, a] * t1[j, c] + ovvv[k, d, a, c] * tau[i, j, c, d]) * t1[k, b]
                + Gvv[a, c] * t2[i, j, c, b] - Goo[k, i] * t2[k, j, a, b]
                + (2 * Wvoov[a, k, i, c] - Wvovo[a, k, c, i]) * t2[k, j, c, b]
                - Wvoov[a, k, i, c] * t2[k, j, b, c] - Wvovo[b, k, c, i] * t2[k, j, a, c];
            r2[i, j, a, b] := ovov[i, a, j, b] + half[i, j, a, b] + half[j, i, b, a]
                + Woooo[k, l, i, j] * tau[k, l, a, b] + vvvv[a, c, b, d] * tau[i, j, c, d];

            n1[i, a] := r1[i, a] / outersum(eo[i] - ev[a]);
            n2[i, j, a, b] := r2[i, j, a, b] / outersum(eo[i] + eo[j] - ev[a] - ev[b]);
            return energy, n1, n2
        }
    }

    /// The energy and the amplitudes.
    fn ccsd(&self) -> Result<(f64, Tensor, Tensor)> {
        let [o, v] = [&self.eo, &self.ev].map(|energies| energies.shape()[0]);
        let (mut t1, mut t2) =
            (Tensor::zeros(DType::F64, &[o, v])?, Tensor::zeros(DType::F64, &[o, o, v, v])?);
        let mut last = f64::NAN;
        for _ in 0..200 {
            let energy;
            (energy, t1, t2) = self.step(&t1, &t2)?;
            let energy = energy.item()?;
            if (std::mem::replace(&mut last, energy) - energy).abs() < 1e-12 {
                return Ok((energy, t1, t2));
            }
        }
        Err(Error::Execution("CCSD has not converged".into()))
    }

    /// One triple of occupied orbitals at a time, so that nothing larger than `[a, b, c]` is stored.
    fn triples(&self, t1: &Tensor, t2: &Tensor) -> Result<f64> {
        let (ovoo, ovov, ovvv) =
            (self.ovoo.view::<f64>()?, self.ovov.view::<f64>()?, self.ovvv.view::<f64>()?);
        let (t1, t2, eo, ev) = (t1.view::<f64>()?, t2.view::<f64>()?, self.eo.as_slice::<f64>()?, &self.ev);
        let x = |i: usize, j: usize, k: usize| {
            tensor!([a, b, c] := ovvv.slice(s![i, .., .., ..])[a, b, d] * t2.slice(s![k, j, .., ..])[c, d]
                - ovoo.slice(s![k, .., j, ..])[c, l] * t2.slice(s![i, .., .., ..])[l, a, b])
        };
        let (t, g) = (|i: usize| t1.slice(s![i, ..]), |i: usize, j: usize| ovov.slice(s![i, .., j, ..]));
        let mut energy = 0.0;
        for (i, j, k) in
            (0..eo.len()).flat_map(|i| (0..=i).flat_map(move |j| (0..=j).map(move |k| (i, j, k))))
        {
            let (orders, occupied) =
                ([6, 3, 1][usize::from(i == j) + usize::from(j == k)], eo[i] + eo[j] + eo[k]);
            tensor! {
                w[a, b, c] := x(i, j, k)?[a, b, c] + x(j, k, i)?[b, c, a] + x(k, i, j)?[c, a, b]
                    + x(i, k, j)?[a, c, b] + x(j, i, k)?[b, a, c] + x(k, j, i)?[c, b, a];
                z[a, b, c] := (4 * w[a, b, c] + w[b, c, a] + w[c, a, b] - 2 * w[a, c, b] - 2 * w[b, a, c] - 2 * w[c, b, a])
                    / outersum(occupied - ev[a] - ev[b] - ev[c]);
                v[a, b, c] := w[a, b, c] + t(i)[a] * g(j, k)[b, c] + t(j)[b] * g(i, k)[a, c] + t(k)[c] * g(i, j)[a, b];
                energy += orders / 3 * z[a, b, c] * v[a, b, c]
            }?;
        }
        Ok(energy)
    }
}

fn main() -> Result<()> {
    let start = Instant::now();
    let integrals = Integrals::read(&std::env::args().nth(1).unwrap_or(WATER.into()))?;
    println!("integrals                  after {:.3} s", start.elapsed().as_secs_f64());
    let (ccsd, t1, t2) = integrals.ccsd()?;
    println!("CCSD      {ccsd:.12}  after {:.3} s", start.elapsed().as_secs_f64());
    let triples = integrals.triples(&t1, &t2)?;
    println!("(T)       {triples:.12}  after {:.3} s", start.elapsed().as_secs_f64());
    println!("{:.12}", ccsd + triples);
    Ok(())
}

#[test]
fn water_has_the_energies_of_pyscf() -> Result<()> {
    let integrals = Integrals::read(WATER)?;
    let (ccsd, t1, t2) = integrals.ccsd()?;
    assert!((ccsd + 0.1353978855).abs() < 1e-9, "{ccsd}");
    assert!((integrals.triples(&t1, &t2)? + 0.0009964234).abs() < 1e-10);
    Ok(())
}
