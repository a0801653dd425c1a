"""Encodes and decodes Universal Binary JSON (UBJSON), as far as XGBoost uses it.

A typed array is a NumPy array, so that no number passes through Python. The trees are a `TreeTable`.
"""

import functools
import itertools
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from gpuboost.model.fields import require
from gpuboost.xgboost_format.tree_table import Column, TreeTable

LAYOUTS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
NUMBERS = {marker: struct.Struct(layout) for marker, layout in LAYOUTS.items()}
DTYPES = {marker: np.dtype(layout) for marker, layout in LAYOUTS.items()}
HEADS = {
    dtype.newbyteorder(order): (b"[$%b#L" % marker, dtype) for marker, dtype in DTYPES.items() for order in ("<", ">")
}
CONSTANTS = {b"T": True, b"F": False, b"Z": None}
COUNT = NUMBERS[b"L"]
TYPED_ARRAY = re.compile(rb"\[\$([iUIlLdD])#L")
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
    elif isinstance(value, TreeTable):
        _write_trees(value, parts)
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


def _write_trees(trees: TreeTable, parts: list[Any]) -> None:
    """Append what `_write` would for the list of trees, working by column."""
    pieces: list[Any] = [itertools.repeat(b"{")]  # each has an item for every tree
    distinct = {id(offsets): offsets for _, offsets in trees.columns.values()}
    counts = {key: np.diff(offsets).astype(">i8").view("V8").tolist() for key, offsets in distinct.items()}
    payloads = trees.encode_columns(lambda column: column.values.astype(HEADS[column.values.dtype][1]))
    for (name, (values, offsets)), payload in zip(trees.columns.items(), payloads, strict=True):
        pieces += itertools.repeat(_key(name) + HEADS[values.dtype][0]), counts[id(offsets)], payload
    pieces += itertools.repeat(_key("id") + b"L"), map(COUNT.pack, range(len(trees)))
    pieces += itertools.repeat(_key("tree_param")), trees.encode_params(_encode_texts), itertools.repeat(b"}")
    parts += b"[#L", COUNT.pack(len(trees))
    parts += itertools.chain.from_iterable(zip(*pieces, strict=False))


def _encode_texts(members: dict[str, str]) -> bytes:
    return b"{%b}" % b"".join([_key(key) + b"S" + _key(text) for key, text in members.items()])


def _text(text: str) -> bytes:
    encoded = text.encode()
    return b"L" + COUNT.pack(len(encoded)) + encoded


_key = functools.lru_cache(1024)(_text)


def decode_ubjson(content: bytes) -> Any:
    """Decode a value, or raise `ValueError`. Its arrays are big-endian and read-only."""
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
    if not 0 <= size <= len(content) - position:
        raise ValueError(CORRUPT)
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
        if count is None and content.startswith(b"}", position):
            return members, position + 1
        key, position = _read_text(content, position)
        trees = _read_trees(content, position) if key == "trees" else None
        members[key], position = trees or _read(content, position)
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


class _Field(NamedTuple):
    """A member that every tree has, and its values so far."""

    name: str
    head: bytes  # what comes before its value, or before the length of a typed array
    dtype: np.dtype | None  # of a typed array
    parts: list[Any]


def _read_trees(content: bytes, position: int) -> tuple[TreeTable, int] | None:
    """Decode the list of trees into a table, if all have the same members in the same order. Else return None."""
    if not content.startswith(b"[#", position):
        return None
    n_trees, position = _read_count(content, position + 1)
    if not n_trees or not content.startswith(b"{L", position):
        return None
    fields = _list_fields(content, position + 1)
    if [field.name for field in fields if field.dtype is None] != ["id", "tree_param"]:
        return None
    view = memoryview(content)
    steps = [
        (
            head,
            struct.Struct(f">{len(head)}sQ").unpack_from,
            len(head) + COUNT.size,
            0 if dtype is None else dtype.itemsize,
            parts.append,
        )
        for _, head, dtype, parts in fields
    ]
    seen: dict[bytes, Any] = {}
    for _ in range(n_trees):
        for head, unpack, skipped, item_size, keep in steps:
            found, count = unpack(content, position)
            if found != head:
                return None
            if item_size:
                start = position + skipped
                position = start + count * item_size
                keep(view[start:position])
            else:
                value, position = _read_repeated(content, position + len(head), seen)
                keep(value)
        if not content.startswith(b"}", position):
            return None
        position += 1
    columns = {}
    for name, _, dtype, parts in fields:
        if dtype is not None:
            offsets = np.fromiter(itertools.accumulate(map(len, parts), initial=0), np.int64) // dtype.itemsize
            columns[name] = Column(np.frombuffer(b"".join(parts), dtype), offsets)
    return TreeTable(columns, next(field.parts for field in fields if field.name == "tree_param")), position


def _list_fields(content: bytes, position: int) -> list[_Field]:
    """List the members of the object whose "{" ends at `position`. The first one's head begins with that brace."""
    fields = []
    start = position - 1
    while not content.startswith(b"}", position):
        name, position = _read_text(content, position)
        array = TYPED_ARRAY.match(content, position)
        fields.append(
            _Field(name, content[start : array.end() if array else position], DTYPES[array[1]] if array else None, [])
        )
        start = position = _read(content, position)[1]
    return fields


def _read_repeated(content: bytes, position: int, seen: dict[bytes, Any]) -> tuple[Any, int]:
    """Decode a value as `_read` does, but an object only once, since many trees have the same `tree_param`."""
    if not content.startswith(b"{", position):
        return _read(content, position)
    encoded = content[position : content.find(b"}", position) + 1]
    if encoded in seen:
        return seen[encoded], position + len(encoded)
    value, stop = _read(content, position)
    seen[content[position:stop]] = value
    return value, stop
