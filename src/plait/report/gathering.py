"""Takes a module along the route that compiling it would, and collects what each step says."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from plait.backend.codegen.object_code import compiling
from plait.backend.kernel.plan import Plan
from plait.dialects import mpmd
from plait.distributed.mpmd.donation import donated_operands
from plait.distributed.mpmd.fragments import call_signature, describe, reordered
from plait.distributed.mpmd.propagation import flattened
from plait.distributed.mpmd.timeline import PipelineTimeline, Span, simulate
from plait.distributed.spmd.memory import bytes_of, unfused_peak
from plait.distributed.spmd.program import all_shardings
from plait.driver import hardware
from plait.driver.cpu import plan_kernels
from plait.driver.devices import device_module
from plait.driver.memory import working_bytes
from plait.driver.pipelined import fragment_module, lowered
from plait.driver.runners import has_topology, mentions_a_mesh
from plait.driver.sharded import is_one_devices_work, partition_with_report
from plait.hardware.netlist import delay
from plait.ir import Module, Op, Region, Value
from plait.ir.liveness import live_bytes
from plait.report import communication, schema
from plait.report.communication import tile_bytes
from plait.report.kernels import Work, kernel_record, named_op, work_in
from plait.report.passes import PassLog
from plait.report.places import Places
from plait.report.timing import add_times
from plait.report.values import ValueTable

_LAST_BEFORE_PROPAGATION = "mpmd-optimize-pipeline"


def gather(
    module: Module, title: str, texts: Mapping[str, str], time: bool, stages: int | None
) -> schema.Report:
    """The report on a module's default entry, whose shapes are static."""
    gatherer = _Gatherer(module, title, texts)
    if module.syntax == "xls" or stages is not None:
        gatherer.add_hardware(module, stages or 0)
    elif has_topology(module):
        gatherer.add_pipeline(module)
    else:
        gatherer.add_whole(module)
    if time:
        add_times(gatherer.report["kernels"], gatherer.work)
    return gatherer.report


class _Footprint(NamedTuple):
    """What a program needs on each device."""

    program: int
    devices: int
    plan: Plan
    arguments: int  # Their bytes.
    unfused: int  # The peak without fusion, beside the arguments.


