import itertools

import pytest
from support.circuits import function_of, needs
from support.random_networks import RandomNetwork
from support.verilog_tools import lint, log_of

import plait

pytestmark = needs("iverilog")
FUNCTION = function_of(
    "t: token, clk: bits[8], seed: bits[8]",
    "some: bits[1] = or_reduce(seed)",
    'c: token = assert(t, some, message="zero")',
    "p: bits[8] = umul(clk, seed)",
    "y: bits[8] = add(p, seed)",
)
PROC = """package p
chan x(bits[8], id=0, kind=streaming, ops=receive_only)
chan y(bits[8], id=1, kind=streaming, ops=send_only)
top proc total(s: bits[8], init={0}) {
  t: token = after_all()
  got: (token, bits[8]) = receive(t, channel=x)
  v: bits[8] = tuple_index(got, index=1)
  sum: bits[8] = add(s, v)
  sent: token = send(t, sum, channel=y)
  kept: () = next_value(param=s, value=sum)
}
"""


def with_bench(**options):
    with pytest.warns(UserWarning, match="'clk' cannot keep its name"):
        return plait.verilog(FUNCTION, testbench=True, **options)


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)), ids=str)
def test_a_pipeline_passes_with_any_ports(flags):
    options = dict(zip(["valid", "stall", "reset"], flags, strict=True))
    assert log_of(with_bench(stages=2, **options)) == "PASS: 100 results\n"


def test_a_combinational_function_passes():
    assert log_of(plait.verilog(FUNCTION, valid=True, testbench=True)) == "PASS: 100 results\n"


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        (" + ", " - ", "FAIL: value 0 of out is"),
        ("if (~stall) p2_valid", "p2_valid", "FAIL: out_valid is wrong"),
        ("p1_valid & ~stall) p2", "p1_valid) p2", "FAIL: value"),
    ],
)
def test_a_fault_in_a_pipeline_is_found(right, wrong, report):
    text = with_bench(stages=2, valid=True, stall=True, reset=True)
    with pytest.raises(AssertionError, match=report):
        log_of(text.replace(right, wrong, 1))


@needs("verilator")
def test_verilator_has_no_warning_for_a_bench():
    pipeline = with_bench(stages=3, valid=True, stall=True, reset=True)
    lint(pipeline, plait.verilog(plait.parse(PROC), testbench=True))


def test_a_proc_passes():
    text = plait.verilog(plait.parse(PROC), testbench=True)
    assert log_of(text) == "PASS: 100 values, and the handshakes\n"


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        (" + ", " - ", "FAIL: value 0 of y is"),
        ("y_free & y_push_vld", "y_push_vld", "FAIL: y changed before it was taken"),
        ("y_head <= 8'd0", "y_head <= 8'bx", "FAIL: y is unknown"),
        ("assign y_vld = y_head_vld", "assign y_vld = 0", "FAIL: values are missing"),
    ],
)
def test_a_fault_in_a_proc_is_found(right, wrong, report):
    text = plait.verilog(plait.parse(PROC), testbench=True)
    with pytest.raises(AssertionError, match=report):
        log_of(text.replace(right, wrong, 1))


def test_an_output_that_stops_is_found_though_inputs_are_still_taken():
    text = plait.verilog(plait.parse(PROC), testbench=True)
    with pytest.raises(AssertionError, match="FAIL: values are missing"):
        log_of(text.replace("y_push_vld = x_vld", "y_push_vld = x_vld && $time < 99", 1))


def test_values_that_depend_on_timing_are_not_checked():
    network = RandomNetwork(2)
    with pytest.warns(UserWarning, match="checks only handshakes"):
        text = plait.verilog(plait.parse(network.text()), testbench=True)
    assert log_of(text) == "PASS: 0 values, and the handshakes\n"


def test_a_dead_design_fails_even_where_values_depend_on_timing():
    polling = PROC.replace(
        "bits[8]) = receive(t,", "bits[8], bits[1]) = receive(t, blocking=false,"
    )
    with pytest.warns(UserWarning, match="checks only handshakes"):
        text = plait.verilog(plait.parse(polling), testbench=True)
    with pytest.raises(AssertionError, match="FAIL: values are missing"):
        log_of(text.replace("assign y_vld = y_head_vld", "assign y_vld = 0"))


def test_a_function_that_always_fails_has_no_bench():
    lines = "no: bits[1] = literal(value=0)", 'c: token = assert(t, no, message="never")'
    with pytest.raises(plait.PlaitError, match="all failed an assertion"):
        plait.verilog(function_of("t: token", *lines), testbench=True)
