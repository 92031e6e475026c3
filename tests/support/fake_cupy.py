"""The few calls of CuPy that plait makes, on the host's memory.

Work is queued, and runs only when something waits for it. New memory is full of NaNs, and the
bytes around each allocation are checked at the end.
"""

import contextlib
import ctypes
import functools
from collections import Counter, defaultdict
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import as_strided
from support.fake_libraries import at
from support.gpu_threads import HostKernel

from plait.backend.cuda import SYMBOL, THREADS

_FENCE = 256
_HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE = 1, 2, 3


class OutOfMemoryError(MemoryError):
    pass


class Stream:
    def __init__(self, fake):
        self.fake, self.ptr, self.queue = fake, len(fake.streams), []
        fake.streams.append(self)

    def __enter__(self):
        self.fake.entered.append(self)
        return self

    def __exit__(self, *_):
        self.fake.entered.pop()

    def record(self):
        self.queue.append(event := Event(self))
        return event

    def wait_event(self, event):
        self.queue.append(event.synchronize)

    def begin_capture(self):
        assert self.ptr, "the default stream cannot be captured"

    def end_capture(self):
        work, self.queue = self.queue, []

        def launch(stream):
            self.fake.counts["graphs"] += 1
            stream.queue += work

        return SimpleNamespace(launch=launch)

    def synchronize(self):
        while self.queue:
            self.queue.pop(0)()


class Event:
    def __init__(self, stream):
        self.stream, self.done = stream, False

    def __call__(self):
        self.done = True

    def synchronize(self):
        while not self.done:
            self.stream.queue.pop(0)()


class Memory:
    """A block of the pool. Like a real one, it may be handed out again while work is queued."""

    def __init__(self, fake, nbytes):
        self.idle = fake.idle[nbytes]
        if self.idle:
            self.block = self.idle.pop()
        else:
            raw = np.full(nbytes + 3 * _FENCE, 0xFF, np.uint8)
            self.block = raw[-raw.ctypes.data % _FENCE :][: nbytes + 2 * _FENCE]
            fake.blocks.append(self.block)
        self.ptr = self.block.ctypes.data + _FENCE if nbytes else 0
        fake.null.queue.append(lambda block=self.block: block[_FENCE:-_FENCE].fill(0xFF))

    def __del__(self):
        self.idle.append(self.block)


class Pointer(NamedTuple):
    ptr: int
    owner: object

    def __add__(self, offset):
        return self._replace(ptr=self.ptr + offset)


class Array(np.ndarray):
    """Stands for `cupy.ndarray`. Its DLPack capsule is NumPy's, though it claims to be on a GPU."""

    @property
    def data(self):
        return Pointer(self.ctypes.data, self)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy and dl_device != (1, 0):
            raise BufferError("copy=True only supported for copy to CPU.")
        self.fake.consumer_streams.append(stream)
        return super().__dlpack__(max_version=max_version, copy=copy)

    def __dlpack_device__(self):
        return 2, 0

    def copy(self, order="C"):
        raw = np.empty(self.nbytes + _FENCE, np.uint8)
        result = raw[-raw.ctypes.data % _FENCE :][: self.nbytes].view(self.dtype)
        source = np.array(self, copy=False)
        self.fake.entered[-1].queue.append(lambda: np.copyto(result, source.ravel()))
        return result.reshape(self.shape).view(Array)


class FakeCupy:
    def __init__(self, gpus=1, capability="90", memory=1 << 30):
        self.counts, self.streams, self.blocks = Counter(), [], []
        self.idle, self.memory = defaultdict(list), memory
        self.null = Stream(self)
        self.entered = [self.null]  # The last is the current stream.
        self.compute_types, self.devices_used = [], set()
        self.consumer_streams, Array.fake = [], self
        self.fft = scipy.fft

        def new_stream(non_blocking):
            return Stream(self)

        new_stream.null = self.null
        self.cuda = SimpleNamespace(
            Device=lambda number: _Device(self, number, capability),
            MemoryPointer=Pointer.__add__,
            Module=lambda: _Module(self),
            Stream=new_stream,
            UnownedMemory=lambda address, nbytes, owner, device_id: Pointer(address, owner),
            alloc=self._allocate,
            driver=SimpleNamespace(funcSetAttribute=_allow_shared_memory),
            get_current_stream=lambda number: self.entered[-1],
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                getDevice=lambda: 0,
                getDeviceCount=lambda: gpus,
                memcpy=self._copy_and_wait,
                memcpyAsync=self._copy,
                memcpyHostToDevice=_HOST_TO_DEVICE,
                memcpyDeviceToHost=_DEVICE_TO_HOST,
                memcpyDeviceToDevice=_DEVICE_TO_DEVICE,
            ),
        )

    def check_fences(self):
        self.null.synchronize()
        assert not any(stream.queue for stream in self.streams), "work was left on a stream"
        for block in self.blocks:
            assert block[:_FENCE].min() == block[-_FENCE:].min() == 0xFF, "a store left its buffer"

    def _allocate(self, nbytes):
        if nbytes > self.memory:
            raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes")
        return Memory(self, nbytes)

    def _copy_and_wait(self, target, source, nbytes, kind):
        self.counts[{_HOST_TO_DEVICE: "uploads", _DEVICE_TO_HOST: "downloads"}[kind]] += 1
        self.null.synchronize()
        ctypes.memmove(target, source, nbytes)

    def _copy(self, target, source, nbytes, kind, stream):
        if kind == _HOST_TO_DEVICE:  # Memory that is not pinned is read at once.
            self.counts["uploads"] += 1
            source = ctypes.string_at(source, nbytes)
        self.streams[stream].queue.append(lambda: ctypes.memmove(target, source, nbytes))

    def ndarray(self, shape, dtype, memptr, strides=None):
        self.null.synchronize()  # NumPy's routines run at once.
        array = at(memptr.ptr, shape, dtype)
        array = (as_strided(array, shape, strides) if strides else array).view(Array)
        array.owner = memptr.owner
        return array

    def argsort(self, x, kind):
        return np.argsort(x, kind=kind)

    def from_dlpack(self, producer):
        return np.from_dlpack(producer).view(Array)


class _Device(contextlib.nullcontext):
    def __init__(self, fake, number, capability):
        super().__init__()
        self.compute_capability = capability
        fake.devices_used.add(number)


def _allow_shared_memory(function, attribute, nbytes):
    assert attribute == 8 and nbytes <= 99 << 10  # The least that any supported GPU has.
    function.most_shared_bytes = nbytes


class _Module:
    """It is its own only function, and that function's handle."""

    def __init__(self, fake):
        self.fake, self.ptr, self.most_shared_bytes = fake, self, 48 << 10

    def load(self, code):
        self.kernel = functools.cache(functools.partial(HostKernel, code.decode()))

    def get_function(self, name):
        assert name == SYMBOL
        return self

    def __call__(self, grid, block, arguments, shared_bytes, stream):
        assert block == (THREADS,) and all(address % 16 == 0 for address in arguments[1:])
        assert shared_bytes <= self.most_shared_bytes
        self.fake.counts["launches"] += 1
        stream.queue.append(lambda: self.kernel(shared_bytes)(range(*grid), arguments))
