"""Local changes to a module, gathered first and then made in one sweep.

The sharding passes change attributes and thread identity ops in and out. They never fold or share
ops: two equal constants may be about to get different shardings.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from plait.dialects import sdy
from plait.dialects.sdy import Sharding
from plait.errors import Location
from plait.ir import Attributes, Builder, Function, Module, Op, OpDef, Rebuilder, Region, Value

# The attributes that hold shardings.
HOLDERS = frozenset({sdy.SHARDING, "sharding", "out_sharding", "in_shardings", "out_shardings"})


class Use(NamedTuple):
    """An operand of an op, or a result of a region."""

    user: Op | Region
    position: int

    @property
    def value(self) -> Value:
        user = self.user
        return (user.operands if isinstance(user, Op) else user.results)[self.position]


class Wrapper(NamedTuple):
    """An op to insert, with one operand and a result of the same type."""

    kind: OpDef
    attributes: Attributes


_UseChange = tuple[int, Wrapper | Value]  # A position, and an op to insert or a value to use there.


class Edit:
    """Changes to make, all stated in terms of the old module's ops and values."""

    def __init__(self) -> None:
        self._changed: dict[Op, tuple[OpDef, Attributes]] = {}
        self._removed: dict[Op, Sequence[Value]] = {}
        self._after: defaultdict[Value, list[Wrapper]] = defaultdict(list)
        self._before: defaultdict[Op | Region, list[_UseChange]] = defaultdict(list)
        self._turns: dict[Value, int] = {}  # The order in which values were first wrapped.
        self._mapping: dict[Value, Value] = {}  # From old values to new, during the sweep.

    def attributes(self, op: Op) -> Attributes:
        """The op's attributes, with the changes so far."""
        return self._changed[op][1] if op in self._changed else op.attributes

    def change(self, op: Op, attributes: Attributes, kind: OpDef | None = None) -> None:
        self._changed[op] = kind or op.kind, attributes

    def update(self, op: Op, attributes: Attributes) -> None:
        self.change(op, {**self.attributes(op), **attributes})

    def drop(self, op: Op, attribute: str) -> None:
        self.change(op, without(self.attributes(op), attribute))

    def remove(self, op: Op, replacements: Sequence[Value] = ()) -> None:
        self._removed[op] = replacements

    def wrap(self, value: Value, wrapper: Wrapper) -> None:
        """Insert an op right after a value is defined. All its users get that op's result.

        Of values defined together, the one that is wrapped last has its ops first.
        """
        self._turns.setdefault(value, len(self._turns))
        self._after[value].append(wrapper)

    def wrap_use(self, use: Use, wrapper: Wrapper) -> None:
        """Insert an op for one use alone."""
        self._before[use.user].append((use.position, wrapper))

    def redirect(self, use: Use, value: Value) -> None:
        self._before[use.user].append((use.position, value))

    def apply(self, module: Module) -> Module:
        return module.map_bodies(self.apply_to)

    def apply_to(self, body: Region) -> Region:
        """Make the changes in a region that uses no value from outside."""
        is_empty = not (self._changed or self._removed or self._after or self._before)
        return body if is_empty else self._region(body)

    def _region(self, region: Region, location: Location | None = None) -> Region:
        ops: list[Op] = []
        mapping, changed, removed = self._mapping, self._changed, self._removed
        self._define(region.arguments, region.arguments, ops, location)
        for op in region.ops:
            if op in removed:
                replacements = [mapping.get(value, value) for value in removed[op]]
                self._define(op.results, replacements, ops, op.location)
                continue
            operands = self._used(op, op.operands, ops, op.location)
            regions = op.regions and tuple([self._region(r, op.location) for r in op.regions])
            new = op
            if op in changed or operands != op.operands or regions != op.regions:
                kind, attributes = changed.get(op) or (op.kind, op.attributes)
                new = remade(op, kind, operands, attributes, regions)
            ops.append(new)
            self._define(op.results, new.results, ops, op.location)
        results = self._used(region, region.results, ops, location)
        if tuple(ops) == region.ops and results == region.results:
            return region
        return Region(region.arguments, ops, results)

    def _define(
        self, old: Sequence[Value], new: Sequence[Value], ops: list[Op], location: Location | None
    ) -> None:
        mapping, after = self._mapping, self._after
        mapping.update(zip(old, new, strict=True))
        if after and not after.keys().isdisjoint(old):
            for value in sorted(after.keys() & old, key=self._turns.__getitem__, reverse=True):
                for wrapper in after[value]:
                    mapping[value] = _wrapped(mapping[value], wrapper, ops, location)

    def _used(
        self, user: Op | Region, old: tuple[Value, ...], ops: list[Op], location: Location | None
    ) -> tuple[Value, ...]:
        values = [self._mapping[value] for value in old]
        for position, change in self._before.get(user, ()):
            if isinstance(change, Value):
                values[position] = self._mapping[change]
            else:
                values[position] = _wrapped(values[position], change, ops, location)
        return tuple(values)


