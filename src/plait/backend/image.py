"""A compiled program as plain data: all that the back end gives, and all that the runtime needs.

An image holds only numbers, strings, bytes, flat arrays, and tuples of those. It has no address and
no op, so it can be written to a file, and another process can run it without planning anything.

Instructions name their buffers by *slot*. Each run fills a *frame* with the address of every slot.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.errors import Location


class ObjectCode(NamedTuple):
    """An object file, and the function that it exports."""

    code: bytes
    symbol: str
    imports: tuple[str, ...] = ()  # The routines of BLAS and LAPACK that it calls.


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    element: str  # As MLIR spells it.


class ResultSpec(NamedTuple):
    array: ArraySpec
    argument: int | None  # The donated argument in whose memory it ends up, if any.


class HostCall(NamedTuple):
    """An op that has no native code, so that the program calls Python to run it."""

    name: str  # Of the op, such as "stablehlo.fft".
    slots: tuple[int, ...]  # Those of its inputs, and then those of its results.
    arrays: tuple[ArraySpec, ...]  # What each of those slots holds.
    inputs: int
    options: tuple[tuple[str, Any], ...]  # Those of its attributes that are plain data.
    text: str  # A module that holds the op. It is empty if the runtime has a routine of this name.
    location: Location | None


class MemoryMap(NamedTuple):
    """Where the buffers lie.

    A run has these blocks of memory, in order: the arguments, the constants, each result that is
    not in an argument, and the arena, which holds the temporaries that fit in no unwritten result.
    """

    arguments: int
    constants: tuple[NDArray[np.uint8], ...]
    results: tuple[ResultSpec, ...]
    temporary_bytes: int
    slots: tuple[tuple[int, int], ...]  # For each, the number of its block and an offset into that.


class Image(NamedTuple):
    """A program for the CPU. It runs only on the kind of processor that it was compiled for.

    Its tasks are cut for some number of threads, but its results are the same on any number.
    """

    memory: MemoryMap
    dispatcher: ObjectCode
    pool: tuple[ObjectCode, ...]  # The thread pool's two functions, if it has work for them.
    functions: tuple[ObjectCode, ...]  # Its kernels and its loop nests.
    words: NDArray[np.int64]  # Its launches, as `abi` describes them.
    calls: tuple[HostCall, ...]
    # Each is a word, and the number of the function or the call whose address belongs there.
    function_relocations: tuple[tuple[int, int], ...]
    call_relocations: tuple[tuple[int, int], ...]
    location: Location | None


# A GPU's program is a tree, which the host walks.


class GpuLaunch(NamedTuple):
    ptx: bytes
    symbol: str
    blocks: int
    threads: int  # In each block.
    shared_bytes: int
    length: int  # Its first argument. The addresses in `slots` follow.
    slots: tuple[int, ...]


class GpuCopy(NamedTuple):
    slots: tuple[int, ...]  # The target and the source.
    nbytes: int


class GpuSwap(NamedTuple):
    slots: tuple[int, ...]


class GpuLoop(NamedTuple):
    """Runs `body` while `test` leaves true in slot `flag`, or `trips` times if that is known."""

    test: GpuBlock
    flag: int
    trips: int | None
    body: GpuBlock


class GpuBranch(NamedTuple):
    """Runs the arm whose number is in slot `selector`, or the last if there is no such arm."""

    selector: int
    selector_bytes: int
    arms: tuple[GpuBlock, ...]


GpuInstruction = GpuLaunch | GpuCopy | GpuSwap | GpuLoop | GpuBranch | HostCall
GpuBlock = tuple[GpuInstruction, ...]


class GpuImage(NamedTuple):
    """A program for one generation of GPUs."""

    memory: MemoryMap
    argument_bytes: tuple[int, ...]
    donated: tuple[int, ...]  # The arguments that it may overwrite.
    body: GpuBlock
    location: Location | None
    warnings: tuple[tuple[Location | None, str], ...] = ()  # To give whenever it is loaded.
