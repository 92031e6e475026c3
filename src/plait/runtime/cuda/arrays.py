"""Arrays in the GPU's memory, and how they pass to and from the host and other libraries."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.checks.failures import Doubt
from plait.errors import PlaitValueError
from plait.runtime.cuda.device import Gpu, gpu

DLPACK_CUDA = 2


class DeviceArray:
    """A C-contiguous array on the GPU. The work that fills it may still be queued."""

    __slots__ = ("address", "doubts", "dtype", "gpu", "is_borrowed", "owner", "shape")
    sharding = None
    on_gpu = True

    def __init__(
        self,
        gpu: Gpu,
        address: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        owner: object,
        doubts: tuple[Doubt, ...] = (),
    ) -> None:
        self.gpu, self.address, self.shape, self.dtype = gpu, address, shape, dtype
        self.owner = owner  # What keeps the memory alive.
        self.doubts = doubts  # The checks behind its value that have not been read yet.
        self.is_borrowed = False  # Whether another library may still use the memory.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def copy(self) -> DeviceArray:
        with self.gpu.active():
            copy = empty(self.gpu, self.shape, self.dtype)
            self.gpu.copy(copy.address, self.address, self.nbytes, self.gpu.stream)
        copy.doubts = self.doubts
        return copy

    def settle(self) -> None:
        """Raise if a check behind its value has failed. If there are any, this waits for them."""
        for doubt in self.doubts:
            doubt.settle()
        self.doubts = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """A copy on the host, which waits for the value."""
        if copy is False:
            raise PlaitValueError("an array on the GPU cannot reach NumPy without a copy")
        self.settle()
        with self.gpu.active():
            array = self.gpu.read(self.address, np.empty(self.shape, self.dtype))
        return array if dtype is None else array.astype(dtype, copy=False)

    def __int__(self) -> int:
        return int(np.asarray(self))

    def view(self) -> DeviceArray:
        """The same memory. This array is referred to for as long as the view lives."""
        return DeviceArray(self.gpu, self.address, self.shape, self.dtype, self, self.doubts)

    def prefix(self, shape: tuple[int, ...]) -> DeviceArray:
        """The array of this shape that lies at the start of this one, which it replaces."""
        return DeviceArray(self.gpu, self.address, shape, self.dtype, self.owner, self.doubts)

    def __dlpack__(self, **options: Any) -> Any:
        return (self.copy() if options.get("copy") else self).exported(options)

    def exported(self, options: dict[str, Any], part: Any = None, offset: int = 0) -> Any:
        """A DLPack capsule: of the whole, or of what lies as `part` does from `offset` bytes on.

        CuPy makes the consumer's stream wait for its current one, which here is plait's.
        """
        self.settle()
        is_leaving = options.get("dl_device") not in (None, self.__dlpack_device__())
        with self.gpu.active():
            view = self.gpu.view(self.address, self.shape, self.dtype, self)
            if part is not None:
                view = self.gpu.cupy.ndarray(
                    part.shape, part.dtype, view.data + offset, part.strides
                )
            return view.__dlpack__(**options if is_leaving else options | {"copy": None})

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.gpu.number

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on GPU {self.gpu.number}>"


def empty(gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    """Needs the GPU to be active."""
    memory = gpu.allocate(math.prod(shape) * dtype.itemsize)
    return DeviceArray(gpu, memory.ptr, shape, dtype, memory)


def upload(array: Any, may_be_pinned: bool = True) -> DeviceArray:
    """A new array on the GPU, with the values of one on the host."""
    device, source = gpu(), np.asarray(array, order="C")
    with device.active():
        result = empty(device, source.shape, source.dtype)
        device.write(result.address, source, may_be_pinned)
    return result


def on_device(value: Any) -> DeviceArray:
    return value if type(value) is DeviceArray else upload(value)


def from_dlpack(producer: Any, copy: bool | None) -> DeviceArray:
    """Another library's array on the GPU. It is copied unless `copy` is False."""
    from plait.backend.cuda import WIDEST_ACCESS

    device, number = gpu(), producer.__dlpack_device__()[1]
    if number != device.number:
        raise PlaitValueError(f"this array is on GPU {number}, but plait uses GPU {device.number}")
    with device.importing(producer) as theirs:
        array = theirs if copy is False else theirs.copy(order="C")
    if not array.flags.c_contiguous or array.data.ptr % WIDEST_ACCESS:
        message = f"only a C-contiguous array aligned to {WIDEST_ACCESS} bytes needs no copy"
        raise PlaitValueError(message)
    result = DeviceArray(device, array.data.ptr, array.shape, array.dtype, array)
    result.is_borrowed = copy is False
    return result
