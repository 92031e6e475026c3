"""From a module to something that runs. Start at `compiler.compile`, which picks a route.

A plain module goes to `local`, and from there to `cpu`, `cuda` or the interpreter. `sharded`
partitions a module, `pipelined` cuts one into fragments, and `devices` takes each device's program
that same way. `hardware` has what users do with circuits. `passes` runs passes by name.

`families` shares programs among modules that differ in numbers, and `bounded` compiles one for a
range of lengths. `shortcuts` and `dynamic` find a new length's numbers without building its module.
"""
