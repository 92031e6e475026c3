"""Links object code into this process."""

from __future__ import annotations

import functools
import itertools

import llvmlite.binding as llvm

from plait.backend.codegen.compilation import Source
from plait.backend.codegen.object_code import MOST_FUNCTIONS, compile_all, compiling
from plait.backend.codegen.target import host_target, target_machine
from plait.backend.image import ObjectCode
from plait.runtime.library.lapack import routine_address
from plait.system import on_large_stack

_FUNCTIONS_PER_LINKER = 32

_numbers = itertools.count()


class MachineCode:
    """A loaded function. Its address is valid for as long as this object lives."""

    def __init__(self, code: bytes, symbol: str, imports: tuple[str, ...] = ()) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in imports:
            builder.import_symbol(name, routine_address(name))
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


@functools.lru_cache(MOST_FUNCTIONS)
def link(function: ObjectCode) -> MachineCode:
    """The function, ready to be called. Programs that have the same code share it."""
    with compiling:
        return MachineCode(*function)


def load(text: str, symbol: str, optimise: bool = False) -> MachineCode:
    """The function `symbol` of an LLVM module that is no part of an image, such as a circuit's."""
    source = Source(text, symbol, optimise)
    return on_large_stack(lambda: link(compile_all([source])[source]))
