"""The call graph: its order, copies of functions, and the shardings at each call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from plait.dialects import func, sdy
from plait.dialects.sdy import Sharding
from plait.dialects.sdy.shardings import completed
from plait.distributed.sharding.editing import (
    HOLDERS,
    Edit,
    copied,
    ops_of,
    with_signature,
    without,
)
from plait.distributed.sharding.table import ShardingTable, write_results
from plait.errors import PlaitError
from plait.ir import Function, Module, Op, Region, SymbolRef, Value
from plait.ir.attributes import attribute_key

ORIGINAL_NAME = "sdy.original_func_name"  # On a copy of a function.
MAX_CALL_DEPTH = 100
MAX_EXPANDED_OPS = 1_000_000


def entry_functions(module: Module) -> list[Function]:
    """The functions whose results face the user: `main`, the only one, or the public ones."""
    functions = [f for f in module.functions.values() if not f.is_declaration]
    if len(functions) == 1:
        return functions
    public = [f for f in functions if f.visibility != "private"]
    return [f for f in functions if f.name == module.default_entry] or public


def calls_in(function: Function) -> list[Op]:
    return [op for op in function.body.walk() if op.kind is func.CALL]


def callees_first(module: Module) -> list[Function]:
    """The functions, each after all those that it calls."""
    ordered: dict[str, Function] = {}
    path: dict[str, Iterator[Op]] = {}
    for root in module.functions.values():
        if root.name not in ordered:
            path[root.name] = iter(calls_in(root))
        while path:
            name = next(reversed(path))
            call = next(path[name], None)
            if call is None:
                ordered[name] = module.functions[name]
                del path[name]
            elif (callee := call["callee"].name) in path:
                message = f"@{callee} calls itself; recursive functions cannot be sharded"
                raise PlaitError(message, call.location)
            elif callee not in ordered:
                path[callee] = iter(calls_in(module.functions[callee]))
    return list(ordered.values())


def expandable(module: Module) -> list[Function]:
    """`callees_first`, having checked that there is room for a copy of the callee at each call."""
    functions = callees_first(module)
    sizes: dict[str, int] = {}
    depths: dict[str, int] = {}
    for function in functions:
        ops = list(function.body.walk())
        callees = [op["callee"].name for op in ops if op.kind is func.CALL]
        size = sizes[function.name] = len(ops) + sum(sizes[name] for name in callees)
        depth = depths[function.name] = max((depths[name] + 1 for name in callees), default=0)
        if size > MAX_EXPANDED_OPS or depth > MAX_CALL_DEPTH:
            raise PlaitError(
                f"@{function.name} has {size} ops with its calls expanded, {depth} deep; sharding "
                f"takes at most {MAX_EXPANDED_OPS} ops and {MAX_CALL_DEPTH} levels",
                function.location,
            )
    return functions


def original_name(function: Function) -> str:
    name: str = function.attributes.get(ORIGINAL_NAME, function.name)
    return name


class Symbols:
    """A module's functions, to which more can be added under names that are free."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.functions = dict(module.functions)
        self._suffixes: Counter[str] = Counter()

    def add(self, function: Function) -> SymbolRef:
        name = function.name
        while name in self.functions or name in self.module.symbols:
            name = f"{function.name}_{self._suffixes[function.name]}"
            self._suffixes[function.name] += 1
        self.functions[name] = replace(function, name=name)
        return SymbolRef(name)

    def add_copy(self, callee: SymbolRef) -> SymbolRef:
        """Copy a function, and those that it calls."""
        function = self.functions[callee.name]
        if function.is_declaration:
            return callee
        attributes = {**function.attributes, ORIGINAL_NAME: original_name(function)}
        body = self.with_own_callees(copied(function.body))
        return self.add(replace(function, body=body, visibility="private", attributes=attributes))

    def with_own_callees(self, region: Region) -> Region:
        edit = Edit()
        for op in region.walk():
            if op.kind is func.CALL:
                edit.update(op, {"callee": self.add_copy(op["callee"])})
        return edit.apply_to(region)

    def finished(self) -> Module:
        return self.module.with_functions(self.functions.values())


def argument_shardings(function: Function) -> tuple[Sharding, ...]:
    """One for each argument, or nothing if none is split over a mesh."""
    arguments = function.body.arguments
    return _for_all([sdy.argument_sharding(function, i) for i in range(len(arguments))], arguments)


def returned_shardings(function: Function) -> tuple[Sharding, ...]:
    results = function.body.results
    return _for_all(
        [sdy.function_result_sharding(function, i) for i in range(len(results))], results
    )