class _Gatherer:
    def __init__(self, module: Module, title: str, texts: Mapping[str, str]) -> None:
        self.work: list[Work] = []  # One for each of the report's kernels.
        self._passes = PassLog(module)
        self._places = Places(self._passes.records[0]["text"] or "", texts)
        self._values = ValueTable(self._places)
        self.report: schema.Report = {
            "version": schema.VERSION,
            "title": title,
            "programs": [],
            "places": self._places.records,
            "layouts": self._values.layouts,
            "values": self._values.records,
            "collectives": [],
            "warnings": [],
            "memory": [],
            "kernels": [],
            "pipeline": None,
            "hardware": None,
            "passes": self._passes.records,
        }

    def add_whole(self, module: Module) -> None:
        _, devices, plan, arguments, unfused = self._add_program(module, None, calls=1)
        self._add_memory("", devices, arguments, working_bytes(plan), unfused)

    def _add_program(self, module: Module, mesh: str | None, calls: int) -> _Footprint:
        """A function that runs on one mesh: the whole program, or a fragment on `mesh`."""
        report, program = self.report, len(self.report["programs"])
        report["programs"].append(module.entry().name + ("" if mesh is None else f"@{mesh}"))
        local, devices, is_split = module, 1, False
        if mentions_a_mesh(module):
            with self._passes.recording(program):
                parts = partition_with_report(module)
            local, devices = parts.module, parts.devices
            is_split = not is_one_devices_work(parts)
            report["collectives"] += communication.collectives(parts, program, calls, self._places)
            report["warnings"] += communication.warnings(parts, self._places)
        if is_split:
            self._values.add_sharded(module, program, is_fragment=mesh is not None)
        else:
            self._values.add_unsharded(module, program)
        with self._passes.recording(program), compiling:
            planned, plan = plan_kernels(device_module(parts) if is_split else local)
        work = list(work_in(plan, planned))
        self.work += work
        report["kernels"] += [kernel_record(w, program, calls, self._places) for w in work]
        arguments = sum(map(bytes_of, local.entry().type.arguments))
        return _Footprint(program, devices, plan, arguments, unfused_peak(local) - arguments)

    def _add_memory(
        self, mesh: str, devices: int, arguments: int, working: int, unfused: int
    ) -> None:
        self.report["memory"].append(
            {
                "mesh": mesh,
                "devices": devices,
                "argument_bytes": arguments,
                "peak_bytes": arguments + working,
                "unfused_peak_bytes": arguments + unfused,
            }
        )

    # Pipelines.

    def add_pipeline(self, module: Module) -> None:
        with self._passes.recording(None):
            module = lowered(module)
        if scheduled := self._passes.results.get(_LAST_BEFORE_PROPAGATION):
            self._add_values_across_fragments(scheduled)
        timeline = simulate(module)
        signatures = {call: call_signature(call) for call in timeline.fragments()}
        calls = Counter(signatures.values())
        examples = {key: call for call, key in signatures.items()}
        by_signature = {
            key: self._add_program(fragment_module(module, call), call["mesh_name"], calls[key])
            for key, call in examples.items()
        }
        footprints = {call: by_signature[key] for call, key in signatures.items()}
        self.report["collectives"] += communication.transfers(module.entry(), self._places)
        self.report["pipeline"] = _pipeline_record(timeline, footprints)
        for mesh in timeline.spans:
            self._add_mesh_memory(module, mesh, timeline, footprints)

    def _add_values_across_fragments(self, module: Module) -> None:
        """A fragment's own values lead only to its edge. These lead on, to the annotations."""
        flat, count = flattened(module), len(module.entry().body.results)
        if any(all_shardings(flat)):
            entry = flat.entry()
            body = Region(entry.body.arguments, entry.body.ops, entry.body.results[:count])
            flat = flat.with_functions([*flat.functions.values(), entry.with_body(body)])
            self._values.add_sharded(flat, len(self.report["programs"]))
            self.report["programs"].append(entry.name)

    def _add_mesh_memory(
        self,
        module: Module,
        mesh: str,
        timeline: PipelineTimeline,
        footprints: Mapping[Op, _Footprint],
    ) -> None:
        body = reordered(module.entry().body, timeline.fragments())
        own = {span.fragment: footprints[span.fragment] for span in timeline.spans[mesh]}

        def size(value: Value) -> int:
            is_here = isinstance(value.type, mpmd.MeshTensorType) and value.type.mesh == mesh
            return tile_bytes(value.type) if is_here else 0

        made, uses = [op.results for op in body.ops], [op.operands for op in body.ops]
        held = dict(zip(body.ops, live_bytes(made, uses, body.results, size), strict=True))

        def peak(needs: Mapping[Op, int]) -> int:
            """What a fragment needs takes the place of its results, which it includes."""
            during = {op: held[op] - sum(map(size, op.results)) + n for op, n in needs.items()}
            return max((held | during).values(), default=0)

        donated, plans = donated_operands(body), {x.program: x.plan for x in own.values()}
        need = functools.cache(lambda program, spare: working_bytes(plans[program], spare))
        working = peak({call: need(x.program, donated[call]) for call, x in own.items()})
        unfused = peak({call: footprint.unfused for call, footprint in own.items()})
        devices = mpmd.topology_of(module.entry()).mesh(mesh).size
        self._add_memory(mesh, devices, sum(map(size, body.arguments)), working, unfused)

    # Hardware.

    def add_hardware(self, module: Module, stages: int) -> None:
        with self._passes.recording(None):
            lifts, schedule = hardware.report(module, stages)
        self.report["hardware"] = {
            "stages": [
                {
                    "op_count": len(stage.ops),
                    "register_bits": stage.register_bits,
                    "delay": stage.delay,
                    "critical_path": list(map(self._gate, stage.critical_path)),
                }
                for stage in schedule
            ],
            "lifts": [
                {
                    "select": lift.select.removeprefix("bits."),
                    "op": lift.op.removeprefix("bits."),
                    "arms": lift.arms,
                    "lifted": lift.lifted,
                    "reason": lift.reason,
                    "place": self._places.at(lift.location),
                }
                for lift in lifts
            ],
        }

    def _gate(self, op: Op) -> schema.Gate:
        return {**named_op(op, self._places), "type": str(op.result.type), "delay": delay(op)}


def _pipeline_record(
    timeline: PipelineTimeline, footprints: Mapping[Op, _Footprint]
) -> schema.Pipeline:
    lanes: list[schema.Lane] = [
        {
            "mesh": mesh,
            "busy": timeline.busy(mesh),
            "idle": timeline.idle(mesh),
            "most_in_flight": timeline.most_in_flight(mesh),
            "spans": [_span_record(span, footprints[span.fragment].program) for span in spans],
        }
        for mesh, spans in timeline.spans.items()
    ]
    return {"length": timeline.length, "bubble": timeline.bubble, "lanes": lanes}


def _span_record(span: Span, program: int) -> schema.Span:
    return {
        "kind": span.unit.kind if span.unit else "",
        "microbatch": span.unit.microbatch if span.unit else None,
        "description": describe(span.fragment),
        "program": program,
        "start": span.start,
        "end": span.end,
    }
