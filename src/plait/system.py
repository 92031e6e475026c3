"""Everything that depends on the operating system. Linux is tested; the rest is portable code."""

from __future__ import annotations

import _thread
import contextlib
import contextvars
import ctypes
import errno
import functools
import gc
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

T = TypeVar("T")

_LEAST_STACK_BYTES = 2 << 20  # A kernel takes under 1 MiB, and so does LLVM.
_OWN_STACK_BYTES = 8 << 20


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes `path`'s place, and its permissions, only once it is whole."""
    if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
        import shutil
        import tempfile

        # Some devices pretend to seek, which would mislead a writer of zip files.
        with path.open("wb") as device, tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            shutil.copyfileobj(file, device)
        return
    path = path.resolve()  # Only now, since /dev/stdout leads to no path if it is a pipe.
    partial = path.with_name(f".plait-{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            _copy_permissions(path, partial)
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """Renaming would get round a file's being read-only, so that is checked here."""
    try:
        status = old.stat()
    except FileNotFoundError:
        return
    if not os.access(old, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(old))
    if hasattr(os, "chown"):
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):  # Only the superuser may give a file away.
                os.chown(new, *owner)
    with contextlib.suppress(PermissionError):  # Some file systems have no modes.
        new.chmod(stat.S_IMODE(status.st_mode))


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Reading and compiling make many objects and few cycles, so searching for those is waste."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def memory_bytes() -> int:
    """The machine's memory, or the container's. Linux promises more, and kills whoever uses it."""
    if not hasattr(os, "sysconf"):
        return sys.maxsize
    found = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # With no limit, the file holds "max".
        found = min(found, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return found


@functools.cache
def cache_bytes(level: int) -> int:
    """The size of one core's data cache at level 1 or 2, or of the shared one at level 3."""
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            is_data = (folder / "type").read_text().strip() != "Instruction"
            if is_data and int((folder / "level").read_text()) == level:
                return int((folder / "size").read_text().strip().removesuffix("K")) << 10
    return {1: 32 << 10, 2: 1 << 20, 3: 16 << 20}[level]


def yield_function() -> int:
    """The address of the C function that offers the core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return address_of(function)


def placement_functions() -> list[int]:
    """The addresses of those that give a thread's core, and get and set its allowed ones; or 0."""
    names = "sched_getcpu", "sched_getaffinity", "sched_setaffinity"
    if sys.platform != "linux":
        return [0] * len(names)
    return [address_of(ctypes.CDLL(None)[name]) for name in names]


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def leads_session() -> bool:
    return hasattr(os, "getsid") and os.getsid(0) == os.getpid()


def is_socket(descriptor: int) -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    except OSError:
        return False


def after_fork(action: Callable[[], None]) -> None:
    """Run `action` in each child process, where the parent's other threads do not exist."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def fork_safe_lock() -> threading.RLock:
    """A lock that a fork waits for, so that no child inherits it from a thread that it lacks."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


_choosing_stack_size = fork_safe_lock()


@contextlib.contextmanager
def large_new_stacks() -> Iterator[None]:
    """Threads that start meanwhile get a large stack, whatever `threading.stack_size` says."""
    with _choosing_stack_size:
        chosen = threading.stack_size(_OWN_STACK_BYTES)
        try:
            yield
        finally:
            threading.stack_size(chosen)


class _Stack(threading.local):
    """Each thread's own, which is measured when that thread first asks."""

    def __init__(self) -> None:
        self.is_small = _has_small_stack()


def _has_small_stack() -> bool:
    if sys.platform != "linux":
        return threading.current_thread() is not threading.main_thread()
    library, size = ctypes.CDLL(None), ctypes.c_size_t(0)
    attributes = (ctypes.c_int64 * 32)()  # Room for any `pthread_attr_t`.
    if library.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes):
        return threading.current_thread() is not threading.main_thread()
    library.pthread_attr_getstacksize(attributes, ctypes.byref(size))
    library.pthread_attr_destroy(attributes)
    return size.value < _LEAST_STACK_BYTES


stack = _Stack()


def on_large_stack(
    function: Callable[..., T], *arguments: Any, stop: Callable[[], None] = lambda: None
) -> T:
    """Call the function, in another thread if this one's stack is too small for native code.

    That thread gets no signals, so after Ctrl-C `stop` is called, to ask it to finish early.
    """
    if not stack.is_small:
        return function(*arguments)
    results: list[T] = []
    errors: list[BaseException] = []
    running = threading.Lock()

    def call() -> None:
        stack.is_small = False
        try:
            results.append(function(*arguments))
        except BaseException as error:
            errors.append(error)
        running.release()

    running.acquire()
    with large_new_stacks():
        _thread.start_new_thread(contextvars.copy_context().run, (call,))
    try:
        running.acquire()
    finally:
        if not (results or errors):  # After Ctrl-C it must still finish with the caller's arrays.
            stop()
            running.acquire()
    if errors:
        raise errors.pop()
    return results[0]


@functools.cache
def keep_interrupts() -> None:
    """From now on, raise Ctrl-C again if it lands in a finaliser, where Python would drop it.

    Freeing an array, a kernel's node or one of LLVM's objects runs such a finaliser.
    """
    report = sys.unraisablehook

    def hook(unraisable: sys.UnraisableHookArgs) -> None:
        if unraisable.exc_type is KeyboardInterrupt and not sys.is_finalizing():
            _thread.start_new_thread(_thread.interrupt_main, ())  # It waits for Python's lock.
        else:
            report(unraisable)

    sys.unraisablehook = hook
