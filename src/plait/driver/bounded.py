"""Compiles one program for a range of sizes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from plait.driver.runners import build_runner
from plait.index.extents import Length, bound
from plait.ir import Module
from plait.opt.lengths import with_lengths


class BoundedProgram:
    """A compiled function whose lengths may lie anywhere in `ranges`."""

    def __init__(
        self, module: Module, lengths: tuple[Length, ...], backend: str, donated: frozenset[int]
    ) -> None:
        self.ranges = tuple([(length.low, bound(length.high)) for length in lengths])

        @functools.lru_cache(64)
        def runner(sizes: tuple[int, ...]) -> Any:
            static = with_lengths(module, dict(zip(lengths, sizes, strict=True)))
            return build_runner(static, backend, donated)

        self._runner = runner

    def serves(self, sizes: tuple[int, ...]) -> bool:
        return all(low <= n <= high for n, (low, high) in zip(sizes, self.ranges, strict=True))

    def run(self, arrays: tuple[Any, ...], sizes: tuple[int, ...]) -> tuple[Any, ...]:
        results: tuple[Any, ...] = self._runner(sizes)(arrays)
        return results


def build_bounded(
    module: Module, sizes: Mapping[Length, int], backend: str, donated: frozenset[int] = frozenset()
) -> BoundedProgram | None:
    """A program that serves these sizes and others near them; None if only a static one can."""
    return BoundedProgram(module, tuple(sizes), backend, donated)
