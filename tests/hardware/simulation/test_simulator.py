"""What `plait.simulate` does with each kind of channel, effect and ending."""

import itertools
import math
import random
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.procs import chan, package, proc, run

import plait

EXAMPLES = Path(__file__).parents[3] / "examples" / "hardware" / "procs"
STEP = "one: bits[8] = literal(value=1)", "m: bits[8] = add(n, one)", "next (m)"
COUNTER = "(n: bits[8], init={0})"


def relay(name, source, sink):
    return proc(
        f"{name}()",
        f"x = take(t, channel={source})",
        f"s: token = send(x_token, x, channel={sink})",
    )


def test_the_examples_compute_what_they_say():
    rng = random.Random(0)
    data = [rng.randrange(256) for _ in range(400)]

    def outputs(name, **inputs):
        inputs = {f"{name}__{channel}": values for channel, values in inputs.items()}
        (sent,) = run(plait.load(EXAMPLES / f"{name}.ir"), 100_000, **inputs).values()
        return sent

    packets = [f"({byte}, {int(i % 100 == 99)})" for i, byte in enumerate(data)]
    sums = [zlib.crc32(bytes(data[i : i + 100])) for i in range(0, 400, 100)]
    assert outputs("crc32", bytes=packets) == sums
    filtered = np.convolve(data, [-3, 12, 47, 72, 72, 47, 12, -3])[:400] % 2**32
    assert outputs("fir", samples=data) == list(filtered)
    pairs = list(itertools.pairwise(data))
    assert outputs("gcd", pairs=pairs) == [math.gcd(*pair) for pair in pairs]
    assert outputs("histogram", bytes=data) == [data[:i].count(x) for i, x in enumerate(data)]
    kept = np.cumsum(np.cumsum(data))[7::8]
    assert outputs("decimator", samples=data) == list(np.diff(kept, 2, prepend=[0, 0]))


def test_a_run_ends_at_its_ticks_or_with_its_inputs():
    module = package(chan("in"), chan("out"), relay("p", "in", "out"))
    for ticks, expected in ((0, []), (2, [5, 6]), (10**30, [5, 6, 7])):
        assert run(module, ticks, **{"in": [5, 6, 7]}) == {"out": expected}
    assert run(module, 9) == {"out": []}


def test_a_send_goes_ahead_of_an_earlier_receive_that_awaits_its_answer():
    asker = proc(
        f"asker{COUNTER}",
        "x = take(t, channel=answer)",
        "shown: token = send(x_token, x, channel=out)",
        "asked: token = send(t, n, channel=question)",
        *STEP,
    )
    channels = map(chan, ("question", "answer", "out"))
    module = package(*channels, asker, relay("echo", "question", "answer"))
    assert run(module, 4) == {"out": [0, 1, 2, 3]}


def test_ordered_sends_keep_their_order_without_tokens():
    body = "x = take(t, channel=in)", "a: token = send(t, x, channel=out)"
    sender = proc(f"p{COUNTER}", *body, "b: token = send(t, n, channel=out)", *STEP)
    module = package(chan("in"), chan("out", more="strictness=arbitrary_static_order"), sender)
    assert run(module, 9, **{"in": [7, 8]}) == {"out": [7, 0, 8, 1]}


def test_a_non_blocking_arbiter_follows_its_model():
    arbiter = proc(
        "arbiter()",
        "a = take(t, channel=in_a, blocking=false)",
        "idle: bits[1] = not(a_valid)",
        "b = take(a_token, predicate=idle, channel=in_b, blocking=false)",
        "x: bits[8] = or(a, b)",
        "y: bits[10] = concat(a_valid, b_valid, x)",
        "s: token = send(b_token, y, channel=out)",
    )
    module = package(chan("in_a"), chan("in_b"), chan("out", "bits[10]"), arbiter)
    expected = [0x201, 0x202, 0x103, 0x104, 0x105, 0, 0]
    assert run(module, 7, in_a=[1, 2], in_b=[3, 4, 5]) == {"out": expected}


@pytest.mark.parametrize("lag", [0, 1])
def test_a_poll_sees_what_was_sent_earlier_in_its_round(lag):
    sometimes = "odd: bits[1] = bit_slice(n, start=0, width=1)"
    sender = proc(
        f"sender{COUNTER}", sometimes, "s: token = send(t, n, predicate=odd, channel=c)", *STEP
    )
    poller = proc(
        "poller()", "x = take(t, channel=c, blocking=false)", "s: token = send(t, x, channel=out)"
    )
    module = package(chan("c"), chan("out"), *[sender, poller][:: -1 if lag else 1])
    assert run(module, 6) == {"out": ([0] * lag + [0, 1, 0, 3, 0, 5])[:6]}


