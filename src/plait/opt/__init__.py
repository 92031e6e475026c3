"""Rewrites that keep a program's meaning. `passes` lists those that have names.

Start at `rewrite`, the driver that applies a table of rules, and then read `tensor`.

| where | job |
| --- | --- |
| `tensor` | The optimiser for StableHLO. The one for XLS is `hardware.opt`. |
| `select_lifting` | One pass that both of them run. |
| `dead_code`, `inline` | Clean-ups for any dialect. |
| `expand`, `tuples`, `unroll` | Take away what kernels cannot express, or cannot fuse. |
| `chosen_terms` | Keeps a sum's bits from depending on which constants are known. |
| `dumps` | Writes what each pass gives, for PLAIT_DUMP. |
| `specialise`, `static_forms`, `shape_values` | Make dynamic shapes static. |
| `outlines`, `generalisation`, `unknowns` | Make one module of several that differ in numbers. |
"""
