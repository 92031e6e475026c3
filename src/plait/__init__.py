"""plait: an array compiler in pure Python.

Names are imported on first use, so that `import plait` is quick.
"""

import importlib
import os
from typing import Any

from plait.errors import CheckError, PlaitError

__version__ = "0.1.0"

_NAMES_BY_HOME = {
    "ir": "Module",
    "text": "load parse",
    "interp.custom_calls": "register_custom_call",
    "driver.passes": "transform",
    "driver.compiler": "compile",
    "runtime.machine_code": "cache_info",
    "driver.sharded": "partition",
    "driver.bits": "evaluate verilog",
    "numpy.evaluation": "block",
    "tracing.jit": "jit",
    "tracing.trees": "tree_map",
    "tracing.derivatives": "checkpoint custom_vjp grad jvp stop_gradient value_and_grad vjp",
    "tracing.batching": "vmap",
    "tracing.control": "cond fori_loop scan while_loop",
    "tracing.meshes": "Mesh P from_shards local_shards process_count process_index shard",
    "tracing.manual": "shard_map",
    "tracing.pipelines": "pipeline",
    "report.explanation": "explain",
}
_HOMES = {name: home for home, names in _NAMES_BY_HOME.items() for name in names.split()}

__all__ = ["CheckError", "PlaitError", *_HOMES]


# Under mpiexec, the other ranks would wait for ever for one that has raised.
if os.environ.get("PMI_SIZE", "1") != "1":
    importlib.import_module("plait.runtime.mpi").end_job_on_exception()


def __getattr__(name: str) -> Any:
    if name in ("numpy", "random", "nn", "collectives"):
        return importlib.import_module(f"plait.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"plait.{_HOMES[name]}"), name)
    return value
