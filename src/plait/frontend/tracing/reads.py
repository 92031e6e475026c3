"""Finds what a function can read besides its arguments, without running it.

The search starts at the globals, cells and defaults that the function's code names. It goes on
into helpers, containers, and those attributes of any object that any code met so far names. So it
may find more than a call reads. It stays out of the code of libraries, so it takes all the
attributes of an object that such code computes from: a `UserDict`, a spline or a PyTorch layer.
"""

from __future__ import annotations

import array
import builtins
import gc
import io
import os
import random
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from types import FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from plait.frontend.tracing.names import ItemKey, Part, Use, Uses, names_in
from plait.numpy.arrays import Array

MISSING = object()

_OURS = frozenset(["numpy", "plait", "ml_dtypes", "optree"])
_LIBRARIES = frozenset(
    "IPython _pytest array_api_compat cupy h5py jax jaxlib joblib matplotlib numba pandas pytest "  # noqa: SIM905
    "rich scipy skimage sklearn sympy torch tqdm xarray".split()
)
_MODEL_LIBRARIES = frozenset(["scipy", "sklearn", "torch"])
_COLLECTION_MODULES = frozenset(["collections", "configparser", "os"])
_ATOMS = frozenset([bool, int, float, complex, str, bytes, range, type(None), np.ufunc])
# Where methods, partial functions, properties and decorators keep what they call.
_WRAPPED = (
    *("__wrapped__", "__func__", "__self__", "func", "args", "keywords"),
    *("fget", "pyfunc", "fwd", "bwd"),
)
_GENERATOR_MAKERS = frozenset(
    "default_rng RandomState SeedSequence MT19937 PCG64 PCG64DXSM Philox SFC64 "  # noqa: SIM905
    "Random SystemRandom urandom".split()
)
# Libraries' functions that may give something else each time: clocks, files and PyTorch's draws.
FETCHERS = frozenset(
    "time time_ns perf_counter perf_counter_ns monotonic monotonic_ns process_time now today "  # noqa: SIM905
    "open input read readline readlines read_text read_bytes read_csv load loadtxt genfromtxt "
    "fromfile loadmat imread rand randn randint randperm uuid4".split()
)
_COMPUTING = ("getattr", "vars", "asdict", "astuple")  # They read attributes that no code names.
_NOT_IMPLICIT = ("__repr__", "__str__", "__del__", "__getstate__", "__setstate__", "__reduce__")
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")  # An object is past these.
_WHOLE: set[Use] = {Part.WHOLE}
_RANDOM_MODULES = ("random", "numpy.random", "plait.numpy.random")


@dataclass
class Reads:
    # Each variable, attribute and item: a function that gives its present value, and that value.
    places: list[tuple[Callable[[], Any], Any]] = field(default_factory=list)
    containers: list[Any] = field(default_factory=list)  # Whose members are all wanted.
    sized: list[Any] = field(default_factory=list)  # Whose lengths are.
    arrays: list[Any] = field(default_factory=list)  # Of any library, whose elements are wanted.
    generators: list[Any] = field(default_factory=list)  # Of random numbers.
    seen: dict[int, Any] = field(default_factory=dict)  # Every container and object, by its id.
    calls_next: bool = False
    may_seed: bool = False  # Whether it may make a generator that the system seeds.
    may_fetch: bool = False  # Whether it names one of `FETCHERS`.
    advances: bool = False  # Whether it may take the next item of an iterator.


def find_reads(*roots: Any) -> Reads:
    """What can be read through the roots: a function, and any plain values that it is passed."""
    return _Search(roots).reads


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


@cache
def is_library(module: str | None) -> bool:
    package = _package(module)
    if package not in sys.stdlib_module_names:
        return package in _OURS or package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)  # A script may share its name.
    return file is None or file.startswith(os.path.dirname(os.__file__))


def _is_generator(value: Any) -> bool:
    kinds: tuple[type, ...] = (random.Random,)
    if module := sys.modules.get("numpy.random"):
        kinds += module.Generator, module.RandomState, module.BitGenerator, module.SeedSequence
    return isinstance(value, kinds)


