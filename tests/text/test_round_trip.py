"""What plait prints, jaxlib reads as the program that plait was given."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from support.jaxlib_text import reprinted
from support.op_examples import EVERY_OP, OPS, examples, family_examples

import plait
from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Function, Module, Region, TensorType, Value, verify
from plait.ir.types import F32
from plait.text import print_mlir


def module_of(body):
    return Module({"main": Function("main", body)}, printer=print_mlir)


@pytest.mark.parametrize("form", ["as written", "pretty", "generic"])
def test_every_op_survives(form):
    text = EVERY_OP if form == "as written" else reprinted(EVERY_OP, generic=form == "generic")
    module = plait.parse(text)
    verify(module)
    assert reprinted(str(module)) == reprinted(EVERY_OP)
    assert str(plait.parse(str(module))) == str(module)


def test_no_op_goes_untested():
    assert [name for name, kind in OPS.items() if kind not in examples()] == []


def test_ops_are_pretty_where_jaxlib_has_them_so():
    def generic_ops(text):
        return set(re.findall(r'"(\w+\.\w+)"\(', text))

    ours = generic_ops(str(plait.parse(EVERY_OP)))
    assert ours - generic_ops(reprinted(EVERY_OP)) == {"chlo.scan", "stablehlo.return"}


def test_each_member_of_a_family_survives():
    ops = family_examples()
    arguments = dict.fromkeys(operand for op in ops for operand in op.operands)
    text = str(module_of(Region(arguments, ops, ())))
    for generic in (False, True):
        read = plait.parse(reprinted(text, generic=generic)).walk()
        assert [(op.kind, op.types) for op in read] == [(op.kind, op.types) for op in ops]


def layer_with_locations():
    def layer(x):
        return jax.lax.scan(lambda c, row: (jnp.maximum(c, row), jnp.argmax(row)), x[0], x)

    return jax.jit(layer).lower(jnp.ones((3, 2))).as_text(debug_info=True)


def test_locations_and_their_aliases_are_printed_back():
    text = layer_with_locations()
    printed = str(plait.parse(text))
    assert reprinted(printed) == reprinted(text)
    quoted = re.compile(r'loc\("[^"]*"(?::\d+:\d+)?')
    assert set(quoted.findall(printed)) == set(quoted.findall(text))


def test_a_module_that_lost_its_aliases_prints_without_them():
    text = layer_with_locations()
    printed = str(replace(plait.parse(text), printer=print_mlir))
    assert "#loc" not in printed
    assert reprinted(printed) == reprinted(text)


def test_names_are_made_legal_and_unique():
    hints = ["x", "x", "x_0", "0", "a b", "é", "", "arg0"]
    arguments, builder = [Value(TensorType((), F32), hint) for hint in hints], Builder()
    results = [builder.create(hlo.NEGATE, [v], names=[v.name])[0] for v in arguments]
    body = (
        plait.parse(reprinted(str(module_of(Region(arguments, builder.ops, results))))).entry().body
    )
    assert [op.operands[0] for op in body.ops] == list(body.arguments)


def test_attributes_are_plain_values_with_their_defaults():
    ops = {op.kind: op for op in plait.parse(EVERY_OP).walk()}
    convolution = ops[hlo.CONVOLUTION]
    assert convolution["input_spatial_dimensions"] == (2, 1)
    assert convolution["kernel_output_feature_dimension"] == 2
    assert convolution["padding"] == ((1, 1), (2, 0))
    assert convolution["lhs_dilation"] == (1, 1)
    assert ops[hlo.GATHER]["offset_dims"] == ()
    assert ops[hlo.SORT]["dimension"] == -1
    assert ops[hlo.DOT]["precision_config"] == ("HIGH", "DEFAULT")
    assert ops[hlo.ALL_GATHER]["replica_groups"] == ((0, 1),)
    assert ops[hlo.ALL_GATHER]["channel_id"] == 1


def test_a_default_that_a_pass_changed_is_printed():
    (sort,) = [op for op in plait.parse(EVERY_OP).walk() if op.kind is hlo.SORT]
    x, builder = Value(sort.result.type), Builder()
    results = builder.create(hlo.SORT, [x], {**sort.attributes, "dimension": 0}, sort.regions)
    assert "<{dimension = 0 : i64, is_stable = true}>" in str(
        module_of(Region([x], builder.ops, results))
    )
