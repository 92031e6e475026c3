"""Writes LLVM IR, and compiles it to machine code: what the CPU and the GPU share.

`llvm` writes the text, and `compilation` hands it to LLVM for a `target`. `cpu` and `cuda` make the
loops of kernels, with what they have in common in `folding`; `elements` makes the
arithmetic inside them.
"""
