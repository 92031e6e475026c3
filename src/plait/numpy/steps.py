"""Steps that are written as IR. They need no array, so the array type can use them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.frontend.lazy.nodes import Spec, Step
from plait.frontend.lazy.recipes import step_from
from plait.ir import Value

Options = tuple[Any, ...]  # Keyword arguments as one flat tuple: their names, then their values.


def packed(options: dict[str, Any]) -> Options:
    return *options, *options.values()


def unpacked(options: Options) -> dict[str, Any]:
    count = len(options) // 2
    return dict(zip(options[:count], options[count:], strict=True))


def built_step(
    function: Callable[..., Value], specs: Sequence[Spec], options: dict[str, Any]
) -> Step:
    """The step that `function(builder, *values, **options)` builds for operands of these specs."""
    return step_from(build_step, function, packed(options), *specs)


def build_step(function: Callable[..., Value], options: Options, *specs: Spec) -> Step:
    """As `built_step`, but it always runs the function."""
    builder, types, named = TensorBuilder(), [spec.type for spec in specs], unpacked(options)
    return Step(builder.region(types, lambda *values: [function(builder, *values, **named)]))
