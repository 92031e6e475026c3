"""A trace collects the nodes that a function records on placeholders, and makes a tape of them."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any, Self

import numpy as np

from plait import errors
from plait.errors import Location, PlaitError, PlaitTypeError
from plait.frontend.lazy.nodes import NUMBER, Node, Spec, placeholder
from plait.frontend.lazy.tapes import Literal, Tape
from plait.ir import Region

_LARGEST_CONSTANT = 1024  # Bytes. A larger array is passed to a program, not copied into it.
_PACKAGE = os.path.dirname(errors.__file__) + os.sep


class TracerError(PlaitTypeError):
    """The value of a traced array was needed."""


class _Current(threading.local):
    trace: Trace | None = None
    is_manual = False  # Whether it is one device's code, inside `shard_map`.


current = _Current()


class Trace:
    """Collects this thread's new nodes while it is entered. They are never cut.

    With `bake`, small concrete arrays (Python scalars above all) become constants. Without, they
    are captured like any other, so that a function which is traced on each call still compiles
    once. By default a trace does as the one around it.
    """

    def __init__(self, name: str, bake: bool | None = None, locate: bool = True) -> None:
        self.name = name
        self._outer = current.trace
        self.bake: bool = bool(self._outer and self._outer.bake) if bake is None else bake
        self._locate = locate
        self.is_repeat = False  # Whether its tape is likely to be known, so that no IR is needed.
        self._is_open = False
        self._arguments: dict[Node, str] = {}  # With their names.
        self._recorded: dict[Node, Location | None] = {}
        # By id, each array that was written to and may be older than the trace, and its old node.
        self.writes: dict[int, tuple[weakref.ref[Any], Node]] = {}
        # For each reshape: the id of the array reshaped, and the result's owner and its node then.
        self.reshapes: list[tuple[int, Any, Node | None]] = []

    def __enter__(self) -> Self:
        current.trace, self._is_open = self, True
        return self

    def __exit__(self, *exception: object) -> None:
        current.trace, self._is_open = self._outer, False
        self._arguments, self._recorded = {}, {}

    def argument(self, spec: Spec, name: str = "") -> Node:
        node = placeholder(spec, self._error)
        self._arguments[node] = name
        return node

    def add(self, node: Node) -> None:
        self._recorded[node] = user_location() if self._locate else None

    def note_write(self, array: object, old: Node) -> None:
        """Note that an array is about to get a new node, unless the array began in this trace."""
        known = self.writes.get(id(array))
        is_first = known is None or known[0]() is not array
        if is_first and old not in self._recorded and old not in self._arguments:
            self.writes[id(array)] = weakref.ref(array), old

    def region(self, results: Sequence[Node]) -> tuple[Region, tuple[Node, ...]]:
        """As `tape`, with the tape's region."""
        tape, captured = self.tape(results)
        return tape.region(), captured

    def tape(self, results: Sequence[Node]) -> tuple[Tape, tuple[Node, ...]]:
        """The tape that computes `results`, and the nodes from outside that it needs.

        Its arguments are the trace's own, then one for each of those nodes.
        """
        places = {node: place for place, node in enumerate(self._arguments)}
        entries: list[Any] = [node.spec for node in self._arguments]
        wiring: list[tuple[Location | None, tuple[int, ...]]] = [(None, ())] * len(entries)
        captured, location = [], None

        def place_of(node: Node) -> int:
            if node.origin is NUMBER:
                node = Node(node.spec, node.value, 0)
            if node not in places:
                places[node] = len(entries)
                wiring.append((location, ()))
                if self.bake and node.value is not None and node.spec.nbytes <= _LARGEST_CONSTANT:
                    entries.append(Literal.of(np.array(node.value)))
                else:
                    entries.append(node.spec)
                    captured.append(node)
            return places[node]

        for node in self._needed_for(results):
            location = self._recorded[node]
            operands = tuple(map(place_of, node.operands))
            places[node] = len(entries)
            entries.append(node.origin)
            wiring.append((location, operands))
        outputs, names = tuple(map(place_of, results)), tuple(self._arguments.values())
        return Tape(tuple(entries), tuple(wiring), outputs, names), tuple(captured)

    def _needed_for(self, results: Iterable[Node]) -> list[Node]:
        """The pending nodes of this trace that `results` depend on, in the order of recording."""
        wanted, needed = set(results), []
        for node in reversed(self._recorded):
            if node in wanted and node.value is None:
                wanted.update(node.operands)
                needed.append(node)
        return needed[::-1]

    def _error(self) -> PlaitError:
        if self._is_open:
            return TracerError(
                f"this array has no value yet, because {self.name} is being traced. To branch or "
                "loop on it, use plait.numpy.where, plait.cond or plait.while_loop; to make an "
                "argument an ordinary Python value, name it in jit's static_argnums"
            )
        return TracerError(
            f"this array leaked out of {self.name} while that was being traced, so it has no "
            "value. Return it from the function instead of storing it outside"
        )


def needs_ir() -> bool:
    """Whether the steps that this thread records now are sure to be turned into IR."""
    return (trace := current.trace) is not None and not trace.is_repeat


def is_ours(frame: FrameType) -> bool:
    """Whether the frame runs plait's own code."""
    return frame.f_code.co_filename.startswith(_PACKAGE)


def user_location() -> Location | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_ours(frame):
        frame = frame.f_back
    return None if frame is None else Location(frame.f_code.co_filename, frame.f_lineno)
