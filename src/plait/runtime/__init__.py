"""What runs compiled programs. Start at `program`.

- A plan becomes `instructions` on buffers in `assignment`, and `arena` lays out its temporaries.
- `assembly` compiles the kernels, and `whole_loops`, through `machine_code` and `code_cache`. It
  writes the words that the `dispatcher` runs, on the `threads` and in recycled `buffers`.
- `library` runs the ops that have no kernel, and `cuda` runs the same instructions on a GPU.
- `sharded_program` and `pipeline` run several programs together, over `collectives` and `mpi`.
"""
