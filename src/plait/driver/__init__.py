"""From a module to something that runs. Start at `compiler.compile`, which picks a route.

A plain module goes to `local`, and from there to `cpu`, `cuda` or the interpreter. `sharded` and
`pipelined` cut a module into pieces that each go that way. XLS functions go to `batch`, and `bits`
has the rest of what users do with them. `passes` runs passes by name.
"""
