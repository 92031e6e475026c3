"""`jit`: trace a function once for each signature, and call the compiled program after that."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.driver.compiler import build_runner
from plait.errors import PlaitError, PlaitTypeError, PlaitValueError
from plait.ir import Module, Rebuilder, Region, Value
from plait.lazy.evaluation import evaluate
from plait.lazy.nodes import Node, Spec, concrete, placeholder, spec_of_type
from plait.lazy.programs import backend_for, checked_module_of, module_of
from plait.lazy.traces import current
from plait.numpy.arrays import Array
from plait.numpy.conversion import asarray, is_masked, node_of, to_numpy
from plait.numpy.data_types import PYTHON_SCALARS, dtype_of
from plait.numpy.memory import claim, value_of
from plait.tracing.manual_axes import manual_axes_key
from plait.tracing.signatures import Call, Parameters
from plait.tracing.trace import Traced, name_of, trace_leaves
from plait.tracing.trees import flatten_with_orders

if TYPE_CHECKING:
    from plait.tracing.meshes import Mesh

Chooser = Callable[[Module], Module]  # Gives a module the shardings that it lacks.

_SIGNATURES_KEPT = 256


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    auto_shard: Mesh | None = None,
    memory: str | int | None = None,
) -> Any:
    """Compile a function of arrays, or of nested tuples, lists and dicts of them.

    A static argument is an ordinary hashable Python value, and each new one traces the function
    again. A donated argument's memory may be reused for the results; the array cannot be used
    after the call. With no function, this gives a decorator.

    With `auto_shard`, the shardings that the function leaves open are chosen on that mesh, so
    that no device needs more than `memory`: bytes, or text such as "64MiB".
    """
    chooser = None
    if auto_shard is not None or memory is not None:
        from plait.tracing.auto_sharding import sharding_chooser

        chooser = sharding_chooser(auto_shard, memory)

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise PlaitTypeError(f"jit needs a function, not a {type(function).__name__}")
        static, donated = (static_argnums, static_argnames), (donate_argnums, donate_argnames)
        return Jitted(function, Parameters(function, static, donated), chooser)

    return decorate if function is None else decorate(function)


class Jitted:
    """What `jit` returns."""

    def __init__(
        self, function: Callable[..., Any], parameters: Parameters, chooser: Chooser | None = None
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        self._parameters = parameters
        self._chooser = chooser
        self._traced: dict[Hashable, Traced] = {}
        self._compiled: dict[Hashable, _Compiled] = {}
        self._quick: dict[Hashable, _Compiled] = {}  # The same programs, by keys that cost less.

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if current.trace is not None or not self._parameters.are_plain:
            return self._call(arguments, keywords)
        key: list[Any] = []
        if keywords or (values := _ready_values(arguments, key)) is None:
            tree = (arguments, keywords) if keywords else arguments
            leaves, structure, orders = flatten_with_orders(tree)
            key = [structure, orders, bool(keywords)]
            if (values := _ready_values(leaves, key)) is None:
                return self._call(arguments, keywords)
        if (compiled := self._quick.get(tuple(key))) is not None:
            return compiled.run(values)
        return self._call(arguments, keywords, tuple(key))

    def _call(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], quick_key: Hashable = None
    ) -> Any:
        call = self._parameters.split(arguments, keywords)
        if current.trace is not None:
            return self._trace(call)(call.leaves)
        evaluate([x.node for x in call.leaves if type(x) is Array])
        # One choice of shardings serves every call, so results can be fed back as arguments.
        key = call.key(with_shardings=self._chooser is None)
        if (compiled := self._compiled.get(key)) is None:
            compiled = _Compiled(self._trace(call), call, name_of(self._function), self._chooser)
            _remember(self._compiled, key, compiled)
        if quick_key is not None:
            _remember(self._quick, quick_key, compiled)
        if not call.donated:
            return compiled.run([runner_value(x) for x in call.leaves])
        return _run_donating(compiled, call)

    def _trace(self, call: Call) -> Traced:
        key = call.key(), manual_axes_key()
        if (traced := self._traced.get(key)) is None:
            name, names = name_of(self._function), self._parameters.leaf_names(call)
            traced = trace_leaves(call.binding(self._function), call.specs(), name, True, names)
            # What it takes from a trace around it will be different the next time.
            if not any(x.is_traced for x in traced.captured):
                _remember(self._traced, key, traced)
        return traced

    def lower(self, /, *arguments: Any, **keywords: Any) -> Module:
        """The function's StableHLO. Only the shapes and dtypes of array arguments matter."""
        call = self._parameters.split(arguments, keywords)
        traced = self._trace(call)
        builder = TensorBuilder()
        own = [Value(v.type, v.name) for v in traced.region.arguments[: len(call.leaves)]]
        constants = [builder.constant(value_of(x.node).copy()) for x in traced.captured]
        results = Rebuilder(builder).inline(traced.region, [*own, *constants])
        body = Region(own, builder.ops, results)
        module = module_of(body, call.specs(), _module_name(name_of(self._function)))
        return self._chooser(module) if self._chooser else module

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<plait.jit of {name_of(self._function)}>"


