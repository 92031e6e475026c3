"""`shard_map`: a function that is written for one device and runs on each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial, wraps
from itertools import compress
from typing import Any

import optree

from plait.autodiff.dependence import call as inline
from plait.dialects import sdy
from plait.dialects.sdy.manual import manual_computation, shared_axes, tile_type
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import spec_of_type
from plait.frontend.tracing.manual_axes import ManualAxis, made_manual, require_free
from plait.frontend.tracing.meshes import Mesh, P, sdy_mesh, sharding_of
from plait.frontend.tracing.pickling import made_by
from plait.frontend.tracing.trace import name_of, trace_leaves
from plait.frontend.tracing.trees import NAMESPACE, flatten
from plait.frontend.tracing.variance import varying_results, with_copies_counted
from plait.ir import Region, TensorType, Value
from plait.ir.types import I32
from plait.numpy.arrays import Array
from plait.numpy.binding import call
from plait.numpy.conversion import as_array
from plait.opt.rewrite import count_uses
from plait.opt.tensor.dead_values import without_dead_values


def shard_map(
    function: Callable[..., Any] | None = None,
    /,
    *,
    mesh: Mesh,
    in_specs: Any,
    out_specs: Any,
    axis_names: Collection[str] | None = None,
    check_vma: bool = True,
) -> Any:
    """Call `function` on each device's tiles of the arguments, and join its results.

    The specs are trees of `P` that are prefixes of the arguments and of the results. With
    `axis_names`, only those axes are manual, and plait still shards over the others. `check_vma`
    follows which values vary along each axis: a result may not differ along an axis that its spec
    leaves out, and to `grad` a value that devices agree on is one value. With no function, this
    gives a decorator.
    """
    options = {name: value for name, value in locals().items() if name != "function"}
    region = _ManualRegion(mesh, axis_names)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def mapped(*arguments: Any) -> Any:
            return region.apply(function, arguments, in_specs, out_specs, check_vma)

        return made_by(mapped, shard_map, function, **options)

    return decorate if function is None else decorate(function)


class _ManualRegion:
    def __init__(self, mesh: Mesh, names: Collection[str] | None) -> None:
        self.mesh, self.layout = mesh, sdy_mesh(mesh)
        chosen = [names] if isinstance(names, str) else names or mesh.shape
        sharding_of(mesh, (tuple(chosen),), 1)
        self.axes = tuple([name for name in mesh.shape if name in chosen])

    def apply(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        in_specs: Any,
        out_specs: Any,
        check: bool,
    ) -> Any:
        """Apply the manual computation to whole arrays.

        Its body takes its coordinates along the axes, then the tiles, then what it captures.
        """
        require_free(self.layout, self.axes)
        leaves, structure = flatten(arguments)
        arrays = [as_array(leaf) for leaf in leaves]
        specs = _leaf_specs(
            "in_specs", tuple(in_specs) if type(in_specs) is list else in_specs, arguments
        )
        shardings = [self._split(spec, x.shape) for spec, x in zip(specs, arrays, strict=True)]
        types = [TensorType((1,), I32)] * len(self.axes)
        types += [
            tile_type(x.spec.type, s, self.axes) for x, s in zip(arrays, shardings, strict=True)
        ]
        body = partial(self._run, check, lambda *tiles: function(*structure.unflatten(tiles)))
        traced = trace_leaves(body, [*map(spec_of_type, types)], name_of(function))
        shardings = [*(self._sharding(P(name), 1) for name in self.axes), *shardings]
        shardings += [self._sharding(P(), x.ndim) for x in traced.captured]
        specs = _leaf_specs("out_specs", out_specs, traced.structure.unflatten(traced.specs))
        outs = [self._sharding(p, len(s.shape)) for p, s in zip(specs, traced.specs, strict=True)]
        region = self._checked(traced.region, shardings, outs) if check else traced.region
        operands = [*arrays, *traced.captured]
        whole = self._whole(region, [x.spec.type for x in operands], shardings, outs)
        return traced.structure.unflatten(call(whole, operands))

    def _run(self, check: bool, function: Callable[..., Any], *tracers: Array) -> Any:
        own = {
            name: ManualAxis(self.layout, x, check)
            for name, x in zip(self.axes, tracers, strict=False)
        }
        with made_manual(own):
            return function(*tracers[len(self.axes) :])

    def _sharding(self, spec: P, rank: int) -> sdy.Sharding:
        """The sharding for a spec. Its dimensions stay open if other axes could split them."""
        sharding = sharding_of(self.mesh, (spec,), rank)
        for axis in sharding.all_axes():
            if axis.name not in self.axes:
                raise PlaitValueError(f"{spec} names {axis}, which is not in axis_names")
        is_open = len(self.axes) < len(self.mesh.shape)
        return sharding.with_dims(sdy.DimSharding(dim.axes, is_open) for dim in sharding.dims)

    def _split(self, spec: P, shape: tuple[int, ...]) -> sdy.Sharding:
        sharding = self._sharding(spec, len(shape))
        for extent, dim in zip(shape, sharding.dims, strict=True):
            if extent % (tiles := sdy.size_of(dim.axes)):
                raise PlaitValueError(
                    f"shard_map cannot split an array of shape {shape} as {spec}: "
                    f"{tiles} devices do not divide {extent}"
                )
        return sharding

    def _checked(
        self, body: Region, ins: Sequence[sdy.Sharding], outs: Sequence[sdy.Sharding]
    ) -> Region:
        """The body with its derivatives settled, once its results are known to fit their specs."""
        is_split = {name: [not shared_axes(s, [name]) for s in ins] for name in self.axes}
        body = without_dead_values(with_copies_counted(body, self.layout, is_split))
        for name in self.axes:
            varies = varying_results(body, is_split[name], self.layout, name)
            for index, sharding in compress(enumerate(outs), varies):
                if self.mesh.shape[name] > 1 and shared_axes(sharding, [name]):
                    raise PlaitValueError(
                        f'result {index} of shard_map may differ along "{name}", but its out_specs '
                        f'leave "{name}" out; name the axis, combine it with a collective such as '
                        "psum, or pass check_vma=False"
                    )
        return body

    def _whole(
        self,
        body: Region,
        types: Sequence[TensorType],
        ins: Sequence[sdy.Sharding],
        outs: Sequence[sdy.Sharding],
    ) -> Region:
        """The region that applies the manual computation to whole arrays."""
        builder, uses = TensorBuilder(), count_uses(body)
        is_used = [argument in uses for argument in body.arguments]
        trimmed = Region(compress(body.arguments, is_used), body.ops, body.results)

        def build(*values: Value) -> Sequence[Value]:
            counts = [builder.iota(TensorType((self.mesh.shape[a],), I32), 0) for a in self.axes]
            operands = [*compress(zip([*counts, *values], ins, strict=True), is_used)]
            return manual_computation(
                builder, self.axes, operands, outs, lambda *tiles: inline(builder, trimmed, tiles)
            )

        return builder.region(types, build)


def _leaf_specs(role: str, specs: Any, tree: Any) -> list[P]:
    if not all(isinstance(spec, P) for spec in flatten(specs)[0]):
        raise PlaitTypeError(f"{role} must be a plait.P or a tree of them, not {specs!r}")
    try:
        return optree.broadcast_prefix(specs, tree, namespace=NAMESPACE)
    except ValueError as error:
        raise PlaitValueError(f"{role} does not fit: {error}") from None
