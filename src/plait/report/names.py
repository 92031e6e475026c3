"""Names for the values that have only a number, since passes keep names and lose numbers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from plait.ir import Builder, Module, Op, Rebuilder, Value
from plait.report.places import Places

_NUMBERED_RESULT = re.compile(r"%(\d+)")


def with_numbers_as_names(module: Module, places: Places) -> Module:
    """A value gets the number that it has in its file, or else the one that it is printed with."""
    return module.map_bodies(lambda body: _Namer(places).region(body))


class _Namer(Rebuilder[Builder]):
    def __init__(self, places: Places) -> None:
        super().__init__(Builder())
        self._places, self._numbers = places, itertools.count()

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if all(result.name for result in op.results):
            return self.keep(op, operands)
        printed, written = next(self._numbers), _NUMBERED_RESULT.match(self._places.text_at(op))
        number, count = written[1] if written else str(printed), len(op.results)
        names = [number] if count == 1 else [f"{number}#{index}" for index in range(count)]
        regions = tuple([self.region(region) for region in op.regions])
        named = Op(op.kind, operands, op.types, op.attributes, regions, op.location, names)
        return self.builder.append(named)
