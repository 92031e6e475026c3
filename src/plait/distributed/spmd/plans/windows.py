"""Plans of the ops that slide a window: each device fetches a halo from its neighbours."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import FactorKind, ShardingRule
from plait.distributed.sharding.rules import arithmetic
from plait.distributed.sharding.rules.builder import FactorRuleBuilder
from plait.distributed.spmd.builder import DeviceBuilder, Tile
from plait.distributed.spmd.division import keeping_whole
from plait.distributed.spmd.halos import Windows, dilated, fetch_windows
from plait.distributed.spmd.layout import Digits, Layout, count
from plait.distributed.spmd.partitioner import Partitioner, ResultTiles
from plait.distributed.spmd.plans.shifts import aligned_rule, fetch_for_windows
from plait.distributed.spmd.plans.sums import combiner_of
from plait.index import ceil_div
from plait.ir import Op, Value


class _Slide(NamedTuple):
    """How a window moves along one dimension of an image."""

    size: int
    stride: int
    padding: tuple[int, int]
    image_dilation: int = 1
    window_dilation: int = 1

    def span(self, outputs: int, size: int) -> int:
        """How much of the dilated image some neighbouring windows of this size cover."""
        return (outputs - 1) * self.stride + (size - 1) * self.window_dilation + 1

    @property
    def is_trivial(self) -> bool:
        return self.size == self.stride == self.image_dilation == 1 and not any(self.padding)


def _slides(*columns: Sequence[Any]) -> list[_Slide]:
    """One for each dimension, from a sequence for each field."""
    return [_Slide(*fields) for fields in zip(*columns, strict=True)]


def _sliding_dims(layout: Layout, slides: list[_Slide]) -> list[int]:
    """The split dimensions along which windows reach into other tiles."""
    return [dim for dim, digits in enumerate(layout.dims) if digits and not slides[dim].is_trivial]


def _with_halo(
    builder: DeviceBuilder,
    image: Tile,
    slide: _Slide,
    windows: Windows,
    outputs: int,
    filler: Value,
) -> Tile:
    """Each device's part of the dilated and padded image. `outputs` counts all the windows."""
    image = dilated(builder, image, windows.dim, slide.image_dilation, filler)
    used = range(windows.start, windows.start + slide.span(outputs, slide.size))
    return image._replace(value=fetch_windows(builder, image, windows, filler, used))


def _of_outputs(dim: int, digits: Digits, slide: _Slide, outputs: int) -> Windows:
    """What a device must see in order to compute its tile of the outputs."""
    block = ceil_div(outputs, count(digits))
    width = slide.span(block, slide.size)
    return Windows(dim, digits, -slide.padding[0], block * slide.stride, width)


def _already_applied(
    op: Op, positions: Collection[int], dilations: str
) -> dict[str, tuple[object, ...]]:
    """The attributes of an op whose image is padded and dilated already at some positions."""
    return {
        name: tuple([nothing if i in positions else item for i, item in enumerate(op[name])])
        for name, nothing in (("padding", (0, 0)), (dilations, 1))
    }


def reduce_window(p: Partitioner, op: Op) -> ResultTiles:
    names = "window_dimensions", "window_strides", "padding", "base_dilations", "window_dilations"
    slides = _slides(*[op[name] for name in names])
    shape, inputs = op.results[0].shape, len(op.results)
    # The halo of a running sum would be the whole dimension.
    long = {d for d, n in enumerate(op.operands[0].shape) if 2 * slides[d].size > max(n, 2)}
    layout = p.divide(op, keeping_whole(aligned_rule(op), lambda dim, _: dim in long)).results[0]
    sliding = _sliding_dims(layout, slides)
    initials = [p.store.fetch(value).value for value in op.operands[inputs:]]
    images = []
    for operand, initial in zip(op.operands, initials, strict=False):
        image = fetch_for_windows(p, operand, layout, sliding)
        for dim in sliding:
            windows = _of_outputs(dim, layout.dims[dim], slides[dim], shape[dim])
            image = _with_halo(p.builder, image, slides[dim], windows, shape[dim], initial)
        images.append(image)
    changes = _already_applied(op, sliding, "base_dilations")
    return p.emit(op, [*images, *initials], [layout] * inputs, None, **changes)


class _Spatial(NamedTuple):
    """One spatial dimension of a convolution, as each tensor numbers it."""

    image: int
    kernel: int
    output: int
    slide: _Slide


def _spatial_dimensions(op: Op) -> list[_Spatial]:
    dims = [op[f"{tensor}_spatial_dimensions"] for tensor in ("input", "kernel", "output")]
    sizes = [op.operands[1].shape[dim] for dim in dims[1]]
    steps = [op[name] for name in ("window_strides", "padding", "lhs_dilation", "rhs_dilation")]
    return [_Spatial(*fields) for fields in zip(*dims, _slides(sizes, *steps), strict=True)]


