"""The nodes of a pending graph. A node stands for one value for ever; evaluation only finds it.

Specs and steps are shared through caches and compared by identity, which makes a graph's key cheap
to hash. If a cache drops one and makes it again, later lookups miss, but none goes wrong.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import is_regrouped
from plait.errors import Location, PlaitError, PlaitValueError
from plait.ir import Builder, Op, Rebuilder, Region, TensorType, Trait, Value
from plait.ir.symbolic import Symbolic, example
from plait.ir.types import element_of

# A graph's weight counts its ops, and the megabytes of the inputs that it keeps alive.
BYTES_PER_WEIGHT = 1 << 20
# A GPU is through a megabyte long before a graph has been weighed, so that is put off.
_GPU_BYTES_PER_WEIGHT = 16 << 20
UNKNOWABLE = math.inf  # The weight of whatever depends on a placeholder.

_MOST_BYTES = 1 << 62
_LEAST_SUMMARISED = 1 << 13  # Bytes.
_SUMMARY_SHARE = 64


class Template:
    """What a spec or a step is, but for its `numbers`. Equal ones make equal things."""

    __slots__ = ()

    def made(self, numbers: Iterator[int]) -> Any:
        """The thing of this template that has the next of these numbers."""
        raise NotImplementedError


class _SpecTemplate(Template):
    __slots__ = ("_others", "_rank", "element")

    def __init__(self, rank: int, dtype: np.dtype[Any], *others: Any) -> None:
        self._rank, self._others, self.element = rank, (dtype, *others), element_of(dtype)

    def made(self, numbers: Iterator[int]) -> Spec:
        dtype, weak, sharding, on_gpu = self._others
        shape = tuple(islice(numbers, self._rank))
        return spec_of(shape, dtype, weak, *([sharding, on_gpu] if sharding or on_gpu else []))


_spec_template = lru_cache(maxsize=1024)(_SpecTemplate)


class Spec:
    """An array's shape and dtype. A weak dtype gives way in promotion, as a Python scalar does.

    Only a value that is already spread over devices has a sharding, and only one that is
    already there is on the GPU. While a formula is derived, some extents are symbolic. `nbytes`
    and `weight` are those of the run at hand, so they must only decide when to evaluate.
    """

    __slots__ = (
        "_type", "dtype", "is_symbolic", "nbytes", "numbers", "on_gpu", "shape", "sharding", "size",
        "template", "weak", "weight",
    )  # fmt: skip

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        weak: bool,
        sharding: Hashable,
        on_gpu: bool,
    ) -> None:
        self.size = size = math.prod(shape)
        span = size or math.prod(filter(None, shape))
        if span * dtype.itemsize > _MOST_BYTES:
            raise PlaitValueError(f"an array of shape {shape} and dtype {dtype} is too big")
        self.shape = self.numbers = shape
        self.dtype = dtype
        self.weak = weak
        self.sharding = sharding
        self.on_gpu = on_gpu
        self.template = _spec_template(len(shape), dtype, weak, sharding, on_gpu)
        self._type: TensorType | None = None
        self.is_symbolic = isinstance(span, Symbolic)
        self.nbytes: int = (example(size) if self.is_symbolic else size) * dtype.itemsize
        self.weight = self.nbytes // (_GPU_BYTES_PER_WEIGHT if on_gpu else BYTES_PER_WEIGHT)

    @property
    def type(self) -> TensorType:
        """Its type in the IR, which a spec of a new length seldom needs."""
        if self._type is None:
            self._type = TensorType(self.shape, self.template.element)
        return self._type

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@lru_cache(maxsize=8192)
def spec_of(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    weak: bool,
    sharding: Hashable = None,
    on_gpu: bool = False,
    /,
) -> Spec:
    return Spec(shape, dtype, weak, sharding, on_gpu)


def spec_of_value(value: Any, weak: bool = False) -> Spec:
    if type(value) is np.ndarray:
        return spec_of(value.shape, value.dtype, weak)
    return spec_of(value.shape, value.dtype, weak, value.sharding, value.on_gpu)


def spec_of_type(type: TensorType, weak: bool = False) -> Spec:
    return spec_of(type.shape, type.element.dtype, weak)


class NodeOrigin:
    """What makes a pending node from its operands."""

    __slots__ = (
        "arity", "multiplies", "numbers", "rearranges", "regroups", "template", "watched", "weight",
    )  # fmt: skip

    def __init__(self, arity: int, weight: float, watched: bool = False) -> None:
        self.arity = arity
        self.weight = weight
        self.template: Template | None = None  # With one, it can be made again from other numbers.
        self.numbers: Sequence[int] = ()
        # Whether evaluation should consider storing such a node when it is not itself asked for.
        self.watched = watched
        self.regroups = False  # Whether it has a long sum. See `sums.py`.
        self.multiplies = False  # Whether its result is an elementwise product.
        self.rearranges = False  # Whether it only moves floats about, or repeats a constant one.

    def emit(self, builder: Builder, operands: Sequence[Any]) -> Any:
        """Add the IR, and give its value: a tuple of them where the node is a `Group`."""
        raise NotImplementedError


class Step(NodeOrigin):
    """A fragment of IR, built once and shared by every node that applies it to such operands."""

    __slots__ = ("_body", "dtypes", "may_contract", "specs", "summarised")

    def __init__(self, body: Region, weak: bool = False) -> None:
        work = sum(not _is_free(op) for op in body.walk())
        super().__init__(len(body.arguments), max(work, 1), watched=len(body.results) != 1)
        self._body: Region | None = body
        self.dtypes = tuple([x.tensor.element.dtype for x in body.arguments])  # Of the operands.
        self.specs = tuple([spec_of_type(result.tensor, weak) for result in body.results])
        given = max([example(value.tensor.nbytes) for value in body.arguments], default=0)
        self.summarised = _summarised_bytes(given, self.specs)
        self.regroups = any(map(is_regrouped, body.walk()))
        self.may_contract = self.regroups and any(map(contracts_given_terms, body.walk()))
        self.multiplies = any(result.made_by(hlo.MULTIPLY) for result in body.results)
        moves = all(_is_free(op) or op.kind is hlo.CONCATENATE for op in body.walk())
        self.rearranges = moves and all(x.tensor.element.is_inexact for x in body.results)
        self.watched |= self.regroups

    def resized(self, numbers: Sequence[int], shapes: Sequence[Any], given: int) -> Step:
        """This step for other numbers, which give its results' shapes and its largest operand."""
        first = self.specs[0]
        specs: tuple[Spec, ...] = (spec_of(shapes[0], first.dtype, first.weak),)
        if len(shapes) > 1:
            pairs = zip(shapes, self.specs, strict=True)
            specs = tuple([spec_of(shape, spec.dtype, spec.weak) for shape, spec in pairs])
        step = object.__new__(Step)
        step.arity, step.weight, step.dtypes = self.arity, self.weight, self.dtypes
        step.multiplies, step.rearranges = self.multiplies, self.rearranges
        step.regroups, step.may_contract = self.regroups, self.may_contract
        step.watched = self.regroups or len(specs) != 1
        step.template, step.numbers, step.specs, step._body = self.template, numbers, specs, None
        may_summarise = given >= _SUMMARY_SHARE * specs[0].nbytes or len(specs) > 1  # Few do.
        step.summarised = _summarised_bytes(given, specs) if may_summarise else 0
        return step

    @property
    def body(self) -> Region:
        """The IR. A resized step builds it only now."""
        if self._body is None:
            assert self.template is not None
            self._body = self.template.made(iter(self.numbers)).body
        return self._body

    def emit(self, builder: Builder, operands: Sequence[Any]) -> Any:
        results = _StepInliner(builder).inline(self.body, operands)
        return results[0] if len(results) == 1 else results


