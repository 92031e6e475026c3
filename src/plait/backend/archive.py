"""The file format of saved programs and of the cache: named parts of plain data, under a checksum.

| bytes | holds |
| --- | --- |
| 8 | `MAGIC` |
| 4 | The version of the format. Numbers are little-endian. |
| 8 | The length of the table. |
| | The table, in JSON: the `parts`, and the length of each of the `blobs` that they refer to. |
| | The blobs, one after another. |
| 32 | The SHA-256 of all that comes before. |

Reading runs nothing. It makes only numbers, strings, bytes, arrays, tuples and `image`'s records.
"""

from __future__ import annotations

import hashlib
import json
import os
import struct
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from plait.backend import image
from plait.backend.abi import ALIGNMENT
from plait.errors import PlaitError

MAGIC = b"\x89plait\r\n"  # As in PNG, it is no text, and a change of line endings spoils it.
VERSION = 1

_HEAD = struct.Struct("<8sIQ")
_CHECKSUM_BYTES = 32
_RECORDS = {name: kind for name, kind in vars(image).items() if hasattr(kind, "_fields")}

Blob = NDArray[np.uint8]


def write_archive(file: BinaryIO, parts: Mapping[str, Any]) -> None:
    blobs: list[Blob] = []
    encoded = {name: _encoded(part, blobs) for name, part in parts.items()}
    table = json.dumps({"parts": encoded, "blobs": list(map(len, blobs))}).encode()
    checksum = hashlib.sha256()
    head = _HEAD.pack(MAGIC, VERSION, len(table)) + table
    for piece in (memoryview(head), *[blob.data for blob in blobs]):
        checksum.update(piece)
        file.write(piece)
    file.write(checksum.digest())


def _encoded(value: Any, blobs: list[Blob]) -> Any:
    """The value as JSON. Whatever JSON lacks is an object with one key, which names its kind."""
    if isinstance(value, bytes):
        blobs.append(np.frombuffer(value, np.uint8))
        return {"bytes": len(blobs) - 1}
    if isinstance(value, np.ndarray):
        blobs.append(value.view(np.uint8))
        return {"array": [len(blobs) - 1, value.dtype.str]}
    if isinstance(value, tuple):
        items = [_encoded(item, blobs) for item in value]
        return {type(value).__name__: items} if type(value) in _RECORDS.values() else items
    return value.item() if isinstance(value, np.generic) else value


class Archive(Mapping[str, Any]):
    """The parts of a file whose checksum is right.

    Each is decoded only when it is asked for, since another release's records may differ from ours.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._checksum = file, hashlib.sha256()
        self._unread = file.seek(0, os.SEEK_END) - _CHECKSUM_BYTES
        file.seek(0)
        magic, version, length = _HEAD.unpack(self._read(_HEAD.size).data)
        if magic != MAGIC:
            raise _damaged("it starts wrongly, as it would after being copied as text")
        if version > VERSION:
            raise PlaitError(
                f"it has version {version} of the format, and this plait reads up to {VERSION}; "
                "it was saved by a later release, or it is damaged"
            )
        try:
            table = json.loads(self._read(length).tobytes())
            self._parts: dict[str, Any] = dict(table["parts"])
            self._blobs = [self._read(length) for length in table["blobs"]]
        except (KeyError, RecursionError, TypeError, ValueError):
            raise _damaged("its table cannot be read") from None
        if file.read(_CHECKSUM_BYTES + 1) != self._checksum.digest():
            raise _damaged("its checksum is wrong")

    def _read(self, length: int) -> Blob:
        """The next bytes, aligned as kernels like their constants."""
        if not 0 <= length <= self._unread:
            raise _damaged("it is shorter than it says")
        self._unread -= length
        room = np.empty(length + ALIGNMENT, np.uint8)
        blob = room[-room.ctypes.data % ALIGNMENT :][:length]
        self._file.readinto(blob.data)  # type: ignore[attr-defined]
        self._checksum.update(blob.data)
        return blob

    def __getitem__(self, name: str) -> Any:
        part = self._parts[name]
        try:
            return self._decoded(part)
        except (IndexError, KeyError, RecursionError, TypeError, ValueError):
            raise _damaged(f"its part {name!r} cannot be read") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def _decoded(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._decoded, value))
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "bytes":
            return self._blobs[content].tobytes()
        if kind == "array":
            return self._blobs[content[0]].view(content[1])
        return _RECORDS[kind](*map(self._decoded, content))


def _damaged(cause: str) -> PlaitError:
    return PlaitError(f"this saved program is damaged: {cause}")