def _wrapped(value: Value, wrapper: Wrapper, ops: list[Op], location: Location | None) -> Value:
    op = Op(wrapper.kind, (value,), (value.type,), wrapper.attributes, (), location, (value.name,))
    ops.append(op)
    return op.result


def remade(
    op: Op,
    kind: OpDef,
    operands: tuple[Value, ...],
    attributes: Attributes,
    regions: tuple[Region, ...] = (),
) -> Op:
    """An op with the result types, names and location of `op`."""
    names = [result.name for result in op.results]
    return Op(kind, operands, op.types, attributes, regions, op.location, names)


def copied(region: Region) -> Region:
    """A copy that shares no value with the original, so that it can be sharded differently."""
    builder = Builder()
    arguments = [Value(argument.type, argument.name) for argument in region.arguments]
    results = Rebuilder(builder).inline(region, arguments)
    return Region(arguments, builder.ops, results)


def without(attributes: Attributes, *names: str) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}


def all_regions(module: Module) -> list[Region]:
    """Every region, each before those nested in it."""
    regions = [f.body for f in module.functions.values() if not f.is_declaration]
    for region in regions:
        regions += [nested for op in region.ops if op.regions for nested in op.regions]
    return regions


def ops_of(module: Module, *kinds: OpDef) -> list[Op]:
    """The ops of these kinds, in the order of the text."""
    return [op for op in module.walk() if op.kind in kinds]


def uses_of(module: Module, values: set[Value]) -> defaultdict[Value, list[Use]]:
    """Where each of these values is used."""
    uses = defaultdict(list)
    for region in all_regions(module):
        users: list[Op | Region] = [*region.ops, region]
        for user in users:
            used = user.operands if isinstance(user, Op) else user.results
            if not values.isdisjoint(used):
                for position, value in enumerate(used):
                    uses[value].append(Use(user, position))
    return uses


def with_signature(
    function: Function,
    arguments: Mapping[int, Sharding | None],
    results: Mapping[int, Sharding | None],
) -> Function:
    """The function with these shardings at these positions. None takes one away."""
    return replace(
        function,
        argument_attributes=_with_shardings(function.argument_attributes, arguments),
        result_attributes=_with_shardings(function.result_attributes, results),
    )


def _with_shardings(
    attributes: Mapping[int, Attributes], shardings: Mapping[int, Sharding | None]
) -> dict[int, Attributes]:
    changed = dict(attributes)
    for position, sharding in shardings.items():
        others = without(changed.get(position, {}), sdy.SHARDING)
        changed[position] = others | {sdy.SHARDING: sharding} if sharding else others
    return {position: kept for position, kept in sorted(changed.items()) if kept}


def map_signature(
    function: Function, change: Callable[[Sharding, Value], Sharding | None]
) -> Function:
    """Change the sharding of each argument and result that has one."""

    def changed(
        attributes: Mapping[int, Attributes], values: Sequence[Value]
    ) -> dict[int, Sharding | None]:
        return {
            position: change(found[sdy.SHARDING], values[position])
            for position, found in attributes.items()
            if sdy.SHARDING in found
        }

    arguments = changed(function.argument_attributes, function.body.arguments)
    results = changed(function.result_attributes, function.body.results)
    return with_signature(function, arguments, results)


def map_shardings(module: Module, change: Callable[[Sharding], Sharding]) -> Module:
    """Change every sharding, wherever it is written."""
    change_once = cache(change)
    module = module.with_functions(
        map_signature(function, lambda sharding, _: change_once(sharding))
        for function in module.functions.values()
    )
    edit = Edit()
    for op in module.walk():
        for name in HOLDERS.intersection(op.attributes):
            old = op.attributes[name]
            if isinstance(old, Sharding) and change_once(old) != old:
                edit.update(op, {name: change_once(old)})
            elif isinstance(old, tuple) and (new := sdy.PerValue(map(change_once, old))) != old:
                edit.update(op, {name: new})
    return edit.apply(module)
