"""Readers and printers: MLIR text in its pretty and generic forms, and XLS IR text."""

from plait.text.printer import print_mlir
from plait.text.source import load, parse

__all__ = ["load", "parse", "print_mlir"]
