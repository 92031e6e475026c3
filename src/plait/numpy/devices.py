"""Where an array is: on the host, which is "cpu", or on the GPU, which is "cuda".

An expression is computed on the GPU if any array behind it is there, and its value stays there.
"""

from __future__ import annotations

import os
from functools import cache
from typing import Any

import numpy as np

from plait.errors import PlaitValueError
from plait.frontend.lazy.graphs import Graph
from plait.frontend.lazy.nodes import Node
from plait.runtime.cuda.arrays import DLPACK_CUDA
from plait.runtime.cuda.device import is_in_use

CPU, CUDA = DEVICES = ("cpu", "cuda")


@cache
def default_device() -> str:
    return CUDA if os.environ.get("PLAIT_BACKEND") == CUDA else CPU


def check_device(device: Any) -> None:
    if device is not None and device not in DEVICES:
        raise PlaitValueError(f"the device must be {CPU!r} or {CUDA!r}, not {device!r}")


def device_of(node: Node) -> str:
    """Where the node's value is, or will be. A lone number on the host goes wherever it is used."""
    if node.value is not None and node.spec.shape:
        return CUDA if node.spec.on_gpu else CPU
    if is_in_use() and any(other.spec.on_gpu for other in Graph([node]).nodes):
        return CUDA
    return default_device()


def is_foreign_gpu_array(obj: Any) -> bool:
    """Whether another library, such as CuPy or PyTorch, holds it on a GPU."""
    describe = None if type(obj) is np.ndarray else getattr(obj, "__dlpack_device__", None)
    try:
        return describe is not None and describe()[0] == DLPACK_CUDA
    except BufferError:  # It is spread over several devices, and NumPy can gather it.
        return False
