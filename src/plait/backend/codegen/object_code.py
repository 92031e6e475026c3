"""Gives the object code for LLVM IR, from the caches in memory and on disk or else from LLVM."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import llvmlite

from plait.backend import code_cache
from plait.backend.codegen.compilation import Source, object_files
from plait.backend.codegen.target import Target, host_target
from plait.backend.image import ObjectCode
from plait.system import fork_safe_lock

T = TypeVar("T")

MOST_FUNCTIONS = 1024  # Kept in memory, besides those that living programs hold.

compiling = fork_safe_lock()  # Held by whoever compiles or links.
_recent: dict[str, ObjectCode] = {}  # By key; the one used longest ago comes first.
_counts: Counter[str] = Counter()


class CacheInfo(NamedTuple):
    compiles: int  # How many times LLVM has generated machine code in this process.
    disk_hits: int  # How many functions and whole programs came from a file instead.


def cache_info() -> CacheInfo:
    """Where this process's machine code has come from."""
    return CacheInfo(_counts["compiles"], _counts["disk_hits"])


def cached_code(key: str, generate: Callable[[], bytes]) -> bytes:
    """The code that the cache folder has under `key`, or else new code, which is then kept."""
    return _from_disk(key) or _kept(key, generate())


def cached_entry(key: str, make: Callable[[], T]) -> T:
    """As `cached_code`, for a whole program. Its functions count their own compiles."""
    if (entry := _from_disk(key)) is None:
        code_cache.keep(key, entry := make())
    code_cache.note_use(key, entry)
    return cast(T, entry)


def compile_all(sources: Iterable[Source]) -> dict[Source, ObjectCode]:
    """The code of each source, for this machine. Those that no cache has compile side by side."""
    target = host_target()
    found: dict[Source, ObjectCode] = {}
    missing: dict[Source, str] = {}

    def to_compile() -> Iterator[Source]:
        for source in sources:
            if source in found or source in missing:
                continue
            key = _key(source, target)
            if code := _recent[key].code if key in _recent else _from_disk(key):
                found[source] = _remembered(key, source, code)
            else:
                missing[source] = key
                yield source

    with compiling:
        files = object_files(to_compile(), target)
        for (source, key), code in zip(missing.items(), files, strict=True):
            found[source] = _remembered(key, source, _kept(key, code))
    return found


def _from_disk(key: str) -> Any:
    code = code_cache.fetch(key)
    _counts["disk_hits"] += code is not None
    return code


def _kept(key: str, code: bytes) -> bytes:
    _counts["compiles"] += 1
    code_cache.keep(key, code)
    return code


def _key(source: Source, target: Target) -> str:
    maker = llvmlite.__version__, target.identity, *source[1:]
    return hashlib.sha256(f"{maker}\n{source.text}".encode()).hexdigest()


def _remembered(key: str, source: Source, code: bytes) -> ObjectCode:
    code_cache.note_use(key, code)
    _recent.pop(key, None)
    function = _recent[key] = ObjectCode(code, source.symbol, source.imports)
    if len(_recent) > MOST_FUNCTIONS:
        del _recent[next(iter(_recent))]
    return function
