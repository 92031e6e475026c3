import pytest
from support.agreement import assert_agree
from support.jax_programs import PROGRAMS, exported
from support.random_programs import random_program
from support.xla import run_on_xla

import plait
from plait.interp import interpret
from plait.ir import verify

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("name", PROGRAMS)
def test_exported_program(name):
    text, arguments, expected = exported(name)
    module = plait.parse(text)
    assert_agree(interpret(module, module.entry(), arguments), expected)


@pytest.mark.parametrize("seed", range(12))
def test_random_program(seed):
    module, arguments = random_program(seed, length=25, empty=seed % 4 == 3)
    verify(module)
    expected = run_on_xla(str(module), arguments)
    assert_agree(interpret(module, module.entry(), arguments), expected)
