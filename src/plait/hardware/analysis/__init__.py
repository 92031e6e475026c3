"""What can be known about a circuit without running it.

`facts` finds known bits and ranges. `assumptions` sharpens them inside an arm of a select, and
`invariants` proves them of a proc's state. `hotness` finds how many bits of a selector can be set
at once (by means of `diagrams`), and `costs` estimates area and delay.
"""
