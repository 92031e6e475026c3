"""What devices send to each other, and warnings where that defeats the sharding."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from plait.dialects import mpmd
from plait.dialects import stablehlo as hlo
from plait.distributed.spmd.memory import bytes_of
from plait.distributed.spmd.report import Partition, Transfer
from plait.ir import Function, Type
from plait.report import schema
from plait.report.places import Places, op_name
from plait.report.values import sharding_text
from plait.report.wording import amount, short_type

_NAMES_NO_AXIS = re.compile(r"[\[\]{}, ]*")


def runs_inside(trips: Sequence[int | None], calls: int) -> int | None:
    """How often something runs inside loops with these trip counts, if all are known."""
    return None if None in trips else calls * math.prod(n or 0 for n in trips)


def collectives(
    parts: Partition, program: int, calls: int, places: Places
) -> Iterator[schema.Collective]:
    for transfer in parts.transfers:
        yield {
            "kind": transfer.kind.name.partition(".")[2],
            "bytes": transfer.sent,
            "runs": runs_inside([parts.trips[loop] for loop in transfer.loops], calls),
            "axes": list(transfer.axes),
            "type": str(transfer.tensor),
            "before": transfer.source,
            "after": transfer.target,
            "op": op_name(transfer.cause),
            "place": places.of(transfer.cause),
            "program": program,
            "gathers_whole": _gathers_whole(transfer),
        }


def _gathers_whole(transfer: Transfer) -> bool:
    """A gather that the user wrote has the same layout on both sides, and is not counted."""
    is_whole = bool(_NAMES_NO_AXIS.fullmatch(transfer.target))
    return transfer.kind is hlo.ALL_GATHER and is_whole and transfer.source != transfer.target


def warnings(parts: Partition, places: Places) -> Iterator[schema.Caution]:
    # One tensor may be gathered in several steps.
    gathers = [(t.cause, t.tensor, t.source) for t in parts.transfers if _gathers_whole(t)]
    for op, type, source in dict.fromkeys(gathers):
        tensor = f"{short_type(str(type))} ({amount(bytes_of(type), 'B')})"
        message = f"every device gathers the whole of a {tensor} from {source} for {op_name(op)}"
        yield {"message": message, "place": places.of(op)}
    for op, reason in parts.fallbacks:
        message = f"several devices repeat the same {op_name(op)}, because {reason}"
        yield {"message": message, "place": places.of(op)}


def transfers(pipeline: Function, places: Places) -> Iterator[schema.Collective]:
    """Those between a pipeline's meshes. Each microbatch's are the same, so they share rows."""
    ops = [op for op in pipeline.body.ops if op.kind is mpmd.TRANSFER]
    counts = Counter((op.operands[0].type, op.result.type, places.of(op)) for op in ops)
    for (source, target, place), count in counts.items():
        yield {
            "kind": "transfer",
            "bytes": tile_bytes(target),
            "runs": count,
            "axes": [],
            "type": str(target.plain),
            "before": _whereabouts(source),
            "after": _whereabouts(target),
            "op": "transfer",
            "place": place,
            "program": None,
            "gathers_whole": False,
        }


def tile_bytes(type: Type) -> int:
    """How much of a mesh tensor each device of its mesh holds."""
    assert isinstance(type, mpmd.MeshTensorType)
    return bytes_of(type.sharding.local_type(type.tensor) if type.sharding else type.tensor)


def _whereabouts(type: Type) -> str:
    assert isinstance(type, mpmd.MeshTensorType)
    return f"{type.mesh} {sharding_text(type.sharding)}" if type.sharding else type.mesh
