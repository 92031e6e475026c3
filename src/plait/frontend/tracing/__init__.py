"""Transforms of Python functions: `jit`, derivatives, batching, control flow and sharding.

Start at `trace`, which turns a function into a region. Each transform then changes the region, with
the help of a lower package, and applies it to arrays. `jit` compiles it instead.
"""
