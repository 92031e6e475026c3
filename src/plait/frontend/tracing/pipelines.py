"""`pipeline`: a training step whose layers are spread over several meshes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import cycle, zip_longest
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.checks.failures import Reports, Site
from plait.dialects import mpmd, sdy
from plait.distributed.mpmd.batches.staging import TracedModel
from plait.distributed.mpmd.costs import balance, estimated_cost
from plait.distributed.mpmd.pipelines import export_pipeline, import_pipeline, optimize_pipeline
from plait.distributed.mpmd.propagation import propagate_shardings
from plait.distributed.mpmd.schedules import SCHEDULES, read_schedule
from plait.distributed.mpmd.training import microbatch_sizes, training_step
from plait.driver.executable import Runner
from plait.driver.pipelined import pipelined_runner
from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.nodes import Spec, concrete
from plait.frontend.lazy.programs import backend_for, module_of
from plait.frontend.lazy.traces import current
from plait.frontend.tracing.compiled import runner_value
from plait.frontend.tracing.layers import Layer, Layers
from plait.frontend.tracing.meshes import Mesh, sdy_mesh
from plait.frontend.tracing.trace import leaf_spec
from plait.frontend.tracing.trees import Structure, flatten
from plait.ir import Module
from plait.ir.symbolic import distinct
from plait.numpy.arrays import Array
from plait.numpy.evaluation import block
from plait.runtime import mpi
from plait.runtime.pipeline.routes import deal_ranks

_SIGNATURES_KEPT = 32
_VARIANTS_KEPT = 4
_MOST_BAKED = 2  # So many traces of one signature compile in the numbers that they read.
_ONE_DEVICE = sdy.Mesh((("device", 1),))


def pipeline(
    layers: Sequence[Layer],
    loss: Layer,
    *,
    meshes: int | Sequence[Mesh],
    microbatches: int,
    schedule: str | Sequence[str] | None = "1F1B",
    chunks: int | None = None,
    has_aux: bool = False,
) -> TrainingStep:
    """A training step, `step(params, x, y) -> (loss, grads)`, that runs as a pipeline.

    `layers[i](params[i], h)` gives the next `h`, and `loss(h, y)` a scalar, or `(scalar, metrics)`,
    which `has_aux` insists on. The step gives what `value_and_grad` would on the whole batch, or
    raises an error that names the op which prevents that. The layers are cut into stages of about
    equal cost, `chunks` for each mesh: two for "Circular", otherwise one. `schedule` is a name, or
    for each mesh its order, such as "F0 F1 B0 B1".
    """
    if not isinstance(layers, Sequence) or not all(map(callable, [*layers, loss])):
        raise PlaitTypeError("pipeline needs a list of layers and a loss, all of them functions")
    layouts = (
        list(map(sdy_mesh, meshes))
        if isinstance(meshes, Sequence) and meshes
        else [_ONE_DEVICE] * _count(meshes, "meshes", len(layers))
    )
    if isinstance(schedule, (list, tuple)):
        schedule = "; ".join(map(str, schedule))
    chosen = read_schedule("None" if schedule is None else schedule, len(layouts))
    is_circular = chosen is SCHEDULES["Circular"]
    stages = len(layouts) * _count(1 + is_circular if chunks is None else chunks, "chunks")
    if len(layers) < stages:
        raise PlaitValueError(
            f"{len(layers)} layers cannot fill {stages} stages: there are {len(layouts)} meshes "
            f"with {stages // len(layouts)} chunks each"
        )
    topology = mpmd.Topology(tuple([(f"m{index}", mesh) for index, mesh in enumerate(layouts)]))
    count = _count(microbatches, "microbatches")
    if chosen is not None and chosen.microbatches > count:
        raise PlaitValueError(
            f"the schedule orders {chosen.microbatches} microbatches, not {count}"
        )
    mpi.start()  # From here on, the other ranks notice if this one ends.
    return TrainingStep(
        _Model(tuple(layers), loss, topology, stages, count, str(schedule), has_aux)
    )


def _count(number: Any, name: str, most: float = math.inf) -> int:
    if not isinstance(number, Integral) or isinstance(number, bool):
        raise PlaitTypeError(f"{name} must be an integer, not {number!r}")
    if not 1 <= int(number) <= most:
        limit = "at least 1" if most == math.inf else f"from 1 to the number of layers, {most}"
        raise PlaitValueError(f"{name} must be {limit}, not {number}")
    return int(number)


class _Model(NamedTuple):
    layers: tuple[Layer, ...]
    loss: Layer
    topology: mpmd.Topology
    stages: int
    microbatches: int
    schedule: str
    has_aux: bool


class TrainingStep:
    """What `pipeline` returns. Under `mpiexec`, every rank must make the same calls."""

    def __init__(self, model: _Model) -> None:
        self._model = model
        self._variants_for = lru_cache(_SIGNATURES_KEPT)(partial(_Variants, model))

    def __call__(self, params: Sequence[Any], x: Any, y: Any) -> tuple[Any, Any]:
        """The whole batch's loss, and its gradient for each layer's parameters."""
        program, leaves = self._evaluated(params, x, y)
        return program.run(leaves, keeps_gradients=False)

    def local(self, params: Sequence[Any], x: Any, y: Any) -> tuple[Any, Any]:
        """As a call, but gradients stay on their ranks: for other ranks' arrays, they are None."""
        program, leaves = self._evaluated(params, x, y)
        return program.run(leaves, keeps_gradients=True)

    def local_layers(self, params: Sequence[Any], x: Any, y: Any) -> list[int]:
        """The layers that this rank runs. Of the others' parameters it needs shapes and dtypes."""
        return self._prepare(params, x, y)[0].local_layers

    def lower(self, params: Sequence[Any], x: Any, y: Any) -> Module:
        """The scheduled module. Only the shapes and dtypes of the arguments matter."""
        return self._prepare(params, x, y)[0].module

    def _evaluated(self, params: Sequence[Any], x: Any, y: Any) -> tuple[_StepProgram, list[Any]]:
        if current.trace is not None:
            raise PlaitTypeError("a pipeline's step is compiled already, and cannot be traced")
        block(params, x, y)  # Only then do their specs say where they are.
        return self._prepare(params, x, y)

    def _prepare(self, params: Sequence[Any], x: Any, y: Any) -> tuple[_StepProgram, list[Any]]:
        count = len(self._model.layers)
        if not isinstance(params, (list, tuple)) or len(params) != count:
            raise PlaitValueError(f"params must be a list of {count} entries, one for each layer")
        leaves, structure = flatten((params, x, y))
        signature = structure, tuple(map(leaf_spec, leaves))
        program, captured = self._variants_for(*signature).current()
        return program, [*leaves, *captured]


