"""The table of ops in docs/stablehlo.md says what compiling an example of each op gives.

To rewrite the table, run `python -m text.test_op_table` in tests/.
"""

import re
from collections import defaultdict
from pathlib import Path

from support.op_examples import OPS, every_op, examples

from plait.backend.kernel.plan import Library
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.driver.cpu import plan_kernels
from plait.interp import can_evaluate
from plait.ir import Builder, Function, Rebuilder, Region
from plait.opt.static_forms import STATIC_FORMS

PAGE = Path(__file__).parents[2] / "docs" / "stablehlo.md"
TABLE = re.compile(r"(?<=<!-- ops -->\n).*(?=<!-- end of ops -->)", re.DOTALL)


def alone(op):
    """A module whose entry applies `op` to its arguments."""
    inputs = list(dict.fromkeys(op.inputs()))
    copier, region = Rebuilder(Builder()), Region(inputs, [op], op.results)
    body = copier.builder.region(region.type.arguments, lambda *xs: copier.inline(region, xs))
    return every_op().with_functions([Function("main", body), every_op().functions["twice"]])


def on_cpu(kind):
    if kind in STATIC_FORMS:
        return "as its static form"
    if {"replica_groups", "source_target_pairs"} & examples()[kind].attributes.keys():
        return "exchanged between devices"
    _, plan = plan_kernels(alone(examples()[kind]))
    return "library call" if any(isinstance(s, Library) for s in plan.steps) else "generated code"


def table():
    rows, refused = defaultdict(list), defaultdict(list)
    for name, kind in sorted(OPS.items(), key=lambda item: item[0].startswith("chlo")):
        if kind in hlo.UNRUNNABLE:
            refused[f"Read and printed, but not run: {hlo.UNRUNNABLE[kind]}"].append(name)
        else:
            rows[on_cpu(kind), "yes" if can_evaluate(kind) else "no"].append(name)
    for name, reason in (hlo.REFUSED | chlo.REFUSED).items():
        refused[f"Not read: {reason}"].append(name)
    lines = ["| ops | `cpu` | `interpreter` |", "| --- | --- | --- |"]
    lines += [
        f"| {listed(names)} | {cpu} | {runs} |" for (cpu, runs), names in sorted(rows.items())
    ]
    lines += ["", "| refused | why |", "| --- | --- |"]
    lines += [f"| {listed(names)} | {reason}. |" for reason, names in refused.items()]
    return "\n".join([*lines, ""])


def listed(names):
    short = [name.removeprefix("stablehlo.") for name in names]
    return ", ".join(f"`{name}`" for name in sorted(short, key=lambda name: ("." in name, name)))


def test_the_table_of_ops_is_up_to_date():
    assert TABLE.search(PAGE.read_text())[0] == table()


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text()))
