"""Kernels and bit-level functions to LLVM IR, and LLVM IR to machine code."""
