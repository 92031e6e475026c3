import itertools
import random
import re

import pytest
from support import procs
from support.circuits import needs
from support.random_networks import RandomNetwork
from support.verilog_tools import check_structure, lint, log_of, streams, transfers

import plait

pytestmark = needs("iverilog")
VALUES = list(range(1, 41))


def package(channels, *procs):
    """Each channel is `name` or `name:options`, of bytes; `in…` and `out…` are external."""
    lines = ["package p"]
    for number, channel in enumerate(channels.split()):
        name, _, options = channel.partition(":")
        ops = {"in": "receive_only", "ou": "send_only"}.get(name[:2], "send_receive")
        options = options if options.startswith("kind") else f"kind=streaming,{options}".rstrip(",")
        lines.append(f"chan {name}(bits[8], id={number}, ops={ops}, {options})")
    for number, body in enumerate(procs):
        lines.append(f"{'top ' * (not number)}proc p{number}(s: bits[8], init={{0}}) {{")
        lines += ["t: token = after_all()", "one: bits[8] = literal(value=1)", *body, "}"]
    return plait.parse("\n".join(lines))


def receive(name, channel, after="t", more=""):
    """Defines the data `name`, the token `name_t` and, if it does not block, the bit `name_v`."""
    polls = "blocking=false" in more
    type = f"(token, bits[8]{', bits[1]' * polls})"
    return "\n".join(
        [
            f"{name}_r: {type} = receive({after}, channel={channel}{more})",
            f"{name}_t: token = tuple_index({name}_r, index=0)",
            f"{name}: bits[8] = tuple_index({name}_r, index=1)",
            *[f"{name}_v: bits[1] = tuple_index({name}_r, index=2)"] * polls,
        ]
    )


def send(value, channel, after="t", more=""):
    return f"{value}_{channel}: token = send({after}, {value}, channel={channel}{more})"


def keep(value):
    return f"kept: () = next_value(param=s, value={value})"


def forward(source, target):
    return [receive("x", source), send("x", target, "x_t")]


POLLS = ", blocking=false"
ACCUMULATOR = [receive("x", "in0"), "y: bits[8] = umul(x, x)", "z: bits[8] = add(s, y)"]
ACCUMULATOR += ["w: bits[8] = umul(z, z)", send("w", "out", "x_t"), keep("z")]


def random_design(seed):
    """A network, and whether its FIFOs are so deep that it must get as far as the simulator."""
    network, rng = RandomNetwork(seed), random.Random(seed)
    is_deep = seed % 2 == 0

    def with_depth(found):
        return f"{found[0]}, fifo_depth={999 if is_deep else rng.choice([0, 0, 1, 2, 3, 4])}"

    return network, plait.parse(re.sub("ops=send_receive", with_depth, network.text())), is_deep


@pytest.mark.parametrize("seed", sorted({*range(24)} - {1, 3, 7, 9, 11, 16, 19}))  # Those deadlock.
def test_random_networks_under_random_stalls(seed):
    network, module, is_deep = random_design(seed)
    text = plait.verilog(module, stages=seed % 5, optimize=seed % 3 > 0)
    polled = [name for name in network.inputs if name.startswith("poll")]
    got = streams(text, network.inputs, cycles=500, steady=polled, seed=seed)
    short, long = (plait.simulate(module, network.input_texts(), ticks) for ticks in (10, 500))
    for name, values in got.items():
        # When an input runs out, early stages are a few activations ahead, and late ones behind.
        wanted = [int(text.partition(":")[2], 0) for text in long[name]]
        assert values[: len(wanted)] == wanted[: len(values)]
        assert len(short[name]) * is_deep - 3 <= len(values) <= len(wanted) + 12


@needs("verilator")
@needs("yosys")
def test_random_networks_pass_lint_and_have_no_combinational_loop():
    designs = [random_design(seed)[1] for seed in range(1, 16, 2)]
    texts = [plait.verilog(d, stages=i % 4, name=f"net{i}") for i, d in enumerate(designs)]
    lint(*texts)
    check_structure("\n".join(texts))


