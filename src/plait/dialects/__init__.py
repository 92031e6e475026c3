"""What each op is: one record per op, with its name, traits and type rule.

`func` is the shortest example, and `stablehlo/__init__.py` is the table that most of plait works
from. How an op is written, run or lowered is not here, but in a table of the package that does it.
"""
