"""Shardings chosen automatically, against those written by hand.

    python benchmarks/autosharding.py [MODEL ...] [--layers N ...] [--write FOLDER]

Each model loses its annotations, and gets its annotated version's peak memory as the limit.
"""

import argparse
import math
import time
from pathlib import Path

import plait
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.sharding.editing import Edit, ops_of
from plait.driver.memory import compiled_peak
from plait.driver.sharded import partition_with_report
from plait.opt.unroll import trip_count

# The search cannot foresee fusion, and for this it finds the written plan's equal only with room.
_ROOM = {"scan_layers": 1.1}


def limit_for(name, peak):
    return int(peak * _ROOM.get(name, 1))


def sent_and_peak(module):
    """The bytes that a device sends in one call, and the most that it holds."""
    parts = partition_with_report(module)
    trips = {loop.location: trip_count(loop) for loop in ops_of(module, hlo.WHILE)}
    sent = sum(
        transfer.sent * math.prod(trips[loop.location] for loop in transfer.loops)
        for transfer in parts.transfers
    )
    return round(sent), compiled_peak(module)


def without_annotations(module):
    edit = Edit()
    for op in ops_of(module, sdy.SHARDING_CONSTRAINT):
        edit.remove(op, op.operands)
    return plait.transform(edit.apply(module), "sdy-drop-sharding-and-mesh")


def resharded(annotated, memory):
    mesh = ",".join(f"{name}:{size}" for name, size in sdy.named_meshes(annotated)["mesh"].shape)
    request = f"auto-shard{{mesh={mesh} memory={memory}}}"
    return plait.transform(without_annotations(annotated), request)


def main():
    from sharded_models import MODELS, export, gpt_train

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--layers", type=int, nargs="+", default=[], help="deeper GPTs instead")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="keep the chosen modules")
    options = parser.parse_args()
    programs = {f"gpt_{n}_layers": gpt_train(tp="model", layers=n) for n in options.layers}
    programs = programs or {name: MODELS[name]() for name in options.models or MODELS}
    print("| model | ops | sent, by hand | sent, chosen | peak, by hand | peak, chosen | CPU s |")
    for name, program in programs.items():
        annotated = plait.parse(export(program))
        sent, peak = sent_and_peak(annotated)
        start = time.process_time()
        chosen = resharded(annotated, limit_for(name, peak))
        seconds = time.process_time() - start
        now_sent, now_peak = sent_and_peak(chosen)
        figures = sum(1 for _ in annotated.walk()), sent, now_sent, peak, now_peak
        print(f"| `{name}` | {' | '.join(f'{n:,}' for n in figures)} | {seconds:.1f} |", flush=True)
        if options.write:
            (options.write / f"{name}.mlir").write_text(str(chosen))


if __name__ == "__main__":
    main()