@pytest.mark.parametrize("stages", [1, 3])
def test_state_takes_one_value_in_each_cycle(stages):
    text = plait.verilog(package("in0 out", ACCUMULATOR), stages=stages)
    cycles, values = zip(*transfers(text, {"in0": VALUES}, stalls=False)["out"], strict=True)
    assert list(values) == [z * z % 256 for z in itertools.accumulate(x * x for x in VALUES)]
    assert list(cycles) == list(range(stages, stages + len(VALUES)))


@pytest.mark.parametrize("depth", [0, 1, 2, 5, 8])
def test_a_fifo_holds_its_depth_and_runs_at_full_rate(depth):
    """The reader waits for a start that comes late, or never. The writer reports each write."""
    writer = [receive("x", "in0"), send("x", "link", "x_t"), send("x", "out_log", "x_t")]
    reader = [receive("go", "in_go"), *forward("link", "out")]
    text = plait.verilog(package(f"in0 in_go link:fifo_depth={depth} out out_log", writer, reader))
    assert len(streams(text, {"in0": VALUES})["out_log"]) == depth + 2
    assert streams(text, {"in0": VALUES, "in_go": VALUES})["out"] == VALUES
    timed = transfers(text, {"in0": VALUES, "in_go": VALUES}, stalls=False)["out"]
    assert timed == [(2 + i, value) for i, value in enumerate(VALUES)]


@needs("yosys")
@pytest.mark.parametrize("stages", [1, 2])
def test_a_request_and_its_answer_over_channels_of_no_depth(stages):
    client = [receive("x", "in0"), send("x", "ask", "x_t"), receive("y", "answer", "x_ask")]
    server = [receive("x", "ask"), "y: bits[8] = add(x, s)", send("y", "answer", "x_t"), keep("y")]
    channels = "in0 ask:fifo_depth=0 answer:fifo_depth=0 out"
    text = plait.verilog(
        package(channels, [*client, send("y", "out", "y_t")], server), stages=stages
    )
    check_structure(text)
    assert streams(text, {"in0": VALUES})["out"] == [n % 256 for n in itertools.accumulate(VALUES)]


def test_a_receive_does_not_hold_up_the_send_that_it_waits_for():
    """No token joins the two, and the send's value is the slower, so it would be the later."""
    squares = [f"x{i + 1}: bits[8] = umul(x{i}, x{i})" for i in range(2)]
    client = [receive("y", "answer"), "z: bits[8] = umul(y, y)", "w: bits[8] = umul(z, y)"]
    client += [send("w", "out", "y_t"), receive("x0", "in0"), *squares, send("x2", "ask", "x0_t")]
    text = plait.verilog(package("in0 ask answer out", client, forward("ask", "answer")), stages=2)
    assert streams(text, {"in0": VALUES})["out"] == [x**12 % 256 for x in VALUES]


@pytest.mark.parametrize("stages", [1, 2])
def test_a_non_blocking_receive_gives_every_reader_the_same_answer(stages):
    """One output may take the answer "nothing" long before the other can."""
    body = [receive("x", "in0", more=POLLS), send("x", "out_a", "x_t"), send("x", "out_b", "x_t")]
    got = streams(plait.verilog(package("in0 out_a out_b", body), stages=stages), {"in0": VALUES})
    assert got["out_a"][:200] == got["out_b"][:200]
    assert list(filter(None, got["out_a"])) == VALUES
    assert got["out_a"].index(VALUES[-1]) > len(VALUES)


def test_two_polls_of_one_channel_lose_nothing():
    body = [receive("x", "in0", more=POLLS), receive("y", "in0", "x_t", POLLS)]
    body += [
        send("x", "out", "y_t", ", predicate=x_v"),
        send("y", "out", "x_out", ", predicate=y_v"),
    ]
    module = package("in0:strictness=total_order out:strictness=total_order", body)
    assert streams(plait.verilog(module), {"in0": VALUES})["out"] == VALUES


