"""The pipeline passes, under the names that Shardy gives them."""

from __future__ import annotations

from collections.abc import Callable

from plait.distributed.mpmd import (
    cleanup,
    export,
    inference,
    merging,
    naming,
    pipelines,
    propagation,
    scheduling,
    splitting,
    unrolling,
)
from plait.ir import Module

# In the order that they run.
PIPELINES: dict[str, Callable[..., Module]] = {
    "mpmd-import-pipeline": pipelines.import_pipeline,
    "mpmd-optimize-pipeline": pipelines.optimize_pipeline,
    "mpmd-sharding-propagation-pipeline": propagation.propagate_shardings,
    "mpmd-export-pipeline": pipelines.export_pipeline,
}

PASSES: dict[str, Callable[..., Module]] = {
    **PIPELINES,
    # Import
    "mpmd-unroll-for-loops": unrolling.unroll_for_loops,
    "mpmd-call-inline": unrolling.inline_pipeline_calls,
    "mpmd-simplify-named-computations": pipelines.tidy,
    "mpmd-map-named-ops-to-mpmd-ops": naming.map_named_ops,
    "mpmd-introduce-transfers": inference.introduce_transfers,
    "mpmd-infer-mesh-pipeline": inference.infer_meshes,
    "mpmd-copy-constants": cleanup.copy_constants,
    "mpmd-merge-inferred-fragments": merging.merge_inferred_fragments,
    "mpmd-merge-user-fragments-into-scheduling-units": merging.merge_named_fragments,
    "mpmd-fragment-dedup": cleanup.deduplicate,
    "mpmd-fragment-dce": cleanup.remove_dead_work,
    # Optimize
    "mpmd-split-bwd-fragments": splitting.split_backward_fragments,
    "mpmd-pipeline-scheduler": scheduling.schedule_fragments,
    # Export
    "mpmd-uniquify-function-inputs-outputs": export.uniquify_results,
    "mpmd-lower-to-fragment-calls": export.lower_to_fragment_calls,
}