def _convolution_rule(op: Op, spatial: list[_Spatial]) -> ShardingRule:
    """An image's dimension goes with the output's, or with the kernel's where that is longer, as
    it is in the convolution that gives a kernel's gradient."""
    rule = FactorRuleBuilder(op)
    for (image, kernel, output, slide), flips in zip(spatial, op["window_reversal"], strict=True):
        outputs = op.result.shape[output]
        if outputs >= slide.size or flips:
            rule.add([image], [output], outputs, FactorKind.PERMUTATION)
            rule.add([None, kernel], [], slide.size, FactorKind.NEED_REPLICATION)
        else:
            rule.add([image, kernel], [], slide.size, FactorKind.REDUCTION)
            rule.add([], [output], outputs, FactorKind.NEED_REPLICATION)
    arithmetic.convolution(op, rule, conservative=True)
    return keeping_whole(rule.build(), lambda _, factor: factor.size == 1)


def convolution(p: Partitioner, op: Op) -> ResultTiles:
    spatial = _spatial_dimensions(op)
    rule = _convolution_rule(op, spatial)
    # Padding in the kernel would meet real elements of the image, and 0 * inf is not 0.
    exact = [rule.operands[1][dims.kernel][0] for dims in spatial]
    division = p.divide(op, rule, hlo.ADD, exact)
    layout = division.operands[0]
    sliding = [i for i, dims in enumerate(spatial) if layout.dims[dims.image]]
    image = fetch_for_windows(p, op.operands[0], layout, [spatial[i].image for i in sliding])
    kernel = p.store.fetch(op.operands[1], division.operands[1])
    if kernel.layout.dims[summed := op["kernel_input_feature_dimension"]]:
        image = p.builder.masked(image, op["input_feature_dimension"], hlo.ADD)
        kernel = p.builder.masked(kernel, summed, hlo.ADD)
    zero = p.builder.scalar(0, image.value.tensor.element)
    for dims in (spatial[i] for i in sliding):
        outputs = op.result.shape[dims.output]
        windows = _convolution_windows(dims, layout.dims[dims.image], kernel, outputs)
        image = _with_halo(p.builder, image, dims.slide, windows, outputs, zero)
    changes = _already_applied(op, sliding, "lhs_dilation")
    output = division.results[0].local_shape(op.result.shape)
    groups = _local_group_counts(op, image, kernel, output)
    return p.emit(op, [image, kernel], division.results, None, **changes, **groups)


def _convolution_windows(dims: _Spatial, digits: Digits, kernel: Tile, outputs: int) -> Windows:
    if not kernel.layout.dims[dims.kernel]:
        return _of_outputs(dims.image, digits, dims.slide, outputs)
    slide, block = dims.slide, kernel.value.shape[dims.kernel]
    step = block * slide.window_dilation
    return Windows(dims.image, digits, -slide.padding[0], step, slide.span(outputs, block))


def _local_group_counts(
    op: Op, image: Tile, kernel: Tile, output: tuple[int, ...]
) -> dict[str, int]:
    features = image.value.shape[op["input_feature_dimension"]]
    batch = image.value.shape[op["input_batch_dimension"]]
    return {
        "feature_group_count": features // kernel.value.shape[op["kernel_input_feature_dimension"]],
        "batch_group_count": batch // output[op["output_batch_dimension"]],
    }


def select_and_scatter(p: Partitioner, op: Op) -> ResultTiles:
    """Each device redoes every window that touches its tile, so nothing has to be sent back."""
    builder, reducer = p.builder, combiner_of(op.regions[1])
    names = "window_dimensions", "window_strides", "padding"
    slides = _slides(*[op[name] for name in names])
    whole = {d for d, s in enumerate(slides) if any(s.padding) or not (reducer or s.is_trivial)}
    (layout,) = p.divide(op, keeping_whole(aligned_rule(op), lambda dim, _: dim in whole)).results
    sliding = _sliding_dims(layout, slides)
    image, source = (fetch_for_windows(p, value, layout, sliding) for value in op.operands[:2])
    owned = []
    for dim in sliding:
        assert reducer is not None
        of_image, of_source = _touching(dim, layout.dims[dim], slides[dim], image.shape[dim])
        nothing = builder.neutral(reducer, source.value.tensor.element)
        image = image._replace(value=fetch_windows(builder, image, of_image))
        source = source._replace(value=fetch_windows(builder, source, of_source, nothing))
        owned.append(of_image)
    operands = image.value, source.value, p.store.fetch(op.operands[2]).value
    attributes = {name: op[name] for name in names}
    (x,) = builder.create(op.kind, operands, attributes, map(p.region, op.regions))
    for dim, digits, start, step, _ in owned:
        tile = Tile(builder.slice_along(x, dim, -start, step - start), op.result.type, layout)
        block = layout.local_shape(tile.shape)[dim]
        x = tile.value
        if block != step:
            x = fetch_windows(builder, tile, Windows(dim, digits, 0, block, block))
    return [Tile(x, op.result.type, layout)]


def _touching(dim: int, digits: Digits, slide: _Slide, extent: int) -> tuple[Windows, Windows]:
    """What a device needs of the image and the source, for a tile of so many whole strides."""
    own = ceil_div(extent, count(digits) * slide.stride)
    before = (slide.size - 1) // slide.stride
    width = max(slide.span(before + own, slide.size), (before + own) * slide.stride)
    of_image = Windows(dim, digits, -before * slide.stride, own * slide.stride, width)
    return of_image, Windows(dim, digits, -before, own, before + own)
