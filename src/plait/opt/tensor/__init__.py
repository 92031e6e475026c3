"""The optimiser for tensor programs. No rewrite changes a NaN, an infinity or a zero's sign.

Start at `simplifier`, the sweep. Its rules are in `arithmetic`, `views` and `constants`, and
`loops` and `dead_values` look through control flow.
"""

from plait.opt.tensor.dead_values import remove_dead_values
from plait.opt.tensor.simplifier import fold_constants, optimise, simplify

__all__ = ["fold_constants", "optimise", "remove_dead_values", "simplify"]
