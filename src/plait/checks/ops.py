"""The marker op for a check, and what it says about the error that it stands for."""

from __future__ import annotations

from collections.abc import Container, Sequence

from plait.errors import Location, PlaitError
from plait.ir import Builder, Op, OpDef, Rebuilder, Region, Signature, Trait, Type, Value
from plait.records import record


@record
class Check:
    """Each element of some integer tensor, the *witness*, must be from `low` to `high`."""

    low: int
    high: int
    error: type[PlaitError]
    message: str  # `{}` stands for an element that is not, and `{size}` for `high + 1`.
    # Whether the witness only tells if the op that made the checked value wrapped round.
    is_for_overflow: bool = False

    def failure(self, witness: int | str, location: Location | None = None) -> PlaitError:
        return self.error(self.message.format(witness, size=self.high + 1), location)


def _first_operand(op: Signature) -> Sequence[Type]:
    return op.operands[:1]


# (value, witness) -> value, with the attribute `check`. The operands have one shape. The value
# passes through the op, so a check lives exactly as long as the work that relies on it.
CHECK = OpDef("plait.check", _first_operand, (Trait.ELEMENTWISE,))


def checks_in(region: Region) -> list[Op]:
    return [op for op in region.walk() if op.kind is CHECK]


def has_checks(op: Op) -> bool:
    return op.kind is CHECK or any(map(checks_in, op.regions))


def erase_checks(region: Region, only: Container[Op] | None = None) -> Region:
    """The region without its checks, or `only` some, and without the ops that are then dead."""
    if not checks_in(region):
        return region
    from plait.opt.tensor.dead_values import without_dead_values  # Most programs start without it.

    return without_dead_values(_Eraser(only).region(region))


class _Eraser(Rebuilder[Builder]):
    def __init__(self, only: Container[Op] | None) -> None:
        super().__init__(Builder())
        self.only = only

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        is_erased = op.kind is CHECK and (self.only is None or op in self.only)
        return operands[:1] if is_erased else self.keep(op, operands)
