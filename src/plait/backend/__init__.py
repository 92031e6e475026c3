"""Turns a module for one device into code and instructions that `runtime` can load.

`kernel` fuses ops into loop nests. `cpu` and `cuda` schedule those nests and write them as LLVM IR,
with what they share in `codegen`. `control` puts the values in buffers, and keeps the loops and
branches around the kernels. The result is an `image`, whose words `abi` lays out.

`costs` holds the prices by which all of them choose, and `passes` runs and shows their steps.
"""
