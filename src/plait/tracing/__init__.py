"""Transforms of Python functions: `jit`, derivatives, batching, control flow and sharding."""
