"""Loops and branches on the values of arrays. Each traces its functions and builds one op.

A write to an operand reaches the caller's array, as it would in the Python that each stands for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from itertools import starmap
from typing import Any

from plait.autodiff import dependence
from plait.autodiff.stacks import counted_loop, empty_stack, read_row, write_row
from plait.checks.ops import CHECK
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import Spec
from plait.frontend.lazy.traces import current
from plait.frontend.tracing.arguments import Function, fits, shown, with_dtype
from plait.frontend.tracing.edits import Assignments
from plait.frontend.tracing.loop_writes import StateWrites
from plait.frontend.tracing.overlaps import refuse_overlaps
from plait.frontend.tracing.snapshots import refusing_effects
from plait.frontend.tracing.trace import (
    Traced,
    leaf_spec,
    name_of,
    row_spec,
    trace,
    unsupported_write,
)
from plait.frontend.tracing.trees import flatten, tree_map
from plait.frontend.tracing.writes import write_back
from plait.ir import Value
from plait.ir.symbolic import distinct
from plait.ir.types import I64
from plait.numpy import where
from plait.numpy.arguments import integer
from plait.numpy.arrays import Array
from plait.numpy.binding import call
from plait.numpy.checks import tracing_a_branch
from plait.numpy.conversion import as_array
from plait.numpy.python_integers import fit_check, fitting, narrowed, successor

Values = Sequence[Value]


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`. Only one of them runs."""
    if leaf_spec(pred).shape:
        raise PlaitTypeError(f"cond needs a scalar to test, not {shown(pred)}")
    assignments, arms = Assignments(), (true_fun, false_fun)
    traces = [_trace_branch(assignments.noting(arm), operands) for arm in arms]
    if not assignments.keys:
        return _branch(pred, operands, *traces)
    # Each arm must also give the members that only the other one changes.
    traces = [_trace_branch(assignments.reporting(arm), operands) for arm in arms]
    result, members = _branch(pred, operands, *traces)
    assignments.make(operands, members)
    return result


def _branch(pred: Any, operands: Sequence[Any], first: Traced, second: Traced) -> Any:
    specs = [b if fits(a, b) else a for a, b in zip(first.specs, second.specs, strict=False)]
    if first.structure != second.structure or not all(map(fits, second.specs, specs)):
        raise PlaitTypeError(
            "cond's branches must give the same types, "
            f"not {_results(first)} and {_results(second)}"
        )

    leaves = flatten(operands)[0]
    targets = {id(x): x for traced in (first, second) for x in traced.targets(leaves)}

    def build(
        builder: TensorBuilder, test: Values, given: Values, old: Values, *captures: Values
    ) -> Values:
        def arm(traced: Traced, captured: Values) -> Values:
            results = _inline(builder, traced, [*given, *captured], specs)
            last = dict(zip(targets, old, strict=True))
            last.update(zip(map(id, traced.targets(leaves)), results[len(specs) :], strict=True))
            return [*results[: len(specs)], *last.values()]

        arms = zip((first, second), captures, strict=True)
        regions = [builder.region((), partial(arm, *pair)) for pair in arms]
        return builder.create(hlo.IF, test, regions=regions)

    test = as_array(pred).astype(bool)
    results = _run(build, [test], leaves, [*targets.values()], first.captured, second.captured)
    for target, value in zip(targets.values(), results[len(specs) :], strict=True):
        write_back(target, value)
    return first.structure.unflatten(results[: len(specs)])


