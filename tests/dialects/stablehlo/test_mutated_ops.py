"""Whatever an op is given, its rule refuses it or gives the types that running it gives."""

import functools
import math
import random

import numpy as np
import pytest
from support.jax_programs import PROGRAMS, exported
from support.random_programs import random_program
from support.rare_ops import COMPUTED, JUDGED

import plait
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.interp import evaluate_op
from plait.ir import DYNAMIC, TOKEN, Builder, Opaque, TensorType, TupleType, Value
from plait.ir.types import ELEMENTS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

KINDS = hlo.OPS | chlo.OPS
STRANGE = [None, -1, 1 << 62, 1.5, "X", True, (), (0,), (-1, 7), ((0,),), ("a",), {}, Opaque("#x")]
NUMBERS = [-2, -1, 0, 0, 1, 1, 2, 3, 4]


@functools.cache
def examples():
    """A few valid ops of each kind, each with its module."""
    texts = [exported(name)[0] for name in PROGRAMS]
    texts += [text for text, _ in JUDGED.values()] + [text for (text, _), _ in COMPUTED.values()]
    modules = [random_program(seed, 40)[0] for seed in range(4)] + list(map(plait.parse, texts))
    found = {}
    for module in modules:
        for op in module.walk():
            found.setdefault(op.kind, []).append((op, module))
    return found


def mutated_attribute(value, chance):
    if chance.random() < 0.2:
        return chance.choice(STRANGE)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return chance.choice(NUMBERS)
    if not isinstance(value, tuple) or not value:
        return value
    i = chance.randrange(len(value))
    changed = (*value[:i], mutated_attribute(value[i], chance), *value[i + 1 :])
    return chance.choice([changed, changed, value[::-1], value[1:], value + value[:1]])


def mutated_type(type, chance):
    if not isinstance(type, TensorType) or chance.random() < 0.1:
        return chance.choice([TOKEN, TupleType((type,))])
    shape = list(type.shape)
    if shape and chance.random() < 0.5:
        shape[chance.randrange(len(shape))] = chance.choice([DYNAMIC, 0, 1, 2, 6])
        return type.with_shape(shape)
    element = chance.choice(list(ELEMENTS.values()))
    others = [shape[1:], [*shape, 2], []]
    return chance.choice([type.with_element(element), type.with_shape(chance.choice(others))])


def mutated(kind, op, chance):
    """The op after a few changes, as `kind`. Raises `PlaitError` if that is not valid."""
    types, attributes = [value.type for value in op.operands], dict(op.attributes)
    regions, declared = list(op.regions), chance.choice([None, list(op.types)])
    for _ in range(chance.choice([1, 1, 2])):
        change = chance.randrange(8)
        if change < 3 and attributes:
            name = chance.choice(list(attributes))
            attributes[name] = mutated_attribute(attributes[name], chance)
            attributes = {name: value for name, value in attributes.items() if value is not None}
        elif change == 3:
            part = chance.choice([types, regions, declared or []])
            part[:] = chance.choice([part[1:], part + part[:1], part[::-1]])
        elif types + (declared or []):
            old = chance.choice(types + (declared or []))
            new, share = mutated_type(old, chance), chance.choice([0.5, 1])
            for part in (types, declared or []):
                part[:] = [new if t == old and chance.random() < share else t for t in part]
    builder = Builder()
    builder.create(kind, map(Value, types), attributes, regions, declared)
    return builder.ops[0]


def sample(type, chance):
    if isinstance(type, TupleType):
        return tuple(sample(member, chance) for member in type.members)
    if not isinstance(type, TensorType):
        return None
    shape = [chance.randrange(4) if extent == DYNAMIC else extent for extent in type.shape]
    numbers = chance.choices(NUMBERS, k=math.prod(shape))
    return np.array(numbers).reshape(shape).astype(type.element.dtype)


def check_mutants(kind, count, chance):
    """Give how many of the mutants were valid."""
    valid, everything = 0, list(examples().values())
    for _ in range(count):
        own = examples().get(kind) if chance.random() < 0.9 else None
        op, module = chance.choice(own or chance.choice(everything))
        try:
            op = mutated(kind, op, chance)
            if kind is hlo.WHILE:  # It might never end.
                continue
            results = evaluate_op(op, [sample(v.type, chance) for v in op.inputs()], module)
        except PlaitError:
            continue
        valid += 1
        for type, result in zip(op.types, results, strict=True):
            if isinstance(type, TensorType):
                assert result.dtype == type.element.dtype, (op, op.operands)
                assert type.admits(type.with_shape(result.shape)), (op, op.operands, result.shape)
    return valid


def test_mutants_are_refused_or_run_as_typed():
    valid = sum(check_mutants(kind, 60, random.Random(name)) for name, kind in KINDS.items())
    assert valid > 1000
