"""Shardy's four sequences of passes, which take named computations to scheduled calls."""

from __future__ import annotations

from plait.distributed.mpmd.cleanup import copy_constants, deduplicate, remove_dead_work
from plait.distributed.mpmd.export import lower_to_fragment_calls, uniquify_results
from plait.distributed.mpmd.fragments import is_pipeline
from plait.distributed.mpmd.inference import infer_meshes
from plait.distributed.mpmd.merging import merge_inferred_fragments, merge_named_fragments
from plait.distributed.mpmd.naming import map_named_ops
from plait.distributed.mpmd.scheduling import schedule_fragments, schedule_of
from plait.distributed.mpmd.splitting import split_backward_fragments
from plait.distributed.mpmd.unrolling import expand_microbatches
from plait.ir import Module
from plait.opt.inline import inline_calls


def tidy(module: Module) -> Module:
    """Remove duplicate and dead work."""
    return remove_dead_work(deduplicate(module))


def import_pipeline(
    module: Module, *, name_to_mesh_assignment: str | None = None, infer_transfers: bool = False
) -> Module:
    """Write out the microbatches, give everything a mesh, and merge fragments into units.

    It leaves only fragments and transfers in each function that has a topology.
    """
    module = inline_calls(expand_microbatches(inline_calls(module)))
    # Tidying comes first, or a value that a computation only passes on would visit its mesh.
    module = map_named_ops(tidy(module), assignment=name_to_mesh_assignment)
    module = infer_meshes(module, infer_transfers=infer_transfers)
    module = merge_inferred_fragments(tidy(copy_constants(module)))
    return tidy(merge_named_fragments(tidy(module)))


def optimize_pipeline(module: Module, *, pipeline_schedule: str | None = None) -> Module:
    """Schedule the fragments, first splitting the backward ones if the schedule needs that."""
    pipelines = filter(is_pipeline, module.functions.values())
    schedules = filter(None, [schedule_of(function, pipeline_schedule) for function in pipelines])
    if any(schedule.splits_backward for schedule in schedules):
        module = tidy(copy_constants(split_backward_fragments(module)))
    return schedule_fragments(module, must_happen_before=pipeline_schedule)


def export_pipeline(module: Module) -> Module:
    """Give each result a value of its own, merge what that adds, and lower fragments to calls."""
    # Nothing may tidy after this, since that would undo the copies.
    module = uniquify_results(tidy(module))
    return lower_to_fragment_calls(merge_inferred_fragments(module))
