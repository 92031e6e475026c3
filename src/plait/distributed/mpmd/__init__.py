"""Pipelines: cutting a program into fragments on several meshes, and ordering them.

Start at `pipelines`, which lists the passes in order: `unrolling` writes out the microbatches,
`naming` and `inference` give everything a mesh, `merging` makes units, `scheduling` orders them as
one of `schedules` asks, and `export` makes calls of them. `fragments` has what those all share, and
`training` writes the program that `plait.pipeline` hands to them.
"""
