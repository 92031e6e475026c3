"""The record of each lift that was made or refused."""

from __future__ import annotations

from plait.errors import Location
from plait.opt.select_lifting.candidates import Candidate
from plait.records import record


@record
class Decision:
    select: str  # The name of its result, or of its op if that has none.
    location: Location | None
    op: str
    arms: int
    lifted: bool
    reason: str

    @staticmethod
    def about(candidate: Candidate, lifted: bool, reason: str) -> Decision:
        select, arms = candidate.select, len(candidate.alternatives)
        name = select.result.name or select.kind.name
        return Decision(name, select.location, candidate.model.kind.name, arms, lifted, reason)
