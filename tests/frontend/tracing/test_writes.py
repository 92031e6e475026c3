"""A write under any transform reaches what it reaches in plain NumPy, or raises."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optree
import pytest
from support.arrays import normal
from support.fake_cupy import Array as ForeignArray
from support.gpus import fake_gpu

import plait
import plait.numpy as xp
from plait import PlaitError

__all__ = ["fake_gpu"]

DATA = normal(4, 6)
KINDS = [np.array, xp.array]


class Python:
    """What the transforms stand for."""

    jit = checkpoint = staticmethod(lambda f: f)
    cond = staticmethod(lambda p, f, g, *xs: f(*xs) if p else g(*xs))
    vmap = staticmethod(lambda f: lambda *xs: np.stack(list(map(f, *xs))))

    @staticmethod
    def while_loop(test, f, x):
        while test(x):
            x = f(x)
        return x

    @staticmethod
    def fori_loop(lower, upper, f, x):
        for i in range(lower, upper):
            x = f(i, x)
        return x

    @staticmethod
    def scan(f, carry, xs):
        for x in xs:
            carry, _ = f(carry, x)
        return carry, None


def assert_equal(got, want):
    for ours, theirs in zip(optree.tree_leaves(got), optree.tree_leaves(want), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, 1e-13, strict=True)


def check(program, kind, jitted=False):
    """`program(transforms, a, b)` does to its arrays what it does in plain Python."""
    theirs, ours = [DATA.copy(), DATA + 1], [kind(DATA), kind(DATA + 1)]
    run = (
        plait.jit(lambda a, b: program(plait, a, b)) if jitted else lambda *xs: program(plait, *xs)
    )
    assert_equal([run(*ours), ours], [program(Python, *theirs), theirs])


def kick(x, v):
    v += 1
    x[1:] += v[:-1]
    return (x * v).sum(), x * 2


def swap(x, v):
    x[...], v[...] = v.copy(), x.copy()
    return x + v


PAIRS = [
    lambda a, b: (a, b),
    lambda a, b: (a.T, b[::-1].T),
    lambda a, b: (a[:, ::2], a[:, 1::2]),
    lambda a, b: (a[0], a[1]),
    lambda a, b: (a, a),
    lambda a, b: (a[1:], a[:-1]),
    lambda a, b: (a[:, :4].T, a[:, 2:]),
]


@pytest.mark.parametrize("kind", [*KINDS, lambda a: xp.asarray(a.copy(), copy=False)])
@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("function", [kick, swap])
def test_jit_writes_to_its_arguments(function, pair, kind):
    def program(t, a, b):
        step = t.jit(function)
        return [step(*pair(a, b)) for _ in range(3)]

    check(program, kind)


@pytest.mark.parametrize("jitted", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("part", [lambda a: a, lambda a: a.T, lambda a: a[:, 1:5]])
@pytest.mark.parametrize("row", [lambda x: x.ravel(), lambda x: x.T.reshape(-1)])
def test_an_arguments_strides_decide_whether_its_reshape_is_a_view(row, part, kind, jitted):
    def bump(x):
        row(x)[2] += 1
        return x * 2

    check(lambda t, a, b: t.jit(lambda x: t.jit(bump)(x))(part(a)), kind, jitted)


@pytest.mark.parametrize("kind", KINDS)
def test_flat_writes_to_an_argument_of_any_strides(kind):
    def bump(x):
        x.flat[5] += 1
        return x * 2

    check(lambda t, a, b: t.jit(bump)(a[:, 1:5]), kind)


@pytest.mark.parametrize("pair", PAIRS)
def test_a_nested_jit_writes_to_its_arguments(pair):
    check(lambda t, a, b: t.jit(kick)(*pair(a, b)), np.array, jitted=True)


def test_writes_are_in_place_and_spare_what_came_before():
    step, x, v = plait.jit(kick), xp.array(DATA), xp.array(DATA)
    earlier, address = v * 2, x.node.value.ctypes.data
    step(x, v)
    step(x, v)
    assert x.node.value.ctypes.data == address
    assert_equal([earlier, v], [DATA * 2, DATA + 2])


def test_a_result_aliases_no_written_argument():
    def bump(x):
        x += 1
        return x, x[1:]

    data = DATA.copy()
    results = plait.jit(bump)(data)
    data[:] = 0
    assert_equal(results, [DATA + 1, DATA[1:] + 1])
    assert len(plait.jit(bump).lower(data).entry().type.results) == 3


def test_only_what_numpy_can_change_is_written():
    @plait.jit
    def bump(x):
        x += 1

    values = [np.array(1.0), xp.asarray(1.0), xp.ones(3)[0], np.float64(1), np.ones(1, ">f8")]
    for x in values * 2:
        bump(x)
    assert [x.item() for x in values] == [3, 3, 1, 1, 3]
    for x in (np.broadcast_to(1.0, 3), xp.broadcast_to(1.0, 3)):
        with pytest.raises(PlaitError, match="read-only"):
            bump(x)


@pytest.mark.parametrize("kind", KINDS)
def test_containers_are_changed_as_the_function_changes_them(kind):
    def advance(state, *, log):
        state["u"][0] += state["t"]
        state["t"] += 0.5
        state["u"], state["w"] = state["w"], state["u"]
        state["last"] = state["u"] * 2
        log[0] = log[0] + 1

    def program(t, a, b):
        state, log, step = {"u": a, "w": b, "t": 1.0}, [0], t.jit(advance)
        for _ in range(3):
            step(state, log=log)
        assert state["u"] is b and type(state["t"]) is float
        return state, log

    check(program, kind)


def test_a_container_that_is_passed_twice_cannot_be_changed():
    with pytest.raises(PlaitError, match="twice"):
        plait.jit(lambda a, b: a.update(k=b["k"] + 1))(state := {"k": 1.0}, state)


def test_the_attributes_of_a_registered_class_are_changed():
    class Ball:
        def __init__(self, x):
            self.x = x

    def move(ball):
        ball.x = ball.x + 1

    optree.register_pytree_node(
        Ball, lambda b: ([b.x], None), lambda _, xs: Ball(*xs), namespace="plait"
    )
    plait.jit(move)(ball := Ball(DATA))
    assert_equal(ball.x, DATA + 1)


@pytest.mark.parametrize("kind", KINDS)
def test_an_argument_that_is_also_closed_over(kind):
    def program(t, a, b):
        def clear(x):
            x[0] = 0
            return a * 2

        return t.jit(clear)(b), t.jit(clear)(a)

    check(program, kind)


def test_a_failed_check_leaves_no_other_value_in_an_argument():
    def read(x, i):
        doubled = x * 2
        x += 1
        return doubled, doubled[i]

    data = np.arange(4.0)
    with pytest.raises(IndexError):
        plait.jit(read)(data, 9)
    assert data.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", KINDS)
def test_threads_write_through_separate_masks(kind):
    @plait.jit
    def count(x, mask):
        x[...] = xp.where(mask, x + 1, x)

    x, interval = kind(np.zeros(20_000)), sys.getswitchinterval()
    masks = [np.arange(x.size) % 4 == k for k in range(4)]
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda mask: [count(x, mask) for _ in range(50)], masks))
    finally:
        sys.setswitchinterval(interval)
    assert_equal(x, np.full(x.size, 50.0))


def test_arrays_on_the_gpu_are_written(fake_gpu):
    class Theirs:
        def __init__(self, array):
            self.array, self.shape, self.dtype = array, array.shape, array.dtype
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        def __setitem__(self, key, value):
            self.array[key] = value

    step, want = plait.jit(kick), [DATA.copy(), DATA.copy()]
    kick(*want)
    x, host = xp.asarray(DATA, device="cuda"), DATA.copy()
    address = x.node.value.address
    step(x, host)
    assert x.node.value.address == address
    assert_equal([x, host], want)
    theirs, lent = DATA.T.view(ForeignArray).copy().T, DATA.view(ForeignArray).copy()
    shared = xp.from_dlpack(lent, copy=False)
    earlier = shared * 2
    step(Theirs(theirs), shared)
    plait.block(earlier)
    assert_equal([theirs, lent, earlier], [*want, DATA * 2])
    with pytest.raises(PlaitError, match="overlap"):
        step(Theirs(theirs), Theirs(theirs))


def add_row(i, x):
    x[i] += x[i - 1]
    return x


def relax(i, pair):
    old, new = pair
    new[1:] = old[:-1] + 1
    return new, old


def drop(i, x):
    x += 1
    return x * 2


def grow(x):
    x[...] = abs(x) * 2 + 1
    return x.sum()


def running_total(total, row):
    total += row
    row[...] = total
    return total, None


def through_rows(i, x):
    row, column = x[i], x[:, i][::-1]
    row[1:] *= 2
    x[i][0] = column[0]
    x[i] += row
    column += row[:4]
    x[i], x[0] = x[0], x[i]
    return x


TRANSFORMED = [
    lambda t, a, b: t.fori_loop(1, 3, through_rows, a) + 0,
    lambda t, a, b: t.jit(kick)(a[a[:, 0].argmax()], a[a[:, 0].argmax()]),
    lambda t, a, b: t.fori_loop(1, 4, add_row, a.T[b[0].argmax()]) + 0,
    lambda t, a, b: t.fori_loop(1, 4, add_row, a) + 0,
    lambda t, a, b: t.fori_loop(0, 3, relax, (a, b))[0] + 0,
    lambda t, a, b: t.fori_loop(0, 2, relax, (a[1:], b[:-1]))[0] + 0,
    lambda t, a, b: t.fori_loop(0, 3, drop, a),
    lambda t, a, b: t.fori_loop(0, 0, drop, a) + 0,
    lambda t, a, b: t.while_loop(lambda p: p[0][3, 0] < 2, lambda p: relax(0, p), (a, b))[0] + 0,
    lambda t, a, b: t.scan(running_total, a[0], b)[0] + 0,
    lambda t, a, b: t.cond(a[0, 0] < 0, lambda x, y: grow(x), lambda x, y: grow(y), a, b),
    lambda t, a, b: t.cond(a[0, 0] > 0, lambda x, y: grow(x), lambda x, y: grow(y), a, b),
    lambda t, a, b: t.vmap(grow)(a.T),
    lambda t, a, b: t.checkpoint(grow)(a),
]


@pytest.mark.parametrize("program", TRANSFORMED)
@pytest.mark.parametrize(
    ("kind", "jitted"), [(np.array, False), (xp.array, False), (np.array, True)]
)
def test_control_flow_and_batching_write_to_their_operands(program, kind, jitted):
    check(program, kind, jitted)


@pytest.mark.parametrize("jitted", [False, True])
def test_only_the_branch_that_runs_writes_to_an_array_from_outside(jitted):
    def program(t, a, b):
        return [t.cond(a[i, 0] > 0, lambda: grow(b), lambda: b.sum()) for i in range(4)]

    check(program, xp.array, jitted)


def test_derivatives_make_the_writes_once():
    def loss(w, scratch):
        scratch += w
        w *= 2
        return (w * w).sum()

    w, scratch = DATA.copy(), xp.zeros((4, 6))
    assert_equal([plait.grad(loss)(w, scratch), w, scratch], [DATA * 8, DATA * 2, DATA])
    _, slope = plait.jvp(loss, (w, scratch), (np.ones((4, 6)),) * 2)
    assert_equal([slope, w, scratch], [DATA.sum() * 16, DATA * 4, DATA * 3])


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda a: plait.fori_loop(0, 3, lambda i, s: s + grow(a), 0.0), "from outside"),
        (lambda a: plait.vmap(lambda x: grow(a) + x)(DATA), "from outside"),
        (lambda a: plait.while_loop(lambda x: grow(x) < 0, xp.abs, a), "an argument"),
        (lambda a: plait.fori_loop(0, 3, relax, (a, a)), "also sees"),
        (lambda a: plait.grad(lambda x, y: grow(x) + y.sum())(a, a), "also sees"),
        (lambda a: plait.fori_loop(0, 3, lambda i, x: add_row(i, x)[::-1], a), "as a view"),
    ],
)
def test_a_write_that_cannot_be_passed_on_is_refused(program, words):
    a = xp.array(DATA)
    with pytest.raises(PlaitError, match=words):
        program(a)
    assert_equal(a, DATA)


def test_a_function_that_fails_leaves_no_stand_in_behind():
    total = xp.zeros(2)
    with contextlib.suppress(ZeroDivisionError):
        plait.jit(lambda x: (total.fill(x), 1 // 0))(1.0)
    assert total.tolist() == [0, 0]


def shift(x, y):
    x[1:] += y[:-1]
    return x - y


def random_history(seed, m, jit):
    """Views, copies, exports and writes, in a random order. Gives every array that it made."""
    rng, step, source = np.random.default_rng(seed), jit(shift), np.arange(16.0).reshape(4, 4)
    arrays, shown, exports = [m.array(source), m.asarray(source, copy=False), source], [], []
    for n in range(25):
        x, y = (arrays[i] for i in rng.integers(len(arrays), size=2))
        match rng.integers(9):
            case 0:
                arrays.append(m.transpose(x))
            case 1:
                arrays.append(x.view("i8").view("f8"))
            case 2:
                arrays.append(m.ascontiguousarray(x).copy())
            case 3:
                arrays.append(m.ascontiguousarray(m.add(x, y)).copy())
            case 4:
                arrays.append(np.from_dlpack(x))
            case 5:
                exports.append(np.asarray(x))
                shown.append(exports[-1].copy())
            case 6:
                x[rng.integers(4), 1:] = n
            case 7:
                x[...] = y * 0.5
            case 8:
                shown.append(step(x, y))
    return arrays + shown


@pytest.mark.parametrize("seed", range(30))
def test_random_histories_of_aliases_agree_with_numpy(seed):
    assert_equal(random_history(seed, xp, plait.jit), random_history(seed, np, Python.jit))
