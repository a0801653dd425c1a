"""Encodes and decodes Universal Binary JSON (UBJSON), as far as XGBoost uses it.

A typed array is a NumPy array, so that no number passes through Python.
"""

import functools
import re
import struct
from typing import Any

import numpy as np

from gpuboost.model.fields import require

LAYOUTS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
NUMBERS = {marker: struct.Struct(layout) for marker, layout in LAYOUTS.items()}
DTYPES = {marker: np.dtype(layout) for marker, layout in LAYOUTS.items()}
HEADS = {
    dtype.newbyteorder(order): (b"[$%b#L" % marker, dtype) for marker, dtype in DTYPES.items() for order in ("<", ">")
}
CONSTANTS = {b"T": True, b"F": False, b"Z": None}
COUNT = NUMBERS[b"L"]
# Most of a file is short keys of typed arrays. One match reads such a key, with the array's type and length.
ARRAY_MEMBER = re.compile(rb"L\0{7}(.)([a-z_]+)\[\$([iUIlLdD])#L(\0.{7})", re.DOTALL)
CORRUPT = "it is truncated or corrupt"


def encode_ubjson(value: Any) -> bytes:
    """Encode nested dicts, lists, text, integers and one-dimensional arrays."""
    parts: list[Any] = []
    _write(value, parts)
    return b"".join(parts)


def _write(value: Any, parts: list[Any]) -> None:
    """Append the encoding of a value to `parts`."""
    if isinstance(value, np.ndarray):
        head, dtype = HEADS[value.dtype]
        parts += head, COUNT.pack(len(value)), value.astype(dtype).tobytes() if len(value) else b""
    elif isinstance(value, str):
        parts += b"S", _text(value)
    elif isinstance(value, dict):
        parts.append(b"{")
        for key, item in value.items():
            parts.append(_key(key))
            _write(item, parts)
        parts.append(b"}")
    elif isinstance(value, list):
        parts += b"[#L", COUNT.pack(len(value))
        for item in value:
            _write(item, parts)
    else:
        parts += b"L", COUNT.pack(value)


def _text(text: str) -> bytes:
    encoded = text.encode()
    return b"L" + COUNT.pack(len(encoded)) + encoded


_key = functools.lru_cache(_text)


def decode_ubjson(content: bytes) -> Any:
    """Decode a value, or raise `ValueError`. Its arrays are big-endian views of `content`."""
    try:
        return _read(content, 0)[0]
    except (KeyError, OverflowError, ValueError, struct.error) as error:
        raise ValueError(CORRUPT) from error


# Each of these returns what begins at `position`, and where that ends.


def _read(content: bytes, position: int) -> tuple[Any, int]:
    """Decode the value at `position`, and return it with the position after it."""
    marker = content[position : position + 1]
    if marker == b"S":
        return _read_text(content, position + 1)
    if marker == b"{":
        return _read_object(content, position + 1)
    if marker == b"[":
        return _read_array(content, position + 1)
    return (CONSTANTS[marker], position + 1) if marker in CONSTANTS else _read_number(content, position)


def _read_number(content: bytes, position: int) -> tuple[Any, int]:
    layout = NUMBERS[content[position : position + 1]]
    return layout.unpack_from(content, position + 1)[0], position + 1 + layout.size


def _read_text(content: bytes, position: int) -> tuple[str, int]:
    size, position = _read_number(content, position)
    require(0 <= size <= len(content) - position, CORRUPT)
    return content[position : position + size].decode(), position + size


def _read_count(content: bytes, position: int) -> tuple[int | None, int]:
    """Read a container's number of items, or None if it ends with a closing bracket instead."""
    if not content.startswith(b"#", position):
        return None, position
    count, position = _read_number(content, position + 1)
    require(0 <= count <= len(content) - position, CORRUPT)
    return count, position


def _read_object(content: bytes, position: int) -> tuple[dict[str, Any], int]:
    """Decode the object whose "{" ends at `position`, and return it with the position after it."""
    members = dict[str, Any]()
    count, position = _read_count(content, position)
    while len(members) != count:
        if (match := ARRAY_MEMBER.match(content, position)) and match[1][0] == len(name := match[2]):
            position = match.end()
            array = members[name.decode()] = np.frombuffer(
                content, DTYPES[match[3]], int.from_bytes(match[4]), position
            )
            position += array.nbytes
        elif count is None and content.startswith(b"}", position):
            return members, position + 1
        else:
            key, position = _read_text(content, position)
            members[key], position = _read(content, position)
    return members, position


def _read_array(content: bytes, position: int) -> tuple[Any, int]:
    """Decode the array whose "[" ends at `position`, as `_read_object` does. A typed one becomes a NumPy array."""
    if content.startswith(b"$", position):
        dtype = DTYPES[content[position + 1 : position + 2]]
        count, position = _read_count(content, position + 2)
        require(count is not None, CORRUPT)
        array = np.frombuffer(content, dtype, count or 0, position)
        return array, position + array.nbytes
    items = list[Any]()
    count, position = _read_count(content, position)
    while len(items) != count:
        if count is None and content.startswith(b"]", position):
            return items, position + 1
        item, position = _read(content, position)
        items.append(item)
    return items, position