def _is_array(value: Any) -> bool:
    kind = type(value)
    if kind in (array.array, bytearray, memoryview):
        return True
    is_mutable = hasattr(kind, "__setitem__") and _package(kind.__module__) not in ("jax", "jaxlib")
    return is_mutable and (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__"))


def _is_read_by_library(kind: type) -> bool:
    """Whether it has a library's methods, which are not searched, that compute from its state."""
    parents = [parent for parent in kind.__mro__ if is_library(parent.__module__)]
    return any(
        _package(parent.__module__) in _MODEL_LIBRARIES
        or (issubclass(parent, Collection) and _package(parent.__module__) in _COLLECTION_MODULES)
        for parent in parents
    )


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _in_environment(name: str) -> str | None:
    """An environment variable's value, interned so that equal values are one object."""
    return None if (value := os.environ.get(name)) is None else sys.intern(value)


class _Search:
    def __init__(self, roots: Sequence[Any]) -> None:
        self.reads = Reads()
        self._queue: deque[tuple[Any, Use]] = deque((root, Part.WHOLE) for root in roots)
        self._seen: dict[tuple[int, Use], Any] = {}  # Holding a value keeps its id its own.
        self._watched: set[tuple[int, Any]] = set()
        self._objects: list[Any] = []  # Those whose attributes may be read.
        self._attributes: Uses = {}
        self._globals: set[str] = set()
        self._uses_global_generators = False
        done = named = 0
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            # A name that is new may be that of an attribute of an object that is not.
            before, named = named, len(self._globals) + sum(map(len, self._attributes.values()))
            for each in self._objects[done if named == before else 0 :]:
                self._read_attributes(each)
            done = len(self._objects)
        self._add_global_generators()
        self.reads.may_fetch |= not FETCHERS.isdisjoint([*self._globals, *self._attributes])
        self.reads.calls_next = "next" in self._globals

    def _add(self, value: Any, uses: Iterable[Use] = _WHOLE) -> None:
        if type(value) not in _ATOMS and value is not MISSING:
            for use in uses:
                if (id(value), use) not in self._seen:
                    self._seen[id(value), use] = value
                    self._queue.append((value, use))

    def _read(self, holder: Any, name: Any, get: Callable[[], Any], uses: Iterable[Use]) -> None:
        """Note one place, unless it holds a library."""
        value = get()
        is_theirs = isinstance(value, ModuleType) and is_library(value.__name__)
        if not is_theirs and (id(holder), name) not in self._watched:
            self._watched.add((id(holder), name))
            self.reads.places.append((get, value))
        self._add(value, uses)

    def _read_item(self, mapping: Mapping[Any, Any], key: Any, uses: Iterable[Use]) -> None:
        self._read(mapping, key, partial(mapping.get, key, MISSING), uses)

    def _visit(self, value: Any, use: Use) -> None:
        if isinstance(value, FunctionType):
            self._visit_function(value, use)
        elif isinstance(value, ModuleType):
            self._visit_module(value)
        elif isinstance(value, (dict, list, tuple, set, deque)):
            self._visit_container(value, use)
        elif type(value) is Array or _is_array(value):
            self._visit_array(value, use)
        elif _is_generator(value):
            self._note(self.reads.generators, value)
        else:
            self._visit_object(value, use)

    def _note(self, found: list[Any], value: Any) -> None:
        if (id(found), id(value)) not in self._watched:
            self._watched.add((id(found), id(value)))
            found.append(value)

    def _visit_function(self, function: FunctionType, use: Use) -> None:
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_library(scope.get("__name__")):
            self._visit_library(function.__name__, scope.get("__name__"), use)
            if function.__module__ != "plait.numpy":  # It may wrap a user's function.
                for value in filter(callable, map(_contents, cells.values())):
                    self._add(value)
            self._add(vars(function).get("registry"))  # Of `functools.singledispatch`.
            return
        self._note(self._objects, function)
        # IPython's autoreload gives a function new code.
        self._read(function, "__code__", partial(getattr, function, "__code__"), ())
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):  # Without any, no call that works can come to use one.
                self._read(function, name, partial(getattr, function, name), _WHOLE)
        names = names_in(code)
        self._globals.update(names.globals)
        for name, uses in names.globals.items():
            if name in scope or not hasattr(builtins, name):
                self._read_item(scope, name, uses)
        for name in names.strings & scope.keys() if "globals" in names.globals else ():
            self._read_item(scope, name, _WHOLE)
        if not {"environ", "getenv"}.isdisjoint([*names.globals, *names.attributes]):
            for name in filter(str.isidentifier, names.strings):
                self._read(os.environ, name, partial(_in_environment, name), ())
        for name in cells.keys() & names.cells.keys():
            self._read(cells[name], None, partial(_contents, cells[name]), names.cells[name])
        for name, uses in names.attributes.items():
            self._attributes.setdefault(name, set()).update(uses)
        if not names.globals.keys().isdisjoint(("getattr", "setattr", "hasattr", "attrgetter")):
            for name in names.strings:
                self._attributes.setdefault(name, set()).add(Part.WHOLE)
        for name in names.imports:
            for module in (name, _package(name), f"{scope.get('__package__')}.{name}".rstrip(".")):
                self._add(sys.modules.get(module))

    def _visit_library(self, name: str, module: str | None, use: Use) -> None:
        """Note what a library's function may do: fetch, seed, or draw from NumPy's generator."""
        self.reads.may_fetch |= name in FETCHERS
        self.reads.may_seed |= name in _GENERATOR_MAKERS and use is not Part.SEEDED
        self._uses_global_generators |= module in _RANDOM_MODULES or _package(module) in _LIBRARIES

    def _visit_module(self, module: ModuleType) -> None:
        if is_library(module.__name__):
            self._visit_library("", module.__name__, Part.WHOLE)
        else:
            self._note(self._objects, module)

    def _visit_array(self, value: Any, use: Use) -> None:
        if use is not Part.LAYOUT:
            self._note(self.reads.arrays, value)
            for member in value.flat if type(value) is np.ndarray and value.dtype == "O" else ():
                self._add(member)
        if not is_library(type(value).__module__):
            self._note(self._objects, value)

    def _visit_container(self, container: Any, use: Use) -> None:
        kind = type(container)
        self.reads.seen[id(container)] = container
        if not is_library(kind.__module__):
            self._note(self._objects, container)
        if kind is dict and isinstance(use, ItemKey):
            self._read_item(container, use.value, _WHOLE)
        elif use is Part.LAYOUT and kind in (dict, list):
            self._note(self.reads.sized, container)
        elif use is not Part.NOTHING:
            if not isinstance(container, tuple):
                self._note(self.reads.containers, container)
            for member in list(container.values() if isinstance(container, dict) else container):
                self._add(member)

    def _visit_object(self, value: Any, use: Use) -> None:
        kind = value if isinstance(value, type) else type(value)
        self.reads.seen[id(value)] = value
        self.reads.advances |= isinstance(value, Iterator) and not isinstance(value, io.IOBase)
        if not is_library(kind.__module__):
            self._note(self._objects, value)
            return
        name = getattr(value, "__name__", "") if callable(value) else ""
        self._visit_library(str(name), kind.__module__, use)
        if isinstance(value, type):
            return
        if (callable(value) or hasattr(kind, "__get__")) and not hasattr(kind, "__getattr__"):
            for name in _WRAPPED:
                self._add(getattr(value, name, None))
        if kind is ContextVar:
            self._read(value, None, partial(value.get, MISSING), _WHOLE)
        elif kind is weakref.ref:
            self._add(value())
        elif kind is MappingProxyType:
            self._add(*gc.get_referents(value))  # The mapping that it shows.
        if _package(kind.__module__) not in _OURS and hasattr(value, "__dict__"):
            self._note(self._objects, value)

    def _read_attributes(self, value: Any) -> None:
        """Note the attributes that some code names, on the object and on each of its classes."""
        is_class = isinstance(value, type)
        if isinstance(value, threading.local):  # Each thread has a dict of its own.
            for name, uses in self._wanted(value, vars(value)):
                self._read(value, name, partial(getattr, value, name, MISSING), uses)
        elif not is_class and type(value).__dictoffset__:
            own = vars(value)
            if not isinstance(value, (ModuleType, FunctionType)):
                self._note(self.reads.sized, own)  # A new attribute may hide the class's.
            for name, uses in self._wanted(value, own, _is_read_by_library(type(value))):
                self._read_item(own, name, uses)
        for parent in (value if is_class else type(value)).__mro__:
            if is_library(parent.__module__):
                continue
            members = vars(parent)
            for name, uses in self._wanted(value, members):
                if not isinstance(members[name], MemberDescriptorType):
                    self._read(parent, name, partial(members.get, name, MISSING), uses)
                elif not is_class:
                    self._read(value, name, partial(getattr, value, name, MISSING), uses)

    def _wanted(
        self, holder: Any, members: Mapping[str, Any], everything: bool = False
    ) -> list[tuple[str, set[Use]]]:
        """The members that may be read, and how.

        Python calls special methods unasked, and a name that is computed may be any.
        """
        is_computed = "__dict__" in self._attributes or not self._globals.isdisjoint(_COMPUTING)
        unused = _NOT_IMPLICIT if isinstance(holder, type) else (*_NOT_IMPLICIT, *_CONSTRUCTORS)
        wanted = []
        for name, member in list(members.items()):
            if name.startswith("__") and name.endswith("__") and name not in self._attributes:
                if isinstance(member, FunctionType) and name not in unused:
                    wanted.append((name, _WHOLE))
            elif everything or (is_computed and not isinstance(holder, ModuleType)):
                wanted.append((name, _WHOLE))
            elif name in self._attributes:
                wanted.append((name, self._attributes[name]))
        return wanted

    def _add_global_generators(self) -> None:
        makers = _GENERATOR_MAKERS & self._attributes.keys()
        self.reads.may_seed |= any(self._attributes[name] != {Part.SEEDED} for name in makers)
        if self._uses_global_generators or "random" in self._attributes:
            for function in (np.random.random_sample, random.random):
                self._note(self.reads.generators, function.__self__)  # type: ignore[attr-defined]
