import cProfile
from pathlib import Path

import pytest
from support.circuits import (
    by_verilog,
    function_of,
    fuzz,
    interpreted,
    needs,
    random_inputs,
    run_tools,
    simulated,
)
from support.example_scripts import load_example

import plait
from plait.dialects import bits
from plait.hardware.netlist import netlist
from plait.hardware.schedule import Goal, schedule

DESIGNS = Path(__file__).parents[2] / "examples" / "hardware" / "designs"


@needs("iverilog")
@pytest.mark.parametrize("seed", range(400, 416))
def test_simulation_agrees_on_random_functions(seed):
    fuzz(seed, "verilog")


@needs("iverilog")
@pytest.mark.parametrize("path", sorted(DESIGNS.glob("*.ir")), ids=lambda path: path.stem)
def test_the_example_designs_in_three_stages(path):
    module = plait.load(path)
    inputs = random_inputs(module, 30)
    assert by_verilog(plait.transform(module, "optimize"), inputs, 3) == interpreted(module, inputs)


@needs("iverilog")
def test_the_quantised_example(capsys):
    load_example("hardware/quantised.py").main()
    assert capsys.readouterr().out.count("matches") == 2


@needs("yosys")
def test_yosys_finds_fewer_gates_after_optimisation():
    module, cells = plait.load(DESIGNS / "arbiter_mux.ir"), []
    for design in (module, plait.transform(module, "optimize")):
        script = "read_verilog design.v; synth -noabc -top arbiter_mux; check -assert; stat"
        log = run_tools({"design.v": plait.verilog(design)}, ["yosys", "-p", script])
        cells.append(int(log.rpartition("Number of cells:")[2].split()[0]))
    assert cells[1] < 0.6 * cells[0]


@needs("iverilog")
def test_the_order_of_bits_on_a_port():
    module = function_of(
        "xs: bits[4][2], nothing: (), pair: (bits[4], bits[8])",
        "zero: bits[1] = literal(value=0)",
        "x: bits[4] = array_index(xs, indices=[zero])",
        "first: bits[4] = tuple_index(pair, index=0)",
        "y: bits[4][2] = array(x, first)",
    )
    assert simulated(plait.verilog(module), [[0x12, 0x345]]) == [0x32]


@needs("iverilog")
def test_names_are_kept_or_renamed_with_a_warning():
    module = function_of(
        "input: bits[2], out: bits[2], clk: bits[2], out__1: bits[2]",
        "wire: bits[2] = add(input, out)",
        "total: bits[2] = xor(wire, clk, out__1)",
    )
    with pytest.warns(UserWarning) as caught:
        text = plait.verilog(module, stages=1)
    assert [str(warning.message).split()[0] for warning in caught] == ["'input'", "'out'", "'clk'"]
    assert " total = wire__1 ^ clk__1 ^ out__1;" in text
    assert simulated(text, [[1, 2, 1, 0]], stages=1) == [2]


def test_a_name_of_the_users_beats_one_that_is_made_up():
    module = function_of(
        "x: bits[4], y: bits[4]",
        "umul.1: bits[4] = umul(x, y)",
        "umul_1: bits[4] = umul(umul.1, x)",
        "p1_x: bits[4] = xor(umul_1, y)",
    )
    text = plait.verilog(module, stages=2)
    assert " umul_1 = p1_umul_1__1 * p1_x__1;" in text
    assert " p1_x = umul_1 ^ p1_y;" in text


@needs("iverilog")
def test_a_very_long_literal():
    module = function_of(
        "x: bits[8]",
        "k: bits[70001] = literal(value=-77)",
        "y: bits[16] = dynamic_bit_slice(k, x, width=16)",
    )
    assert by_verilog(module, [[0], [2], [200]]) == [0xFFB3, 0xFFEC, 0xFFFF]


def stages_of(module, count):
    flat = netlist(module)
    return schedule(flat, flat.entry(), Goal(count)).stages


def test_stages_are_balanced():
    lines = [f"v{i + 1}: bits[8] = umul(v{i}, v{i})" for i in range(6)]
    stages = stages_of(function_of("v0: bits[8]", *lines), 3)
    names = [[op.result.name for op in stage.critical_path] for stage in stages]
    assert names == [["v1", "v2"], ["v3", "v4"], ["v5", "v6"]]
    assert [stage.register_bits for stage in stages] == [8, 8, 8]


def test_an_op_with_slack_goes_where_it_saves_registers():
    module = function_of(
        "a: bits[8], s: bits[3]",
        "p: bits[8] = umul(a, a)",
        "q: bits[8] = umul(p, p)",
        "wide: bits[8] = decode(s, width=8)",
        "y: bits[16] = concat(q, wide)",
    )
    first, second = stages_of(module, 2)
    assert (first.register_bits, second.register_bits) == (8 + 3, 16)
    assert [op.kind for op in second.critical_path] == [bits.UMUL]


def test_what_has_no_verilog_is_refused():
    body = "fn step(i: bits[40], x: bits[8]) -> bits[8] { ret y: bits[8] = not(x) }"
    loop = "y: bits[8] = dynamic_counted_for(x, n, x, body=step)"
    module = function_of("x: bits[8], n: bits[32]", loop, before=body)
    with pytest.raises(plait.PlaitError, match="dynamic_counted_for could unroll"):
        plait.verilog(module)
    with pytest.raises(plait.PlaitError, match="stages must be"):
        plait.verilog(module, stages=-1)


@needs("iverilog")
@pytest.mark.parametrize("op", ["shll", "shrl", "shra"])
def test_a_huge_shift_amount(op):
    module = function_of("x: bits[8], n: bits[40]", f"y: bits[8] = {op}(x, n)")
    inputs = [[0x96, places] for places in (0, 3, 7, 8, 16, 2**31 - 1, 2**32, 2**40 - 1)]
    assert by_verilog(module, inputs) == interpreted(module, inputs)


def test_the_work_on_a_wide_tuple_grows_with_its_width():
    def calls(count):
        type = f"({', '.join(['bits[4]'] * count)})"
        parts = [f"a{i}: bits[4] = tuple_index(x, index={i})" for i in range(count)]
        parts += [f"b{i}: bits[4] = not(a{i})" for i in range(count)]
        parts += [f"c: bits[{4 * count}] = concat({', '.join(f'b{i}' for i in range(count))})"]
        parts += [f"d{i}: bits[4] = bit_slice(c, start={4 * i}, width=4)" for i in range(count)]
        result = f"y: {type} = tuple({', '.join(f'd{i}' for i in range(count))})"
        profile = cProfile.Profile()
        profile.runcall(plait.verilog, function_of(f"x: {type}", *parts, result))
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(200) < 4.2 * calls(50)
