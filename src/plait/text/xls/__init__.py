"""XLS's IR text: packages of functions and procs, and typed values."""

from plait.text.xls.printer import print_xls
from plait.text.xls.reader import parse_xls
from plait.text.xls.values import format_trace, parse_value, value_text

__all__ = ["format_trace", "parse_value", "parse_xls", "print_xls", "value_text"]
