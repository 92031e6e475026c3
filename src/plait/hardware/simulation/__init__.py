"""Runs a network of procs as native code. Start at `simulator`.

`attempts` rewrites each proc so that it never waits, `kernels` compiles that, `queues` holds the
values on their way, and `numerals` reads and writes them as text.
"""