def test_a_poll_keeps_its_answer_while_another_receive_waits():
    asker = proc(
        f"asker{COUNTER}",
        "x = take(t, channel=in, blocking=false)",
        "asked: token = send(x_token, n, channel=question)",
        "y = take(asked, channel=answer)",
        "z: bits[17] = concat(x_valid, x, y)",
        "shown: token = send(y_token, z, channel=out)",
        *STEP,
    )
    channels = chan("in"), chan("question"), chan("answer"), chan("out", "bits[17]")
    module = package(*channels, asker, relay("echo", "question", "answer"))
    assert run(module, 3, **{"in": [7, 8]}) == {"out": [0x10700, 0x10801, 0x00002]}


def test_a_single_value_is_held_and_overwritten():
    held = chan("in", more="kind=single_value")
    module = package(held, chan("out"), relay("p", "in", "out"))
    assert run(module, 4, **{"in": [7, 8]}) == {"out": [7, 8, 8, 8]}
    sends = "a: token = send(t, n, channel=c)", "b: token = send(a, m, channel=c)"
    writer = proc(f"writer{COUNTER}", *STEP[:2], *sends, STEP[2])
    module = package(
        chan("c", more="kind=single_value"), chan("out"), writer, relay("p", "c", "out")
    )
    assert run(module, 3) == {"out": [1, 2, 3]}