def _trace_branch(function: Function, operands: Sequence[Any]) -> Traced:
    with tracing_a_branch(), refusing_effects("cond", function, draws=True):
        traced = trace(function, *operands, writes=True)
    refuse_overlaps("cond", traced, flatten(operands)[0], function)
    return traced


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """`while cond_fun(value): value = body_fun(value)`, from `init_val`. Gives the last value."""
    assignments, paired = Assignments(), wraps(body_fun)(lambda value: (body_fun(value), None))
    body, state = _trace_body(assignments.noting_state(paired), init_val)
    leaves, structure = flatten(state)
    with refusing_effects("a loop", cond_fun, draws=False):
        test = trace(cond_fun, state)
    if not test.structure.is_leaf() or test.specs[0].shape or test.specs[0].dtype != bool:
        raise PlaitTypeError(
            f"{name_of(cond_fun)} must give a boolean scalar, not {_results(test)}"
        )
    specs, count = list(map(leaf_spec, leaves)), len(leaves)
    refuse_overlaps("a loop", body, leaves, body_fun, cond_fun)
    writes = StateWrites(body, leaves, name_of(body_fun))

    def build(
        builder: TensorBuilder, initial: Values, for_test: Values, for_body: Values
    ) -> Values:
        def step(*values: Value) -> Values:
            results = _inline(builder, body, [*values[:count], *for_body], specs)
            return [*results[:count], *[builder.add(trips, 1) for trips in values[count:]]]

        return builder.while_loop(
            [*initial, builder.scalar(0)] if writes.needs_trips else initial,
            lambda *values: _inline(builder, test, [*values[:count], *for_test], test.specs)[0],
            step,
        )

    def first_trip() -> list[Array]:
        is_entered, after = test(leaves), call(body.region, [*leaves, *body.captured])[count:]
        return [where(is_entered, *pair) for pair in zip(after, body.targets(leaves), strict=True)]

    results = _run(build, leaves, test.captured, body.captured)
    writes.make(results, results[count] if writes.needs_trips else None, first_trip)
    last = structure.unflatten(results[:count])
    assignments.make_as(init_val, last)
    return last


def fori_loop(
    lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: int | bool = 1
) -> Any:
    """`for i in range(lower, upper): value = body_fun(i, value)`, from `init_val`.

    Reverse mode needs bounds that are not traced. `unroll` is accepted and has no effect.
    """
    bounds = as_array(lower), as_array(upper)
    if any(bound.shape or not bound.spec.type.element.is_integer for bound in bounds):
        raise PlaitTypeError(f"fori_loop's bounds must be integer scalars, not {shown(bounds)}")
    start = with_dtype(bounds[0], (bounds[0] + bounds[1]).spec)
    bounds = start, fitting(bounds[1], start.dtype)  # Or the counter would wrap round.

    @wraps(body_fun)
    def step(state: tuple[Array, Any]) -> tuple[Array, Any]:
        return successor(state[0]), body_fun(*state)

    # Outside a trace nothing can differentiate it, and one program serves for all bounds.
    if current.trace is None or any(bound.is_traced for bound in bounds):
        return while_loop(lambda state: state[0] < bounds[1], step, (start, init_val))[1]
    trips = max(int(bounds[1]) - int(bounds[0]), 0)
    return scan(lambda state, _: (step(state), None), (start, init_val), length=trips)[0][1]


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """`for x in xs: carry, y = f(carry, x)`. Gives the last carry and the stacked `y`s.

    With `reverse` it goes from the last row to the first. `unroll` is accepted and has no effect.
    """
    stacks = flatten(xs)[0]
    trips = _common_length(stacks, length)
    assignments = Assignments()
    body, state = _trace_body(assignments.noting_state(f), init, tree_map(row_spec, xs))
    leaves = flatten(state)[0]
    count = len(leaves)
    specs = [*map(leaf_spec, leaves), *body.specs[count:]]
    refuse_overlaps("a loop", body, [*leaves, *stacks], f)
    writes = StateWrites(body, leaves, name_of(f))
    changed = [stacks[i - count] for i in body.written if i >= count]  # Row by row, like outputs.

    def build(builder: TensorBuilder, initial: Values, inputs: Values, captured: Values) -> Values:
        def step(index: Value, *values: Value) -> Values:
            index = builder.subtract(builder.scalar(trips - 1), index) if reverse else index
            rows = [read_row(builder, stack, index) for stack in inputs]
            results = _inline(builder, body, [*values[:count], *rows, *captured], specs)
            ys = [*results[count : len(specs)], *results[len(results) - len(changed) :]]
            outputs = zip(values[count:], ys, strict=True)
            return [*results[:count], *[write_row(builder, s, index, y) for s, y in outputs]]

        rows = [*specs[count:], *map(row_spec, changed)]
        outputs = [empty_stack(builder, spec.type, trips) for spec in rows]
        return counted_loop(builder, trips, [*initial, *outputs], step)

    def first_trip() -> list[Array]:
        rows = [as_array(stack)[-1 if reverse else 0] for stack in stacks]
        return call(body.region, [*leaves, *rows, *body.captured])[len(specs) :]

    results = _run(build, leaves, stacks, body.captured)
    if trips:
        writes.make(results, trips, first_trip)
    for stack, value in zip(changed, results[len(specs) :], strict=True):
        write_back(stack, value)
    carry, ys = body.structure.unflatten(results[: len(specs)])
    assignments.make_as(init, carry)
    return carry, ys


