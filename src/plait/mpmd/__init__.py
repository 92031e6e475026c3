"""Pipelines: cutting a program into fragments on several meshes, and ordering them."""
