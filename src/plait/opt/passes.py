"""The optimiser's passes, by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from plait.ir import Builder, Module
from plait.opt import tensor
from plait.opt.expand import expand_composites
from plait.opt.inline import inline_calls
from plait.opt.rewrite import rewrite
from plait.opt.select_lifting import lift_selects
from plait.opt.tuples import flatten_tuples


def optimize(module: Module) -> Module:
    """Run the standard optimiser, for tensors or for bits."""
    return tensor.optimise(module)


def share_equal_ops(module: Module) -> Module:
    """Compute once what a region computes twice, and drop unused ops."""
    return module.map_bodies(lambda body: rewrite(body, Builder, {}))


PASSES: Mapping[str, Callable[..., Module]] = {
    "optimize": optimize,
    "inline": inline_calls,
    "flatten-tuples": flatten_tuples,
    "cse": share_equal_ops,
    "dce": tensor.remove_dead_values,
    "constant-fold": tensor.fold_constants,
    "simplify": tensor.simplify,
    "canonicalize": tensor.simplify,
    "expand-composites": expand_composites,
    "select-lifting": lift_selects,
}