def _remember(cache: dict[Any, Any], key: Hashable, value: Any) -> None:
    cache[key] = value
    for oldest in list(cache)[:-_SIGNATURES_KEPT]:
        cache.pop(oldest, None)


def _module_name(function: str) -> str:
    return "jit_" + "".join(c for c in function if c.isascii() and (c.isalnum() or c == "_"))


class _Compiled:
    """The program for one signature. Arrays that the function closed over are its last inputs."""

    __slots__ = ("_captured", "_nodes", "_runner", "_specs", "_unflatten")

    def __init__(self, traced: Traced, call: Call, name: str, chooser: Chooser | None) -> None:
        # While it holds the nodes, no assignment can overwrite their values.
        self._nodes = nodes = [x.node for x in traced.captured]
        evaluate(nodes)
        specs = [*call.specs(), *[node.spec for node in nodes]]
        module, reports = checked_module_of(traced.region, specs, _module_name(name))
        module = chooser(module) if chooser else module
        self._runner = reports.raising(build_runner(module, backend_for(specs), call.donated))
        self._captured = tuple([node.value for node in nodes])
        self._specs = [spec_of_type(spec.type) for spec in traced.specs]
        self._unflatten = None if traced.structure.is_leaf() else traced.structure.unflatten

    def run(self, values: list[Any]) -> Any:
        results = self._runner((*values, *self._captured))
        if self._unflatten is None:
            return _wrapped(results[0], self._specs[0])
        return self._unflatten(map(_wrapped, results, self._specs))


def _wrapped(value: Any, spec: Spec) -> Array:
    return Array(Node(spec, value, spec.weight) if type(value) is np.ndarray else concrete(value))


def _ready_values(leaves: Iterable[Any], key: list[Any]) -> list[Any] | None:
    """The leaves' values, if a runner can take them all as they are. Their types extend `key`."""
    values = []
    for x in leaves:
        if type(x) is Array and (node := x.own_node) and node.value is not None:
            values.append(node.value)
            key.append(node.spec)
        elif (
            type(x) is np.ndarray and x.flags.c_contiguous and x.flags.aligned and x.dtype.isnative
        ):
            values.append(x)
            key.append((x.shape, x.dtype))
        elif spec := PYTHON_SCALARS.get(type(x)):
            values.append(to_numpy(x, spec.dtype))
            key.append(spec)
        else:
            return None
    return values


def runner_value(leaf: Any) -> Any:
    """What the runner is given for a leaf. A NumPy array is copied only if its layout needs it."""
    if isinstance(leaf, np.ndarray) and not is_masked(leaf):
        return np.require(leaf, dtype_of(leaf.dtype), ["C", "A", "E"])
    return node_of(leaf).value


def _run_donating(compiled: _Compiled, call: Call) -> Any:
    """Donated memory that something else can still see is copied first, so donation is safe."""
    # A view may borrow its base's memory, which `claim` can tell only while the view's node lives.
    kept = {
        i: Array(x.node) if type(x) is Array else x
        for i, x in enumerate(call.leaves)
        if i not in call.donated
    }
    values = [runner_value(kept[i]) if i in kept else None for i in range(len(call.leaves))]
    for i in call.donated:
        leaf = call.leaves[i]
        if type(leaf) is Array and leaf.spec.sharding:
            values[i] = leaf.node.value
        else:
            values[i] = claim(leaf if type(leaf) is Array else asarray(leaf))
    for i in call.donated:
        leaf = call.leaves[i]
        if type(leaf) is Array and leaf.as_view is None:
            leaf.own_node = placeholder(leaf.spec, _donation_error)
    return compiled.run(values)


def _donation_error() -> PlaitError:
    return PlaitValueError("this array was donated to a jit function, so it has no value any more")