def _summarised_bytes(given: int, results: Sequence[Spec]) -> int:
    """The bytes of a step's largest operand, if a result is a small part of it. Otherwise 0."""
    if given >= _LEAST_SUMMARISED:
        for spec in results:
            if given >= _SUMMARY_SHARE * spec.nbytes:
                return given
    return 0


def contracts_given_terms(op: Op) -> bool:
    """Whether the op sums a step's operand, whose terms it leaves unrounded if a product."""
    if op.kind is not hlo.REDUCE or "contracts" in op.attributes:
        return False
    terms = op.operands[0]
    while terms.op is not None and Trait.VIEW in terms.op.kind.traits:
        terms = terms.op.operands[0]
    return terms.op is None


def _is_free(op: Op) -> bool:
    return Trait.VIEW in op.kind.traits or Trait.CONSTANT in op.kind.traits


class _StepInliner(Rebuilder[Builder]):
    """Gives the builder's present location to the ops that have none."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.location: Location | None = builder.location

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        regions = tuple([self.region(region) for region in op.regions])
        location, names = op.location or self.location, [result.name for result in op.results]
        copy = Op(op.kind, operands, op.types, op.attributes, regions, location, names)
        return self.builder.append(copy)


class GroupResult(NodeOrigin):
    """Takes one result of a `Group`."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        super().__init__(arity=1, weight=0)
        self.index = index

    def emit(self, builder: Builder, operands: Sequence[Any]) -> Any:
        return operands[0][self.index]


pick = cache(GroupResult)


class Placeholder(NodeOrigin):
    """Stands where there is no value: a traced argument, or an array that was donated."""

    __slots__ = ("error",)

    def __init__(self, error: Callable[[], PlaitError]) -> None:
        super().__init__(arity=0, weight=UNKNOWABLE)
        self.error = error  # Says why, to whoever asks for the value.

    def emit(self, builder: Builder, operands: Sequence[Any]) -> Any:
        raise self.error()


_GIVEN = NodeOrigin(arity=0, weight=0)
# The origin of a Python number that is an op's operand. Ops may share its node, yet each use is an
# input of its own, so that a graph's key does not depend on which numbers are equal.
NUMBER = NodeOrigin(arity=0, weight=0)


class Node:
    """A value: concrete once `value` is set, and until then `origin` applied to `operands`.

    A value is a C-contiguous NumPy array, or one that is sharded or on the GPU, with `shape`,
    `dtype`, `sharding`, `on_gpu` and `__array__`. A value that borrows another node's memory has
    that node as its operand.
    """

    __slots__ = ("__weakref__", "operands", "origin", "since", "spec", "value", "walked", "weight")

    def __init__(
        self,
        spec: Spec,
        value: Any,
        weight: float,
        origin: NodeOrigin = _GIVEN,
        operands: tuple[Node, ...] = (),
        since: float = 0,
    ) -> None:
        self.spec = spec
        self.value = value
        self.weight = weight  # Of its graph, or more.
        self.since = since  # When the oldest pending node of its graph was recorded.
        self.origin = origin
        self.operands = operands
        self.walked = False  # Whether an evaluation has computed it and thrown it away.

    @property
    def is_on_host(self) -> bool:
        return self.value is not None and not self.spec.on_gpu


class Group(Node):
    """A step with several results. It is computed once, for all of them that are still wanted."""

    __slots__ = ("picks",)
    picks: list[weakref.ref[Node]]


def concrete(value: Any, weak: bool = False) -> Node:
    spec = spec_of_value(value, weak)
    return Node(spec, value, spec.weight)


def placeholder(spec: Spec, error: Callable[[], PlaitError]) -> Node:
    return Node(spec, None, UNKNOWABLE, Placeholder(error))
