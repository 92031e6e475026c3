"""Runs fragments on their meshes: one thread for each mesh, or one sequence for each MPI rank.

All follow one order of the ops, in which each value is made before it is used. Sending never
blocks, so whoever has the earliest unfinished op can always run it, and nothing deadlocks.
`routes` says which pieces of a value go where, and `posts` carries them.
"""

from __future__ import annotations

import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from threading import Thread
from typing import Any, NamedTuple

import numpy as np

from plait.dialects import mpmd
from plait.distributed.mpmd.donation import donated_operands
from plait.distributed.mpmd.fragments import describe, mesh_type
from plait.errors import PlaitError
from plait.ir import Op, Region, Value
from plait.ir.liveness import dead_after
from plait.runtime import mpi
from plait.runtime.cuda.arrays import DeviceArray
from plait.runtime.devices import Array, Devices, Shards, ShardsRunner
from plait.runtime.mpi_devices import MpiDevices
from plait.runtime.pipeline.posts import Post, RankPost, ThreadPost
from plait.runtime.pipeline.routes import Holding, TransferRoute, deal_ranks
from plait.runtime.sharded_array import ShardedArray

# Compiles a fragment for its mesh's devices. It may overwrite the operands at some positions.
FragmentCompiler = Callable[[Op, Devices, frozenset[int]], ShardsRunner]
Held = dict[Value, Shards]


class MeshSite(NamedTuple):
    """Where a mesh's devices are."""

    devices: Devices
    ranks: tuple[int, ...]  # The rank of each device.


