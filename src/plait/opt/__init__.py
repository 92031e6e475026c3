"""Rewrites that keep a program's meaning. `passes` lists those that have names.

Start at `rewrite`, the driver that applies a table of rules, and then read `tensor`.

| where | job |
| --- | --- |
| `tensor`, `bits` | The optimisers, for StableHLO and for XLS. |
| `select_lifting` | One pass that both of them run. |
| `bit_analysis` | What is known of a circuit's values, area and delay. |
| `dead_code`, `inline` | Clean-ups for any dialect. |
| `expand`, `tuples`, `unroll` | Take away what kernels cannot express, or cannot fuse. |
| `specialise`, `static_forms` | Make dynamic shapes static. |
"""
