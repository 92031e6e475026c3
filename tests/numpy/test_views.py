import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import assert_same, check, check_lazy, normal

import plait.numpy as xp


def random_view(m, x, rng):
    choice = rng.randrange(4)
    if choice == 0:
        return m.transpose(x, rng.sample(range(x.ndim), x.ndim))
    if choice == 1:
        rows = rng.choice([n for n in range(1, 13) if x.size % n == 0])
        return m.reshape(x, rng.choice([(rows, -1), (-1, rows), (x.size,), (rows, 1, -1)]))
    if choice == 2 and x.ndim > 1:
        return x[rng.randrange(len(x))]
    return x[..., rng.randrange(min(x.shape[-1], 2)) :: rng.choice([1, 1, 2, -1])]


def aliasing_program(seed):
    """Views of views, with writes through any of them, and expressions made in between."""

    def program(m, source):
        rng = random.Random(seed)
        arrays, seen = [source * 2.0], []
        for step in range(8):
            arrays.append(random_view(m, rng.choice(arrays[-2:]), rng))
            seen.append(rng.choice(arrays) + 1.0)
            target = rng.choice(arrays)
            if step % 2:
                target += 1.0
            else:
                target[...] = m.flip(target) * 0.5
        return arrays, seen

    return program


@given(st.integers(0, 10**6))
def test_views_alias_as_in_numpy(seed):
    check_lazy(aliasing_program(seed), normal(4, 6, 5))


@pytest.mark.parametrize("seed", range(3))
def test_large_and_traced_views_alias_too(seed):
    check(aliasing_program(seed), normal(40, 60, 20))


def test_an_element_is_a_copy_and_a_row_is_not():
    def program(m, x):
        x[0, 0], x[0, 1] = x[0, 1], x[0, 0]
        x[1], x[2] = x[2], x[1]
        x[1:] = x[:-1]
        return x

    check_lazy(program, normal(4, 3))


def test_complex_parts_and_diagonals_are_views():
    def program(m, x):
        z = x + 1j * x.T
        parts, diagonal = z.imag.reshape(-1), m.diagonal(z, 1)
        z.real[1] = 5
        z.imag *= 2
        parts[::3] = -1
        return z, parts, diagonal

    check(program, normal(4, 4))


def test_numpys_functions_that_write():
    def program(m, x):
        y = x * 1
        m.add.at(y, ([0, 0], [1, 1]), 2)
        m.copyto(y[1], x[2], where=x[0] > 0)
        m.fill_diagonal(y, 7)
        y[2].sort()
        y[:, 0].fill(3)
        return y

    check(program, normal(3, 4))


def test_writes_do_not_reach_what_came_before():
    source = normal(100_000)
    kept, x = source.copy(), xp.asarray(source)
    source[:] = 0
    earlier = [lambda: x * 1.0, x.copy, lambda: np.asarray(x)]
    earlier += [lambda: x[:90_000] * 1.0, lambda: np.asarray(x[:90_000]), lambda: x[:90_000].copy()]
    for i, read in enumerate(earlier):
        before = read()
        x[i] = math.inf
        assert float(before[i]) == kept[i]


def address(x):
    return x.node.value.ctypes.data


def test_small_writes_happen_in_place():
    want = normal(300, 300)
    x = xp.asarray(want)
    start, row = address(x), x[7]
    for i in range(1, 6):
        for y, same_row in ((x, row), (want, want[7])):
            y[i, i] = y[i - 1, i - 1] + 1
            y[i + 10] = y[i] * same_row
            y[:, i] += 2
            y[[i, 99], 5] = 0
        assert address(x) == start
    assert_same(x, want)


def test_a_broadcast_view_is_read_only_and_follows_its_base():
    x = xp.zeros(3)
    wide = xp.broadcast_to(x, (2, 3))
    x[1] = 5
    assert wide.tolist() == [[0, 5, 0]] * 2
    with pytest.raises(ValueError, match="read-only"):
        wide[0, 0] = 1


def test_slicing_again_and_again_keeps_a_short_path():
    x = xp.arange(3000)
    for _ in range(2000):
        x = x[1:]
    assert len(x.as_view.route.path) == 1 and int(x[0]) == 2000


def test_threads_may_write_to_different_parts():
    x = xp.zeros((64, 100))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: x.__setitem__(i, x[i] + i), range(64)))
    assert_same(x, np.arange(64.0)[:, None] * np.ones(100))


def test_a_bound_is_read_each_time():
    class Length:
        def __index__(self):
            return self.value

    x, length = xp.arange(9), Length()
    for length.value in (2, 5):
        assert x[:length].tolist() == list(range(length.value))