class _Variants:
    """The programs for one signature. Layers are traced again when what they read has changed."""

    def __init__(self, model: _Model, structure: Structure, specs: tuple[Spec, ...]) -> None:
        self._model, self._structure, self._specs = model, structure, specs
        self._latest: tuple[Layers, _StepProgram] | None = None
        self._programs: dict[Hashable, _StepProgram] = {}
        self._times_traced = 0

    def current(self) -> tuple[_StepProgram, list[Array]]:
        """The program, and the arrays that it takes after the arguments."""
        if self._latest is None or not self._latest[0].holds():
            self._latest = self._trace()
        layers, program = self._latest
        return program, layers.captured

    def _trace(self) -> tuple[Layers, _StepProgram]:
        """Trace the layers and find their program. Numbers that keep changing become arguments."""
        model, bake = self._model, self._times_traced < _MOST_BAKED
        arguments: Any = self._structure.unflatten(self._specs)
        params, x, y = arguments
        sizes = microbatch_sizes(_rows(flatten((x, y))[0]), model.microbatches)
        layers = Layers([*model.layers, model.loss], params, x, y, bake)
        layers.check_loss(model.has_aux)
        self._times_traced += 1
        program = self._programs.pop(layers.key, None)
        if program is None or not program.serves(layers.captured):
            program = _StepProgram(model, self._structure.child(0), self._specs, layers, sizes)
        self._programs = dict([*self._programs.items(), (layers.key, program)][-_VARIANTS_KEPT:])
        return layers, program


