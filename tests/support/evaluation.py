"""Builds a few ops on arrays, and interprets them."""

import numpy as np

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.interp import interpret
from plait.ir import Dense, Function, Module, Value


def evaluate(build, *arrays):
    """Interpret `build(builder, *values)`, which gives one value or several."""
    arrays, builder = tuple(map(np.asarray, arrays)), TensorBuilder()

    def results(*values):
        built = build(builder, *values)
        return [built] if isinstance(built, Value) else built

    function = Function("main", builder.region([Dense(x).type for x in arrays], results))
    return interpret(Module({"main": function}), function, arrays)


def apply(kind, *arrays, **attributes):
    """The only result of one op."""
    return evaluate(lambda b, *values: b.apply(kind, *values, **attributes), *arrays)[0]
