"""The few calls of CuPy and cuBLAS that plait makes, on the host's memory.

Work is queued, and runs only when something waits for it. New memory is full of NaNs, and the
bytes around each allocation are checked at the end.
"""

import contextlib
import ctypes
from collections import Counter, defaultdict
from ctypes import CFUNCTYPE, POINTER, c_int, c_longlong, c_size_t, c_void_p
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import scipy.fft
from support.gpu_threads import HostKernel

from plait.codegen.cuda import SYMBOL, THREADS

_FENCE = 256
_HANDLE = 1 << 40
_DATA_TYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}
_HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE = 1, 2, 3


class OutOfMemoryError(MemoryError):
    pass


def at(address, shape, dtype):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = (ctypes.c_char * nbytes).from_address(address) if nbytes else bytearray()
    return np.frombuffer(memory, dtype).reshape(shape)


class Stream:
    def __init__(self, fake):
        self.fake, self.ptr, self.queue = fake, len(fake.streams), []
        fake.streams.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def begin_capture(self):
        assert self.ptr, "the default stream cannot be captured"

    def end_capture(self):
        work, self.queue = self.queue, []

        def launch(stream):
            self.fake.counts["graphs"] += 1
            stream.queue += work

        return SimpleNamespace(launch=launch)

    def synchronize(self):
        work, self.queue = self.queue, []
        for run in work:
            run()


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


class Array(np.ndarray):
    """Stands for `cupy.ndarray`. Its DLPack capsule is NumPy's, though it claims to be on a GPU."""

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy and dl_device != (1, 0):
            raise BufferError("copy=True only supported for copy to CPU.")
        self.consumer_streams.append(stream)
        return super().__dlpack__(max_version=max_version, copy=copy)

    def __dlpack_device__(self):
        return 2, 0

    def copy(self, order="C"):
        raw = np.empty(self.nbytes + _FENCE, np.uint8)
        result = raw[-raw.ctypes.data % _FENCE :][: self.nbytes].view(self.dtype)
        result[...] = self.ravel()
        return result.reshape(self.shape).view(Array)


class FakeCupy:
    def __init__(self, gpus=1, capability="90", memory=1 << 30):
        self.counts, self.streams, self.blocks = Counter(), [], []
        self.idle, self.memory = defaultdict(list), memory
        self.null = Stream(self)
        self.compute_types, self.devices_used = [], set()
        self.consumer_streams = Array.consumer_streams = []
        self.fft = scipy.fft

        def new_stream(non_blocking):
            return Stream(self)

        new_stream.null = self.null
        self.cuda = SimpleNamespace(
            Device=lambda number: _Device(self, number, capability),
            MemoryPointer=lambda memory, offset: (memory[0] + offset, memory[1]),
            Module=lambda: _Module(self),
            Stream=new_stream,
            UnownedMemory=lambda address, nbytes, owner, device_id: (address, owner),
            alloc=self._allocate,
            get_current_stream=lambda number: self.null,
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

    def ndarray(self, shape, dtype, memptr):
        self.null.synchronize()  # NumPy's routines run at once.
        array = at(memptr[0], shape, dtype).view(Array)
        array.owner = memptr[1]
        return array

    def argsort(self, x, kind):
        return np.argsort(x, kind=kind)

    def from_dlpack(self, producer):
        return np.from_dlpack(producer).view(Array)

    def cublas(self):
        """C functions with the prototypes in `cublas_api.h`, so that arguments are truly packed."""
        matrices = [c_void_p, c_int, c_int, c_longlong]
        sizes, scaled = [c_int] * 5, [c_void_p, *matrices]
        product = [c_void_p, *sizes, *scaled, *matrices, *scaled, c_int, c_int, c_int]
        return SimpleNamespace(
            cublasCreate_v2=_in_c(lambda handle: handle.__setitem__(0, _HANDLE), POINTER(c_void_p)),
            cublasSetStream_v2=_in_c(self._set_stream, c_void_p, c_void_p),
            cublasSetWorkspace_v2=_in_c(self._set_workspace, c_void_p, c_void_p, c_size_t),
            cublasGemmStridedBatchedEx=_in_c(self._multiply, *product),
        )

    def _set_stream(self, handle, stream):
        self._cublas_stream, self._has_workspace = self.streams[stream or 0], False

    def _set_workspace(self, handle, address, nbytes):
        self._has_workspace = address % 256 == 0

    def _multiply(self, handle, transa, transb, m, n, k, *rest):
        """As cuBLAS's manual has it: C = alpha op(A) op(B) + beta C, all stored by columns."""
        assert handle == _HANDLE and self._has_workspace
        alpha, *a, beta = rest[:10]
        *c, count, compute_type, algorithm = rest[10:]
        assert (compute_type == 70) == (c[1] in (1, 5)) and a[1] == a[5] and algorithm == -1
        alpha, beta = (at(x, (), _DATA_TYPES[c[1]]).item() for x in (alpha, beta))
        self.compute_types.append(compute_type)
        self.counts[f"products of {np.dtype(_DATA_TYPES[a[1]])}"] += 1

        def multiply():
            left = _matrices(*a[:4], count, m, k, transa)
            right = _matrices(*a[4:], count, k, n, transb)
            out = _matrices(*c, count, m, n, 0)
            product = alpha * left.astype(out.dtype) @ right.astype(out.dtype)
            out[...] = product + beta * out if beta else product

        self._cublas_stream.queue.append(multiply)


def _in_c(function, *parameters):
    """It gives status 0, or 7 (an invalid value) if an assertion fails."""

    def status(*arguments):
        try:
            function(*arguments)
        except AssertionError:
            return 7
        return 0

    return CFUNCTYPE(c_int, *parameters)(status)


def _matrices(address, data_type, leading, stride, count, rows, columns, is_transposed):
    if is_transposed:
        stored = _matrices(address, data_type, leading, stride, count, columns, rows, False)
        return stored.swapaxes(1, 2)
    assert leading >= rows
    dtype = np.dtype(_DATA_TYPES[data_type])
    flat = at(address, ((count - 1) * stride + (columns - 1) * leading + rows,), dtype)
    strides = [step * dtype.itemsize for step in (stride, 1, leading)]
    return np.ndarray((count, rows, columns), dtype, flat, strides=strides)


class _Device(contextlib.nullcontext):
    def __init__(self, fake, number, capability):
        super().__init__()
        self.compute_capability = capability
        fake.devices_used.add(number)


class _Module:
    def __init__(self, fake):
        self.fake = fake

    def load(self, code):
        self.kernel = HostKernel(code.decode())

    def get_function(self, name):
        assert name == SYMBOL

        def launch(grid, block, arguments, shared_bytes, stream):
            assert block == (THREADS,) and all(address % 16 == 0 for address in arguments[1:])
            self.fake.counts["launches"] += 1
            stream.queue.append(lambda: self.kernel(range(*grid), arguments))

        return launch
