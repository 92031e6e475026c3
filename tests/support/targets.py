"""Processors that code is generated for in the tests, but not run on."""

from plait.backend.codegen.target import Target
from plait.backend.costs import NEON

AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}), costs=NEON)
