"""Queues of records, which generated code and Python both use.

A queue's records lie from `head` to `tail` in a buffer from `malloc`. When `tail` reaches the end,
they move to the front, and the buffer doubles if that leaves it over half full.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

from plait.backend.codegen.llvm import Code, Val
from plait.errors import OutOfMemoryError
from plait.runtime.machine_code import MachineCode, load

NO_LIMIT = (1 << 63) - 1
_SLACK = 4096  # Bytes added to each new buffer, so that a short queue seldom moves.
_OVERRUN = 8  # Bytes past the end, since `numerals` reads and writes whole words.

_free = ctypes.CDLL(None).free
_free.argtypes, _free.restype = [ctypes.c_void_p], None


class Queue(ctypes.Structure):
    """Whoever makes one must `release` it."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("start", "head", "tail", "end", "limit"))
    start: int  # This and the next three are addresses.
    head: int
    tail: int
    end: int
    limit: int  # With so many bytes it is full, which only those sends that ask will notice.

    def extend(self, size: int) -> int:
        """Add so many bytes of zeros, and give their address."""
        make_room = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int64)
        if not make_room(make_room_kernel().address)(ctypes.addressof(self), size):
            raise OutOfMemoryError(f"there is no memory for a queue of {size:,} bytes")
        ctypes.memset(self.tail, 0, size)
        self.tail += size
        return self.tail - size

    def drain(self) -> range:
        """Empty it, and give the addresses of what it held. They are good until it next grows."""
        held = range(self.head, self.tail)
        self.head = self.tail = self.start
        return held

    def release(self) -> None:
        start, self.start = self.start, 0
        _free(start)


class QueueCode:
    """Writes the code that uses the queue at an address."""

    def __init__(self, address: Val) -> None:
        self.code, self.address = address.code, address

    def __getitem__(self, field: str) -> Val:
        return self.code.load(self._field(field), "i64")

    def __setitem__(self, field: str, value: Val) -> None:
        self.code.store(value, self._field(field))

    def _field(self, name: str) -> Val:
        return self.code.offset(self.address, getattr(Queue, name).offset)

    def has_any(self) -> Val:
        return self["head"].ne(self["tail"])

    def is_full(self) -> Val:
        return self["tail"] - self["head"] >= self["limit"]

    def push(self, size: int, write: Callable[[Val], None], make_room: Val) -> Val:
        """Add a record, which `write` fills in at the address given. False if memory runs out."""
        code = self.code
        arguments = self.address, code.constant(size, "i64")
        (fits,) = code.either(
            self["tail"] + size <= self["end"],
            lambda: [code.constant(1, "i8")],
            lambda: [code.call_at(make_room, *arguments, returns="i8")],
        )
        with code.when(fits.ne(0)):
            tail = self["tail"]
            write(pointer(tail))
            self["tail"] = tail + size
        return fits.ne(0)


def pointer(address: Val) -> Val:
    return address.cast("inttoptr", "ptr")


@functools.cache
def make_room_kernel() -> MachineCode:
    """`i8 make_room(ptr queue, i64 size)`, which gives 0 if memory runs out."""
    code = Code("make_room")
    queue, size = QueueCode(code.parameter("ptr")), code.parameter("i64")
    start, held = queue["start"], queue["tail"] - queue["head"]
    code.call("memmove", [pointer(start), pointer(queue["head"]), held], "ptr")
    wanted = 2 * held + size
    with code.when(queue["end"] - start < wanted):
        capacity = wanted + _SLACK
        grown = code.call("realloc", [pointer(start), capacity + _OVERRUN], "ptr")
        address = grown.cast("ptrtoint", "i64")
        with code.when(address.ne(0)):
            queue["start"], queue["end"] = address, address + capacity
    queue["head"], queue["tail"] = queue["start"], queue["start"] + held
    fits = queue["tail"] + size <= queue["end"]
    return load(code.finish(fits.resize(8)), code.name, optimise=True)
