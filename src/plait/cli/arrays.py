"""The arguments and results of `plait run`: NumPy's files, random inputs and previews.

An argument is named by its position, as `arg0`, or as the file names it. A member of a tuple is
named by its position, as in `arg0_1`. A token has no array.
"""

from __future__ import annotations

import contextlib
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from io import BufferedReader
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.cli.conventions import is_same_file, output_file, refuse_to_replace
from plait.errors import Location, PlaitError
from plait.ir import DYNAMIC, ElementType, Kind, Module, TensorType, TupleType, Type
from plait.ir.types import ELEMENT_OF_DTYPE, element_of
from plait.text.module_reader import argument_names

Arrays = dict[str, NDArray[Any]]

_SEED = 0
_RANDOM_EXTENT = 8  # For a dynamic dimension.
_RANDOM_INTEGERS = 8  # Few, so that they also serve as indices and trip counts.
_PREVIEWED = 8
_DAMAGE = (
    EOFError,
    NotImplementedError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
# NumPy's files cannot name these types, so they are saved as raw bytes in a field of that name.
_EXTENSION_DTYPES = {d.name: d for d in ELEMENT_OF_DTYPE if d.type.__module__ == "ml_dtypes"}


def _arguments(
    types: Sequence[Type], make: Callable[[str, TensorType], Any], prefix: str = "arg"
) -> tuple[Any, ...]:
    """A function's arguments, with `make(name, type)` for each tensor among them."""
    arguments: list[Any] = []
    for index, type in enumerate(types):
        name = f"{prefix}{index}"
        if isinstance(type, TupleType):
            arguments.append(_arguments(type.members, make, f"{name}_"))
        else:
            arguments.append(make(name, type) if isinstance(type, TensorType) else None)
    return tuple(arguments)


def random(types: Sequence[Type]) -> tuple[Any, ...]:
    """The same arguments on every run and every rank."""
    generator = np.random.default_rng(_SEED)

    def make(name: str, type: TensorType) -> NDArray[Any]:
        shape = [_RANDOM_EXTENT if extent == DYNAMIC else extent for extent in type.shape]
        return np.asarray(_random_numbers(generator, shape, type.element), type.element.dtype)

    return _arguments(types, make)


def _random_numbers(generator: np.random.Generator, shape: list[int], element: ElementType) -> Any:
    if element.kind is Kind.COMPLEX:
        return generator.standard_normal(shape) + 1j * generator.standard_normal(shape)
    if element.kind is Kind.FLOAT:
        return generator.standard_normal(shape, np.float64 if element.bits == 64 else np.float32)
    limit = min(_RANDOM_INTEGERS, 1 << max(1, element.bits - 1))
    return generator.integers(limit, size=shape, dtype=np.int8)


def load(paths: Sequence[str], module: Module, entry: str | None) -> tuple[Any, ...]:
    """A function's arguments, from one .npz file or from one .npy file each."""
    function, place = module.entry(entry), Location(paths[-1])
    types = [type.plain for type in function.type.arguments]
    wanted: dict[str, TensorType] = {}
    _arguments(types, wanted.setdefault)
    positional = _positional_names(list(wanted), argument_names(module, function))
    given, arrays = _read_files(paths, list(wanted)), Arrays()
    for key, array in given.items():
        if key not in positional:
            takes = ", ".join(map(partial(_described, positional), wanted)) or "none"
            raise PlaitError(f"the function has no argument {key}; it takes {takes}", place)
        if arrays.setdefault(positional[key], array) is not array:
            raise PlaitError(f"{_described(positional, positional[key])} is given twice", place)
    for name, type in wanted.items():
        if name not in arrays:
            which, keys = _described(positional, name), ", ".join(given) or "none"
            raise PlaitError(f"{which}, a {type}, is missing; the arrays are {keys}", place)
    return _arguments(types, lambda name, type: _restored(arrays[name], type.element.dtype))


def _positional_names(wanted: Sequence[str], own: Sequence[str]) -> dict[str, str]:
    """For each key that a file may use, the name by position. A name that is shared means none.

    `numpy.savez` names its positional arguments arr_0, arr_1, ...
    """
    keys = {f"arr_{name.removeprefix('arg')}": name for name in wanted}
    counts = Counter(own)
    for name in wanted:
        index, underscore, member = name.removeprefix("arg").partition("_")
        if counts[label := own[int(index)]] == 1:
            keys[label + underscore + member] = name
    return keys | {name: name for name in wanted}


def _described(positional: dict[str, str], name: str) -> str:
    labels = [k for k, v in positional.items() if v == name and not k.startswith((name, "arr_"))]
    return f"{name} ({labels[0]})" if labels else name


def _is_npy(file: BufferedReader) -> bool:
    return file.peek(len(np.lib.format.MAGIC_PREFIX)).startswith(np.lib.format.MAGIC_PREFIX)


def _read_files(paths: Sequence[str], names: Sequence[str]) -> Arrays:
    arrays = {}
    for index, path in enumerate(paths):
        with _reading(path), open(path, "rb") as file:
            if _is_npy(file):
                name = names[index] if index < len(names) else f"arg{index}"
                arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
            elif len(paths) == 1:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    arrays = dict(archive)
            else:
                raise PlaitError("this is not a .npy file; give one .npz, or only .npy files")
    return arrays


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except PlaitError as error:
        raise error.at(Location(path)) from None
    except OSError as error:
        raise PlaitError(f"cannot read it: {error.strerror or error}", Location(path)) from None
    except _DAMAGE as error:
        message = f"cannot read it as a .npy or .npz file of numbers: {error}"
        raise PlaitError(message, Location(path)) from None


def _restored(array: Any, wanted: np.dtype[Any]) -> NDArray[Any]:
    """Give raw bytes their type: the one that their field names, or else the argument's."""
    stored: NDArray[Any] = np.asarray(array)
    if stored.dtype.kind != "V":
        return stored
    dtype = _EXTENSION_DTYPES.get(",".join(stored.dtype.names or [wanted.name]))
    return stored.view(dtype) if dtype is not None and dtype.itemsize == stored.itemsize else stored


def named_results(results: Sequence[Any], prefix: str = "result") -> Arrays:
    arrays: Arrays = {}
    for index, result in enumerate(results):
        if isinstance(result, tuple):
            arrays |= named_results(result, f"{prefix}{index}_")
        elif result is not None:
            arrays[f"{prefix}{index}"] = np.asarray(result)
    return arrays


def _asks_for_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def check_output(path: str, inputs: Sequence[str]) -> None:
    """Results may take the place of an input only if that is the same kind of NumPy file."""
    for given in inputs:
        if is_same_file(path, given):
            with _reading(given), open(given, "rb") as file:
                if _is_npy(file) != _asks_for_npy(path):
                    refuse_to_replace(path, [given], "another kind of NumPy file")


def save(path: str, arrays: Arrays) -> None:
    """Write a .npz file, or a .npy file if the name asks for one."""
    stored: dict[str, Any] = {name: _storable(array) for name, array in arrays.items()}
    if _asks_for_npy(path) and len(stored) != 1:
        message = f"a .npy file holds one array, but there are {len(stored)}; name a .npz file"
        raise PlaitError(message, Location(path))
    with output_file(path) as file:
        if _asks_for_npy(path):
            np.save(file, *stored.values())
        else:
            np.savez(file, **stored)


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    name = array.dtype.name
    return array.view([(name, f"V{array.itemsize}")]) if name in _EXTENSION_DTYPES else array


def preview(name: str, array: NDArray[Any]) -> str:
    """One line: the name, the type, and the first and last elements in row-major order."""
    half = _PREVIEWED // 2
    if array.size > _PREVIEWED:
        items = [*array.flat[:half], "...", *array.flat[array.size - half :]]
    else:
        items = list(array.flat)
    text = ", ".join(map(str, items))
    type = TensorType(array.shape, element_of(array.dtype))
    return f"{name}: {type} = {f'[{text}]' if array.ndim else text}"
