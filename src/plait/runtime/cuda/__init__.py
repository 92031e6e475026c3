"""Runs programs on an NVIDIA GPU. CuPy is imported only when one is first needed.

Start at `program.py`, which walks an image's instructions. It queues `kernels.py`'s launches and
`cublas.py`'s products in `batches.py`'s batches, and leaves other ops to `library.py`. `device.py`
has the GPU itself, and `arrays.py` the values that live on it. `arguments.py` packs small
arguments, and `solvers.py` calls cuSOLVER.
"""
