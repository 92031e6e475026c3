"""The propagation passes. Each wraps the one before: basic, aggressive, op and user priorities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.sharding.causes import Provenance
from plait.distributed.sharding.editing import Edit
from plait.distributed.sharding.engine import Engine
from plait.distributed.sharding.flows import FLOWS, Flows
from plait.distributed.sharding.groups import join_groups, separate_conflicting_groups
from plait.distributed.sharding.priorities import OpPriority, user_priority_rounds
from plait.distributed.sharding.steps import StepFinder, result_steps
from plait.distributed.sharding.strategies import ConflictStrategy, aggressive, basic
from plait.distributed.sharding.table import ShardingTable
from plait.errors import PlaitError
from plait.ir import DYNAMIC, Module, Trait, TupleType
from plait.opt.dead_code import without_dead_ops

_STRATEGIES: dict[str, Sequence[ConflictStrategy]] = {
    "basic": (basic,),
    "aggressive": (aggressive,),
    "basic-then-aggressive": (basic, aggressive),
}


@dataclass(frozen=True, kw_only=True)
class PropagationOptions:
    """How to propagate. The defaults are the pipeline's."""

    strategy: str = "aggressive"
    op_priorities: bool = True
    user_priorities: bool = True
    conservative: bool = False
    allow_sideways: bool = False


def solve(module: Module, options: PropagationOptions, flows: Flows = FLOWS) -> Provenance:
    """Propagate, and give the new shardings with their causes, without writing them.

    Shardings cross an op with flows, or a call, only where it has data-flow edges. Ops whose
    results nothing uses are dropped first, so that they have no say.
    """
    if options.strategy not in _STRATEGIES:
        known = ", ".join(_STRATEGIES)
        raise PlaitError(
            f"there is no propagation strategy {options.strategy!r}; there are {known}"
        )
    module = separate_conflicting_groups(module, flows).map_bodies(without_dead_ops)
    table = ShardingTable(module, flows)
    _check_types(table)
    groups = join_groups(table)
    steps, at_results = StepFinder(table, options.conservative).steps(), list(result_steps(table))
    engine = Engine(
        table.shardings,
        steps,
        at_results,
        groups,
        conservative=options.conservative,
        allow_sideways=options.allow_sideways,
    )
    for _ in user_priority_rounds(table.shardings) if options.user_priorities else [0]:
        for stage in OpPriority if options.op_priorities else [OpPriority.ALL]:
            for strategy in _STRATEGIES[options.strategy]:
                engine.run(strategy, stage)
    return Provenance(table, steps + at_results, engine.history, groups)


def _check_types(table: ShardingTable) -> None:
    for op in table.ops:
        for result in op.results:
            if DYNAMIC in shape_of(result.type) or isinstance(result.type, TupleType):
                message = f"{op.kind}: shardings need tensors of known shape, not {result.type}"
                raise PlaitError(message, op.location)


def _propagate(module: Module, options: PropagationOptions, keep_sharding_rules: bool) -> Module:
    module = solve(module, options).table.written()
    if keep_sharding_rules:
        return populate_op_sharding_rules(module, conservative_propagation=options.conservative)
    return drop_sharding_rules(module)


def basic_propagate(
    module: Module,
    *,
    conservative_propagation: bool = False,
    keep_sharding_rules: bool = False,
    allow_sideways: bool = False,
) -> Module:
    """Propagate the axes that conflict with nothing, through every op in both directions."""
    options = PropagationOptions(
        strategy="basic",
        op_priorities=False,
        user_priorities=False,
        conservative=conservative_propagation,
        allow_sideways=allow_sideways,
    )
    return _propagate(module, options, keep_sharding_rules)


def aggressive_propagate(
    module: Module,
    *,
    propagation_strategy: str = "aggressive",
    conservative_propagation: bool = False,
    keep_sharding_rules: bool = False,
    allow_sideways: bool = False,
) -> Module:
    """Propagate shardings, and where two factors want one axis, give it to one of them."""
    options = PropagationOptions(
        strategy=propagation_strategy,
        op_priorities=False,
        user_priorities=False,
        conservative=conservative_propagation,
        allow_sideways=allow_sideways,
    )
    return _propagate(module, options, keep_sharding_rules)


def op_priority_propagate(
    module: Module,
    *,
    run_op_priority_propagation: bool = True,
    propagation_strategy: str = "aggressive",
    conservative_propagation: bool = False,
    keep_sharding_rules: bool = False,
    allow_sideways: bool = False,
) -> Module:
    """Propagate shardings through cheap ops first, such as elementwise ones, then through all."""
    options = PropagationOptions(
        strategy=propagation_strategy,
        op_priorities=run_op_priority_propagation,
        user_priorities=False,
        conservative=conservative_propagation,
        allow_sideways=allow_sideways,
    )
    return _propagate(module, options, keep_sharding_rules)


def user_priority_propagate(
    module: Module,
    *,
    run_op_priority_propagation: bool = True,
    propagation_strategy: str = "aggressive",
    conservative_propagation: bool = False,
    keep_sharding_rules: bool = False,
    allow_sideways: bool = False,
) -> Module:
    """Propagate the dimensions of priority `p0` everywhere, then those of `p1`, and so on."""
    options = PropagationOptions(
        strategy=propagation_strategy,
        op_priorities=run_op_priority_propagation,
        conservative=conservative_propagation,
        allow_sideways=allow_sideways,
    )
    return _propagate(module, options, keep_sharding_rules)


def populate_op_sharding_rules(module: Module, *, conservative_propagation: bool = False) -> Module:
    """Write each op's factor rule on it, as `sdy.sharding_rule`."""
    table, edit = ShardingTable(module), Edit()
    finder = StepFinder(table, conservative_propagation)
    # A reduce that applies one op is written without its body, which leaves no place for a rule.
    bodies = (op.regions[0].ops for op in table.ops if op.kind is hlo.REDUCE)
    applied = {
        ops[0] for ops in bodies if len(ops) == 1 and Trait.COMMUTATIVE in ops[0].kind.traits
    }
    for op in table.ops:
        if op not in applied and (rule := finder.rule(op)):
            edit.update(op, {sdy.SHARDING_RULE: rule})
    return edit.apply(module)


def drop_sharding_rules(module: Module) -> Module:
    """Remove the factor rules that are written on ops, except those marked `custom`."""
    edit = Edit()
    for op in module.walk():
        if sdy.SHARDING_RULE in op.attributes and not op[sdy.SHARDING_RULE].is_custom:
            edit.drop(op, sdy.SHARDING_RULE)
    return edit.apply(module)
