"""Universal Binary JSON as XGBoost uses it. A typed array is a NumPy array, so that no number passes through Python."""

import struct
from typing import Any

import numpy as np

from gpuboost.model.fields import require

NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
MARKERS = {np.dtype(layout[1]).str: marker for marker, layout in NUMBERS.items()}
CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def encode_ubjson(value: Any) -> bytes:
    """Dicts, lists, text, integers and one-dimensional arrays."""
    if isinstance(value, dict):
        return b"".join([b"{", *(part for key, item in value.items() for part in _member(key, item)), b"}"])
    if isinstance(value, list):
        return b"".join([b"[#", _integer(len(value)), *map(encode_ubjson, value)])
    if isinstance(value, np.ndarray):
        marker = MARKERS[value.dtype.str]
        return b"[$%b#%b%b" % (marker, _integer(len(value)), value.astype(NUMBERS[marker]).tobytes())
    return b"S" + _text(value) if isinstance(value, str) else _integer(value)


def _member(key: str, value: Any) -> tuple[bytes, bytes]:
    return _text(key), encode_ubjson(value)


def _text(text: str) -> bytes:
    encoded = text.encode()
    return _integer(len(encoded)) + encoded


def _integer(value: int) -> bytes:
    return b"L" + struct.pack(">q", value)


def decode_ubjson(content: bytes) -> Any:
    return _Reader(content).value()


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        require(start <= self.position <= len(self.content), "it is truncated or corrupt")
        return self.content[start : self.position]

    def skips(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.position)
        self.position += found
        return found

    def layout(self) -> str:
        marker = self.take(1)
        require(marker in NUMBERS, "it is corrupt")
        return NUMBERS[marker]

    def number(self) -> Any:
        layout = self.layout()
        return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]

    def text(self) -> str:
        return self.take(self.number()).decode()

    def value(self) -> Any:
        if self.skips(b"["):
            return self.array()
        if self.skips(b"S"):
            return self.text()
        if self.skips(b"{"):
            return {self.text(): self.value() for _ in self.items(b"}")}
        if self.content[self.position : self.position + 1] in CONSTANTS:
            return CONSTANTS[self.take(1)]
        return self.number()

    def array(self) -> Any:
        if not self.skips(b"$"):
            return [self.value() for _ in self.items(b"]")]
        dtype = np.dtype(self.layout())
        require(self.skips(b"#"), "it is corrupt")
        return np.frombuffer(self.take(self.number() * dtype.itemsize), dtype).astype(dtype.newbyteorder("="))

    def items(self, end: bytes) -> Any:
        """One step for each item of a container, which has either a count or an end."""
        return range(self.number()) if self.skips(b"#") else iter(lambda: self.skips(end), True)
