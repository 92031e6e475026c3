"""Sharding rules: how an op's dimensions correspond, in the manner of an einsum."""

from __future__ import annotations

import enum
from dataclasses import field
from typing import NamedTuple

from plait.records import record

_LETTERS = "ijklmnopqrstuvwxyz"


class FactorKind(enum.Enum):
    """What it takes to run an op with a factor split. The values are the rule syntax's words."""

    PASS_THROUGH = ""  # Nothing: each device works on its own piece.
    REDUCTION = "reduction"  # Each device gets a partial result.
    NEED_REPLICATION = "need_replication"  # It cannot be split.
    PERMUTATION = "permutation"  # Devices exchange data with their neighbours.


class Factor(NamedTuple):
    size: int
    kind: FactorKind = FactorKind.PASS_THROUGH
    is_blocked: bool = False  # Shardings do not propagate along it.


# For each dimension of a tensor, the indices of the factors that make it up, major first.
TensorFactors = tuple[tuple[int, ...], ...]


@record
class ShardingRule:
    """Splits each dimension of an op's operands and results into factors, which they share.

    A matrix product is `([i, k], [k, j])->([i, j]) {i=8, j=16, k=4} reduction={k}`, and a reshape
    may be `([ij])->([i, j]) {i=2, j=4}`.
    """

    factors: tuple[Factor, ...]
    operands: tuple[TensorFactors, ...]
    results: tuple[TensorFactors, ...]
    is_custom: bool = False  # Written by the user, and so never dropped.
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash((self.factors, self.operands, self.results)))

    def __hash__(self) -> int:
        return self._hash

    @property
    def tensors(self) -> tuple[TensorFactors, ...]:
        return self.operands + self.results

    def __str__(self) -> str:
        text = f"({_format_tensors(self.operands)})->({_format_tensors(self.results)})"
        named = [(factor_name(index), factor) for index, factor in enumerate(self.factors)]
        if named:
            text += " {" + ", ".join(f"{name}={factor.size}" for name, factor in named) + "}"
        groups = {k.value: [n for n, f in named if f.kind is k] for k in FactorKind if k.value}
        groups["blocked_propagation"] = [name for name, factor in named if factor.is_blocked]
        text += "".join(
            f" {word}={{{', '.join(names)}}}" for word, names in groups.items() if names
        )
        return text + (", custom" if self.is_custom else "")


def factor_name(index: int) -> str:
    """`i` to `z`, then `z_1`, `z_2` and so on."""
    return _LETTERS[index] if index < len(_LETTERS) else f"z_{index - len(_LETTERS) + 1}"


def factor_index(name: str) -> int:
    return _LETTERS.index(name[0]) + int(name[2:] or 0)


def _format_tensors(tensors: tuple[TensorFactors, ...]) -> str:
    return ", ".join(
        "[" + ", ".join("".join(map(factor_name, dim)) for dim in tensor) + "]"
        for tensor in tensors
    )