class _CapturedArray:
    """A captured array, which remembers its elements if a program was planned around them."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.relied_on: NDArray[Any] | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        self.relied_on = np.array(self._array)
        return self.relied_on


class _StepProgram:
    """The step for one signature and one trace of the layers."""

    def __init__(
        self,
        model: _Model,
        params: Structure,
        specs: tuple[Spec, ...],
        layers: Layers,
        sizes: Sequence[int],
    ) -> None:
        self._params, self._count = params, params.num_leaves
        costs = [estimated_cost(traced.region) for traced in layers.traces]
        runs = balance([*costs[:-2], sum(costs[-2:])], model.stages)  # The loss joins the last.
        self._constants = list(map(_CapturedArray, layers.captured))
        whole = layers.joined(runs, self._constants)
        self._scheduled = partial(_scheduled, model, whole, sizes, specs)
        self._sites: dict[Site, int] = {}
        self._checked = self._scheduled(self._sites)
        self.local_layers = _local_layers(model.topology, runs)
        self._outputs = layers.traces[-1].structure
        self._specs = specs
        self._runners: dict[tuple[str, bool], Runner] = {}
        counts = [child.num_leaves for child in self._params.children()]
        self._is_needed = [i in self.local_layers for i, n in enumerate(counts) for _ in range(n)]

    def serves(self, captured: Sequence[Array]) -> bool:
        pairs = zip([constant.relied_on for constant in self._constants], captured, strict=True)
        return all(old is None or np.array_equal(old, np.asarray(new)) for old, new in pairs)

    @cached_property
    def module(self) -> Module:
        """The scheduled module, without the checks that it makes when it runs."""
        return self._scheduled(None) if self._sites else self._checked

    @cached_property
    def _exported(self) -> Module:
        return export_pipeline(propagate_shardings(self._checked))

    def _runner(self, backend: str, keeps_gradients: bool) -> Runner:
        """The back end's runner. With `keeps_gradients`, they stay on the ranks that make them."""
        if (key := (backend, keeps_gradients)) not in self._runners:
            first = self._outputs.num_leaves
            kept = frozenset(range(first, first + self._count) if keeps_gradients else ())
            self._runners[key] = pipelined_runner(self._exported, backend, kept)
        return self._runners[key]

    def run(self, leaves: list[Any], keeps_gradients: bool) -> tuple[Any, Any]:
        """Run the step on the back end that the leaves' nodes are on.

        The signature does not say where a view or a captured array is.
        """
        evaluate(nodes := [leaf.node for leaf in leaves if type(leaf) is Array])
        backend = backend_for([*self._specs, *[node.spec for node in nodes]])
        runner = self._runner(backend, keeps_gradients)
        # Another rank's parameter is not touched, since it may be only a stand-in.
        values = [
            runner_value(leaf) if is_needed or type(leaf) is Array else None
            for leaf, is_needed in zip_longest(leaves, self._is_needed, fillvalue=True)
        ]
        count = self._outputs.num_leaves
        results = Reports(count + self._count, list(self._sites)).raising(runner)(tuple(values))
        arrays = [None if x is None else Array(concrete(x)) for x in results]
        return self._outputs.unflatten(arrays[:count]), self._params.unflatten(arrays[count:])


def _scheduled(
    model: _Model,
    whole: TracedModel,
    sizes: Sequence[int],
    specs: Sequence[Spec],
    sites: dict[Site, int] | None,
) -> Module:
    main = training_step(whole, sizes, model.topology, model.schedule, sites)
    module = module_of(main.body, specs, "pipeline")
    main = replace(module.entry(), attributes=main.attributes)
    return optimize_pipeline(import_pipeline(module.with_functions([main])))


def _rows(batch: Sequence[Spec]) -> int:
    rows = distinct([spec.shape[0] if spec.shape else 0 for spec in batch])
    if len(rows) != 1 or 0 in rows:
        shapes = ", ".join(str(spec.shape) for spec in batch) or "none"
        raise PlaitValueError(
            f"x and y must have the same number of rows, at least one; their shapes are {shapes}"
        )
    return rows.pop()


def _local_layers(topology: mpmd.Topology, runs: Sequence[range]) -> list[int]:
    ranks = deal_ranks([mesh.size for _, mesh in topology.meshes], mpi.process_count())
    stages = zip(runs, cycle(ranks))
    return [layer for run, owners in stages if mpi.process_index() in owners for layer in run]
