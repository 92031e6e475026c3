import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.agreement import assert_agree
from support.random_programs import random_program

import plait
from plait.interp import interpret
from plait.ir import verify
from plait.opt.passes import PASSES


@pytest.mark.parametrize("name", PASSES)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32))
def test_no_pass_changes_a_result(name, seed):
    module, arguments = random_program(seed, empty=seed % 4 == 0)
    changed = plait.transform(module, name)
    verify(changed)
    assert_agree(*[interpret(m, m.entry(), arguments) for m in (changed, module)])
