"""The sequences of passes that take a module from a few annotations to a sharding for all."""

from __future__ import annotations

from collections.abc import Callable

from plait.distributed.sharding import (
    calls,
    cleanup,
    computations,
    constants,
    constraints,
    edges,
    groups,
)
from plait.distributed.sharding.causes import Provenance
from plait.distributed.sharding.propagation import PropagationOptions, drop_sharding_rules, solve
from plait.distributed.sharding.reshards import (
    insert_explicit_reshards,
    insert_func_call_reshards,
    remove_needless_collectives,
)
from plait.ir import Module
from plait.opt.dead_code import remove_dead_functions, without_dead_ops


def _run(module: Module, *passes: Callable[[Module], Module]) -> Module:
    for run in passes:
        module = run(module)
    return module


def import_pipeline(module: Module, *, dedup_functions_fully: bool = False) -> Module:
    """Prepare for propagation: name meshes, split constants and add data-flow edges."""
    module = _run(
        module,
        remove_dead_functions,
        cleanup.lift_inlined_meshes,
        cleanup.remove_size_one_axes,
        calls.propagate_sharding_from_func_to_call,
        constants.split_constants,
        remove_dead_functions,
        cleanup.manual_axes_cleanup,
        edges.add_data_flow_edges,
    )
    return _apply_annotations(module) if dedup_functions_fully else module


def _apply_annotations(module: Module) -> Module:
    return _run(module, constraints.apply_sharding_constraints, groups.import_sharding_groups)


def export_pipeline(
    module: Module,
    *,
    keep_sharding_rules: bool = False,
    avoid_export_for_partitioning: bool = False,
    update_non_divisible_input_output_shardings: bool = True,
) -> Module:
    """Prepare for partitioning: merge constants, close shardings and write reshards."""
    module = _run(module, constants.merge_constants, edges.sink_data_flow_edges)
    if not avoid_export_for_partitioning:
        module = _run(
            module, groups.remove_sharding_groups, constraints.sharding_constraint_to_reshard
        )
    if update_non_divisible_input_output_shardings:
        module = cleanup.update_non_divisible_shardings(module)
        module = cleanup.remove_sub_axes_at_boundary(module)
    module = cleanup.close_shardings(module)
    if not avoid_export_for_partitioning:
        module = remove_needless_collectives(insert_explicit_reshards(module))
        module = module.map_bodies(without_dead_ops)
    return module if keep_sharding_rules else drop_sharding_rules(module)


def trace_propagation(
    module: Module,
    *,
    dedup_functions_fully: bool = False,
    conservative_propagation: bool = False,
    allow_sideways: bool = False,
) -> Provenance:
    """The first half of the pipeline: each value's sharding, and why.

    The values are those of `.table.module`, where constants are split and calls expanded. They have
    the names and locations of the ones that they came from.
    """
    module = import_pipeline(module, dedup_functions_fully=dedup_functions_fully)
    if dedup_functions_fully:
        module = _run(module, edges.add_func_data_flow_edges, calls.pre_order_funcs)
    else:
        module = _run(module, computations.import_func_calls, _apply_annotations)
    return solve(
        module,
        PropagationOptions(conservative=conservative_propagation, allow_sideways=allow_sideways),
    )


def propagation_pipeline(
    module: Module,
    *,
    dedup_functions_fully: bool = False,
    conservative_propagation: bool = False,
    allow_sideways: bool = False,
    update_non_divisible_input_output_shardings: bool = True,
) -> Module:
    """Import, propagate by user and op priorities, and export.

    It leaves closed shardings (a value with none is replicated), `sdy.constant`, `sdy.reshard`,
    manual computations and collectives, and no other sdy op. Each call is sharded its own way,
    and equal copies of a function are shared again; `dedup-functions-fully` makes no copies.
    """
    provenance = trace_propagation(
        module,
        dedup_functions_fully=dedup_functions_fully,
        conservative_propagation=conservative_propagation,
        allow_sideways=allow_sideways,
    )
    module = provenance.table.written()
    if dedup_functions_fully:
        module = edges.sink_func_data_flow_edges(module)
    else:
        # Outlining comes before the export pipeline's merger, which works within each function.
        module = computations.export_named_computations(module)
    module = _run(
        module,
        calls.propagate_to_func_results,
        calls.unflatten_call_graph,
        remove_dead_functions,
        insert_func_call_reshards,
    )
    return export_pipeline(
        module,
        update_non_divisible_input_output_shardings=update_non_divisible_input_output_shardings,
    )
