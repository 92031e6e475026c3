"""Index arithmetic: canonical integer expressions that know their bounds.

`expression` has indices, over loop variables, and `layout` maps them between shapes. `extents` has
the sizes that are known only when a program runs, and `narrowing` shrinks their ranges.
"""

from plait.index.expression import Atom, Div, Index, Lookup, Mod, Var
from plait.index.interning import Interned
from plait.index.layout import Indices, ceil_div, delinearise, linearise, reshaped

__all__ = [
    "Atom",
    "Div",
    "Index",
    "Indices",
    "Interned",
    "Lookup",
    "Mod",
    "Var",
    "ceil_div",
    "delinearise",
    "linearise",
    "reshaped",
]