def test_an_arbiter_merges_two_streams_and_prefers_the_first():
    body = [receive("a", "in_a", more=POLLS), "idle: bits[1] = not(a_v)"]
    body += [receive("b", "in_b", "a_t", f", predicate=idle{POLLS}"), "x: bits[8] = or(a, b)"]
    body += ["any: bits[1] = or(a_v, b_v)", send("x", "out", "b_t", ", predicate=any")]
    text = plait.verilog(package("in_a in_b out", body), stages=2)
    inputs = {"in_a": VALUES, "in_b": [x + 100 for x in VALUES]}
    merged = streams(text, inputs)["out"]
    assert sorted(merged, key=lambda x: x > 100) == inputs["in_a"] + inputs["in_b"] != merged
    assert streams(text, inputs, steady=["in_a"])["out"] == inputs["in_a"] + inputs["in_b"]


def test_receives_that_exclude_each_other_need_no_register():
    body = ["odd: bits[1] = bit_slice(s, start=0, width=1)", "even: bits[1] = not(odd)"]
    body += [
        receive("a", "in0", more=", predicate=odd"),
        receive("b", "in0", more=", predicate=even"),
    ]
    body += ["x: bits[8] = sub(b, a)", send("x", "out"), "n: bits[8] = add(s, one)", keep("n")]
    text = plait.verilog(package("in0 out", body))
    assert "held" not in text
    assert streams(text, {"in0": VALUES})["out"] == [(x if x % 2 else -x) % 256 for x in VALUES]


def test_single_value_channels_are_plain_wires():
    body = [receive("k", "in_gain"), receive("x", "in0"), "y: bits[8] = umul(k, x)"]
    channels = "in_gain:kind=single_value in0 last:kind=single_value out"
    reader = [receive("x", "last"), send("x", "out", "x_t")]
    text = plait.verilog(package(channels, [*body, send("y", "last")], reader))
    assert "in_gain_vld" not in text
    got = streams(text, {"in_gain": 3, "in0": VALUES}, steady=["out"])["out"]
    assert list(dict.fromkeys(got)) == [3 * x for x in VALUES]


def test_a_period_sets_the_count_of_stages():
    text = plait.verilog(package("in0 out", ACCUMULATOR), period=20)
    assert all(float(depth) <= 20 for depth in re.findall(r"about (\S+) gates", text))
    assert transfers(text, {"in0": [3]}, stalls=False)["out"] == [(3, 81)]


def test_feedback_that_is_too_slow_is_shown():
    body = ["a: bits[8] = umul(s, s)", "b: bits[8] = add(a, one)", send("b", "out"), keep("b")]
    with pytest.raises(plait.PlaitError) as caught:
        plait.verilog(package("out", body), period=20)
    assert re.search(
        r"feedback through the state s .* more than the period of 20. The path is:\n"
        r"  a = umul at <text>:6: \d+\n  b = add at <text>:7: \d+",
        str(caught.value),
    )


def test_a_min_delay_takes_stages_and_cannot_lie_on_feedback():
    pause = "later: token = min_delay(x_t, delay=2)"
    module = package("in0 out", [receive("x", "in0"), pause, send("x", "out", "later")])
    assert transfers(plait.verilog(module, stages=3), {"in0": [7]}, stalls=False) == {
        "out": [(3, 7)]
    }
    with pytest.raises(plait.PlaitError, match="needs 3 stages for its min_delay ops, not 2"):
        plait.verilog(module, stages=2)
    body = ["go: bits[1] = or_reduce(s)", receive("x", "in0", more=", predicate=go"), pause]
    module = package("in0 in1", [*body, receive("y", "in1", "later"), keep("y")])
    with pytest.raises(plait.PlaitError, match=r"(?s)a min_delay of 2 lies on it.*\n  the state s"):
        plait.verilog(module, stages=5)


def test_an_assertion_is_reported_once_however_long_its_stage_stalls():
    check = ["ok: bits[1] = ne(x, one)", 'c: token = assert(x_t, ok, message="not one")']
    text = plait.verilog(package("in0 out", [*forward("in0", "out"), *check]))
    bench = "module bench; reg clk = 0, rst = 1, ready = 0; always #1 clk = !clk;"
    bench += "p0 unit(clk, rst, 8'd1, 1'd1, , , , ready);"
    bench += "initial begin #4 rst = 0; #20 ready = 1; #2 ready = 0; #20 $finish; end endmodule"
    assert log_of(text, bench).count("assertion failed: not one") == 2


