"""Removes ops whose results nothing uses, and private functions that nothing calls."""

from __future__ import annotations

from plait.ir import Builder, Module, Op, Rebuilder, Region, Value


def remove_dead_code(module: Module) -> Module:
    """Remove unused ops that have no effects, and private functions that are never called."""
    pure = pure_functions(module)
    return remove_dead_functions(module.map_bodies(lambda body: without_dead_ops(body, pure)))


def pure_functions(module: Module) -> frozenset[str]:
    """The symbols that an op can name without gaining an effect."""
    pure = frozenset(module.symbols)
    if len(module.functions) == 1:  # Nothing calls it, so it need not be read.
        return pure
    while found := {
        name
        for name, function in module.functions.items()
        if name not in pure
        and not function.is_declaration
        and not any(op.has_effects(pure) for op in function.body.ops)
    }:
        pure |= found
    return pure


def without_dead_ops(region: Region, pure: frozenset[str] = frozenset()) -> Region:
    dead: set[Op] = set()
    _find_dead_ops(region, pure, set(), dead)
    if not dead:
        return region
    if dead <= set(region.ops):
        return Region(region.arguments, [op for op in region.ops if op not in dead], region.results)
    return _Sweeper(dead).region(region)


def _find_dead_ops(region: Region, pure: frozenset[str], live: set[Value], dead: set[Op]) -> None:
    live.update(region.results)
    for op in reversed(region.ops):
        if live.isdisjoint(op.results) and not op.has_effects(pure):
            dead.add(op)
            continue
        live.update(op.operands)
        for nested in op.regions:
            _find_dead_ops(nested, pure, live, dead)


class _Sweeper(Rebuilder[Builder]):
    def __init__(self, dead: set[Op]) -> None:
        super().__init__(Builder())
        self.dead = dead

    def visit(self, op: Op, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        return op.results if op in self.dead else tuple(self.keep(op, operands))


def remove_dead_functions(module: Module) -> Module:
    functions = module.functions
    reached = {name for name, f in functions.items() if f.visibility != "private"}
    reached |= {module.default_entry} & functions.keys()
    pending = list(reached)
    while pending and len(reached) < len(functions):
        for op in functions[pending.pop()].body.walk():
            found = {name for name in op.references() if name in functions} - reached
            reached |= found
            pending += found
    return module.with_functions(f for name, f in functions.items() if name in reached)
