import numpy as np
import pytest
from support.circuits import needs
from support.example_scripts import load_example
from support.verilog_tools import lint, log_of, streams

import plait
import plait.numpy as pnp

pytestmark = needs("iverilog")
ROWS = 6
RNG = np.random.default_rng(0)
BYTES = RNG.integers(0, 256, 30, dtype=np.uint8)


def running_sum(xs, first=0):
    return plait.scan(lambda total, x: (total + x, total), pnp.asarray(first, pnp.uint8), xs)


def with_a_gain(xs, gain):
    return running_sum(xs * gain, gain)[1] + 1


def chained(xs):
    return running_sum(running_sum(xs)[1] ^ xs)[1]


def joined_afterwards(xs, ys):
    total, sums = running_sum(xs)
    return total, sums * ys - total


def window(xs):
    taps = np.array([1, 2, 3], np.uint8)

    def step(recent, x):
        recent = pnp.concat([x[None], recent[:-1]])
        return recent, pnp.sum(recent * taps, dtype=pnp.uint8)

    return plait.scan(step, pnp.zeros(3, pnp.uint8), xs)[1]


def pairs(xs):
    rows = pnp.stack([xs, xs >> 1], axis=1) + np.array([3, 5], np.uint8)
    return running_sum(rows, [0, 9])[1][:, ::-1]


def histogram(xs):
    def step(counts, x):
        return counts.at[x % 70].add(1), counts[x % 70] + x

    return plait.scan(step, pnp.zeros(70, pnp.uint8), xs & 0x83)[1]


def packed(results):
    """The last rows as `out` has them: the first result highest, and element 0 lowest."""
    results = results if isinstance(results, tuple) else (results,)
    rows = [np.asarray(r)[-1] if r.shape else np.asarray(r) for r in results]
    return int.from_bytes(b"".join(row.tobytes() for row in reversed(rows)), "little")


@pytest.mark.parametrize(
    "function", [with_a_gain, chained, joined_afterwards, window, pairs, histogram]
)
def test_each_output_is_what_the_function_gives_for_the_rows_so_far(function):
    given = {"xs": BYTES, "ys": BYTES[::-1].copy(), "gain": np.uint8(7)}
    given = {
        name: given[name] for name in function.__code__.co_varnames[: function.__code__.co_argcount]
    }

    def first(count):
        return [value[:count] if value.shape else value for value in given.values()]

    module = plait.jit(function).lower(*first(ROWS))
    text = plait.verilog(module, stages=2, stream=True)
    got = streams(text, {name: value.tolist() for name, value in given.items()}, cycles=200)["out"]
    assert len(got) == len(BYTES)
    for count in (1, 7, len(BYTES)):
        assert got[count - 1] == packed(function(*map(pnp.asarray, first(count))))


def test_a_scan_with_no_inputs_is_a_generator():
    def powers():
        return plait.scan(lambda x, _: (x * 3, x), pnp.uint8(1), length=2)[1]

    got = streams(plait.verilog(plait.jit(powers).lower(), stream=True), {}, cycles=60)["out"]
    assert got[:20] == [3**i % 256 for i in range(20)]


def test_a_scan_from_jax():
    jax = pytest.importorskip("jax")
    function = jax.jit(lambda xs: jax.lax.scan(lambda c, x: (c + x, c + x), np.uint8(0), xs)[1])
    text = plait.verilog(plait.parse(function.lower(BYTES).as_text()), stream=True)
    assert streams(text, {"arg0": BYTES.tolist()})["out"] == BYTES.cumsum(dtype=np.uint8).tolist()


def test_a_loop_that_uses_its_count_is_refused():
    summed = plait.jit(lambda xs: plait.scan(lambda c, x: (c ^ x, c), 0, xs)).lower(np.arange(4))
    module = plait.parse(str(summed).replace("xor %arg1", "xor %arg0"))
    with pytest.raises(plait.PlaitError, match="uses the number of a row"):
        plait.verilog(module, stream=True)


def test_the_example(capsys):
    load_example("hardware/streams.py").main()
    assert capsys.readouterr().out.count("matches") == 2


@needs("verilator")
def test_a_stream_passes_lint_and_its_own_bench():
    module = plait.jit(with_a_gain).lower(BYTES, np.uint8(1))
    lint(plait.verilog(module, stream=True))
    assert log_of(plait.verilog(module, stream=True, testbench=True)).startswith("PASS: 100 values")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda xs: xs + 1, "needs a scan that goes forward"),
        (lambda xs: plait.scan(lambda c, x: (c + x, c), xs[0], xs, reverse=True), "goes forward"),
        (lambda xs: running_sum(xs[::-1]), "not made row by row"),
        (lambda xs: running_sum(xs[1:]), "not made row by row"),
        (lambda xs: running_sum(xs, xs[0]), "not known to work row by row"),
        (lambda xs: running_sum(xs)[1][::-1], "not known to work row by row"),
        (lambda xs: running_sum(xs * BYTES[:ROWS]), "not made row by row"),
        (lambda xs: running_sum(xs, running_sum(xs)[0]), "needs another's last carry"),
        (lambda xs: (running_sum(xs), running_sum(xs[2:])), r"one length, not \[4, 6\]"),
    ],
)
def test_what_is_not_a_stream_is_refused(function, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.verilog(plait.jit(function).lower(BYTES[:ROWS]), stream=True)
