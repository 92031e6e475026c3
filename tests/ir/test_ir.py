import numpy as np
import pytest

from plait import PlaitError
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Dense, Function, Module, Rebuilder, Region, TensorType, Value, verify
from plait.ir.equivalence import region_key
from plait.ir.types import F32, I32
from plait.opt.dead_code import without_dead_ops

ROW = TensorType((4,), F32)


def module_of(body):
    return Module({"main": Function("main", body)})


def test_a_builder_shares_equal_ops_only_with_a_folder():
    x, y = Value(ROW), Value(ROW)
    plain, sharing = TensorBuilder(), TensorBuilder(lambda op: None)
    assert plain.add(x, y) is not plain.add(x, y)
    assert sharing.add(x, y) is sharing.add(y, x)
    assert sharing.subtract(x, y) is not sharing.subtract(y, x)


def test_constants_compare_by_their_bits():
    assert Dense(np.array(0.0)) != Dense(np.array(-0.0))
    assert Dense(np.array([np.nan, 1])) == Dense(np.array([np.nan, 1]))
    splat, full = Dense.splat(2, TensorType((300,), I32)), Dense(np.full(300, 2, np.int32))
    assert splat == full and hash(splat) == hash(full)


def test_a_wrong_op_is_refused_by_name():
    with pytest.raises(PlaitError, match=r"stablehlo\.add"):
        TensorBuilder().add(Value(ROW), Value(ROW.with_shape([5])))


def test_rebuilding_reuses_what_did_not_change_and_inlining_copies():
    b = TensorBuilder()
    body = b.region([ROW], lambda x: [b.reduce(b.add(x, x), hlo.ADD, [0])])
    assert Rebuilder(TensorBuilder()).region(body) is body
    twice = b.region(
        [ROW], lambda x: [*Rebuilder(b).inline(body, [x]), *Rebuilder(b).inline(body, [x])]
    )
    verify(module_of(twice))
    assert region_key(
        without_dead_ops(Region(twice.arguments, twice.ops, twice.results[:1]))
    ) == region_key(body)


def test_the_verifier_finds_a_use_before_its_definition():
    b = TensorBuilder()
    body = b.region([ROW], lambda x: [b.add(b.add(x, x), x)])
    with pytest.raises(PlaitError, match="not defined"):
        verify(module_of(Region(body.arguments, reversed(body.ops), body.results)))
    with pytest.raises(PlaitError, match="defined twice"):
        verify(module_of(Region(body.arguments, body.ops * 2, body.results)))


def test_dead_ops_go_and_effects_stay():
    b = TensorBuilder()

    def body(x):
        b.add(x, x)
        b.create(hlo.CUSTOM_CALL, [x], {"call_target_name": "check.expect_eq"}, types=[])
        return [x]

    assert [op.kind for op in without_dead_ops(b.region([ROW], body)).ops] == [hlo.CUSTOM_CALL]


def test_an_entry_is_named_by_a_string():
    with pytest.raises(PlaitError, match=r"function's name, not \[3\]"):
        module_of(Region([], [], [])).entry([3])
