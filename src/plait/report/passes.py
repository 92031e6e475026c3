"""The IR after each pass."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.spmd.memory import bytes_of
from plait.driver.passes import observing
from plait.ir import Builder, Module, Op, Rebuilder, Value
from plait.report import schema

LARGEST_PRINTED_BYTES = 4096


class PassLog:
    """Starts with the input."""

    def __init__(self, module: Module) -> None:
        self.records: list[schema.Pass] = []
        self.results: dict[str, Module] = {}  # The latest of each pass.
        self._last_text = ""
        self._add("input", None, module)

    @contextlib.contextmanager
    def recording(self, program: int | None) -> Iterator[None]:
        """Add a record for each pass that runs meanwhile."""
        outcomes: list[tuple[str, Module]] = []
        with observing(lambda name, module: outcomes.append((name, module))):
            yield
        for name, module in outcomes:
            self.results[name] = module
            self._add(name, program, module)

    def _add(self, name: str, program: int | None, module: Module) -> None:
        text, count = str(_without_large_constants(module)), sum(1 for _ in module.walk())
        shown = None if text == self._last_text else text
        self.records.append({"name": name, "program": program, "op_count": count, "text": shown})
        self._last_text = text


def _is_large_constant(op: Op) -> bool:
    is_table = op.kind in (hlo.CONSTANT, sdy.CONSTANT) and not op["value"].is_splat
    return is_table and bytes_of(op.result.type) > LARGEST_PRINTED_BYTES


def _without_large_constants(module: Module) -> Module:
    """A model's weights would otherwise be written out once for each pass."""
    if not any(map(_is_large_constant, module.walk())):
        return module
    return module.map_bodies(_Elider(Builder()).region)


class _Elider(Rebuilder[Builder]):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if not _is_large_constant(op):
            return self.keep(op, operands)
        attributes = {name: value for name, value in op.attributes.items() if name != "value"}
        attributes["call_target_name"] = "large_constant"
        stand_in = Op(hlo.CUSTOM_CALL, (), op.types, attributes, (), op.location, [op.result.name])
        return self.builder.append(stand_in)
