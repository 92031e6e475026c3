"""`einsum`: any contraction, as a sequence of `dot_general` ops in a greedy order."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from plait.errors import PlaitTypeError, PlaitValueError
from plait.numpy.arrays import Array
from plait.numpy.binding import composite
from plait.numpy.conversion import as_viewable
from plait.numpy.products import contracted, promoted
from plait.numpy.reductions import sum
from plait.numpy.shapes import moveaxis, permute_dims, squeeze
from plait.numpy.views import view
from plait.numpy.windows import Diagonal

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")

Label = str | int  # A letter, or an axis of the ellipsis counted from its end.


class _Term(NamedTuple):
    array: Array
    labels: list[Label]


def einsum(subscripts: str, /, *operands: Any, optimize: Any = None) -> Array:
    """Einstein's summation, as in NumPy. The order of the products is always chosen here."""
    if not isinstance(subscripts, str):
        raise PlaitTypeError(f"einsum needs subscripts as a str, not {type(subscripts).__name__}")
    subscripts = subscripts.replace(" ", "")
    if len(operands) == 1:
        terms, _, wanted = _parsed(subscripts, [as_viewable(operands[0])])
        if set(wanted) == set(terms[0].labels):  # Nothing is summed, so this is a view.
            return _ordered(_without_repeats(terms[0]), wanted)
    return _einsum(*operands, subscripts=subscripts)


def _parsed(
    subscripts: str, operands: Sequence[Array]
) -> tuple[list[_Term], dict[Label, int], list[Label]]:
    """The operands with their labels, the extent of each label, and the result's labels."""
    inputs, arrow, output = subscripts.partition("->")
    texts = inputs.split(",")
    if len(texts) != len(operands) or not all(map(_TERM.fullmatch, [*texts, output])):
        raise PlaitValueError(f"{subscripts!r} are not subscripts for {len(operands)} operands")
    terms = [_Term(x, _labels(t, x)) for t, x in zip(texts, operands, strict=True)]
    extents = _extents(terms, subscripts)
    return terms, extents, _output_labels(output if arrow else _implicit_output(inputs), extents)


@composite
def _einsum(*operands: Array, subscripts: str) -> Array:
    terms, extents, wanted = _parsed(subscripts, promoted(*operands) if operands else ())
    terms = [_without_repeats(_without_broadcasts(term, extents)) for term in terms]
    while len(terms) > 1:
        pair = min(
            combinations(range(len(terms)), 2), key=lambda p: _cost(terms, p, wanted, extents)
        )
        others = [term for i, term in enumerate(terms) if i not in pair]
        terms = [*others, _product(terms[pair[0]], terms[pair[1]], _needed(others, wanted))]
    return _ordered(_summed(terms[0], set(wanted)), wanted)


def _ordered(term: _Term, wanted: list[Label]) -> Array:
    return permute_dims(term.array, [term.labels.index(label) for label in wanted])


def _labels(text: str, x: Array) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    spare = x.ndim - len(before) - len(after)
    if spare < 0 or (spare and not ellipsis):
        raise PlaitValueError(f"the subscripts {text!r} do not fit an array of shape {x.shape}")
    return [*before, *range(-spare, 0), *after]


def _extents(terms: list[_Term], subscripts: str) -> dict[Label, int]:
    extents: dict[Label, int] = {}
    for array, labels in terms:
        own: dict[Label, int] = {}
        for label, extent in zip(labels, array.shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = extent
            if extent not in (1, extents[label]) or own.setdefault(label, extent) != extent:
                shapes = " and ".join(str(term.array.shape) for term in terms)
                raise PlaitValueError(f"the shapes {shapes} do not fit {subscripts!r}")
    return extents


def _implicit_output(inputs: str) -> str:
    return "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))


def _output_labels(text: str, extents: dict[Label, int]) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    numbered = sorted(label for label in extents if isinstance(label, int))
    labels: list[Label] = [*before, *numbered, *after]
    if numbered and not ellipsis:
        raise PlaitValueError(f"the output {text!r} needs an ellipsis for the operands' other axes")
    if len(set(labels) & extents.keys()) < len(labels):
        raise PlaitValueError(f"the output {text!r} repeats a subscript or has an unknown one")
    return labels


def _without_broadcasts(term: _Term, extents: dict[Label, int]) -> _Term:
    axes = [d for d, label in enumerate(term.labels) if term.array.shape[d] != extents[label]]
    return _Term(squeeze(term.array, axes), _except(term.labels, axes))


def _without_repeats(term: _Term) -> _Term:
    array, labels = term
    while pair := next((p for p in combinations(range(array.ndim), 2) if _same(labels, p)), None):
        squares = moveaxis(array, pair, (-2, -1))
        array = view(squares, Diagonal(is_writable=True), squares.shape[:-1])
        labels = [*_except(labels, pair), labels[pair[0]]]
    return _Term(array, labels)


def _same(labels: list[Label], pair: tuple[int, int]) -> bool:
    return labels[pair[0]] == labels[pair[1]]


def _except(labels: list[Label], axes: Iterable[int]) -> list[Label]:
    return [label for d, label in enumerate(labels) if d not in axes]


def _needed(terms: list[_Term], wanted: list[Label]) -> set[Label]:
    return set(wanted).union(*[term.labels for term in terms])


def _cost(
    terms: list[_Term], pair: tuple[int, int], wanted: list[Label], extents: dict[Label, int]
) -> tuple[int, int]:
    """How much multiplying the pair adds to the elements in play, and then how much work it is."""
    first, second = (terms[i] for i in pair)
    labels = {*first.labels, *second.labels}
    kept = labels & _needed([term for i, term in enumerate(terms) if i not in pair], wanted)
    growth = math.prod(extents[label] for label in kept) - first.array.size - second.array.size
    return growth, math.prod(extents[label] for label in labels)


def _summed(term: _Term, needed: set[Label]) -> _Term:
    axes = [d for d, label in enumerate(term.labels) if label not in needed]
    return _Term(sum(term.array, axes, term.array.dtype), _except(term.labels, axes))


def _product(first: _Term, second: _Term, needed: set[Label]) -> _Term:
    x, left = _summed(first, needed.union(second.labels))
    y, right = _summed(second, needed.union(first.labels))
    shared = [label for label in left if label in right]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    product = contracted(
        x,
        y,
        summed=(tuple(map(left.index, summed)), tuple(map(right.index, summed))),
        batch=(tuple(map(left.index, batch)), tuple(map(right.index, batch))),
    )
    return _Term(product, batch + [label for label in left + right if label not in shared])