def _for_all(shardings: list[Sharding | None], values: Iterable[Value]) -> tuple[Sharding, ...]:
    if all(sharding is None or sharding.mesh.is_maximal for sharding in shardings):
        return ()
    return completed(shardings, [value.type for value in values])


def pre_order_funcs(module: Module) -> Module:
    """Order the functions so that each comes before those that it calls."""
    return module.with_functions(reversed(callees_first(module)))


def propagate_sharding_from_func_to_call(module: Module) -> Module:
    """Give each call that has no shardings those of its callee's results."""
    edit = Edit()
    for call in ops_of(module, func.CALL):
        written = returned_shardings(module.functions[call["callee"].name])
        if written and not sdy.result_shardings(call):
            write_results(edit, call, written)
    return edit.apply(module)


def propagate_to_func_results(module: Module) -> Module:
    """Give the results of each function but `main` the shardings of the values that it returns."""
    entries = entry_functions(module)
    callees = [f for f in module.functions.values() if f not in entries and not f.is_declaration]
    table = ShardingTable(module.with_functions(callees))
    functions = dict(module.functions)
    for function in callees:
        results = {position: table[value] for position, value in enumerate(function.body.results)}
        functions[function.name] = with_signature(function, {}, results)
    return module.with_functions(functions.values())


def flatten_call_graph(module: Module) -> Module:
    """Copy functions until each is called once, so that each call can be sharded its own way."""
    symbols = Symbols(module)
    called: set[SymbolRef] = set()
    for function in expandable(module):
        edit = Edit()
        for call in calls_in(function):
            if call["callee"] in called:
                edit.update(call, {"callee": symbols.add_copy(call["callee"])})
            called.add(call["callee"])
        symbols.functions[function.name] = function.with_body(edit.apply_to(function.body))
    return symbols.finished()


def unflatten_call_graph(module: Module, *, dedup_functions_fully: bool = False) -> Module:
    """Let calls share one copy of a function where its arguments and results are sharded alike.

    With `dedup-functions-fully` they share one whatever its shardings: the most common.
    """
    calls = ops_of(module, func.CALL)
    families = _families(module) if calls else {}
    chosen: dict[Hashable, tuple[str, Hashable]] = {}
    counts: Counter[Hashable] = Counter()
    keys = []
    for call in calls:
        callee = module.functions[call["callee"].name]
        variant = families[callee.name], argument_shardings(callee), returned_shardings(callee)
        key = families[callee.name] if dedup_functions_fully else variant
        counts[variant] += 1
        if key not in chosen or counts[variant] > counts[chosen[key][1]]:
            chosen[key] = callee.name, variant
        keys.append(key)
    edit = Edit()
    for call, key in zip(calls, keys, strict=True):
        if chosen[key][0] != call["callee"].name:
            edit.update(call, {"callee": SymbolRef(chosen[key][0])})
    functions = module.functions.values()
    unmarked = [replace(f, attributes=without(f.attributes, ORIGINAL_NAME)) for f in functions]
    return edit.apply(module.with_functions(unmarked))


def _families(module: Module) -> dict[str, int]:
    """Numbers that are equal for copies of one function.

    A shared name is not proof enough: two named computations may have one name and two bodies.
    """
    families: dict[str, int] = {}
    numbers: dict[Hashable, int] = {}
    names = Counter(map(original_name, module.functions.values()))
    for function in callees_first(module):
        name = original_name(function)
        key = name, names[name] > 1 and _computation_key(function.body, {}, families)
        families[function.name] = numbers.setdefault(key, len(numbers))
    return families


def _computation_key(
    region: Region, numbers: dict[Value, int], families: dict[str, int]
) -> Hashable:
    """Equal for regions that compute the same values, however those are sharded."""
    steps: list[Hashable] = []
    numbers.update({argument: -len(numbers) - i - 1 for i, argument in enumerate(region.arguments)})
    for op in region.ops:
        operands = tuple([numbers[value] for value in op.operands])
        if op.kind in sdy.IDENTITIES:
            numbers[op.result] = operands[0]
        elif op.kind is not sdy.SHARDING_GROUP:
            attributes = without(op.attributes, *HOLDERS, sdy.SHARDING_RULE)
            if op.kind is func.CALL:
                attributes["callee"] = families[op["callee"].name]
            nested = tuple([_computation_key(r, numbers, families) for r in op.regions])
            steps.append((op.kind, operands, attribute_key(attributes), op.types, nested))
            numbers.update({result: len(numbers) + i for i, result in enumerate(op.results)})
    return region.type, tuple(steps), tuple([numbers[value] for value in region.results])
