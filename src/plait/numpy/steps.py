"""Steps that are written as IR. They need no array, so the array type can use them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.frontend.lazy.nodes import Spec, Step
from plait.frontend.lazy.recipes import step_from
from plait.ir import Value

Options = tuple[tuple[str, Any], ...]  # Keyword arguments, in a form that can be hashed.


def built_step(
    function: Callable[..., Value], specs: Sequence[Spec], options: dict[str, Any]
) -> Step:
    """The step that `function(builder, *values, **options)` builds for operands of these specs."""
    return step_from(build_step, function, tuple(options.items()), *specs)


def build_step(function: Callable[..., Value], options: Options, *specs: Spec) -> Step:
    """As `built_step`, but it always runs the function."""
    builder, types, named = TensorBuilder(), [spec.type for spec in specs], dict(options)
    return Step(builder.region(types, lambda *values: [function(builder, *values, **named)]))
