"""The sharding passes, under the names that Shardy gives them."""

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
    pipelines,
    propagation,
    reshards,
)
from plait.ir import Module

PASSES: dict[str, Callable[..., Module]] = {
    "sdy-propagation-pipeline": pipelines.propagation_pipeline,
    "sdy-import-pipeline": pipelines.import_pipeline,
    "sdy-export-pipeline": pipelines.export_pipeline,
    # Import
    "sdy-add-data-flow-edges": edges.add_data_flow_edges,
    "sdy-add-func-data-flow-edges": edges.add_func_data_flow_edges,
    "sdy-apply-sharding-constraints": constraints.apply_sharding_constraints,
    "sdy-constant-or-scalar-splitter": constants.split_constants,
    "sdy-flatten-call-graph": calls.flatten_call_graph,
    "sdy-import-func-calls": computations.import_func_calls,
    "sdy-lift-inlined-meshes": cleanup.lift_inlined_meshes,
    "sdy-manual-axes-cleanup": cleanup.manual_axes_cleanup,
    "sdy-pre-order-funcs": calls.pre_order_funcs,
    "sdy-propagate-sharding-from-func-to-call": calls.propagate_sharding_from_func_to_call,
    "sdy-remove-size-one-axes": cleanup.remove_size_one_axes,
    "sdy-sharding-group-import": groups.import_sharding_groups,
    # Propagation
    "sdy-aggressive-propagate": propagation.aggressive_propagate,
    "sdy-basic-propagate": propagation.basic_propagate,
    "sdy-op-priority-propagate": propagation.op_priority_propagate,
    "sdy-populate-op-sharding-rules": propagation.populate_op_sharding_rules,
    "sdy-user-priority-propagate": propagation.user_priority_propagate,
    # Export
    "sdy-close-shardings": cleanup.close_shardings,
    "sdy-constant-or-scalar-merger": constants.merge_constants,
    "sdy-drop-sharding-and-mesh": cleanup.drop_sharding_and_mesh,
    "sdy-drop-sharding-rules": propagation.drop_sharding_rules,
    "sdy-export-named-computations": computations.export_named_computations,
    "sdy-inline-meshes": cleanup.inline_meshes,
    "sdy-insert-explicit-reshards": reshards.insert_explicit_reshards,
    "sdy-insert-func-call-reshards": reshards.insert_func_call_reshards,
    "sdy-propagate-to-func-results": calls.propagate_to_func_results,
    "sdy-remove-sharding-groups": groups.remove_sharding_groups,
    "sdy-remove-sub-axes-in-input-output-shardings": cleanup.remove_sub_axes_at_boundary,
    "sdy-sharding-constraint-to-reshard": constraints.sharding_constraint_to_reshard,
    "sdy-sink-data-flow-edges": edges.sink_data_flow_edges,
    "sdy-sink-func-data-flow-edges": edges.sink_func_data_flow_edges,
    "sdy-unflatten-call-graph": calls.unflatten_call_graph,
    "sdy-update-non-divisible-input-output-shardings": cleanup.update_non_divisible_shardings,
}
