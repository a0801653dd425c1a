"""Universal Binary JSON as XGBoost uses it. A typed array is a NumPy array, so that no number passes through Python."""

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
    """Dicts, lists, text, integers and one-dimensional arrays."""
    parts: list[Any] = []
    _write(value, parts)
    return b"".join(parts)


def _write(value: Any, parts: list[Any]) -> None:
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
    """Its arrays are big-endian views of `content`."""
    try:
        return _read(content, 0)[0]
    except (KeyError, OverflowError, ValueError, struct.error) as error:
        raise ValueError(CORRUPT) from error


# Each of these returns what begins at `at`, and where that ends.


def _read(content: bytes, at: int) -> tuple[Any, int]:
    marker = content[at : at + 1]
    if marker == b"S":
        return _read_text(content, at + 1)
    if marker == b"{":
        return _read_object(content, at + 1)
    if marker == b"[":
        return _read_array(content, at + 1)
    return (CONSTANTS[marker], at + 1) if marker in CONSTANTS else _read_number(content, at)


def _read_number(content: bytes, at: int) -> tuple[Any, int]:
    layout = NUMBERS[content[at : at + 1]]
    return layout.unpack_from(content, at + 1)[0], at + 1 + layout.size


def _read_text(content: bytes, at: int) -> tuple[str, int]:
    size, at = _read_number(content, at)
    require(0 <= size <= len(content) - at, CORRUPT)
    return content[at : at + size].decode(), at + size


def _read_count(content: bytes, at: int) -> tuple[int | None, int]:
    """A container has either a count or an end."""
    if not content.startswith(b"#", at):
        return None, at
    count, at = _read_number(content, at + 1)
    require(0 <= count <= len(content) - at, CORRUPT)
    return count, at


def _read_object(content: bytes, at: int) -> tuple[dict[str, Any], int]:
    members, (count, at) = dict[str, Any](), _read_count(content, at)
    while len(members) != count:
        if (match := ARRAY_MEMBER.match(content, at)) and match[1][0] == len(name := match[2]):
            at = match.end()
            array = members[name.decode()] = np.frombuffer(content, DTYPES[match[3]], int.from_bytes(match[4]), at)
            at += array.nbytes
        elif count is None and content.startswith(b"}", at):
            return members, at + 1
        else:
            key, at = _read_text(content, at)
            members[key], at = _read(content, at)
    return members, at


def _read_array(content: bytes, at: int) -> tuple[Any, int]:
    if content.startswith(b"$", at):
        dtype, (count, at) = DTYPES[content[at + 1 : at + 2]], _read_count(content, at + 2)
        require(count is not None, CORRUPT)
        array = np.frombuffer(content, dtype, count or 0, at)
        return array, at + array.nbytes
    items, (count, at) = list[Any](), _read_count(content, at)
    while len(items) != count:
        if count is None and content.startswith(b"]", at):
            return items, at + 1
        item, at = _read(content, at)
        items.append(item)
    return items, at
