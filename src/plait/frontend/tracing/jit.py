"""`jit`: trace a function, and call the compiled program for as long as that trace holds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, update_wrapper
from operator import index
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.driver.families import Sharder
from plait.driver.shortcuts import Outcome, Shortcut
from plait.errors import PlaitTypeError
from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.graphs import joined_key, split_key
from plait.frontend.lazy.nodes import Spec
from plait.frontend.lazy.programs import backend_for, module_of
from plait.frontend.lazy.traces import current
from plait.frontend.lazy.traps import is_trapping, refuse_traps
from plait.frontend.tracing.compiled import (
    Compiled,
    PreparedTrace,
    is_ready,
    plan_writes,
    runner_value,
)
from plait.frontend.tracing.edits import Editing
from plait.frontend.tracing.manual_axes import manual_axes_key
from plait.frontend.tracing.modules import TracedModules
from plait.frontend.tracing.pickling import found_by_name, portable, twin_of
from plait.frontend.tracing.recordings import Recording, record_call
from plait.frontend.tracing.signatures import Invocation, Parameters
from plait.frontend.tracing.snapshots import Snapshot
from plait.frontend.tracing.trace import name_of
from plait.frontend.tracing.trees import flatten_with_orders, tree_map
from plait.frontend.tracing.writes import as_shared
from plait.ir import Module, Rebuilder, Region, Value
from plait.numpy.arrays import Array
from plait.numpy.conversion import is_labelled
from plait.numpy.data_types import PYTHON_SCALARS
from plait.numpy.evaluation import block
from plait.numpy.memory import value_of
from plait.numpy.operands import node_of, to_numpy
from plait.numpy.python_integers import TracedNumberError
from plait.recent import Recent

if TYPE_CHECKING:
    from plait.frontend.tracing.meshes import Mesh

_SIGNATURES_KEPT = 256
_TWIN = "._by_name"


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

    It writes to the arrays that the function writes to, and traces the function again when
    something that it reads from outside has changed.

    A static argument is an ordinary hashable Python value, and each new one traces the function
    again. A donated argument's memory may be reused for the results; the array cannot be used
    after the call. With no function, this gives a decorator.

    With `auto_shard`, the shardings that the function leaves open are chosen on that mesh, so
    that no device needs more than `memory`: bytes, or text such as "64MiB".
    """
    options = {name: value for name, value in locals().items() if name != "function"}
    chooser = None
    if auto_shard is not None or memory is not None:
        from plait.frontend.tracing.auto_sharding import sharding_chooser

        chooser = sharding_chooser(auto_shard, memory)

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise PlaitTypeError(f"jit needs a function, not a {type(function).__name__}")
        static, donated = (static_argnums, static_argnames), (donate_argnums, donate_argnames)
        return Jitted(function, Parameters(function, static, donated), chooser, options)

    return decorate if function is None else decorate(function)