@needs("verilator")
def test_channels_with_no_bits_or_no_user():
    text = """package p
    top proc net<go: () in, done: () out, idle: bits[4] in, quiet: bits[4] out>() {
      chan_interface go(direction=receive, kind=streaming)
      chan_interface done(direction=send, kind=streaming)
      chan_interface idle(direction=receive, kind=streaming)
      chan_interface quiet(direction=send, kind=streaming)
      chan event((), id=0, kind=streaming, ops=send_receive, fifo_depth=3)
      chan_interface event(direction=send, kind=streaming)
      chan_interface event(direction=receive, kind=streaming)
      t: token = after_all()
      nothing: () = tuple()
      a: (token, ()) = receive(t, channel=go)
      a_t: token = tuple_index(a, index=0)
      b: token = send(a_t, nothing, channel=event)
      c: (token, ()) = receive(b, channel=event)
      c_t: token = tuple_index(c, index=0)
      d: token = send(c_t, nothing, channel=done)
    }"""
    text = plait.verilog(plait.parse(text), stages=2)
    lint(text)
    assert streams(text, {"go": [0] * 9, "idle": [1]}) == {"done": [0] * 9, "quiet": []}


def test_the_options_of_functions_are_refused():
    with pytest.raises(plait.PlaitError, match="valid and stall are for functions"):
        plait.verilog(package("in0 out", ACCUMULATOR), valid=True)


@pytest.mark.parametrize(
    ("options", "more"),
    [
        ("bypass=false,register_push_outputs=true", 0),
        ("register_pop_outputs=true", 1),
        ("input_flop_kind=flop,output_flop_kind=skid", 3),
    ],
)
def test_the_registers_that_a_channel_declares_add_to_its_room(options, more):
    writer = [receive("x", "in0"), send("x", "link", "x_t"), send("x", "out_log", "x_t")]
    reader = [receive("go", "in_go"), *forward("link", "out")]
    module = package(f"in0 in_go link:fifo_depth=2,{options} out out_log", writer, reader)
    assert len(streams(plait.verilog(module), {"in0": VALUES})["out_log"]) == 4 + more


@pytest.mark.parametrize("initial", [[7], [7, 8, 9]])
def test_an_inputs_initial_values_come_first(initial):
    options = f"initial_values={{{','.join(map(str, initial))}}}"
    text = plait.verilog(package(f"in0:{options} out", forward("in0", "out")))
    assert streams(text, {"in0": VALUES})["out"] == initial + VALUES


def test_an_input_with_a_flop_is_ready_before_its_proc_is():
    module = package(
        "in0:input_flop_kind=flop in1 out", [receive("k", "in1"), *forward("in0", "out")]
    )
    bench = "module bench; reg clk = 0, rst = 1; wire ready; always #1 clk = !clk;"
    bench += "p0 unit(clk, rst, 8'd1, 1'd0, ready, 8'd1, 1'd0, , , , 1'd1);"
    bench += 'initial begin #4 rst = 0; #4 $display("%b", ready); $finish(0); end endmodule'
    assert log_of(plait.verilog(module), bench) == "1\n"


@pytest.mark.parametrize("option", ["fifo_depth=2,fifo_wrapper=mine", "flow_control=valid_data"])
def test_an_option_that_is_not_met_is_reported(option):
    with pytest.warns(UserWarning, match="not mine|only if out_rdy is high"):
        plait.verilog(package(f"in0 out:{option}", forward("in0", "out")))


def test_every_reader_of_a_single_value_sees_the_same_one():
    counter = ["n: bits[8] = add(s, one)", send("n", "now"), keep("n")]
    reader = [receive("x", "now"), send("x", "out_a", "x_t"), send("x", "out_b", "x_t")]
    module = package("now:kind=single_value out_a out_b", reader, counter)
    got = streams(plait.verilog(module), {})
    assert got["out_a"][:100] == got["out_b"][:100]
    assert len(set(got["out_a"])) > 50


