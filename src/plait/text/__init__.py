"""Readers and printers: MLIR text in its pretty and generic forms, and XLS IR text.

Start at `source.parse`. The MLIR reader is one object, built up in layers: `scanner`,
`attribute_reader`, `op_reader` and `module_reader`. It and `printer` know no op: `syntax` says what
a dialect tells them, and `func` is the shortest example. XLS's format has its own package, `xls`.
"""

from plait.text.printer import print_mlir
from plait.text.source import parse

__all__ = ["parse", "print_mlir"]