class Jitted:
    """What `jit` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Parameters,
        chooser: Sharder | None,
        options: dict[str, Any],
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        self._parameters = parameters
        self._chooser = chooser
        self._options = options  # As `jit` was given them.
        self._recordings = Recent[Hashable, Recording](_SIGNATURES_KEPT)
        # Whatever the lengths: what the last trace read, and how many before it went out of date.
        self._latest = Recent[Hashable, tuple[Snapshot | None, int]](_SIGNATURES_KEPT)
        self._modules = TracedModules(_module_name(function), chooser)
        self._shortcuts = Recent[Hashable, Shortcut[PreparedTrace]](_SIGNATURES_KEPT)
        self._compiled = Recent[Hashable, Compiled](_SIGNATURES_KEPT)
        self._quick = Recent[Hashable, Compiled](_SIGNATURES_KEPT)  # By keys that cost less.
        self._quick_shortcuts = Recent[Hashable, Shortcut[PreparedTrace]](_SIGNATURES_KEPT)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if current.trace is not None or self._parameters.has_static or is_trapping():
            return self._call(arguments, keywords)
        key: list[Any] = []
        leaves: Sequence[Any] = arguments
        if keywords or (values := _ready_values(arguments, key)) is None:
            tree = (arguments, keywords) if keywords else arguments
            leaves, structure, orders = flatten_with_orders(tree)
            key = [structure, orders, bool(keywords)]
            if (values := _ready_values(leaves, key)) is None:
                return self._call(arguments, keywords)
        compiled = self._quick.get(tuple(key)) or self._resized(key, values)
        if compiled is not None and (compiled.holds is None or compiled.holds()):
            try:
                if compiled.is_pure:
                    return compiled.run(values)
                if not compiled.recording.is_misled_by(leaves):
                    del values  # Or no array would be the only one to see its memory.
                    return compiled.run_writing(leaves)
            except TracedNumberError as error:
                return self._call_again(
                    self._parameters.split(arguments, keywords), compiled, error
                )
        del values
        return self._call(arguments, keywords, tuple(key))

    def _resized(self, key: list[Any], values: list[Any]) -> Compiled | None:
        """The program for ready arguments that only have new lengths, if a formula gives it."""
        if shortcut := self._quick_shortcuts.get(_without_lengths(key, len(values))):
            extents = [extent for value in values for extent in value.shape]
            if found := shortcut.find(extents):
                prepared, computed = found
                if prepared.recording.edits is None and prepared.is_current():
                    return self._quick.put(tuple(key), Compiled(prepared, *computed))
        return None

    def _call(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], quick_key: Hashable = None
    ) -> Any:
        call = self._parameters.split(arguments, keywords)
        leaves = call.leaves
        if any(map(is_labelled, set(map(type, leaves)))):
            return self._function(*arguments, **keywords)  # Only their own library knows labels.
        compiled = self._program_for(call, quick_key) if current.trace is None else None
        recording = compiled.recording if compiled else self._recording(call, call.specs())
        if is_trapping():
            refuse_traps(recording.traced.region)
        if not (compiled and compiled.is_pure) and recording.is_misled_by(leaves):
            return self._call_untraced(call, recording)
        if recording.edits and recording.edits.reaches(call.arguments, recording.seen):
            return self._call_untraced(call, recording)
        if compiled is None:
            result = recording.traced(leaves)
        else:
            try:
                if compiled.is_pure:
                    result = compiled.run([runner_value(x) for x in leaves])
                else:
                    result = compiled.run_writing(leaves)
            except TracedNumberError as error:
                return self._call_again(call, compiled, error)
        if recording.edits is None:
            return result
        specs = recording.traced.specs[len(recording.traced.specs) - len(result[1]) :]
        arrays = [_as_traced(x, spec.weak) for x, spec in zip(result[1], specs, strict=True)]
        recording.edits.apply(call.arguments, leaves, arrays)
        return result[0]

    def _call_again(self, call: Invocation, compiled: Compiled, error: TracedNumberError) -> Any:
        """Run the function untraced, since Python's numbers can do what traced ones could not.

        It is too late for that if the program has written to an array.
        """
        if compiled.changes_arrays:
            raise error
        result = self._call_untraced(call, compiled.recording)
        block(result)  # So that what fails again, such as a loop's state, raises here.
        return result

    def _call_untraced(self, call: Invocation, recording: Recording) -> Any:
        """Run the function on lazy arrays, which get any aliasing right by writing at once.

        A dict or a list that the function also sees from outside is passed as it is.
        """
        shared = [as_shared(x) for x in call.leaves]
        twins = dict(zip(map(id, call.leaves), shared, strict=True))
        arguments = tree_map(
            lambda x: twins.get(id(x), x), call.arguments, is_leaf=lambda x: id(x) in recording.seen
        )
        editing = Editing(arguments, shared)
        result = call.apply(self._function, arguments)
        edits, arrays = editing.edits()
        if edits is not None:
            edits.apply(call.arguments, call.leaves, arrays)
        return tree_map(lambda x: Array(node_of(x)), result)

    def _program_for(self, call: Invocation, quick_key: Hashable) -> Compiled:
        evaluate([x.node for x in call.leaves if type(x) is Array and x.loan is None])
        # Nothing can see a write to a donated array, unless that shares its memory.
        ended = frozenset([i for i in call.donated if _ends_if_donated(call.leaves[i])])
        specs = call.specs()
        # One choice of shardings serves every call, so results can be fed back as arguments.
        key = call.key([(x.type, x.weak) for x in specs] if self._chooser else specs), ended
        compiled = self._compiled.get(key)
        if compiled is None or (compiled.holds is not None and not compiled.holds()):
            compiled = self._compiled.put(key, self._compile(call, specs, ended, quick_key))
        if quick_key is not None and compiled.recording.edits is None:
            self._quick.put(quick_key, compiled)
        return compiled

    def _compile(
        self, call: Invocation, specs: Sequence[Spec], ended: frozenset[int], quick_key: Any
    ) -> Compiled:
        """The program for a new signature. If only lengths are new, nothing need be traced."""
        templates, numbers = split_key(specs)
        name = call.key(templates), ended, backend_for(specs)
        shortcut = self._shortcuts.get(name) or self._shortcuts.put(name, Shortcut())
        numbers = list(map(index, numbers))  # An array may have leaked from a symbolic trace.
        if found := shortcut.find(numbers):
            prepared, computed = found
            if prepared.is_current():
                return Compiled(prepared, *computed)
            shortcut.forget()

        def prepare(given: list[int]) -> Outcome[PreparedTrace]:
            return self._prepare(call, joined_key(templates, given), ended)

        prepared, computed = shortcut.learn(numbers, prepare)
        if prepared.recording.snapshot is None or prepared.family.is_distributed:
            self._shortcuts.pop(name, None)  # So it is next traced on plain numbers, and only once.
            shortcut.forget()
        elif quick_key is not None:
            self._quick_shortcuts.put(_without_lengths(quick_key, len(specs)), shortcut)
        return Compiled(prepared, *computed)

    def _prepare(
        self, call: Invocation, given: Sequence[Spec], ended: frozenset[int]
    ) -> Outcome[PreparedTrace]:
        """Trace the call. Also gives what `Compiled` needs to know of its lengths."""
        recording = self._recording(call, given)
        plan = plan_writes(recording, call, ended)
        evaluate(nodes := [x.node for x in recording.traced.captured])
        specs = (*given, *[node.spec for node in nodes])
        (family, reports), (numbers, bounds) = self._modules.find(
            recording.traced.tape, plan, specs
        )
        shapes = tuple([spec.shape for spec in recording.traced.specs])
        return PreparedTrace(recording, plan, reports, family), (numbers, shapes, bounds)

    def _recording(self, call: Invocation, specs: Sequence[Spec]) -> Recording:
        key = call.key(specs), manual_axes_key()
        if (recording := self._recordings.get(key)) is None or not recording.holds():
            name = call.key([spec.template for spec in specs]), manual_axes_key()
            latest, stale = self._latest.get(name, (None, -1))
            stale += latest is None or not latest.holds()
            names = self._parameters.leaf_names(call)
            is_plain = current.trace is None and not any(spec.is_symbolic for spec in specs)
            is_repeat = is_plain and latest is not None
            recording = record_call(self._function, call, specs, names, stale, is_repeat)
            self._latest.put(name, (recording.snapshot, stale))
            if recording.snapshot is not None:
                self._recordings.put(key, recording)
        return recording

    def lower(self, /, *arguments: Any, **keywords: Any) -> Module:
        """The function's StableHLO. Only the shapes and dtypes of array arguments matter.

        After the function's own results come the new values of the arrays that it writes to.
        """
        call = self._parameters.split(arguments, keywords)
        traced = self._recording(call, call.specs()).traced
        builder = TensorBuilder()
        own = [Value(v.type, v.name) for v in traced.region.arguments[: len(call.leaves)]]
        constants = [builder.constant(value_of(x.node).copy()) for x in traced.captured]
        results = Rebuilder(builder).inline(traced.region, [*own, *constants])
        module = module_of(Region(own, builder.ops, results), call.specs(), self._modules.name)
        return self._chooser(module) if self._chooser else module

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle the function and the options. Programs are compiled again where needed."""
        is_decorated = found_by_name(self._function) is self
        if is_decorated and not isinstance(self._function, FunctionType):
            return self._function.__qualname__
        return _unpickled, (
            self._by_name if is_decorated else portable(self._function),
            self._options,
        )

    @cached_property
    def _by_name(self) -> Callable[..., Any]:
        """A twin of the function that `pickle` can look up, now that its own name means this."""
        return twin_of(self._function, _TWIN)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<plait.jit of {name_of(self._function)}>"


