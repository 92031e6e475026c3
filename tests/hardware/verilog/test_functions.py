import cProfile
import random
import re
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
from support.random_circuits import HUGE, NARROW, WIDE, random_module
from support.verilog_tools import lint, log_of

import plait
from plait.dialects import bits
from plait.hardware.netlist import netlist
from plait.hardware.schedule import Goal, schedule

DESIGNS = Path(__file__).parents[3] / "examples" / "hardware" / "designs"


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


@needs("iverilog")
def test_a_port_named_by_a_keyword_of_systemverilog_keeps_its_name():
    text = plait.verilog(function_of("byte: bits[8]", "y: bits[8] = not(byte)"))
    bench = """module bench; wire [7:0] y; main unit(.byte(8'd1), .out(y));
      initial #1 $display(y); endmodule"""
    commands = (
        ["iverilog", "-g2012", "-o", "sim", "design.v"],
        ["iverilog", "-g2005", "-o", "sim", "design.v", "bench.v"],
        ["vvp", "-n", "sim"],
    )
    assert run_tools({"design.v": text, "bench.v": bench}, *commands).split() == ["254"]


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


def test_a_period_takes_as_few_stages_as_it_can():
    module = function_of(
        "v0: bits[8]", *[f"v{i + 1}: bits[8] = umul(v{i}, v{i})" for i in range(5)]
    )
    one = stages_of(module, 5)[0].delay
    depths = re.findall(r"about (\S+) gates", plait.verilog(module, period=2.5 * one))
    assert len(depths) == 3 and max(map(float, depths)) == 2 * one
    with pytest.raises(plait.PlaitError, match=r"needs 3 stages for a period of .*, not 2"):
        plait.verilog(module, stages=2, period=2.5 * one)
    with pytest.raises(plait.PlaitError, match=r"v1 = umul at <text>:4 takes .* never cut in two"):
        plait.verilog(module, period=one - 1)


