"""Turns LLVM IR into a function in this process."""

from __future__ import annotations

import functools
import itertools

import llvmlite.binding as llvm

from plait.codegen.target import host_target, object_code, target_machine

_numbers = itertools.count()


class MachineCode:
    """A loaded function. Its address is valid for as long as this object lives."""

    def __init__(self, code: bytes, symbol: str) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        self._library = builder.export_symbol(symbol).link(_linker(), f"plait{next(_numbers)}")
        self.address: int = self._library[symbol]


@functools.cache
def _linker() -> llvm.LLJIT:
    return llvm.create_lljit_compiler(target_machine(host_target()))


def load(text: str, symbol: str, optimise: bool = False) -> MachineCode:
    """The function `symbol` of an LLVM module, compiled for this machine."""
    return MachineCode(object_code(text, host_target(), optimise), symbol)
