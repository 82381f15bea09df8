#!/usr/bin/env python3
"""Times examples/ccsd.rs beside the same equations in NumPy with opt_einsum.

    pip install numpy opt-einsum pyscf
    cargo build --release --example ccsd
    benches/ccsd.py cc-pvtz

Each side reads the same archive in a process of its own, and NumPy's keeps freed memory and its contraction plans.
"""

import argparse
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import opt_einsum

WATER = "O 0 0 0.1173; H 0 0.7572 -0.4692; H 0 -0.7572 -0.4692"
KEEP_MEMORY = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736:glibc.malloc.hugetlb=1"


@functools.cache
def plan(eq: str, *shapes: tuple[int, ...]) -> Any:
    return opt_einsum.contract_expression(eq, *shapes, optimize="optimal")


def e(eq: str, *operands: Any) -> Any:
    return plan(eq, *(x.shape for x in operands))(*operands)


def integrals(path: str) -> list[Any]:
    with np.load(path) as file:
        eri, o, v, eps = (file[name] for name in ("eri", "Co", "Cv", "eps"))
    oo, ov = (e("pi,qj,pqrs->ijrs", o, second, eri) for second in (o, v))
    sides = [(oo, o, o), (ov, o, o), (oo, v, v), (ov, o, v), (ov, v, v)]
    blocks = [e("ijrs,rk,sl->ijkl", *side) for side in sides] + [e("pa,qb,pqrs,rc,sd->abcd", v, v, eri, v, v)]
    return [*map(np.ascontiguousarray, blocks), eps[: o.shape[1]], eps[o.shape[1] :]]


def step(blocks: list[Any], t1: Any, t2: Any) -> tuple[float, Any, Any]:
    oooo, ovoo, oovv, ovov, ovvv, vvvv, eo, ev = blocks
    pair = e("ia,jb->ijab", t1, t1)
    tau, rho = t2 + pair, t2 / 2 + pair
    lovov, lovoo = 2 * ovov - e("kdlc->kcld", ovov), 2 * ovoo - e("kcli->lcki", ovoo)
    lovvv = 2 * ovvv - e("kcad->kdac", ovvv)
    foo, fvv, fov = e("kcld,ilcd->ki", lovov, tau), -e("kcld,klad->ac", lovov, tau), e("kcld,ld->kc", lovov, t1)
    r1 = e("ac,ic->ia", fvv, t1) - e("ki,ka->ia", foo, t1)
    r1 += e("kc,ikca->ia", fov, 2 * e("kica->ikca", t2) - t2 + pair)
    r1 += e("kcia,kc->ia", 2 * ovov - e("kiac->kcia", oovv), t1)
    r1 += e("kdac,ikcd->ia", lovvv, tau) - e("lcki,klac->ia", lovoo, tau)

    goo, gvv = foo + e("lcki,lc->ki", lovoo, t1), fvv + e("kdac,kd->ac", lovvv, t1)
    woooo = e("kilj->klij", oooo) + e("kcld,ijcd->klij", ovov, tau)
    woooo += e("lcki,jc->klij", ovoo, t1) + e("kclj,ic->klij", ovoo, t1)
    wvoov = e("kcia->akic", ovov) + e("kcad,id->akic", ovvv, t1) - e("kcli,la->akic", ovoo, t1)
    wvoov += e("ldkc,ilad->akic", lovov, t2) / 2 - e("ldkc,ilda->akic", ovov, rho)
    wvovo = e("kiac->akci", oovv) + e("kdac,id->akci", ovvv, t1) - e("lcki,la->akci", ovoo, t1)
    wvovo -= e("lckd,ilda->akci", ovov, rho)
    half = e("iacb,jc->ijab", ovvv, t1) - e("kibc,ka,jc->ijab", oovv, t1, t1)
    half -= e("iajk,kb->ijab", ovoo + e("kcia,jc->iajk", ovov, t1) + e("kdac,ijcd->iajk", ovvv, tau), t1)
    half += e("ac,ijcb->ijab", gvv, t2) - e("ki,kjab->ijab", goo, t2)
    half += e("akic,kjcb->ijab", 2 * wvoov - e("akci->akic", wvovo), t2)
    half -= e("akic,kjbc->ijab", wvoov, t2) + e("bkci,kjac->ijab", wvovo, t2)
    r2 = e("iajb->ijab", ovov) + half + e("jiba->ijab", half)
    r2 += e("klij,klab->ijab", woooo, tau) + e("acbd,ijcd->ijab", vvvv, tau)
    gap = eo[:, None] - ev
    return float(e("iajb,ijab->", lovov, tau)), r1 / gap, r2 / (gap[:, None, :, None] + gap[:, None, :])


