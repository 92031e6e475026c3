"""Pending graphs: how they are recorded, keyed, cut, traced and evaluated.

This layer knows nodes only. `plait.numpy` wraps them in the mutable arrays that users hold.
Start at `nodes`, and follow a node through `recording`, `evaluation`, `graphs` and `programs`.
`traces` and `tapes` are for transforms; `recipes`, `observation` and `length_uses` for lengths that
change.
"""
