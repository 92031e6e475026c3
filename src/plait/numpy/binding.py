"""How IR is applied to arrays. Everything in the namespace, and every transform, rests on this.

`bind` applies one op and `call` a whole region. `composite` and `built` make a function that is
turned into IR once for each signature, after which a call costs one lookup and one node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial, wraps
from typing import Any, ParamSpec

from plait.checks.ops import checks_in
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitError, PlaitValueError
from plait.frontend.lazy.nodes import Spec, Step
from plait.frontend.lazy.recipes import step_from
from plait.frontend.lazy.recording import record, record_all, shared_step
from plait.frontend.lazy.traces import Trace, current
from plait.ir import Attributes, Function, OpDef, Region, TensorType, Value
from plait.ir.attributes import NO_ATTRIBUTES, attribute_key
from plait.ir.equivalence import region_key
from plait.numpy.arrays import Array
from plait.numpy.operands import node_of
from plait.numpy.steps import Options, built_step, packed, unpacked

P = ParamSpec("P")


def bind(
    kind: OpDef,
    operands: Iterable[Any] = (),
    attributes: Attributes = NO_ATTRIBUTES,
    regions: Sequence[Region] = (),
    types: Iterable[TensorType] | None = None,
) -> list[Array]:
    """Apply any op to arrays, as `Builder.create` does to values. Its regions capture nothing."""
    nodes = tuple([node_of(operand) for operand in operands])
    if not attributes and not regions and types is None:
        step = _plain_step(kind, *[node.spec for node in nodes])
        return [Array(node) for node in record_all(step, nodes)]
    given = tuple([node.spec.type for node in nodes])
    declared = None if types is None else tuple(types)
    build = partial(_one_op, kind, given, attributes, regions, declared)
    if current.trace is None:
        bodies = tuple(map(region_key, regions))
        step = shared_step((kind, given, attribute_key(attributes), bodies, declared), build)
    else:
        step = Step(build())
    return [Array(node) for node in record_all(step, nodes)]


def _one_op(kind: OpDef, given: Iterable[TensorType], *details: Any) -> Region:
    builder = TensorBuilder()
    try:
        return builder.region(given, lambda *values: builder.create(kind, values, *details))
    except PlaitError as error:
        raise PlaitValueError(error.message) from None


def _build_plain_step(kind: OpDef, *specs: Spec) -> Step:
    return Step(_one_op(kind, [spec.type for spec in specs]))


_plain_step = lru_cache(maxsize=2048)(partial(step_from, _build_plain_step))


def apply(
    kind: OpDef, /, *operands: Any, type: TensorType | None = None, **attributes: Any
) -> Array:
    """`bind`, for an op with one result and no regions."""
    return bind(kind, operands, attributes, (), None if type is None else (type,))[0]


def call(body: Region | Function, operands: Iterable[Any]) -> list[Array]:
    """Apply a region that captures nothing. Its ops are inlined, so they fuse with the others."""
    region = body.body if isinstance(body, Function) else body
    nodes = tuple([node_of(operand) for operand in operands])
    given, wanted = tuple([node.spec.type for node in nodes]), region.type.arguments
    if given != wanted:
        raise PlaitValueError(
            f"a function of ({', '.join(map(str, wanted))}) "
            f"was called with ({', '.join(map(str, given))})"
        )
    if current.trace:
        step = Step(region)
    else:  # A pending graph's key needs equal steps to be one object. Errors name a check's line.
        places = tuple([check.location for check in checks_in(region)])
        step = shared_step((region_key(region), places), lambda: region)
    return [Array(node) for node in record_all(step, nodes)]


def composite(function: Callable[P, Array]) -> Callable[P, Array]:
    """Trace a function of arrays once for each signature.

    Positional arguments are arrays. Keyword arguments are static, and equal ones (1 and True are
    equal) must mean the same. The function may close over nothing but small constants.
    """
    return _recorder(function, traced_step)


def built(function: Callable[..., Value]) -> Callable[..., Array]:
    """As `composite`, for a function that takes a `TensorBuilder` and IR values."""
    return _recorder(function, built_step)


def traced_step(
    function: Callable[..., Array],
    specs: Sequence[Spec],
    options: dict[str, Any],
    weak: bool = False,
) -> Step:
    """The step that `function(*arrays, **options)` records for operands of these specs."""
    return step_from(trace_step, function, packed(options), weak, *specs)


def trace_step(function: Callable[..., Array], options: Options, weak: bool, *specs: Spec) -> Step:
    """As `traced_step`, but it always runs the function, which may be a new closure each time."""
    with Trace(function.__name__, bake=True, locate=False) as trace:
        result = function(*[Array(trace.argument(spec)) for spec in specs], **unpacked(options))
        body, captured = trace.region([result.node])
    assert not captured, f"{function.__name__} closes over an array"
    return Step(body, weak)


def _recorder(function: Callable[..., Any], make_step: Callable[..., Step]) -> Callable[..., Array]:
    @lru_cache(maxsize=512)
    def step_for(*specs: Spec, **options: Any) -> Step:
        return make_step(function, specs, options)

    @wraps(function)
    def recorder(*operands: Any, **options: Any) -> Array:
        if len(operands) == 1:  # As for most, and quicker so.
            node = node_of(operands[0])
            return Array(record(step_for(node.spec, **options), (node,)))
        nodes = tuple(map(node_of, operands))
        return Array(record(step_for(*[node.spec for node in nodes], **options), nodes))

    return recorder
