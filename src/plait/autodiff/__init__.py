"""Derivatives and batching, from region to region. `transforms` is the way in."""
