"""Runs the named passes that lie between a module and LLVM IR, and shows what each one gives.

Plan passes take a whole program from ops to launches. Kernel passes then take each launch from a
loop nest, through a schedule, to LLVM IR. With PLAIT_DUMP, each result is written and verified.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, runtime_checkable

from plait.backend.kernel.nodes import Kernel
from plait.backend.kernel.plan import Plan
from plait.ir import TensorType
from plait.opt.dumps import dump, is_dumping


class Scheduled(Protocol):
    """A kernel whose form a back end has chosen."""

    @property
    def kernel(self) -> Kernel: ...

    def summary(self, name: Callable[..., str]) -> str:
        """What was chosen. `name` gives the names of some loops."""
        ...


@runtime_checkable
class Emitted(Protocol):
    @property
    def text(self) -> str:
        """The LLVM IR."""
        ...


Form = Plan | Kernel | Scheduled | Emitted  # What a pass gives.
Passes = Mapping[str, Callable[[Any], Form]]  # In order. Each takes what the one before it gave.
FormObserver = Callable[[str, Any, Form], None]  # Takes a pass's name, its input and its result.

_observer: ContextVar[FormObserver | None] = ContextVar("form_observer", default=None)


def run_passes(passes: Passes, form: Any) -> Any:
    """What the last pass gives, when the first is given `form`."""
    for name, run in passes.items():
        start = time.perf_counter()
        before, form = form, run(form)
        if is_dumping():
            seconds = time.perf_counter() - start
            dump(name, "ll" if isinstance(form, Emitted) else "txt", text_of(form), seconds)
            verify(form)
        if observer := _observer.get():
            observer(name, before, form)
    return form


@contextlib.contextmanager
def observing_forms(observer: FormObserver) -> Iterator[None]:
    """Show `observer` each of these passes that this thread runs meanwhile."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def text_of(form: Form) -> str:
    """The form as people read it."""
    from plait.backend.kernel.printer import KernelPrinter, plan_text  # Seldom needed.

    if isinstance(form, Emitted):
        return form.text
    if isinstance(form, Plan):
        return plan_text(form)
    printer = KernelPrinter()
    if isinstance(form, Kernel):
        return printer.text(form)
    loops = printer.text(form.kernel)
    return f"# {form.summary(printer.loop_names)}\n{loops}"


def verify(form: Form, buffers: Sequence[TensorType] | None = None) -> None:
    """Raise if a pass left the form broken. A kernel's bounds are checked if `buffers` are given.

    LLVM verifies its own IR, whenever it compiles some.
    """
    from plait.backend.kernel.verifier import verify_kernel, verify_plan  # Seldom needed.

    if isinstance(form, Plan):
        verify_plan(form)
    elif not isinstance(form, Emitted):
        verify_kernel(form if isinstance(form, Kernel) else form.kernel, buffers)
