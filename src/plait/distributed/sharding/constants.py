"""Constants are split before propagation and merged after it.

Two users of one constant have nothing to do with each other, so a shared constant should not carry
a sharding from one to the other. It costs little to make one for each, laid out as it needs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from plait.dialects import func, sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.shardings import rank_of
from plait.distributed.sharding.calls import Symbols, expandable
from plait.distributed.sharding.editing import Edit, Use, all_regions, copied, remade
from plait.distributed.sharding.priorities import Role, role_of
from plait.ir import Module, Op, Region, Trait, Value
from plait.ir.attributes import attribute_key

_SOURCES = (hlo.CONSTANT, sdy.CONSTANT, hlo.IOTA)
_CHEAP_VIEWS = (hlo.BROADCAST_IN_DIM, hlo.RESHAPE, hlo.SLICE)

# A chain of constants with a use at each link would take a quadratic number of copies.
_COPIES_PER_FUNCTION = 5000
_COPIES_PER_OP = 4

# Whom a copy of an op is made for: one use, or (None) the scalar results that all uses share.
_Client = Use | None


def split_constants(module: Module) -> Module:
    """Give each use of a constant expression, or of a broadcast scalar, its own copy of it.

    A constant expression is made of constants and iotas by elementwise ops, broadcasts, reshapes
    and slices, and by calls and named computations that hold nothing else. Scalars are not copied,
    and every `stablehlo.constant` becomes an `sdy.constant`. Once a function has grown several
    times over, the expressions that are left stay shared.
    """
    symbols = Symbols(module)
    preserving: set[str] = set()
    for function in expandable(module):
        if not function.is_declaration:
            splitter = _ConstantSplitter(symbols, preserving)
            if splitter.keeps_constants_constant(function.body):
                preserving.add(function.name)
            symbols.functions[function.name] = function.with_body(splitter.split(function.body))
    return symbols.finished()


class _ConstantSplitter:
    """Finds the ops to copy, then whom each is for (going backward), then makes the copies."""

    def __init__(self, symbols: Symbols, preserving_functions: set[str]) -> None:
        self.symbols = symbols
        self.preserving_functions = preserving_functions
        self.constants: set[Op | None] = set()
        self.copyable: set[Op | None] = set()
        self.clients: defaultdict[Op | None, dict[_Client, None]] = defaultdict(dict)
        self.copies_left = _COPIES_PER_FUNCTION
        self.groups: defaultdict[Value, list[Op]] = defaultdict(list)
        self.made: dict[Value | tuple[Value, _Client], Value] = {}

    def keeps_constants_constant(self, body: Region) -> bool:
        others = (op for op in body.ops if op.kind not in (*_SOURCES, sdy.SHARDING_GROUP))
        return all(map(self._is_preserving, others))

    def _is_preserving(self, op: Op) -> bool:
        if op.kind is func.CALL:
            return op["callee"].name in self.preserving_functions
        if op.kind is sdy.NAMED_COMPUTATION:
            return self.keeps_constants_constant(op.regions[0])
        is_cheap = op.kind in _CHEAP_VIEWS or role_of(op) is Role.ELEMENTWISE
        return is_cheap and Trait.EFFECT not in op.kind.traits

    def split(self, body: Region) -> Region:
        for op in body.walk():
            self._classify(op)
            self.copies_left += _COPIES_PER_OP
        self._find_clients(body)
        return self._rebuilt(body)

    def _classify(self, op: Op) -> None:
        if op.kind is sdy.SHARDING_GROUP:
            self.groups[op.operands[0]].append(op)
        elif op.kind in _SOURCES or (
            self.constants.issuperset([value.op for value in op.operands])
            and self._is_preserving(op)
        ):
            self.constants.add(op)
            self.copyable.add(op)
        elif _broadcasts_scalar(op):
            self.copyable.add(op)

    def _find_clients(self, region: Region) -> None:
        self._request(region, region.results)
        for op in reversed(region.ops):
            if self.copies_left < 0 and op.operands:
                self.copyable.discard(op)
            if op in self.copyable:
                self.copies_left -= len(self.clients[op])
                for client in self.clients[op]:
                    for value in op.operands:
                        self._request_for(value, client)
            elif op.kind is not sdy.SHARDING_GROUP:
                self._request(op, op.operands)
            for nested in reversed(op.regions):
                self._find_clients(nested)

    def _request(self, user: Op | Region, values: tuple[Value, ...]) -> None:
        for position in reversed(range(len(values))):
            if values[position].op in self.copyable:
                self._request_for(values[position], Use(user, position))

    def _request_for(self, value: Value, client: _Client) -> None:
        self.clients[value.op][client if rank_of(value.type) else None] = None

    def _rebuilt(self, region: Region) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            regions = op.regions and tuple([self._rebuilt(nested) for nested in op.regions])
            if op in self.copyable:
                for client in reversed(self.clients[op]):
                    ops += self._copy(op, client, regions)
            elif op.kind is not sdy.SHARDING_GROUP or op.operands[0].op not in self.copyable:
                ops.append(remade(op, op.kind, self._used(op, op.operands), op.attributes, regions))
                self.made.update(zip(op.results, ops[-1].results, strict=True))
        return Region(region.arguments, ops, self._used(region, region.results))

    def _used(self, user: Op | Region, values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple([self._made_for(value, Use(user, i)) for i, value in enumerate(values)])

    def _made_for(self, value: Value, client: _Client) -> Value:
        if value.op in self.copyable:
            return self.made[value, client if rank_of(value.type) else None]
        return self.made.get(value, value)

    def _copy(self, op: Op, client: _Client, regions: tuple[Region, ...]) -> Iterable[Op]:
        """One copy of an op, and of the sharding groups that its results are in."""
        kind = sdy.CONSTANT if op.kind is hlo.CONSTANT else op.kind
        attributes = op.attributes
        if kind is func.CALL and client is not None:
            attributes = {**attributes, "callee": self.symbols.add_copy(op["callee"])}
        operands = tuple([self._made_for(value, client) for value in op.operands])
        copy = remade(op, kind, operands, attributes, tuple(map(copied, regions)))
        yield copy
        for old, new in zip(op.results, copy.results, strict=True):
            self.made[old, client] = new
            for group in self.groups.get(old, ()):
                yield remade(group, group.kind, (new,), group.attributes)


def _broadcasts_scalar(op: Op) -> bool:
    return op.kind is hlo.BROADCAST_IN_DIM and not op.operands[0].shape


def merge_constants(module: Module) -> Module:
    """Merge equal constants, and equal broadcasts of a scalar, that are sharded alike.

    It works within each region, and neither merges calls nor looks through them.
    """
    edit = Edit()
    kept: dict[Value, Value] = {}
    for region in all_regions(module):
        seen: dict[Hashable, Op] = {}
        for op in region.ops:
            if op.kind in (sdy.CONSTANT, hlo.CONSTANT) or _broadcasts_scalar(op):
                operands = tuple([kept.get(value, value) for value in op.operands])
                first = seen.setdefault((operands, attribute_key(op.attributes), op.types), op)
                if first is not op:
                    kept[op.result] = first.result
                    edit.remove(op, first.results)
    return edit.apply(module)
