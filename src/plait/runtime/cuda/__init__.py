"""Runs programs on an NVIDIA GPU. CuPy is imported only when one is first needed."""
