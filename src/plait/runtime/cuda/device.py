"""This process's GPU: finding it, its memory, and the one stream on which all work is ordered."""

from __future__ import annotations

import functools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from numpy.typing import NDArray

from plait.errors import OutOfMemoryError, PlaitError

# Puts some work on a stream, given a frame: the address in each of a program's slots.
Enqueue = Callable[[Sequence[int], Any], None]

_OUT_OF_MEMORY = 2  # The status in the errors of both the driver and the runtime.
_OR_THE_CPU = "or use the cpu back end"


class Gpu:
    """Work is queued inside `with gpu.active()`, which may give the GPU itself as the context."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy, self.number = cupy, number
        self._runtime = cupy.cuda.runtime
        self._device = cupy.cuda.Device(number)
        self.stream = cupy.cuda.Stream.null  # CUDA's default, which CuPy and PyTorch use too.
        self._lock = threading.RLock()
        self.capability = found = int(self._device.compute_capability)  # 90 stands for 9.0.
        if found < 80:
            raise PlaitError(
                f"GPU {number} has compute capability {found / 10}, and plait needs 8.0 or later: "
                f"name another in CUDA_VISIBLE_DEVICES, {_OR_THE_CPU}"
            )
        self._capturing: Any = None
        self._sources: deque[tuple[Any, Any]] = deque()  # See `importing`.

    def active(self) -> AbstractContextManager[None]:
        """Make this GPU and its stream CuPy's current ones, for one thread at a time."""
        is_current = self._runtime.getDevice() == self.number
        if is_current and self.cupy.cuda.get_current_stream(self.number) is self.stream:
            return self  # Switching would take as long as a launch.
        return self._switched()

    @contextmanager
    def _switched(self) -> Iterator[None]:
        with self, self._device, self.stream:
            yield

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        if error is not None and self._lacks_memory(error):
            raise OutOfMemoryError(
                f"GPU {self.number} has no memory left ({error}): "
                f"drop arrays that are not needed, work on smaller ones, {_OR_THE_CPU}"
            ) from None

    def _lacks_memory(self, error: BaseException) -> bool:
        is_from_pool = isinstance(error, self.cupy.cuda.memory.OutOfMemoryError)
        return is_from_pool or getattr(error, "status", None) == _OUT_OF_MEMORY

    def synchronise(self) -> None:
        with self.active():
            self.stream.synchronize()
            self._sources.clear()

    @contextmanager
    def importing(self, producer: Any) -> Iterator[Any]:
        """Make the GPU active, and give another library's array as CuPy's, for work to be queued.

        A producer makes plait's stream wait for its own current one. But `active` has just changed
        CuPy's, so that wait is made here. And a pool reuses memory as soon as it is dropped, which
        is safe only within one stream, so the array is kept until the work is done.
        """
        theirs = self.cupy.cuda.get_current_stream(self.number)
        with self.active():
            if theirs is not self.stream:
                self.stream.wait_event(theirs.record())
            yield (array := self.cupy.from_dlpack(producer))
            while self._sources and self._sources[0][1].done:
                self._sources.popleft()
            self._sources.append((array, end := self.stream.record()))
            if theirs is not self.stream:
                theirs.wait_event(end)

    # The rest need the GPU to be active.

    def allocate(self, nbytes: int) -> Any:
        """Memory from CuPy's pool. Once dropped, it is reused only by work later in the stream."""
        return self.cupy.cuda.alloc(nbytes)

    def write(self, address: int, array: NDArray[Any], may_be_pinned: bool = True) -> None:
        """CUDA copies ordinary memory aside at once, so only pinned memory needs a wait."""
        copy = address, array.ctypes.data, array.nbytes, self._runtime.memcpyHostToDevice
        if array.nbytes and may_be_pinned:
            self._runtime.memcpy(*copy)
        elif array.nbytes:
            self._runtime.memcpyAsync(*copy, self.stream.ptr)

    def read(self, address: int, array: NDArray[Any]) -> NDArray[Any]:
        """Fill a contiguous array, once all earlier work is done."""
        if array.nbytes:
            kind = self._runtime.memcpyDeviceToHost
            self._runtime.memcpy(array.ctypes.data, address, array.nbytes, kind)
            self._sources.clear()
        return array

    def copy(self, target: int, source: int, nbytes: int, stream: Any) -> None:
        if nbytes:
            kind = self._runtime.memcpyDeviceToDevice
            self._runtime.memcpyAsync(target, source, nbytes, kind, stream.ptr)

    def view(self, address: int, shape: tuple[int, ...], dtype: Any, owner: object) -> Any:
        """A CuPy array over memory that `owner` keeps alive."""
        cuda, nbytes = self.cupy.cuda, math.prod(shape) * dtype.itemsize
        memory = cuda.UnownedMemory(address, nbytes, owner, self.number)
        return self.cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0))

    def capture(self, enqueue: Callable[[Any], None]) -> Any:
        """The CUDA graph of what `enqueue` puts on the stream that it is given. Nothing runs."""
        stream = self._capturing = self._capturing or self.cupy.cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            enqueue(stream)
        finally:
            graph = stream.end_capture()
        return graph


@functools.cache
def gpu() -> Gpu:
    """The first GPU, or under `mpiexec` one for each of a host's ranks in turn."""
    from plait.runtime.mpi import process_index_here

    try:
        import cupy
    except ImportError as error:
        reason = "it is not installed" if error.name == "cupy" else str(error).strip()
        raise PlaitError(
            f"the cuda back end needs CuPy ({reason}): pip install 'plait[cuda]', {_OR_THE_CPU}"
        ) from None
    try:
        count, reason = cupy.cuda.runtime.getDeviceCount(), "none is visible"
    except RuntimeError as error:
        count, reason = 0, str(error)
    if not count:
        raise PlaitError(
            f"the cuda back end found no GPU ({reason}): "
            f"check nvidia-smi and CUDA_VISIBLE_DEVICES, {_OR_THE_CPU}"
        )
    return Gpu(cupy, process_index_here() % count)


def is_in_use() -> bool:
    """Until it is, no array can be on a GPU."""
    return bool(gpu.cache_info().currsize)
