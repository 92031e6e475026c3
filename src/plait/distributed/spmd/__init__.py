"""The partitioner: from a program on whole tensors to the program that each device runs.

Read `layout` first, for the terms: digits, layouts and tiles. `grid` relates them to a mesh.

`program` is the way in. It has `partitioner` walk the ops, each by its plan in `plans`. A plan asks
`division` how to divide the op's work, fetches its operands from the `store`, and adds a device's
ops through `builder`. An operand that lies otherwise is moved by `resharding` along one of
`routes`, or shifted by `halos`.

Afterwards `combining` joins small all-reduces. `lowering` and `scheduling` make the program ready
for a back end. `report` and `memory` say what it costs.
"""
