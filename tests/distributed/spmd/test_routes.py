"""Resharding between any two layouts, checked by running it."""

import math
import random
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sharded import collectives_in, mesh_of, module_of, random_sharding, run_partitioned

from plait.dialects import sdy
from plait.distributed.spmd import routes
from plait.distributed.spmd.program import partition_propagated
from plait.ir import Region, TensorType, Value
from plait.ir.types import F64

# Meshes of one size whose axes need not line up with each other.
MESHES = {
    8: [(8,), (4, 2), (2, 2, 2)],
    12: [(12,), (4, 3), (3, 4), (2, 6), (3, 2, 2)],
    6: [(2, 3), (3, 2), (6,)],
}


def move(shape, source, target):
    x = Value(TensorType(shape, F64))
    return module_of(Region([x], [], [x]), [source], [target])


def sharding(mesh, *dims, unreduced=""):
    split = sdy.Sharding.of(mesh, [tuple(map(mesh.axis, names)) for names in dims])
    return replace(split, unreduced=tuple(map(mesh.axis, unreduced)))


def random_move(seed, even):
    rng = random.Random(seed)
    devices, rank = rng.choice([*MESHES]), rng.randint(1, 3)
    ends = []
    for _ in range(2):
        order = rng.sample(range(devices), devices) if rng.random() < 0.2 else ()
        end = random_sharding(rng, mesh_of(*rng.choice(MESHES[devices]), device_ids=order), rank)
        free = [a for a in end.mesh.axes if not any(map(a.overlaps, end.all_axes()))]
        ends.append(replace(end, unreduced=tuple(a for a in free if rng.random() < 0.3)))
    multiples = [
        math.lcm(*map(sdy.size_of, pair))
        for pair in zip(*(e.axes_by_dim for e in ends), strict=True)
    ]
    return tuple(k * rng.randint(1, 2) if even else rng.randint(1, 14) for k in multiples), *ends


@settings(max_examples=50)
@given(st.integers(0, 2**32), st.booleans())
def test_every_element_arrives(seed, even):
    shape, source, target = random_move(seed, even)
    x = np.arange(1.0, math.prod(shape) + 1).reshape(shape)
    np.testing.assert_array_equal(run_partitioned(move(shape, source, target), [x])[0], x)


@settings(max_examples=50)
@given(st.integers(0, 2**32))
def test_no_device_holds_more_than_at_the_start_or_the_end(seed):
    shape, source, target = random_move(seed, even=True)
    local = partition_propagated(move(shape, source, target)).module
    largest = max(math.prod(end.local_shape(shape)) for end in (source, target))
    floats = [type for op in local.walk() for type in op.types if type.element is F64]
    assert all(type.size <= largest for type in floats)


@given(st.integers(0, 2**32))
def test_the_direct_route_arrives_too(seed):
    with mock.patch.object(routes, "_PATIENCE", 0):
        routes.find_route.cache_clear()
        shape, source, target = random_move(seed, even=False)
        x = np.arange(1.0, math.prod(shape) + 1).reshape(shape)
        np.testing.assert_array_equal(run_partitioned(move(shape, source, target), [x])[0], x)
    routes.find_route.cache_clear()


XY = mesh_of(4, 2)


@pytest.mark.parametrize(
    ("source", "target", "collectives", "share_sent"),
    [
        (sharding(XY, "", ""), sharding(XY, "x", "y"), {}, 0),
        (sharding(XY, "x", ""), sharding(XY, "", "x"), {"all_to_all": 1}, 3 / 16),
        (sharding(XY, "x", ""), sharding(XY, "", "y"), {"all_gather": 1}, 3 / 8),
        (sharding(XY, "xy", ""), sharding(XY, "yx", ""), {"collective_permute": 1}, 1 / 8),
        (sharding(XY, "xy", ""), sharding(XY, "", ""), {"all_gather": 1}, 7 / 8),
        (sharding(XY, "x", ""), sharding(XY, "yx", ""), {"collective_permute": 1}, 1 / 8),
        (sharding(XY, "", "", unreduced="x"), sharding(XY, "x", ""), {"reduce_scatter": 1}, 3 / 4),
        (sharding(XY, "", "", unreduced="x"), sharding(XY, "y", ""), {"all_reduce": 1}, 3 / 4),
        (sharding(XY, "", "", unreduced="x"), sharding(XY, "y", "", unreduced="x"), {}, 0),
    ],
)
def test_known_cheapest_routes(source, target, collectives, share_sent):
    parts = partition_propagated(move((16, 16), source, target))
    assert collectives_in(parts.module) == collectives
    assert sum(transfer.sent for transfer in parts.transfers) == share_sent * 16 * 16 * 8


def test_two_axes_change_dimension_with_no_full_copy():
    module = move((8, 8, 8), sharding(XY, "y", "", "x"), sharding(XY, "", "xy", ""))
    local = partition_propagated(module).module
    assert collectives_in(local) == {"all_to_all": 2}
    assert {type.size for op in local.walk() for type in op.types} == {64}
    x = np.arange(512.0).reshape(8, 8, 8)
    np.testing.assert_array_equal(run_partitioned(module, [x])[0], x)


def test_the_report_says_what_forced_a_collective():
    (transfer,) = partition_propagated(
        move((8, 8), sharding(XY, "x", "y"), sharding(XY, "", "y"))
    ).transfers
    assert (transfer.axes, transfer.source, transfer.target) == (
        ('"x"',),
        '[{"x"}, {"y"}]',
        '[{}, {"y"}]',
    )
