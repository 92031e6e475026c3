"""What the rule of an op with regions is handed, so that it can run them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from plait.dialects import chlo, func
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.index.extents import Length
from plait.interp import elementwise
from plait.interp.numbers import Array
from plait.ir import Module, Op, Region, TensorType, Value
from plait.ir.liveness import dead_after


class Frame(ABC):
    """The values of one call of a function. Rules never write to an array that they are given."""

    def __init__(
        self, module: Module | None, lifetimes: dict[Region, list[list[Value]]] | None = None
    ) -> None:
        self.module = module
        self.values: dict[Value, Any] = {}
        self.sizes: dict[Length, int] = {}  # The values of the lengths that are bound so far.
        self._lifetimes = {} if lifetimes is None else lifetimes

    def run(self, region: Region, arguments: Iterable[Any]) -> list[Any]:
        values = self.values
        values.update(zip(region.arguments, arguments, strict=True))
        if region not in self._lifetimes:
            uses = [op.inputs() + op.results for op in region.ops]
            self._lifetimes[region] = dead_after(uses, region.results + region.captures())
        for op, dead in zip(region.ops, self._lifetimes[region], strict=True):
            operands = [values[operand] for operand in op.operands]
            values.update(zip(op.results, self.evaluate(op, operands), strict=True))
            for value in dead:
                del values[value]
        return [values[result] for result in region.results]

    def call(self, name: str, arguments: Iterable[Any]) -> list[Any]:
        callee = type(self)(self.module, self._lifetimes)
        callee.sizes.update(self.sizes)
        return callee.run(self.body(name), arguments)

    @abstractmethod
    def evaluate(self, op: Op, operands: Sequence[Any]) -> Sequence[Any]:
        """The op's results. `machine` defines it, since it has the rules, which need frames."""

    def vectorized(self, region: Region) -> Callable[..., list[Array]]:
        """A region on scalars, as a function on arrays of one shape."""

        def at_once(*arrays: Array) -> list[Array]:
            shape, results = arrays[0].shape, self.run(region, arrays)
            return [x if x.shape == shape else np.broadcast_to(x, shape) for x in results]

        def one_by_one(*arrays: Array) -> list[Array]:
            shape = arrays[0].shape
            results = [np.empty(shape, value.tensor.element.dtype) for value in region.results]
            for index in np.ndindex(shape):
                elements = self.run(region, [np.asarray(x[index]) for x in arrays])
                for result, element in zip(results, elements, strict=True):
                    result[index] = element
            return results

        return at_once if self.is_elementwise(region) else one_by_one

    def is_elementwise(self, region: Region) -> bool:
        """Whether a region on scalars computes the same for each element when given arrays."""
        return all(map(self._is_elementwise, region.ops))

    def _is_elementwise(self, op: Op) -> bool:
        if op.kind is func.CALL:
            return self.is_elementwise(self.body(op["callee"].name))
        types = [value.type for value in (*op.operands, *op.results)]
        return all(isinstance(type, TensorType) and not type.shape for type in types) and (
            op.kind in elementwise.RULES or op.kind in (hlo.CONSTANT, chlo.CONSTANT)
        )

    def body(self, name: str) -> Region:
        function = self.module.functions.get(name) if self.module else None
        if function is None or function.is_declaration:
            raise PlaitError(f"@{name} has no body to run")
        return function.body
