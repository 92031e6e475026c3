"""Turns what a Python program does with arrays into modules.

`lazy` holds the pending graphs and decides when to evaluate them. `tracing` runs a function on
such graphs for `jit`, `grad`, `vmap` and the other transforms.
"""
