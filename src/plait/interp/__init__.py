"""The reference interpreter: what each op means, in plain NumPy and SciPy.

It shares no code with lowering, so that comparing the two means something. A tensor is a NumPy
array, a tuple is a Python tuple and a token is None.

Start at `machine`, which runs a region with the `RULES` that each family of ops has in its own
file. `bits` stands apart: it interprets XLS's ops on Python integers.
"""

from plait.interp.machine import can_evaluate, evaluate_op, interpret

__all__ = ["can_evaluate", "evaluate_op", "interpret"]
