"""Reads the options of a custom call as plain Python values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from plait.ir import Dense, Op, Opaque, Typed

# Where producers put a dictionary of options. A `backend_config` may also be an opaque string.
_HOMES = ("backend_config", "mhlo.backend_config", "mhlo.attributes")


def backend_options(op: Op) -> dict[str, Any]:
    dictionaries = [op.attributes.get(name) for name in _HOMES]
    return {
        name: plain(value)
        for dictionary in dictionaries
        if isinstance(dictionary, Mapping)
        for name, value in dictionary.items()
    }


def plain(attribute: Any) -> Any:
    if isinstance(attribute, Typed):
        return attribute.value
    if isinstance(attribute, Dense):
        return attribute.array
    if isinstance(attribute, Opaque):
        return attribute.text
    if isinstance(attribute, tuple):
        return tuple(map(plain, attribute))
    if isinstance(attribute, Mapping):
        return {name: plain(value) for name, value in attribute.items()}
    return attribute
