"""The report, as it is written in JSON. docs/explain.md describes each field.

A field named `place`, `origin`, `layout` or `program` holds a position in the report's list of
those. Fields may be added within a version, but none is removed or changes its meaning.
"""

from __future__ import annotations

from typing import TypedDict

VERSION = 1


class Place(TypedDict):
    file: str
    line: int
    text: str
    origin: int | None


class Axis(TypedDict):
    name: str
    size: int


class Layout(TypedDict):
    sharding: str
    mesh: list[Axis]
    devices: list[int] | None
    shape: list[int]
    local_shape: list[int]
    tiles: list[list[list[int]]] | None


class Cause(TypedDict):
    axis: str
    dimension: int
    op: str
    place: int | None
    source: int | None
    source_cause: int | None


class Loss(TypedDict):
    axes: list[str]
    dimension: int
    op: str
    place: int | None
    source: int
    reason: str


class Value(TypedDict):
    name: str
    op: str
    type: str
    place: int | None
    program: int
    layout: int | None
    causes: list[Cause]
    lost: list[Loss]


class Collective(TypedDict):
    kind: str
    bytes: float
    runs: int | None
    axes: list[str]
    type: str
    before: str
    after: str
    op: str
    place: int | None
    program: int | None
    gathers_whole: bool


class Caution(TypedDict):
    message: str
    place: int | None


class Memory(TypedDict):
    mesh: str
    devices: int
    argument_bytes: int
    peak_bytes: int
    unfused_peak_bytes: int


class NamedOp(TypedDict):
    op: str
    name: str
    place: int | None


class Timing(TypedDict):
    seconds: float
    share: float
    limit_seconds: float


class Kernel(TypedDict):
    program: int
    is_library: bool
    ops: list[NamedOp]
    writes: list[str]
    reasons: list[str]
    bytes: int
    flops: int
    runs: int | None
    time: Timing | None


class Span(TypedDict):
    kind: str
    microbatch: int | None
    description: str
    program: int
    start: float
    end: float


class Lane(TypedDict):
    mesh: str
    busy: float
    idle: float
    most_in_flight: int
    spans: list[Span]


class Pipeline(TypedDict):
    length: float
    bubble: float
    lanes: list[Lane]


class Gate(NamedOp):
    type: str
    delay: float


class Stage(TypedDict):
    op_count: int
    register_bits: int
    delay: float
    critical_path: list[Gate]


class Lift(TypedDict):
    select: str
    op: str
    arms: int
    lifted: bool
    reason: str
    place: int | None


class Hardware(TypedDict):
    stages: list[Stage]
    lifts: list[Lift]


class Pass(TypedDict):
    name: str
    program: int | None
    op_count: int
    text: str | None


class Report(TypedDict):
    version: int
    title: str
    programs: list[str]
    places: list[Place]
    layouts: list[Layout]
    values: list[Value]
    collectives: list[Collective]
    warnings: list[Caution]
    memory: list[Memory]
    kernels: list[Kernel]
    pipeline: Pipeline | None
    hardware: Hardware | None
    passes: list[Pass]
