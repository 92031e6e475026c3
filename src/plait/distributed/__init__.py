"""Spreads a program over many devices.

`sharding` propagates shardings, `autoshard` chooses them, `spmd` partitions a function into each
device's program, and `mpmd` cuts one into a pipeline's fragments and schedules them.
"""
