"""Turns LLVM IR into a function in this process, through the caches in memory and on disk."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from plait.backend.codegen.compilation import Source, object_files
from plait.backend.codegen.target import Target, host_target, target_machine
from plait.runtime import code_cache
from plait.system import fork_safe_lock, on_large_stack

MOST_FUNCTIONS = 1024  # Kept in memory, besides those that living programs hold.
_FUNCTIONS_PER_LINKER = 32

compiling = fork_safe_lock()
_loaded: dict[str, MachineCode] = {}  # By key; the one used longest ago comes first.
_counts: Counter[str] = Counter()
_numbers = itertools.count()


class CacheInfo(NamedTuple):
    compiles: int  # How many times LLVM has generated machine code in this process.
    disk_hits: int  # How many times the code came from the cache folder instead.


def cache_info() -> CacheInfo:
    """Where this process's machine code has come from."""
    return CacheInfo(_counts["compiles"], _counts["disk_hits"])


class MachineCode:
    """A loaded function. Its address is valid for as long as this object lives."""

    def __init__(self, code: bytes, symbol: str) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        number = next(_numbers)
        linker = _linker(number // _FUNCTIONS_PER_LINKER)
        self._library = builder.export_symbol(symbol).link(linker, f"plait{number}")
        self.address: int = self._library[symbol]


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    """A linker keeps all that it has loaded until it ends, which is when its last function does.

    So each one loads only a few functions, and then the next generation takes over.
    """
    # JITLink keeps a function beside its constants. The older linker maps them one by one, and
    # aborts the process when they land over 2 GB apart.
    return llvm.create_lljit_compiler(target_machine(host_target()), use_jit_link=True)


def cached_code(key: str, generate: Callable[[], bytes]) -> bytes:
    """The code that the cache folder has under `key`, or else new code, which is then kept."""
    return _from_disk(key) or _kept(key, generate())


def _from_disk(key: str) -> bytes | None:
    code = code_cache.fetch(key)
    _counts["disk_hits"] += code is not None
    return code


def _kept(key: str, code: bytes) -> bytes:
    _counts["compiles"] += 1
    code_cache.keep(key, code)
    return code


def load(text: str, symbol: str, optimise: bool = False) -> MachineCode:
    """The function `symbol` of an LLVM module, compiled for this machine."""
    source = Source(text, symbol, optimise)
    return on_large_stack(load_all, [source])[source]


def load_all(sources: Iterable[Source]) -> dict[Source, MachineCode]:
    """Those that no cache has are compiled side by side."""
    target = host_target()
    found: dict[Source, MachineCode] = {}
    missing: dict[Source, str] = {}

    def to_compile() -> Iterator[Source]:
        for source in sources:
            if source in found or source in missing:
                continue
            if function := _loaded.get(key := _key(source, target)):
                found[source] = _remembered(key, function)
            elif code := _from_disk(key):
                found[source] = _remembered(key, MachineCode(code, source.symbol))
            else:
                missing[source] = key
                yield source

    with compiling:
        files = object_files(to_compile(), target)
        for (source, key), code in zip(missing.items(), files, strict=True):
            found[source] = _remembered(key, MachineCode(_kept(key, code), source.symbol))
    return found


def _key(source: Source, target: Target) -> str:
    maker = llvmlite.__version__, target.triple, target.cpu, target.feature_text, *source[1:]
    return hashlib.sha256(f"{maker}\n{source.text}".encode()).hexdigest()


def _remembered(key: str, function: MachineCode) -> MachineCode:
    _loaded.pop(key, None)
    _loaded[key] = function
    if len(_loaded) > MOST_FUNCTIONS:
        del _loaded[next(iter(_loaded))]
    return function
