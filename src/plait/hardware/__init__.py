"""From functions and procs on bits to hardware. `driver/hardware.py` puts these steps together.

| job | where |
| --- | --- |
| A tensor program becomes a function on bits, or a scan becomes a proc. | `arrays` |
| Make a design smaller. | `opt`, with `analysis` |
| Flatten the values, cut the ops into stages, and write them. | `netlist`, `schedule`, `verilog` |
| Run a function: once, or on a batch. | `text_calls`, `batch_function`, with `codegen` |
| Run procs. | `simulation` |
| Prove two functions equal. | `proofs`, `proved_passes` |
"""
