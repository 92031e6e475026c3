"""The report as tables for a terminal."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from plait.errors import PlaitValueError
from plait.report import schema
from plait.report.wording import amount, duration, short_type

ROWS = 12

TEXT_WIDTH = 120
_TIMELINE_WIDTH = 64
_MOST_NAMED_OPS = 5
_NOT_WORTH_NAMING = ("constant", "broadcast_in_dim", "reshape")


def as_text(parts: Iterable[RenderableType]) -> str:
    output = io.StringIO()
    console = Console(file=output, width=TEXT_WIDTH, color_system=None, force_jupyter=False)
    for part in parts:
        console.print(part)
    return "\n".join(map(str.rstrip, output.getvalue().strip().split("\n")))


def tables(report: schema.Report, limit: int | None = ROWS) -> Iterator[RenderableType]:
    """Each table has its `limit` most important rows. Tables with no rows are left out."""
    for section in _SECTIONS:
        for title, headings, rows in section(report):
            if rows:
                yield _text(title, "bold")
                yield _table(headings, rows[:limit])
                left_out = len(rows) - len(rows[:limit])
                yield _text(f"  and {left_out} more\n" if left_out else "", "dim")


def _text(text: str, style: str = "") -> Text:
    """Names are the user's, so they are neither rich's markup nor the terminal's escapes."""
    shown = [c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text]
    return Text("".join(shown), style)


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    """A heading that starts with `>` is that of a column of numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, header_style="dim", collapse_padding=True)
    for heading in headings:
        is_number = heading.startswith(">")
        table.add_column(
            heading.lstrip(">"),
            justify="right" if is_number else "left",
            no_wrap=is_number,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*[_text(str(cell)) for cell in row])
    return table


Section = Iterator[tuple[str, Sequence[str], Sequence[Sequence[object]]]]


def _warnings(report: schema.Report) -> Section:
    rows = [(_where(report, w["place"]), w["message"]) for w in report["warnings"]]
    yield "Warnings", ("at", "warning"), rows


def _shardings(report: schema.Report) -> Section:
    values = report["values"]
    ends = [value for value in values if value["op"] in ("argument", "result")]
    rows = [
        (v["name"], short_type(v["type"]), _sharding(report, v), _annotations(report, v))
        for v in sorted(ends, key=lambda value: not value["causes"])
        if report["layouts"]
    ]
    yield "Arguments and results", ("value", "type", "sharding", "annotated on"), rows
    losses = [
        (v["name"], _sharding(report, v), _loss(report, loss), loss["reason"])
        for v in values
        for loss in v["lost"]
    ]
    yield "Conflicts", ("value", "sharding", "what lost", "why"), losses


def _collectives(report: schema.Report) -> Section:
    ordered = sorted(report["collectives"], key=_bytes_in_all, reverse=True)
    rows = [
        (
            c["kind"],
            amount(c["bytes"], "B"),
            _runs(c["runs"]),
            ", ".join(c["axes"]),
            short_type(c["type"]),
            f"{c['before']} → {c['after']}",
            f"{c['op']} {_where(report, c['place'])}",
        )
        for c in ordered
    ]
    title = f"Collectives: {amount(sum(map(_bytes_in_all, ordered)), 'B')} from each device"
    if report["pipeline"]:
        title = "Collectives, and transfers between meshes"
    yield title, ("kind", ">sent", ">runs", "axes", "tensor", "shardings", "for"), rows


def _bytes_in_all(step: schema.Collective | schema.Kernel) -> float:
    return step["bytes"] * (1 if step["runs"] is None else step["runs"])


def _memory(report: schema.Report) -> Section:
    rows = [
        (
            f"{m['devices']} of {m['mesh']}" if m["mesh"] else m["devices"],
            amount(m["argument_bytes"], "B"),
            amount(m["peak_bytes"], "B"),
            amount(m["unfused_peak_bytes"], "B"),
        )
        for m in report["memory"]
    ]
    yield "Memory per device", ("devices", ">arguments", ">peak", ">peak without fusion"), rows


def _kernels(report: schema.Report) -> Section:
    kernels = report["kernels"]
    ordered = sorted(enumerate(kernels), key=lambda item: _weight(item[1]), reverse=True)
    is_timed = any(kernel["time"] for kernel in kernels)
    rows = [
        (
            number,
            _fused(kernel),
            "; ".join(kernel["reasons"]),
            amount(kernel["bytes"], "B"),
            amount(kernel["flops"]),
            _runs(kernel["runs"]),
            *(_times(kernel["time"]) if is_timed else ()),
        )
        for number, kernel in ordered
    ]
    times = (">time", ">share", ">of limit") if is_timed else ()
    headings = ">#", "fuses", "stops because", ">bytes", ">flops", ">runs", *times
    yield f"Kernels: {len(kernels)}", headings, rows


def _weight(kernel: schema.Kernel) -> tuple[float, float]:
    return kernel["time"]["share"] if kernel["time"] else 0, _bytes_in_all(kernel)


def _fused(kernel: schema.Kernel) -> str:
    names = [op["op"] for op in kernel["ops"]]
    counts = Counter([name for name in names if name not in _NOT_WORTH_NAMING] or names)
    parts = [name if count == 1 else f"{count} {name}" for name, count in counts.items()]
    more = ["…"] if len(parts) > _MOST_NAMED_OPS else []
    return ", ".join(parts[:_MOST_NAMED_OPS] + more) or "a copy"


def _times(time: schema.Timing | None) -> tuple[str, str, str]:
    if time is None:
        return "", "", ""
    of_limit = time["limit_seconds"] / time["seconds"]
    return duration(time["seconds"]), f"{time['share']:.0%}", f"{of_limit:.0%}"


def _pipeline(report: schema.Report) -> Section:
    if (pipeline := report["pipeline"]) and (length := pipeline["length"]):
        rows = [
            (x["mesh"], _timeline(x, length), f"{x['idle'] / length:.0%}", x["most_in_flight"])
            for x in pipeline["lanes"]
        ]
        title = f"Pipeline: the bubble is {pipeline['bubble']:.1%} of the work"
        yield title, ("mesh", "timeline (· is idle)", ">idle", ">in flight"), rows


def _timeline(lane: schema.Lane, length: float) -> str:
    """Odd microbatches are in lower case, so that neighbours can be told apart."""
    cells = ["·"] * _TIMELINE_WIDTH
    for span in lane["spans"]:
        start, end = (round(t / length * _TIMELINE_WIDTH) for t in (span["start"], span["end"]))
        letter = span["kind"].lower() if (span["microbatch"] or 0) % 2 else span["kind"]
        cells[start:end] = (letter or "#") * (end - start)
    return "".join(cells)


def _hardware(report: schema.Report) -> Section:
    if hardware := report["hardware"]:
        stages = [
            (
                number,
                stage["op_count"],
                stage["register_bits"],
                f"{stage['delay']:g}",
                " → ".join(f"{gate['op']} {gate['delay']:g}" for gate in stage["critical_path"]),
            )
            for number, stage in enumerate(hardware["stages"])
        ]
        yield "Stages", (">stage", ">ops", ">register bits", ">delay", "critical path"), stages
        lifts = [
            (
                f"{lift['select']} {_where(report, lift['place'])}",
                f"{lift['op']} in {lift['arms']} arms",
                "lifted" if lift["lifted"] else "refused",
                lift["reason"],
            )
            for lift in hardware["lifts"]
        ]
        yield "Select lifting", ("select", "op", "decision", "why"), lifts


def _passes(report: schema.Report) -> Section:
    rows = [
        (p["name"], "" if p["program"] is None else report["programs"][p["program"]], p["op_count"])
        for p in report["passes"]
        if p["text"] is not None
    ]
    yield "Passes that changed the IR", ("pass", "program", ">ops"), rows


_SECTIONS = _warnings, _shardings, _collectives, _memory, _pipeline, _kernels, _hardware, _passes


def ir_after(report: schema.Report, name: str) -> str:
    """The IR after each run of a pass."""
    text, found = "", []
    for record in report["passes"]:
        text = record["text"] or text
        if record["name"] == name:
            found.append(text)
    if not found:
        names = ", ".join(dict.fromkeys(record["name"] for record in report["passes"]))
        raise PlaitValueError(f"no pass named {name!r} ran; these did: {names}")
    return "// -----\n".join(found)


def value_stories(report: schema.Report, name: str) -> Iterator[RenderableType]:
    """For each value with this name or from this line: the way back to the annotations."""
    found = [value for value in report["values"] if name in _names(report, value)]
    if not found:
        raise PlaitValueError(f"there is no value {name!r}; give a name such as %3, or FILE:LINE")
    for value in found:
        heading = f"{value['name']} = {value['op']} : {short_type(value['type'])}"
        program = f", in {report['programs'][value['program']]}" if report["pipeline"] else ""
        yield _text(f"{heading} is {_sharding(report, value)}{program}", "bold")
        for cause in value["causes"]:
            yield _text(f"  {cause['axis']} on dimension {cause['dimension']}")
            for holder, link in _chain(report, value, cause):
                yield from _quoted(report, _link(report, holder, link), link["place"])
        for loss in value["lost"]:
            yield _text(f"  lost: {_loss(report, loss)}: {loss['reason']}", "yellow")


def _names(report: schema.Report, value: schema.Value) -> list[str]:
    return [value["name"], value["name"].removeprefix("%"), _where(report, value["place"])]


def _chain(
    report: schema.Report, value: schema.Value, cause: schema.Cause
) -> Iterator[tuple[schema.Value, schema.Cause]]:
    """The values that an axis passed through, from this one back to the annotation."""
    seen = set()
    while id(cause) not in seen:
        seen.add(id(cause))
        yield value, cause
        if cause["source"] is not None and cause["source_cause"] is not None:
            value = report["values"][cause["source"]]
            cause = value["causes"][cause["source_cause"]]


def _link(report: schema.Report, holder: schema.Value, cause: schema.Cause) -> str:
    if cause["source"] is None:
        return f"{holder['name']} is annotated ({cause['op']})"
    source = report["values"][cause["source"]]
    return f"{holder['name']} has it from {source['name']}, through {cause['op']}"


def _quoted(report: schema.Report, text: str, place: int | None) -> Iterator[Text]:
    yield _text(f"    {text} {'' if place is None else 'at'} {_where(report, place)}".rstrip())
    if place is not None and (line := _users_line(report, place)["text"]):
        quote = _text(f"        {line}", "dim")
        quote.truncate(TEXT_WIDTH, overflow="ellipsis")
        yield quote


def _annotations(report: schema.Report, value: schema.Value) -> str:
    ends = [list(_chain(report, value, cause))[-1] for cause in value["causes"]]
    texts = [f"{end['name']} {_where(report, cause['place'])}".strip() for end, cause in ends]
    return ", ".join(dict.fromkeys(texts))


def _loss(report: schema.Report, loss: schema.Loss) -> str:
    source, where = report["values"][loss["source"]]["name"], _where(report, loss["place"])
    offer = f"{', '.join(loss['axes'])} on dimension {loss['dimension']}"
    return f"{offer}, from {source} through {loss['op']} {where}".rstrip()


def _sharding(report: schema.Report, value: schema.Value) -> str:
    layout = value["layout"]
    return "replicated" if layout is None else report["layouts"][layout]["sharding"]


def _users_line(report: schema.Report, place: int) -> schema.Place:
    """The line that the place's own line was generated from, if that is known."""
    origin = report["places"][place]["origin"]
    return report["places"][place if origin is None else origin]


def _where(report: schema.Report, place: int | None) -> str:
    if place is None:
        return ""
    line = _users_line(report, place)
    return f"{os.path.basename(line['file'])}:{line['line']}"


def _runs(runs: int | None) -> str:
    return "?" if runs is None else str(runs)
