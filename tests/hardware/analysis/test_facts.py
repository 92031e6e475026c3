import pytest
from support.circuits import random_inputs
from support.random_circuits import NARROW, random_module

from plait.dialects import bits
from plait.dialects.bits.layout import signed
from plait.hardware.analysis.facts import TRANSFERS, Knowledge, Range, infer
from plait.hardware.opt.lowering import lower
from plait.interp.bits import evaluate_bits


@pytest.mark.parametrize("seed", range(15))
def test_the_facts_hold_when_a_function_runs(seed):
    module, facts = lower(random_module(seed, NARROW)), Knowledge()
    body = module.entry().body
    for op in body.ops:
        facts.learn(op)
    for row in random_inputs(module, 20):
        values = dict(zip(body.arguments, row, strict=True))
        for op in body.ops:
            number = values[op.result] = evaluate_bits(op, [values[v] for v in op.operands])
            if op.kind in TRANSFERS:
                known, negative = facts[op.result], signed(number, bits.width(op.result))
                assert not number & known.zeros and not ~number & known.ones
                assert known.unsigned.low <= number <= known.unsigned.high
                assert known.signed.low <= negative <= known.signed.high


def test_ranges_and_known_bits_inform_each_other():
    assert infer(8, Range(64, 79)).zeros == 0b10110000
    assert infer(8, Range(-3, 5)).signed_bits == 4
    assert infer(8, Range(256 + 3, 256 + 9)).unsigned == (3, 9)
    assert infer(8, ones=0x80).signed == (-128, -1)
