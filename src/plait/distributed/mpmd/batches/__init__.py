"""Cuts a model that was traced on the whole batch into the work of one microbatch.

Cutting a batch is partitioning it, with microbatches for devices that cannot talk to each other.
`forms` says what a microbatch can hold of a value, and `plans` and `analysis` follow that through
ops and regions. `building` writes one microbatch's ops. Start at `staging`, which divides a model
into what is done before the microbatches, for each of them, and after them.
"""
