"""Chooses the shardings that the user left open, for the least time within a memory limit.

Start at `choice`. A function becomes a `timeline` of steps, each with the `strategies` that the
`space` of layouts allows. These boil down to a few `decisions`, which `likeness` sorts into
classes. They make a `linear_program` for the `solver`, and `writing` puts its answer in the module.
`search` repeats that until the compiled program fits. The pass is in `driver/autosharded.py`.
"""
