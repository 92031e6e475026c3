"""Gets a module's image, from the cache of whole programs or else from a back end, and loads it.

On a hit nothing is planned, and the optimiser and the back end are not even imported.
"""

from __future__ import annotations

import functools
import hashlib
import os
from importlib.machinery import EXTENSION_SUFFIXES

import llvmlite
import ml_dtypes
import numpy as np

import plait
from plait.backend import code_cache
from plait.backend.codegen.object_code import cached_entry, compiling
from plait.backend.codegen.target import host_target
from plait.backend.image import GpuImage, Image
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.device_groups import Replication
from plait.driver.executable import Runner
from plait.ir import Module
from plait.ir.digest import digest
from plait.opt.dumps import is_dumping
from plait.runtime.program import CpuProgram
from plait.runtime.threads import thread_count
from plait.system import collector_paused

# A few programs with more would push all else out of the cache. Their kernels are still cached.
_MOST_CONSTANT_BYTES = code_cache.MOST_BYTES // 8
# These have no part in making a module into an image. They are half of the source, which every
# process reads before its first result.
_UNHASHED_FOLDERS = frozenset(
    ["__pycache__", "autodiff", "cli", "distributed", "frontend", "hardware", "numpy", "report"]
)


def image_of(
    module: Module, backend: str, donated: frozenset[int], devices: Replication | None
) -> Image | GpuImage:
    """The compiled entry. It takes and gives tensors only: tuples are flattened, tokens dropped."""

    def compile() -> Image | GpuImage:
        if backend == "cuda":
            from plait.driver.cuda import cuda_image

            return cuda_image(module, donated, devices)
        from plait.driver.cpu import cpu_image

        return cpu_image(module, donated, devices)

    if not code_cache.is_bundling() and not _is_for_the_folder(module):
        return compile()
    context = compiler_identity(), machine_identity(backend), _replaced_calls(module)
    return cached_entry(digest(module, *context, sorted(donated), devices), compile)


def load_image(image: Image | GpuImage) -> Runner:
    """Link an image's code into this process, or hand it to the GPU."""
    if isinstance(image, Image):
        return CpuProgram(image).__call__
    from plait.runtime.cuda.device import gpu
    from plait.runtime.cuda.library import warn_of
    from plait.runtime.cuda.program import GpuProgram

    for place, problem in image.warnings:
        warn_of(place, problem)
    # The GPU's lock comes first, as it does when a program's custom call compiles something.
    with gpu().active(), compiling, collector_paused():
        return GpuProgram(gpu(), image).__call__


@functools.cache
def compiler_identity() -> str:
    """A hash of plait's source, of the libraries that it compiles with, and of Python's ABI.

    A release's number stays the same while the source is being changed, but is all that a zipped
    or frozen plait has. The ABI counts because the dispatcher reads the insides of a tuple.
    """
    versions = [package.__version__ for package in (plait, llvmlite, np, ml_dtypes)]
    hashed = hashlib.sha256(f"{versions} {EXTENSION_SUFFIXES[0]}".encode())
    for folder, folders, names in os.walk(os.path.dirname(plait.__file__)):
        folders[:] = sorted(set(folders) - _UNHASHED_FOLDERS)
        for name in sorted(x for x in names if not x.startswith(".")):  # Not an editor's lock.
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                hashed.update(name.encode() + file.read())
    return hashed.hexdigest()


def machine_identity(backend: str) -> str:
    """All the facts and settings of this machine that an image depends on."""
    if backend == "cuda":
        from plait.runtime.cuda.device import gpu

        return f"cuda {gpu().capability} {os.environ.get('PLAIT_TF32')}"
    target = host_target()
    return f"{target.identity} {target.costs.l2_bytes} {target.costs.l3_bytes} {thread_count()}"


def _is_for_the_folder(module: Module) -> bool:
    """Whether to cache it whole. Not if PLAIT_DUMP is set, since every pass must then run."""
    if code_cache.folder() is None or is_dumping():
        return False
    constants = [op["value"] for op in module.walk() if op.kind is hlo.CONSTANT]
    return sum(c.array.nbytes for c in constants if not c.is_splat) <= _MOST_CONSTANT_BYTES


def _replaced_calls(module: Module) -> list[bool]:
    """Whether the user runs each custom call. It is then not expanded, even if plait knows it."""
    if not (calls := [op for op in module.walk() if op.kind is hlo.CUSTOM_CALL]):
        return []
    from plait.interp.custom_calls import is_registered

    return [is_registered(op["call_target_name"]) for op in calls]
