"""Finds which values of one device's code may differ along a manual axis, and acts on it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import compress

from plait.autodiff.dependence import either
from plait.autodiff.markers import CHECKPOINT, COPIES, CUSTOM_VJP, TOTAL, erase_markers
from plait.autodiff.rulebook import Flags
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.manual import device_groups, over_axes
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, Rebuilder, Region, Value

_EXCHANGES = (hlo.ALL_GATHER, hlo.ALL_TO_ALL, hlo.REDUCE_SCATTER)


def varying_results(body: Region, varying: Flags, mesh: sdy.Mesh, name: str) -> list[bool]:
    """Which results may differ along the axis. `varying` says which of the arguments do."""
    return _Differences(mesh, name).follow(erase_markers(body), varying)


def with_copies_counted(body: Region, mesh: sdy.Mesh, varying: Mapping[str, Flags]) -> Region:
    """The body with the markers of `autodiff/replicas.py` settled along some axes.

    `varying` says, for each of those axes, which of the arguments differ along it.
    """
    if not any(op.kind in (COPIES, TOTAL) for op in body.walk()):
        return body
    variances = {name: _Variance(mesh, name) for name in varying}
    for name, variance in variances.items():
        variance.follow(body, varying[name])
    return _Settler(mesh, variances).region(body)


class _Variance:
    """The values that vary along one axis by the rules of JAX's types, which derivatives follow.

    Only a reduction over the axis makes a value invariant. Any other collective makes it vary.
    """

    def __init__(self, mesh: sdy.Mesh, name: str) -> None:
        self.varying: set[Value] = set()
        self._name = name
        lines = device_groups(mesh, [name])  # Of devices that differ only along the axis.
        self._lines = [set(line) for line in lines]
        self._line_of = {device: index for index, line in enumerate(lines) for device in line}
        self._coordinate = {device: index for line in lines for index, device in enumerate(line)}

    def follow(self, region: Region, arguments: Flags = ()) -> list[bool]:
        """Note what varies in a region, and give the flags of its results."""
        self.varying.update(compress(region.arguments, arguments))
        for op in region.ops:
            self.varying.update(compress(op.results, self._results(op)))
        return self._flags(region.results)

    def _flags(self, values: Sequence[Value]) -> list[bool]:
        return [value in self.varying for value in values]

    def _results(self, op: Op) -> Flags:
        operands = self._flags(op.operands)
        if op.kind is hlo.WHILE:
            return self._loop(op, operands)
        if op.kind in (hlo.IF, hlo.CASE):
            columns = zip(*map(self.follow, op.regions), strict=True)
            return [operands[0] or any(column) for column in columns]
        if op.kind in (CHECKPOINT, CUSTOM_VJP, sdy.MANUAL_COMPUTATION):
            if len(op.regions) > 1:  # The rules of a custom derivative. It is given shares.
                residuals = self.follow(op.regions[1], operands)[len(op.results) :]
                self.follow(op.regions[2], [*operands, *residuals, *[True] * len(op.results)])
            return self.follow(op.regions[0], operands)
        if op.kind is hlo.OPTIMIZATION_BARRIER:
            return operands
        if op.kind is COPIES:
            return [False]
        if op.kind is TOTAL and self._name in op["axes"]:
            return operands[1:]
        return [self._varies(op, any(self._flags(op.inputs())))] * len(op.results)

    def _loop(self, op: Op, state: Flags) -> Flags:
        condition, body = op.regions
        while True:
            (trips_vary,) = self.follow(condition, state)
            wider = [flag or trips_vary for flag in either(state, self.follow(body, state))]
            if wider == state:
                return state
            state = wider

    def _varies(self, op: Op, inputs_vary: bool) -> bool:
        if op.kind is hlo.ALL_REDUCE:
            return inputs_vary and not self._spans_axis(op)
        if op.kind is hlo.COLLECTIVE_PERMUTE:
            return inputs_vary or self._permutes_along_axis(op)
        return inputs_vary or (op.kind in _EXCHANGES and self._spans_axis(op))

    def _spans_axis(self, op: Op) -> bool:
        return any(map(self._lines[0].issubset, op["replica_groups"]))

    def _permutes_along_axis(self, op: Op) -> bool:
        place, pairs = self._coordinate, op["source_target_pairs"]
        return any(place[s] != place[t] for s, t in pairs) or self._receives_unequally(op)

    def _receives_unequally(self, op: Op) -> bool:
        sender = {target: self._line_of[source] for source, target in op["source_target_pairs"]}
        return any(len(set(map(sender.get, line))) > 1 for line in self._lines)


class _Differences(_Variance):
    """The values that can really differ. What all devices gather is the same on each."""

    def _varies(self, op: Op, inputs_vary: bool) -> bool:
        if op.kind is hlo.ALL_GATHER:
            return inputs_vary and not self._spans_axis(op)
        if op.kind is hlo.COLLECTIVE_PERMUTE:
            return inputs_vary or self._receives_unequally(op)
        return super()._varies(op, inputs_vary)


class _Settler(Rebuilder[TensorBuilder]):
    """Settles the markers along some axes. One stays for those of enclosing `shard_map`s."""

    def __init__(self, mesh: sdy.Mesh, variances: Mapping[str, _Variance]) -> None:
        super().__init__(TensorBuilder())
        self._mesh, self._variances = mesh, variances

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind not in (COPIES, TOTAL):
            return self.keep(op, operands)
        builder, (x, *others) = self.builder, operands
        shared = [
            name
            for name, variance in self._variances.items()
            if name in op["axes"] and variance.varying.isdisjoint(op.operands[1:])
        ]
        copies = math.prod(self._mesh.axis(name).size for name in shared)
        if copies > 1 and op.kind is COPIES:
            x = builder.multiply(x, copies)
        elif copies > 1:
            add = builder.combiner(hlo.ADD, x.tensor.element)
            (x,) = builder.create(hlo.ALL_REDUCE, [x], over_axes(self._mesh, shared), [add])
        outer = tuple([name for name in op["axes"] if name not in self._variances])
        return [builder.apply(op.kind, x, *others, axes=outer) if outer else x]
