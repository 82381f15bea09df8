#!/usr/bin/env python3
"""The whole check of a GPU, in under ten minutes: the conformance suite, launches, and speed beside the peers.

    pip install 'jax[cuda13]' torch cupy-cuda13x opt-einsum
    benches/gpu.py [CASES.jsonl ...]

Large single contractions must be level with the best peer. Networks and their gradients must be ahead of JAX, and twice
as fast as PyTorch. CASES take the place of the networks here: each line has `name`, `eq`, `shapes`, `dtype`, and a
`path` that all must follow. Building comes on top of the ten minutes. The exit code is 0 only if everything holds.
"""

import argparse
import importlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PEERS = ("jax", "torch", "cupy")
DTYPES = {"f32": "float32", "f64": "float64", "c64": "complex64", "c128": "complex128"}
# Seconds from the start by which each part ends. What has not run by then is reported as left out.
SUITE_ENDS, LAUNCHES_END, TIMING_ENDS = 300, 330, 570
# The least geometric mean of a peer's time over ours: for single contractions, and for the rest.
TARGETS = {"jax": (0.95, 1.0), "torch": (0.95, 2.0), "cupy": (0.95, 0.0)}
MOST_LAUNCHES = 5


@dataclass
class Case:
    name: str
    eq: str
    shapes: list[list[int]]
    dtype: str
    path: list[list[int]] = field(default_factory=lambda: [[0, 1]])
    grad: bool = False


def single_contractions(scale: float) -> list[Case]:
    sizes = [("ik,kj->ij", 6000), ("aebf,dfce->abcd", 72), ("adc,bd->abc", 480), ("bik,bjk->bji", 400)]
    return [
        Case(f"{eq} {dtype}", eq, [[int(size * scale)] * len(term) for term in eq.split("->")[0].split(",")], dtype)
        for eq, size in sizes
        for dtype in ("f32", "f64", "c128")
    ]


def networks(scale: float) -> list[Case]:
    def case(name: str, eq: str, dtype: str, sizes: dict[str, float]) -> Case:
        extents = {label: max(int(size), 2) for labels, size in sizes.items() for label in labels}
        shapes = [[extents[label] for label in term] for term in eq.split("->")[0].split(",")]
        path = importlib.import_module("opt_einsum").contract_path(eq, *shapes, shapes=True, optimize="dp")[0]
        return Case(f"{name} {dtype} {shapes[0]}", eq, shapes, dtype, [list(step) for step in path])

    return [
        made
        for size, dtype in ((scale / 8, "f64"), (scale / 2, "c128"), (scale, "f64"))
        for made in (
            case("dmrg", "lwm,mstn,wxus,xyvt,ryn->luvr", dtype, {"lmnr": 1024 * size, "wxy": 5, "stuv": 2}),
            case("corner", "ab,bpc,dqa,pqrs->dsrc", dtype, {"abcd": 256 * size, "pqrs": 16}),
            case("trg", "abi,bcj,cdk,dal->ijkl", dtype, {"abcdijkl": 64 * size}),
            case("integrals", "pqrs,pi,qj,rk,sl->ijkl", dtype, {"pqrsijkl": 112 * size}),
        )
    ]


def read_cases(file: Path) -> list[Case]:
    rows = map(json.loads, file.read_text(encoding="utf-8-sig").splitlines())
    return [Case(r["name"], r["eq"], r["shapes"], r["dtype"], r.get("path", [[0, 1]])) for r in rows]


