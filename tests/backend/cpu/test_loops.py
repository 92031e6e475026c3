"""One case for each form that a loop can take, at extents that leave a tail."""

import numpy as np
import pytest
from support.kernels import assert_matches_numpy, launches, lowered, whole_numbers
from support.processes import run_python

import plait
from plait.backend.codegen.target import host_target
from plait.backend.cpu.schedule import schedule_nest, worth_keeping
from plait.backend.kernel.loops import simplify_loops
from plait.dialects import stablehlo as hlo

CASES = {
    "runs of a reshape": (lambda m, x: m.reshape(x + x[0], (45, -1)) - x[0, :45, None], (90, 77)),
    "runs of a flipped roll": (lambda m, x: m.flip(m.roll(x, 131, axis=1)) + x, (9, 333)),
    "runs of padding": (lambda m, x: m.pad(x, ((1, 2), (70, 3)))[:, ::-1] + 1, (33, 201)),
    "masked padding": (lambda m, x: m.pad(x, ((1, 2), (5, 3))) + 1, (300, 21)),
    "every third": (lambda m, x: x[:, 1::3] - x[:, 2::3], (40, 699)),
    "interleaved": (lambda m, x: m.stack([x, x + 1, -x], axis=-1), (9001,)),
    "short rows": (lambda m, x: x - m.sum(x, axis=1, keepdims=True), (9001, 3)),
    "transposed": (lambda m, x: x.T + 1, (301, 517)),
    "transposed in a batch": (lambda m, x: m.permute_dims(x, (2, 0, 1)), (3, 130, 270)),
    "regrouped": (lambda m, x: m.reshape(x.T, x.shape) + x, (256, 250)),
    "columns": (lambda m, x: (m.sum(x, axis=0), m.min(x, axis=0)), (1001, 133)),
    "middle axis": (lambda m, x: m.sum(x, axis=1), (3, 701, 45)),
    "outer axes": (lambda m, x: m.sum(x, axis=(0, 2)), (301, 5, 67)),
    "everything": (lambda m, x: m.sum(x[:, 1:]), (301, 401)),
    "first of equal maxima": (
        lambda m, x: (m.argmax(x, axis=1), m.argmin(x), m.argmax(x, axis=0)),
        (150, 999),
    ),
    "running totals": (
        lambda m, x: tuple(m.cumsum(x, axis=d, dtype=x.dtype) for d in (0, 1)),
        (70, 133),
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
@pytest.mark.parametrize("name", CASES)
def test_loop_forms(name, dtype):
    function, shape = CASES[name]
    assert_matches_numpy(function, whole_numbers(*shape, dtype=dtype))


def schedule_of(name):
    function, shape = CASES[name]
    (launch,) = launches(function, whole_numbers(*shape))
    return schedule_nest(simplify_loops(launch.kernel), host_target().costs)


def test_the_cost_model_turns_tiles_and_unrolls_short_axes():
    assert all(schedule_of(name).transposed_along for name in ("transposed", "regrouped"))
    assert [len(schedule_of(n).kernel.stores) for n in ("interleaved", "short rows")] == [3, 3]


@pytest.mark.parametrize("pads", [0, 1])
def test_a_large_stencil_passes_its_rows_through_rings(pads):
    def function(m, u):
        for _ in range(5):
            u = m.pad(u, pads)
            u = (u[:-2, 1:-1] ^ u[2:, 1:-1]) + u[1:-1, :-2] * u[1:-1, 2:]
        return u

    x = whole_numbers(4001, 611, dtype=np.int32)
    assert any(launch.kernel.stages for launch in launches(function, x))
    assert_matches_numpy(function, x)


def test_a_softmax_keeps_its_exponentials():
    def softmax(m, x):
        return m.exp(x) / m.sum(m.exp(x), axis=1, keepdims=True)

    (launch,) = launches(softmax, whole_numbers(40, 300))
    assert [node.kind for node in worth_keeping(launch.kernel, host_target().costs)] == [
        hlo.EXPONENTIAL
    ]


@pytest.mark.parametrize("length", [100, 5000, 100_000])
def test_argmax_finds_the_first_nan(length):
    x = whole_numbers(length)
    x[[length // 2 + 15, length // 2 + 16, length - 1]] = np.nan
    assert_matches_numpy(lambda m, x: (m.argmax(x), m.argmin(x)), x)


@pytest.mark.parametrize("shape", [(3_000_000, 1), (1_000_000, 3), (30_000, 100)])
def test_long_sums_stay_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    (total,) = plait.compile(lowered(lambda m, x: m.sum(x, axis=0), x), "cpu")(x)
    np.testing.assert_allclose(total, x.sum(axis=0, dtype=np.float64), rtol=5e-6)


def test_a_new_length_reuses_the_code():
    def run(length):
        assert_matches_numpy(lambda m, x: (x * x + 1, m.sum(x * 3)), whole_numbers(length))

    run(100_001)
    before = plait.cache_info().compiles
    for length in range(100_003, 100_013, 2):
        run(length)
    assert plait.cache_info().compiles == before


def test_nothing_past_the_ends_of_an_array_is_touched():
    """The array lies between two pages that may not be read, so a stray load is a crash."""
    code = """
        import ctypes, mmap
        from support.kernels import assert_matches_numpy

        page = mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, 17 * page), np.uint8)
        for fence in (memory[:page], memory[-page:]):
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0)
        x = memory[page:-page].view(np.float32).reshape(60, -1)
        x[:] = np.arange(x.size).reshape(x.shape) % 7
        wild = np.array([0, 59, 10**9, -(10**9), 2**62], np.int64)
        for function in [
            lambda m, x: m.pad(x, ((2, 2), (90, 90))) + 1,
            lambda m, x: m.pad(m.reshape(x, (-1, 20)), 3) + 1,
            lambda m, x: m.reshape(x, (-1,))[2::3] + m.reshape(x, (-1,))[::-3],
            lambda m, x: m.concat([x[:, 5:], x[:, :9] + 1], axis=1) * 2,
            lambda m, x: x[:, 3:].T + 1,
            lambda m, x: (x[:, 7:] @ x[:, 7:].T, x[5:, :].T @ x[5:, 3:], m.sum(x[:, 1:], axis=1)),
        ]:
            assert_matches_numpy(function, x)
        rows = np.asarray(plait.jit(lambda x, i: xp.take(x, i, axis=0, mode="clip"))(x, wild))
        print(all((row == x).all(axis=1).any() for row in rows))
    """
    assert run_python(code) == "True"


def test_reductions_down_a_middle_axis_join_their_user(use_costs):
    use_costs(l2_bytes=256 << 10)

    def function(m, x):
        centred = x - m.max(x, axis=1, keepdims=True)
        return centred * m.sum(centred * x, axis=1, keepdims=True, dtype=x.dtype)

    x = whole_numbers(13, 300, 130, dtype=np.int32)
    assert len(launches(function, x)) == 1
    assert_matches_numpy(function, x)
