"""Select lifting: `select(s, [op(x, a), op(x, b)])` becomes `op(x, select(s, [a, b]))`.

`candidates` finds arms that are alike, and `rounds` applies the lifts that a dialect's lifter
accepts. The lifter for tensors is in `tensors`, and the one for bits in `hardware.opt.lifting`.
"""

from __future__ import annotations

from plait.ir import Builder, Module
from plait.opt.select_lifting.decisions import Decision
from plait.opt.select_lifting.rounds import lift_in_rounds

__all__ = ["Decision", "lift_selects"]


def lift_selects(module: Module, log: list[Decision] | None = None) -> Module:
    """Turn a choice between like ops into one op on a choice of operands, where that pays.

    `log` receives each lift that was made, and each that was still refused at the end.
    """
    # A program on bits takes `Decision` from here, and need not import StableHLO for that.
    from plait.opt.select_lifting.tensors import TensorLifter

    return module.map_bodies(lambda body: lift_in_rounds(body, TensorLifter, Builder, log))