def build(*command: str) -> str:
    """The executable that a cargo command makes last."""
    done = subprocess.run(["cargo", *command, "--message-format=json"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    made = [json.loads(line) for line in done.stdout.splitlines()]
    return str(next(one["executable"] for one in made[::-1] if one.get("target", {}).get("name") == command[-1]))


def output(command: list[str], deadline: float, **environment: str) -> str | None:
    """What `command` prints, unless it fails or is late."""
    try:
        done = subprocess.run(
            command,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=max(deadline - time.monotonic(), 0),
            check=False,
        )
    except subprocess.TimeoutExpired as late:
        print((late.stdout or b"").decode(errors="replace")[-6000:])
        print(f"out of time: {' '.join(command):.100}")
        return None
    if done.returncode:
        print((done.stdout + done.stderr)[-6000:])
    return None if done.returncode else done.stdout


def launches(cli: str, device: str, charges: int, deadline: float) -> int | None:
    """The steps of XLA's schedule for permuting a U(1) tensor with this many charges on each of four legs."""
    leg = "U1(" + ",".join(f"{charge}=>{2 + charge % 3}" for charge in range(charges)) + ")"
    command = [cli, "bench", "B[c,a;d,b] := A[a,b;c,d]", f"A=f64[{leg},{leg};{leg},{leg}]", "--device", device]
    with tempfile.TemporaryDirectory() as dump:
        output(command, deadline, XLA_FLAGS=f"--xla_dump_to={dump} --xla_gpu_enable_command_buffer=")
        schedules = sorted(Path(dump).glob("*main*thunk_sequence.txt"))
        return len(schedules[0].read_text().strip().splitlines()) if schedules else None


def ours(cli: str, device: str, case: Case, deadline: float) -> float:
    command = [cli, "bench", "--json", f"--einsum={case.eq}", f"--path={case.path}", "--device", device]
    command += [f"{case.dtype}{shape}" for shape in case.shapes] + ["--grad"] * case.grad
    report = output(command, deadline)
    return float(json.loads(report)["median_s"]) if report else math.nan


def peer_call(peer: str, case: Case, on_gpu: bool) -> Callable[[], Any]:
    """A call that ends with finished, contiguous results, at full precision, from operands on the device."""
    library, numpy, opt_einsum = map(importlib.import_module, (peer, "numpy", "opt_einsum"))
    arrays = [
        (numpy.random.default_rng(0).random(shape) + 0.5) / math.sqrt(max(shape, default=1)) for shape in case.shapes
    ]
    arrays = [numpy.asarray(array, DTYPES[case.dtype]) for array in arrays]
    contract = opt_einsum.contract_expression(case.eq, *case.shapes, optimize=[tuple(step) for step in case.path])
    if peer == "jax":
        library.config.update("jax_enable_x64", True)
        library.config.update("jax_default_matmul_precision", "highest")
        xs = [library.numpy.asarray(array) for array in arrays]

        def value(*xs: Any) -> Any:
            return library.numpy.einsum(case.eq, *xs, optimize=[tuple(step) for step in case.path])

        def with_gradients(*xs: Any) -> Any:
            y, pullback = library.vjp(value, *xs)
            return y, pullback(library.numpy.ones_like(y))

        compiled = library.jit(with_gradients if case.grad else value)
        return lambda: library.block_until_ready(compiled(*xs))
    if peer == "cupy":
        xs = [library.asarray(array) for array in arrays]
        return lambda: (library.ascontiguousarray(contract(*xs, backend=peer)), library.cuda.Device().synchronize())
    xs = [library.tensor(array, device="cuda" if on_gpu else "cpu", requires_grad=case.grad) for array in arrays]
    seed = library.ones_like(contract(*xs, backend=peer))

    def eager() -> None:
        y = contract(*xs, backend=peer).contiguous()
        for gradient in library.autograd.grad(y, xs, seed) if case.grad else []:
            gradient.contiguous()
        if on_gpu:
            library.cuda.synchronize()

    return eager


def theirs(peer: str, case: Case, on_gpu: bool) -> float:
    if peer == "cupy" and case.grad:
        return math.nan
    try:
        call = peer_call(peer, case, on_gpu)
        call()
    except ImportError:
        return math.nan
    except (RuntimeError, ValueError, MemoryError) as error:
        print(f"{peer} on {case.name}: {error!s:.100}")
        return math.nan
    marks = [time.perf_counter()]
    while len(marks) < 6 or marks[-1] - marks[0] < 0.25:
        call()
        marks.append(time.perf_counter())
    return statistics.median(marks[k + 1] - marks[k] for k in range(len(marks) - 1))


def compare(suites: dict[str, list[Case]], cli: str, device: str, deadline: float) -> bool:
    """Takes the suites in turn, case by case, so that each has figures when the time is up."""
    queue = sorted((k / len(cases), name, k) for name, cases in suites.items() for k in range(len(cases)))
    rows: dict[str, list[list[float]]] = {name: [] for name in suites}
    print(f"{'ms':<50}" + "".join(f"{name:>11}" for name in ("code_hlo", *PEERS)))
    for _, name, k in queue:
        # A peer's compile cannot be interrupted.
        if time.monotonic() > deadline - 30:
            break
        case = suites[name][k]
        row = [ours(cli, device, case, deadline), *(theirs(peer, case, device != "xla") for peer in PEERS)]
        rows[name].append(row)
        print(f"{name + ' ' + case.name:<50.50}" + "".join(f"{1e3 * t:>11.4g}" for t in row), flush=True)
    holds = not any(math.isnan(row[0]) for done in rows.values() for row in done)
    for name, done in rows.items():
        print(f"{name}, {len(done)} of {len(suites[name])} cases, each peer's time over ours:")
        for column, peer in enumerate(PEERS, 1):
            ratios = [row[column] / row[0] for row in done if not math.isnan(row[column] + row[0])]
            mean, target = statistics.geometric_mean(ratios or [math.nan]), TARGETS[peer][name != "single"]
            is_met = mean >= target or not target
            print(f"  {peer:<6} {mean:.2f}, worst {min(ratios, default=math.nan):.2f}{'' if is_met else ', MISSED'}")
            holds &= is_met
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--device", default="gpu", help="`xla` tries this script on small cases, without a GPU")
    parser.add_argument("--cli", help="a built code_hlo")
    parser.add_argument("--tests", help="a built tests/main")
    arguments = parser.parse_args()
    cli = arguments.cli or build("build", "--release", "--bin", "code_hlo")
    tests = arguments.tests or build("test", "--no-run", "--test", "main")
    device: str = arguments.device
    scale = 0.15 if device == "xla" else 1
    suites = {file.stem: read_cases(file) for file in arguments.cases} or {"networks": networks(scale)}
    suites |= {f"{name} --grad": [replace(case, grad=True) for case in cases] for name, cases in suites.items()}
    suites["single"] = single_contractions(scale)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # This installs the plugin, if need be.
    if subprocess.run([cli, "run", "x", "x=1", "--device", device], stdout=subprocess.DEVNULL, check=False).returncode:
        return 1

    start = time.monotonic()
    devices = output([cli, "devices"], start + SUITE_ENDS) or ""
    print(devices)
    suite = [tests, "conformance"]
    if device != "xla":
        suite.append("--include-ignored")
        if "gpu:1" not in devices:
            print("there is one GPU, so groups are left out")
            suite += ["--skip", "groups"]
    report = output(suite, start + SUITE_ENDS, TENSORHLO_TEST_DEVICE=device)
    print("conformance:", report.strip().splitlines()[-1] if report else "FAILED", flush=True)
    few, many = (launches(cli, device, charges, start + LAUNCHES_END) for charges in (4, 13))
    print(f"launches of a permute: {few} for 44 blocks, {many} for 1,469")
    is_fast = compare(suites, cli, device, start + TIMING_ENDS)
    print(f"{time.monotonic() - start:.0f} s")
    return 0 if report and is_fast and few and few == many and few <= MOST_LAUNCHES else 1


if __name__ == "__main__":
    sys.exit(main())
