"""Random shardings, and running a partitioned program against the interpreter."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from plait.dialects import sdy
from plait.dialects.stablehlo.device_groups import COLLECTIVES
from plait.distributed.spmd.program import partition_propagated
from plait.driver.devices import compile_for_devices
from plait.interp import interpret
from plait.ir import Builder, Function, Module, Op, Rebuilder, TensorType, verify
from plait.ir.types import element_of
from plait.runtime.devices import Devices
from plait.runtime.sharded_array import ShardedArray
from plait.text import print_mlir

MESH_SHAPES = [(2,), (3,), (4,), (2, 2), (4, 2), (2, 3), (2, 2, 2), (8,)]


def mesh_of(*sizes, device_ids=()):
    return sdy.Mesh(tuple(zip("xyzw", sizes, strict=False)), tuple(device_ids))


def random_sharding(rng, mesh, rank):
    """Each axis, or each half of one, splits a random dimension or none."""
    axes = []
    for axis in mesh.axes:
        divisors = [n for n in range(2, axis.size) if axis.size % n == 0]
        axes += axis.split(rng.choice(divisors)) if divisors and rng.random() < 0.3 else [axis]
    rng.shuffle(axes)
    dims = [[] for _ in range(rank)]
    for axis in axes:
        if rank and rng.random() < 0.8:
            rng.choice(dims).append(axis)
    return sdy.Sharding.of(mesh, map(sdy.merged, dims))


def module_of(body, arguments=(), results=()):
    """The module whose arguments and results have these shardings."""
    before, after = ({i: {sdy.SHARDING: s} for i, s in enumerate(x)} for x in (arguments, results))
    main = Function("main", body, "public", {}, before, after)
    return Module({"main": main}, printer=print_mlir)


class _Annotator(Rebuilder):
    def __init__(self, choose):
        super().__init__(Builder())
        self.choose = choose

    def visit(self, op, operands):
        attributes = sdy.with_result_shardings(
            op.kind, op.attributes, [*map(self.choose, op.types)]
        )
        regions = tuple(self.region(region) for region in op.regions)
        return self.builder.append(Op(op.kind, operands, op.types, attributes, regions))


def randomly_sharded(rng, body):
    """A module in which every value has a sharding of its own, so that they rarely agree."""
    sizes = rng.choice(MESH_SHAPES)
    count = math.prod(sizes)
    mesh = mesh_of(*sizes, device_ids=rng.sample(range(count), count) * (rng.random() < 0.2))
    chosen = {}

    def choose(type):
        if type.rank not in chosen or rng.random() < 0.4:
            chosen[type.rank] = random_sharding(rng, mesh, type.rank)
        return chosen[type.rank]

    arguments = [choose(type) for type in body.type.arguments]
    annotated = _Annotator(choose).region(body)
    return module_of(annotated, arguments, [choose(type) for type in body.type.results])


def _poisoned(array, sharding, devices):
    """Its shards, with padding that would spoil any result that it reached."""
    type = TensorType(array.shape, element_of(array.dtype))
    shards = ShardedArray.build(type, sharding, devices, lambda index: array[(*index, ...)]).shards
    ones, split = np.ones_like(array), replace(sharding, unreduced=())
    real = ShardedArray.build(type, split, devices, lambda index: ones[(*index, ...)]).shards
    poison = np.array(np.nan if array.dtype.kind == "f" else 1).astype(array.dtype)
    return {device: np.where(real[device], x, poison) for device, x in shards.items()}


def run_partitioned(module, inputs, backend="interpreter"):
    """Partition a module without propagating, run it, and check that replicas agree."""
    parts = partition_propagated(module)
    verify(parts.module)
    devices = Devices(parts.devices)
    arguments = [_poisoned(x, s, devices) for x, s in zip(inputs, parts.arguments, strict=True)]
    made = compile_for_devices(parts, devices, backend)(arguments)
    results = []
    for type, sharding, shards in zip(
        module.entry().type.results, parts.results, made, strict=True
    ):
        results.append(whole := np.asarray(ShardedArray(type, sharding, devices, shards)))
        for device, tile in () if sharding.unreduced else shards.items():
            ((index, part),) = ShardedArray(type, sharding, devices, {device: tile}).local_tiles()
            np.testing.assert_allclose(part, whole[index], rtol=1e-9, atol=1e-9)
    return results


def assert_partition_agrees(body, module, inputs, backend="interpreter"):
    plain = module_of(body)
    expected = interpret(plain, plain.entry(), tuple(inputs))
    for got, want in zip(run_partitioned(module, inputs, backend), expected, strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)


def collectives_in(module):
    """How many there are of each, by short name."""
    names = (op.kind.name.split(".")[1] for op in module.walk() if op.kind in COLLECTIVES)
    return dict(Counter(names))
