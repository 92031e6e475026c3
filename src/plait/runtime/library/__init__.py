"""What a program calls that is not its own code.

`lapack` finds the routines that generated code calls. `calls` has the ops for which a program
returns to Python: the FFTs and sorts of `lines`, which `sharing` spreads over the thread pool, and
the rest, which the interpreter runs.
"""
