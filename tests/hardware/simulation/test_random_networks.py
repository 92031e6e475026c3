"""Random networks against their models: as written, once optimised, and once XLS optimised them."""

import re

import pytest
from support.random_networks import Deadlock, RandomNetwork

import plait
from plait.ir import verify

TICKS = 40


def check(network, module):
    try:
        expected = network.outputs(TICKS)
    except Deadlock as deadlock:
        with pytest.raises(plait.CheckError, match="deadlock") as caught:
            plait.simulate(module, network.input_texts(), TICKS)
        assert set(re.findall(r"waits for (\w+)", caught.value.message)) == deadlock.args[0]
    else:
        assert plait.simulate(module, network.input_texts(), TICKS) == expected


@pytest.mark.parametrize("seed", range(10))
def test_a_network_does_what_its_model_does(seed):
    network = RandomNetwork(seed)
    check(network, plait.parse(network.text()))


@pytest.mark.parametrize("seed", range(100, 116))
def test_the_optimiser_and_the_printer_change_no_stream(seed):
    network = RandomNetwork(seed)
    optimised = plait.transform(plait.parse(network.text()), "optimize")
    verify(optimised)
    check(network, plait.parse(str(optimised)))


@pytest.mark.parametrize("seed", range(200, 205))
def test_xls_accepts_what_is_printed_and_its_optimiser_agrees(seed):
    xls, network = pytest.importorskip("xls"), RandomNetwork(seed)
    module = plait.parse(network.text())
    for printed in (module, plait.transform(module, "optimize")):
        xls.Package.parse_ir(str(printed)).verify()
    theirs = plait.parse(xls.optimize_ir(str(module), module.default_entry))
    check(network, theirs)
