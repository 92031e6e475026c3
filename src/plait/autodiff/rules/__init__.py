"""One file for each family of ops, holding its tangent, transpose and batching rules.

Each ends with its table, `RULES`. Start at `elementwise` or `views`. Only ops whose regions must
themselves be transformed, such as `while`, have rules of their own for forward and reverse mode.
"""
