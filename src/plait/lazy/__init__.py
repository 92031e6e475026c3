"""Pending graphs: how they are recorded, keyed, cut, traced and evaluated.

This layer knows nodes only. `plait.numpy` wraps them in the mutable arrays that users hold.
"""
