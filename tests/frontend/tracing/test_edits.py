"""A change to a dict or a list among the arguments reaches the caller's own, or is refused."""

import numpy as np
import pytest

import plait
import plait.numpy as xp


def advance(state):
    state["t"] = state["t"] + 1
    state["pair"].reverse()
    return state


def total(state):
    return advance(state)["t"] * 2


def first_state():
    return {"t": np.float64(0), "pair": [np.float64(1), np.float64(2)], "kept": np.ones(2)}


def listed(state):
    return plait.tree_map(lambda x: np.asarray(x).tolist(), state)


# Each with the number of times that it advances the state.
TRANSFORMS = {
    "grad": (plait.grad(total), 1),
    "jvp": (lambda s: plait.jvp(total, (s,), (first_state(),)), 1),
    "checkpoint": (plait.grad(plait.checkpoint(total)), 1),
    "an arm that runs": (lambda s: plait.cond(s["t"] == 0, total, lambda s: s["t"], s), 1),
    "an arm that does not": (lambda s: plait.cond(s["t"] == 0, lambda s: s, advance, s), 0),
    "fori_loop": (lambda s: plait.fori_loop(0, 3, lambda i, s: advance(s), s), 3),
    "while_loop": (lambda s: plait.while_loop(lambda s: s["t"] < 2, advance, s), 2),
    "scan": (lambda s: plait.scan(lambda s, _: (advance(s), s["t"]), s, length=3), 3),
}


@pytest.mark.parametrize("jit", [plait.jit, lambda f: f], ids=["jit", "lazy"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_changes_the_callers_containers(name, jit):
    (transformed, times), got, want = TRANSFORMS[name], first_state(), first_state()
    kept, pair = got["kept"], got["pair"]
    jit(transformed)(got)
    for _ in range(times):
        advance(want)
    assert listed(got) == listed(want)
    assert got["kept"] is kept and got["pair"] is pair


def test_members_are_added_and_removed():
    def rename(state):
        state["new"] = state.pop("old")
        return state["new"]

    state = {"old": 2.0}
    assert listed(plait.grad(rename)(state)) == {"old": 1}
    assert listed(state) == {"new": 2}


@pytest.mark.parametrize(
    "function",
    [
        lambda s: plait.fori_loop(0, 2, lambda i, s: dict(advance(s)), s),
        lambda s: plait.while_loop(lambda s: total(s) < 2, lambda s: s, s),
    ],
)
def test_a_change_that_cannot_be_passed_on_is_refused(function):
    with pytest.raises(plait.PlaitError, match="changes a dict or a list"):
        function(first_state())


def test_an_argument_that_is_also_read_from_outside_is_one_dict():
    state = first_state()
    step = plait.jit(lambda s, x: advance(s)["t"] * state["t"] * x.at[0].get())
    assert [float(step(state, np.ones(1))) for _ in range(3)] == [1, 4, 9]
    assert float(step(first_state(), xp.ones(1))) == 3


def test_an_argument_cannot_be_changed_from_outside():
    state = first_state()
    with pytest.raises(plait.PlaitError, match="also its argument"):
        plait.jit(lambda s: total(state) + s["t"])(state)
    assert listed(state) == listed(first_state())
