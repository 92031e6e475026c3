"""Compiles one program for a range of sizes.

A module with run-time lengths takes the same passes as a static one. Where a pass asks something
that the ranges do not settle, they are narrowed around the sizes at hand, and compiling starts
again. So every choice that was made holds for every size that the program serves.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.lengths import EXTENT, LENGTH, has_extents
from plait.dialects.stablehlo.rounding import PRODUCTS, rounds_as_it_folds
from plait.driver.executable import Runner
from plait.driver.local import local_runner, takes_only_tensors
from plait.driver.runners import has_topology, mentions_a_mesh
from plait.index.extents import ComputedLength, Length, UndecidedError, evaluator, is_fixed, least
from plait.index.narrowing import narrowed
from plait.ir import Module, Op, TensorType, Trait
from plait.opt.inline import inline_calls
from plait.opt.lengths import with_length_arguments, with_lengths, with_sizes_of_results

_MOST_ATTEMPTS = 8  # Each may take as long as a compilation, and most programs need one.
_MOST_SPARE_ROOM = 16  # A result that fills under one part in so many of its block is copied out.

# Besides the elementwise ops, only these may have run-time lengths.
_SERVED = frozenset(
    {hlo.RESHAPE, hlo.BROADCAST_IN_DIM, hlo.TRANSPOSE, hlo.REVERSE, hlo.SLICE, hlo.PAD, hlo.IOTA}
    | {hlo.CONCATENATE, hlo.DYNAMIC_SLICE, hlo.DYNAMIC_UPDATE_SLICE, hlo.GATHER, hlo.SCATTER}
    | {hlo.REDUCE, hlo.REDUCE_WINDOW, hlo.DOT_GENERAL, hlo.CONVOLUTION, hlo.SELECT_AND_SCATTER}
    | {hlo.WHILE, hlo.IF, hlo.CASE, hlo.OPTIMIZATION_BARRIER, hlo.TUPLE, hlo.GET_TUPLE_ELEMENT}
    | {hlo.BROADCAST, hlo.DOT, hlo.BITCAST_CONVERT, hlo.GET_DIMENSION_SIZE, EXTENT, LENGTH}
    | {chlo.CONSTANT_LIKE, *chlo.PLAIN_OPS}
)


class BoundedProgram:
    """A compiled function whose lengths may lie anywhere in their `ranges`."""

    def __init__(
        self, module: Module, lengths: Sequence[Length], backend: str, donated: frozenset[int]
    ) -> None:
        self._slacks = evaluator(lengths, [n for x in lengths for n in (x - x.low, x.high - x)])
        self.ranges = tuple([(length.low, length.bound) for length in lengths])
        self._trimmer = _gpu_trimmer if backend == "cuda" else _trimmer
        shapes = [result.shape for result in module.entry().body.results]
        module, self._computed = with_sizes_of_results(module)
        self._run = local_runner(with_length_arguments(module, lengths), backend, donated)
        # Native code gives a result that varies as a flat block, which its true elements begin.
        flat = [backend != "interpreter" and not all(map(is_fixed, shape)) for shape in shapes]
        self._shapes = [
            evaluator([*lengths, *self._computed], shape) if is_flat else None
            for shape, is_flat in zip(shapes, flat, strict=True)
        ]

    def serves(self, sizes: Sequence[int]) -> bool:
        return min(self._slacks(*sizes), default=0) >= 0

    def runner(self, sizes: Sequence[int]) -> Runner:
        """The runner for arrays of these sizes, which it must serve. Nothing is compiled."""
        run, count = self._run, len(self._shapes)
        scalars = tuple([np.array(size, np.int64) for size in sizes])

        def run_and_measure(arrays: tuple[Any, ...]) -> tuple[Any, ...]:
            results = run(arrays + scalars)
            trimmers = self._trimmers([*sizes, *map(int, results[count:])])
            return tuple(map(operator.call, trimmers, results))

        if self._computed:
            return run_and_measure
        if not any(self._shapes):
            return lambda arrays: run(arrays + scalars)
        trimmers = self._trimmers(sizes)
        return lambda arrays: tuple(map(operator.call, trimmers, run(arrays + scalars)))

    def _trimmers(self, sizes: Sequence[int]) -> list[Callable[[Any], Any]]:
        return [self._trimmer(shape(*sizes)) if shape else lambda x: x for shape in self._shapes]


def _trimmer(shape: tuple[int, ...]) -> Callable[[Any], Any]:
    """The function from a block to the array of this shape at its start."""
    size = math.prod(shape)

    def trimmed(block: Any) -> Any:
        array = block[:size].reshape(shape)
        return array.copy() if size * _MOST_SPARE_ROOM < len(block) else array

    return trimmed


def _gpu_trimmer(shape: tuple[int, ...]) -> Callable[[Any], Any]:
    return operator.methodcaller("prefix", shape)


def build_bounded(
    module: Module, sizes: Mapping[Length, int], backend: str, donated: frozenset[int] = frozenset()
) -> BoundedProgram | None:
    """A program that serves these sizes and others near them; None if only a static one can."""
    module = inline_calls(module)
    if refusal(with_length_arguments(module, list(sizes)), backend):
        return None
    at_hand = dict(sizes)
    for _ in range(_MOST_ATTEMPTS):
        try:
            return BoundedProgram(module, list(at_hand), backend, donated)
        except UndecidedError as error:
            if (narrower := narrowed(at_hand, error.differences)) is None:
                return None
            exact = {old: new.low for old, new in narrower.items() if new.low == new.high}
            module = with_lengths(module, narrower | exact)
            at_hand = {narrower[length]: size for length, size in at_hand.items()}
    return None


def refusal(module: Module, backend: str) -> str:
    """Why a module with no calls must be compiled for exact shapes; empty if nothing says so."""
    entry = module.entry()
    if has_topology(module) or mentions_a_mesh(module):
        return "it runs on several devices"
    if not takes_only_tensors(entry.type):
        return "it takes or gives tuples or tokens"
    # A load that has nothing to read may still touch its array's first element.
    if any(not is_fixed(x.tensor.size) and not least(x.tensor.size) for x in entry.body.arguments):
        return "an argument may be empty"
    names = [op["length"].name for op in module.walk() if op.kind is LENGTH]
    if len(set(names)) < len(names):
        return "it gives one length two values"
    other = next((op for op in module.walk() if not _is_served(op) and has_extents(op)), None)
    if other is None and backend == "cuda":
        other = next((op for op in module.walk() if not _is_served_on_gpu(op)), None)
    return f"{other.kind} needs exact shapes" if other else ""


def _is_served(op: Op) -> bool:
    return op.kind in _SERVED or Trait.ELEMENTWISE in op.kind.traits


def _is_served_on_gpu(op: Op) -> bool:
    """Whether a GPU's program with run-time lengths may hold the op.

    It may hold no sum of floats, whose rounding there depends on how many threads its kernel has.
    Spare threads repeat their loop's last trip, so no loop may turn out to be empty either.
    """
    if op.kind is LENGTH:
        return not isinstance(op["length"], ComputedLength)
    if op.kind in (hlo.DOT, hlo.EINSUM) or rounds_as_it_folds(op):
        return False
    if op.kind in (*PRODUCTS, hlo.SCATTER, hlo.SELECT_AND_SCATTER):
        return not has_extents(op)
    sizes = [x.type.size for x in op.results if isinstance(x.type, TensorType)]
    return all(is_fixed(size) or least(size) for size in sizes)
