"""Runs one elementwise op over arrays, as a bare loop of a chosen number of lanes."""

import ctypes
import functools

import numpy as np

from plait.backend.codegen import elements
from plait.backend.codegen.llvm import Code
from plait.backend.codegen.target import host_target
from plait.ir import Signature, TensorType
from plait.ir.types import element_of
from plait.runtime.machine_code import load


def result_element(kind, types, attributes):
    operands = tuple(TensorType((), element) for element in types)
    return kind.rule(Signature(operands, attributes, (), None))[0].element


def loop_text(kind, types, result, lanes, features, attributes=None, known=None):
    """The function `loop(count, out, *inputs)`."""
    code, known = Code("loop", features), known or [None] * len(types)
    count, out = code.parameter("i64"), code.parameter("ptr")
    inputs = [code.parameter("ptr") for _ in types]

    def read(i, pointer, element, constant):
        if constant is not None:
            return elements.constant(code, constant, element, lanes)
        scalar = elements.memory_scalar(element)
        stored = code.load(code.offset(pointer, i, scalar), scalar, lanes)
        return elements.from_memory(stored, element)

    def trip(i):
        operands = list(map(functools.partial(read, i), inputs, types, known))
        value = elements.lower(kind, operands, types, result, attributes or {}, known)
        assert (value.scalar, value.lanes) == (elements.register_scalar(result), lanes)
        code.store(
            elements.to_memory(value, result), code.offset(out, i, elements.memory_scalar(result))
        )

    code.loop(0, count, lanes, trip)
    return code.finish()


def run(kind, *operands, lanes=16, to=None, **attributes):
    """Operands are vectors of one length; a NumPy scalar is a compile-time constant."""
    types = [element_of(x.dtype) for x in operands]
    result = to or result_element(kind, types, attributes)
    known = [x if np.ndim(x) == 0 else None for x in operands]
    text = loop_text(kind, types, result, lanes, host_target().features, attributes, known)
    machine_code, count = load(text, "loop"), max(np.size(x) for x in operands)
    padded = count + -count % lanes
    arrays = [np.zeros(padded, result.dtype), *(np.resize(x, padded) for x in operands)]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
    signature(machine_code.address)(padded, *(array.ctypes.data for array in arrays))
    return arrays[0][:count]