def sites_of(topology: mpmd.Topology) -> dict[str, MeshSite]:
    """Where each mesh's devices are, by its name."""
    sizes, sites = [mesh.size for _, mesh in topology.meshes], {}
    dealt = deal_ranks(sizes, mpi.process_count())
    for name, size, ranks in zip(topology.names, sizes, dealt, strict=True):
        devices = MpiDevices(size, ranks) if mpi.process_count() > 1 else Devices(size)
        sites[name] = MeshSite(devices, tuple([ranks[d * len(ranks) // size] for d in range(size)]))
    return sites


class _Action(NamedTuple):
    """A send, a wait or a fragment. `run` reads and adds to the values that its thread holds."""

    run: Callable[[Held, Post], None]
    reads: tuple[Value, ...]


class Pipeline:
    """Runs a lowered pipeline.

    Call it with whole arrays. A rank reads only the arguments that its own meshes hold.

    Every rank gets each result whole, except that those in `kept` go only to the ranks of their
    own mesh, and are None elsewhere. Ranks compare the program's `digest` before each run.
    """

    def __init__(
        self,
        body: Region,
        sites: dict[str, MeshSite],
        compile_fragment: FragmentCompiler,
        digest: bytes,
        kept: frozenset[int] = frozenset(),
    ) -> None:
        self._body, self._sites, self._compile_fragment = body, sites, compile_fragment
        self._is_spread = mpi.process_count() > 1
        self._errand = digest + f"keep {sorted(kept)}".encode()
        self._actions: defaultdict[str, list[_Action]] = defaultdict(list)  # By thread.
        self._on_the_way: dict[Value, TransferRoute] = {}
        self._donated = donated_operands(body)
        for op in body.ops:
            if op.kind is mpmd.TRANSFER:
                self._add_transfer(op)
            else:
                self._add_fragment(op)
        self._deliveries = [self._add_delivery(v, i in kept) for i, v in enumerate(body.results)]
        self._dead = {
            t: dead_after([a.reads for a in actions]) for t, actions in self._actions.items()
        }

    # Planning.

    def _thread_for(self, mesh: str) -> str:
        """The name of the thread that runs a mesh. A rank has one for all its meshes."""
        return "" if self._is_spread else mesh

    def _thread_of(self, value: Value) -> str:
        return self._thread_for(mesh_type(value).mesh)

    def _holding(self, value: Value) -> Holding:
        type = mesh_type(value)
        return Holding(type.tensor, type.tiling, self._sites[type.mesh].ranks)

    def _await(self, value: Value) -> None:
        """Have a thread wait for the value's transfer, now that it first needs the value."""
        if route := self._on_the_way.pop(value, None):
            action = _Action(lambda held, post: held.update({value: route.finish(post)}), ())
            self._actions[self._thread_of(value)].append(action)

    def _add_send(self, value: Value, target: Holding) -> TransferRoute:
        self._await(value)
        route = TransferRoute(self._holding(value), target)
        action = _Action(lambda held, post: route.start(post, held.get(value, {})), (value,))
        self._actions[self._thread_of(value)].append(action)
        return route

    def _add_transfer(self, op: Op) -> None:
        self._on_the_way[op.result] = self._add_send(op.operands[0], self._holding(op.result))

    def _add_delivery(self, value: Value, is_kept: bool) -> TransferRoute:
        type = mesh_type(value)
        ranks = set(self._sites[type.mesh].ranks) if is_kept else range(mpi.process_count())
        return self._add_send(value, Holding(type.tensor, None, tuple(sorted(ranks))))

    def _add_fragment(self, op: Op) -> None:
        devices = self._sites[op["mesh_name"]].devices
        if not devices.local:
            return
        runner = self._compile_fragment(op, devices, self._donated[op])

        def run(held: Held, post: Post) -> None:
            try:
                held.update(zip(op.results, runner([held[v] for v in op.operands]), strict=True))
            except Exception as error:
                _blame(error, op)
                raise

        for value in op.operands:
            self._await(value)
        self._actions[self._thread_for(op["mesh_name"])].append(_Action(run, op.operands))

    # Running.

    def __call__(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        held: dict[str, Held] = {thread: {} for thread in self._actions}
        # Gathering a sharded argument takes every rank, even one that has no use for it.
        arrays = [np.asarray(a) if isinstance(a, ShardedArray) else a for a in arguments]
        for value, array in zip(self._body.arguments, arrays, strict=True):
            if (thread := self._thread_of(value)) in held:
                held[thread][value] = self._shards(value, array)
        results = self._run_on_rank(held) if self._is_spread else self._run_on_threads(held)
        return _unaliased(results, arrays)

    def _shards(self, value: Value, array: Any) -> Shards:
        type = mesh_type(value)
        devices = self._sites[type.mesh].devices
        if type.tiling is None:
            return dict.fromkeys(devices.local, array)
        whole = np.asarray(array)
        return ShardedArray.build(type.tensor, type.tiling, devices, whole.__getitem__).shards

    def _work(self, thread: str, held: Held, post: Post) -> None:
        for action, dead in zip(self._actions[thread], self._dead[thread], strict=True):
            action.run(held, post)
            for value in dead:
                held.pop(value, None)

    def _results(self, post: Post) -> list[Array | None]:
        return [next(iter(route.finish(post).values()), None) for route in self._deliveries]

    def _run_on_threads(self, held: dict[str, Held]) -> list[Array | None]:
        post, failures = ThreadPost(), list[BaseException]()

        def work(thread: str) -> None:
            try:
                self._work(thread, held.pop(thread), post)
            except BaseException as error:
                failures.append(error)  # The first is the cause; any later one may be `Closed`.
                post.close()

        # They are daemons, so that Ctrl-C need not wait for a fragment that never ends.
        threads = [Thread(target=work, args=[name], daemon=True) for name in self._actions]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except BaseException:
            post.close()
            raise
        if failures:
            raise failures[0]
        return self._results(post)

    def _run_on_rank(self, held: dict[str, Held]) -> list[Array | None]:
        mpi.job().roll_call(self._errand)
        post = RankPost()
        try:
            for thread in self._actions:
                self._work(thread, held.pop(thread), post)
            results = self._results(post)
            post.flush()
        except BaseException as error:
            # The others are waiting for this rank, so no handler could put things right.
            report = str(error) if isinstance(error, PlaitError) else traceback.format_exc()
            print(f"rank {mpi.process_index()}: {report}", file=sys.stderr)
            mpi.abort(1)
            raise
        return results


def _blame(error: Exception, fragment: Op) -> None:
    if isinstance(error, PlaitError):
        error.message = f"in {describe(fragment)}: {error.message}"
        error.at(fragment.location)
    else:
        error.add_note(f"in {describe(fragment)}")


def _address(array: Array | DeviceArray) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data


def _unaliased(results: Sequence[Array | None], arguments: Sequence[Any]) -> tuple[Any, ...]:
    """The results, each copied if it shares its memory with an argument or another result.

    A transfer within a process makes no copy, so its result may be another value's memory.
    """
    seen, unique = {_address(array) for array in arguments if array is not None}, []
    for result in results:
        if result is not None:
            if _address(result) in seen:
                result = result.copy()
            seen.add(_address(result))
        unique.append(result)
    return tuple(unique)
