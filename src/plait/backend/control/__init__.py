"""From a plan to instructions on buffers, for any target. Loops and branches stay a tree.

Start at `buffer_plan`. `assignment` gives each value a buffer and so makes the `instructions`,
`lifetimes` finds when each buffer is needed, and `arena` packs the temporaries into one block.
"""
