"""Products of float32 matrices on tensor cores, with their epilogues.

`parts` says how narrow multipliers give float32's accuracy. Then read `kernel`, which is one block
of threads. It takes its shape from `tiles`, fills shared memory with `panels`, and multiplies with
the instructions in `tensor_cores`.
"""
