"""Steps that are written as IR. They need no array, so the array type can use them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.frontend.lazy.nodes import Spec, Step
from plait.ir import Value


def built_step(
    function: Callable[..., Value], specs: Sequence[Spec], options: dict[str, Any]
) -> Step:
    """The step that `function(builder, *values, **options)` builds for operands of these specs."""
    builder, types = TensorBuilder(), [spec.type for spec in specs]
    return Step(builder.region(types, lambda *values: [function(builder, *values, **options)]))
