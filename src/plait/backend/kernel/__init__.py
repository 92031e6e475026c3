"""Fusion: turns a function on tensors into loop nests, with the steps that run them.

Start at `elements`, which says what one element of each op is, and then read `fusion`.

- `nodes` is what a kernel computes, `plan` what fusion gives, and `group` a kernel in the making.
- `decisions` chooses between computing a value and storing it, by the estimates in `cones`.
- `preparation` rewrites ops beforehand, `updates` has the ops that are written and not read, and
  `combiners` reads the regions of reductions.
- `loops` splits, merges and unrolls a finished kernel's loops, for the back ends, and `analysis`
  answers their questions about it.
- `printer` shows kernels and plans as loops, and `verifier` checks them.
"""