def triples(blocks: list[Any], t1: Any, t2: Any) -> float:
    _, ovoo, _, ovov, ovvv, _, eo, ev = blocks

    def x(i: int, j: int, k: int, order: str) -> Any:
        return e(order + "->abc", e("abd,cd->abc", ovvv[i], t2[k, j]) - e("cl,lab->abc", ovoo[k, :, j], t2[i]))

    energy, virtual = 0.0, functools.reduce(np.add.outer, [ev] * 3)
    for k, j, i in itertools.combinations_with_replacement(range(len(eo)), 3):
        w = x(i, j, k, "abc") + x(j, k, i, "bca") + x(k, i, j, "cab")
        w += x(i, k, j, "acb") + x(j, i, k, "bac") + x(k, j, i, "cba")
        z = 4 * w + e("bca->abc", w) + e("cab->abc", w) - 2 * (e("acb->abc", w) + e("bac->abc", w) + e("cba->abc", w))
        w += e("a,bc->abc", t1[i], ovov[j, :, k]) + e("b,ac->abc", t1[j], ovov[i, :, k])
        w += e("c,ab->abc", t1[k], ovov[i, :, j])
        orders = [6, 3, 1][(i == j) + (j == k)]
        energy += orders / 3 * float(e("abc,abc->", z, w / (eo[i] + eo[j] + eo[k] - virtual)))
    return energy


def solve(path: str) -> None:
    start, blocks = time.perf_counter(), integrals(path)
    print(f"integrals                  after {time.perf_counter() - start:.3f} s")
    o, v = len(blocks[6]), len(blocks[7])
    last, energy, t1, t2 = np.inf, np.nan, np.zeros((o, v)), np.zeros((o, o, v, v))
    while not abs(energy - last) < 1e-12:
        last, (energy, t1, t2) = energy, step(blocks, t1, t2)
    print(f"CCSD      {energy:.12f}  after {time.perf_counter() - start:.3f} s")
    print(f"(T)       {triples(blocks, t1, t2):.12f}  after {time.perf_counter() - start:.3f} s")


def write_archive(path: str, atoms: str, basis: str) -> None:
    import pyscf

    field = pyscf.M(atom=atoms, basis=basis, verbose=0).RHF().run(conv_tol=1e-12)
    o, v = np.hsplit(field.mo_coeff, [field.mol.nelectron // 2])
    np.savez(path, eri=field.mol.intor("int2e").copy(), Co=o, Cv=v, eps=field.mo_energy)
    print(f"{o.shape[1]} occupied and {v.shape[1]} virtual orbitals", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("basis", help="or an archive, which only NumPy then solves")
    parser.add_argument("--atoms", default=WATER)
    arguments = parser.parse_args()
    if arguments.basis.endswith(".npz"):
        return solve(arguments.basis)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/molecule.npz"
        write_archive(path, arguments.atoms, arguments.basis)
        print("tensorhlo", flush=True)
        subprocess.run([Path(__file__).parent.parent / "target/release/examples/ccsd", path], check=True)
        print("NumPy", flush=True)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        subprocess.run([sys.executable, __file__, path], env=environment | {"GLIBC_TUNABLES": KEEP_MEMORY}, check=True)


if __name__ == "__main__":
    main()
