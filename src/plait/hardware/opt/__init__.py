"""The optimiser for functions and procs on bits. Start at `steps`, below.

`lowering` leaves only ops on plain bits, and large arrays (`aggregates`). After it, the ops that a
step builds go through the local rules that `rules` collects. The steps that study a whole function
are `sweeps`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

from plait.hardware.opt.aggregates import restore_array_selects
from plait.hardware.opt.chains import flatten_chains
from plait.hardware.opt.lifting import lift_in_body, lift_selects
from plait.hardware.opt.lowering import lower
from plait.hardware.opt.shared_sums import share_partial_sums
from plait.hardware.opt.sharing import share_units
from plait.hardware.opt.specialising import specialise_selects
from plait.hardware.opt.state import narrow_state, split_state
from plait.hardware.opt.sums import reassociate
from plait.hardware.opt.tables import fold_into_tables
from plait.hardware.opt.transfers import drop_idle_transfers, without_new_waits
from plait.hardware.opt.unused_bits import drop_unused_bits
from plait.hardware.opt.xor_networks import rebuild_xor_networks
from plait.hardware.opt.zero_tests import share_zero_tests
from plait.ir import Module, Region
from plait.opt.select_lifting import Decision

Step = Callable[[Module], Module]


def optimise(module: Module) -> Module:
    """Make a design smaller, and no more than a little slower.

    Parameters keep their names and types.
    """
    for _, step in steps():
        module = step(module)
    return module


def steps(log: list[Decision] | None = None) -> list[tuple[str, Step]]:
    """The optimiser's steps, in order. Each needs `lower` to have come first.

    `log` receives the decisions of select lifting.
    """
    return [
        ("lower", lambda module: drop_idle_transfers(lower(split_state(module)))),
        ("narrow-state", narrow_state),
        ("specialise", _on_bodies(specialise_selects)),
        ("narrow", _on_bodies(drop_unused_bits)),
        ("fold-tables", _on_bodies(fold_into_tables)),
        ("select-lifting", lambda module: module.map_bodies(lambda body: _lift(body, log))),
        # Sharing needs multipliers whole, so it comes before they become shifts and additions.
        ("share", _on_bodies(share_units)),
        ("share-sums", _on_bodies(share_partial_sums)),
        ("reassociate", _on_bodies(reassociate)),
        ("flatten-chains", _on_bodies(flatten_chains)),
        ("narrow", _on_bodies(drop_unused_bits)),
        ("share-zero-tests", _on_bodies(share_zero_tests)),
        # It takes words apart into bits, which would hide them from any step above.
        ("xor-networks", _on_bodies(rebuild_xor_networks)),
        ("array-selects", _on_bodies(restore_array_selects)),
    ]


# On XLS IR, these take the place of the passes for tensors that have the same names.
PASSES: Mapping[str, Step] = {"optimize": optimise, "select-lifting": lift_selects}


def _on_bodies(change: Callable[[Region], Region]) -> Step:
    return lambda module: module.map_bodies(functools.partial(without_new_waits, change))


def _lift(body: Region, log: list[Decision] | None) -> Region:
    """Lift selects. Those that this makes choose among operands, which may simplify further."""
    lifted = lift_in_body(body, log, is_lowered=True)
    return body if lifted is body else without_new_waits(specialise_selects, lifted)
