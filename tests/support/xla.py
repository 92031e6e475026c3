"""XLA as a judge: runs MLIR text on jaxlib's CPU client."""

import jax
import numpy as np
from jax._src.interpreters.mlir import make_ir_context
from jax.extend.backend import get_backend, get_compile_options
from jaxlib.mlir import ir
from jaxlib.xla_client import DeviceList


def run_on_xla(text, arguments):
    backend = get_backend("cpu")
    device = backend.devices()[0]
    options = get_compile_options(num_replicas=1, num_partitions=1)
    options.executable_build_options.debug_options.xla_backend_optimization_level = 0
    with make_ir_context():
        program = backend.compile_and_load(ir.Module.parse(text), DeviceList((device,)), options)
    results = program.execute([jax.device_put(argument, device) for argument in arguments])
    return tuple(np.asarray(result) for result in results)
