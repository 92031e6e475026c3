"""A matcher takes only the graphs that a walk would give its key."""

import random

import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait.frontend.lazy import evaluation, matchers
from plait.frontend.lazy.graphs import Graph


@pytest.fixture(autouse=True)
def no_matchers(monkeypatch):
    monkeypatch.setattr(matchers, "_matchers", {})


def learnt(*arrays):
    matchers.add_matcher(Graph([x.node for x in arrays]).key)


def is_recognised(*arrays):
    return matchers.recognised([x.node for x in arrays]) is not None


def test_a_loop_stops_walking_and_still_sees_new_inputs(monkeypatch):
    walks, walk = [], evaluation.Graph
    monkeypatch.setattr(evaluation, "Graph", lambda *a, **k: walks.append(1) or walk(*a, **k))
    for n in range(1, 2 * matchers.WALKS_BEFORE_MATCHING):
        x = xp.asarray([n, 1.0, 2, 3, 4, 5, 6])
        assert ((x * n - x) / 2 + n).tolist()[0] == (n * n - n) / 2 + n
    assert len(walks) == matchers.WALKS_BEFORE_MATCHING


def test_a_graph_with_a_held_or_a_known_node_is_left_to_the_walk():
    x = xp.asarray(np.arange(5.0))
    learnt(-(x * 2) + x)
    alone, held = -(x * 3) + x, x * 3
    assert is_recognised(alone)
    first, second = -held + x, -held + x
    assert not is_recognised(first)
    plait.block(held)
    del held, first
    assert not is_recognised(second)


def test_random_graphs_that_differ_only_in_what_they_share():
    rng, leaves = random.Random(0), [xp.asarray([float(n)]) for n in (1, 2)]

    def graph(leaves, choices):
        values = list(leaves)
        for i, j in choices:
            values.append(values[i] - (values[j] if j else 3.0))
        return values[-1]

    found = 0
    for _ in range(600):
        choices = [(rng.randrange(1, n), rng.randrange(n)) for n in (2, 3, 4)]
        result = graph(leaves, choices)
        found += is_recognised(result)
        learnt(result)
        assert result.item() == graph([1.0, 2.0], choices)
    assert found > 100
