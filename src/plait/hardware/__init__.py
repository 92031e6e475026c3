"""From functions on bits to hardware. `driver/hardware.py` puts these steps together.

Verilog takes three: `netlist` flattens a function, `schedule` cuts it into stages, and `verilog`
writes it, with each op's text from `expressions`. `proofs` compares two functions' z3 `formulas`.
`arrays` turns a tensor program into a function on bits, and `batches` holds many inputs for one.
"""
