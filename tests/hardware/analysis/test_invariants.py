"""The facts about a proc's state hold in every activation of a run."""

import random

import pytest
from support.random_networks import RandomNetwork

import plait
from plait.dialects import bits
from plait.dialects.bits.layout import bit_count, signed
from plait.dialects.bits.procs import proc_of, procs_in
from plait.hardware.analysis.invariants import state_invariants
from plait.hardware.opt.lowering import lower
from plait.hardware.opt.state import split_state
from plait.interp.bits import evaluate_bits


def states(proc, rng):
    """The state in each activation, when every receive gives anything at all."""
    state = proc_of(proc).initial
    for _ in range(60):
        values = dict(zip(proc.body.arguments, state, strict=True))
        yield values
        for op in proc.body.ops:
            if op.kind in bits.TRANSFERS:
                values[op.result] = rng.getrandbits(bit_count(op.result.type))
            else:
                values[op.result] = evaluate_bits(op, [values[v] for v in op.operands])
        state = [values[result] for result in proc.body.results]


@pytest.mark.parametrize("seed", range(20))
def test_the_facts_hold(seed):
    for proc in procs_in(lower(split_state(plait.parse(RandomNetwork(seed).text())))):
        invariants = state_invariants(proc.body, proc_of(proc).initial)
        for values in states(proc, random.Random(seed)):
            for element, facts in invariants.items():
                number = values[element]
                assert not number & facts.zeros and not ~number & facts.ones
                assert facts.unsigned.low <= number <= facts.unsigned.high
                assert facts.signed.low <= signed(number, facts.width) <= facts.signed.high
