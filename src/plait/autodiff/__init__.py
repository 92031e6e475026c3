"""Derivatives and batching, from region to region. `transforms` is the way in.

`rulebook` defines the kinds of rule, and `rules` holds them. `forward`, `reverse` and `batching`
are the three walks that apply them, and `dependence` finds the values that a walk must change.
Rules write their formulas with `terms`, `matrices` and `stacks`.
"""
