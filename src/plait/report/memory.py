"""The peak memory of steps that run one after another, such as pieces or fragments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from plait.ir import Value


class Use(NamedTuple):
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    extra_bytes: int  # What the step needs while it runs, beside those.


def peak_over(uses: Sequence[Use], results: Iterable[Value], size: Callable[[Value], int]) -> int:
    """Of what the steps make. Each value is freed after its last use, unless it is a result."""
    last_use = {value: n for n, use in enumerate(uses) for value in use.inputs}
    last_use |= dict.fromkeys(results, len(uses))
    freed = [0] * (len(uses) + 1)
    peak = held = 0
    for n, use in enumerate(uses):
        for value in use.outputs:
            held += size(value)
            freed[last_use.get(value, n)] += size(value)
        peak = max(peak, held + use.extra_bytes)
        held -= freed[n]
    return peak