def test_a_queue_holds_more_than_its_fifo_would():
    sends = [f"s{i}: token = send({f's{i - 1}' if i else 't'}, n, channel=c)" for i in range(5)]
    channels = chan("c", more="fifo_depth=0, initial_values={9}"), chan("out")
    module = package(*channels, proc(f"p{COUNTER}", *sends, *STEP), relay("q", "c", "out"))
    assert run(module, 3001) == {"out": [9] + [i // 5 % 256 for i in range(3000)]}


def test_large_arrays_pass_through_channels():
    type = "(bits[8][70], ())"
    body = [
        f"got: (token, {type}) = receive(t, channel=c)",
        f"pair: {type} = tuple_index(got, index=1)",
        "old: bits[8][70] = tuple_index(pair, index=0)",
        "x = take(t, channel=in)",
        "new: bits[8][70] = array_update(old, n, indices=[x])",
        "unit: () = tuple()",
        f"following: {type} = tuple(new, unit)",
        "again: token = send(t, following, channel=c)",
        "y: bits[8] = array_index(old, indices=[x])",
        "s: token = send(again, y, channel=out)",
    ]
    loop = chan("c", type, f"initial_values={{({list(range(100, 170))}, ())}}")
    module = package(loop, chan("in"), chan("out"), proc(f"p{COUNTER}", *body, *STEP))
    assert run(module, 9, **{"in": [3, 69, 3, 69]}) == {"out": [103, 169, 0, 1]}


CHECKED = """
fn check(i: bits[16], t: token, x: bits[8]) -> token {
  some: bits[1] = or_reduce(x)
  ret fine: token = assert(t, some, message="x is zero")
}
"""


@pytest.mark.parametrize("trips", [1, 5000])
def test_an_assertion_fails_only_on_values_that_came(trips):
    loop = f"c: token = counted_for(x_token, trip_count={trips}, body=check, invariant_args=[x])"
    module = package(CHECKED, chan("in"), proc("p()", "x = take(t, channel=in)", loop))
    assert plait.simulate(module, {"in": ["1", "2"]}, 9) == {}
    with pytest.raises(plait.CheckError, match=r"x is zero \(in activation 2 of p\)") as caught:
        plait.simulate(module, {"in": ["1", "2", "0", "3"]}, 9)
    assert caught.value.location.line == 5


def test_each_trace_is_shown_once_though_its_proc_waits(capsys):
    asker = proc(
        f"asker{COUNTER}",
        "yes: bits[1] = literal(value=1)",
        'a: token = trace(t, yes, format="asking {}", data_operands=[n])',
        "b: token = send(a, n, channel=question)",
        "x = take(b, channel=answer)",
        "pair: (bits[8], bits[1]) = tuple(x, yes)",
        'c: token = trace(x_token, yes, format="got {:#x}", data_operands=[pair])',
        *STEP,
    )
    module = package(chan("question"), chan("answer"), asker, relay("e", "question", "answer"))
    shown, expected = [], ["asking 0", "got (0x0, 0x1)", "asking 1", "got (0x1, 0x1)"]
    for options in ({}, {"trace": shown.append}, {"trace": None}):
        plait.simulate(module, {}, 2, **options)
    assert shown == expected == capsys.readouterr().err.splitlines()


def test_a_deadlock_names_the_channels_unless_a_value_breaks_it():
    procs = relay("p", "a", "b"), relay("q", "b", "a"), relay("r", "in", "out")
    others = chan("b"), chan("in"), chan("out"), *procs
    with pytest.raises(plait.CheckError, match=r"deadlock: p waits for a; q waits for b$"):
        plait.simulate(package(chan("a"), *others), {"in": ["1"]}, 9)
    primed = package(chan("a", more="initial_values={1}"), *others)
    assert run(primed, 9, **{"in": [1]}) == {"out": [1]}


def test_ctrl_c_stops_an_endless_run():
    module = package(proc(f"p{COUNTER}", *STEP))
    plait.simulate(module, {}, 1)
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            plait.simulate(module, {}, 10**18)
    finally:
        signal.signal(signal.SIGVTALRM, earlier)


def test_threads_share_a_compiled_network():
    module = package(chan("in"), chan("out"), relay("p", "in", "out"))
    inputs = [[f"bits[8]:{(i * step) % 256:#x}" for i in range(9000)] for step in range(4)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda texts: plait.simulate(module, {"in": texts}, 9000)["out"], inputs)
    assert list(outputs) == inputs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"inn": []}, 1), "no input channel named 'inn'; there are in"),
        (({"out": []}, 1), "no input channel named 'out'"),
        (({"in": "1"}, 1), "must be a list of strings"),
        (({"in": [1]}, 1), "must be a string"),
        (({"in": ["1", "bits[9]:1"]}, 1), r"the input in, value 1: expected bits\[8\]"),
        ((["1"], 1), "must be a dict"),
        (({}, -1), "not negative"),
        (({}, 1.5), "must be an integer"),
        (({}, 1, "q"), "no proc is named 'q'; the package has p"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.simulate(package(chan("in"), chan("out"), relay("p", "in", "out")), *arguments)


@pytest.mark.parametrize("text", ["fn f() -> () { ret y: () = tuple() }", "module {}"])
def test_a_module_without_procs_is_refused(text):
    with pytest.raises(plait.PlaitError, match="needs procs"):
        plait.simulate(plait.parse(text), {}, 1)


def burst(depth):
    """Three values go into `data` before the reader hears on `go` that it may start."""
    sends = [f"s{i + 1}: token = send(s{i}, x, channel=data)" for i in range(3)]
    writer = "x = take(t, channel=in0)", "s0: token = identity(t)", *sends
    takes = [f"v{i + 1} = take(v{i}_token, channel=data)" for i in range(3)]
    return package(
        *map(chan, ["in0", "go", "out"]),
        chan("data", more=f"fifo_depth={depth}, strictness=total_order"),
        proc("writer()", *writer, "g: token = send(s3, x, channel=go)"),
        proc("reader()", "v0 = take(t, channel=go)", *takes, "o: token = send(t, v3, channel=out)"),
    )


def test_a_bounded_fifo_that_is_too_shallow_is_a_deadlock():
    inputs = {"in0": ["1", "2", "3"]}
    unbounded = plait.simulate(burst(2), inputs, 9)
    assert plait.simulate(burst(3), inputs, 9, bounded=True) == unbounded
    assert len(unbounded["out"]) == 3
    with pytest.raises(
        plait.CheckError, match="writer waits for room in data; reader waits for go"
    ):
        plait.simulate(burst(2), inputs, 9, bounded=True)


def test_a_bounded_sender_stops_when_its_reader_has_run_out():
    sends = "s: token = send(t, n, channel=link)", "u: token = send(s, n, channel=out)"
    module = package(
        *map(chan, ["in0", "out"]),
        chan("link", more="fifo_depth=4"),
        proc(f"count{COUNTER}", *sends, *STEP),
        proc("sink()", "x = take(t, channel=in0)", "y = take(x_token, channel=link)"),
    )
    assert len(plait.simulate(module, {"in0": ["0"] * 3}, 99, bounded=True)["out"]) == 3 + 4


def test_instances_of_one_proc_treat_a_single_value_as_their_own_channel_needs():
    """One sends to an output, which lists every value, and one to a register."""
    end = "chan_interface {}(direction={}, kind={})".format
    sends = "a: token = send(t, n, channel=c)", *STEP[:2], "b: token = send(a, m, channel=c)"
    module = package(
        proc(f"twice<c: bits[8] out>{COUNTER}", end("c", "send", "single_value"), *sends, STEP[2]),
        proc(
            "net<out_all: bits[8] out, out_last: bits[8] out>()",
            end("out_all", "send", "single_value"),
            chan("held", more="kind=single_value"),
            "proc_instantiation first(out_all, proc=twice)",
            "proc_instantiation second(held, proc=twice)",
            "x = take(t, channel=held)",
            "s: token = send(t, x, channel=out_last)",
        ),
    )
    assert run(module, 3) == {"out_all": [0, 1, 1, 2, 2, 3], "out_last": [1, 2, 3]}


def test_a_procs_own_interface_says_whether_its_sends_keep_their_order():
    """The first send's value comes a turn later than the second's."""
    ordered = "chan_interface c(direction=send, kind=streaming, strictness=arbitrary_static_order)"
    sends = "a: token = send(t, x, channel=c)", "b: token = send(t, n, channel=c)"
    module = package(
        proc(
            f"pair<d: bits[8] in, c: bits[8] out>{COUNTER}",
            ordered,
            "x = take(t, channel=d)",
            *sends,
        ),
        proc("late<d: bits[8] out>(n: bits[8], init={7})", "s: token = send(t, n, channel=d)"),
        proc(
            "net<out: bits[8] out>()",
            chan("link"),
            "proc_instantiation first(link, out, proc=pair)",
            "proc_instantiation second(link, proc=late)",
        ),
    )
    assert run(module, 2) == {"out": [7, 0, 7, 0]}
