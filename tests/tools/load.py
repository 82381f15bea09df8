"""`load.py jax|iree MODULE...` runs each module on the arrays in MODULE.npz, and writes its results to MODULE.out.npz."""

import sys
from pathlib import Path

import iree.compiler
import iree.runtime
import jax
import jax.extend
import numpy as np


def with_jax(module, operands):
    jax.config.update("jax_enable_x64", True)
    device = jax.devices("cpu")[0]
    compiled = device.client.compile_and_load(module, [device], jax.extend.backend.get_compile_options(1, 1))
    return compiled.execute(jax.device_put(operands, device))


def with_iree(module, operands):
    flags = ["--iree-input-demote-f64-to-f32=false", "--iree-llvmcpu-link-embedded=false"]
    flags += ["--iree-llvmcpu-target-cpu=generic"]
    code = iree.compiler.compile_str(module, input_type="stablehlo", target_backends=["llvm-cpu"], extra_args=flags)
    results = iree.runtime.load_vm_flatbuffer(code, driver="local-sync").main(*operands)
    return results if isinstance(results, tuple) else [results]


for path in sys.argv[2:]:
    run = with_jax if sys.argv[1] == "jax" else with_iree
    results = run(Path(path).read_bytes(), list(np.load(f"{path}.npz").values()))
    np.savez(f"{path}.out.npz", *map(np.asarray, results))