def _common_length(stacks: Sequence[Any], length: int | None) -> int:
    shapes = [leaf_spec(stack).shape for stack in stacks]
    if not all(shapes):
        raise PlaitValueError("scan cannot go along a scalar")
    given = [] if length is None else [integer(length, "scan's length")]
    lengths = distinct([*given, *[shape[0] for shape in shapes]])
    if not lengths:
        raise PlaitValueError("scan needs arrays to go along, or a length")
    if len(lengths) > 1 or min(lengths) < 0:
        raise PlaitValueError(f"scan needs one length, not {lengths}")
    return lengths.pop()


def _trace_body(body: Function, state: Any, *others: Any) -> tuple[Traced, Any]:
    """Trace a function that gives (its next state, anything), and give the first state too.

    A Python number in the first state takes the dtype that the body gives it, as in promotion.
    """
    with refusing_effects("a loop", body, draws=False):
        traced = trace(body, state, *others, writes=True)
    if traced.outside:
        raise unsupported_write(name_of(body), is_argument=False)
    if traced.structure.type not in (tuple, list) or traced.structure.num_children != 2:
        raise PlaitTypeError(f"{name_of(body)} must give (carry, output), not {_results(traced)}")
    leaves, structure = flatten(state)
    pairs = list(zip(map(leaf_spec, leaves), traced.specs, strict=False))
    if traced.structure.child(0) != structure or not all(
        fits(a, b) or fits(b, a) for a, b in pairs
    ):
        raise PlaitTypeError(
            f"{name_of(body)} must give the types that it takes, {shown(state)}, "
            f"not {_results(traced)[0]}"
        )
    if not any(starmap(_is_promoted, pairs)):
        return traced, state
    promoted = [
        narrowed(as_array(leaf), after.dtype) if _is_promoted(before, after) else leaf
        for leaf, (before, after) in zip(leaves, pairs, strict=True)
    ]
    return _trace_body(body, structure.unflatten(promoted), *others)


def _is_promoted(before: Spec, after: Spec) -> bool:
    is_unchanged = after.weak and after.dtype == before.dtype
    return before.weak and fits(before, after) and not is_unchanged


def _results(traced: Traced) -> Any:
    return traced.structure.unflatten(traced.specs)


def _inline(
    builder: TensorBuilder, traced: Traced, arguments: Values, specs: Sequence[Spec]
) -> Values:
    """Build a traced function's ops. Its weak results take the dtypes in `specs`."""
    results = dependence.call(builder, traced.region, arguments)
    own = [_converted(builder, v, spec) for v, spec in zip(results, specs, strict=False)]
    return [*own, *results[len(own) :]]


def _converted(builder: TensorBuilder, result: Value, spec: Spec) -> Value:
    if result.tensor.element is I64 and (check := fit_check(spec.dtype)):
        result = builder.apply(CHECK, result, result, check=check)
    return builder.convert(result, spec.type.element)


def _run(build: Callable[..., Iterable[Value]], *groups: Sequence[Any]) -> list[Array]:
    """Apply `build(builder, *groups)`, which works on IR values, to groups of arrays."""
    builder, operands = TensorBuilder(), [leaf for group in groups for leaf in group]

    def body(*values: Value) -> Iterable[Value]:
        remaining = iter(values)
        return build(builder, *[[next(remaining) for _ in group] for group in groups])

    return call(builder.region([leaf_spec(leaf).type for leaf in operands], body), operands)