@pytest.mark.parametrize(
    "options",
    [{"period": 0}, {"period": float("nan")}, {"period": "3"}, {"name": ""}, {"name": 3}]
    + [{flag: True} for flag in ("stall", "reset", "stream")],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(plait.PlaitError, match=next(iter(options))):
        plait.verilog(function_of("x: bits[8]", "y: bits[8] = not(x)"), **options)


@needs("verilator")
@pytest.mark.filterwarnings("ignore:.*cannot keep its name")
def test_verilator_finds_nothing_in_random_functions():
    texts = []
    for seed in range(24):
        module = random_module(seed, (NARROW, WIDE, HUGE)[seed % 3])
        flags = dict.fromkeys(["valid", "stall", "reset"], seed % 4 == 3)
        texts.append(plait.verilog(module, None, seed % 4, f"f{seed}", optimize=seed % 2, **flags))
    lint(*texts)


@needs("verilator")
def test_the_words_of_systemverilog_and_of_cpp():
    module = function_of("bit: bits[2], vector: bits[2]", "process: bits[2] = add(bit, vector)")
    with pytest.warns(UserWarning, match="cannot keep its name"):
        text = plait.verilog(module, name="class")
    assert "module class__1(" in text and "process__1 = bit__1 + vector;" in text
    lint(text)


@needs("iverilog")
def test_a_constant_table_is_one_case_statement():
    table = [random.Random(i).randrange(256) for i in range(200)]
    module = function_of(
        "i: bits[9], j: bits[9]",
        f"table: bits[8][200] = literal(value={table})",
        "a: bits[8] = array_index(table, indices=[i])",
        "b: bits[8] = array_index(table, indices=[j])",
        "y: bits[16] = concat(a, b)",
    )
    assert plait.verilog(module).count("endcase") == 1
    inputs = [[0, 199], [200, 511], [77, 256]]
    assert by_verilog(module, inputs) == interpreted(module, inputs)


def memory_of(words, element="bits[5]"):
    array = f"{element}[{words}]"
    return function_of(
        f"a: {array}, i: bits[12], j: bits[12], k: bits[3], c: bits[1]",
        f"x: {element} = array_index(a, indices=[j])",
        f"b: {array} = array_update(a, x, indices=[i])",
        f"y: {element} = array_index(b, indices=[k])",
        f"d: {array} = array_update(b, y, indices=[j])",
        f"e: {array} = sel(c, cases=[b, d])",
        f"z: {element} = array_index(e, indices=[i])",
        f"r: ({array}, {element}) = tuple(e, z)",
    )


@needs("iverilog")
@pytest.mark.parametrize("stages", [0, 3])
@pytest.mark.parametrize(
    ("words", "element"),
    [(64, "bits[1]"), (100, "bits[5]"), (70, "(bits[2], bits[3])"), (9, "bits[2][64]")],
)
def test_large_arrays(words, element, stages):
    module = memory_of(words, element)
    inputs = random_inputs(module, 12)
    inputs += [[a, i % (words + 2), j % words, *rest] for a, i, j, *rest in inputs]
    assert by_verilog(module, inputs, stages) == interpreted(module, inputs)


@needs("verilator")
def test_the_text_for_an_array_does_not_grow_with_it():
    texts = [plait.verilog(memory_of(words), name=f"m{words}") for words in (100, 1500)]
    assert len(texts[1]) < 2 * len(texts[0]) < 5000
    lint(*texts)


def foreign(template):
    return f'''#[ffi_proto("""code_template: "{template}"
""")]
fn outside(a: (bits[4], bits[4]), k: bits[4]) -> (bits[4], bits[4]) {{
  ret zero: (bits[4], bits[4]) = literal(value=(0, 0))
}}'''


def calling(template):
    return function_of(
        "x: (bits[4], bits[4])",
        "k: bits[4] = literal(value=3)",
        "y: (bits[4], bits[4]) = invoke(x, k, to_apply=outside)",
        before=foreign(template),
    )


@needs("iverilog")
@pytest.mark.parametrize("optimize", [False, True])
def test_a_foreign_function_is_an_instance(optimize):
    module = calling("mixer {fn} ({{{a.1}, {k}[3:0]}}, {return.0}, {return.1})")
    mixer = "module mixer(input [7:0] x, output [3:0] p, q); assign {p, q} = x + 1; endmodule"
    text = plait.verilog(module, stages=1, optimize=optimize)
    assert simulated(text + mixer, [[0x25]], stages=1) == [0x54]


@needs("iverilog")
def test_a_mapped_foreign_function_is_an_instance_for_each_element():
    before = """#[ffi_proto(\"\"\"code_template: "assign {return} = ~{a}" \"\"\")]
    fn outside(a: bits[4]) -> bits[4] { ret same: bits[4] = identity(a) }"""
    module = function_of("x: bits[4][2]", "y: bits[4][2] = map(x, to_apply=outside)", before=before)
    assert simulated(plait.verilog(module), [[0x25]]) == [0xDA]


@pytest.mark.parametrize("hole", ["{b}", "{a.2}", "{k.0}", "{", "}"])
def test_a_bad_template_is_refused(hole):
    with pytest.raises(plait.PlaitError, match="the Verilog template of outside has"):
        plait.verilog(calling(f"mixer {{fn}} ({{return}}, {hole})"))


MESSAGE = '100% "sure" \\n `define */ \u00e9'
CHECKED = function_of(
    "t: token, x: bits[4], y: bits[4]",
    "p: bits[4] = umul(x, x)",
    "q: bits[4] = umul(p, y)",
    "n: bits[4] = not(x)",
    "r: bits[4] = xor(q, n, x)",
    "ok: bits[1] = ne(r, y)",
    'c: token = assert(t, ok, message="100% \\"sure\\" \\\\n `define */ \u00e9")',
    "z: bits[4] = identity(q)",
)


@needs("iverilog")
@pytest.mark.parametrize("stages", [0, 2])
def test_a_failed_assertion_is_reported_in_the_users_words(stages):
    pairs = [(x, y) for x in range(16) for y in range(16)]
    failures = sum(x * x * y % 16 ^ 15 == y for x, y in pairs)
    bench = ["module bench; reg clk = 0; reg [3:0] x, y;"]
    bench += [f"main unit({'clk, ' * bool(stages)}x, y, );", "initial begin"]
    for x, y in pairs:
        bench.append(f"x = {x}; y = {y}; #1 clk = 1; #1 clk = 0; x = 1; y = 0; #1;")
    log = log_of(plait.verilog(CHECKED, stages=stages), *bench, "end endmodule")
    assert log.count(f"bench.unit: <text>:9: assertion failed: {MESSAGE}\n") == failures > 0
    assert "assertion" not in plait.verilog(CHECKED, assertions=False)


@needs("verilator")
def test_assertions_pass_lint_and_change_no_stage():
    texts = [plait.verilog(CHECKED, stages=n, name=f"m{n}") for n in (0, 2)]
    lint(*texts)
    plain = plait.verilog(CHECKED, stages=2, assertions=False)
    assert re.findall("// Stage.*", texts[1]) == re.findall("// Stage.*", plain)


def test_comments_give_source_lines_and_cannot_become_code():
    module = function_of(
        "x: bits[4]",
        "y: bits[4] = neg(x, pos=[(0,6,2)])",
        "z: bits[4] = umul(y, y, pos=[(1,0,0)])",
        before='file_number 0 "lib/alu.x"\nfile_number 1 "a\\n`include b\\\\"',
    )
    text = plait.verilog(module)
    assert "y = -x;  // from alu.x:7\n" in text and "// from a__include_b_:1\n" in text


@needs("iverilog")
@pytest.mark.parametrize("optimize", [False, True])
def test_an_assertion_in_a_loop_is_checked_only_on_the_trips_that_run(optimize):
    body = """fn step(i: bits[4], x: bits[4]) -> bits[4] {
      t: token = after_all()
      ok: bits[1] = ne(i, x)
      c: token = assert(t, ok, message="met")
      ret y: bits[4] = identity(x)
    }"""
    lines = (
        "one: bits[2] = literal(value=1)",
        "y: bits[4] = dynamic_counted_for(x, n, one, body=step)",
    )
    module = function_of("x: bits[4], n: bits[3]", *lines, before=body)
    bench = ["module bench; reg [3:0] x; reg [2:0] n; main unit(x, n, ); initial begin"]
    bench += [f"x = 15; n = 0; #1 x = {x}; n = {n}; #1;" for x in range(8) for n in range(8)]
    log = log_of(plait.verilog(module, optimize=optimize), *bench, "end endmodule")
    assert log.count("assertion failed: met") == sum(range(8))


@pytest.mark.parametrize("name", ["x", "out", "clk"])
def test_a_module_and_a_port_of_one_name_both_keep_it(name):
    module = function_of("x: bits[4]", "y: bits[4] = not(x)")
    with pytest.warns(UserWarning, match="Verilator refuses.*give the module another name"):
        text = plait.verilog(module, stages=1, name=name)
    assert f"module {name}(" in text and "__1" not in text
