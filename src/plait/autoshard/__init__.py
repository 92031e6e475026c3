"""Chooses the shardings that the user left open, for the least time within a memory limit."""