def _module_name(function: Callable[..., Any]) -> str:
    return "jit_" + "".join(
        c for c in name_of(function) if c.isascii() and (c.isalnum() or c == "_")
    )


def _unpickled(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """The jitted function again. An imported module's own is used, so as to keep its programs."""
    found = found_by_name(function, _TWIN)
    is_ours = isinstance(found, Jitted) and vars(found).get("_by_name") is function
    return found if is_ours else jit(function, **options)


def _ends_if_donated(leaf: Any) -> bool:
    return type(leaf) is Array and leaf.own_node is not None


def _as_traced(x: Array, is_weak: bool) -> Any:
    """The array, or a Python number if it was computed from Python's numbers alone."""
    return x.item() if is_weak and current.trace is None else x


def _without_lengths(key: Sequence[Any], count: int) -> Hashable:
    """A key to which `_ready_values` has added so many leaves, with only ranks for their shapes."""
    templates = list(key)
    for n in range(len(key) - count, len(key)):
        if type(entry := key[n]) is Spec:
            templates[n] = entry.template
        elif type(entry[0]) is tuple:
            templates[n] = len(entry[0]), entry[1]
    return tuple(templates)


def _ready_values(leaves: Iterable[Any], key: list[Any]) -> list[Any] | None:
    """The leaves' values, if a runner can take them all as they are. Their types extend `key`."""
    values = []
    for x in leaves:
        if type(x) is Array and (node := x.own_node) and node.value is not None:
            values.append(node.value)
            key.append(node.spec if node.spec.shape else (node.spec, x.is_declared))
        elif is_ready(x):
            values.append(x)
            key.append((x.shape, x.dtype))
        elif spec := PYTHON_SCALARS.get(type(x)):
            values.append(to_numpy(x, spec.dtype))
            key.append(spec)
        else:
            return None
    return values
