"""Rewrites that keep a program's meaning: folding, sharing, inlining and simplification."""
