"""Kernels and bit-level functions to LLVM IR, and LLVM IR to machine code.

`llvm` writes the text, and `compilation` hands it to LLVM for a `target`. `cpu` and `cuda` make the
loops of kernels, with what they have in common in `analysis` and `folding`; `elements` makes the
arithmetic inside them. `bits` compiles XLS's functions.
"""
