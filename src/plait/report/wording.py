"""Numbers and types, written for people. The page has the same functions in JavaScript."""

from __future__ import annotations

_BYTE_PREFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi")
_PREFIXES = ("", "k", "M", "G", "T", "P")


def amount(number: float, unit: str = "") -> str:
    """
    >>> amount(1000, "B"), amount(3 << 19, "B"), amount(12345)
    ('1000 B', '1.5 MiB', '12.3 k')
    """
    base, prefixes = (1024, _BYTE_PREFIXES) if unit == "B" else (1000, _PREFIXES)
    power = max([n for n in range(len(prefixes)) if number >= base**n], default=0)
    return f"{round(number / base**power, 1):g} {prefixes[power]}{unit}".strip()


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def short_type(type: str) -> str:
    """
    >>> short_type("tensor<8x4xf32>")
    '8x4xf32'
    """
    return type.removeprefix("tensor<").removesuffix(">") if type.startswith("tensor<") else type
