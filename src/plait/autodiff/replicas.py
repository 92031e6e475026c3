"""Reverse mode inside `shard_map`, where a value that devices agree on is one value, not many.

Each device differentiates its own code, and the rules for collectives make that the derivative of
the sum of all devices' results with respect to this device's copy of an argument. Two corrections
turn it into JAX's derivative. The cotangent of a value with n equal copies is divided by n on its
way in, and summed over the copies on its way out. In between, each device holds a share of it.

Which values are copies is known only once the whole of `shard_map`'s function has been traced.
Until then markers stand for the corrections, and `frontend/tracing/variance.py` settles them.
"""

from __future__ import annotations

from collections.abc import Iterable

from plait.autodiff.dependence import call
from plait.autodiff.markers import COPIES, STOP_GRADIENT, TOTAL
from plait.autodiff.rulebook import Values
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import OpDef, Region, Value

Axes = tuple[str, ...]


def counting_copies_once(backward: Region, results: Values, primals: Values, axes: Axes) -> Region:
    """A pullback that takes and gives whole cotangents, from one that works on shares.

    `backward` takes the cotangents of `results` last, and gives those of `primals`. The new region
    first takes those results and primals, to see how they vary.
    """
    builder, known = TensorBuilder(), len(results) + len(primals)

    def pull(*values: Value) -> Iterable[Value]:
        first = len(values) - len(results)
        shares = [
            _share(builder, ct, x, axes) for ct, x in zip(values[first:], values, strict=False)
        ]
        pulled = call(builder, backward, [*values[known:first], *shares])
        pairs = zip(pulled, values[len(results) : known], strict=True)
        return [_total(builder, ct, x, axes) for ct, x in pairs]

    return builder.region([v.type for v in (*results, *primals, *backward.arguments)], pull)


def on_whole_cotangents(forward: Region, backward: Region, count: int, axes: Axes) -> list[Region]:
    """The rules of a `custom_vjp` with `count` results, made to see whole cotangents.

    They need not be linear, as when they clip. The results become residuals, to show how they vary.
    """
    builder, results = TensorBuilder(), forward.results[:count]
    given = len(backward.arguments) - count  # The operands and the residuals.

    def pull(*values: Value) -> Iterable[Value]:
        pairs = zip(values[given + count :], values[given : given + count], strict=True)
        totals = [_total(builder, ct, x, axes) for ct, x in pairs]
        pulled = call(builder, backward, [*values[:given], *totals])
        return [_share(builder, ct, x, axes) for ct, x in zip(pulled, values, strict=False)]

    return [
        Region(forward.arguments, forward.ops, [*forward.results, *results]),
        builder.region([v.type for v in (*backward.arguments, *results)], pull),
    ]


def _share(builder: TensorBuilder, cotangent: Value, primal: Value, axes: Axes) -> Value:
    """Along an axis where the cotangent varies, it is a share already."""
    if not cotangent.tensor.element.is_inexact:
        return cotangent
    copies = _marked(builder, COPIES, builder.scalar(1), [primal, cotangent], axes)
    copies = builder.convert(copies, cotangent.tensor.element)
    return builder.divide(cotangent, builder.broadcast(copies, cotangent.shape, ()))


def _total(builder: TensorBuilder, share: Value, primal: Value, axes: Axes) -> Value:
    is_inexact = share.tensor.element.is_inexact
    return _marked(builder, TOTAL, share, [primal], axes) if is_inexact else share


def _marked(builder: TensorBuilder, kind: OpDef, x: Value, others: Values, axes: Axes) -> Value:
    return builder.apply(kind, x, *[builder.apply(STOP_GRADIENT, v) for v in others], axes=axes)
