import pytest
from support.agreement import assert_agree
from support.jax_programs import PROGRAMS, exported
from support.random_programs import XLA_STEPS, random_program
from support.rare_ops import COMPUTED, JUDGED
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
    module, arguments = random_program(seed, 25, XLA_STEPS, empty=seed % 4 == 3)
    verify(module)
    expected = run_on_xla(str(module), arguments)
    assert_agree(interpret(module, module.entry(), arguments), expected)


@pytest.mark.parametrize("name", JUDGED)
def test_rare_op(name):
    text, arguments = JUDGED[name]
    module = plait.parse(text)
    assert_agree(interpret(module, module.entry(), arguments), run_on_xla(text, arguments))


@pytest.mark.parametrize("name", COMPUTED)
def test_op_that_xla_cannot_run(name):
    (text, arguments), expected = COMPUTED[name]
    module = plait.parse(text)
    assert_agree(interpret(module, module.entry(), arguments), [expected])
