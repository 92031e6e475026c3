"""Finds the family and the numbers of a trace's module, if possible without building it.

A function that reads a length has to be traced again when that changes. Its tape then usually has
the same steps as before, with other numbers, and a formula takes those to the module's.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from plait.checks.failures import Reports
from plait.driver.families import Families, Family, Sharder
from plait.driver.shortcuts import Outcome, Shortcut
from plait.frontend.lazy.graphs import joined_key, split_key
from plait.frontend.lazy.nodes import Spec, Step
from plait.frontend.lazy.programs import backend_for, checked_module_of
from plait.frontend.lazy.tapes import Tape
from plait.frontend.tracing.compiled import WritePlan
from plait.recent import Recent

Found = tuple[Family, Reports]

_TAPES_KEPT = 64


class TracedModules:
    """The modules of one jitted function, which have this name."""

    def __init__(self, name: str, shard: Sharder | None) -> None:
        self.name = name
        self._families = Families(shard)
        self._shortcuts = Recent[Hashable, Shortcut[Found]](_TAPES_KEPT)

    def find(self, tape: Tape, plan: WritePlan, specs: Sequence[Spec]) -> Outcome[Found]:
        """The family and the reports; and then the module's numbers and the checks' bounds.

        `specs` are those of the tape's arguments, and say where each of them is.
        """
        backend = backend_for(specs)
        tape = tape._replace(results=tuple([tape.results[n] for n in plan.results]))

        def build(tape: Tape) -> Outcome[Found]:
            writes = [(n, i) for n, i in enumerate(plan.targets) if i < len(specs)]
            module, reports = checked_module_of(tape.region(), specs, self.name, writes)
            family, numbers = self._families.find(module, backend, plan.lent)
            return (family, reports), (numbers, reports.bounds())

        if any(map(_is_unique, tape.entries)):
            return build(tape)
        templates, numbers = split_key(tape.entries)
        places = tuple([spec.template for spec in specs])
        key = templates, tape.wiring, tape.results, plan.targets, plan.lent, places, backend
        shortcut = self._shortcuts.get(key) or self._shortcuts.put(key, Shortcut())

        def rebuild(given: list[int]) -> Outcome[Found]:
            entries = tape.entries if given is numbers else joined_key(templates, given)
            return build(tape._replace(entries=entries))

        return shortcut.find(numbers) or shortcut.learn(numbers, rebuild)


def _is_unique(entry: object) -> bool:
    """Whether no other trace can have the like: a transform's step, or anything symbolic."""
    if type(entry) is Step:
        return entry.template is None
    return type(entry) is Spec and entry.is_symbolic
