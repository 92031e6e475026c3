"""Hands an array's memory to another library, which must not reach any other array through it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.traces import current
from plait.numpy.arrays import Array, peek
from plait.numpy.memory import Terms, copied
from plait.numpy.ownership import lent
from plait.numpy.views import layout_of
from plait.runtime.cuda.arrays import DeviceArray, on_device


def shown(x: Array) -> NDArray[Any]:
    """A read-only NumPy array. It is a copy if something besides `x` reads the same memory."""
    if x.as_view and not x.storage.is_on_host:
        x = x.as_view.holder()  # Its base need not be computed.
    evaluate([x.storage])
    if type(x.storage.value) is not np.ndarray:
        value = peek(x)  # Fetching it from the devices has made a copy.
    elif (whole := lent(x.owner, Terms.SHOWN) if x.ndim else None) is None:
        value = copied(peek(x), x.dtype)
    else:
        value = x.as_view.look(whole) if x.as_view else whole
    value.flags.writeable = False
    return value


def shared(x: Array) -> NDArray[Any]:
    """A NumPy array through which `x` is read and written, or else a read-only copy."""
    if not _can_share(x, np.ndarray):
        return shown(Array(x.node))
    whole: NDArray[Any] = lent(x.owner, Terms.SHARED)
    return x.as_view.look(whole) if x.as_view else whole


def shared_on_gpu(x: Array, **options: Any) -> Any:
    """A DLPack capsule through which `x` is read and written, or else one of a copy."""
    if options["copy"] or not _can_share(x, DeviceArray):
        evaluate([node := x.node])
        return on_device(node.value).copy().exported(options)
    layout = layout_of(x)
    offset = layout.ctypes.data - layout_of(x.owner).ctypes.data
    return lent(x.owner, Terms.SHARED).exported(options, layout, offset)


def _can_share(x: Array, memory: type) -> bool:
    """It cannot if `x` is sharded or read-only, or runs backwards, which PyTorch cannot take."""
    is_plain = x.as_view is None or x.as_view.route.is_writable
    if not is_plain or min(layout_of(x).strides, default=0) < 0:
        return False
    evaluate([x.storage])
    return type(x.storage.value) is memory and current.trace is None
