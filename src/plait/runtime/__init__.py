"""Loads the images that the back end makes, and runs them. Start at `program`.

- `machine_code` links an image's functions, which run on the `threads` and in recycled `buffers`.
- `library` runs the ops for which a program calls Python, and `cuda` runs a GPU's images.
- A sharded program calls `collectives`, which move tiles between `devices`, or over `mpi`.
  `lockstep` interprets such a program, and `pipeline` runs several programs together.
"""
