"""From LLVM IR to object files, on all cores.

llvmlite holds one lock around every call. LLVM needs none between modules that share neither a
context nor a target machine, so the one long call, to the code generator, is made without it.
"""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from plait.backend.codegen.target import Target, target_machine
from plait.system import large_new_stacks, usable_cores

_LOCKED = ffi.lib.LLVMPY_TargetMachineEmitToMemory
_emit = ctypes.CFUNCTYPE(_LOCKED.restype, *_LOCKED.argtypes)(
    ("LLVMPY_TargetMachineEmitToMemory", ffi.lib)
)
_idle_machines: dict[Target, list[llvm.TargetMachine]] = defaultdict(list)


class Source(NamedTuple):
    text: str
    symbol: str
    optimise: bool = False  # Kernels are written already tuned, so LLVM's IR passes are optional.
    imports: tuple[str, ...] = ()  # As in `ObjectCode`.


def object_files(sources: Iterable[Source], target: Target) -> list[bytes]:
    """An object file for each source, in order.

    Each source starts compiling as it arrives, so writing the next one overlaps with that.
    """
    cores = threading.Semaphore(usable_cores())
    jobs: list[_Job] = []
    try:
        for source in sources:
            cores.acquire()
            jobs.append(_Job(source, target, cores))
    finally:  # Even after Ctrl-C no thread is left inside LLVM, where a fork could catch it.
        for job in jobs:
            job.wait()
    return [job.result() for job in jobs]


class _Job:
    """The compilation of one source, whose long step has a thread of its own.

    The short steps run in the caller's thread, since each would wait here for Python's lock.
    """

    def __init__(self, source: Source, target: Target, cores: threading.Semaphore) -> None:
        self._cores, self._idle = cores, _idle_machines[target]
        try:
            self._machine = self._idle.pop()
        except IndexError:
            self._machine = target_machine(target)
        self._context = llvm.create_context()
        self._module = llvm.parse_assembly(source.text, self._context)
        self._module.triple = target.triple
        self._module.data_layout = str(self._machine.target_data)
        self._module.verify()
        if source.optimise:
            passes = llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options(2))
            passes.getModulePassManager().run(self._module, passes)
        self._code, self._error = b"", ctypes.c_char_p()
        self._thread = threading.Thread(target=self._generate, name="plait compiler")
        try:
            with large_new_stacks():
                self._thread.start()
        except RuntimeError:  # Python is shutting down, or the system has no thread to spare.
            self._generate()

    def _generate(self) -> None:
        buffer = _emit(self._machine, self._module, True, self._error)
        self._idle.append(self._machine)
        self._cores.release()
        with self._context, self._module:
            if buffer:
                start = ffi.lib.LLVMPY_GetBufferStart(buffer)
                self._code = ctypes.string_at(start, ffi.lib.LLVMPY_GetBufferSize(buffer))
                ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)

    def wait(self) -> None:
        with contextlib.suppress(RuntimeError):  # It never started.
            self._thread.join()

    def result(self) -> bytes:
        if not self._code:
            raise RuntimeError(f"LLVM generated no code: {self._error.value!r}")
        return self._code
