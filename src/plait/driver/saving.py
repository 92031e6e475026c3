"""`save` and `load`: a compiled program in a file, which any later release can open.

The file is an `archive` of these parts. The first five are all that another release reads.

| part | holds |
| --- | --- |
| `module` | The module's text, in UTF-8. |
| `origin` | The name of the file that the module came from, for errors. |
| `entry`, `backend` | What `compile` was asked for. |
| `compiler` | Tells whether the other parts are this very compiler's. |
| `machine` | The machine that they are for. |
| `calls` | With dynamic dimensions, the shapes for which the program had been compiled. |
| `bundle` | Pairs of a cache key and an image or some object code: all that compiling it gave. |
| `shortcut` | If one image is the whole program, what is needed to run it with the text unread. |
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO, cast

from plait.backend import code_cache
from plait.backend.archive import Archive, write_archive
from plait.backend.image import ArraySpec, GpuImage, Image
from plait.dialects import stablehlo as hlo
from plait.driver.compiler import compile
from plait.driver.executable import Executable
from plait.driver.images import compiler_identity, load_image, machine_identity
from plait.driver.local import takes_only_tensors
from plait.driver.runners import has_topology, mentions_a_mesh
from plait.errors import Location, PlaitError, PlaitTypeError
from plait.ir import Function, Module, Region, Value
from plait.runtime.library.calls import tensor_type
from plait.system import keep_interrupts

Program = Callable[..., tuple[Any, ...]]


def write_program(file: BinaryIO, program: Any) -> None:
    """Write what `compile` gave.

    It is compiled again from its text, mostly out of the caches. That shows that the text can be
    read, and gives the images the keys under which loading will look for them.
    """
    if not isinstance(module := getattr(program, "module", None), Module):
        raise PlaitTypeError(
            f"only what plait.compile gives can be saved, not a {type(program).__name__}. "
            "For a jit function, save plait.compile(function.lower(*arguments))"
        )
    text, entry, backend = str(module).encode(), module.entry().name, program.backend
    origin = (module.entry().location or Location("<module>")).file.removesuffix(_AS_SAVED)
    module, bundle = _parsed(text, origin), dict[str, Any]()
    calls = getattr(program, "compiled_for", ())
    module = _compiled(module, backend, entry, calls, bundle).module
    portable = {"module": text, "origin": origin, "entry": entry, "backend": backend}
    maker = {"compiler": compiler_identity(), "machine": machine_identity(backend)}
    compiled = {"bundle": tuple(bundle.items()), "shortcut": _shortcut(module, bundle)}
    write_archive(file, {**portable, **maker, "calls": calls, **compiled})


def _compiled(
    module: Module, backend: str, entry: str, calls: tuple[Any, ...], bundle: dict[str, Any]
) -> Any:
    """The program, ready for the `calls`. It takes what it can from `bundle`, and adds the rest."""
    with code_cache.bundled(bundle):
        program: Any = compile(module, backend, entry)
        if calls:
            program.compile_for(calls)
    return program


_AS_SAVED = " (as saved)"  # Lines count in the printed text, which is not the user's file.


def _parsed(text: bytes, origin: str) -> Module:
    from plait.text.source import decode, parse

    return parse(decode(text, origin), origin + _AS_SAVED)


def _shortcut(module: Module, bundle: dict[str, Any]) -> tuple[Any, ...] | None:
    """The image's key and the arguments' types; None if more than an image runs.

    A custom call is more, since the user may have registered a function for it by then.
    """
    keys = [key for key, entry in bundle.items() if isinstance(entry, (Image, GpuImage))]
    type = module.entry().type
    if len(keys) != 1 or has_topology(module) or mentions_a_mesh(module):
        return None
    if not takes_only_tensors(type) or any(op.kind is hlo.CUSTOM_CALL for op in module.walk()):
        return None
    if not all(x.is_static for x in type.arguments):
        return None
    arguments = [x.tensor for x in module.entry().body.arguments]
    specs = tuple([ArraySpec(x.shape, x.element.name) for x in arguments])
    return keys[0], specs


def read_program(file: BinaryIO, backend: str | None = None) -> Program:
    """The program in a file. What was compiled for another machine or release is compiled again."""
    archive = Archive(file)
    try:
        text, origin, entry = archive["module"], archive["origin"], archive["entry"]
        backend = backend or _usable(archive["backend"])
        is_ours = archive["compiler"] == compiler_identity()
    except KeyError:
        raise PlaitError("this is a piece of plait's cache, not a saved program") from None
    read_module = functools.cache(functools.partial(_parsed, text, origin))
    bundle = dict(archive["bundle"]) if is_ours else {}
    fits = (
        is_ours
        and backend == archive["backend"]
        and archive["machine"] == machine_identity(backend)
    )
    if fits and (shortcut := archive["shortcut"]):
        key, specs = shortcut
        keep_interrupts()
        image = bundle[key]
        arguments = Region([Value(tensor_type(spec)) for spec in specs], (), ())
        function = Function(entry, arguments, location=image.location, is_declaration=True)
        return Executable(function, lambda _: load_image(image), backend, read_module)
    calls = archive["calls"] if fits else ()
    return cast(Program, _compiled(read_module(), backend, entry, calls, bundle))


def _usable(backend: str) -> str:
    """The back end that a program was saved for, or the CPU's if it needs a missing GPU."""
    if backend == "cuda":
        from plait.runtime.cuda.device import gpu

        try:
            gpu()
        except PlaitError as error:
            message = f"this program was saved for a GPU, and runs on the CPU: {error.message}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return "cpu"
    return backend
