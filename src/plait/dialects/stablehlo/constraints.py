"""The constraints and the arithmetic on extents that many type rules share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from plait.errors import PlaitError
from plait.index.extents import bound
from plait.ir import DYNAMIC, ElementType, Kind, Region, Signature, TensorType, Type
from plait.ir.types import BOOL, shapes_agree

Shape = tuple[int, ...]

PREDICATE = TensorType((), BOOL)


def check(condition: object, message: str, *details: object) -> None:
    """Raise unless `condition` holds. The message is formatted only then."""
    if not condition:
        shown = [_shown(detail) for detail in details]
        raise PlaitError(message.format(*shown))


def _shown(detail: object) -> str:
    if isinstance(detail, (tuple, list)):
        return f"[{', '.join(map(_shown, detail))}]"
    return str(detail)


def declared_tensor(op: Signature) -> TensorType:
    """The type of the only result, for an op whose operands do not determine it."""
    types = op.declared_types()
    if len(types) != 1 or not isinstance(types[0], TensorType):
        raise PlaitError(f"its result must be one tensor, not {_shown(types)}")
    return types[0]


def declared_element(op: Signature, default: ElementType) -> ElementType:
    return default if op.declared is None else declared_tensor(op).element


def declared_static(op: Signature) -> TensorType:
    result = declared_tensor(op)
    check(result.is_static, "its result must have a static shape, not {}", result)
    return result


def agree(first: int, second: int) -> bool:
    """Whether two extents are equal, if both are known."""
    return first == second or DYNAMIC in (first, second)


def fits(size: int, extent: int) -> bool:
    return size >= 0 and (size <= extent or extent == DYNAMIC)


def divides(count: int, extent: int) -> bool:
    return extent == DYNAMIC or extent % count == 0


def product(extents: Sequence[int]) -> int:
    return DYNAMIC if DYNAMIC in extents else math.prod(extents)


def quotient(extent: int, count: int) -> int:
    return DYNAMIC if extent == DYNAMIC else extent // count


def replaced(shape: Shape, dimension: int, extent: int) -> Shape:
    return (*shape[:dimension], extent, *shape[dimension + 1 :])


def without(shape: Shape, dimensions: Sequence[int]) -> Shape:
    return tuple([n for d, n in enumerate(shape) if d not in dimensions])


def common_shape(tensors: Sequence[TensorType], what: str = "the operands") -> Shape:
    """The shape that all the tensors have, with every extent that any of them knows."""
    shape = tensors[0].shape
    for other in tensors:
        if other.shape != shape:
            message = "{} must have one shape, not {} and {}"
            check(shapes_agree(shape, other.shape), message, what, tensors[0], other)
            shape = tuple(map(max, shape, other.shape))
    return shape


def common_type(tensors: Sequence[TensorType]) -> TensorType:
    first = tensors[0]
    for other in tensors:
        if other is not first and (other.shape != first.shape or other.element != first.element):
            check_same_element(*tensors)
            return first.with_shape(common_shape(tensors))
    return first


def check_same_element(first: TensorType, *others: TensorType) -> None:
    for other in others:
        check(other.element is first.element, "{} and {} must have one element type", first, other)


def check_kind(tensor: TensorType, kinds: Sequence[Kind]) -> None:
    if tensor.element.kind not in kinds:
        allowed = " or ".join(kind.value for kind in kinds)
        raise PlaitError(f"it needs {allowed} elements, not {tensor}")


def check_scalar(name: str, tensor: TensorType) -> None:
    check(not tensor.shape, "{} must have rank 0, not type {}", name, tensor)


def check_indices(name: str, tensor: TensorType) -> None:
    check(tensor.element.is_integer, "{} must hold integers, not be a {}", name, tensor)


def check_index_vector(name: str, tensor: TensorType, length: int) -> None:
    """The tensor holds one integer for each of `length` dimensions."""
    check_indices(name, tensor)
    is_vector = tensor.shape == (length,)
    check(is_vector, "{} must be a vector of {} integers, not a {}", name, length, tensor)


def check_dimension(name: str, dimension: int, rank: int) -> None:
    check(0 <= dimension < rank, "{} is {}, out of range for rank {}", name, dimension, rank)


def check_dimensions(name: str, dimensions: Sequence[int], rank: int) -> None:
    """The dimensions are in range and distinct."""
    if dimensions:
        in_range = min(dimensions) >= 0 and max(dimensions) < rank
        check(in_range, "{} {} must be in range for rank {}", name, dimensions, rank)
        check(len(set(dimensions)) == len(dimensions), "{} {} must not repeat", name, dimensions)


def check_lengths(op: Signature, names: Iterable[str], length: int) -> None:
    for name in names:
        values = op.attributes[name]
        check(len(values) == length, "{} {} must have {} entries", name, values, length)


def check_positive(op: Signature, names: Iterable[str]) -> None:
    for name in names:
        values = op.attributes[name]
        check(min(values, default=1) > 0, "{} {} must be positive", name, values)


def scalars(elements: Iterable[ElementType]) -> tuple[TensorType, ...]:
    return tuple([TensorType((), element) for element in elements])


def check_region(
    name: str, region: Region, arguments: tuple[Type, ...], results: tuple[Type, ...]
) -> None:
    actual = region.type
    check(
        actual.arguments == arguments and actual.results == results,
        "{} must take {} and give {}, but has type {}",
        *(name, arguments, results, actual),
    )


def is_promotable(narrow: ElementType, wide: ElementType) -> bool:
    same_family = narrow.kind is wide.kind or (narrow.is_integer and wide.is_integer)
    return same_family and narrow.bits <= wide.bits


def accumulated_elements(
    name: str, combiner: Region, inputs: Sequence[TensorType]
) -> list[ElementType]:
    """The element types in which a region combines two of each input. They may be wider."""
    results = combiner.type.results
    elements = [result.element for result in results if isinstance(result, TensorType)]
    check(len(elements) == len(inputs), "{} must give {} tensors", name, len(inputs))
    check_region(name, combiner, scalars(elements) * 2, scalars(elements))
    for tensor, element in zip(inputs, elements, strict=True):
        message = "{} works on {}, to which {} cannot be promoted"
        check(is_promotable(tensor.element, element), message, name, element, tensor)
    return elements


def dilated(extent: int, dilation: int) -> int:
    return extent if dilation == 1 or not extent else (extent - 1) * dilation + 1


def window_count(
    extent: int,
    window: int,
    stride: int,
    padding: Sequence[int] = (0, 0),
    base_dilation: int = 1,
    window_dilation: int = 1,
) -> int:
    """How many places a window takes along one dimension."""
    if DYNAMIC in (extent, window):
        return DYNAMIC
    padded = dilated(extent, base_dilation) + sum(padding)
    span = dilated(window, window_dilation)
    return 0 if bound(padded) <= 0 or span > padded + 1 else (padded - span) // stride + 1
