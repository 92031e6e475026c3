"""Turns LLVM IR into a function in this process, through the caches in memory and on disk."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from plait.codegen.target import host_target, object_code, target_machine
from plait.runtime import code_cache
from plait.system import fork_safe_lock

MOST_FUNCTIONS = 1024  # Kept in memory, besides those that living programs hold.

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
        self._library = builder.export_symbol(symbol).link(_linker(), f"plait{next(_numbers)}")
        self.address: int = self._library[symbol]


@functools.cache
def _linker() -> llvm.LLJIT:
    # JITLink keeps a function beside its constants. The older linker maps them one by one, and
    # aborts the process when they land over 2 GB apart.
    return llvm.create_lljit_compiler(target_machine(host_target()), use_jit_link=True)


def cached_code(key: str, generate: Callable[[], bytes]) -> bytes:
    """The code that the cache folder has under `key`, or else new code, which is then kept."""
    code = code_cache.fetch(key)
    _counts["compiles" if code is None else "disk_hits"] += 1
    if code is None:
        code = generate()
        code_cache.keep(key, code)
    return code


def load(text: str, symbol: str, optimise: bool = False) -> MachineCode:
    """The function `symbol` of an LLVM module, compiled for this machine."""
    target = host_target()
    maker = llvmlite.__version__, target.triple, target.cpu, target.feature_text, symbol, optimise
    key = hashlib.sha256(f"{maker}\n{text}".encode()).hexdigest()
    with compiling:
        function = _loaded.pop(key, None)
        if function is None:
            code = cached_code(key, lambda: object_code(text, target, optimise))
            function = MachineCode(code, symbol)
        _loaded[key] = function
        if len(_loaded) > MOST_FUNCTIONS:
            del _loaded[next(iter(_loaded))]
    return function
