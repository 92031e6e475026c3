"""One file for each family of ops, holding its tangent, transpose and batching rules."""
