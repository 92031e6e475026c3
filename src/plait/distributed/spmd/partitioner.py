"""The walk over the whole program, and what it offers to the plan of each op.

A value stays in the layout that it was computed in. It is resharded only when a user needs it
otherwise, so no collective is ever added in vain. Partial results are the exception: they are
combined at once, unless their only user can do better.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import FactorKind, ShardingRule
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.distributed.spmd.builder import DeviceBuilder, Tile
from plait.distributed.spmd.division import Division, Party, Problem, divide
from plait.distributed.spmd.grid import layout_of
from plait.distributed.spmd.layout import Layout, count
from plait.distributed.spmd.report import Fallback
from plait.distributed.spmd.resharding import reshard
from plait.distributed.spmd.store import Recipe, TileStore
from plait.interp import evaluate_op
from plait.ir import Op, OpDef, Region, TensorType, Trait, Value

ResultTiles = Sequence[Tile | Recipe]
# Adds the per-device ops that stand for an op of the whole program.
OpPlan = Callable[["Partitioner", Op], ResultTiles]

# Ops that may run on partial sums, so that several sums need only one collective.
LINEAR = (hlo.ADD, hlo.SUBTRACT, hlo.TRANSPOSE)

PRODUCTS = (hlo.DOT, hlo.DOT_GENERAL, hlo.CONVOLUTION)

# Limits on the constants that are worked out, such as the start of a slice.
_LARGEST_KNOWN = 64  # Elements.
_DEEPEST_KNOWN = 6  # Ops.


class Partitioner:
    """Walks the whole program's ops, and has each one's plan add a device's ops."""

    def __init__(self, builder: DeviceBuilder, plan_of: Callable[[Op], OpPlan]) -> None:
        self.builder = builder
        self.store = TileStore(builder)
        self.fallbacks: list[Fallback] = []
        self.trips: dict[Op, int | None] = {}
        self._plan_of = plan_of
        self._wanted: dict[Value, Layout] = {}
        self._users: dict[Value, Op | None] = {}

    # The walk.

    def inline(self, region: Region, arguments: Iterable[Tile | Recipe]) -> None:
        """Add a region's ops to the open region. Its results are then in the store."""
        for argument, given in zip(region.arguments, arguments, strict=True):
            self.store.define(argument, given)
        outer = self.builder.cause, self.builder.location
        self._wanted.update(_wanted_layouts(region))
        self._users.update(_only_users(region))
        for op in region.ops:
            self.builder.cause, self.builder.location = op, op.location
            for result, made in zip(op.results, self._plan_of(op)(self, op), strict=True):
                if isinstance(made, Tile):
                    made.value.name = made.value.name or result.name
                    made = self._settled(result, made, self.only_user(result))
                self.store.define(result, made)
        self.builder.cause, self.builder.location = outer

    def _settled(self, result: Value, tile: Tile, user: Op | None) -> Tile:
        """The tile with its partial results combined, unless its only user can take them."""
        layout = tile.layout
        wanted = self._wanted.get(result, layout.reduced)
        if not layout.partial or wanted.partial or (user and user.kind in sdy.IDENTITIES):
            return tile
        takes_no_more_memory = wanted.counts == layout.counts
        if user and user.kind in LINEAR and layout.reducer is hlo.ADD and takes_no_more_memory:
            return tile
        return reshard(self.builder, tile, wanted)

    def region(
        self, region: Region, arguments: Sequence[Layout] = (), results: Sequence[Layout] = ()
    ) -> Region:
        """A region's per-device form. Arguments and results are replicated unless given layouts."""
        arguments = arguments or [Layout.replicated(value.type) for value in region.arguments]
        results = results or [Layout.replicated(value.type) for value in region.results]
        tiles = [
            Tile(Value(layout.local_type(value.type), value.name), value.type, layout)
            for value, layout in zip(region.arguments, arguments, strict=True)
        ]
        with self.builder.nested() as ops, self.store.region():
            self.inline(region, tiles)
            yielded = self.fetch_all(region.results, results)
        return Region([tile.value for tile in tiles], ops, [tile.value for tile in yielded])

    def expand(self, op: Op, build: Callable[[TensorBuilder], Value]) -> ResultTiles:
        """Partition other ops of the whole program, which give the same result as `op`."""
        builder = TensorBuilder()
        builder.location = op.location
        result = build(builder)
        if op.result in self._wanted and result not in self.store:
            self._wanted[result] = self._wanted[op.result]
        self.inline(Region((), builder.ops, (result,)), ())
        return [self.store.original(result)]

    # What plans ask.

    def wanted(self, result: Value) -> Layout | None:
        """The layout that propagation chose for the result of an op."""
        return self._wanted.get(result)

    def only_user(self, result: Value) -> Op | None:
        """The op that uses a result, if nothing else does."""
        return self._users.get(result)

    def known(self, value: Value, depth: int = _DEEPEST_KNOWN) -> NDArray[Any] | None:
        """The value, if it is small and plainly made from constants."""
        op = value.op
        if op is None or not 0 <= value.tensor.size <= _LARGEST_KNOWN or not depth:
            return None
        if Trait.CONSTANT in op.kind.traits or op.kind is sdy.CONSTANT:
            array: NDArray[Any] = op["value"].array
            return array
        if Trait.VIEW not in op.kind.traits and Trait.ELEMENTWISE not in op.kind.traits:
            return None
        operands = [self.known(operand, depth - 1) for operand in op.operands]
        return None if any(x is None for x in operands) else evaluate_op(op, tuple(operands))[0]

    def is_split(self, value: Value, dim: int) -> bool:
        """Whether no copy at hand has this dimension whole."""
        return all(layout.dims[dim] for layout in self.store.layouts(value))

    def is_whole(self, value: Value) -> bool:
        """Whether some copy at hand has every dimension whole."""
        return not all(any(layout.dims) for layout in self.store.layouts(value))

    def involves_nothing_split(self, op: Op) -> bool:
        layouts = [self.store.layouts(value)[0] for value in op.operands]
        layouts += filter(None, map(self.wanted, op.results))
        return not any(any(layout.dims) for layout in layouts)

    def weigh(
        self, op: Op, rule: ShardingRule, reducer: OpDef | None = None, exact: Iterable[int] = ()
    ) -> Division:
        """The cheapest way to divide an op. `exact` factors are split only where that is even."""
        operands = tuple([Party(v.type, self.store.layouts(v)) for v in op.operands])
        results = tuple([Party(v.type, self._wishes(v)) for v in op.results])
        problem = Problem(
            rule,
            operands,
            results,
            devices=self.builder.grid.size,
            reducer=reducer,
            exact=frozenset(exact),
            is_product=op.kind in PRODUCTS,
            held=self.builder.held,
        )
        return divide(problem)

    def _wishes(self, result: Value) -> tuple[Layout, ...]:
        return (self._wanted[result].reduced,) if result in self._wanted else ()

    def divide(
        self, op: Op, rule: ShardingRule, reducer: OpDef | None = None, exact: Iterable[int] = ()
    ) -> Division:
        """`weigh`, and note it if the op cannot use all the devices that its operands are on."""
        division = self.weigh(op, rule, reducer, exact)
        workers = math.prod(map(count, division.factors))
        for index, (operand, tensor) in enumerate(zip(op.operands, rule.operands, strict=True)):
            if workers >= min(math.prod(layout.counts) for layout in self.store.layouts(operand)):
                continue
            for dim, factors in enumerate(tensor):
                kinds = [rule.factors[factor].kind for factor in factors]
                if FactorKind.NEED_REPLICATION in kinds and self.is_split(operand, dim):
                    self.fall_back(op, f"it needs dimension {dim} of operand {index} whole")
                    return division
        return division

    def fall_back(self, op: Op, reason: str) -> None:
        self.fallbacks.append(Fallback(op, reason))

    def fetch_all(self, values: Iterable[Value], layouts: Iterable[Layout]) -> list[Tile]:
        return [self.store.fetch(v, layout) for v, layout in zip(values, layouts, strict=True)]

    def emit(
        self,
        op: Op,
        operands: Iterable[Tile | Value],
        layouts: Sequence[Layout],
        regions: Iterable[Region] | None = None,
        **changes: Any,
    ) -> list[Tile]:
        """Add the op on local operands, with some attributes changed, giving tiles in `layouts`."""
        attributes = {k: v for k, v in op.attributes.items() if not k.startswith("sdy.")} | changes
        pairs = list(zip(op.results, layouts, strict=True))
        values = self.builder.create(
            op.kind,
            [x.value if isinstance(x, Tile) else x for x in operands],
            attributes,
            [self.region(region) for region in op.regions] if regions is None else regions,
            [layout.local_type(result.type) for result, layout in pairs],
        )
        return [Tile(x, v.type, layout) for x, (v, layout) in zip(values, pairs, strict=True)]


def _wanted_layouts(region: Region) -> Iterator[tuple[Value, Layout]]:
    for op in region.ops:
        for result, sharding in zip(op.results, sdy.result_shardings(op), strict=False):
            if isinstance(result.type, TensorType) and result.type.is_static:
                yield result, _useful(layout_of(sharding, result.type), result.shape)


def _useful(layout: Layout, shape: tuple[int, ...]) -> Layout:
    """The layout with no dimension of extent 1 split.

    Splitting a dimension of extent 1 would save nothing, and leave it on a single device.
    """
    if 1 not in shape:
        return layout
    pairs = zip(layout.dims, shape, strict=True)
    return layout._replace(dims=tuple([digits if extent > 1 else () for digits, extent in pairs]))


def _only_users(region: Region) -> dict[Value, Op | None]:
    """For each value that a region's ops make, the op that is its one use; else None."""
    users: dict[Value, Op | None] = dict.fromkeys(region.results)
    for op in region.ops:
        for value in op.inputs():
            users[value] = None if value in users else op
    return {value: users.get(value) for op in region.ops for value in op.results}
