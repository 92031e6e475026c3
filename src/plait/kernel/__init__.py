"""Fusion: turns a function on tensors into loop nests, with the steps that run them."""