def test_a_send_that_does_not_happen_holds_up_no_later_one():
    """Only at run time do the two exclude each other. The first would need the second's answer."""
    client = ["never: bits[1] = eq(s, one)", receive("y", "answer"), receive("x", "in0")]
    client += [send("y", "ask", more=", predicate=never"), send("x", "ask"), send("y", "out")]
    channels = "in0 ask:strictness=runtime_mutually_exclusive answer out"
    module = package(channels, client, forward("ask", "answer"))
    assert streams(plait.verilog(module, stages=2), {"in0": VALUES})["out"] == VALUES


def test_state_that_only_an_assertion_reads_goes_with_it():
    check = ["n: bits[8] = add(s, x)", "ok: bits[1] = ne(n, one)", keep("n")]
    check.append('c: token = assert(t, ok, message="one")')
    module = package("in0 out", [*forward("in0", "out"), *check])
    assert "+" not in plait.verilog(module, optimize=True, assertions=False)


@pytest.mark.parametrize("helpers", [1, 2])
def test_without_a_top_the_procs_are_the_design_and_not_their_helpers(helpers):
    text = str(package("in0 link out", forward("in0", "link"), forward("link", "out")))
    text += "".join(f"fn f{i}.init() -> () {{ ret r: () = tuple() }}\n" for i in range(helpers))
    module = plait.parse(text.replace("top proc", "proc"))
    for design in (module, plait.transform(module, "optimize")):
        assert plait.verilog(design).startswith("module p0(")


@pytest.mark.parametrize("free", ["writer", "reader"])
def test_stages_do_not_make_a_burst_wait_for_what_only_it_can_cause(free):
    """One proc orders `go` against four values on `data`. In the other, only its stages do."""
    writer = [receive("x", "in0"), "d0_data: token = identity(x_t)"]
    reader = ["v0_t: token = identity(" + ("g_t)" if free == "writer" else "t)")]
    for i in range(4):
        writer += [f"d{i + 1}: bits[8] = identity(x)", send(f"d{i + 1}", "data", f"d{i}_data")]
        reader.append(receive(f"v{i + 1}", "data", f"v{i}_t"))
    writer += ["a: bits[8] = umul(x, x)", "b: bits[8] = umul(a, x)"]
    writer.append(send("b", "go", "x_t" if free == "writer" else "d4_data"))
    reader = [receive("g", "go"), *reader, "h: bits[8] = umul(g, g)", "y: bits[8] = umul(h, v4)"]
    channels = "in0 data:strictness=total_order go out"
    module = package(channels, writer, [*reader, send("y", "out")])
    assert plait.simulate(module, {"in0": ["2"]}, 9, bounded=True) == {"out": ["bits[8]:0x80"]}
    text = plait.verilog(module, stages=2)
    assert streams(text, {"in0": VALUES})["out"] == [x**7 % 256 for x in VALUES]


@pytest.mark.parametrize("read", ["ram", "next_ram"])
def test_a_ram_has_an_array_of_next_values_only_if_that_is_read(read):
    lines = [receive("x", "in0"), "at: bits[6] = bit_slice(x, start=0, width=6)"]
    lines.append("next_ram: bits[8][64] = array_update(ram, x, indices=[at])")
    lines += ["by: bits[6] = bit_slice(x, start=1, width=6)", "next (next_ram)"]
    lines += [f"y: bits[8] = array_index({read}, indices=[by])", send("y", "out")]
    state = f"(ram: bits[8][64], init={{{list(range(100, 164))}}})"
    module = procs.package(*map(procs.chan, ["in0", "out"]), procs.proc(f"p{state}", *lines))
    text, values = plait.verilog(module), [1, 2, 0, 9, 3, 4, 19, 7, 14, 6]
    assert bool(re.search(r"wire .* \[0:63]", text)) == (read == "next_ram")
    assert streams(text, {"in0": values}) == procs.run(module, 99, in0=values)
